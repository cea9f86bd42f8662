//! Puts a job ahead of its owner's others. They trade priorities, so other users neither gain nor lose by it.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_model::{Event, Job, JobId, JobRequest, Refusal};

use crate::cluster::Cluster;
use crate::index::usage::AssociationKey;

/// Each is changed in one round.
const MAX_LIVE_JOBS: u32 = 10_000;
/// Priorities are rounded, and so drift apart by one as their jobs age.
const LEAD: i64 = 2;

impl Cluster {
    pub(crate) fn put_on_top(&mut self, id: JobId, by: u32) -> Result<(), Refusal> {
        let top = self.jobs[&id].clone();
        let Some(own) = self
            .owners
            .get(top.owner.uid)
            .filter(|own| own.live_jobs() <= MAX_LIVE_JOBS)
        else {
            return Err(Refusal::Invalid(format!(
                "a job can be put on top only while its owner has at most {MAX_LIVE_JOBS}; hold the others instead"
            )));
        };
        let key = |job: &Job| AssociationKey::of(&job.owner, &job.request);
        let own_priority = self.priority(&top).total;
        let rivals = own.live_ids().map(|other| &self.jobs[&other]);
        let rivals = rivals.filter(|job| job.id != id && job.is_pending() && key(job) == key(&top));
        let mut ahead = Vec::from_iter(rivals.map(|job| (Reverse(self.priority(job).total), job.id)));
        ahead.retain(|&(Reverse(priority), _)| priority > own_priority - LEAD);
        ahead.sort_unstable();
        let Some(&(Reverse(best), _)) = ahead.first() else {
            return Ok(());
        };
        let best = best.max(own_priority);
        let next_priorities = ahead
            .iter()
            .skip(1)
            .map(|&(Reverse(priority), _)| priority)
            .chain([own_priority]);
        for (&(Reverse(priority), other), next) in ahead.iter().zip(next_priorities) {
            self.add_to_nice(other, priority - next.min(priority).min(best - LEAD), by);
        }
        self.add_to_nice(id, own_priority - best, by);
        Ok(())
    }

    fn add_to_nice(&mut self, id: JobId, more: i64, by: u32) {
        let job = &self.jobs[&id];
        let mut request = JobRequest::clone(&job.request);
        request.nice = (i64::from(request.nice) + more).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        let limits = job.limits.clone();
        self.record(
            id,
            Event::Changed {
                by,
                request: Arc::new(request),
                limits,
            },
        );
    }
}
