//! Unix sockets: where the daemons listen, and how to reach a socket that has a long path.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use socket2::SockRef;

/// What the buffers along a stream may hold. A write that fills one wakes its reader, which costs more than the bytes.
pub const BURST_BYTES: usize = 512 << 10;

pub const RUN_DIR: &str = "/run/muster";
/// A host may have both a server and an agent, so each has its own socket, and a command tries them in this order.
pub const SERVER_SOCKET: &str = "/run/muster/server.sock";
pub const AGENT_SOCKET: &str = "/run/muster/agent.sock";
/// Names the socket of a cluster that is neither the system's nor the user's own.
pub const SOCKET_VARIABLE: &str = "MUSTER_SOCKET";

/// Where the agent that serves commands on `socket` is asked about logins.
pub fn for_logins(socket: &Path) -> PathBuf {
    socket.with_extension("logins")
}

/// Enlarges the buffers of a local socket that carries tasks' output. The kernel may allow less, which is only slower.
pub fn make_room_for_bursts(socket: &impl AsFd) {
    let _ = SockRef::from(socket).set_send_buffer_size(BURST_BYTES);
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_path(path, |path| UnixStream::connect(path))
}

pub fn bind(path: &Path) -> io::Result<UnixListener> {
    with_short_path(path, |path| UnixListener::bind(path))
}

/// A socket's address holds about 100 bytes, and a state directory's path can be longer.
fn with_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match path.parent().zip(path.file_name()) {
        Some((dir, name)) if path.as_os_str().len() > 100 => {
            let dir = OpenOptions::new()
                .read(true)
                .custom_flags(nix::libc::O_PATH)
                .open(dir)?;
            open(&PathBuf::from(format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name))
        }
        _ => open(path),
    }
}
