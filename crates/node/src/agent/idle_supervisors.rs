//! Supervisors whose steps have ended. A step that takes one over needs no fork, and renames the last one's socket,
//! script and cgroup where it would have made its own. That is a third of what a short job costs.
//!
//! What a supervisor has known stays in its memory, so it serves only one user. The last step's files are removed as
//! [chores](super::chores) in any case, and whatever has gone by then is not taken over.

use std::os::unix::net;
use std::sync::Arc;
use std::time::Duration;

use muster_model::{Enforced, StepId, StepKey, StepReport};
use muster_proto::launch::Launch;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep_until};

use super::{Agent, AgentState};
use crate::spec::StepSpec;
use crate::zygote::hand_over;

const KEPT_FOR: Duration = Duration::from_secs(1);

/// What decides whether one step can follow another.
#[derive(Clone, Copy)]
pub(super) struct StepOwner {
    step: StepKey,
    uid: u32,
    job_mb: Option<u64>,
}

impl StepOwner {
    pub(super) fn of(launch: &Launch) -> Self {
        let job_mb = launch
            .job
            .allocation_on(&launch.part.node)
            .map(|allocation| allocation.memory_mb);
        Self {
            step: launch.key(),
            uid: launch.job.owner.uid,
            job_mb,
        }
    }
}

/// A supervisor that awaits another step. It ends when this is dropped.
pub(super) struct IdleSupervisor {
    last: StepOwner,
    /// A cgroup's count of kills cannot be reset.
    had_kills: bool,
    supervisor: UnixStream,
    until: Instant,
}

impl Agent {
    pub(super) fn keep_idle_supervisor(self: &Arc<Self>, last: StepOwner, report: &StepReport, supervisor: UnixStream) {
        let agent = self.clone();
        let until = Instant::now() + KEPT_FOR;
        self.state().idle_supervisors.push(IdleSupervisor {
            last,
            had_kills: report.oom_kills > 0,
            supervisor,
            until,
        });
        tokio::spawn(async move {
            sleep_until(until).await;
            agent.state().idle_supervisors.retain(|idle| idle.until > until);
        });
    }

    /// Returns the connection on which to brief it.
    pub(super) fn reuse_supervisor(&self, spec: &StepSpec) -> Option<net::UnixStream> {
        let next = StepOwner::of(&spec.launch);
        let IdleSupervisor {
            last,
            had_kills,
            supervisor,
            ..
        } = self.state().take_idle_supervisor(next.uid)?;
        let (ours, theirs) = net::UnixStream::pair().ok()?;
        self.files(last.step).pass_to(&spec.files).ok()?;
        hand_over(&theirs, &supervisor)
            .inspect_err(|_| spec.files.remove())
            .ok()?;
        let has_left = !self
            .state()
            .hosted_jobs
            .contains_key(&(last.step.job, last.step.attempt));
        if has_left && last.step.step == StepId::Batch && last.job_mb == next.job_mb && !had_kills {
            spec.cgroups.take_over(&self.cgroups.of_step(last.step, &Enforced::ALL));
        }
        Some(ours)
    }
}

impl AgentState {
    /// The files of a step whose report the server has yet to store are still needed.
    fn take_idle_supervisor(&mut self, uid: u32) -> Option<IdleSupervisor> {
        let is_free =
            |IdleSupervisor { last, .. }: &IdleSupervisor| last.uid == uid && !self.ledger.has_ended(last.step);
        Some(
            self.idle_supervisors
                .remove(self.idle_supervisors.iter().rposition(is_free)?),
        )
    }
}
