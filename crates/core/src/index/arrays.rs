//! An array's running totals, and which of its jobs has each task.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_model::{ArrayMembership, IndexSet, Job, JobId, JobRequest, JobState, Timestamp};

use super::IndexScope;

/// A job whose tasks are in more ranges than this is not indexed by them.
const MAX_INDEXED_RANGES: usize = 8;
/// A task's own record repeats its array's command line and dependency only up to these sizes.
const MAX_REPEATED_LINE_CHARS: usize = 2048;
const MAX_REPEATED_CONDITIONS: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct ArrayIndex {
    /// The array's jobs that are in memory.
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
        if job.is_pending() {
            self.pending.insert(job.id);
        }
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
            self.by_task
                .extend(tasks.ranges().map(|(first, last)| (first, (last, job.id))));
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
        if job.has_ended() {
            (job.state() != JobState::Completed).then_some(&mut self.failed)
        } else {
            Some(&mut self.live)
        }
    }

    /// The members that may have some of these tasks.
    pub(crate) fn candidates(&self, tasks: &IndexSet) -> BTreeSet<JobId> {
        let mut found = self.scattered.clone();
        for (low, high) in tasks.ranges() {
            let overlapping = self
                .by_task
                .range(..=high)
                .rev()
                .take_while(|(_, (last, _))| *last >= low);
            found.extend(overlapping.map(|(_, (_, member))| *member));
        }
        found
    }

    pub(crate) fn request_for_tasks(&mut self, whole: &Arc<JobRequest>) -> Arc<JobRequest> {
        let has_long_list = whole
            .dependency
            .as_ref()
            .is_some_and(|all| all.conditions.len() > MAX_REPEATED_CONDITIONS);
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
