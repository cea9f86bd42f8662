//! Gives another process one end of a new connection.
//!
//! The portal's processes have no socket that a stranger could connect to. Each is started with a line to its parent on
//! its standard input, and every connection to it is handed down that line.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

/// The line that this process was started with.
pub(super) fn line_to_parent() -> io::Result<UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub(super) fn connect(line: &UnixStream) -> io::Result<UnixStream> {
    let (near, far) = UnixStream::pair()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let handed = [far.as_fd()];
    control.push(SendAncillaryMessage::ScmRights(&handed));
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    rustix::net::sendmsg(line, &[IoSlice::new(b".")], &mut control, flags)?;
    Ok(near)
}

/// None once the other end has closed the line.
pub(super) fn accept(line: &UnixStream) -> io::Result<Option<UnixStream>> {
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let mut data = [IoSliceMut::new(&mut byte)];
        let receive = || rustix::net::recvmsg(line, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC);
        if rustix::io::retry_on_intr(receive)?.bytes == 0 {
            return Ok(None);
        }
        // There is none if this process has run out of descriptors.
        if let Some(RecvAncillaryMessage::ScmRights(mut handed)) = control.drain().next()
            && let Some(socket) = handed.next()
        {
            return Ok(Some(socket.into()));
        }
    }
}
