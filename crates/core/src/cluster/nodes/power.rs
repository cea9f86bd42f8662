//! Switches idle nodes off, and on again for the jobs that are given them. [`Power`] has the states.

use std::collections::BTreeSet;

use muster_model::{DrainCause, Power, ServiceEvent, Timestamp, Urgency};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;
use crate::nodes::node::NodeIndex;

const RESUME_TIMED_OUT: &str = "ResumeTimeout reached: it did not come up in time";

/// This round's work for the site's programs, each of which is run once for all its nodes.
#[derive(Clone, Default)]
pub(crate) struct PowerOrders {
    down: Vec<NodeIndex>,
    up: Vec<NodeIndex>,
    failed: Vec<NodeIndex>,
}

impl Cluster {
    /// Makes the change of power that is due, if there is one.
    pub(crate) fn tend_power(&mut self, index: NodeIndex) {
        let node = &self.nodes.all[index];
        let is_due = self.power_deadline(index).is_some_and(|at| at <= self.now);
        let is_wanted_off = node.record.is_to_power_down && node.jobs.is_empty();
        match node.record.power {
            Power::On if node.record.reboot.is_some() => {}
            Power::On if is_due || is_wanted_off => self.power_down(index),
            Power::PoweringUp { .. } if is_wanted_off => self.power_down(index),
            Power::PoweringDown { .. } if is_due => self.set_power(index, Power::Off),
            Power::Off if node.jobs.iter().any(|id| self.jobs[id].is_running()) => self.power_up(index),
            Power::PoweringUp { .. } if is_due => self.give_up_powering_up(index),
            _ => {}
        }
    }

    pub(crate) fn request_power_down(
        &mut self,
        index: NodeIndex,
        urgency: Urgency,
        reason: Option<String>,
        by: String,
    ) {
        let record = &mut self.nodes.all[index].record;
        if matches!(record.power, Power::PoweringDown { .. } | Power::Off) {
            return;
        }
        record.is_to_power_down = true;
        let reason = reason.unwrap_or("Power down ASAP".into());
        if urgency != Urgency::WhenIdle {
            record.apply(self.now, ServiceEvent::DrainedToRestart { reason, by });
        }
        self.save_node(index);
        if urgency == Urgency::Force {
            for id in self.nodes.all[index].jobs.clone() {
                self.take_node_from(id, index, Some("An administrator has powered it down"));
            }
        }
    }

    pub(crate) fn cancel_power_down(&mut self, index: NodeIndex) {
        let record = &mut self.nodes.all[index].record;
        if std::mem::take(&mut record.is_to_power_down) {
            if record.reboot.is_none() {
                record.apply(self.now, ServiceEvent::Restarted);
            }
            self.save_node(index);
        }
    }

    /// When time alone will change the node's power.
    pub(crate) fn power_deadline(&self, index: NodeIndex) -> Option<Timestamp> {
        let node = &self.nodes.all[index];
        let config = &self.config.power;
        let (since, seconds) = match node.record.power {
            // Someone may be at work on a machine that is out of service. In a cloud, it only costs money.
            Power::On if node.record.reboot.is_some() || !(node.takes_jobs() || node.is_cloud()) => return None,
            Power::On => (node.idle_since?, self.nodes.suspend_after_seconds(index)?),
            Power::PoweringDown { since } => (since, config.suspend_timeout_seconds),
            Power::PoweringUp { since } => (since, config.resume_timeout_seconds),
            Power::Off => return None,
        };
        Some(since.plus_seconds(seconds.into()))
    }

    pub(crate) fn set_power(&mut self, index: NodeIndex, power: Power) {
        let node = &mut self.nodes.all[index];
        node.record.power = power;
        node.idle_since = None;
        self.nodes.restart_silence(index, self.now);
        self.save_node(index);
    }

    fn power_down(&mut self, index: NodeIndex) {
        let node = &mut self.nodes.all[index];
        node.record.is_to_power_down = false;
        node.record.apply(self.now, ServiceEvent::Restarted);
        node.strays.clear();
        // What was wrong with this machine says nothing of the next.
        if node.is_cloud() {
            node.record.best_equipment = None;
            node.record.apply(self.now, ServiceEvent::Joined);
            if node.record.drain_cause() != Some(DrainCause::Administrator) {
                node.record.apply(self.now, ServiceEvent::Undrained);
            }
        }
        self.set_power(index, Power::PoweringDown { since: self.now });
        self.power_orders.down.push(index);
    }

    pub(crate) fn power_up(&mut self, index: NodeIndex) {
        self.set_power(index, Power::PoweringUp { since: self.now });
        self.power_orders.up.push(index);
    }

    fn give_up_powering_up(&mut self, index: NodeIndex) {
        self.set_power(index, Power::Off);
        self.change_service(index, ServiceEvent::GivenUp(RESUME_TIMED_OUT.into()));
        self.fail_jobs_on(index);
        self.power_orders.failed.push(index);
    }

    /// Call at the start, since the last server may have stopped before it ran the programs.
    pub(crate) fn repeat_power_orders(&mut self) {
        for index in 0..self.nodes.all.len() {
            match self.nodes.all[index].record.power {
                Power::PoweringDown { .. } => {
                    self.set_power(index, Power::PoweringDown { since: self.now });
                    self.power_orders.down.push(index);
                }
                Power::PoweringUp { .. } => self.power_up(index),
                Power::On | Power::Off => {}
            }
        }
    }

    pub(crate) fn issue_power_orders(&mut self) {
        let PowerOrders { down, up, failed } = std::mem::take(&mut self.power_orders);
        let names =
            |nodes: &[NodeIndex]| Vec::from_iter(nodes.iter().map(|&index| self.nodes.all[index].name().to_owned()));
        if !down.is_empty() {
            self.effects.push(Effect::PowerDown(names(&down)));
        }
        if !up.is_empty() {
            let ids = BTreeSet::from_iter(up.iter().flat_map(|&index| &self.nodes.all[index].jobs));
            self.effects.push(Effect::PowerUp {
                nodes: names(&up),
                jobs: ids.into_iter().map(|id| self.jobs[id].clone()).collect(),
            });
        }
        if !failed.is_empty() {
            self.effects.push(Effect::PowerUpFailed(names(&failed)));
        }
    }

    /// Whether another machine may take the node's name.
    pub fn is_asleep(&self, name: &str) -> bool {
        self.nodes
            .find(name)
            .is_some_and(|index| self.nodes.all[index].record.power.is_asleep())
    }
}
