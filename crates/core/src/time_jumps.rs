//! When the present is not where the record left off: the clock has been set, or the state is a backup's.

use muster_model::*;

use crate::Cluster;
use crate::cluster::RESTART_GRACE_SECONDS;

/// A restored cluster passes over this many ids, so that no new job overwrites the output of one that it has lost.
const SKIPPED_IDS: u32 = 1_000_000;

impl Cluster {
    /// The clock has moved by this much more than time has. No job or node gains or loses any time by it.
    pub fn clock_stepped(&mut self, by_ms: i64) {
        self.now = self.now.plus_ms(by_ms);
        self.no_timeouts_before =
            self.no_timeouts_before.plus_ms(by_ms).min(self.now.plus_seconds(RESTART_GRACE_SECONDS));
        self.nodes.move_silences(by_ms);
        self.paused_until = self.paused_until.map(|until| until.plus_ms(by_ms));
        self.promises.clear();
        // A waiting job keeps its dates, unless they would be in the future.
        let moves = |job: &&Job| !job.has_ended() && (job.run.is_some() || job.freed > self.now);
        for id in Vec::from_iter(self.jobs.values().map(|job| &**job).filter(moves).map(|job| job.id)) {
            self.record(id, Event::ClockStepped { by_ms });
        }
        self.review_everything();
    }

    /// Any job that was waiting when the backup was taken may have run since, so it is held.
    pub(crate) fn restore(&mut self) {
        let Some(backup) = self.backup.as_mut().filter(|backup| backup.restored_up_to.is_none()) else { return };
        backup.restored_up_to = Some(JobId(self.last_job.0.saturating_add(SKIPPED_IDS)));
        self.changes.facts.push(Fact::Backup(*backup));
        let waiting = self.jobs.values().filter(|job| job.is_pending() && job.hold.is_none());
        for id in Vec::from_iter(waiting.map(|job| job.id)) {
            self.record(id, Event::Held { hold: Hold::User, by: 0 });
        }
    }

    /// Whether something that started at this time may have ended without the record saying so.
    pub(crate) fn predates_backup(&self, started: Timestamp) -> bool {
        self.backup.is_some_and(|backup| started <= backup.taken)
    }
}

/// For a step that ended after the backup was taken.
pub(crate) fn unrecorded_end(node: &str, step: StepId) -> Report {
    let why = if step == StepId::Batch { Stop::NodeFailure { node: node.to_owned() } } else { Stop::JobEnded };
    Report { failure: Some("how it ended is not in the backup that was restored".into()), ..Report::stopped(why) }
}
