//! Keeps a class of jobs within its limits: in the partitions that allow it, and off the GPUs that it may not have.

use std::sync::Arc;

use muster_model::{Job, JobId, LimitScope, LimitViolation, Tres};

use super::backfill::BackfillPlan;
use crate::cluster::Cluster;
use crate::cluster::accounts::limits::is_own_limit;
use crate::index::queue::{JobClass, Rank, WakeCondition};
use crate::index::usage::ResourceUse;
use crate::placement::Placement;

/// How often a limit that eases with time is looked at. A forecast may span weeks, and so looks less often.
const RECHECK_SECONDS: i64 = 30;
const RECHECK_SECONDS_IN_PLAYBACK: i64 = 900;

impl Cluster {
    /// The class, less the partitions in which its first job would go over a limit wherever it was placed.
    pub(super) fn within_partitions_that_allow(
        &self,
        mut class: Arc<JobClass>,
        first: JobId,
    ) -> Result<Arc<JobClass>, Box<LimitViolation>> {
        if !self.limit_kinds.any {
            return Ok(class);
        }
        let job = &self.jobs[&first];
        if job.component.is_some() {
            let add = |demand: ResourceUse, job: &Arc<Job>| demand.with_request(&job.request.shape, &job.limits);
            let least = || self.starting_together(first).iter().fold(ResourceUse::default(), add);
            return self
                .violation(&class.association_key, least)
                .map_or(Ok(class), |(violation, _)| Err(violation));
        }
        let mut violations = Vec::new();
        for partition in self.partitions_of(&job.request) {
            let Some(violation) = self.violation_in(partition, &job.owner, &job.request) else {
                continue;
            };
            violations.push(violation);
            if violations.len() == job.request.partitions.len() {
                // The class sleeps until the limit that is the most easily cured has room.
                violations.sort_by_key(|violation| (violation.is_lasting(), is_own_limit(violation)));
                return Err(violations.swap_remove(0));
            }
            let requests = Arc::make_mut(&mut Arc::make_mut(&mut class).requests);
            requests[0].partitions.retain(|name| *name != partition.view.name);
        }
        Ok(class)
    }

    pub(super) fn sleep_at_limit(&mut self, rank: Rank, violation: &LimitViolation) {
        let wake_condition = if is_own_limit(violation) {
            WakeCondition::User(self.jobs[&rank.key.job].owner.user.as_str().into())
        } else {
            WakeCondition::Anyone
        };
        self.scheduler.queue.put_to_sleep(rank, wake_condition);
        self.plan_recheck(violation);
    }

    fn plan_recheck(&mut self, violation: &LimitViolation) {
        let pause = if self.is_played_back {
            RECHECK_SECONDS_IN_PLAYBACK
        } else {
            RECHECK_SECONDS
        };
        let soon = self.eases_with_time(violation).then(|| self.now.plus_seconds(pause));
        let reset = self
            .ledger
            .next_reset
            .filter(|_| violation.scope == LimitScope::Budget && !violation.is_lasting());
        self.scheduler.recheck_limits_at = [self.scheduler.recheck_limits_at, soon, reset]
            .into_iter()
            .flatten()
            .min();
    }

    pub(crate) fn recheck_limits_if_due(&mut self) {
        if self.scheduler.recheck_limits_at.take_if(|at| *at <= self.now).is_some() {
            self.rank_afresh();
            self.scheduler.request_pass();
        }
    }

    /// Whole nodes and whole cores can come to more than the job asked for, and only now is the type of its GPUs known.
    pub(super) fn within_limits(
        &mut self,
        plan: &mut BackfillPlan,
        class: &JobClass,
        mut placed: Vec<Placement>,
    ) -> Result<Vec<Placement>, Box<LimitViolation>> {
        let mut requests = class.requests.clone();
        while let Some(violation) = self.violation_if_placed(class, &placed, &ResourceUse::default()) {
            let elsewhere = match &violation.measure {
                Tres::Gpus(Some(kind)) if !requests[0].barred_gpus.contains(kind) => {
                    for request in Arc::make_mut(&mut requests) {
                        request.barred_gpus.push(kind.clone());
                    }
                    self.place_around(plan, &requests)
                }
                _ => None,
            };
            let Some(elsewhere) = elsewhere else {
                self.plan_recheck(&violation);
                return Err(violation);
            };
            placed = elsewhere;
        }
        Ok(placed)
    }

    /// A heterogeneous job is held, as a whole, to the limits of each of its partitions.
    pub(super) fn violation_if_placed(
        &self,
        class: &JobClass,
        placed: &[Placement],
        reserved: &ResourceUse,
    ) -> Option<Box<LimitViolation>> {
        if !self.limit_kinds.any {
            return None;
        }
        placed.iter().find_map(|component| {
            let key = class.association_key.clone().in_partition(&component.limits.partition);
            let demand = || self.with_placed(ResourceUse::default(), class, placed);
            Some(self.violation_beside(&key, demand, reserved)?.0)
        })
    }
}
