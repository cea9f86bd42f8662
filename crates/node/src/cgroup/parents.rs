//! Finds where the agent makes cgroups: below its [`Home`], or for a job that an earlier agent started, below that one's.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use muster_model::{Enforced, JobId, StepId, StepKey};
use nix::unistd::{Pid, geteuid};
use procfs_core::{FromRead, ProcessCGroup, ProcessCGroups};

use super::{Cgroups, Home, children, devices, own_members, write};

pub(super) const MOUNTS: &str = "/sys/fs/cgroup";
/// Where the processes of a version 2 cgroup go, since one that has processes cannot limit its children.
const RESIDENTS: &str = "muster.residents";

const LOGINS: &str = "logins";

type JobAttempt = (JobId, u32);

pub(crate) struct CgroupRoots {
    is_unified: bool,
    /// Keeps this agent's cgroups apart from those of others on the machine.
    prefix: String,
    /// For each limit, a directory or why there is none.
    found: [(Enforced, Result<PathBuf, String>); 3],
    /// In the same order, the directories that have the cgroups of earlier agents' jobs.
    earlier: [HashMap<JobAttempt, PathBuf>; 3],
}

fn controller(limit: Enforced) -> &'static str {
    match limit {
        Enforced::Cpus => "cpuset",
        Enforced::Memory => "memory",
        Enforced::Gpus => "devices",
    }
}

pub(super) fn is_unified() -> bool {
    Path::new(MOUNTS).join("cgroup.controllers").exists()
}

pub(super) fn memberships(process: Pid) -> Vec<ProcessCGroup> {
    ProcessCGroups::from_file(format!("/proc/{process}/cgroup")).map_or(Vec::new(), |groups| groups.0)
}

/// A process's path in the version 1 tree of a controller, or with none named, in the version 2 tree.
fn own_path<'a>(memberships: &'a [ProcessCGroup], controller: Option<&str>) -> Option<&'a str> {
    let is_in_tree = |membership: &&ProcessCGroup| match controller {
        Some(controller) => membership.controllers.iter().any(|name| name == controller),
        None => membership.hierarchy == 0,
    };
    memberships.iter().find(is_in_tree)?.pathname.strip_prefix('/')
}

impl CgroupRoots {
    pub(crate) fn find(agent: &str, home: &Home) -> Self {
        let memberships = home.resident().map(memberships);
        let is_unified = is_unified();
        let prefix = format!("muster.{agent}");
        let find = |limit| {
            let name = controller(limit);
            let tree = if is_unified { None } else { Some(name) };
            let path = own_path(memberships.as_ref().map_err(String::clone)?, tree)
                .ok_or_else(|| format!("the kernel has no {name} cgroup"))?;
            let parent = Path::new(MOUNTS)
                .join(tree.unwrap_or_default())
                .join(path.trim_end_matches(RESIDENTS));
            match try_out(&parent, &parent.join(&prefix), limit, is_unified) {
                Ok(()) => Ok(parent),
                Err(_) if limit == Enforced::Gpus && !geteuid().is_root() => Err("that needs root".into()),
                Err(error) => Err(format!(
                    "no {name} cgroup is delegated to the agent (at {}: {error})",
                    parent.display()
                )),
            }
        };
        Self {
            found: Enforced::ALL.map(|limit| (limit, find(limit))),
            earlier: Default::default(),
            is_unified,
            prefix,
        }
    }

    /// An earlier agent may have been anywhere in the tree, and its jobs cannot be moved with their memory.
    pub(crate) fn find_earlier_jobs(&mut self) {
        self.earlier = Enforced::ALL.map(|limit| {
            let tree = Path::new(MOUNTS).join(if self.is_unified { "" } else { controller(limit) });
            let mut jobs = HashMap::new();
            let mut unvisited = vec![tree];
            while let Some(parent) = unvisited.pop() {
                for group in children(&parent) {
                    match self.job_of(&group) {
                        Some(job) => drop(jobs.insert(job, parent.clone())),
                        None => unvisited.push(group),
                    }
                }
            }
            jobs
        });
    }

