//! An amount of a node, in a form that is cheap to copy and compare.

use std::array;

use muster_model::{IndexSet, MAX_RESOURCES_PER_NODE};
use smallvec::SmallVec;

use super::node::NodeIndex;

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
    pub cpus: u32,
    pub memory_mb: u64,
    pub gpus: GpuBits,
    /// The node's counted resources, in the order of their names.
    pub counted: [u64; MAX_RESOURCES_PER_NODE],
}

impl NodeResources {
    fn combine(self, other: Self, gpus: GpuBits, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpus: each(self.cpus.into(), other.cpus.into()) as u32,
            memory_mb: each(self.memory_mb, other.memory_mb),
            gpus,
            counted: array::from_fn(|slot| each(self.counted[slot], other.counted[slot])),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        self.combine(other, self.gpus | other.gpus, u64::saturating_add)
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        self.combine(other, self.gpus & !other.gpus, u64::saturating_sub)
    }

    pub(crate) fn min(self, other: Self) -> Self {
        self.combine(other, self.gpus & other.gpus, u64::min)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub node: NodeIndex,
    pub amount: NodeResources,
}
