//! Ends a job whose GPUs have all been idle for the site's time, having warned it half way.

use std::collections::BTreeMap;

use muster_model::{Event, Job, JobId, JobState, Lapse, StopReason, Timestamp};

use crate::cluster::Cluster;
use crate::nodes::node::NodeIndex;

/// What a node last said of its GPUs.
#[derive(Clone, Default)]
pub(crate) struct IdleGpus {
    reported: Timestamp,
    seconds: BTreeMap<u32, u32>,
}

/// None of this is stored. After a restart, a job is warned afresh.
#[derive(Clone, Default)]
pub(crate) struct IdleGpuEvidence {
    nodes: BTreeMap<NodeIndex, IdleGpus>,
    warned: BTreeMap<JobId, Timestamp>,
}

impl Cluster {
    pub(crate) fn note_idle_gpus(&mut self, node: NodeIndex, seconds: BTreeMap<u32, u32>) {
        let Some(limit) = self.config.idle_gpu_seconds else {
            return;
        };
        let reported = self.now;
        self.idle_gpus.nodes.insert(node, IdleGpus { reported, seconds });
        let jobs = &self.jobs;
        (self.idle_gpus.warned).retain(|id, _| jobs.get(id).is_some_and(|job| job.state() == JobState::Running));
        for id in self.nodes.all[node].jobs.clone() {
            if let Some((since, until)) = self.idle_span(&self.jobs[&id]) {
                self.warn_or_end(id, since, until, limit);
            } else {
                self.idle_gpus.warned.remove(&id);
            }
        }
    }

    /// The time over which every one of the job's whole GPUs is known to have been idle.
    fn idle_span(&self, job: &Job) -> Option<(Timestamp, Timestamp)> {
        let mut since = job
            .started()
            .filter(|_| job.state() == JobState::Running && job.gpus() > 0)?;
        let mut until = self.now;
        for allocation in job
            .allocations()
            .iter()
            .filter(|allocation| !allocation.gpus.is_empty())
        {
            let IdleGpus { reported, seconds } = self.idle_gpus.nodes.get(&self.nodes.find(&allocation.node)?)?;
            for gpu in allocation.gpus.iter() {
                since = since.max(reported.plus_seconds(-i64::from(*seconds.get(&gpu)?)));
            }
            until = until.min(*reported);
        }
        Some((since, until))
    }

    fn warn_or_end(&mut self, id: JobId, since: Timestamp, until: Timestamp, limit: u32) {
        let half = i64::from(limit.div_ceil(2));
        match self.idle_gpus.warned.get(&id).filter(|&&warned| warned > since) {
            Some(warned) if warned.plus_seconds(half) <= until => {
                self.record(id, Event::Lapsed(Lapse::IdleGpus { seconds: limit }));
                self.notify(id, &format!("job {id} is ended, since its GPUs are still idle"));
                self.stop(id, StopReason::Cancelled { by: 0 });
            }
            // A warning reaches the owner through a step.
            None if since.plus_seconds(half) <= until && !self.jobs[&id].steps.is_empty() => {
                self.idle_gpus.warned.insert(id, self.now);
                let warning =
                    format!("job {id} has not used its GPUs for {half} s, and is ended in {half} s unless it does");
                self.notify(id, &warning);
            }
            _ => {}
        }
    }
}
