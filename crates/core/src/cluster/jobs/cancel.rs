//! Cancels a job.

use muster_model::{JobId, StepId, StopMode, StopReason};

use crate::cluster::Cluster;

impl Cluster {
    /// Cancels a job. Its processes get SIGTERM, and SIGKILL after the site's grace period.
    pub(crate) fn cancel(&mut self, id: JobId, by: u32) {
        self.stop(id, StopReason::Cancelled { by });
    }

    /// Cancels a job with no grace period.
    pub(crate) fn kill(&mut self, id: JobId, by: u32) {
        let steps: Vec<StepId> = self.jobs[&id].steps.iter().map(|step| step.id).collect();
        self.cancel(id, by);
        for step in steps {
            self.kill_step(id, step, by);
        }
    }

    pub(crate) fn kill_step(&mut self, id: JobId, step: StepId, by: u32) {
        self.stop_step(id, step, StopReason::Cancelled { by }, StopMode::Immediate);
    }

    /// Starts and accepts nothing more. Cancels what runs, and what waits with a client that will not outlast this.
    pub fn close(&mut self, by: u32) {
        self.closing = true;
        for id in self.running_jobs().into_iter().chain(self.attended_jobs()) {
            self.stop(id, StopReason::Cancelled { by });
        }
    }
}
