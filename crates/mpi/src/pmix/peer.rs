//! Asks the kernel who owns the other end of a loopback connection. The library would take the client's word.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: u32 = 72;
/// Past the netlink header, and the fields of `inet_diag_msg` up to `idiag_uid`. See sock_diag(7).
const UID_OFFSET: usize = 16 + 64;

pub(super) fn owner(connection: &TcpStream) -> io::Result<u32> {
    let (SocketAddr::V4(theirs), SocketAddr::V4(ours)) = (connection.peer_addr()?, connection.local_addr()?) else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    let request: [&[u8]; 14] = [
        // nlmsghdr
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        // inet_diag_req_v2, for a socket in any state
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        // inet_diag_sockid, on any interface and with no cookie
        &theirs.port().to_be_bytes(),
        &ours.port().to_be_bytes(),
        &theirs.ip().octets(),
        &[0; 12],
        &ours.ip().octets(),
        &[0; 12],
        &[0; 4],
        &[0xff; 8],
    ];
    let kernel = socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?;
    send(kernel.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
    let mut answer = [0; 1024];
    let length = recv(kernel.as_raw_fd(), &mut answer, MsgFlags::empty())?;
    let is_found = answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    match answer[..length].get(UID_OFFSET..).and_then(<[u8]>::first_chunk) {
        Some(&uid) if is_found => Ok(u32::from_ne_bytes(uid)),
        _ => Err(io::Error::other(
            "the kernel's sock_diag does not know the connection; is the tcp_diag module there?",
        )),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn finds_our_own_uid() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert_eq!(
            owner(&listener.accept().unwrap().0).unwrap(),
            nix::unistd::geteuid().as_raw()
        );
    }
}
