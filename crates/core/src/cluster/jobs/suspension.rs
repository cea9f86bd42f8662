//! Suspends and resumes jobs. A suspended job lends its CPUs to others, and keeps its memory and GPUs.
//!
//! Once it is to go on, each of those CPUs is kept for it as it comes free, and it resumes when it has them all.

use muster_model::{CpuTenure, Event, Job, JobId, PendingReason};

use crate::cluster::Cluster;

impl Cluster {
    pub(crate) fn resume(&mut self, id: JobId, by: u32) {
        if self.jobs[&id].cpu_tenure() == CpuTenure::Held {
            self.change_clock(id, Event::Resumed { by });
        } else {
            self.record(id, Event::CpusReclaimed);
            self.resume_if_possible(id, by);
        }
    }

    fn resume_if_possible(&mut self, id: JobId, by: u32) {
        if self.has_its_cpus_back(&self.jobs[&id]) {
            self.change_clock(id, Event::Resumed { by });
        }
    }

    fn has_its_cpus_back(&self, job: &Job) -> bool {
        job.held_allocations().all(|allocation| {
            self.nodes.find(&allocation.node).is_none_or(|node| {
                let node = &self.nodes.all[node];
                node.used.shared_cpus == 0 && !node.used_cpus.intersects(&allocation.held_cpus())
            })
        }) && self.nodes.has_room_under_cap(job)
    }

    /// Call when the scheduler has started all that it can, so that no job goes on before its preemptor has begun.
    pub(crate) fn resume_preempted_jobs(&mut self) {
        for id in self.lenders.clone() {
            let is_making_room = |by| {
                (self.jobs.get(&by)).is_some_and(|by| by.is_pending() && by.blocked == Some(PendingReason::Preempting))
            };
            match self.jobs[&id].cpu_tenure() {
                CpuTenure::LentTo(by) if !is_making_room(by) => self.resume(id, 0),
                _ => {}
            }
        }
    }

    pub(crate) fn resume_jobs_with_cpus(&mut self) {
        for id in self.lenders.clone() {
            if self.jobs[&id].cpu_tenure() == CpuTenure::Reclaimed {
                self.resume_if_possible(id, 0);
            }
        }
    }
}
