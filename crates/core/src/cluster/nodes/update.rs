//! Administrators' changes to nodes and partitions.

use muster_model::{Audited, Capability, DrainCause, NodeChange, Power, Principal, Refusal, Role, ServiceEvent};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;
use crate::nodes::node::NodeIndex;

impl Cluster {
    pub fn change_nodes(&mut self, caller: &Principal, names: &[String], change: &NodeChange) -> Result<(), Refusal> {
        if !is_own_health_check(caller, names, change) {
            caller.must_be(Role::Administrator, "change a node")?;
        }
        let nodes = self.known_nodes(names)?;
        for &index in &nodes {
            self.check_node_change(index, change).map_err(Refusal::Invalid)?;
        }
        self.audit(caller, Audited::Nodes(names.into(), change.clone()));
        for index in nodes {
            self.change_node(index, change.clone(), caller.identity.user.clone());
        }
        if matches!(change, NodeChange::Features(_)) {
            self.review_everything();
        }
        if matches!(change, NodeChange::Undrain | NodeChange::Resume) && caller.role >= Role::Administrator {
            self.fault_evidence.clear_suspects();
        }
        Ok(())
    }

    fn check_node_change(&self, index: NodeIndex, change: &NodeChange) -> Result<(), String> {
        let record = &self.nodes.all[index].record;
        let name = &record.name;
        match change {
            NodeChange::Reboot(_) if self.config.reboot_command.is_none() => Err(
                "no node can be rebooted until muster.toml says how, such as reboot_command = \"systemctl reboot\""
                    .into(),
            ),
            NodeChange::Reboot(_) if record.missing_capabilities().contains(&Capability::Health) => Err(format!(
                "the agent on {name} is too old to reboot it; upgrade Muster there"
            )),
            NodeChange::CancelReboot if record.is_rebooting() => Err(format!("{name} has already been told to reboot")),
            NodeChange::PowerDown(..) | NodeChange::PowerUp if !self.config.power.has_programs() => {
                Err("no node can be powered down or up until [power] in muster.toml names the programs for that".into())
            }
            NodeChange::PowerUp if matches!(record.power, Power::PoweringDown { .. }) => Err(format!(
                "{name} is still powering down; try again in {} s",
                self.config.power.suspend_timeout_seconds
            )),
            _ => Ok(()),
        }
    }

    fn change_node(&mut self, index: NodeIndex, change: NodeChange, by: String) {
        match change {
            NodeChange::Drain(reason) => self.change_service(index, ServiceEvent::Drained { reason, by }),
            NodeChange::Down(reason) => {
                self.change_service(index, ServiceEvent::SetDown { reason, by });
                self.fail_jobs_on(index);
            }
            NodeChange::Undrain => self.return_to_service(index, ServiceEvent::Undrained),
            NodeChange::Resume => {
                self.return_to_service(index, ServiceEvent::Resumed);
                if self.nodes.all[index].record.is_rebooting() {
                    self.cancel_reboot(index);
                }
                self.nodes.restart_silence(index, self.now);
            }
            NodeChange::Reboot(request) => self.request_reboot(index, request, by),
            NodeChange::CancelReboot => self.cancel_reboot(index),
            NodeChange::Weight(weight) => {
                self.nodes.set_weight(index, weight);
                self.save_node(index);
            }
            NodeChange::Features(features) => {
                self.nodes.set_features(index, features);
                self.save_node(index);
            }
            NodeChange::Comment(text) => {
                self.nodes.all[index].record.comment = text;
                self.save_node(index);
            }
            NodeChange::Extra(text) => {
                self.nodes.all[index].record.extra = text;
                self.save_node(index);
            }
            NodeChange::PowerDown(urgency, reason) => self.request_power_down(index, urgency, reason, by),
            NodeChange::PowerUp if self.nodes.all[index].record.power == Power::Off => self.power_up(index),
            NodeChange::PowerUp => self.cancel_power_down(index),
        }
    }

    /// To resume a node that fails a check is to accept it as it now is, as far as that is a matter of opinion.
    fn return_to_service(&mut self, index: NodeIndex, event: ServiceEvent) {
        let record = &mut self.nodes.all[index].record;
        if record.drain_cause() == Some(DrainCause::FailedCheck) {
            record.best_equipment = None;
            record.gpu_error = None;
        }
        self.effects.push(Effect::Recheck(record.name.clone()));
        self.suspects.acquit(index);
        self.change_service(index, event);
    }
}

/// Root on a node may drain and resume that node, as a site's health check does.
fn is_own_health_check(caller: &Principal, names: &[String], change: &NodeChange) -> bool {
    caller.identity.uid == 0
        && names.iter().all(|name| *name == caller.identity.host)
        && matches!(change, NodeChange::Drain(_) | NodeChange::Undrain | NodeChange::Resume)
}
