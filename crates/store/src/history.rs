//! Finds jobs in the record.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use muster_model::{Attempt, Filter, HistoryQuery, Job, JobId, JobRef, JobState, Replay, TaskSummary, Timestamp};

use crate::database::sql;
use crate::{Result, Store};

impl Store {
    /// Passes on each matching attempt, in order of job id, until `found` has had enough.
    pub fn history(&self, query: &HistoryQuery, found: impl FnMut(Attempt) -> ControlFlow<()>) -> Result<()> {
        self.history_among(query, |_| true, found)
    }

    /// As [`history`](Self::history), without reading the jobs that are not wanted.
    pub fn history_among(
        &self,
        query: &HistoryQuery,
        is_wanted: impl Fn(JobId) -> bool,
        mut found: impl FnMut(Attempt) -> ControlFlow<()>,
    ) -> Result<()> {
        let from = query.from.unwrap_or(Timestamp(i64::MIN));
        let to = query.to.unwrap_or(Timestamp::NEVER);
        let filter = Filter {
            states: Vec::new(),
            ..query.filter.clone()
        };
        let mut ids = if query.without_family {
            Vec::from_iter(BTreeSet::from_iter(filter.jobs.iter().map(|name| name.id)))
        } else {
            self.candidates(&filter, from, to)?
        };
        ids.retain(|&id| is_wanted(id));
        let older = query.newest.map_or(0, |count| ids.len().saturating_sub(count as usize));
        for batch in self.attempts(&ids[older..]) {
            let wanted = |attempts: Vec<Attempt>| {
                let earlier = if query.every_attempt {
                    0
                } else {
                    attempts.len().saturating_sub(1)
                };
                attempts.into_iter().skip(earlier)
            };
            for mut attempt in batch?.into_iter().flat_map(wanted) {
                let job = &attempt.job;
                let overlaps =
                    |(start, end): (Timestamp, Option<Timestamp>)| start <= to && end.is_none_or(|end| end >= from);
                let in_window = match query.filter.states.as_slice() {
                    [] => overlaps((job.submitted, job.ended)),
                    states if query.from.is_none() && query.to.is_none() => states.contains(&job.state()),
                    states => states
                        .iter()
                        .any(|&state| time_in_state(job, state).is_some_and(overlaps)),
                };
                // A restore can leave a job with none of its array's tasks.
                if !in_window || job.count() == 0 || !filter.matches(job) {
                    continue;
                }
                if query.without_steps {
                    attempt.steps.clear();
                }
                if found(attempt).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Of each job that has this name, and that `is_shown`.
    pub fn task_summaries(&self, name: &JobRef, is_shown: impl Fn(&Job) -> bool + Sync) -> Result<Vec<TaskSummary>> {
        let summarise = |replay: Replay| {
            let latest = replay.into_attempts().pop()?;
            let job = &latest.job;
            (job.is_named_by(name) && job.count() > 0 && is_shown(job)).then(|| TaskSummary::of(&latest))
        };
        self.decode_in_parallel(&self.family_ids(name.id)?, summarise)
    }

    fn candidates(&self, filter: &Filter, from: Timestamp, to: Timestamp) -> Result<Vec<JobId>> {
        const ANYONES: &str = "SELECT id FROM jobs WHERE ended IS NULL AND submitted <= ?2
            UNION ALL SELECT id FROM jobs WHERE ended >= ?1 AND submitted <= ?2";
        const ONE_USERS: &str = "SELECT id FROM jobs WHERE ended IS NULL AND submitted <= ?2 AND uid = ?3
            UNION ALL SELECT id FROM jobs WHERE uid = ?3 AND ended >= ?1 AND submitted <= ?2";
        let mut ids = BTreeSet::new();
        for named in BTreeSet::from_iter(filter.jobs.iter().map(|name| name.id)) {
            ids.extend(self.family_ids(named)?);
        }
        match (&filter.jobs[..], &filter.uids[..]) {
            ([], &[uid]) => ids.extend(self.job_ids(sql!(ONE_USERS, from.0, to.0, uid))?),
            ([], _) => ids.extend(self.job_ids(sql!(ANYONES, from.0, to.0))?),
            _ => {}
        }
        Ok(ids.into_iter().collect())
    }
}

/// From when to when the job was in a state. A final state has only the moment at which it was reached.
fn time_in_state(job: &Job, state: JobState) -> Option<(Timestamp, Option<Timestamp>)> {
    match (state, job.started()) {
        (JobState::Pending, Some(started)) if started == job.submitted => None,
        (JobState::Pending, started) => Some((job.submitted, started.or(job.ended))),
        (JobState::Running, started) => Some((started?, job.ended)),
        _ if state == job.state() => Some((job.ended.unwrap_or(job.submitted), job.ended)),
        _ => None,
    }
}
