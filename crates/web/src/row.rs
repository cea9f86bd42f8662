//! A job, as the API lists it.

use muster_model::{Job, JobId, JobState, PendingReason, Timestamp, hostlist};
use muster_slurm::values::{dates, ids, states};
use serde::{Serialize, Serializer};

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Row {
    pub id: String,
    pub number: JobId,
    pub family: JobId,
    pub name: String,
    pub user: String,
    pub account: Option<String>,
    pub partition: String,
    #[serde(serialize_with = "state_name")]
    pub state: JobState,
    pub reason: Option<String>,
    #[serde(serialize_with = "host_list")]
    pub nodes: Vec<String>,
    pub node_count: u32,
    pub cpus: u32,
    pub gpus: u32,
    pub memory_mb: u64,
    pub submitted: i64,
    /// Or the expected start.
    pub started: Option<i64>,
    pub ended: Option<i64>,
    #[serde(serialize_with = "seconds_so_far")]
    pub elapsed: Elapsed,
    pub time_limit: Option<i64>,
    pub is_held: bool,
    pub awaits_approval: bool,
    /// How many times it has been requeued.
    pub attempt: u32,
    /// How many tasks its array has.
    pub array_size: Option<u32>,
    /// How many jobs it stands for.
    #[serde(skip)]
    pub count: u32,
    #[serde(skip)]
    pub uid: u32,
    #[serde(skip)]
    pub lasting_name: (JobId, Option<u32>),
}

/// A form of a job's run time that changes only when the job does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Elapsed {
    Fixed(i64),
    Since(i64),
}

impl Elapsed {
    pub(crate) fn at(self, now: Timestamp) -> i64 {
        match self {
            Self::Fixed(seconds) => seconds,
            Self::Since(start) => (now.seconds() - start).max(0),
        }
    }
}

fn state_name<S: Serializer>(state: &JobState, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(states::names(*state).0)
}

fn host_list<S: Serializer>(nodes: &[String], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&hostlist::compress(nodes.iter().map(String::as_str)))
}

fn seconds_so_far<S: Serializer>(elapsed: &Elapsed, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_i64(elapsed.at(dates::now()))
}

pub(crate) fn seconds(at: Option<Timestamp>) -> Option<i64> {
    at.filter(|&at| at != Timestamp::NEVER).map(Timestamp::seconds)
}

impl Row {
    pub(crate) fn of(job: &Job) -> Self {
        let now = dates::now();
        let shape = &job.request.shape;
        let (node_count, cpus, gpus, memory_mb) = match job.run {
            Some(_) => (job.allocations().len() as u32, job.cpus(), job.gpus(), job.memory_mb()),
            None => (
                shape.least_nodes(),
                shape.least_cpus(),
                shape.least_gpus(),
                shape.least_memory_mb(job.limits.memory),
            ),
        };
        let elapsed = match &job.run {
            Some(run) if job.ended.is_none() && !job.is_suspended() => {
                Elapsed::Since(run.started.seconds() + run.suspended_ms / 1000)
            }
            _ => Elapsed::Fixed(job.elapsed_seconds(now)),
        };
        Self {
            id: ids::show(job),
            number: job.id,
            family: job.family(),
            name: job.request.name.clone(),
            user: job.owner.user.clone(),
            account: job.request.account.clone(),
            partition: job.limits.partition.to_string(),
            state: job.state(),
            reason: job.is_pending().then(|| states::reason(job, now).to_string()),
            nodes: job.nodes().map(Into::into).collect(),
            node_count,
            cpus,
            gpus,
            memory_mb,
            submitted: job.submitted.seconds(),
            started: seconds(job.started().or(job.estimate.as_ref().map(|estimate| estimate.start))),
            ended: seconds(job.ended),
            elapsed,
            time_limit: job.limits.time_limit.seconds(),
            is_held: job.hold.is_some(),
            awaits_approval: job.is_pending() && matches!(job.blocked, Some(PendingReason::Approval(_))),
            attempt: job.attempt,
            array_size: job.request.array.as_ref().map(|array| array.count),
            count: job.count(),
            uid: job.owner.uid,
            lasting_name: job.lasting_name(),
        }
    }

    /// `text` is in lower case.
    pub(crate) fn has_text(&self, text: &str) -> bool {
        let mut words = [&self.name, &self.partition].into_iter().chain(&self.account);
        self.id.starts_with(text) || words.any(|word| word.to_lowercase().contains(text))
    }
}
