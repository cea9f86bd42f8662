//! Nodes that stop responding or are revoked, and what becomes of their jobs.

use muster_model::{Event, HoldCause, ServiceEvent, StepReport, StopReason, Timestamp};

use crate::cluster::Cluster;
use crate::nodes::node::NodeIndex;

const NOT_RESPONDING: &str = "Not responding";

impl Cluster {
    /// An agent's connection has closed. Its jobs run on, and are given up only if it stays away.
    pub fn node_left(&mut self, name: &str) {
        if let Some(index) = self
            .nodes
            .find(name)
            .filter(|&index| self.nodes.all[index].silent_since.is_none())
        {
            self.nodes.set_silent(index, Some(self.now));
            self.scheduler.request_pass();
        }
    }

    pub(crate) fn node_timeout(&self, silent_since: Timestamp) -> Timestamp {
        silent_since.plus_seconds(self.config.node_timeout_seconds.into())
    }

    pub(crate) fn give_up_silent_nodes(&mut self) {
        while let Some((_, index)) = self
            .nodes
            .longest_silence()
            .filter(|&(since, _)| self.node_timeout(since) <= self.now)
        {
            self.give_up(index, NOT_RESPONDING);
        }
    }

    fn give_up(&mut self, index: NodeIndex, reason: &str) {
        self.nodes.stop_waiting_for(index);
        self.change_service(index, ServiceEvent::GivenUp(reason.into()));
        self.fail_jobs_on(index);
        self.nodes.forget_grant(index);
    }

    /// Ends or requeues a node's jobs without waiting to hear from it.
    pub(crate) fn fail_jobs_on(&mut self, index: NodeIndex) {
        let name = self.nodes.all[index].name().to_owned();
        let why = StopReason::NodeFailure { node: name.clone() };
        for id in self.nodes.all[index].jobs.clone() {
            let attempt = self.jobs[&id].attempt;
            if self.jobs[&id].is_running() {
                // It may have come to its end since the backup, so it is not to run again unasked.
                if self.is_ahead_of_record(&name) && self.jobs[&id].hold.is_none() {
                    self.record(id, Event::HeldFor(HoldCause::Restore));
                }
                self.stop(id, why.clone());
            }
            let job = self.jobs[&id].clone();
            for key in job.steps.iter().map(|step| job.step_key(step.id)) {
                if self.expects(&name, key) {
                    self.nodes.all[index].strays.insert(key);
                    self.nodes.refresh(index);
                    self.take_report(&name, key, StepReport::stopped(why.clone()));
                }
            }
            if self.nodes.all[index].record.down.is_some() {
                self.epilog_ended(&name, id, attempt, None);
            }
        }
    }

    /// Gives up the jobs of a host whose key no longer counts. It is back in service if it joins with a new one.
    pub fn node_revoked(&mut self, name: &str) {
        self.node_left(name);
        if let Some(index) = self.nodes.find(name) {
            self.give_up(index, "Revoked");
        }
    }
}
