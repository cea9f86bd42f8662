//! Keeps count of what each user's jobs hold, and of the totals that some limit is on.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use muster_model::{EffectiveLimits, Identity, Job, JobRequest, NodeAllocation, ResourceVector, Shape, Spender, Tres};

use super::Direction;
use super::costs::Costs;
use crate::nodes::Nodes;
use crate::nodes::node::NodeIndex;

/// Whose limits a job counts against.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AssociationKey {
    pub user: CompactString,
    /// Empty for none.
    pub account: CompactString,
    pub qos: CompactString,
    pub partition: CompactString,
}

impl AssociationKey {
    /// A job that may run in several partitions is queued in the first.
    pub(crate) fn of(owner: &Identity, request: &JobRequest) -> Self {
        Self {
            user: owner.user.as_str().into(),
            account: request.account.as_deref().unwrap_or_default().into(),
            qos: request.qos().into(),
            partition: request.partitions.first().map_or("", String::as_str).into(),
        }
    }

    pub(crate) fn of_running(job: &Job) -> Self {
        Self::of(&job.owner, &job.request).in_partition(&job.limits.partition)
    }

    pub(crate) fn in_partition(self, name: &str) -> Self {
        Self {
            partition: name.into(),
            ..self
        }
    }
}

/// Jobs that are counted together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tally {
    Of(Spender),
    QosUser { qos: CompactString, user: CompactString },
    QosAccount { qos: CompactString, account: CompactString },
}

/// What some jobs count for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ResourceUse {
    amounts: ResourceVector,
    /// The nodes in use, with how many jobs are on each, since a node that several share counts once.
    nodes: BTreeMap<NodeIndex, u32>,
    /// What they add to fair share's usage each second, in a [`Decimal`](muster_model::Decimal)'s parts.
    charge_rate: u128,
}

impl ResourceUse {
    pub(crate) fn only(measure: Tres, count: u32) -> Self {
        Self::default().with([(measure, count.into())])
    }

    /// Adds the least that a job could start with.
    pub(crate) fn with_request(self, shape: &Shape, limits: &EffectiveLimits) -> Self {
        self.with_job(limits, shape.least_cpus())
            .with(shape.least_resources(limits.memory))
    }

    /// Adds what a job is about to have.
    pub(crate) fn with_allocations(
        self,
        shape: &Shape,
        limits: &EffectiveLimits,
        allocations: &[NodeAllocation],
    ) -> Self {
        let cpus = allocations.iter().map(|allocation| allocation.cpus.len()).sum();
        self.with_job(limits, cpus).with(shape.holdings(allocations))
    }

    pub(crate) fn on_nodes(mut self, nodes: impl Iterator<Item = NodeIndex>) -> Self {
        for node in nodes {
            self.count_node(node, 1, Direction::Add);
        }
        self
    }

    pub(crate) fn amount(&self, measure: &Tres) -> u64 {
        self.amounts.get(measure)
    }

    pub(crate) fn amounts(&self) -> impl Iterator<Item = (Tres, u64)> {
        let distinct = |tres: &Tres, amount| {
            if *tres == Tres::Nodes {
                self.nodes.len() as u64
            } else {
                amount
            }
        };
        self.amounts
            .iter()
            .map(move |(tres, amount)| (tres.clone(), distinct(&tres, amount)))
    }

    pub(crate) fn charge_rate(&self) -> u128 {
        self.charge_rate
    }

    pub(crate) fn nodes(&self) -> impl ExactSizeIterator<Item = NodeIndex> {
        self.nodes.keys().copied()
    }

    pub(crate) fn is_on(&self, node: NodeIndex) -> bool {
        self.nodes.contains_key(&node)
    }

    fn with_job(self, limits: &EffectiveLimits, cpus: u32) -> Self {
        let minutes = limits
            .time_limit
            .seconds()
            .map_or(u32::MAX.into(), |seconds| seconds as u64 / 60);
        // The components of a job run side by side.
        let longer = minutes.saturating_sub(self.amount(&Tres::Minutes));
        let billing = limits.billing.unwrap_or(cpus);
        self.with([
            (Tres::Jobs, 1),
            (Tres::Minutes, longer),
            (Tres::Billing, billing.into()),
        ])
    }

    fn with(mut self, amounts: impl IntoIterator<Item = (Tres, u64)>) -> Self {
        self.amounts.extend(amounts);
        self
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.amounts.extend(other.amounts.iter());
        self.charge_rate += other.charge_rate;
        for (&node, &jobs) in &other.nodes {
            self.count_node(node, jobs, Direction::Add);
        }
    }

