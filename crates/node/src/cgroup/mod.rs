//! Holds steps to their CPUs, memory and GPUs, with either version of cgroups.
//!
//! ```text
//! the agent's own cgroup, or under systemd a scope
//! └ muster.AGENT.JOB.ATTEMPT   the job's memory
//!   └ STEP                     the step's CPUs, and its memory if it asked for its own
//!     └ PLACE                  one task's GPUs
//! ```
//!
//! Version 2 has one such tree. Version 1 has a tree for each limit, and there only memory's has the job's level. Its
//! memory cgroups are costly and may have both processes and children, so a script has none but its job's.
//! Supervisors stay outside, make these, and remove their own. The agent removes the job's when the job has ended.

mod devices;
mod parents;
mod scope;

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use muster_model::IndexSet;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

pub(crate) use self::parents::CgroupRoots;
pub(crate) use self::scope::{Home, move_beside};
use crate::sys;

/// The most bytes of files that the last job left in the cache, which count in the next one's peak.
const MAX_INHERITED_BYTES: u64 = 1 << 20;

/// A step's cgroup for each limit to which it is held.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cgroups {
    is_unified: bool,
    job: Option<PathBuf>,
    cpus: Option<PathBuf>,
    memory: Option<PathBuf>,
    gpus: Option<PathBuf>,
}

pub(crate) struct Limits {
    pub cpus: IndexSet,
    pub job_mb: u64,
    pub step_mb: Option<u64>,
}

fn write(file: &Path, text: &str) -> io::Result<()> {
    OpenOptions::new().write(true).open(file)?.write_all(text.as_bytes())
}

fn set(group: &Path, name: &str, value: impl ToString) -> Result<()> {
    let file = group.join(name);
    let value = value.to_string();
    write(&file, &value).with_context(|| format!("cannot write {value:?} to {}", file.display()))
}

fn make(group: &Path) -> Result<()> {
    fs::create_dir_all(group).with_context(|| format!("cannot make the cgroup {}", group.display()))
}

