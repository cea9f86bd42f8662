//! Finds everything that a step has started. The supervisor is a subreaper, so no process leaves its tree by losing
//! its parent or starting a new session.

use std::collections::HashMap;
use std::fs;

use bstr::ByteSlice;
use muster_model::Usage;
use nix::unistd::Pid;

/// The unit of times in /proc, which is fixed for programs whatever the kernel's own tick.
const TICK_MS: u64 = 10;

/// The host's processes at one moment, by parent.
pub(super) struct Census(HashMap<Pid, Vec<Pid>>);

/// The numbers in a process's `stat` file from its parent's id on. See proc_pid_stat(5).
fn stat(pid: Pid) -> Option<Vec<u64>> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = line.rsplit_once_str(")")?.1.to_str().ok()?;
    Some(after_name.split_whitespace().skip(1).take(14).map(|field| field.parse().unwrap_or(0)).collect())
}

fn peak_rss_kb(pid: Pid) -> Option<u64> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(b"VmHWM:"))?.to_str().ok()?.split_whitespace().next()?.parse().ok()
}

impl Census {
    pub(super) fn take() -> Self {
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw) {
            if let Some(&parent) = stat(pid).as_deref().and_then(<[u64]>::first) {
                children.entry(Pid::from_raw(parent as i32)).or_default().push(pid);
            }
        }
        Self(children)
    }

    /// Parents come before their children. Those in `spared` are left out with all below them.
    pub(super) fn descendants(&self, root: Pid, spared: &[Pid]) -> Vec<Pid> {
        let children = |pid: Pid| self.0.get(&pid).into_iter().flatten().filter(|child| !spared.contains(child));
        let mut found: Vec<_> = children(root).copied().collect();
        let mut visited = 0;
        while let Some(&parent) = found.get(visited) {
            found.extend(children(parent).filter(|&&child| child != root));
            visited += 1;
        }
        found
    }

    /// What a running task has used so far, counted as it will be when it ends.
    pub(super) fn usage(&self, task: Pid) -> Usage {
        let mut usage = Usage::default();
        for pid in self.descendants(task, &[]).into_iter().chain([task]) {
            if let Some(&[.., user, system, children_user, children_system]) = stat(pid).as_deref() {
                usage.user_ms += (user + children_user) * TICK_MS;
                usage.system_ms += (system + children_system) * TICK_MS;
            }
            usage.max_rss_kb = usage.max_rss_kb.max(peak_rss_kb(pid).unwrap_or(0));
        }
        Usage { total_rss_kb: usage.max_rss_kb, ..usage }
    }
}
