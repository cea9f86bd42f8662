//! The cluster and its queue as a whole.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use muster_client::{GLANCE, caller};
use muster_model::{Filter, HistoryQuery, Job, JobState, NodeChange, NodeView, PendingReason, Timestamp, hostlist};
use muster_proto::request;
use muster_slurm::values::{self, dates, ids, states};
use muster_tools::backend::Backend;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Web;

const MOST_ROWS: usize = 1000;
const BARS: usize = 30;
const ACCOUNTED_DAYS: i64 = 7;

/// The latest listing, which serves every request for a while. A long one is renewed more seldom.
#[derive(Default)]
pub(super) struct Queue(Mutex<Option<(Arc<[Job]>, Instant)>>);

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

impl Queue {
    pub(super) fn forget(&self) {
        *self.0.lock() = None;
    }
}

fn seconds(at: Option<Timestamp>) -> Option<i64> {
    at.filter(|&at| at != Timestamp::NEVER).map(Timestamp::seconds)
}

pub(super) fn summary(job: &Job) -> Value {
    let now = dates::now();
    let shape = &job.request.shape;
    let has_run = job.run.is_some();
    json!({
        "id": ids::show(job),
        "number": job.id,
        "name": job.request.name,
        "user": job.owner.user,
        "account": job.request.account,
        "partition": job.limits.partition,
        "state": states::names(job.state()).0,
        "reason": job.is_pending().then(|| states::reason(job, now)),
        "nodes": hostlist::compress(job.nodes()),
        "node_count": if has_run { job.allocations().len() as u32 } else { shape.least_nodes() },
        "cpus": if has_run { job.cpus() } else { shape.least_cpus() },
        "gpus": if has_run { job.gpus() } else { shape.least_gpus() },
        "submitted": job.submitted.seconds(),
        "started": seconds(job.started().or(job.estimate.as_ref().map(|estimate| estimate.start))),
        "ended": seconds(job.ended),
        "elapsed": job.elapsed_seconds(now),
        "time_limit": job.limits.time_limit.seconds(),
        "is_held": job.hold.is_some(),
    })
}

impl Web {
    pub(super) fn scheduler(&self) -> Backend {
        Backend::Muster(self.cluster.clone())
    }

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
        let from = Some(dates::now().plus_seconds(-days * 86_400));
        let attempts = self.cluster.history(HistoryQuery {
            filter,
            from,
            without_steps: true,
            ..HistoryQuery::default()
        })?;
        Ok(attempts.into_iter().map(|attempt| attempt.job).collect())
    }

    pub(super) fn overview(&self) -> Result<Value> {
        let view = self.cluster.view()?;
        let jobs = self.queue()?;
        let node = |node: &NodeView| {
            json!({
                "name": node.record.name,
                "state": states::of_node(node).0,
                "reason": node.record.down.as_ref().or(node.record.drain.as_ref()).map(|remark| &remark.reason),
                "cpus": node.hardware.cpus(),
                "used_cpus": node.used_cpus,
                "memory_mb": node.hardware.memory_mb,
                "used_memory_mb": node.used_memory_mb,
                "gpus": node.gpu_count(),
                "used_gpus": node.used_gpus.len(),
            })
        };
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
            "nodes": Vec::from_iter(view.nodes.iter().map(node)),
            "licences": Vec::from_iter(view.licences.iter().map(|licence| json!({ "name": licence.name, "total": licence.total, "used": licence.used, "free": licence.free }))),
            "approvals": Vec::from_iter(approvals.take(MOST_ROWS).map(summary)),
        }))
    }

    /// The largest of the jobs that run, and the first of those that wait.
    pub(super) fn timeline(&self) -> Result<Value> {
        let jobs = self.queue()?;
        let mut running = Vec::from_iter(jobs.iter().filter(|job| job.is_running()));
        let mut waiting = Vec::from_iter(jobs.iter().filter(|job| job.is_pending() && job.hold.is_none()));
        running.sort_by_key(|job| Reverse(job.cpus()));
        waiting.sort_by_key(|job| Reverse(job.priority));
        let mut shown = Vec::from_iter(
            [running, waiting]
                .into_iter()
                .flat_map(|jobs| jobs.into_iter().take(BARS).cloned()),
        );
        self.cluster.estimate(&mut shown, GLANCE)?;
        shown.retain(|job| job.run.is_some() || job.estimate.is_some());
        Ok(json!({ "now": dates::now().seconds(), "jobs": Vec::from_iter(shown.iter().map(summary)) }))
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
        Ok(json!({ "total": picked.len(), "jobs": Vec::from_iter(page.map(|job| summary(job))) }))
    }

    pub(super) fn accounts(&self) -> Result<Value> {
        let now = dates::now();
        let mut all = BTreeMap::<_, [f64; 3]>::new();
        for job in self.record(ACCOUNTED_DAYS, Filter::default())? {
            let Some(started) = job.started() else { continue };
            let hours = job
                .ended
                .unwrap_or(now)
                .since(started.max(now.plus_seconds(-ACCOUNTED_DAYS * 86_400)))
                .as_secs_f64()
                / 3600.0;
            let totals = all.entry(job.request.account.clone()).or_default();
            *totals = [
                totals[0] + 1.0,
                totals[1] + hours * f64::from(job.cpus()),
                totals[2] + hours * f64::from(job.gpus()),
            ];
        }
        let row = |(account, [jobs, cpus, gpus]): (_, [f64; 3])| json!({ "account": account, "jobs": jobs as u64, "cpu_hours": cpus, "gpu_hours": gpus });
        Ok(json!({ "days": ACCOUNTED_DAYS, "accounts": Vec::from_iter(all.into_iter().map(row)) }))
    }

    pub(super) fn resume(&self, node: String) -> Result<Value> {
        self.cluster
            .call(request::ChangeNodes(vec![node], NodeChange::Resume))
            .map(|()| json!({}))
    }
}
