//! Starts a job on the nodes that the scheduler has chosen.

use std::num::NonZeroU32;

use muster_model::{EffectiveLimits, Event, IndexSet, JobId, MailType};

use super::submit::limit_from;
use crate::cluster::Cluster;
use crate::placement::Placement;

impl Cluster {
    pub(crate) fn start(&mut self, leader: JobId, placed: Vec<Placement>) {
        let components: Vec<_> = self.starting_together(leader).iter().map(|job| job.id).collect();
        let first_task = self.jobs.get(&leader).and_then(|job| job.array.as_ref()?.tasks.first());
        let Ok(starting) = first_task.map_or(Ok(leader), |task| self.split_off(leader, &IndexSet::one(task))) else {
            return;
        };
        for (id, Placement { limits, claims }) in
            [starting].into_iter().chain(components.into_iter().skip(1)).zip(placed)
        {
            let request = &self.jobs[&id].request;
            let allocations = self.allocations(&request.shape, &claims);
            let has_gpus = allocations.iter().any(|allocation| !allocation.gpus.is_empty());
            let limits = EffectiveLimits {
                shows_gpu_types: has_gpus && !self.config.hide_gpu_types,
                time_limit: limit_from(self.now, request, limits.time_limit),
                expected_nodes: None,
                exempt_seconds: (self.qos_of(request).and_then(|qos| qos.exempt_seconds))
                    .or(self.config.preempt_exempt_seconds)
                    .and_then(NonZeroU32::new),
                ..limits
            };
            let limits = self.priced(limits, request.qos(), || request.shape.holdings(&allocations).collect());
            let priority = self.priority(&self.jobs[&id]).priority();
            let is_first = self
                .arrays
                .get(&self.jobs[&id].family())
                .is_none_or(|array| array.last_start.is_none());
            self.record(
                id,
                Event::Started {
                    limits,
                    allocations,
                    priority,
                },
            );
            let job = self.jobs[&id].clone();
            self.charge(&job);
            self.wake_dependents(&job);
            self.mail_about_task(id, MailType::Begin, is_first);
        }
        self.configure(starting);
    }
}
