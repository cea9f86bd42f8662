//! Copies of the cluster, from which long questions are answered on other threads.
//!
//! The cluster's collections are persistent, so a copy is cheap, and all who ask between two changes share one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_core::Cluster;

use super::EngineState;

/// Priorities, and whether nodes respond, move with no commit. So a copy serves a command only while it is this new.
pub(crate) const FRESH: Duration = Duration::from_millis(20);
/// None is kept for longer than this.
pub(crate) const RECENT: Duration = Duration::from_millis(500);

pub(super) struct Snapshot {
    cluster: Arc<Cluster>,
    /// The commits before it, and the changes of its own round.
    version: (u64, usize),
    made: Instant,
}

impl Snapshot {
    pub(super) fn is_old(&self) -> bool {
        self.made.elapsed() > RECENT
    }
}

impl EngineState {
    pub(crate) fn snapshot(&mut self, max_age: Duration) -> Arc<Cluster> {
        let version = (self.commits, self.cluster.change_count());
        self.snapshot
            .take_if(|snapshot| snapshot.version != version || snapshot.made.elapsed() > max_age);
        let snapshot = self.snapshot.get_or_insert_with(|| Snapshot {
            cluster: Arc::new(self.cluster.clone()),
            version,
            made: Instant::now(),
        });
        snapshot.cluster.clone()
    }
}
