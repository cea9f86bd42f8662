//! A partition, with what the scheduler needs to know of its nodes.

use std::num::NonZeroU32;

use muster_model::{EffectiveLimits, Memory, PartitionRecord, PartitionView, Shape, SwitchTree, TimeLimit};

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
    /// The partition's nodes, in the order of their [preference](super::node::Node::preference), and then of their names.
    pub members: Vec<NodeIndex>,
    /// The places among those at which a worse preference begins.
    pub grades: Vec<usize>,
    /// For each of those, its place in the order of names.
    pub name_order: Vec<usize>,
    /// For each of those, the switch that it hangs on. This is empty on a cluster without switches.
    pub leaves: Vec<Option<usize>>,
    /// For each level, the most of its nodes that any one switch there has under it.
    pub switch_widths: Vec<usize>,
    pub cap_slot: Option<usize>,
    /// Of its largest node.
    pub most_cpus: u32,
    /// Of all its nodes together.
    pub cpus: u32,
    /// The memory for a job that asks for none: the site's default, or else each CPU's even share of the leanest node.
    pub default_memory: Memory,
}

pub(super) fn switch_widths(tree: &SwitchTree, leaves: &[Option<usize>]) -> Vec<usize> {
    let mut counts = vec![0; tree.switches.len()];
    for leaf in leaves.iter().flatten() {
        for &switch in tree.switches[*leaf].above.iter().chain([leaf]) {
            counts[switch] += 1;
        }
    }
    let mut widths = Vec::new();
    for (switch, count) in tree.switches.iter().zip(counts) {
        let level = switch.level as usize;
        widths.resize(widths.len().max(level + 1), 0);
        widths[level] = widths[level].max(count);
    }
    widths
}

impl Partition {
    pub(crate) fn limits(&self, shape: &Shape, time_limit: Option<TimeLimit>) -> EffectiveLimits {
        let rules = &self.view.rules;
        let for_gpus = rules
            .default_memory_per_gpu_mb
            .filter(|_| shape.gpus.is_some())
            .map(Memory::PerGpu);
        let memory = shape.memory.or(for_gpus).unwrap_or(self.default_memory);
        let time_limit = time_limit.or(self.view.default_time).unwrap_or(self.view.max_time);
        let exclusive = shape.exclusive.unwrap_or(self.view.whole_nodes);
        EffectiveLimits {
            exclusive,
            shares_cpus: rules.jobs_per_cpu > Some(1) && !exclusive,
            over_time_minutes: rules.over_time_minutes.and_then(NonZeroU32::new),
            ..EffectiveLimits::plain(&self.view.name, time_limit, memory)
        }
    }

    /// None where that is no more than the shape itself says.
    pub(crate) fn expected_nodes(&self, shape: &Shape) -> Option<NonZeroU32> {
        let tasks = shape.tasks.filter(|_| shape.nodes.is_none() && !shape.overcommit)?;
        let nodes = tasks.div_ceil((self.most_cpus / shape.task_cpus()).max(1));
        NonZeroU32::new(nodes).filter(|_| nodes > shape.least_nodes())
    }

    pub(crate) fn allows_time(&self, shape: &Shape, time_limit: Option<TimeLimit>) -> bool {
        shape.waivers.time || time_limit.is_none_or(|limit| limit <= self.view.max_time)
    }

    pub(crate) fn is_listed_for(&self, groups: &[String]) -> bool {
        !self.view.rules.hidden && self.view.rules.admits_groups(groups)
    }
}