    /// Another user could give a cgroup of their own such a name.
    fn job_of(&self, group: &Path) -> Option<JobAttempt> {
        let mut numbers = group
            .file_name()?
            .to_str()?
            .strip_prefix(&self.prefix)?
            .split('.')
            .skip(1);
        let job = (JobId(numbers.next()?.parse().ok()?), numbers.next()?.parse().ok()?);
        (group.metadata().ok()?.uid() == geteuid().as_raw()).then_some(job)
    }

    pub(crate) fn cannot_enforce(&self) -> Vec<(Enforced, String)> {
        self.found
            .iter()
            .filter_map(|(limit, found)| Some((*limit, found.clone().err()?)))
            .collect()
    }

    pub(crate) fn of_step(&self, key: StepKey, enforce: &[Enforced]) -> Cgroups {
        let mut cgroups = self.within((key.job, key.attempt), &key.step.to_string(), enforce);
        if !self.is_unified && key.step == StepId::Batch {
            cgroups.memory = cgroups.job.clone();
        }
        cgroups
    }

    /// For all the ssh sessions that have joined a job.
    pub(crate) fn of_logins(&self, job: JobAttempt, enforce: &[Enforced]) -> Cgroups {
        self.within(job, LOGINS, enforce)
    }

    fn within(&self, (id, attempt): JobAttempt, name: &str, enforce: &[Enforced]) -> Cgroups {
        let job = format!("{}.{id}.{attempt}", self.prefix);
        let [cpus, memory, gpus] = std::array::from_fn(|place| {
            let (limit, found) = &self.found[place];
            // systemd removes a scope once it has no process.
            let earlier = self.earlier[place].get(&(id, attempt)).filter(|parent| parent.exists());
            let parent = earlier.or(found.as_ref().ok()).filter(|_| enforce.contains(limit))?;
            let joint = if self.is_unified || *limit == Enforced::Memory {
                '/'
            } else {
                '.'
            };
            Some(parent.join(format!("{job}{joint}{name}")))
        });
        let nested = memory
            .iter()
            .chain(cpus.iter().chain(&gpus).filter(|_| self.is_unified))
            .next();
        let job = nested.and_then(|step| step.parent()).map(Path::to_owned);
        Cgroups {
            is_unified: self.is_unified,
            job,
            cpus,
            memory,
            gpus,
        }
    }
}

fn try_out(parent: &Path, trial: &Path, limit: Enforced, is_unified: bool) -> io::Result<()> {
    fs::create_dir(trial).or_else(|error| if trial.is_dir() { Ok(()) } else { Err(error) })?;
    let tried = match limit {
        Enforced::Gpus => devices::forbid(trial, is_unified, [&"/dev/null".into()].into_iter()),
        _ if is_unified => enable(parent, controller(limit)),
        _ => Ok(()),
    };
    fs::remove_dir(trial).and(tried)
}

fn enable(parent: &Path, controller: &str) -> io::Result<()> {
    if !fs::read_to_string(parent.join("cgroup.controllers"))?
        .split_whitespace()
        .any(|available| available == controller)
    {
        return Err(io::Error::other("it lacks that controller"));
    }
    // Only the root of the whole tree has no type, and only it may keep its processes.
    if parent.join("cgroup.type").exists() {
        fs::create_dir_all(parent.join(RESIDENTS))?;
        // They can fork while they are being moved, and a move fails for one that has just ended.
        for _ in 0..10 {
            for pid in own_members(parent) {
                let _ = write(&parent.join(RESIDENTS).join("cgroup.procs"), &pid.to_string());
            }
        }
        if !own_members(parent).is_empty() {
            return Err(ErrorKind::ResourceBusy.into());
        }
    }
    write(&parent.join("cgroup.subtree_control"), &format!("+{controller}"))
}
