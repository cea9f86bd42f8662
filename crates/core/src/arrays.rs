//! Job arrays: their running totals, which job has each task, and how tasks come to have jobs of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_model::*;

use crate::Cluster;
use crate::index::IndexScope;

/// A job whose tasks are in more ranges than this is not indexed by them.
const MAX_INDEXED_RANGES: usize = 8;
/// A task's own record repeats its array's command line and dependency only up to these sizes.
const MAX_REPEATED_LINE_CHARS: usize = 2048;
const MAX_REPEATED_CONDITIONS: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct ArrayIndex {
    /// Its jobs that are in memory.
    pub members: BTreeSet<JobId>,
    pub pending: BTreeSet<JobId>,
    pub running: u32,
    /// Tasks that have not ended. One that is split off stays in it, on its way to its own job.
    pub live: IndexSet,
    /// Tasks that ended in any way but success. These are remembered after their jobs have left memory.
    pub failed: IndexSet,
    pub last_start: Option<Timestamp>,
    /// From the first task of a range to its last, and the member that has it.
    by_task: BTreeMap<u32, (u32, JobId)>,
    /// The members that are not in `by_task`.
    scattered: BTreeSet<JobId>,
    /// A request, and the abridged copy that the tasks which are split off share.
    abridged: Option<[Arc<JobRequest>; 2]>,
}

impl ArrayIndex {
    pub(crate) fn add(&mut self, job: &Job, depth: IndexScope) {
        self.last_start = self.last_start.max(job.started());
        self.pending.extend(job.is_pending().then_some(job.id));
        self.running += u32::from(job.run.is_some() && !job.has_ended());
        let Some(ArrayMembership { tasks, .. }) = job.array.as_ref().filter(|_| depth >= IndexScope::Tasks) else {
            return;
        };
        if depth == IndexScope::Life
            && let Some(total) = self.tasks_like(job)
        {
            total.add(tasks);
        }
        if tasks.ranges().nth(MAX_INDEXED_RANGES).is_some() {
            self.scattered.insert(job.id);
        } else {
            self.by_task.extend(tasks.ranges().map(|(first, last)| (first, (last, job.id))));
        }
    }

    pub(crate) fn remove(&mut self, job: &Job, depth: IndexScope) {
        self.pending.remove(&job.id);
        self.running -= u32::from(job.run.is_some() && !job.has_ended());
        let Some(ArrayMembership { tasks, .. }) = job.array.as_ref().filter(|_| depth >= IndexScope::Tasks) else {
            return;
        };
        if depth == IndexScope::Life
            && let Some(total) = self.tasks_like(job)
        {
            total.remove(tasks);
        }
        self.unindex_tasks(job);
    }

    /// The totals keep what the job did.
    pub(crate) fn forget(&mut self, job: &Job) {
        self.members.remove(&job.id);
        self.unindex_tasks(job);
    }

    fn unindex_tasks(&mut self, job: &Job) {
        if !self.scattered.remove(&job.id) {
            for (first, _) in job.array.iter().flat_map(|place| place.tasks.ranges()) {
                self.by_task.remove(&first);
            }
        }
    }

    fn tasks_like(&mut self, job: &Job) -> Option<&mut IndexSet> {
        match job.has_ended() {
            false => Some(&mut self.live),
            true => (job.state() != JobState::Completed).then_some(&mut self.failed),
        }
    }

    /// The members that may have some of these tasks.
    fn candidates(&self, tasks: &IndexSet) -> BTreeSet<JobId> {
        let mut found = self.scattered.clone();
        for (low, high) in tasks.ranges() {
            let overlapping = self.by_task.range(..=high).rev().take_while(|(_, (last, _))| *last >= low);
            found.extend(overlapping.map(|(_, (_, member))| *member));
        }
        found
    }

    fn request_for_tasks(&mut self, whole: &Arc<JobRequest>) -> Arc<JobRequest> {
        let has_long_list = whole.dependency.as_ref().is_some_and(|all| all.conditions.len() > MAX_REPEATED_CONDITIONS);
        if !has_long_list && whole.submit_line.len() <= MAX_REPEATED_LINE_CHARS {
            return whole.clone();
        }
        self.abridged.take_if(|[source, _]| !Arc::ptr_eq(source, whole));
        let abridge = || {
            let mut request = JobRequest::clone(whole);
            request.submit_line = whole.submit_line.chars().take(MAX_REPEATED_LINE_CHARS).collect();
            request.dependency.take_if(|_| has_long_list);
            [whole.clone(), request.into()]
        };
        self.abridged.get_or_insert_with(abridge)[1].clone()
    }
}

pub(crate) fn throttle(job: &Job) -> Option<u32> {
    job.request.array.as_ref()?.throttle
}

impl Cluster {
    /// How many more of the job's array may run at once.
    pub(crate) fn room_under_throttle(&self, job: &Job) -> u32 {
        let running = || self.arrays.get(&job.family()).map_or(0, |array| array.running);
        throttle(job).map_or(u32::MAX, |most| most.saturating_sub(running()))
    }

    /// Returns a job that stands for just those of this job's tasks that are in `tasks`.
    pub(crate) fn split_off(&mut self, id: JobId, tasks: &IndexSet) -> Result<JobId, Refusal> {
        self.split_off_with(id, tasks, |job| job.dependency.clone())
    }

    /// For tasks that are about to be cancelled, and so need no copy of what they wait for.
    pub(crate) fn split_off_to_end(&mut self, id: JobId, tasks: &IndexSet) -> Result<JobId, Refusal> {
        self.split_off_with(id, tasks, |_| None)
    }

    fn split_off_with(
        &mut self,
        id: JobId,
        tasks: &IndexSet,
        dependency: fn(&Job) -> Option<Dependency>,
    ) -> Result<JobId, Refusal> {
        let job = self.jobs.get(&id).ok_or(Refusal::UnknownJob(id))?;
        let Some(place) = &job.array else { return Ok(id) };
        let tasks = tasks.intersection(&place.tasks);
        if tasks.len() == place.tasks.len() || !job.is_pending() {
            return Ok(id);
        }
        let new_id = self.fresh_ids(1)?;
        let part = Job {
            id: new_id,
            array: Some(ArrayMembership { id: place.id, tasks: tasks.clone(), is_remainder: false }),
            request: self.arrays.entry(place.id).or_default().request_for_tasks(&job.request),
            dependency: dependency(job),
            ..Job::clone(job)
        };
        self.record(id, Event::TasksSplitOff(tasks));
        self.create(part);
        Ok(new_id)
    }

    pub(crate) fn named_by(&self, name: &JobRef) -> Vec<JobId> {
        self.named_from(name, JobId(0), usize::MAX).0
    }

    /// The jobs with this name, in order from an id on, looking at about `most`. Also returns where to go on from.
    pub(crate) fn named_from(&self, name: &JobRef, from: JobId, most: usize) -> (Vec<JobId>, Option<JobId>) {
        let (mut found, rest) = match (self.arrays.get(&name.id), &name.tasks) {
            (Some(array), Some(tasks)) if tasks.len() as usize <= most => {
                (Vec::from_iter(array.candidates(tasks)), None)
            }
            (Some(array), _) => {
                let mut members = array.members.range(from..).copied();
                (members.by_ref().take(most).collect(), members.next())
            }
            (None, _) => (self.members(name.id), None),
        };
        found.retain(|id| *id >= from && self.jobs[id].is_named_by(name));
        (found, rest)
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
