//! When a standby may take the lead.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::lease::{BETWEEN_RENEWALS, TAKEOVER};

const ANSWER_WITHIN: Duration = Duration::from_millis(100);

/// A leader that is only silent may be cut off, and is given the time to stop by itself. One that has missed three
/// renewals, and whose host says that nothing listens on its port, has died. Were that ever wrong, the epoch would
/// still keep it from committing.
pub(crate) fn is_vacant(silence: Duration, other_servers: &[String]) -> bool {
    let are_all_gone = || !other_servers.is_empty() && other_servers.iter().all(|address| refuses(address));
    silence >= TAKEOVER || (silence >= BETWEEN_RENEWALS * 3 && are_all_gone())
}

fn refuses(address: &str) -> bool {
    let is_refused = |address| {
        let tried = TcpStream::connect_timeout(&address, ANSWER_WITHIN);
        tried.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    address.to_socket_addrs().is_ok_and(|mut all| all.all(is_refused))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn only_a_closed_port_cuts_the_wait_short() {
        let leader = TcpListener::bind("127.0.0.1:0").unwrap();
        let others = [leader.local_addr().unwrap().to_string()];
        assert!(!is_vacant(TAKEOVER / 2, &others));
        assert!(is_vacant(TAKEOVER, &others));
        assert!(!is_vacant(TAKEOVER / 2, &[]));
        // Nothing listens on the port of TCPMUX.
        let gone = ["127.0.0.1:1".to_owned()];
        assert!(is_vacant(TAKEOVER / 2, &gone));
        assert!(!is_vacant(BETWEEN_RENEWALS, &gone));
        assert!(!is_vacant(TAKEOVER / 2, &[gone, others].concat()));
    }
}
