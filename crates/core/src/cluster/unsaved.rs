//! What the cluster does while the store takes no commits, as when its disk is full.
//!
//! The server keeps the changes, and tries again. Meanwhile the cluster hears of jobs' ends and cancels jobs, but
//! starts nothing of its own.

use muster_model::{Event, JobId};

use super::Cluster;
use crate::index::IndexScope;
use crate::index::dependents::Extent;

impl Cluster {
    pub fn freeze(&mut self) {
        self.is_frozen = true;
    }

    /// `delayed` are the jobs whose launches were held back, for `delay_ms`. That is not to count as their time.
    pub fn thaw(&mut self, delayed: &[JobId], delay_ms: i64) {
        self.is_frozen = false;
        for &id in delayed {
            if self.jobs.get(&id).is_some_and(|job| job.is_running()) {
                self.record(id, Event::ClockStepped { by_ms: delay_ms });
            }
        }
    }

    /// Takes back a submission that was never saved. Returns its jobs, whose records and effects are to be dropped.
    pub fn withdraw(&mut self, submitted: JobId) -> Vec<JobId> {
        let members = self.members(submitted);
        for id in &members {
            let job = self.jobs[id].clone();
            self.unindex(&job, IndexScope::Life);
            self.remove(&job);
            self.wake_next_namesake(&job);
            if job.run.is_some() {
                self.charge(&job);
            }
        }
        let waiters = self.dependents.tell(submitted, Extent::Whole..=Extent::Task(u32::MAX));
        self.to_review.extend(waiters);
        members
    }
}
