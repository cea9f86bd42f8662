//! A node's GPUs, and a job's request for some.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};

/// The scheduler keeps a node's free GPUs as the bits of one word.
pub const MAX_GPUS_PER_NODE: u32 = u64::BITS;

/// The counted resource that stands for parts of a node's GPUs.
pub const SHARDS: &str = "shard";
/// The scheduler keeps each one's free shards in a byte.
pub const MAX_SHARDED_GPUS: usize = 16;

/// A number of GPUs, perhaps of one type. It is written `a100:2`, or `2`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Gpus {
    pub kind: Option<String>,
    pub count: u32,
}

impl FromStr for Gpus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, count) = match text.split_once(':') {
            Some((kind, count)) => (Some(kind), count),
            None if text.bytes().all(|byte| byte.is_ascii_digit()) => (None, text),
            None => (Some(text), "1"),
        };
        let count = count
            .parse()
            .map_err(|_| "write a number of GPUs, or a type and a number such as a100:2")?;
        Ok(Self {
            kind: kind.map(str::to_lowercase),
            count,
        })
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.iter().try_for_each(|kind| write!(f, "{kind}:"))?;
        self.count.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum GpusPer {
    Job,
    Node,
    Task,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GpuRequest {
    pub gpus: Gpus,
    pub per: GpusPer,
    pub cpus_per_gpu: Option<u32>,
}

impl GpuRequest {
    /// Zero unless the GPUs were asked for in that way.
    pub fn count_per(&self, per: GpusPer) -> u32 {
        if self.per == per { self.gpus.count } else { 0 }
    }

    pub fn total(&self, nodes: u32, tasks: u32) -> u32 {
        self.gpus.count.saturating_mul(match self.per {
            GpusPer::Job => 1,
            GpusPer::Node => nodes,
            GpusPer::Task => tasks,
        })
    }
}

/// The numbers of those of a node's GPUs that are of a type, or of all of them.
pub fn gpus_of_kind<'a>(node: &'a [Gpus], kind: Option<&'a String>) -> impl Iterator<Item = u32> + 'a {
    let each = node
        .iter()
        .flat_map(|gpus| std::iter::repeat_n(gpus.kind.as_ref(), gpus.count as usize));
    each.zip(0..)
        .filter(move |(gpu_kind, _)| kind.is_none() || *gpu_kind == kind)
        .map(|(_, number)| number)
}
