//! Makes a list of jobs short. Most in a deep queue differ from an earlier one in a few numbers, and only those are sent.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;

use muster_model::*;
use serde::{Deserialize, Serialize};

const MAX_MODELS: usize = 1 << 14;

#[derive(Debug, Serialize, Deserialize)]
pub enum Entry {
    Whole(Box<Job>),
    /// The job at this place in the list, but for these.
    Like(usize, Particulars),
}

/// The id, the times of submission and of freedom, the priority; and if they differ, the name and the command line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Particulars(JobId, Timestamp, Timestamp, u32, Option<(String, String)>);

impl Particulars {
    fn of(job: &Job, other: &Job) -> Self {
        let words = (job.request != other.request).then(|| (job.request.name.clone(), job.request.submit_line.clone()));
        Self(job.id, job.submitted, job.freed, job.priority, words)
    }

    fn put_in(&self, job: &mut Job) {
        (job.id, job.submitted, job.freed, job.priority) = (self.0, self.1, self.2, self.3);
        if let Some(words) = &self.4 {
            let request = Arc::make_mut(&mut job.request);
            (request.name, request.submit_line) = words.clone();
        }
    }
}

#[derive(Default)]
pub struct Packer {
    packed: usize,
    /// The latest whole job of each owner and shape, with its place.
    models: HashMap<u64, (usize, Job)>,
    no_script: Arc<StoredScript>,
}

impl Packer {
    /// No command has a use for a job's key, or for the digests of its script, so they are left blank.
    pub fn pack(&mut self, mut job: Job) -> Entry {
        (job.key, job.script) = (RetryKey::default(), job.script.map(|_| self.no_script.clone()));
        let kind = self.models.hasher().hash_one((job.owner.uid, &job.request.shape, job.request.time_limit));
        self.packed += 1;
        if let Some((place, model)) = self.models.get(&kind) {
            let own = Particulars::of(&job, model);
            Particulars::of(model, &job).put_in(&mut job);
            if job == *model {
                return Entry::Like(*place, own);
            }
            own.put_in(&mut job);
        }
        if self.models.len() == MAX_MODELS {
            self.models.clear();
        }
        self.models.insert(kind, (self.packed - 1, job.clone()));
        Entry::Whole(job.into())
    }
}

impl Entry {
    pub fn unpack(self, earlier: &[Job]) -> io::Result<Job> {
        match self {
            Self::Whole(job) => Ok(*job),
            Self::Like(place, own) => {
                let mut job = earlier.get(place).ok_or(io::ErrorKind::InvalidData)?.clone();
                own.put_in(&mut job);
                Ok(job)
            }
        }
    }
}
