//! Job arrays: their running totals, and how tasks come to have jobs of their own.

use std::collections::BTreeSet;

use muster_model::*;

use crate::Cluster;
use crate::index::Depth;

#[derive(Clone, Default)]
pub(crate) struct Array {
    /// Its jobs that are in memory.
    pub members: BTreeSet<JobId>,
    pub pending: BTreeSet<JobId>,
    pub running: u32,
    /// Tasks that have not ended.
    pub live: IndexSet,
    /// Tasks that ended in any way but success. These are remembered after their jobs have left memory.
    pub failed: IndexSet,
    pub last_start: Option<Timestamp>,
}

impl Array {
    pub(crate) fn add(&mut self, job: &Job, depth: Depth) {
        self.last_start = self.last_start.max(job.started());
        self.pending.extend(job.is_pending().then_some(job.id));
        self.running += u32::from(job.run.is_some() && !job.has_ended());
        if let Some((place, tasks)) = job.array.as_ref().zip(self.tasks_like(job)).filter(|_| depth == Depth::Life) {
            tasks.add(&place.tasks);
        }
    }

    pub(crate) fn remove(&mut self, job: &Job, depth: Depth) {
        self.pending.remove(&job.id);
        self.running -= u32::from(job.run.is_some() && !job.has_ended());
        if let Some((place, tasks)) = job.array.as_ref().zip(self.tasks_like(job)).filter(|_| depth == Depth::Life) {
            tasks.remove(&place.tasks);
        }
    }

    fn tasks_like(&mut self, job: &Job) -> Option<&mut IndexSet> {
        match job.has_ended() {
            false => Some(&mut self.live),
            true => (job.state() != State::Completed).then_some(&mut self.failed),
        }
    }
}

impl Cluster {
    pub(crate) fn is_throttled(&self, job: &Job) -> bool {
        let throttle = job.request.array.as_ref().and_then(|array| array.throttle);
        throttle.is_some_and(|most| self.arrays.get(&job.family()).is_some_and(|array| array.running >= most))
    }

    /// Returns a job that stands for just those of this job's tasks that are in `tasks`.
    pub(crate) fn split_off(&mut self, id: JobId, tasks: &IndexSet) -> Result<JobId, Refusal> {
        let job = self.jobs.get(&id).ok_or(Refusal::UnknownJob(id))?;
        let Some(place) = &job.array else { return Ok(id) };
        let tasks = tasks.intersection(&place.tasks);
        if tasks == place.tasks || !job.is_pending() {
            return Ok(id);
        }
        let array = Some(ArrayPlace { id: place.id, tasks: tasks.clone(), is_remainder: false });
        let own = Job { id: self.fresh_ids(1)?, array, ..Job::clone(job) };
        let own_id = own.id;
        self.record(id, Event::TasksSplitOff(tasks));
        self.create(own);
        Ok(own_id)
    }

    pub(crate) fn named_by(&self, name: &JobRef) -> Vec<JobId> {
        self.members(name.id).into_iter().filter(|id| self.jobs[id].is_named_by(name)).collect()
    }

    /// The jobs in memory that an id can mean: itself, and the rest of its array or heterogeneous job.
    pub(crate) fn members(&self, id: JobId) -> Vec<JobId> {
        match (self.arrays.get(&id), self.jobs.get(&id).map(|job| job.component)) {
            (Some(array), _) => array.members.iter().copied().collect(),
            (_, Some(Some(own))) if own.leader == id => own.ids().filter(|id| self.jobs.contains_key(id)).collect(),
            (_, Some(_)) => vec![id],
            (None, None) => Vec::new(),
        }
    }
}
