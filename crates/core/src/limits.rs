//! Keeps count of what each user's jobs hold, and finds the limit that one more would go over.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use muster_model::*;

use crate::Cluster;

/// Whose limits a job counts against.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Payer {
    pub user: String,
    /// Empty for none.
    pub account: String,
    pub qos: String,
}

impl Payer {
    pub(crate) fn of(owner: &Identity, request: &JobRequest) -> Self {
        Self {
            user: owner.user.clone(),
            account: request.account.clone().unwrap_or_default(),
            qos: request.qos().into(),
        }
    }
}

/// What some jobs count for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    amounts: BTreeMap<Measure, u64>,
    /// With how many jobs are on each, since a node that several share counts once.
    nodes: BTreeMap<String, u64>,
}

fn change<K: Ord + Clone>(counts: &mut BTreeMap<K, u64>, key: &K, by: u64, how: fn(u64, u64) -> u64) {
    match counts.get_mut(key).map(|count| (how(*count, by), count)) {
        Some((0, _)) => drop(counts.remove(key)),
        Some((changed, count)) => *count = changed,
        None => counts.extend(Some((key.clone(), how(0, by))).filter(|&(_, count)| count > 0)),
    }
}

impl Demand {
    pub(crate) fn submissions(count: u32) -> Self {
        Self::default().with([(Measure::Submissions, count.into())])
    }

    fn with(mut self, amounts: impl IntoIterator<Item = (Measure, u64)>) -> Self {
        amounts
            .into_iter()
            .for_each(|(measure, amount)| change(&mut self.amounts, &measure, amount, u64::saturating_add));
        self
    }

    /// Adds the least that a job could start with.
    pub(crate) fn with_request(self, shape: &Shape, terms: &Terms) -> Self {
        let (nodes, gpus) = (u64::from(shape.least_nodes()), u64::from(shape.least_gpus()));
        let kind = shape.gpus.as_ref().and_then(|wanted| wanted.gpus.kind.clone());
        self.with_shares(shape, terms, &[])
            .with([(Measure::Cpus, shape.least_cpus().into()), (Measure::Nodes, nodes), (Measure::Gpus(None), gpus)])
            .with([(Measure::MemoryMb, shape.least_memory_mb(terms.memory))])
            .with(kind.map(|kind| (Measure::Gpus(Some(kind)), gpus)))
            .with(
                shape.resources.iter().map(|(name, each)| (Measure::Counted(name.clone()), each.saturating_mul(nodes))),
            )
    }

    /// Adds what a job has, or is about to have.
    pub(crate) fn with_shares(mut self, shape: &Shape, terms: &Terms, shares: &[Share]) -> Self {
        shares.iter().for_each(|share| change(&mut self.nodes, &share.node, 1, u64::saturating_add));
        let minutes = terms.time_limit.seconds().map_or(u32::MAX.into(), |seconds| seconds as u64 / 60);
        // The components of a job run side by side.
        let longer = minutes.saturating_sub(self.amount(&Measure::Minutes));
        self.with([(Measure::Jobs, 1), (Measure::Minutes, longer)]).with(shape.holdings(shares))
    }

    pub(crate) fn amount(&self, measure: &Measure) -> u64 {
        self.amounts.get(measure).copied().unwrap_or(0)
    }
}

/// What each payer's live jobs count for, by user and then in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tallies(HashMap<String, Arc<Vec<(Payer, Demand)>>>);

impl Tallies {
    /// `how` adds the job, or takes it away.
    pub(crate) fn count_submissions(&mut self, job: &Job, how: fn(u64, u64) -> u64) {
        self.change(job, |tally| change(&mut tally.amounts, &Measure::Submissions, job.count().into(), how));
    }

    pub(crate) fn count_holdings(&mut self, job: &Job, how: fn(u64, u64) -> u64) {
        self.change(job, |tally| {
            let amounts = job.request.shape.holdings(job.shares()).chain([(Measure::Jobs, 1)]);
            amounts.for_each(|(measure, by)| change(&mut tally.amounts, &measure, by, how));
            job.shares().iter().for_each(|share| change(&mut tally.nodes, &share.node, 1, how));
        });
    }

    fn change(&mut self, Job { owner, request, .. }: &Job, change: impl FnOnce(&mut Demand)) {
        let own = Arc::make_mut(match self.0.get_mut(&owner.user) {
            Some(own) => own,
            None => self.0.entry(owner.user.clone()).or_default(),
        });
        let key = (request.account.as_deref().unwrap_or_default(), request.qos());
        let place = own.binary_search_by_key(&key, |(payer, _)| (&payer.account, &payer.qos)).unwrap_or_else(|place| {
            own.insert(place, (Payer::of(owner, request), Demand::default()));
            place
        });
        change(&mut own[place].1);
        if own[place].1.amounts.is_empty() {
            own.remove(place);
        }
        if own.is_empty() {
            self.0.remove(&owner.user);
        }
    }

