//! Carries the client's input to the nodes, no faster than the slowest takes it.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_proto::tasks::ToNode;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use tokio::sync::mpsc::Sender;

use super::Source;

pub(super) fn open(source: &Source) -> Result<Option<File>> {
    Ok(match source {
        Source::Standard(_) => Some(io::stdin().as_fd().try_clone_to_owned()?.into()),
        Source::File(path) => Some(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
        Source::Nothing => None,
    })
}

/// Only the step's own client may `end` its input.
pub(super) fn pump(mut input: File, mut nodes: Vec<Sender<ToNode>>, ends: bool) {
    // Reading a terminal from the background then fails, and does not stop the whole process.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();
    let mut buffer = vec![0; 64 << 10];
    while !nodes.is_empty() {
        match input.read(&mut buffer) {
            Ok(count @ 1..) => nodes.retain(|node| node.blocking_send(ToNode::Input(buffer[..count].into())).is_ok()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
            }
            // Nothing tells a process that it has been brought to the foreground.
            Err(_) if input.is_terminal() => std::thread::sleep(Duration::from_millis(200)),
            Ok(0) | Err(_) => break,
        }
    }
    for node in nodes.iter().filter(|_| ends) {
        let _ = node.blocking_send(ToNode::InputEnded);
    }
}
