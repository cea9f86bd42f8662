//! Tells a node's faults from a job's, and notices when they have passed.
//!
//! When a step cannot start or its supervisor dies, the agent tries for itself what every job needs. If that fails too,
//! the fault is the node's, which is drained until the checks pass. If not, it is particular to the job or its owner,
//! and the node stays in service.

use std::collections::VecDeque;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use muster_host::files;
use muster_model::{Enforced, FaultKind, Identity, IndexSet, JobId, MAX_SCRIPT_BYTES, StepId, StepKey, StepReport};
use muster_proto::launch::{Launch, SCRATCH_PREFIX};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::{Agent, accounts};
use crate::cgroup::{Cgroups, Limits};

const CHECK_TIME: Duration = Duration::from_secs(10);
const BETWEEN_CHECKS: Duration = Duration::from_secs(2);
/// A disk with less than this for users is full.
const LEAST_SCRATCH_BYTES: u64 = 64 << 10;
/// The node is drained when so many supervisors die within this time, with none ending well in between.
const MAX_DEATHS: usize = 3;
const DEATHS_COUNT_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Health {
    /// Why the node is out of service, and the checks that it must pass to come back.
    failure: Option<(String, Arc<Checks>)>,
    deaths: VecDeque<(JobId, Instant)>,
}

/// What the site expects of this node, as one launch had it.
pub(super) struct Checks {
    owner: Arc<Identity>,
    other_users: Vec<String>,
    scratch: PathBuf,
    enforce: Vec<Enforced>,
    cpus: IndexSet,
}

impl Checks {
    pub(super) fn of(Launch { job, site, part, .. }: &Launch) -> Self {
        Self {
            owner: job.owner.clone(),
            other_users: site.other_users.clone(),
            scratch: site.scratch.clone(),
            enforce: site.enforce.clone(),
            cpus: part.cpus.clone(),
        }
    }
}

impl Health {
    pub(super) fn failed_check(&self) -> Option<String> {
        self.failure.as_ref().map(|(reason, _)| reason.clone())
    }

    /// Returns whether that is one too many. A job that had started may be what kills its supervisors, so it counts
    /// once.
    fn count_death(&mut self, job: JobId, had_started: bool) -> bool {
        self.deaths
            .retain(|&(other, at)| at.elapsed() < DEATHS_COUNT_FOR && !(had_started && other == job));
        self.deaths.push_back((job, Instant::now()));
        let is_too_many = self.deaths.len() >= MAX_DEATHS;
        if is_too_many {
            self.deaths.clear();
        }
        is_too_many
    }
}

impl Agent {
    /// Works out whose fault a report's is. `checks` is None for a step that an earlier agent launched.
    pub(super) async fn diagnose(self: &Arc<Self>, step: StepKey, checks: Option<Checks>, report: &mut StepReport) {
        let Some(fault) = report.fault.as_deref_mut() else {
            return self.state().health.deaths.clear();
        };
        if matches!(fault.kind, FaultKind::Unsuitable | FaultKind::SupervisorDied)
            && let Some(checks) = checks.map(Arc::new)
            && let Err(reason) = self.run_checks(checks.clone()).await
        {
            tracing::error!("this node leaves service until it passes its checks: {reason}");
            fault.kind = FaultKind::FailedCheck;
            fault.reason = reason.clone();
            if self.state().health.failure.replace((reason, checks)).is_none() {
                tokio::spawn(self.clone().await_recovery());
            }
        } else if fault.kind == FaultKind::SupervisorDied
            && self.state().health.count_death(step.job, !fault.is_before_start)
        {
            fault.kind = FaultKind::SupervisorsKeepDying;
            fault.reason = format!(
                "{MAX_DEATHS} supervisors died in a row, the last of job {}; see the agent's log and dmesg",
                step.job
            );
        }
        tracing::warn!("{step}: {}", fault.reason);
    }

    async fn await_recovery(self: Arc<Self>) {
        loop {
            tokio::time::sleep(BETWEEN_CHECKS).await;
            let Some((_, checks)) = self.state().health.failure.clone() else {
                return;
            };
            if self.run_checks(checks).await.is_ok() {
                return self.recover();
            }
        }
    }

