//! What a job ran out of, and how it would ask for more.

use crate::{Exit, Job, Memory, Outcome, Phase, StopReason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Memory,
    Time,
}

impl Job {
    /// What it ran out of, if that is why it ends.
    pub fn shortage(&self) -> Option<Shortage> {
        let (Phase::Ending(outcome) | Phase::Ended(outcome)) = &self.phase else {
            return None;
        };
        let was_killed = self.exit.max(self.worst_step_exit) == Exit::OutOfMemory;
        match outcome {
            Outcome::Stopped(StopReason::TimeLimit) => Some(Shortage::Time),
            Outcome::Finished if was_killed && self.exit != Exit::SUCCESS => Some(Shortage::Memory),
            _ => None,
        }
    }

    /// What it has, or had, on the node where it has most.
    pub fn node_memory_mb(&self) -> u64 {
        let each = self.allocations().iter().map(|allocation| allocation.memory_mb);
        each.max().unwrap_or(0)
    }

    /// The request, in the unit of its own, that would give it this much on that node.
    pub fn memory_for(&self, node_mb: u64) -> Memory {
        let scaled = |mb: u64| mb.saturating_mul(node_mb) / self.node_memory_mb().max(1);
        match self.limits.memory {
            Memory::PerCpu(mb) => Memory::PerCpu(scaled(mb)),
            Memory::PerGpu(mb) => Memory::PerGpu(scaled(mb)),
            Memory::PerNode(_) | Memory::WholeNode => Memory::PerNode(node_mb),
        }
    }
}
