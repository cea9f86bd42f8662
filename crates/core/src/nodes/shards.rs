//! Shards: equal parts of a GPU, by which jobs share one. A GPU is given whole or in shards, and never both at once.

use muster_model::{MAX_SHARDED_GPUS, SHARDS, Shape};

use super::node::Node;
use super::resources::{GpuBits, NodeResources, bits};

/// A number of shards of each GPU.
pub(crate) type Shards = [u8; MAX_SHARDED_GPUS];

/// Deals a node's shards out evenly.
pub(super) fn deal(count: u64, gpus: u32) -> Shards {
    let gpus = u64::from(gpus).min(MAX_SHARDED_GPUS as u64);
    std::array::from_fn(|gpu| match gpu as u64 {
        gpu if gpu < gpus => u8::try_from(count / gpus + u64::from(gpu < count % gpus)).unwrap_or(u8::MAX),
        _ => 0,
    })
}

pub(crate) fn asked(resources: &[(String, u64)]) -> u64 {
    let shards = resources.iter().find(|(name, _)| name == SHARDS);
    shards.map_or(0, |&(_, count)| count)
}

impl Node {
    /// On a node with no GPUs, a resource of that name is a count like any other.
    pub(crate) fn has_shards(&self) -> bool {
        self.whole.shards[0] > 0
    }

    /// The free GPUs of which no shard is in use.
    pub(crate) fn unshared_gpus(&self, free: NodeResources) -> GpuBits {
        if !self.has_shards() {
            return free.gpus;
        }
        let shared = (0..MAX_SHARDED_GPUS).filter(|&gpu| free.shards[gpu] < self.whole.shards[gpu]);
        free.gpus & !bits(shared.map(|gpu| gpu as u32))
    }

    /// What a job takes of the shards: all those of its whole GPUs, or those it asks for of the GPU that it shares.
    pub(crate) fn shards_taken(&self, gpus: GpuBits, shared: Option<u32>, count: u64) -> Shards {
        if !self.has_shards() {
            return Shards::default();
        }
        std::array::from_fn(|gpu| match self.whole.shards[gpu] {
            all if gpus >> gpu & 1 == 1 => all,
            all if shared == Some(gpu as u32) => count.min(all.into()) as u8,
            _ => 0,
        })
    }

    /// The fullest GPU that has room for the job's shards, so that others stay whole.
    pub(crate) fn gpu_to_share(&self, free: NodeResources, shape: &Shape) -> Option<u32> {
        let count = Some(asked(&shape.resources)).filter(|&count| count > 0 && self.has_shards())?;
        let with_room = (0..MAX_SHARDED_GPUS).filter(|&gpu| u64::from(free.shards[gpu]) >= count);
        with_room.min_by_key(|&gpu| free.shards[gpu]).map(|gpu| gpu as u32)
    }
}
