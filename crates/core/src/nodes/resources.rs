//! An amount of a node, in a form that is cheap to copy and compare.

use std::array;

use muster_model::{CAP_SLOTS, IndexSet, MAX_RESOURCES_PER_NODE};
use smallvec::SmallVec;

use super::node::NodeIndex;
use super::shards::Shards;

/// A running job's claims. Most jobs have only one.
pub(crate) type Claims = SmallVec<[Claim; 1]>;

/// A bit for each of a node's GPUs.
pub(crate) type GpuBits = u64;

pub(crate) fn bits(numbers: impl Iterator<Item = u32>) -> GpuBits {
    numbers.fold(0, |bits, number| bits | 1u64.checked_shl(number).unwrap_or(0))
}

pub(crate) fn numbers(bits: GpuBits) -> IndexSet {
    (0..GpuBits::BITS - bits.leading_zeros())
        .filter(|number| bits >> number & 1 == 1)
        .collect()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeResources {
    /// Those that a job has to itself.
    pub cpus: u32,
    /// Places on CPUs that jobs share. A node has as many as any partition could allow, so only their use matters.
    pub shared_cpus: u32,
    /// Likewise, for the partitions that may have only so many of each node's CPUs.
    pub capped_cpus: [u32; CAP_SLOTS],
    pub memory_mb: u64,
    pub gpus: GpuBits,
    pub shards: Shards,
    /// The node's counted resources, in the order of their names.
    pub counted: [u64; MAX_RESOURCES_PER_NODE],
}

/// How a partition's jobs count on their nodes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tenancy {
    pub shares_cpus: bool,
    pub cap_slot: Option<usize>,
}

impl NodeResources {
    /// An amount with only these CPUs.
    pub(crate) fn of_cpus(count: u32, tenancy: Tenancy) -> Self {
        Self {
            cpus: if tenancy.shares_cpus { 0 } else { count },
            shared_cpus: if tenancy.shares_cpus { count } else { 0 },
            capped_cpus: array::from_fn(|slot| if tenancy.cap_slot == Some(slot) { count } else { 0 }),
            ..Self::default()
        }
    }

    /// Of a job's claim.
    pub(crate) fn taken_cpus(&self) -> u32 {
        self.cpus + self.shared_cpus
    }

    pub(crate) fn only_cpus(self) -> Self {
        Self {
            cpus: self.cpus,
            shared_cpus: self.shared_cpus,
            capped_cpus: self.capped_cpus,
            ..Self::default()
        }
    }

    fn combine(self, other: Self, gpus: GpuBits, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpus: each(self.cpus.into(), other.cpus.into()) as u32,
            shared_cpus: each(self.shared_cpus.into(), other.shared_cpus.into()) as u32,
            capped_cpus: array::from_fn(|slot| {
                each(self.capped_cpus[slot].into(), other.capped_cpus[slot].into()) as u32
            }),
            memory_mb: each(self.memory_mb, other.memory_mb),
            gpus,
            shards: self.shards,
            counted: array::from_fn(|slot| each(self.counted[slot], other.counted[slot])),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            shards: array::from_fn(|gpu| self.shards[gpu].saturating_add(other.shards[gpu])),
            ..self.combine(other, self.gpus | other.gpus, u64::saturating_add)
        }
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self {
            shards: array::from_fn(|gpu| self.shards[gpu].saturating_sub(other.shards[gpu])),
            ..self.combine(other, self.gpus & !other.gpus, u64::saturating_sub)
        }
    }

    pub(crate) fn min(self, other: Self) -> Self {
        Self {
            shards: array::from_fn(|gpu| self.shards[gpu].min(other.shards[gpu])),
            ..self.combine(other, self.gpus & other.gpus, u64::min)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub node: NodeIndex,
    pub amount: NodeResources,
}
