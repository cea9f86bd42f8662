//! The start and the end of a round, and when the next must come.

use muster_model::{Changes, Timestamp};

use super::effect::Effect;
use super::{Cluster, WORK_PER_ROUND, weight};

impl Cluster {
    /// Moves the clock on, and acts on whatever has come due. A clock that goes back stands still.
    pub fn advance(&mut self, now: Timestamp) {
        if self.reservation_changes().min().is_some_and(|at| at <= now) {
            self.scheduler.request_pass();
        }
        self.now = self.now.max(now);
        if self.is_frozen {
            return;
        }
        self.awaits_nodes_until.take_if(|until| *until <= self.now);
        self.reset_usage_if_due();
        self.recheck_limits_if_due();
        self.end_reservations();
        self.give_up_silent_nodes();
        self.nodes.ring_alarms(self.now);
        if self.paused_until.take_if(|until| *until <= self.now).is_some() {
            self.scheduler.request_pass();
        }
        let mut work = 0;
        while work < WORK_PER_ROUND
            && let Some((due, id)) = self.alarms.pop_due(self.now)
        {
            work += self.jobs.get(&id).map_or(1, |job| weight(job));

            self.alarm_rang(id, due);
        }
    }

    pub fn finish_round(&mut self) -> (Changes, Vec<Effect>) {
        self.nodes.regroup_if_changed(&self.config);
        let mut work_left = WORK_PER_ROUND;
        // A node that is due for a reboot is not to get another job first.
        self.tend_nodes();
        self.review_waiting_jobs(&mut work_left);
        self.run_scheduler(&mut work_left);
        self.tend_nodes();
        self.issue_power_orders();
        self.fire_triggers();
        self.past.retain(|&id, _| self.dependents.is_awaited(id));
        self.changes.records = self.jobs.take_uncommitted();
        (std::mem::take(&mut self.changes), std::mem::take(&mut self.effects))
    }

    /// Whether the last round left work for the next.
    pub fn has_backlog(&self) -> bool {
        self.has_scheduling_left() || self.review_from.is_some() || !self.to_review.is_empty()
    }

    /// How many changes this round has made so far.
    pub fn change_count(&self) -> usize {
        self.jobs.uncommitted_count() + self.changes.facts.len() + self.changes.audit.len()
    }

    /// Whether this round has yet to commit something.
    pub fn has_changed(&self) -> bool {
        self.change_count() > 0
    }

    /// When there must be another round even if nothing happens.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        let node_timeout = self.nodes.longest_silence().map(|(since, _)| self.node_timeout(since));
        let deadlines = [
            self.alarms.next(),
            self.nodes.next_alarm(),
            self.has_backlog().then_some(self.now),
            self.scheduler.recheck_limits_at(),
            self.triggers.next_due(),
            self.paused_until,
            self.awaits_nodes_until,
        ];
        deadlines
            .into_iter()
            .flatten()
            .chain(node_timeout)
            .chain(self.reservation_changes())
            .min()
    }
}
