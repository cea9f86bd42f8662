//! Finds, measures and signals everything that a step has started.
//!
//! The supervisor is a subreaper, so no process leaves its tree by losing its parent or starting a new session.

use std::collections::HashMap;
use std::fs;

use muster_model::{CpuTime, Usage};
use nix::unistd::Pid;
use procfs_core::FromRead;
use procfs_core::process::{Io, Stat, Status};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open};

use crate::sys;

/// The unit of times in /proc, which is fixed for programs whatever the kernel's own tick.
const TICK_MS: u64 = 10;

/// The processes that were alive at one moment.
pub(super) struct ProcessTable {
    children: HashMap<Pid, Vec<Pid>>,
    /// Tells a process from a later one with the same id.
    start_ticks: HashMap<Pid, u64>,
}

/// Reads one of a process's files. None if the process has gone.
fn read<T: FromRead>(pid: Pid, file: &str) -> Option<T> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    // A process can give itself a name that is not UTF-8, which must not hide it.
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// The ids that name the entries of a directory in /proc.
fn ids_in(directory: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
}

pub(super) fn io_usage(io: Io) -> Usage {
    Usage {
        read_bytes: io.rchar.into(),
        written_bytes: io.wchar.into(),
        reads: io.syscr,
        writes: io.syscw,
        ..Usage::default()
    }
}

/// How many threads of these processes are running, or waiting for a CPU.
pub(super) fn ready_threads(processes: &[Pid]) -> u64 {
    let mut ready = 0;
    for &pid in processes {
        for thread in ids_in(&format!("/proc/{pid}/task")) {
            if read::<Stat>(pid, &format!("task/{thread}/stat")).is_some_and(|stat| stat.state == 'R') {
                ready += 1;
            }
        }
    }
    ready
}

impl ProcessTable {
    pub(super) fn take() -> Self {
        Self::of(ids_in("/proc"))
    }

    pub(super) fn of(processes: impl IntoIterator<Item = Pid>) -> Self {
        let mut table = Self {
            children: HashMap::new(),
            start_ticks: HashMap::new(),
        };
        for pid in processes {
            if let Some(stat) = read::<Stat>(pid, "stat") {
                table.children.entry(Pid::from_raw(stat.ppid)).or_default().push(pid);
                table.start_ticks.insert(pid, stat.starttime);
            }
        }
        table
    }

    /// Parents come before their children. Those in `spared` are left out with all below them.
    pub(super) fn descendants(&self, root: Pid, spared: &[Pid]) -> Vec<Pid> {
        let children = |pid: Pid| self.children(pid).filter(|child| !spared.contains(child));
        let mut found: Vec<_> = children(root).collect();
        let mut visited = 0;
        while let Some(&parent) = found.get(visited) {
            found.extend(children(parent).filter(|&child| child != root));
            visited += 1;
        }
        found
    }

    pub(super) fn children(&self, parent: Pid) -> impl Iterator<Item = Pid> {
        self.children.get(&parent).into_iter().flatten().copied()
    }

    /// Signals a process of this table, and never one that has been given its id since.
    pub(super) fn signal(&self, pid: Pid, signal: i32) {
        let Some(id) = rustix::process::Pid::from_raw(pid.as_raw()) else {
            return;
        };
        // Once the pidfd is open, it names the process that is then checked.
        let pidfd = pidfd_open(id, PidfdFlags::empty());
        let start_ticks = read::<Stat>(pid, "stat").map(|stat| stat.starttime);
        if start_ticks.is_some() && start_ticks != self.start_ticks.get(&pid).copied() {
            return;
        }
        match pidfd {
            Ok(pidfd) => sys::kill_by_pidfd(&pidfd, signal),
            Err(Errno::SRCH) => {}
            // Linux has had pidfds since 5.3.
            Err(_) => sys::kill(pid, signal),
        }
    }

    /// What a process and those below it have used so far, counted as it will be when it ends; and the memory that
    /// they have now.
    pub(super) fn usage(&self, root: Pid) -> (Usage, u64) {
        let mut usage = Usage::default();
        let mut peak_kb = 0;
        let mut rss_kb = 0;
        for pid in [root].into_iter().chain(self.descendants(root, &[])) {
            if let Some(stat) = read::<Stat>(pid, "stat") {
                usage.cpu += CpuTime {
                    user_ms: stat.utime.saturating_add_signed(stat.cutime) * TICK_MS,
                    system_ms: stat.stime.saturating_add_signed(stat.cstime) * TICK_MS,
                };
            }
            if let Some(io) = read(pid, "io") {
                usage += io_usage(io);
            }
            if let Some(status) = read::<Status>(pid, "status") {
                peak_kb = peak_kb.max(status.vmhwm.unwrap_or(0));
                rss_kb += status.vmrss.unwrap_or(0);
            }
        }
        (
            Usage {
                rss_kb: peak_kb.into(),
                ..usage
            },
            rss_kb,
        )
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_is_measured_and_signalled_whatever_its_name_but_not_its_successor() {
        let directory = tempfile::tempdir().unwrap();
        let program = directory.path().join(OsStr::from_bytes(b"a) R 1 (\xff"));
        std::os::unix::fs::symlink("/bin/cat", &program).unwrap();
        let mut child = Command::new(program).stdin(Stdio::piped()).spawn().unwrap();
        let _input = child.stdin.take();
        let pid = Pid::from_raw(child.id() as i32);

        let table = ProcessTable::of([pid]);
        assert_eq!(table.descendants(nix::unistd::getpid(), &[]), [pid]);
        assert!(read::<Status>(pid, "status").is_some());

        let mut outdated = ProcessTable::of([pid]);
        outdated.start_ticks.insert(pid, 0);
        outdated.signal(pid, libc::SIGKILL);
        table.signal(pid, libc::SIGTERM);
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    }
}
