//! Each user's jobs, by the keys with which they were submitted and by their names.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use foldhash::HashMap;
use imbl::{OrdMap, OrdSet};
use muster_model::*;

use crate::Cluster;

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

    pub(crate) fn set_live(&mut self, job: &Job, is_live: bool) {
        let entry = (self.names.hash_one(&job.request.name), job.family(), job.id);
        let live = &mut self.of(job).live;
        _ = if is_live { live.insert(entry) } else { live.remove(&entry) };
    }
}

impl Cluster {
    /// The live jobs that have this one's owner and name, in order of submission.
    pub(crate) fn namesakes<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Arc<Job>> {
        let hash = self.owners.names.hash_one(&job.request.name);
        let alike = move |owned: &'a UserJobs| owned.live.range((hash, JobId(0), JobId(0))..);
        let alike = self.owners.get(job.owner.uid).into_iter().flat_map(alike).take_while(move |own| own.0 == hash);
        alike.map(|(.., id)| &self.jobs[id]).filter(|other| other.request.name == job.request.name)
    }
}
