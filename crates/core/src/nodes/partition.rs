//! A partition, with what the scheduler needs to know of its nodes.

use muster_model::{EffectiveLimits, Memory, PartitionRecord, PartitionView, Shape, TimeLimit};

use super::free_index::NodeSummary;
use super::node::NodeIndex;

pub(crate) const ONLY_PARTITION: &str = "main";

#[derive(Clone)]
pub(crate) struct Partition {
    pub record: PartitionRecord,
    pub view: PartitionView,
    /// The partition's position among the partitions.
    pub number: usize,
    /// The fewest CPUs, and the least memory, that any of its nodes has.
    pub leanest: NodeSummary,
    /// The partition's nodes, in the order of their names.
    pub members: Vec<NodeIndex>,
    /// The memory for a job that asks for none: the site's default, or else each CPU's even share of the leanest node.
    pub default_memory: Memory,
}

impl Partition {
    pub(crate) fn limits(&self, shape: &Shape, time_limit: Option<TimeLimit>) -> EffectiveLimits {
        EffectiveLimits {
            partition: self.view.name.as_str().into(),
            time_limit: time_limit.or(self.view.default_time).unwrap_or(self.view.max_time),
            memory: shape.memory.unwrap_or(self.default_memory),
            exclusive: shape.exclusive.unwrap_or(self.view.whole_nodes),
        }
    }
}
