//! Finds everything that a step has started. The supervisor is a subreaper, so no process leaves its tree by losing
//! its parent or starting a new session.

use std::collections::HashMap;
use std::fs;

use bstr::ByteSlice;
use muster_model::{CpuTime, Usage};
use nix::unistd::Pid;

/// The unit of times in /proc, which is fixed for programs whatever the kernel's own tick.
const TICK_MS: u64 = 10;

/// Processes at one moment, by parent.
pub(super) struct ProcessTable(HashMap<Pid, Vec<Pid>>);

/// The numbers in a process's `stat` file from its parent's id on. See proc_pid_stat(5).
fn stat(pid: Pid) -> Option<Vec<u64>> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = line.rsplit_once_str(")")?.1.to_str().ok()?;
    Some(after_name.split_whitespace().skip(1).take(14).map(|field| field.parse().unwrap_or(0)).collect())
}

/// The number on a named line of a file in /proc.
fn field(text: &[u8], name: &str) -> u64 {
    let rest = text.lines().find_map(|line| line.strip_prefix(name.as_bytes()));
    rest.and_then(|rest| rest.to_str().ok()?.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

/// See proc_pid_io(5).
pub(super) fn io_usage(text: &[u8]) -> Usage {
    let [read, written, reads, writes] = ["rchar:", "wchar:", "syscr:", "syscw:"].map(|name| field(text, name));
    Usage { read_bytes: read.into(), written_bytes: written.into(), reads, writes, ..Usage::default() }
}

impl ProcessTable {
    pub(super) fn take() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        Self::of(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw))
    }

    pub(super) fn of(processes: impl IntoIterator<Item = Pid>) -> Self {
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        for pid in processes {
            if let Some(&parent) = stat(pid).as_deref().and_then(<[u64]>::first) {
                children.entry(Pid::from_raw(parent as i32)).or_default().push(pid);
            }
        }
        Self(children)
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
        self.0.get(&parent).into_iter().flatten().copied()
    }

    /// How many threads of these processes are running, or waiting for a CPU.
    pub(super) fn ready_threads(processes: &[Pid]) -> u64 {
        let threads =
            processes.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten());
        let lines = threads.filter_map(|thread| fs::read(thread.path().join("stat")).ok());
        lines.filter(|line| line.rsplit_once_str(") ").is_some_and(|(_, rest)| rest.starts_with(b"R"))).count() as u64
    }

    /// What a process and those below it have used so far, counted as it will be when it ends; and the memory that
    /// they have now.
    pub(super) fn usage(&self, root: Pid) -> (Usage, u64) {
        let (mut usage, mut peak_kb, mut rss_kb) = (Usage::default(), 0, 0);
        for pid in [root].into_iter().chain(self.descendants(root, &[])) {
            let read = |name| fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
            if let Some(&[.., user, system, children_user, children_system]) = stat(pid).as_deref() {
                usage.cpu += CpuTime {
                    user_ms: (user + children_user) * TICK_MS,
                    system_ms: (system + children_system) * TICK_MS,
                };
            }
            usage += io_usage(&read("io"));
            let status = read("status");
            (peak_kb, rss_kb) = (peak_kb.max(field(&status, "VmHWM:")), rss_kb + field(&status, "VmRSS:"));
        }
        (Usage { rss_kb: peak_kb.into(), ..usage }, rss_kb)
    }
}
