//! Sends a job that ran out of memory or time back to the queue with more, if its owner or the site has asked for that.

use std::sync::Arc;

use muster_model::{EffectiveLimits, Event, Job, JobRequest, LimitScope, Retry, Shortage, TimeLimit};

use crate::cluster::Cluster;

/// A smaller gain is not worth running the whole job again for.
const LEAST_GAIN_PERCENT: u64 = 5;

impl Cluster {
    /// The ceilings that apply to a job. A heterogeneous job has none, since its components cannot start again alone.
    fn retry_ceilings(&self, job: &Job) -> Retry {
        if job.script.is_none() || !job.request.requeue || job.component.is_some() {
            return Retry::default();
        }
        job.request.retry.as_deref().copied().unwrap_or(self.config.retry)
    }

    pub(crate) fn may_be_retried(&self, job: &Job) -> bool {
        self.larger_request(job).is_some()
    }

    /// Returns whether the job, which has just ended, is pending again.
    pub(crate) fn retry(&mut self, job: &Job) -> bool {
        let Some((request, limits)) = self.larger_request(job) else {
            return false;
        };
        self.requeue_ended(job.id, false);
        let change = Event::Changed {
            by: job.owner.uid,
            request: Arc::new(request),
            limits,
        };
        self.record(job.id, change);
        self.to_review.insert(job.id);
        true
    }

    /// Twice as much, or as near to that as the ceiling and every limit allow.
    fn larger_request(&self, job: &Job) -> Option<(JobRequest, EffectiveLimits)> {
        let shortage = job.shortage()?;
        let ceilings = self.retry_ceilings(job);
        let minutes = |limit: TimeLimit| limit.seconds().map_or(u32::MAX.into(), |seconds| seconds as u64 / 60);
        let (had, ceiling) = match shortage {
            Shortage::Memory => (job.node_memory_mb(), ceilings.max_memory_mb?),
            Shortage::Time => (minutes(job.limits.time_limit), minutes(ceilings.max_time?.0)),
        };
        let with = |amount: u64| {
            let mut request = JobRequest::clone(&job.request);
            match shortage {
                Shortage::Memory => request.shape.memory = Some(job.memory_for(amount)),
                Shortage::Time => request.time_limit = Some(TimeLimit::Minutes(amount.try_into().ok()?)),
            }
            // With less than its last time, it would only run out again.
            request.least_time = None;
            let limits = self.limits_if_allowed(job, &mut request)?;
            Some((request, limits))
        };
        let mut least = had + (had * LEAST_GAIN_PERCENT / 100).max(1);
        let mut most = had.saturating_mul(2).min(ceiling);
        let mut best = None;
        let mut amount = most;
        while least <= most {
            match with(amount) {
                Some(found) => {
                    best = Some(found);
                    least = amount + 1;
                }
                None => most = amount - 1,
            }
            amount = least.midpoint(most);
        }
        best.filter(|(_, limits)| (limits.memory, limits.time_limit) != (job.limits.memory, job.limits.time_limit))
    }

    /// None unless the job could start with this request, and without anyone's approval or a larger budget.
    fn limits_if_allowed(&self, job: &Job, request: &mut JobRequest) -> Option<EffectiveLimits> {
        let limits = self.check_request(&job.owner, request, true).ok()?;
        let changed = Job {
            request: Arc::new(request.clone()),
            ..job.clone()
        };
        let is_within_limits = |partition| {
            self.violation_in(partition, &job.owner, request)
                .is_none_or(|violation| !violation.is_lasting() && violation.scope != LimitScope::Budget)
        };
        let is_allowed = self.partitions_of(request).any(is_within_limits) && self.awaited_approval(&changed).is_none();
        is_allowed.then_some(limits)
    }
}