    /// The server gives the node work again when it next joins.
    pub(super) fn recover(&self) {
        let mut state = self.state();
        if state.health.failure.take().is_some() {
            tracing::info!("this node is well again");
            state.join_again();
        }
    }

    /// One at a time, so that a disk that hangs takes only one thread with it.
    async fn run_checks(self: &Arc<Self>, checks: Arc<Checks>) -> Result<(), String> {
        let agent = self.clone();
        let scratch = checks.scratch.parent().unwrap_or(&checks.scratch).to_owned();
        let run = async {
            let turn = self.checking.clone().lock_owned().await;
            tokio::task::spawn_blocking(move || (agent.check(&checks), turn).0).await?
        };
        match tokio::time::timeout(CHECK_TIME, run).await {
            Ok(verdict) => verdict.map_err(|error| format!("{error:#}")),
            Err(_) => Err(format!(
                "Its checks hang; check that {} and the user database respond",
                scratch.display()
            )),
        }
    }

    fn check(&self, checks: &Checks) -> Result<()> {
        check_state_dir(&self.steps_dir(), &checks.owner)?;
        accounts::check_directory(&checks.owner, &checks.other_users)?;
        let scratch_dir = checks.scratch.parent().unwrap_or(&checks.scratch);
        check_scratch_dir(scratch_dir, &self.settings.name, &checks.owner)
            .with_context(|| format!("Its scratch_dir {} is unusable", scratch_dir.display()))?;
        let probe = StepKey {
            job: JobId(0),
            attempt: 0,
            step: StepId::Numbered(0),
        };
        let cpus = self.cpus_at(&checks.cpus).iter().map(|cpu| cpu.id).collect();
        check_cgroups(&self.cgroups.of_step(probe, &checks.enforce), cpus).context("It cannot make cgroups")?;
        self.state()
            .zygote
            .socket()
            .map(drop)
            .context("Its agent cannot start the process that starts jobs")
    }
}

fn check_state_dir(steps: &Path, owner: &Identity) -> Result<()> {
    let probe = steps.join("probe");
    let written = fs::write(&probe, vec![0; MAX_SCRIPT_BYTES]);
    let _ = fs::remove_file(&probe);
    match written {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            bail!("The disk of its state folder is full")
        }
        written => written.with_context(|| format!("Its agent cannot write in {}", steps.display()))?,
    }
    ensure!(
        !statvfs(steps)?.flags().contains(FsFlags::ST_NOEXEC),
        "Its state directory is mounted noexec, so no script can run; remount {} or give the agent another --state-dir",
        steps.parent().unwrap_or(steps).display()
    );
    check_passable(steps, owner).context("Its state directory is unusable")
}

fn check_scratch_dir(dir: &Path, node: &str, owner: &Identity) -> Result<()> {
    let probe = dir.join(format!("{SCRATCH_PREFIX}probe.{node}.{:x}", fastrand::u64(..)));
    files::make_dir(dir, 0o755)?;
    fs::create_dir(&probe)?;
    fs::remove_dir(&probe)?;
    check_room(dir)?;
    check_passable(dir, owner)
}

/// Root can still make a directory on a disk that is full for everyone else.
pub(super) fn check_room(dir: &Path) -> Result<()> {
    let disk = statvfs(dir)?;
    // A file system with no size of its own says zero.
    ensure!(
        disk.blocks() == 0 || disk.blocks_available() * disk.fragment_size() >= LEAST_SCRATCH_BYTES,
        "its disk is full"
    );
    Ok(())
}

/// A directory that only some users may enter is no fault of the node's.
fn check_passable(dir: &Path, owner: &Identity) -> Result<()> {
    for above in dir.canonicalize()?.ancestors().filter(|_| owner.uid != 0) {
        let found = above.metadata()?;
        let is_roots_alone =
            found.uid() == 0 && found.mode() & 0o001 == 0 && (found.gid() == 0 || found.mode() & 0o010 == 0);
        ensure!(
            !is_roots_alone,
            "users cannot pass through {0}; run chmod o+x {0}",
            above.display()
        );
    }
    Ok(())
}

fn check_cgroups(cgroups: &Cgroups, cpus: IndexSet) -> Result<()> {
    let made = cgroups.create(&Limits {
        cpus,
        job_mb: 1024,
        step_mb: None,
    });
    cgroups.remove();
    cgroups.clone().remove_job();
    made
}
