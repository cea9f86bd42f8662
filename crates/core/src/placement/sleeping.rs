//! Prefers nodes that are on to those that would have to be powered up.

use muster_model::Power;

use super::select::NodeSelector;
use crate::nodes::free_index::FreeIndex;
use crate::nodes::node::NodeIndex;
use crate::nodes::resources::{Claim, NodeResources};

impl NodeSelector<'_> {
    /// Given one way to place the job, finds one on nodes that are on; or else one that wakes fewest of these.
    pub(crate) fn wake_fewest(
        &self,
        claims: Vec<Claim>,
        free_index: &FreeIndex,
        free: &dyn Fn(NodeIndex) -> NodeResources,
    ) -> Vec<Claim> {
        let power = |node: NodeIndex| self.nodes.all[node].record.power;
        if claims.iter().all(|claim| power(claim.node).is_on()) {
            return claims;
        }
        let place_among = |admits: &dyn Fn(NodeIndex) -> bool| {
            self.place(free_index, &|node| {
                if admits(node) {
                    free(node)
                } else {
                    NodeResources::default()
                }
            })
        };
        if let Some(awake) = place_among(&|node| power(node).is_on()) {
            return awake;
        }
        let mut off = Vec::from_iter(
            claims
                .iter()
                .map(|claim| claim.node)
                .filter(|&node| power(node) == Power::Off),
        );
        off.sort_unstable();
        // Each limit wakes only the nodes that come before it.
        let below = |limit: NodeIndex| {
            place_among(&|node| power(node) != Power::Off || (node < limit && off.binary_search(&node).is_ok()))
        };
        let enough = off.partition_point(|&limit| below(limit).is_none());
        off.get(enough).and_then(|&limit| below(limit)).unwrap_or(claims)
    }
}
