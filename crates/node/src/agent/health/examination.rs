//! Goes through the checks, each on a thread that is left behind if it hangs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use muster_host::machine;
use muster_model::{Equipment, HealthReport, JobId, MAX_SCRIPT_BYTES, StepId, StepKey};
use muster_proto::health::CheckSettings;
use nix::unistd::User;
use tokio::sync::Mutex;

use super::{Findings, LaunchNeeds, probes};
use crate::agent::{Agent, accounts};

const CHECK_TIME: Duration = Duration::from_secs(10);
/// A routine check is to cost the disk next to nothing.
const ROUTINE_PROBE_BYTES: usize = 4096;

type Locks = HashMap<String, Arc<Mutex<()>>>;

/// `subject` is what the check would be waiting for. It takes at most one thread, however often it hangs.
async fn run<T: Send + 'static>(
    locks: &mut Locks,
    subject: String,
    check: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T, String> {
    let hangs = || format!("Its {subject} does not respond");
    let lock = locks.entry(subject.clone()).or_default().clone();
    let turn = lock.try_lock_owned().map_err(|_| hangs())?;
    let running = tokio::task::spawn_blocking(move || (check(), turn).0);
    let ended = tokio::time::timeout(CHECK_TIME, running).await.map_err(|_| hangs())?;
    ended
        .map_err(|error| error.to_string())?
        .map_err(|error| format!("{error:#}"))
}

impl Agent {
    pub(super) async fn examine(
        self: &Arc<Self>,
        settings: &Arc<CheckSettings>,
        needs: Option<Arc<LaunchNeeds>>,
        locks: &mut Locks,
    ) -> Findings {
        let (unknown_users, failure) = match self.run_checks(settings, needs, locks).await {
            Ok(unknown_users) => (unknown_users, None),
            Err(reason) => (Vec::new(), Some(reason)),
        };
        let mut failed_gpus = Vec::new();
        if let Some(declared) = settings.gpus.as_ref().filter(|_| failure.is_some()) {
            let all = machine::gpus::as_numbered(&self.machine().gpus, declared.count, &declared.files);
            let faulty = run(locks, "GPU driver".into(), move || {
                Ok(machine::gpu_health::faulty(&all))
            });
            failed_gpus = faulty.await.unwrap_or_default();
        }
        let equipment = Equipment {
            memory_mb: machine::memory_mb().unwrap_or(self.registration.found.memory_mb),
            gpus: self.machine().gpus.len() as u32,
            active_ports: machine::active_ports(),
        };
        let report = HealthReport {
            failure,
            failed_gpus,
            equipment,
            load: machine::load(),
            ..HealthReport::default()
        };
        Findings {
            report,
            unknown_users,
            at: Instant::now(),
        }
    }

    /// Stops at the first that fails. Returns the users whom the node should know, if it knows none of them.
    async fn run_checks(
        self: &Arc<Self>,
        settings: &Arc<CheckSettings>,
        needs: Option<Arc<LaunchNeeds>>,
        locks: &mut Locks,
    ) -> Result<Vec<u32>, String> {
        let steps = self.steps_dir();
        let bytes = if needs.is_some() {
            MAX_SCRIPT_BYTES
        } else {
            ROUTINE_PROBE_BYTES
        };
        run(locks, "state directory".into(), move || {
            probes::check_state_dir(&steps, bytes)
        })
        .await?;

        let (dir, name) = (settings.scratch_dir.clone(), self.settings.name.clone());
        let owner = needs.as_ref().map(|needs| needs.owner.clone());
        let subject = format!("scratch_dir {}", dir.display());
        run(locks, subject, move || {
            probes::check_scratch_dir(&dir, &name, owner.as_deref())
        })
        .await?;

        for dir in settings.mounts.clone() {
            run(locks, format!("mount {}", dir.display()), move || {
                probes::check_mount(&dir)
            })
            .await?;
        }
        if let Some(declared) = settings.gpus.clone().filter(|_| !self.settings.is_virtual) {
            let agent = self.clone();
            if run(locks, "GPU driver".into(), move || Ok(agent.look_for_more_gpus())).await? {
                self.watch_gpus();
            }
            let found = self.own_gpus();
            run(locks, "GPU driver".into(), move || {
                probes::check_gpus(&found, &declared)
            })
            .await?;
        }
        if let Some(needs) = needs {
            let agent = self.clone();
            run(locks, "user database or cgroup tree".into(), move || {
                agent.check_launch(&needs)
            })
            .await?;
        }
        let users = self.users_to_know(settings);
        let is_known = |uid: &u32| matches!(User::from_uid((*uid).into()), Ok(Some(_)));
        let unknown = move || Ok(if users.iter().any(is_known) { Vec::new() } else { users });
        run(locks, "user database".into(), unknown).await
    }

    /// One user whom this node has never known may simply have no account here.
    fn users_to_know(&self, settings: &CheckSettings) -> Vec<u32> {
        let Some(recent) = &settings.recent_users else {
            return Vec::new();
        };
        let known = Vec::from(self.state().health.known_users.clone());
        if known.is_empty() && recent.len() > 1 {
            recent.clone()
        } else {
            known
        }
    }

    /// Tries what a launch needed, beyond what is always checked.
    fn check_launch(&self, needs: &LaunchNeeds) -> Result<()> {
        probes::check_passable(&self.steps_dir(), &needs.owner).context("Its state directory is unusable")?;
        accounts::check_directory(&needs.owner, &needs.other_users)?;
        let probe = StepKey {
            job: JobId(0),
            attempt: 0,
            step: StepId::Numbered(0),
        };
        let cpus = self.cpus_at(&needs.cpus).iter().map(|cpu| cpu.id).collect();
        probes::check_cgroups(&self.cgroups.of_step(probe, &needs.enforce), cpus).context("It cannot make cgroups")?;
        self.state()
            .zygote
            .socket()
            .map(drop)
            .context("Its agent cannot start the process that starts jobs")
    }
}
