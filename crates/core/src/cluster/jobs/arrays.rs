//! Job arrays: how tasks come to have jobs of their own, and which jobs a name means.

use muster_model::{ArrayMembership, Dependency, Event, IndexSet, Job, JobId, JobRef, Refusal};

use crate::cluster::Cluster;
use crate::index::arrays::throttle;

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

    /// Splits off tasks that are about to be cancelled, and so need no copy of what they wait for.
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
            array: Some(ArrayMembership {
                id: place.id,
                tasks: tasks.clone(),
                is_remainder: false,
            }),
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

    /// The jobs with this name, in order from an id on, looking at about `most`. Also returns where to resume.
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
            (_, Some(Some(membership))) if membership.leader == id => {
                membership.ids().filter(|id| self.jobs.contains_key(id)).collect()
            }
            (_, Some(_)) => vec![id],
            (None, None) => Vec::new(),
        }
    }
}
