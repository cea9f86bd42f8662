//! Which allocations to ask for and which to give back, from the queue alone. There is no I/O here.

use std::time::Duration;

use muster_model::{Job, PendingReason, Timestamp};

use super::AllocationPlan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    Empty,
    /// The slot's pilot waits in Slurm's queue, or its agents have yet to join.
    Awaited,
    Busy,
    Idle {
        lasts: Duration,
    },
}

/// What the jobs that wait only for room come to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    allocations: u32,
    /// The shortest time limit of a job that is wider than one allocation.
    shortest_wide: Option<Duration>,
}

impl Demand {
    pub(super) fn of(plan: &AllocationPlan, waiting: &[Job], now: Timestamp) -> Self {
        let is_ready = |job: &&Job| {
            let is_free = job.hold.is_none() && job.dependency.is_none() && job.eligible() <= now;
            is_free
                && matches!(
                    job.blocked,
                    None | Some(PendingReason::Resources | PendingReason::NodesUnavailable)
                )
        };
        let each = [
            plan.node.cpus.unwrap_or(1).into(),
            plan.node.memory_mb.unwrap_or(1),
            plan.node.gpus.iter().map(|gpus| u64::from(gpus.count)).sum(),
        ];
        let mut demand = Self::default();
        let mut nodes = 0.0;
        let mut widest = 0;
        for job in waiting.iter().filter(is_ready) {
            let shape = &job.request.shape;
            let asked = [
                shape.least_cpus().into(),
                shape.least_memory_mb(job.limits.memory),
                shape.least_gpus().into(),
            ];
            let filled = asked
                .iter()
                .zip(each)
                .map(|(&asked, each)| asked as f64 / each.max(1) as f64)
                .fold(0.0, f64::max);
            let width = shape.least_nodes().max(filled.ceil() as u32);
            let at_once = job
                .request
                .array
                .as_ref()
                .and_then(|array| array.throttle)
                .unwrap_or(u32::MAX)
                .min(job.count());
            nodes += f64::from(at_once) * if job.limits.exclusive { width.into() } else { filled };
            widest = widest.max(width);
            let limit = job
                .limits
                .time_limit
                .seconds()
                .map(|seconds| Duration::from_secs(seconds as u64))
                .filter(|_| width > plan.nodes);
            demand.shortest_wide = demand.shortest_wide.into_iter().chain(limit).min();
        }
        Self {
            allocations: (nodes.ceil() as u32).max(widest).div_ceil(plan.nodes),
            ..demand
        }
    }

    /// Whether a slot that has no job is waiting for something to happen. One that cannot take what waits is not.
    pub(super) fn keeps(&self, slot: Slot) -> bool {
        match slot {
            Slot::Empty | Slot::Busy => true,
            Slot::Awaited => self.allocations > 0,
            Slot::Idle { lasts } => self.shortest_wide.is_some_and(|limit| limit <= lasts),
        }
    }

    pub(super) fn more(&self, slots: &[Slot]) -> usize {
        let on_the_way = slots
            .iter()
            .filter(|&&slot| matches!(slot, Slot::Awaited | Slot::Idle { .. }) && self.keeps(slot));
        (self.allocations as usize).saturating_sub(on_the_way.count())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_allocation_waits_for_the_rest_of_a_wide_job_only_while_it_has_the_time() {
        let [short, long] = [5, 50].map(|seconds| Slot::Idle {
            lasts: Duration::from_secs(seconds),
        });
        let wide = Demand {
            allocations: 3,
            shortest_wide: Some(Duration::from_secs(10)),
        };
        assert!(wide.keeps(long) && !wide.keeps(short) && !Demand::default().keeps(Slot::Awaited));
        assert_eq!(wide.more(&[long, short, Slot::Awaited, Slot::Busy]), 1);
    }
}
