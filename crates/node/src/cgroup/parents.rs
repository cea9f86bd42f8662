//! Finds where the agent can make cgroups: only ever below its own, so that its own limits hold for its jobs.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use muster_model::{Enforced, StepId, StepKey};
use procfs_core::{FromRead, ProcessCGroup, ProcessCGroups};

use super::{Cgroups, devices, own_members, write};

const MOUNTS: &str = "/sys/fs/cgroup";
/// Where the processes of a version 2 cgroup go, since one that has processes cannot limit its children.
const RESIDENTS: &str = "muster.residents";

pub(crate) struct CgroupRoots {
    is_unified: bool,
    /// Keeps this agent's cgroups apart from those of others on the machine.
    prefix: String,
    /// For each limit, a directory or why there is none.
    found: [(Enforced, Result<PathBuf, String>); 3],
}

fn controller(limit: Enforced) -> &'static str {
    match limit {
        Enforced::Cpus => "cpuset",
        Enforced::Memory => "memory",
        Enforced::Gpus => "devices",
    }
}

/// This process's path in the version 1 tree of a controller, or with none named, in the version 2 tree.
fn own_path<'a>(memberships: &'a [ProcessCGroup], controller: Option<&str>) -> Option<&'a str> {
    let is_in_tree = |membership: &&ProcessCGroup| match controller {
        Some(controller) => membership.controllers.iter().any(|name| name == controller),
        None => membership.hierarchy == 0,
    };
    memberships.iter().find(is_in_tree)?.pathname.strip_prefix('/')
}

impl CgroupRoots {
    pub(crate) fn find(agent: &str) -> Self {
        let memberships = ProcessCGroups::from_file("/proc/self/cgroup")
            .map(|groups| groups.0)
            .unwrap_or_default();
        let is_unified = Path::new(MOUNTS).join("cgroup.controllers").exists();
        let prefix = format!("muster.{agent}");
        let find = |limit| {
            let name = controller(limit);
            let tree = if is_unified { None } else { Some(name) };
            let path = own_path(&memberships, tree).ok_or_else(|| format!("the kernel has no {name} cgroup"))?;
            let parent = Path::new(MOUNTS)
                .join(tree.unwrap_or_default())
                .join(path.trim_end_matches(RESIDENTS));
            match try_out(&parent, &parent.join(&prefix), limit, is_unified) {
                Ok(()) => Ok(parent),
                Err(_) if limit == Enforced::Gpus && !nix::unistd::geteuid().is_root() => Err("that needs root".into()),
                Err(error) => Err(format!(
                    "no {name} cgroup is delegated to the agent (at {}: {error})",
                    parent.display()
                )),
            }
        };
        Self {
            found: Enforced::ALL.map(|limit| (limit, find(limit))),
            is_unified,
            prefix,
        }
    }

    pub(crate) fn cannot_enforce(&self) -> Vec<(Enforced, String)> {
        self.found
            .iter()
            .filter_map(|(limit, found)| Some((*limit, found.clone().err()?)))
            .collect()
    }

    pub(crate) fn of_step(&self, key: StepKey, enforce: &[Enforced]) -> Cgroups {
        let job = format!("{}.{}.{}", self.prefix, key.job, key.attempt);
        let [cpus, memory, gpus] = self.found.each_ref().map(|(limit, parent)| {
            let joint = if self.is_unified || *limit == Enforced::Memory {
                '/'
            } else {
                '.'
            };
            Some(
                parent
                    .as_ref()
                    .ok()
                    .filter(|_| enforce.contains(limit))?
                    .join(format!("{job}{joint}{}", key.step)),
            )
        });
        let nested = memory
            .iter()
            .chain(cpus.iter().chain(&gpus).filter(|_| self.is_unified))
            .next();
        let job = nested.and_then(|step| step.parent()).map(Path::to_owned);
        let memory = if self.is_unified || key.step != StepId::Batch {
            memory
        } else {
            job.clone()
        };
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
