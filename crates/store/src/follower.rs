//! Keeps a standby's copy of the jobs current, so that it has little to read when it takes the lead.
//!
//! Each commit to a shared store numbers the pages whose jobs it changed, in `page_changes`. A follower reads those
//! numbers first and the jobs afterwards, so a commit that comes in between is noticed the next time.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::{Job, JobId, Timestamp};

use crate::database::{Statement, sql};
use crate::format::FORMAT;
use crate::page::JOBS_PER_PAGE;
use crate::{Result, Store};

/// How often jobs that ended long ago are let go.
const SECONDS_BETWEEN_SWEEPS: i64 = 60;

/// It is good only with the connection that has filled it.
#[derive(Default)]
pub struct Follower {
    /// The last change that it knows of. None until it has read anything.
    seen: Option<u64>,
    jobs: BTreeMap<JobId, Arc<Job>>,
    swept: Timestamp,
}

impl Follower {
    pub(crate) fn into_jobs(self) -> BTreeMap<JobId, Arc<Job>> {
        self.jobs
    }
}

fn bounds(page: u32) -> (JobId, JobId) {
    let first = page * JOBS_PER_PAGE;
    (JobId(first), JobId(first + (JOBS_PER_PAGE - 1)))
}

pub(crate) fn note_change(page: u32) -> Statement<'static> {
    const NOTE: &str = "INSERT INTO page_changes VALUES (?1, (SELECT coalesce(max(number), 0) + 1 FROM page_changes))
        ON CONFLICT (page) DO UPDATE SET number = excluded.number";
    sql!(NOTE, page)
}

impl Store {
    /// Reads the jobs that have changed, apart from those that ended before `ended_since`.
    pub fn follow(&self, follower: &mut Follower, ended_since: Timestamp) -> Result<()> {
        const IN_PAGE: &str = "SELECT id FROM jobs WHERE id BETWEEN ?1 AND ?2 AND (ended IS NULL OR ended >= ?3)";
        // A leader of an earlier release notes no changes.
        if !self.is_shared || (follower.seen.is_none() && self.known_format()? < FORMAT) {
            return Ok(());
        }
        let mut ids = Vec::new();
        if follower.seen.is_none() {
            let last = sql!("SELECT coalesce(max(number), 0) FROM page_changes");
            follower.seen = Some(self.one(last, |row| row.integer(0))?);
            ids = self.recent_ids(ended_since)?;
        } else {
            for (first, last) in self.drop_changed(follower)?.into_iter().map(bounds) {
                ids.extend(self.job_ids(sql!(IN_PAGE, first.0, last.0, ended_since.0))?);
            }
        }
        let jobs = self.latest_attempts(ids)?;
        follower.jobs.extend(jobs.into_iter().map(|job| (job.id, job)));
        if follower.swept.plus_seconds(SECONDS_BETWEEN_SWEEPS) <= ended_since {
            follower.swept = ended_since;
            follower
                .jobs
                .retain(|_, job| job.ended.is_none_or(|ended| ended >= ended_since));
        }
        Ok(())
    }

    /// Leaves the follower with only jobs that are current. Returns the pages that have changed.
    pub(crate) fn drop_changed(&self, follower: &mut Follower) -> Result<Vec<u32>> {
        let Some(seen) = follower.seen else {
            return Ok(Vec::new());
        };
        let query = sql!("SELECT page, number FROM page_changes WHERE number > ?1", seen);
        let changes: Vec<(u32, u64)> = self.all(query, |row| Ok((row.integer(0)?, row.integer(1)?)))?;
        for &(page, number) in &changes {
            follower.seen = follower.seen.max(Some(number));
            let (first, last) = bounds(page);
            for id in first.0..=last.0 {
                follower.jobs.remove(&JobId(id));
            }
        }
        Ok(changes.into_iter().map(|(page, _)| page).collect())
    }
}
