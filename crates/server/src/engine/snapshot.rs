//! Copies of the cluster, from which long questions are answered on other threads.
//!
//! The cluster's collections are persistent, so a copy is cheap, and all who ask between two changes share one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_core::Cluster;

use super::EngineState;

/// Priorities and the nodes' loads move with no commit.
const LASTS: Duration = Duration::from_millis(500);

pub(super) struct Snapshot {
    cluster: Arc<Cluster>,
    /// The commits before it, and the changes of its own round.
    version: (u64, usize),
    made: Instant,
}

impl Snapshot {
    pub(super) fn is_old(&self) -> bool {
        self.made.elapsed() > LASTS
    }
}

impl EngineState {
    pub(crate) fn snapshot(&mut self) -> Arc<Cluster> {
        let version = (self.commits, self.cluster.change_count());
        self.snapshot.take_if(|snapshot| snapshot.version != version);
        let snapshot = self.snapshot.get_or_insert_with(|| Snapshot {
            cluster: Arc::new(self.cluster.clone()),
            version,
            made: Instant::now(),
        });
        snapshot.cluster.clone()
    }
}
