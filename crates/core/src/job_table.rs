//! The jobs in memory, and the only way to change one.
//!
//! The table never hands out a mutable job. A job changes through [`JobTable::apply`], which keeps the event for the
//! next commit. So replaying the stored events always gives the job that is in memory.

use std::ops::Index;
use std::sync::Arc;

use muster_model::{Event, EventRecord, Job, JobId, Step, Timestamp};

use crate::collections::Table;

#[derive(Clone, Default)]
pub(crate) struct JobTable {
    jobs: Table<Arc<Job>>,
    uncommitted: Vec<EventRecord>,
}

impl JobTable {
    /// Adds a new job, with its first event.
    pub(crate) fn create(&mut self, job: Job, at: Timestamp) -> Arc<Job> {
        let event = Event::Created(Box::new(job.clone()));
        self.uncommitted.push(EventRecord { job: job.id, at, event });
        let job = Arc::new(job);
        self.load(job.clone());
        job
    }

    /// Adds a job whose events are already stored, and which is not in memory.
    pub(crate) fn load(&mut self, job: Arc<Job>) {
        let replaced = self.jobs.insert(job.id, job);
        debug_assert!(replaced.is_none(), "only an event may change a job");
    }

    /// Returns the changed job, and the step that the event ended.
    pub(crate) fn apply(&mut self, id: JobId, at: Timestamp, event: Event) -> Option<(&Arc<Job>, Option<Step>)> {
        let job = self.jobs.get_mut(&id)?;
        let ended_step = Arc::make_mut(job).apply(at, event.clone());
        self.uncommitted.push(EventRecord { job: id, at, event });
        Some((job, ended_step))
    }

    pub(crate) fn unload(&mut self, id: JobId) {
        self.jobs.remove(&id);
    }

    pub(crate) fn uncommitted_count(&self) -> usize {
        self.uncommitted.len()
    }

    pub(crate) fn take_uncommitted(&mut self) -> Vec<EventRecord> {
        std::mem::take(&mut self.uncommitted)
    }

    pub(crate) fn get(&self, id: &JobId) -> Option<&Arc<Job>> {
        self.jobs.get(id)
    }

    pub(crate) fn contains_key(&self, id: &JobId) -> bool {
        self.jobs.contains_key(id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// The jobs that only one of the two has, or that they do not share.
    pub(crate) fn differing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = JobId> + 'a {
        self.jobs.differing_from(&other.jobs, Arc::ptr_eq)
    }

    /// In order of id.
    pub(crate) fn values(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.values()
    }

    pub(crate) fn values_from(&self, id: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.values_from(id)
    }
}

impl Index<&JobId> for JobTable {
    type Output = Arc<Job>;

    fn index(&self, id: &JobId) -> &Arc<Job> {
        &self.jobs[id]
    }
}
