//! Reboots a node once it has no job, and sees that it comes back.

use muster_model::{NextState, Reboot, RebootRequest, ServiceEvent, Timestamp, Urgency};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;
use crate::nodes::node::NodeIndex;

impl Cluster {
    /// A node that is off boots afresh in any case.
    pub(crate) fn request_reboot(&mut self, index: NodeIndex, request: RebootRequest, by: String) {
        let record = &mut self.nodes.all[index].record;
        if !record.should_respond() {
            return;
        }
        if request.urgency != Urgency::WhenIdle {
            let reason = request.reason.clone().unwrap_or("Reboot ASAP".into());
            record.apply(self.now, ServiceEvent::DrainedToRestart { reason, by: by.clone() });
        }
        record.reboot = Some(Reboot {
            request,
            by,
            issued: None,
        });
        self.save_node(index);
    }

    pub(crate) fn cancel_reboot(&mut self, index: NodeIndex) {
        let record = &mut self.nodes.all[index].record;
        if record.reboot.take().is_some() {
            if !record.is_to_power_down {
                record.apply(self.now, ServiceEvent::Restarted);
            }
            self.nodes.restart_silence(index, self.now);
            self.save_node(index);
        }
    }

    pub(crate) fn tend_reboot(&mut self, index: NodeIndex) {
        let node = &self.nodes.all[index];
        let Some(reboot) = &node.record.reboot else { return };
        if reboot.issued.is_none() && node.jobs.is_empty() && node.silent_since.is_none() {
            self.nodes.all[index].record.reboot = Some(Reboot {
                issued: Some(self.now),
                ..reboot.clone()
            });
            self.save_node(index);
            self.order_reboot(index);
        } else if self.reboot_deadline(index).is_some_and(|at| at <= self.now) {
            self.give_up_reboot(index, "Reboot timed out");
        }
    }

    pub(crate) fn reboot_deadline(&self, index: NodeIndex) -> Option<Timestamp> {
        let issued = self.nodes.all[index].record.reboot.as_ref()?.issued?;
        Some(issued.plus_seconds(self.config.power.resume_timeout_seconds.into()))
    }

    pub(crate) fn order_reboot(&mut self, index: NodeIndex) {
        self.effects
            .push(Effect::Reboot(self.nodes.all[index].name().to_owned()));
    }

    /// The site's command has failed on the node.
    pub fn reboot_failed(&mut self, name: &str, why: &str) {
        if let Some(index) = self
            .nodes
            .find(name)
            .filter(|&index| self.nodes.all[index].record.is_rebooting())
        {
            self.give_up_reboot(index, why);
        }
    }

    /// The node stays out of service until an administrator has looked at it, even if its agent is there.
    fn give_up_reboot(&mut self, index: NodeIndex, why: &str) {
        self.cancel_reboot(index);
        self.change_service(index, ServiceEvent::Fault(why.into()));
    }

    /// Call when the node has joined after a boot, whatever caused that.
    pub(crate) fn complete_reboot(&mut self, index: NodeIndex) {
        self.nodes.all[index].record.gpu_error = None;
        let Some(Reboot { request, by, .. }) = self.nodes.all[index].record.reboot.clone() else {
            return;
        };
        self.cancel_reboot(index);
        match request.next_state {
            Some(NextState::Resume) => self.change_service(index, ServiceEvent::Resumed),
            Some(NextState::Down) => {
                let reason = format!(
                    "{} : reboot complete",
                    request.reason.as_deref().unwrap_or("Reboot requested")
                );
                self.change_service(index, ServiceEvent::SetDown { reason, by });
            }
            None => {}
        }
    }
}
