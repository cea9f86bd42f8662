//! The cluster and its queue as a whole, straight from the server. A script sees its own changes here at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use muster_client::{GLANCE, caller};
use muster_model::{Attempt, Filter, HistoryQuery, Job, JobState, PendingReason, Rights};
use muster_proto::request;
use muster_slurm::values::{self, dates, ids, states};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Own;
use crate::live::{NodeRow, licences};
use crate::queue::{Queue, Search};
use crate::row::Row;
use crate::timeline::{self, Plan};

const MOST_ROWS: usize = 1000;

/// The latest listing, which serves every request for a while. A long one is renewed more seldom.
#[derive(Default)]
pub(super) struct Listing(Mutex<Option<(Arc<[Job]>, Instant)>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    state: Option<String>,
    user: Option<String>,
    /// Within the id, name, partition or account.
    text: Option<String>,
    /// Looks this far back in the record, and not in the queue.
    days: Option<u16>,
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

impl Listing {
    pub(super) fn forget(&self) {
        *self.0.lock() = None;
    }
}

impl Own {
    fn queue(&self) -> Result<Arc<[Job]>> {
        let mut kept = self.queue.0.lock();
        if let Some((jobs, _)) = kept.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(jobs.clone());
        }
        let began = Instant::now();
        let jobs = self.cluster.jobs(Filter::default())?;
        Ok(kept
            .insert((
                jobs.into(),
                Instant::now() + (began.elapsed() * 10).min(Duration::from_secs(30)),
            ))
            .0
            .clone())
    }

    fn record(&self, days: i64, filter: Filter) -> Result<Vec<Job>> {
        let attempts = self.cluster.history(since_days(days, filter))?;
        Ok(attempts.into_iter().map(|attempt| attempt.job).collect())
    }

    pub(super) fn overview(&self) -> Result<Value> {
        let view = self.cluster.view()?;
        let jobs = self.queue()?;
        let count = |state| {
            jobs.iter()
                .filter(|job| job.state() == state)
                .map(|job| u64::from(job.count()))
                .sum::<u64>()
        };
        let approvals = jobs
            .iter()
            .filter(|job| job.is_pending() && matches!(job.blocked, Some(PendingReason::Approval(_))));
        Ok(json!({
            "name": view.name,
            "user": caller::identity().user,
            "is_administrator": self.scheduler().is_administrator() || self.cluster.is_personal(),
            "running": count(JobState::Running),
            "pending": count(JobState::Pending),
            "partitions": Vec::from_iter(view.partitions.iter().map(|partition| &partition.name)),
            "nodes": Vec::from_iter(view.nodes.iter().map(NodeRow::of)),
            "licences": licences(&view),
            "approvals": Vec::from_iter(approvals.take(MOST_ROWS).map(Row::of)),
        }))
    }

    pub(super) fn timeline(&self) -> Result<Value> {
        let mut queue = Queue::default();
        for job in self.queue()?.iter() {
            queue.put(Row::of(job));
        }
        let (jobs, names) = timeline::candidates(&queue);
        let estimates = self
            .cluster
            .call(request::Estimates(names, GLANCE.as_millis() as u32))?;
        Ok(Plan::new(jobs, estimates).timeline(&queue, &Rights::default()))
    }

    /// Newest first.
    pub(super) fn jobs(
        &self,
        Choice {
            state,
            user,
            text,
            days,
            offset,
            limit,
        }: &Choice,
    ) -> Result<Value> {
        let mut filter = Filter::default();
        filter
            .uids
            .extend(user.as_deref().map(values::uid).transpose().map_err(Error::msg)?);
        let jobs = days.map_or_else(
            || self.queue(),
            |days| self.record(days.into(), filter.clone()).map(Into::into),
        )?;
        filter.states.extend(
            state
                .as_deref()
                .map(states::parse)
                .transpose()
                .map_err(Error::msg)?
                .into_iter()
                .flatten(),
        );
        let text = text.as_deref().unwrap_or_default().trim().to_lowercase();
        let has_text = |job: &Job| {
            let mut words = [job.request.name.as_str(), &job.limits.partition]
                .into_iter()
                .chain(job.request.account.as_deref());
            words.any(|word| word.to_lowercase().contains(&text)) || ids::show(job).starts_with(&text)
        };
        let picked = Vec::from_iter(
            jobs.iter()
                .rev()
                .filter(|job| filter.matches(job) && (text.is_empty() || has_text(job))),
        );
        let page = picked.iter().skip(*offset).take(limit.unwrap_or(100).min(MOST_ROWS));
        Ok(json!({ "total": picked.len(), "jobs": Vec::from_iter(page.map(|job| Row::of(job))) }))
    }

    /// As the live list, from the record.
    pub(super) fn history(&self, days: u16, search: &Search) -> Result<Value> {
        let mut query = since_days(days.into(), Filter::default());
        query.filter.uids.extend(search.uid()?);
        query.may_skip_waiting = true;
        let add = |queue: &mut Queue, attempt: Attempt| queue.put(Row::of(&attempt.job));
        // The server has left out what the user may not see.
        search.run(
            &self.cluster.fold_history(query, Queue::default, add)?,
            &Rights::default(),
        )
    }
}

fn since_days(days: i64, filter: Filter) -> HistoryQuery {
    HistoryQuery {
        filter,
        from: Some(dates::now().plus_seconds(-days * 86_400)),
        without_steps: true,
        ..HistoryQuery::default()
    }
}
