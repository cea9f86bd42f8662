//! Keeps a job off the nodes whose agents are too old for it, while a cluster is being upgraded.

use muster_model::{Capability, Job, NodeRecord, is_pattern};

use crate::cluster::Cluster;
use crate::nodes::node::NodeIndex;
use crate::nodes::shards;

impl Cluster {
    /// Call when a node has joined.
    pub(crate) fn note_capabilities(&mut self, index: NodeIndex) {
        let is_outdated = !self.nodes.all[index].record.missing_capabilities().is_empty();
        let was_outdated = self.outdated_nodes.remove(&index);
        if is_outdated {
            self.outdated_nodes.insert(index);
        }
        if is_outdated || was_outdated {
            self.review_everything();
        }
    }

    pub(crate) fn nodes_too_old_for<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = String> {
        let outdated = self.outdated_nodes.iter().map(|&index| &self.nodes.all[index].record);
        outdated
            .filter(|node| self.lacks_something_for(node, job))
            .map(|node| node.name.clone())
    }

    fn lacks_something_for(&self, node: &NodeRecord, job: &Job) -> bool {
        node.missing_capabilities().iter().any(|capability| match capability {
            Capability::OwnerCheck => job.is_from_untrusted_host && self.is_trusted_node(&node.name),
            Capability::HookTimeout => self.config.prolog_epilog_timeout_seconds.is_some(),
            Capability::Health => self.config.health.program.is_some() || !self.config.health.mounts.is_empty(),
            Capability::HookPatterns => [&self.config.prolog, &self.config.epilog]
                .into_iter()
                .flatten()
                .any(|path| is_pattern(path)),
            Capability::Training => {
                shards::asked(&job.request.shape.resources) > 0
                    || job.request.hang_watch.is_some()
                    || job.request.container.is_some()
                    || self.config.recovery.leases
            }
            // The server does without these.
            Capability::Heartbeats
            | Capability::Relays
            | Capability::Adoption
            | Capability::StepServices
            | Capability::Unknown => false,
        })
    }
}
