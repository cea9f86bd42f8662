//! Keeps count of what each user's jobs hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use muster_model::{EffectiveLimits, Identity, Job, JobRequest, NodeAllocation, ResourceVector, Shape, Tres};

use super::Direction;
use crate::nodes::Nodes;
use crate::nodes::node::NodeIndex;

/// Whose limits a job counts against.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AssociationKey {
    pub user: CompactString,
    /// Empty for none.
    pub account: CompactString,
    pub qos: CompactString,
}

impl AssociationKey {
    pub(crate) fn of(owner: &Identity, request: &JobRequest) -> Self {
        let account = request.account.as_deref().unwrap_or_default().into();
        Self {
            user: owner.user.as_str().into(),
            account,
            qos: request.qos().into(),
        }
    }
}

/// What some jobs count for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ResourceUse {
    amounts: ResourceVector,
    /// The nodes in use, with how many jobs are on each, since a node that several share counts once.
    nodes: BTreeMap<NodeIndex, u32>,
}

impl ResourceUse {
    pub(crate) fn submissions(count: u32) -> Self {
        Self::default().with([(Tres::Submissions, count.into())])
    }

    /// Adds the least that a job could start with.
    pub(crate) fn with_request(self, shape: &Shape, limits: &EffectiveLimits) -> Self {
        self.with_job(limits).with(shape.least_resources(limits.memory))
    }

    /// Adds what a job is about to have.
    pub(crate) fn with_allocations(
        self,
        shape: &Shape,
        limits: &EffectiveLimits,
        allocations: &[NodeAllocation],
    ) -> Self {
        self.with_job(limits).with(shape.holdings(allocations))
    }

    pub(crate) fn on_nodes(mut self, nodes: impl Iterator<Item = NodeIndex>) -> Self {
        for node in nodes {
            self.count_node(node, Direction::Add);
        }
        self
    }

    pub(crate) fn amount(&self, measure: &Tres) -> u64 {
        self.amounts.get(measure)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeIndex> {
        self.nodes.keys().copied()
    }

    fn with_job(self, limits: &EffectiveLimits) -> Self {
        let minutes = limits
            .time_limit
            .seconds()
            .map_or(u32::MAX.into(), |seconds| seconds as u64 / 60);
        // The components of a job run side by side.
        let longer = minutes.saturating_sub(self.amount(&Tres::Minutes));
        self.with([(Tres::Jobs, 1), (Tres::Minutes, longer)])
    }

    fn with(mut self, amounts: impl IntoIterator<Item = (Tres, u64)>) -> Self {
        self.amounts.extend(amounts);
        self
    }

    fn count(&mut self, amounts: impl IntoIterator<Item = (Tres, u64)>, direction: Direction) {
        match direction {
            Direction::Add => self.amounts.extend(amounts),
            Direction::Remove => self.amounts.subtract(amounts),
        }
    }

    fn count_node(&mut self, node: NodeIndex, direction: Direction) {
        match direction.apply(self.nodes.get(&node).copied().unwrap_or(0), 1) {
            0 => self.nodes.remove(&node),
            jobs => self.nodes.insert(node, jobs),
        };
    }
}

/// What each association's live jobs count for, by user and then in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct UsageCounters(HashMap<CompactString, Arc<Vec<(AssociationKey, ResourceUse)>>>);

impl UsageCounters {
    pub(crate) fn count_submissions(&mut self, job: &Job, direction: Direction) {
        self.change(job, |used| {
            used.count([(Tres::Submissions, job.count().into())], direction)
        });
    }

    pub(crate) fn count_holdings(&mut self, job: &Job, nodes: &Nodes, direction: Direction) {
        self.change(job, |used| {
            used.count(
                job.request.shape.holdings(job.allocations()).chain([(Tres::Jobs, 1)]),
                direction,
            );
            for node in job.nodes().filter_map(|name| nodes.find(name)) {
                used.count_node(node, direction);
            }
        });
    }

    fn change(&mut self, job: &Job, change: impl FnOnce(&mut ResourceUse)) {
        let association_key = AssociationKey::of(&job.owner, &job.request);
        let of_user = Arc::make_mut(self.0.entry(association_key.user.clone()).or_default());
        let place = of_user
            .binary_search_by(|(other, _)| other.cmp(&association_key))
            .unwrap_or_else(|place| {
                of_user.insert(place, (association_key.clone(), ResourceUse::default()));
                place
            });
        change(&mut of_user[place].1);
        if of_user[place].1 == ResourceUse::default() {
            of_user.remove(place);
        }
        if of_user.is_empty() {
            self.0.remove(&association_key.user);
        }
    }

    pub(crate) fn of_user(&self, user: &str) -> impl Iterator<Item = &(AssociationKey, ResourceUse)> {
        self.0.get(user).into_iter().flat_map(|by_key| by_key.iter())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &(AssociationKey, ResourceUse)> {
        self.0.values().flat_map(|by_key| by_key.iter())
    }
}
