//! Tells a node's faults from a job's.
//!
//! When a step cannot start or its supervisor dies, the agent tries for itself what the step needed. If that fails too,
//! the fault is the node's. If not, it is particular to the job or its owner, and the node stays in service.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_model::{Enforced, Exit, FaultKind, Identity, IndexSet, JobId, StepKey, StepReport};
use muster_proto::launch::Launch;

use super::Health;
use crate::agent::Agent;

/// The node is drained when so many supervisors die within this time, with none ending well in between.
const MAX_DEATHS: usize = 3;
const DEATHS_COUNT_FOR: Duration = Duration::from_secs(600);
/// An array whose tasks all fail is not to have the node checked for each of them.
const CHECK_STANDS_FOR: Duration = Duration::from_secs(1);

pub(in crate::agent) struct LaunchNeeds {
    pub(super) owner: Arc<Identity>,
    pub(super) other_users: Vec<String>,
    pub(super) enforce: Vec<Enforced>,
    pub(super) cpus: IndexSet,
}

impl LaunchNeeds {
    pub(in crate::agent) fn of(Launch { job, site, part, .. }: &Launch) -> Self {
        Self {
            owner: job.owner.clone(),
            other_users: site.other_users.clone(),
            enforce: site.enforce.clone(),
            cpus: part.cpus.clone(),
        }
    }
}

impl Health {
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
    /// Works out whose fault a report's is. `needs` is None for a step that an earlier agent launched.
    pub(in crate::agent) async fn diagnose(
        self: &Arc<Self>,
        step: StepKey,
        needs: Option<LaunchNeeds>,
        report: &mut StepReport,
    ) {
        let Some(fault) = report.fault.as_deref_mut() else {
            self.state().health.deaths.clear();
            if report.exit != Exit::SUCCESS && report.stop.is_none() {
                self.check_after_failure().await;
            }
            return;
        };
        let mut failed_check = None;
        if let Some(needs) = needs.filter(|_| matches!(fault.kind, FaultKind::Unsuitable | FaultKind::SupervisorDied)) {
            self.state().health.failed_launch = Some(needs.into());
            failed_check = self.check_and_report().await;
        }
        if let Some(reason) = failed_check {
            fault.kind = FaultKind::FailedCheck;
            fault.reason = reason;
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

    /// The step's report waits for this, so that no other job is given its place on a node that is sick.
    async fn check_after_failure(self: &Arc<Self>) {
        let is_due = {
            let health = &self.state().health;
            !health.is_sick()
                && health
                    .last
                    .as_ref()
                    .is_some_and(|last| last.at.elapsed() > CHECK_STANDS_FOR)
        };
        if is_due && self.check_and_report().await.is_some() {
            self.check_soon();
        }
    }
}
