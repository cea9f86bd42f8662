//! Takes in what a node's agent has found in checking it.

use muster_model::{HealthReport, ServiceEvent};

use crate::cluster::Cluster;
use crate::nodes::node::NodeIndex;

const SHUT_DOWN: &str = "It is shutting down or rebooting";

impl Cluster {
    /// Drains the node if it is sick, and returns it to service if it has recovered.
    pub fn node_checked(&mut self, name: &str, mut report: HealthReport) {
        let Some(index) = self.nodes.find(name) else { return };
        self.note_idle_gpus(index, std::mem::take(&mut report.idle_gpus));
        let node = &mut self.nodes.all[index];
        node.load = Some(report.load);
        let was_unchecked = std::mem::take(&mut node.is_unchecked);
        let failed_gpus = std::mem::take(&mut report.failed_gpus);
        match self.diagnose(index, report) {
            Some(reason) => {
                self.change_service(index, ServiceEvent::FailedCheck(reason.clone()));
                self.turn_away_configuring_jobs(index, &reason);
                self.restart_jobs_on_gpus(index, &failed_gpus, &reason);
            }
            None => self.change_service(index, ServiceEvent::PassedChecks),
        }
        if was_unchecked {
            self.nodes.refresh(index);
            self.nodes.to_tend.insert(index);
            self.scheduler.request_pass();
            self.start_jobs_that_awaited(index);
        }
    }

    /// Such a job would crash, or hang, as if by its own fault. One that cannot be requeued is left to do what it can.
    fn restart_jobs_on_gpus(&mut self, index: NodeIndex, gpus: &[u32], reason: &str) {
        for id in self.nodes.all[index].jobs.clone() {
            let job = &self.jobs[&id];
            let own = job
                .allocation_on(self.nodes.all[index].name())
                .map(|own| own.visible_gpus());
            if job.script.is_some()
                && job.request.requeue
                && own.is_some_and(|own| gpus.iter().any(|&gpu| own.contains(gpu)))
            {
                self.take_node_from(id, index, Some(reason));
            }
        }
    }

    /// Compares the report with what the node has been, which its agent cannot remember across a reinstallation.
    fn diagnose(&mut self, index: NodeIndex, report: HealthReport) -> Option<String> {
        let node = &self.nodes.all[index];
        // A laptop, or another scheduler's allocation, may well be smaller than it was.
        let is_fixed_machine = node
            .record
            .registration
            .as_ref()
            .is_some_and(|registration| !registration.address.is_empty() && registration.grant.is_none());
        let mut best = node.record.best_equipment.clone().unwrap_or_default();
        best.grow_to(&report.equipment);
        let missing = best.missing_from(&report.equipment, &self.config.health);
        let best = is_fixed_machine.then_some(best);
        let gpu_error = node.record.gpu_error.clone().or(report.gpu_error);
        if (&best, &gpu_error) != (&node.record.best_equipment, &node.record.gpu_error) {
            let record = &mut self.nodes.all[index].record;
            record.best_equipment = best;
            record.gpu_error = gpu_error.clone();
            self.save_node(index);
        }
        report.failure.or(gpu_error).or(missing)
    }

    /// The node's host is going down in good order. Its jobs are warned and requeued, and use up none of their tries.
    pub fn node_shutting_down(&mut self, name: &str) {
        let Some(index) = self.nodes.find(name) else { return };
        if !self.nodes.all[index].record.should_respond() {
            return;
        }
        self.change_service(index, ServiceEvent::FailedCheck(SHUT_DOWN.into()));
        for id in self.nodes.all[index].jobs.clone() {
            self.take_node_from(id, index, Some(SHUT_DOWN));
        }
    }
}
