//! Each user's jobs, by the keys with which they were submitted and by their names.

use std::hash::{BuildHasher, RandomState};

use foldhash::HashMap;
use imbl::{OrdMap, OrdSet};
use muster_model::{IdempotencyKey, Job, JobId};

use super::Direction;

#[derive(Clone, Default)]
pub(crate) struct JobsByUser {
    each: HashMap<u32, UserJobs>,
    names: RandomState,
}

#[derive(Clone, Default)]
pub(crate) struct UserJobs {
    pub by_key: OrdMap<IdempotencyKey, JobId>,
    /// The hash of the name, the family and the id.
    live: OrdSet<(u64, JobId, JobId)>,
    /// How many wait to be the only job of their name.
    pub singletons: u32,
}

impl UserJobs {
    pub(crate) fn live_ids(&self) -> impl Iterator<Item = JobId> {
        self.live.iter().map(|&(.., id)| id)
    }

    pub(crate) fn live_jobs(&self) -> u32 {
        self.live.len() as u32
    }
}

impl JobsByUser {
    pub(crate) fn get(&self, uid: u32) -> Option<&UserJobs> {
        self.each.get(&uid)
    }

    pub(crate) fn of(&mut self, job: &Job) -> &mut UserJobs {
        self.each.entry(job.owner.uid).or_default()
    }

    pub(crate) fn count_live(&mut self, job: &Job, direction: Direction) {
        let entry = (self.names.hash_one(&job.request.name), job.family(), job.id);
        let live = &mut self.of(job).live;
        match direction {
            Direction::Add => live.insert(entry),
            Direction::Remove => live.remove(&entry),
        };
    }

    /// The owner's live jobs whose names have the same hash as this one's, in order of submission.
    pub(crate) fn likely_namesakes(&self, job: &Job) -> impl Iterator<Item = JobId> {
        let hash = self.names.hash_one(&job.request.name);
        let from_hash = self
            .get(job.owner.uid)
            .into_iter()
            .flat_map(move |jobs| jobs.live.range((hash, JobId(0), JobId(0))..));
        from_hash.take_while(move |entry| entry.0 == hash).map(|&(.., id)| id)
    }
}
