//! What the engine counts as it goes, for the metrics.

use std::time::Duration;

use muster_core::Cluster;
use muster_model::{Event, EventRecord, JobState};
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
        }
    }
}

impl Counters {
    pub(crate) fn note(&self, cluster: &Cluster, commit: &Commit, took: Duration) {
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
