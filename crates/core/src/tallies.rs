//! Keeps count of what each user's jobs hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use muster_model::*;

use crate::nodes::{NodeIndex, Nodes};

/// Adds an amount, or takes it away.
type Arithmetic = fn(u64, u64) -> u64;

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
        Self { user: owner.user.as_str().into(), account, qos: request.qos().into() }
    }
}

/// What some jobs count for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ResourceUse {
    /// The measures that every job has, each in its [`slot`].
    common: [u64; 7],
    named: BTreeMap<Tres, u64>,
    /// With how many jobs are on each, since a node that several share counts once.
    nodes: BTreeMap<NodeIndex, u64>,
}

fn slot(measure: &Tres) -> Option<usize> {
    Some(match measure {
        Tres::Submissions => 0,
        Tres::Jobs => 1,
        Tres::Minutes => 2,
        Tres::Cpus => 3,
        Tres::Gpus(None) => 4,
        Tres::MemoryMb => 5,
        Tres::Nodes => 6,
        Tres::Gpus(Some(_)) | Tres::Counted(_) | Tres::Licence(_) => return None,
    })
}

fn change<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, by: u64, how: Arithmetic) {
    match how(counts.get(&key).copied().unwrap_or(0), by) {
        0 => counts.remove(&key),
        count => counts.insert(key, count),
    };
}

impl ResourceUse {
    pub(crate) fn submissions(count: u32) -> Self {
        Self::default().with([(Tres::Submissions, count.into())])
    }

    fn change(&mut self, amounts: impl IntoIterator<Item = (Tres, u64)>, how: Arithmetic) {
        amounts.into_iter().for_each(|(measure, by)| match slot(&measure) {
            Some(slot) => self.common[slot] = how(self.common[slot], by),
            None => change(&mut self.named, measure, by, how),
        });
    }

    fn with(mut self, amounts: impl IntoIterator<Item = (Tres, u64)>) -> Self {
        self.change(amounts, u64::saturating_add);
        self
    }

    /// Adds the least that a job could start with.
    pub(crate) fn with_request(self, shape: &Shape, terms: &EffectiveLimits) -> Self {
        let (nodes, gpus) = (u64::from(shape.least_nodes()), u64::from(shape.least_gpus()));
        let kind = shape.gpus.as_ref().and_then(|wanted| wanted.gpus.kind.clone());
        self.with_shares(shape, terms, &[])
            .with([(Tres::Cpus, shape.least_cpus().into()), (Tres::Nodes, nodes), (Tres::Gpus(None), gpus)])
            .with([(Tres::MemoryMb, shape.least_memory_mb(terms.memory))])
            .with(kind.map(|kind| (Tres::Gpus(Some(kind)), gpus)))
            .with(shape.resources.iter().map(|(name, each)| (Tres::Counted(name.clone()), each.saturating_mul(nodes))))
    }

    /// Adds what a job is about to have.
    pub(crate) fn with_shares(self, shape: &Shape, terms: &EffectiveLimits, shares: &[NodeAllocation]) -> Self {
        let minutes = terms.time_limit.seconds().map_or(u32::MAX.into(), |seconds| seconds as u64 / 60);
        // The components of a job run side by side.
        let longer = minutes.saturating_sub(self.amount(&Tres::Minutes));
        self.with([(Tres::Jobs, 1), (Tres::Minutes, longer)]).with(shape.holdings(shares))
    }

    pub(crate) fn on_nodes(mut self, nodes: impl Iterator<Item = NodeIndex>) -> Self {
        nodes.for_each(|node| change(&mut self.nodes, node, 1, u64::saturating_add));
        self
    }

    pub(crate) fn amount(&self, measure: &Tres) -> u64 {
        slot(measure).map_or_else(|| self.named.get(measure).copied().unwrap_or(0), |slot| self.common[slot])
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeIndex> {
        self.nodes.keys().copied()
    }
}

/// What each payer's live jobs count for, by user and then in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct UsageCounters(HashMap<CompactString, Arc<Vec<(AssociationKey, ResourceUse)>>>);

impl UsageCounters {
    pub(crate) fn count_submissions(&mut self, job: &Job, how: Arithmetic) {
        self.change(job, |tally| tally.change([(Tres::Submissions, job.count().into())], how));
    }

    pub(crate) fn count_holdings(&mut self, job: &Job, nodes: &Nodes, how: Arithmetic) {
        self.change(job, |tally| {
            tally.change(job.request.shape.holdings(job.shares()).chain([(Tres::Jobs, 1)]), how);
            job.nodes().filter_map(|name| nodes.find(name)).for_each(|node| change(&mut tally.nodes, node, 1, how));
        });
    }

    fn change(&mut self, job: &Job, change: impl FnOnce(&mut ResourceUse)) {
        let payer = AssociationKey::of(&job.owner, &job.request);
        let own = Arc::make_mut(self.0.entry(payer.user.clone()).or_default());
        let place = own.binary_search_by(|(other, _)| other.cmp(&payer)).unwrap_or_else(|place| {
            own.insert(place, (payer.clone(), ResourceUse::default()));
            place
        });
        change(&mut own[place].1);
        if own[place].1 == ResourceUse::default() {
            own.remove(place);
        }
        if own.is_empty() {
            self.0.remove(&payer.user);
        }
    }

    pub(crate) fn of_user(&self, user: &str) -> impl Iterator<Item = &(AssociationKey, ResourceUse)> {
        self.0.get(user).into_iter().flat_map(|own| own.iter())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &(AssociationKey, ResourceUse)> {
        self.0.values().flat_map(|own| own.iter())
    }
}
