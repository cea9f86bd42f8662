//! The jobs that have nodes, in the order in which preemption would take them.

use std::collections::BTreeMap;

use compact_str::CompactString;
use imbl::OrdSet;
use muster_model::{Job, JobId, Timestamp};

use super::Direction;

type ByStart = OrdSet<(Timestamp, JobId)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RunningJobs {
    /// By quality of service and partition, which together decide who may preempt a job.
    staying: BTreeMap<(CompactString, CompactString), ByStart>,
    /// Those that are ending, or have been told of their preemption.
    pub leaving: OrdSet<JobId>,
}

impl RunningJobs {
    pub(crate) fn count(&mut self, job: &Job, direction: Direction) {
        let Some(started) = job.started().filter(|_| !job.has_ended()) else {
            return;
        };
        if !job.is_running() || job.preemption_notice().is_some() {
            match direction {
                Direction::Add => self.leaving.insert(job.id),
                Direction::Remove => self.leaving.remove(&job.id),
            };
            return;
        }
        let kind = (job.request.qos().into(), job.limits.partition.clone());
        let alike = self.staying.entry(kind.clone()).or_default();
        match direction {
            Direction::Add => alike.insert((started, job.id)),
            Direction::Remove => alike.remove(&(started, job.id)),
        };
        if alike.is_empty() {
            self.staying.remove(&kind);
        }
    }

    /// The staying jobs of each quality of service and partition, youngest first.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = impl Iterator<Item = JobId>> {
        self.staying.values().map(|alike| alike.iter().rev().map(|&(_, id)| id))
    }
}
