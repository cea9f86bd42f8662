//! Forks a supervisor for each listening socket that the agent sends it.
//!
//! It is a fresh copy of the program, so it has one thread, little memory to copy and none of the agent's keys. It
//! never sees a job: each supervisor reads its own from the first connection to its socket.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use muster_host::Disposition;
use nix::sys::signal::Signal;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use muster_mpi::pmix;
use muster_proto::frame;
use nix::unistd::Pid;

use crate::cgroup::move_beside;
use crate::spec::{PMIX_LIBRARY_VARIABLE, pmix_library};
use crate::{supervisor, sys};

/// The name under which the program is to call [`run`].
pub const NAME: &str = "muster-zygote";

/// Returns when the agent has gone.
pub fn run() -> io::Result<()> {
    // Whatever started the agent may have been ignoring signals, which jobs would inherit.
    for signal in Signal::iterator() {
        let is_ignored = matches!(signal, Signal::SIGCHLD | Signal::SIGPIPE);
        muster_host::set_disposition(
            signal,
            if is_ignored {
                Disposition::Ignore
            } else {
                Disposition::Default
            },
        );
    }
    let pmix = pmix_version();
    while let Some(listener) = sys::receive_descriptor(io::stdin())? {
        if let Err(error) = sys::fork(&[listener.as_raw_fd()], || supervisor::run(listener.into(), pmix)) {
            eprintln!("cannot fork a supervisor: {error}");
        }
    }
    Ok(())
}

/// A child loads the library, so that no supervisor has it in its memory. None if there is none.
fn pmix_version() -> Option<pmix::Version> {
    let (mut reader, writer) = io::pipe().ok()?;
    let tell = || {
        frame::write(&mut &writer, &pmix::version(&pmix_library()))
            .is_err()
            .into()
    };
    sys::fork(&[writer.as_raw_fd()], tell).ok()?;
    drop(writer);
    frame::read(&mut reader).ok()?
}

/// The agent's handle on its zygote, which starts with the first step.
pub(crate) struct Zygote {
    running: Option<(Child, UnixStream)>,
    /// A process in the scope where jobs belong, if that is not the agent's own.
    neighbour: Option<Pid>,
}

impl Zygote {
    pub(crate) fn beside(neighbour: Option<Pid>) -> Self {
        Self {
            running: None,
            neighbour,
        }
    }
    pub(crate) fn fork_supervisor(&mut self, listener: &UnixListener) -> io::Result<()> {
        hand_over(listener, self.socket()?).or_else(|_| {
            // It died a moment ago, and could not yet be reaped.
            if let Some((mut dead, _)) = self.running.take() {
                let _ = dead.kill().and_then(|()| dead.wait());
            }
            hand_over(listener, self.socket()?)
        })
    }

    /// Starts the zygote, if it is not running.
    pub(crate) fn socket(&mut self) -> io::Result<&UnixStream> {
        self.running
            .take_if(|(process, _)| !matches!(process.try_wait(), Ok(None)));
        let (_, socket) = match &mut self.running {
            Some(running) => running,
            none => none.insert(start(self.neighbour)?),
        };
        Ok(socket)
    }
}

/// Sends a socket to the zygote, or to a supervisor that is free.
pub(crate) fn hand_over(socket: &impl AsRawFd, to: &impl AsRawFd) -> io::Result<()> {
    let rights = [ControlMessage::ScmRights(&[socket.as_raw_fd()])];
    sendmsg::<()>(
        to.as_raw_fd(),
        &[IoSlice::new(&[0])],
        &rights,
        MsgFlags::MSG_NOSIGNAL,
        None,
    )?;
    Ok(())
}

fn start(neighbour: Option<Pid>) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let inherited = ["LD_LIBRARY_PATH", "TZ", PMIX_LIBRARY_VARIABLE].map(|name| Some((name, std::env::var_os(name)?)));
    // This path is the running program even after an upgrade has replaced its file.
    let mut process = Command::new("/proc/self/exe")
        .arg0(NAME)
        .env_clear()
        // Without it libpmix looks the user up, and crashes if this host has no entry for them.
        .env("HOME", "/")
        .envs(inherited.into_iter().flatten())
        .envs([("PMIX_MCA_gds", "hash"), ("PMIX_MCA_psec", "native")])
        .current_dir("/")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()?;
    if let Some(Err(error)) = neighbour.map(|neighbour| move_beside(Pid::from_raw(process.id() as i32), neighbour)) {
        let _ = process.kill().and_then(|()| process.wait());
        return Err(error);
    }
    Ok((process, ours))
}
