//! What happens to nodes, and to the other things that jobs compete for.

pub(crate) mod faults;
pub(crate) mod health;
pub(crate) mod join;
pub(crate) mod licences;
pub(crate) mod loss;
pub(crate) mod partitions;
pub(crate) mod power;
pub(crate) mod reboot;
pub(crate) mod reservations;
mod reserving;
pub(crate) mod suspects;
pub(crate) mod tending;
pub(crate) mod timeout;
pub(crate) mod trust;
pub(crate) mod update;
pub(crate) mod upgrade;

use muster_model::{Fact, Refusal, ServiceEvent};

use super::Cluster;
use crate::nodes::node::NodeIndex;

impl Cluster {
    /// Takes a node into service or out of it.
    pub(crate) fn change_service(&mut self, index: NodeIndex, event: ServiceEvent) {
        if self.nodes.all[index].record.apply(self.now, event) {
            self.save_node(index);
        }
    }
    pub(crate) fn save_node(&mut self, index: NodeIndex) {
        self.nodes.to_tend.insert(index);
        self.nodes.refresh(index);
        self.changes
            .facts
            .push(Fact::Node(Box::new(self.nodes.all[index].record.clone())));
        self.scheduler.request_pass();
    }

    pub(crate) fn known_nodes(&self, names: &[String]) -> Result<Vec<NodeIndex>, Refusal> {
        names
            .iter()
            .map(|name| self.nodes.find(name).ok_or_else(|| Refusal::UnknownNode(name.clone())))
            .collect()
    }
}
