//! What follows from a node's falling idle, or from time alone: reboots, changes of power, and its history.

use muster_model::{Outage, Power, Timestamp};

use crate::cluster::Cluster;
use crate::nodes::node::NodeIndex;

impl Cluster {
    pub(crate) fn tend_nodes(&mut self) {
        if self.is_played_back {
            self.nodes.to_tend.clear();
        }
        while !self.is_frozen
            && let Some(index) = self.nodes.to_tend.pop_first()
        {
            self.tend(index);
        }
    }

    /// A change puts the node on the list again, so this is repeated until there is none.
    fn tend(&mut self, index: NodeIndex) {
        let node = &self.nodes.all[index];
        if node.jobs.is_empty() && node.idle_since.is_none() {
            self.nodes.all[index].idle_since = Some(self.now);
        }
        self.tend_reboot(index);
        self.tend_power(index);
        self.note_outage(index);
        self.show_node_to_triggers(index);
        let deadline = self.reboot_deadline(index).or(self.power_deadline(index));
        self.nodes.set_alarm(index, deadline);
    }

    /// Call when the clock has been set.
    pub(crate) fn move_node_deadlines(&mut self, by_ms: i64) {
        for index in 0..self.nodes.all.len() {
            let node = &mut self.nodes.all[index];
            node.idle_since = node.idle_since.map(|since| since.plus_ms(by_ms));
            let began = match (&mut node.record.power, &mut node.record.reboot) {
                (Power::PoweringDown { since } | Power::PoweringUp { since }, _) => Some(since),
                (_, reboot) => reboot.as_mut().and_then(|reboot| reboot.issued.as_mut()),
            };
            if let Some(began) = began {
                *began = began.plus_ms(by_ms);
                self.save_node(index);
            }
            self.nodes.to_tend.insert(index);
        }
    }

    /// A drained node's outage begins when its last job has ended.
    fn note_outage(&mut self, index: NodeIndex) {
        let node = &self.nodes.all[index];
        let is_at_work = !node.jobs.is_empty() && node.record.down.is_none();
        let new = node.record.outage_from(self.now).filter(|_| !is_at_work);
        let is_same = match (&node.record.outage, &new) {
            (Some(old), Some(new)) => old.has_same_cause(new),
            (old, new) => old.is_none() && new.is_none(),
        };
        if !is_same {
            let old = std::mem::replace(&mut self.nodes.all[index].record.outage, new);
            let end = Some(self.now);
            self.changes.outages.extend(old.map(|old| Outage { end, ..old }));
            self.save_node(index);
        }
    }

    /// The outages that have yet to end, and that had begun by this time.
    pub fn open_outages(&self, by: Timestamp) -> Vec<Outage> {
        let current = self.nodes.current(&self.config);
        let open = current
            .iter()
            .filter_map(|&index| self.nodes.all[index].record.outage.clone());
        open.filter(|outage| outage.start <= by).collect()
    }
}
