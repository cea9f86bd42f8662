//! Nodes that stop responding or are revoked.

use muster_model::{ServiceEvent, Timestamp};

use crate::cluster::Cluster;
use crate::nodes::node::NodeIndex;

/// The time that a node has to notice that its lease has run out, and to end its jobs.
const LEASE_MARGIN_SECONDS: i64 = 5;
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
            self.nodes.to_tend.insert(index);
            self.scheduler.request_pass();
        }
    }

    pub(crate) fn node_timeout(&self, silent_since: Timestamp) -> Timestamp {
        let margin = if self.config.recovery.leases {
            LEASE_MARGIN_SECONDS
        } else {
            0
        };
        silent_since.plus_seconds(i64::from(self.config.node_timeout_seconds) + margin)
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

    /// Gives up the jobs of a host whose key no longer counts. It is back in service if it joins with a new one.
    pub fn node_revoked(&mut self, name: &str) {
        self.node_left(name);
        if let Some(index) = self.nodes.find(name) {
            self.give_up(index, "Revoked");
        }
    }
}
