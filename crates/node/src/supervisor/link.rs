//! Waiting on many descriptors, and talking over sockets without ever blocking.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use muster_proto::frame;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that is read from one socket before the others have their turn.
const TURN_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Poll<'fd>(Vec<PollFd<'fd>>);

pub(super) struct Ready(HashSet<RawFd>);

impl<'fd> Poll<'fd> {
    pub(super) fn read(&mut self, fd: &'fd impl AsFd) {
        self.0.push(PollFd::new(fd.as_fd(), PollFlags::POLLIN));
    }

    pub(super) fn write(&mut self, fd: &'fd impl AsFd) {
        self.0.push(PollFd::new(fd.as_fd(), PollFlags::POLLOUT));
    }

    pub(super) fn wait(mut self, until: Option<Instant>) -> io::Result<Ready> {
        match ppoll(
            &mut self.0,
            until.map(|until| until.saturating_duration_since(Instant::now()).into()),
            None,
        ) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Ready(
            self.0
                .iter()
                .filter(|fd| fd.any() != Some(false))
                .map(|fd| fd.as_fd().as_raw_fd())
                .collect(),
        ))
    }
}

impl Ready {
    pub(super) fn contains(&self, fd: &impl AsFd) -> bool {
        self.0.contains(&fd.as_fd().as_raw_fd())
    }
}

/// Writes as much as `to` takes. Returns false if it will never take any more.
pub(super) fn write_some(mut to: impl Write, bytes: &mut Vec<u8>) -> bool {
    if bytes.is_empty() {
        return true;
    }
    match to.write(bytes) {
        Ok(count) => drop(bytes.drain(..count)),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
        Err(_) => {
            bytes.clear();
            return false;
        }
    }
    true
}

pub(super) struct Link {
    socket: UnixStream,
    pub unread: Vec<u8>,
    pub unsent: Vec<u8>,
    /// Nothing will come beyond what is in `unread`.
    pub closed: bool,
}

impl Link {
    pub(super) fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            unread: Vec::new(),
            unsent: Vec::new(),
            closed: false,
        })
    }

    pub(super) fn into_socket(self) -> UnixStream {
        self.socket
    }

    pub(super) fn make_room_for_bursts(&self) {
        muster_host::sockets::make_room_for_bursts(&self.socket);
    }

    /// Whatever the other end sends from now on fails.
    pub(super) fn stop_reading(&self) {
        let _ = self.socket.shutdown(Shutdown::Read);
    }

    pub(super) fn watch<'fd>(&'fd self, poll: &mut Poll<'fd>) {
        poll.read(&self.socket);
        if !self.unsent.is_empty() {
            poll.write(&self.socket);
        }
    }

    pub(super) fn fill(&mut self) {
        self.closed |= match (&self.socket).take(TURN_BYTES).read_to_end(&mut self.unread) {
            Ok(count) => (count as u64) < TURN_BYTES,
            Err(error) => error.kind() != io::ErrorKind::WouldBlock,
        };
    }

    pub(super) fn fill_if(&mut self, ready: &Ready) {
        if ready.contains(&self.socket) {
            self.fill();
        }
    }

    /// None until a whole message has come.
    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        match frame::take(&mut self.unread)? {
            None if self.closed => Err(io::ErrorKind::UnexpectedEof.into()),
            message => Ok(message),
        }
    }

    pub(super) fn send(&mut self, message: &impl Serialize) {
        self.closed |= frame::write(&mut self.unsent, message).is_err();
    }

    /// Copies only what the socket does not take at once. Nothing else may be unsent.
    pub(super) fn send_frame(&mut self, frame: &[u8]) {
        let written = (&self.socket).write(frame).unwrap_or(0);
        self.unsent.extend_from_slice(&frame[written..]);
    }

    /// A failure to write is left for reading to find, after whatever the other end said last.
    pub(super) fn flush(&mut self) {
        write_some(&self.socket, &mut self.unsent);
    }
}
