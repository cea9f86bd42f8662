//! Compresses a list of jobs. Most jobs in a deep queue differ from an earlier one in a few numbers, so only those are
//! sent.

use std::io;
use std::sync::Arc;

use bstr::BString;
use foldhash::HashMap;
use muster_model::{IdempotencyKey, Job, JobId, JobRequest, StoredScript, Timestamp};
use serde::{Deserialize, Serialize};

/// With more kinds of job than this in turn, nearly every job would go whole.
const MAX_MODELS: usize = 1 << 17;

#[derive(Debug, Serialize, Deserialize)]
pub enum Entry {
    Whole(Box<Job>),
    /// The job at this place in the list, but for these.
    Like(usize, Differences),
}

/// The id, the times of submission and of freedom, the priority; and its words, if they differ.
#[derive(Debug, Serialize, Deserialize)]
pub struct Differences(JobId, Timestamp, Timestamp, u32, Option<Box<Words>>);

/// The name, the command line, and the files for output and errors.
type Words = (String, String, Option<BString>, Option<BString>);

impl Differences {
    fn of(job: &Job, other: &Job) -> Self {
        let JobRequest {
            name,
            submit_line,
            output,
            error,
            settings: _,
        } = &*job.request;
        let words = || (name.clone(), submit_line.clone(), output.clone(), error.clone()).into();
        Self(
            job.id,
            job.submitted,
            job.freed,
            job.priority,
            (job.request != other.request).then(words),
        )
    }

    fn put_in(&self, job: &mut Job) {
        job.id = self.0;
        job.submitted = self.1;
        job.freed = self.2;
        job.priority = self.3;
        if let Some(words) = &self.4 {
            let request = Arc::make_mut(&mut job.request);
            (request.name, request.submit_line, request.output, request.error) = Words::clone(words);
        }
    }
}

#[derive(Default)]
pub struct Packer {
    packed: usize,
    /// The latest whole job of each owner and settings, with its place. Equal settings nearly always have one address.
    models: HashMap<(u32, usize), (usize, Job)>,
    no_script: Arc<StoredScript>,
}

impl Packer {
    /// No command has a use for a job's key, or for the digests of its script, so they are left blank.
    pub fn pack(&mut self, mut job: Job) -> Entry {
        job.key = IdempotencyKey::default();
        job.script = job.script.map(|_| self.no_script.clone());
        let kind = (job.owner.uid, Arc::as_ptr(&job.request.settings).addr());
        self.packed += 1;
        if let Some((place, model)) = self.models.get(&kind) {
            let differences = Differences::of(&job, model);
            Differences::of(model, &job).put_in(&mut job);
            if job == *model {
                return Entry::Like(*place, differences);
            }
            differences.put_in(&mut job);
        }
        if self.models.len() == MAX_MODELS {
            self.models.clear();
        }
        self.models.insert(kind, (self.packed - 1, job.clone()));
        Entry::Whole(job.into())
    }
}

#[derive(Default)]
pub struct Unpacker {
    unpacked: usize,
    /// The jobs that came whole, by their places.
    models: HashMap<usize, Box<Job>>,
}

impl Unpacker {
    pub fn unpack(&mut self, entry: Entry) -> io::Result<Job> {
        self.unpacked += 1;
        match entry {
            Entry::Whole(job) => Ok(Job::clone(self.models.entry(self.unpacked - 1).or_insert(job))),
            Entry::Like(place, differences) => {
                let mut job = Job::clone(self.models.get(&place).ok_or(io::ErrorKind::InvalidData)?);
                differences.put_in(&mut job);
                Ok(job)
            }
        }
    }
}
