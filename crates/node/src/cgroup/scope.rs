//! Under systemd, where an agent's jobs go.
//!
//! A unit's cgroups are systemd's own unless it has delegated them. Nor will a service's do if it has: the kernel lets
//! no process into a cgroup whose children have limits, so the service could not restart while a job ran. So root's
//! agent has a scope made for its jobs, which lasts until both the agent and the last of them have ended.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Stdio};

use muster_host::systemd::{Manager, Unit};
use nix::unistd::{Pid, getpid};
use procfs_core::ProcessCGroup;

use super::parents::{MOUNTS, is_unified, memberships};
use super::write;

/// At a shutdown, these stop only after the jobs have.
const OUTLIVE_JOBS: &str = "network-online.target remote-fs.target nss-user-lookup.target";

/// The cgroups below which the agent may make its own.
pub(crate) enum Home {
    Own,
    Scope(Scope),
    /// There are none, for this reason.
    Undelegated(String),
}

/// A scope ends with its last process, so this keeps one there: a `cat`, whose input is open until the agent ends.
pub(crate) struct Scope {
    keeper: Child,
    _input: ChildStdin,
}

impl Home {
    pub(crate) fn find() -> Self {
        let Some(unit) = Unit::own() else { return Self::Own };
        let is_delegated = unit.is_delegated();
        if Manager::of_this_user() == Manager::System && (unit.is_service() || !is_delegated) {
            match Scope::open(&unit) {
                Ok(scope) => return Self::Scope(scope),
                Err(error) => tracing::warn!("systemd made no scope for the jobs: {error}"),
            }
        }
        if is_delegated {
            Self::Own
        } else {
            Self::Undelegated(format!("systemd has not delegated {} to the agent", unit.name))
        }
    }

    /// A process that is there.
    pub(crate) fn resident(&self) -> Result<Pid, String> {
        match self {
            Self::Own => Ok(getpid()),
            Self::Scope(scope) => Ok(Pid::from_raw(scope.keeper.id() as i32)),
            Self::Undelegated(why) => Err(why.clone()),
        }
    }

    pub(crate) fn scope_keeper(&self) -> Option<Pid> {
        self.resident().ok().filter(|_| matches!(self, Self::Scope(_)))
    }
}

impl Scope {
    fn open(agent: &Unit) -> io::Result<Self> {
        let mut settings = vec![
            "--description=Muster's jobs".to_owned(),
            format!("--property=After={OUTLIVE_JOBS}"),
        ];
        if agent.is_service() && agent.manager == Manager::System {
            // The agent is then the first to hear of a shutdown, and the limits of its slice hold for its jobs.
            settings.push(format!("--property=Before={}", agent.name));
            settings.extend(agent.slice.iter().map(|slice| format!("--slice={slice}")));
        }
        let mut command = Manager::System.in_delegated_scope("muster-jobs", &settings, "cat");
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut input, mut output) = keeper
            .stdin
            .take()
            .zip(keeper.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        // The echo shows that systemd-run has become `cat`.
        if input
            .write_all(&[0])
            .and_then(|()| output.read_exact(&mut [0]))
            .is_err()
        {
            return Err(io::Error::other(format!("systemd-run failed ({})", keeper.wait()?)));
        }
        Ok(Self { keeper, _input: input })
    }
}

/// Moves a process into all the cgroups of another.
pub(crate) fn move_beside(process: Pid, resident: Pid) -> io::Result<()> {
    let is_unified = is_unified();
    let own = memberships(process);
    let is_shared = |group: &ProcessCGroup| {
        own.iter()
            .any(|own| (own.hierarchy, &own.pathname) == (group.hierarchy, &group.pathname))
    };
    for group in memberships(resident).iter().filter(|group| !is_shared(group)) {
        let tree = match group.controllers.join(",") {
            none if none.is_empty() && is_unified => none,
            none if none.is_empty() => "unified".into(),
            controllers => controllers.trim_start_matches("name=").into(),
        };
        let dir = Path::new(MOUNTS)
            .join(tree)
            .join(group.pathname.trim_start_matches('/'));
        write(&dir.join("cgroup.procs"), &process.to_string())?;
    }
    Ok(())
}
