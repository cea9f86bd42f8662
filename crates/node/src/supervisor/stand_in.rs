//! A parent for a task whose user could signal the supervisor, as on a personal cluster.
//!
//! A supervisor's death is the node's fault, and requeues the job. With a stand-in between them, a task that signals
//! its parent can end only itself. The stand-in leaves the task unreaped, so the supervisor, which is a subreaper,
//! still gets its exit status and its usage.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid};

use crate::sys;

/// As [`sys::fork`]. Returns the stand-in, and the task.
pub(super) fn fork(keep: &[RawFd], task: impl FnOnce() -> i32) -> io::Result<(Pid, Pid)> {
    let (mut reader, writer) = io::pipe()?;
    let keep = [keep, &[writer.as_raw_fd()]].concat();
    // The task gives its own id, since it could kill the stand-in before the stand-in had written it.
    let announced_task = || match (&writer).write_all(&getpid().as_raw().to_ne_bytes()) {
        Ok(()) => task(),
        Err(_) => 1,
    };
    let stand_in = || {
        SigSet::all().thread_block()?;
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        prctl::set_name(c"muster-parent")?;
        let task = sys::fork(&keep, announced_task)?;
        waitid(Id::Pid(task), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)?;
        io::Result::Ok(())
    };
    let stand_in = sys::fork(&keep, || stand_in().is_err().into())?;
    drop(writer);
    let mut task = [0; 4];
    reader
        .read_exact(&mut task)
        .map_err(|_| io::Error::other("its parent could not fork"))?;
    Ok((stand_in, Pid::from_raw(i32::from_ne_bytes(task))))
}
