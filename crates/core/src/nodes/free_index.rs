//! What each node has to offer, and for each partition a tree that leads to the nodes that have enough.

use std::sync::Arc;

use super::node::NodeIndex;
use super::partition::Partition;
use super::resources::NodeResources;

/// In a tree, the most of each thing that any one node below has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeSummary {
    pub cpus: u32,
    pub gpus: u32,
    pub memory_mb: u64,
}

impl NodeSummary {
    fn of(free: NodeResources) -> Self {
        match free.cpus {
            0 => Self::default(),
            cpus => Self {
                cpus,
                gpus: free.gpus.count_ones(),
                memory_mb: free.memory_mb,
            },
        }
    }

    fn max(self, other: Self) -> Self {
        let Self { cpus, gpus, memory_mb } = other;
        Self {
            cpus: self.cpus.max(cpus),
            gpus: self.gpus.max(gpus),
            memory_mb: self.memory_mb.max(memory_mb),
        }
    }

    fn covers(self, least: Self) -> bool {
        self.max(least) == self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FreeIndex {
    free: Vec<NodeResources>,
    /// The root is at 1, the children of `n` are at `2n` and `2n + 1`, and the second half is the members.
    trees: Vec<Vec<NodeSummary>>,
    /// For each node, its trees and its leaf in each.
    leaves: Arc<Vec<Vec<(usize, usize)>>>,
}

impl FreeIndex {
    pub(crate) fn new(partitions: &[Partition], free: Vec<NodeResources>) -> Self {
        let mut trees = Vec::new();
        let mut leaves = vec![Vec::new(); free.len()];
        for Partition { members, .. } in partitions {
            let width = members.len().next_power_of_two();
            let mut tree = vec![NodeSummary::default(); 2 * width];
            for (&node, leaf) in members.iter().zip(width..) {
                tree[leaf] = NodeSummary::of(free[node]);
                leaves[node].push((trees.len(), leaf));
            }
            for at in (1..width).rev() {
                tree[at] = tree[2 * at].max(tree[2 * at + 1]);
            }
            trees.push(tree);
        }
        Self {
            free,
            trees,
            leaves: leaves.into(),
        }
    }

    pub(crate) fn has_a_free_cpu(&self) -> bool {
        self.trees.iter().any(|tree| tree[1].cpus > 0)
    }

    pub(crate) fn of(&self, node: NodeIndex) -> NodeResources {
        self.free.get(node).copied().unwrap_or_default()
    }

    /// A node that is in no partition yet is left for when it is.
    pub(crate) fn set(&mut self, node: NodeIndex, free: NodeResources) {
        let Some(leaves) = self.leaves.get(node) else { return };
        self.free[node] = free;
        for &(tree, mut at) in leaves {
            let tree = &mut self.trees[tree];
            let mut gauge = NodeSummary::of(free);
            while at > 0 && std::mem::replace(&mut tree[at], gauge) != gauge {
                gauge = gauge.max(tree[at ^ 1]);
                at /= 2;
            }
        }
    }

    /// The first of a partition's members, from the one at `place` on, that has `least`, which includes a CPU.
    pub(crate) fn next(&self, partition: &Partition, place: usize, least: NodeSummary) -> Option<usize> {
        let tree = &self.trees[partition.number];
        let width = tree.len() / 2;
        let mut at = if place == 0 {
            1
        } else {
            Some(width + place).filter(|_| place < width)?
        };
        loop {
            at = match tree[at].covers(least) {
                true if at >= width => return Some(at - width),
                true => 2 * at,
                // Up past every right-hand child, and then one to the right.
                false => Some(at >> at.trailing_ones()).filter(|&left| left > 0)? + 1,
            };
        }
    }
}
