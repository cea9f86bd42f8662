//! Writes the tasks' output, in whole lines, on a thread of its own so that a slow reader holds up nothing else.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use muster_proto::tasks::{Descriptor, ToNode};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use tokio::sync::mpsc::UnboundedSender;

use super::link::LinkCommand;
use super::{Destination, StepOptions};
use crate::console;

/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Things to write, in the order in which they came, so that nothing is acknowledged before it is written.
pub(super) enum Item {
    Output {
        rank: u32,
        descriptor: Descriptor,
        bytes: BString,
    },
    TaskEnded(u32),
    /// One of the client's own messages.
    Notice(String),
    Handled {
        node: usize,
        count: u64,
    },
}

/// Which of the printer's files each rank writes to.
enum Route {
    All(usize),
    ByRank(HashMap<u32, usize>),
}

#[derive(Default)]
struct Line {
    held: Vec<u8>,
    /// The line's start has been written.
    is_open: bool,
}

pub(super) struct Printer {
    /// None once writing to it has failed.
    files: Vec<Option<File>>,
    routes: [Route; 2],
    lines: HashMap<(u32, Descriptor), Line>,
    label_width: Option<usize>,
    policy: StepOptions,
    has_lost_output: bool,
}

/// A piece of a task's output. The last one lets out a line that has no end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Chunk {
    Last,
    NotLast,
}

impl Printer {
    pub(super) fn open(destinations: [Destination; 2], policy: StepOptions, tasks: u32) -> Result<Self> {
        let mut files = vec![
            Some(io::stdout().as_fd().try_clone_to_owned()?.into()),
            Some(io::stderr().as_fd().try_clone_to_owned()?.into()),
        ];
        let mut opened: HashMap<PathBuf, usize> = HashMap::new();
        let mut open = |path: PathBuf| {
            if !opened.contains_key(&path) {
                files.push(Some(
                    muster_host::files::open_log(&path, !policy.append)
                        .with_context(|| format!("cannot write to {}", path.display()))?,
                ));
            }
            anyhow::Ok(*opened.entry(path).or_insert(files.len() - 1))
        };
        let mut route = |destination, standard| {
            anyhow::Ok(match destination {
                Destination::Standard(None) => Route::All(standard),
                Destination::Standard(Some(rank)) => Route::ByRank([(rank, standard)].into()),
                Destination::File(path) => Route::All(open(path)?),
                Destination::Files(paths) => Route::ByRank(
                    paths
                        .into_iter()
                        .map(|(rank, path)| Ok((rank, open(path)?)))
                        .collect::<Result<_>>()?,
                ),
            })
        };
        let [output, error] = destinations;
        let routes = [route(output, 0)?, route(error, 1)?];
        let label_width = policy.label.then(|| tasks.saturating_sub(1).to_string().len());
        Ok(Self {
            files,
            routes,
            lines: HashMap::new(),
            label_width,
            policy,
            has_lost_output: false,
        })
    }

    /// Returns false if any output could not be written.
    pub(super) fn run(mut self, items: &Receiver<Item>, nodes: &[UnboundedSender<LinkCommand>]) -> bool {
        for item in items {
            match item {
                Item::Output {
                    rank,
                    descriptor,
                    bytes,
                } => self.add(rank, descriptor, bytes.into(), Chunk::NotLast, nodes),
                Item::TaskEnded(rank) => {
                    for descriptor in [Descriptor::Output, Descriptor::Error] {
                        self.add(rank, descriptor, Vec::new(), Chunk::Last, nodes);
                    }
                }
                Item::Notice(text) => self.write(
                    1,
                    text.replace('\n', if self.policy.terminal { "\r\n" } else { "\n" })
                        .as_bytes(),
                    nodes,
                ),
                Item::Handled { node, count } => drop(nodes[node].send(LinkCommand::Handled(count))),
            }
        }
        for (rank, descriptor) in self.lines.keys().copied().collect::<Vec<_>>() {
            self.add(rank, descriptor, Vec::new(), Chunk::Last, nodes);
        }
        !self.has_lost_output
    }

    fn add(
        &mut self,
        rank: u32,
        descriptor: Descriptor,
        bytes: Vec<u8>,
        chunk: Chunk,
        nodes: &[UnboundedSender<LinkCommand>],
    ) {
        let file = match &self.routes[descriptor as usize] {
            Route::All(file) => Some(file),
            Route::ByRank(files) => files.get(&rank),
        };
        let Some(&file) = file else { return };
        let line = self.lines.entry((rank, descriptor)).or_default();
        if line.held.is_empty() {
            line.held = bytes
        } else {
            line.held.extend_from_slice(&bytes)
        }
        let whole_lines = line.held.rfind_byte(b'\n').map_or(0, |at| at + 1);
        let holds_rest =
            chunk == Chunk::NotLast && !self.policy.unbuffered && line.held.len() - whole_lines < MAX_LINE_BYTES;
        let rest = line
            .held
            .split_off(if holds_rest { whole_lines } else { line.held.len() });
        let mut ready = std::mem::replace(&mut line.held, rest);
        if let Some(width) = self.label_width {
            let mut labelled = Vec::new();
            for piece in ready.lines_with_terminator() {
                if !std::mem::replace(&mut line.is_open, !piece.ends_with(b"\n")) {
                    labelled.extend_from_slice(format!("{rank:width$}: ").as_bytes());
                }
                labelled.extend_from_slice(piece);
            }
            if chunk == Chunk::Last && std::mem::take(&mut line.is_open) {
                labelled.push(b'\n');
            }
            ready = labelled;
        }
        self.write(file, &ready, nodes);
    }

    fn write(&mut self, index: usize, bytes: &[u8], nodes: &[UnboundedSender<LinkCommand>]) {
        let Some(Err(error)) = self.files[index].as_ref().map(|file| write_all(file, bytes)) else {
            return;
        };
        self.files[index] = None;
        if error.kind() == io::ErrorKind::BrokenPipe {
            // The tasks get what they would have got had they written to the pipe themselves.
            for node in nodes.iter() {
                let _ = node.send(LinkCommand::Send(ToNode::Signal(Signal::SIGPIPE as i32)));
            }
        } else {
            self.has_lost_output = true;
            console::error(format_args!(
                "the tasks go on, but their output is lost from here: {error}"
            ));
        }
    }
}

/// Waits even on a descriptor that another process has made non-blocking.
fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