    pub(crate) fn count(&mut self, amounts: impl IntoIterator<Item = (Tres, u64)>, direction: Direction) {
        match direction {
            Direction::Add => self.amounts.extend(amounts),
            Direction::Remove => self.amounts.subtract(amounts),
        }
    }

    pub(crate) fn count_holdings(&mut self, job: &Job, nodes: &Nodes, direction: Direction) {
        self.count(job.holdings().chain([(Tres::Jobs, 1)]), direction);
        for node in job.nodes().filter_map(|name| nodes.find(name)) {
            self.count_node(node, 1, direction);
        }
        self.charge_rate = match direction {
            Direction::Add => self.charge_rate + charge_rate(job),
            Direction::Remove => self.charge_rate.saturating_sub(charge_rate(job)),
        };
    }

    fn count_node(&mut self, node: NodeIndex, jobs: u32, direction: Direction) {
        match direction.apply(self.nodes.get(&node).copied().unwrap_or(0), jobs) {
            0 => self.nodes.remove(&node),
            jobs => self.nodes.insert(node, jobs),
        };
    }
}

/// A job that waits for its nodes to be ready is charged nothing.
pub(crate) fn charge_rate(job: &Job) -> u128 {
    let has_begun = job.run.as_ref().is_some_and(|run| !run.is_configuring);
    u128::from(has_begun) * u128::from(job.billing()) * u128::from(job.limits.usage_factor().in_parts())
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct UsageCounters {
    /// What each association's live jobs count for, by user and then in order.
    by_user: HashMap<CompactString, Arc<Vec<(AssociationKey, ResourceUse)>>>,
    /// Only the tallies that some limit is on, so that a cluster pays for no more limits than it has.
    totals: HashMap<Tally, ResourceUse>,
    costs: HashMap<Tally, Costs>,
}

impl UsageCounters {
    pub(crate) fn change(&mut self, key: &AssociationKey, tallies: &[Tally], change: impl Fn(&mut ResourceUse)) {
        let of_user = Arc::make_mut(self.by_user.entry(key.user.clone()).or_default());
        let place = of_user
            .binary_search_by(|(other, _)| other.cmp(key))
            .unwrap_or_else(|place| {
                of_user.insert(place, (key.clone(), ResourceUse::default()));
                place
            });
        change(&mut of_user[place].1);
        if of_user[place].1 == ResourceUse::default() {
            of_user.remove(place);
        }
        if of_user.is_empty() {
            self.by_user.remove(&key.user);
        }
        for tally in tallies {
            change_entry(&mut self.totals, tally, &change);
        }
    }

    pub(crate) fn count_costs(&mut self, job: &Job, tallies: &[Tally], direction: Direction) {
        for tally in tallies {
            change_entry(&mut self.costs, tally, |costs| costs.count(job, direction));
        }
    }

    /// The same associations, summed up under other tallies, and with no costs yet.
    pub(crate) fn retallied(&self, tallies: impl Fn(&AssociationKey) -> Vec<Tally>) -> Self {
        let mut totals = HashMap::<Tally, ResourceUse>::default();
        for (key, used) in self.all() {
            for tally in tallies(key) {
                totals.entry(tally).or_default().add(used);
            }
        }
        Self {
            by_user: self.by_user.clone(),
            totals,
            costs: HashMap::default(),
        }
    }

    pub(crate) fn total(&self, tally: &Tally) -> Option<&ResourceUse> {
        self.totals.get(tally)
    }

    pub(crate) fn costs(&self, tally: &Tally) -> Option<&Costs> {
        self.costs.get(tally)
    }

    pub(crate) fn of_user(&self, user: &str) -> impl Iterator<Item = &(AssociationKey, ResourceUse)> {
        self.by_user.get(user).into_iter().flat_map(|by_key| by_key.iter())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &(AssociationKey, ResourceUse)> {
        self.by_user.values().flat_map(|by_key| by_key.iter())
    }
}

/// Keeps no entry that is empty.
fn change_entry<T: Default + PartialEq>(map: &mut HashMap<Tally, T>, tally: &Tally, change: impl Fn(&mut T)) {
    let entry = map.entry(tally.clone()).or_default();
    change(entry);
    if *entry == T::default() {
        map.remove(tally);
    }
}