fn children(group: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

fn own_members(group: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
    // A process in another namespace is listed as 0.
    listed
        .lines()
        .filter_map(|pid| pid.parse().ok())
        .filter(|&pid| pid > 0)
        .map(Pid::from_raw)
        .collect()
}

fn members(group: &Path) -> Vec<Pid> {
    own_members(group)
        .into_iter()
        .chain(children(group).flat_map(|child| members(&child)))
        .collect()
}

/// Returns whether there was anything to kill.
fn kill_all(group: &Path) -> bool {
    let processes = members(group);
    // The kernel's own way also catches a process that is forking. It needs version 2 and Linux 5.14.
    if !processes.is_empty() && write(&group.join("cgroup.kill"), "1").is_err() {
        for &pid in &processes {
            sys::kill(pid, libc::SIGKILL);
        }
    }
    !processes.is_empty()
}

/// Returns whether it has gone.
fn remove(group: &Path) -> bool {
    let alone = || {
        fs::remove_dir(group)
            .err()
            .is_none_or(|error| error.kind() == ErrorKind::NotFound)
    };
    alone() || (children(group).all(|child| remove(&child)) && alone())
}

impl Cgroups {
    fn each(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.memory, &self.cpus, &self.gpus]
            .into_iter()
            .flatten()
            .take(if self.is_unified { 1 } else { 3 })
    }

    pub(crate) fn isolates_gpus(&self) -> bool {
        self.gpus.is_some()
    }

    /// Makes this job's memory cgroup of an ended job's that had the same limit, if that is as good as new. Only
    /// version 1 can rename one, and there each would otherwise stay in the kernel for as long as its job's output is
    /// cached.
    pub(crate) fn take_over(&self, ended: &Self) -> Option<()> {
        let (old, new) = ended.job.as_ref().zip(self.job.as_ref()).filter(|_| !self.is_unified)?;
        let charged: u64 = fs::read_to_string(old.join("memory.usage_in_bytes"))
            .ok()?
            .trim()
            .parse()
            .ok()?;
        let has_children = old.metadata().ok()?.nlink() > 2;
        if charged > MAX_INHERITED_BYTES || has_children {
            return None;
        }
        set(old, "memory.max_usage_in_bytes", 0).ok()?;
        fs::rename(old, new).ok()
    }

    /// Each of a job's steps sets the job's limits again, so that it does not matter which is first.
    pub(crate) fn create(&self, limits: &Limits) -> Result<()> {
        self.each().try_for_each(|group| make(group))?;
        if let Some(job) = self.job.as_ref().filter(|_| self.is_unified) {
            let wanted = [
                self.cpus.as_ref().map(|_| "+cpuset"),
                self.memory.as_ref().map(|_| "+memory"),
            ];
            let wanted = Vec::from_iter(wanted.into_iter().flatten()).join(" ");

            job.parent()
                .into_iter()
                .chain([&**job])
                .try_for_each(|group| set(group, "cgroup.subtree_control", &wanted))?;
        }
        if let Some(step) = &self.cpus {
            set(step, "cpuset.cpus", &limits.cpus)?;
            if !self.is_unified {
                set(
                    step,
                    "cpuset.mems",
                    fs::read_to_string(step.with_file_name("cpuset.mems"))?,
                )?;
            }
        }
        if let Some((job, step)) = self.job.as_ref().zip(self.memory.as_ref()) {
            self.limit_memory(job, limits.job_mb)?;
            self.limit_memory(step, limits.step_mb.unwrap_or(0))?;
        }
        Ok(())
    }

    fn limit_memory(&self, group: &Path, megabytes: u64) -> Result<()> {
        let bytes = megabytes.saturating_mul(1 << 20);
        let (memory, swap, swap_limit) = if self.is_unified {
            ("memory.max", "memory.swap.max", 0)
        } else {
            ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes)
        };
        if bytes > 0 {
            set(group, memory, bytes)?;
            // A kernel that does not account for swap has no such file.
            let _ = set(group, swap, swap_limit);
        }
        Ok(())
    }

    /// Moves this process, which must have one thread, into the cgroups of the task at `place`.
    pub(crate) fn enter<'a>(&self, place: usize, forbidden: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        // A thread that moves itself spares the kernel a lock that can stall for milliseconds.
        let file = if self.is_unified { "cgroup.procs" } else { "tasks" };
        self.of_task(place, forbidden)?
            .iter()
            .try_for_each(|group| set(group, file, 0))
    }

    /// Moves another process in, as the only task.
    pub(crate) fn admit<'a>(&self, process: Pid, forbidden: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        self.of_task(0, forbidden)?
            .iter()
            .try_for_each(|group| set(group, "cgroup.procs", process))
    }

    /// Makes the task's own cgroup, if it needs one, and returns all that it is to enter.
    fn of_task<'a>(&self, place: usize, forbidden: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<PathBuf>> {
        let task = self.gpus.as_ref().map(|step| step.join(place.to_string()));
        if let Some(task) = task.as_ref().filter(|task| !task.exists()) {
            make(task)?;
            devices::forbid(task, self.is_unified, forbidden).context("cannot keep the task from other GPUs")?;
        }
        let groups = [&task, &self.memory, &self.cpus].into_iter().flatten().cloned();
        Ok(groups.take(if self.is_unified { 1 } else { 3 }).collect())
    }

    /// None if the step has no cgroup.
    pub(crate) fn members(&self) -> Option<Vec<Pid>> {
        self.each().next().map(|group| members(group))
    }

    fn read_memory(&self, of_unified: &str, of_legacy: &str) -> Option<String> {
        fs::read_to_string(
            self.memory
                .as_ref()?
                .join(if self.is_unified { of_unified } else { of_legacy }),
        )
        .ok()
    }

    pub(crate) fn peak_kb(&self) -> Option<u64> {
        Some(
            self.read_memory("memory.peak", "memory.max_usage_in_bytes")?
                .trim()
                .parse::<u64>()
                .ok()?
                >> 10,
        )
    }

    /// The kernel counts a kill before it sends the signal, so whoever reaps the process finds it here.
    pub(crate) fn oom_kills(&self) -> Option<u64> {
        let events = self.read_memory("memory.events", "memory.oom_control")?;
        events
            .lines()
            .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    }

    /// Returns whether the step's own have gone, which they cannot while they have processes.
    pub(crate) fn remove(&self) -> bool {
        self.each()
            .filter(|&group| Some(group) != self.job.as_ref() && !remove(group))
            .count()
            == 0
    }

    pub(crate) fn remove_job(self) {
        if let Some(job) = self.job.filter(|job| !remove(job)) {
            Self {
                memory: Some(job),
                ..Self::default()
            }
            .destroy();
        }
    }

    /// Kills what is in them at once, and goes on with that in the background until they can be removed.
    pub(crate) fn destroy(self) {
        let attempt = move || {
            let mut is_empty = true;
            for group in self.each() {
                is_empty &= !kill_all(group);
            }
            self.remove() && is_empty
        };
        if !attempt() {
            tokio::spawn(async move {
                // A process that is stuck in the kernel can take any time to die.
                let mut backoff = muster_host::Backoff::new(Duration::from_millis(5), Duration::from_secs(30));
                while !attempt() {
                    tokio::time::sleep(backoff.next_pause()).await;
                }
            });
        }
    }
}
