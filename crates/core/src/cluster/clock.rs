//! What happens when the server's clock is set.

use muster_model::{Event, Job};

use super::{Cluster, RESTART_GRACE_SECONDS};

impl Cluster {
    /// The clock has moved by this much more than time has. No job or node gains or loses any time by it.
    pub fn clock_stepped(&mut self, by_ms: i64) {
        self.now = self.now.plus_ms(by_ms);
        self.no_timeouts_before = self
            .no_timeouts_before
            .plus_ms(by_ms)
            .min(self.now.plus_seconds(RESTART_GRACE_SECONDS));
        self.nodes.move_silences(by_ms);
        self.move_node_deadlines(by_ms);
        self.paused_until = self.paused_until.map(|until| until.plus_ms(by_ms));
        self.awaits_nodes_until = self.awaits_nodes_until.map(|until| until.plus_ms(by_ms));
        self.scheduler.drop_backfill_reservations();
        // A waiting job keeps its dates, unless they would be in the future.
        let moves = |job: &&Job| !job.has_ended() && (job.run.is_some() || job.freed > self.now);
        for id in Vec::from_iter(self.jobs.values().map(|job| &**job).filter(moves).map(|job| job.id)) {
            self.record(id, Event::ClockStepped { by_ms });
        }
        self.review_everything();
    }
}
