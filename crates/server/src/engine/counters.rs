//! What the engine counts as it goes, for the metrics.

use std::time::Duration;

use muster_core::Cluster;
use muster_model::Statistics;
use muster_model::{Event, EventRecord, Job, JobState, StopReason};
use muster_slurm::values::states;
use muster_store::Commit;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub(crate) type Labels = Vec<(&'static str, String)>;

/// What the engine counts as it goes. Clones share the counts.
#[derive(Clone)]
pub(crate) struct Counters {
    pub rounds: Histogram,
    pub commits: Histogram,
    pub waits: Histogram,
    pub ends: Family<Labels, Counter>,
    /// For `sdiag`. A clone has its own.
    pub statistics: Statistics,
}

impl Default for Counters {
    fn default() -> Self {
        let quick = || Histogram::new(exponential_buckets(0.000_125, 2.0, 14));
        let slow = exponential_buckets(1.0, 4.0, 10);
        Self {
            rounds: quick(),
            commits: quick(),
            waits: Histogram::new(slow),
            ends: Family::default(),
            statistics: Statistics::default(),
        }
    }
}

impl Counters {
    pub(crate) fn note_round(&mut self, took: Duration) {
        self.rounds.observe(took.as_secs_f64());
        self.statistics.rounds.add(took);
    }

    fn count_job(&mut self, job: &Job, event: &Event) {
        let counts = &mut self.statistics;
        match event {
            Event::Created(_) if job.array.as_ref().is_none_or(|array| array.id == job.id) => counts.submitted += 1,
            Event::Started { .. } => counts.started += 1,
            Event::Ended { .. } if job.has_ended() => match job.stopped() {
                None => counts.completed += 1,
                Some(StopReason::Cancelled { .. }) => counts.cancelled += u64::from(job.count()),
                Some(_) => counts.failed += u64::from(job.count()),
            },
            _ => {}
        }
    }

    pub(crate) fn note(&mut self, cluster: &Cluster, commit: &Commit, took: Duration) {
        for EventRecord { job, event, .. } in &commit.changes.records {
            if let Some(job) = cluster.job(*job) {
                self.count_job(job, event);
            }
        }
        if cluster.config().metrics.is_none() || commit.is_empty() {
            return;
        }
        self.commits.observe(took.as_secs_f64());
        for EventRecord { job, at, event } in &commit.changes.records {
            match (event, cluster.job(*job)) {
                (Event::Started { .. }, Some(job)) => self.waits.observe(at.since(job.eligible()).as_secs_f64()),
                (Event::Ended { .. }, Some(job)) => {
                    let state = if job.has_ended() {
                        job.state()
                    } else {
                        JobState::Requeued
                    };
                    self.ends
                        .get_or_create(&vec![state_label(state)])
                        .inc_by(job.count().into());
                }
                _ => {}
            }
        }
    }
}

pub(crate) fn state_label(state: JobState) -> (&'static str, String) {
    ("state", states::names(state).0.to_lowercase())
}