    pub(crate) fn of_user(&self, user: &str) -> impl Iterator<Item = &(Payer, Demand)> {
        self.0.get(user).into_iter().flat_map(|own| own.iter())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &(Payer, Demand)> {
        self.0.values().flat_map(|own| own.iter())
    }
}

/// Whether only one user's jobs count against it.
pub(crate) fn is_own_limit(breach: &Breach) -> bool {
    matches!((&breach.holder, breach.scope), (_, Scope::Job | Scope::User) | (Holder::Member(_), _))
}

/// One limit, as it applies to a payer.
struct Rule<'a> {
    holder: (fn(String) -> Holder, &'a str),
    scope: Scope,
    measure: &'a Measure,
    most: u64,
}

impl Cluster {
    /// A quality of service's limit on a job or a user takes the place of the association's.
    fn rules<'a>(&'a self, payer: &'a Payer) -> Vec<Rule<'a>> {
        let own = self.directory.membership(&payer.user, &payer.account);
        let qos = self.directory.qos.get(&payer.qos).map(|qos| (Holder::Qos as fn(_) -> _, &*payer.qos, &qos.limits));
        let member = own.map(|own| (Holder::Member as _, &*payer.account, &own.limits));
        let accounts = self.directory.ancestry(&payer.account).filter(|_| own.is_some());
        let accounts =
            accounts.map(|(name, account)| (Holder::Account as _, name.as_str(), &account.association.limits));
        let mut rules: Vec<Rule> = Vec::new();
        for (kind, name, limits) in qos.into_iter().chain(member).chain(accounts) {
            for (&(scope, ref measure), &most) in limits {
                if scope == Scope::Group
                    || rules.iter().all(|nearer| (nearer.scope, nearer.measure) != (scope, measure))
                {
                    rules.push(Rule { holder: (kind, name), scope, measure, most });
                }
            }
        }
        rules
    }

    /// The other jobs that count against a limit together with one of this payer's.
    fn sharing<'a>(&'a self, payer: &'a Payer, holder: &Holder, scope: Scope) -> Vec<&'a Demand> {
        let own = self.tallies.of_user(&payer.user);
        let all = self.tallies.all();
        let counted: &mut dyn Iterator<Item = _> = match (holder, scope) {
            (_, Scope::Job) => return Vec::new(),
            (Holder::Qos(qos), Scope::User) => &mut own.filter(move |(other, _)| other.qos == *qos),
            (Holder::Qos(qos), _) => &mut all.filter(move |(other, _)| {
                other.qos == *qos && (scope == Scope::Group || other.account == payer.account)
            }),
            (Holder::Account(top), Scope::Group) => {
                &mut all.filter(move |(other, _)| self.directory.is_within(&other.account, top))
            }
            _ => &mut own.filter(|(other, _)| other.account == payer.account),
        };
        counted.map(|(_, demand)| demand).collect()
    }

    /// A limit that the demand would go over, and what other jobs count for against it. One that it goes over all by
    /// itself comes first, since no waiting cures that. The demand is worked out only if there are limits.
    pub(crate) fn breach(&self, payer: &Payer, demand: impl FnOnce() -> Demand) -> Option<(Box<Breach>, u64)> {
        let rules = Some(self.rules(payer)).filter(|rules| !rules.is_empty())?;
        let demand = demand();
        let breach = |Rule { holder: (kind, name), scope, measure, most }: Rule| {
            let (holder, asked) = (kind(name.into()), Some(demand.amount(measure)).filter(|&asked| asked > 0)?);
            let others = self.sharing(payer, &holder, scope);
            let (held, together) = if *measure == Measure::Nodes {
                let held: BTreeSet<_> = others.iter().flat_map(|other| other.nodes.keys()).collect();
                let new = demand.nodes.keys().filter(|node| !held.contains(node)).count();
                (held.len() as u64, asked.max((held.len() + new) as u64))
            } else {
                let held = others.iter().fold(0u64, |sum, other| sum.saturating_add(other.amount(measure)));
                (held, held.saturating_add(asked))
            };
            (together > most).then(|| (Box::new(Breach { holder, scope, measure: measure.clone(), most, asked }), held))
        };
        rules.into_iter().filter_map(breach).min_by_key(|(breach, _)| breach.asked <= breach.most)
    }

    /// A limit that keeps a job from ever starting, until one of them is changed.
    pub(crate) fn lasting_breach(&self, owner: &Identity, request: &JobRequest, terms: &Terms) -> Option<Box<Breach>> {
        let least = || Demand::default().with_request(&request.shape, terms);
        self.breach(&Payer::of(owner, request), least).map(|(breach, _)| breach).filter(|own| own.asked > own.most)
    }

    pub(crate) fn longest_time(&self, payer: &Payer) -> Option<TimeLimit> {
        let rule = self.rules(payer).into_iter().find(|rule| *rule.measure == Measure::Minutes)?;
        Some(TimeLimit::Minutes(u32::try_from(rule.most).ok()?))
    }

    pub(crate) fn check_submissions(&self, payer: &Payer, more: u32) -> Result<(), Refusal> {
        self.breach(payer, || Demand::submissions(more))
            .map_or(Ok(()), |(breach, held)| Err(Refusal::OverLimit(breach, held)))
    }
}
