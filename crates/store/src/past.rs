//! Looks up jobs that have left the server's memory.

use std::sync::Arc;

use muster_model::{Attempt, IndexSet, Job, JobId, JobState, PastJob};

use crate::database::sql;
use crate::{Result, Store};

impl Store {
    /// This reads none of the job's events.
    pub fn owner_of(&self, id: JobId) -> Result<Option<u32>> {
        Ok(self
            .all(sql!("SELECT uid FROM jobs WHERE id = ?1", id.0), |row| row.integer(0))?
            .pop())
    }

    /// One job, without the rest of its array.
    pub fn job(&self, id: JobId) -> Result<Option<Arc<Job>>> {
        Ok(self
            .latest_attempts(self.job_ids(sql!("SELECT id FROM jobs WHERE id = ?1", id.0))?)?
            .pop())
    }

    /// Leaves out a job that is unknown or alive, and an array of which some tasks are no longer in the record.
    pub fn past_jobs(&self, ids: &[JobId]) -> Result<Vec<PastJob>> {
        let mut ids = ids.to_vec();
        ids.sort_unstable();
        ids.dedup();
        let mut found = Vec::new();
        for batch in self.attempts(&ids) {
            for Attempt { job, .. } in batch?.into_iter().filter_map(|mut attempts| attempts.pop()) {
                found.extend(self.as_past(&job)?);
            }
        }
        Ok(found)
    }

    fn as_past(&self, job: &Job) -> Result<Option<PastJob>> {
        const FAILED: &str = "SELECT id FROM jobs WHERE (id = ?1 OR family = ?1) AND failed = 1 ORDER BY id";
        const SUCCEEDED: &str =
            "SELECT count(*) FROM jobs WHERE (id = ?1 OR family = ?1) AND failed = 0 AND ended IS NOT NULL";
        let Some(ended) = job.ended else { return Ok(None) };
        let started = job.started().unwrap_or(ended);
        let alone = PastJob {
            id: job.id,
            started,
            failed: job.state() != JobState::Completed,
            array: None,
        };
        let Some(request) = job.request.array.as_ref().filter(|_| job.id == job.family()) else {
            return Ok(Some(alone));
        };

        let mut failed = IndexSet::default();
        for batch in self.attempts(&self.job_ids(sql!(FAILED, job.id.0))?) {
            for attempts in batch? {
                for place in attempts.last().iter().flat_map(|last| &last.job.array) {
                    failed.add(&place.tasks);
                }
            }
        }
        let succeeded: u32 = self.one(sql!(SUCCEEDED, job.id.0), |row| row.integer(0))?;
        let is_whole = succeeded.saturating_add(failed.len()) >= request.count;
        Ok(is_whole.then(|| PastJob {
            array: Some((request.clone(), failed)),
            ..alone
        }))
    }
}
