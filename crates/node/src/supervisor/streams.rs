//! The pipes and terminals between a step's tasks and its client.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use muster_model::{Input, Output, Tasks, WindowSize};
use muster_proto::launch::Work;
use muster_proto::tasks::{Descriptor, FromNode};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::openpty;
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};

use super::clients::Clients;
use super::link::{Poll, Ready, write_some};
use crate::sys;

/// What a pipe holds at first.
const PIPE_BYTES: usize = 64 << 10;
/// What it is made to hold for a task that writes fast. One read empties it.
const CHUNK_BYTES: usize = 256 << 10;

/// A task's ends of its input, output and error. One that is None is a file, or nothing.
#[derive(Default)]
pub(super) struct Ends {
    pub standard: [Option<OwnedFd>; 3],
    pub is_terminal: bool,
}

#[derive(Default)]
pub(super) struct Streams {
    sources: Vec<Source>,
    sinks: Vec<Sink>,
    terminal: Option<File>,
    task_count: usize,
    input_ended: bool,
}

struct Source {
    place: usize,
    rank: u32,
    descriptor: Descriptor,
    file: File,
}

struct Sink {
    place: usize,
    file: File,
    unwritten: Vec<u8>,
}

enum Flow {
    Some,
    Dry,
    Ended,
}

fn ours(fd: impl Into<OwnedFd>) -> io::Result<File> {
    let fd = fd.into();
    fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(fd.into())
}

/// The supervisor's side and the task's.
fn terminal() -> io::Result<(File, OwnedFd)> {
    let pair = openpty(None, None)?;
    fcntl(&pair.slave, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok((ours(pair.master)?, pair.slave))
}

impl Streams {
    /// Makes the streams of the next task.
    pub(super) fn add(&mut self, work: &Work, rank: u32) -> io::Result<Ends> {
        let place = self.task_count;
        self.task_count += 1;
        match work {
            Work::Tasks(tasks) => match tasks.terminal {
                None => self.add_pipes(tasks, place, rank),
                Some(size) if rank == 0 => self.add_terminal(size, place),
                Some(_) => Ok(Ends::default()),
            },
            Work::Script(_) => Ok(Ends::default()),
        }
    }

    fn add_terminal(&mut self, size: WindowSize, place: usize) -> io::Result<Ends> {
        let (ours, theirs) = terminal()?;
        sys::resize_terminal(&ours, size)?;
        self.sources.push(Source {
            place,
            rank: 0,
            descriptor: Descriptor::Output,
            file: ours.try_clone()?,
        });
        self.sinks.push(Sink {
            place,
            file: ours.try_clone()?,
            unwritten: Vec::new(),
        });
        self.terminal = Some(ours);
        Ok(Ends {
            standard: [Some(theirs.try_clone()?), Some(theirs.try_clone()?), Some(theirs)],
            is_terminal: true,
        })
    }

    fn add_pipes(&mut self, tasks: &Tasks, place: usize, rank: u32) -> io::Result<Ends> {
        let mut ends = Ends::default();
        if [Input::Client, Input::ClientTo(rank)].contains(&tasks.input) {
            let (theirs, writer) = io::pipe()?;
            self.sinks.push(Sink {
                place,
                file: ours(writer)?,
                unwritten: Vec::new(),
            });
            ends.standard[0] = Some(theirs.into());
        }
        for (number, descriptor, route) in [
            (1, Descriptor::Output, &tasks.output),
            (2, Descriptor::Error, &tasks.error),
        ] {
            let (file, theirs) = match route {
                Output::File(_) => continue,
                Output::Client if tasks.unbuffered && descriptor == Descriptor::Output => {
                    let (ours, theirs) = terminal()?;
                    let mut modes = tcgetattr(&theirs)?;
                    modes.output_flags.remove(OutputFlags::OPOST);
                    tcsetattr(&theirs, SetArg::TCSANOW, &modes)?;
                    (ours, theirs)
                }
                Output::Client => io::pipe().and_then(|(reader, theirs)| Ok((ours(reader)?, theirs.into())))?,
            };
            self.sources.push(Source {
                place,
                rank,
                descriptor,
                file,
            });
            ends.standard[number] = Some(theirs);
        }
        Ok(ends)
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        for sink in self.sinks.iter_mut() {
            sink.unwritten.extend_from_slice(bytes);
        }
    }

    pub(super) fn end_input(&mut self) {
        // A terminal has no end, but its line discipline takes this character for one.
        if self.terminal.is_some() {
            self.feed(b"\x04");
        }
        self.input_ended = true;
    }

    pub(super) fn resize(&self, size: WindowSize) {
        let _ = self
            .terminal
            .as_ref()
            .map(|terminal| sys::resize_terminal(terminal, size));
    }

    pub(super) fn has_room_for_input(&self) -> bool {
        self.sinks.iter().all(|sink| sink.unwritten.len() < PIPE_BYTES)
    }

    pub(super) fn watch<'fd>(&'fd self, poll: &mut Poll<'fd>, wants_output: bool) {
        for source in self.sources.iter().filter(|_| wants_output) {
            poll.read(&source.file);
        }
        for sink in self.sinks.iter().filter(|sink| !sink.unwritten.is_empty()) {
            poll.write(&sink.file);
        }
    }

    pub(super) fn pump(&mut self, ready: &Ready, clients: &mut Clients) {
        self.sources
            .retain(|source| !ready.contains(&source.file) || !matches!(source.pass_on(clients), Flow::Ended));
        let ended = self.input_ended;
        self.sinks
            .retain_mut(|sink| write_some(&sink.file, &mut sink.unwritten) && !(ended && sink.unwritten.is_empty()));
    }

    /// Passes on what the task left in its pipes, so that its last words come before the news of its end.
    pub(super) fn task_ended(&mut self, place: usize, clients: &mut Clients) {
        self.sinks.retain(|sink| sink.place != place);
        self.sources
            .retain(|source| source.place != place || !matches!(source.pass_on(clients), Flow::Ended));
    }

    /// Call when no process is left to write. Returns true once everything has been passed on.
    pub(super) fn drain(&mut self, clients: &mut Clients) -> bool {
        while let Some(source) = self.sources.last().filter(|_| clients.has_room()) {
            if !matches!(source.pass_on(clients), Flow::Some) {
                self.sources.pop();
            }
        }
        self.sources.is_empty()
    }
}

impl Source {
    fn pass_on(&self, clients: &mut Clients) -> Flow {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        let read = (&self.file).take(CHUNK_BYTES as u64).read_to_end(&mut bytes);
        if bytes.len() >= PIPE_BYTES / 2 {
            let _ = fcntl(&self.file, FcntlArg::F_SETPIPE_SZ(CHUNK_BYTES as i32));
        }
        if !bytes.is_empty() {
            clients.send(FromNode::Output {
                rank: self.rank,
                descriptor: self.descriptor,
                bytes: bytes.into(),
            });
            return Flow::Some;
        }
        // A terminal whose other side has closed gives an error where a pipe gives an end.
        if read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            Flow::Dry
        } else {
            Flow::Ended
        }
    }
}
