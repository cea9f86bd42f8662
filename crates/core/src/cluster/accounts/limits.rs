//! Finds the limit that one more job would go over.

use std::collections::BTreeSet;

use muster_model::*;

use crate::cluster::Cluster;
use crate::index::usage::{AssociationKey, ResourceUse};

/// Whether only one user's jobs count against it.
pub(crate) fn is_own_limit(breach: &LimitViolation) -> bool {
    matches!((&breach.holder, breach.scope), (_, LimitScope::Job | LimitScope::User) | (LimitHolder::Member(_), _))
}

/// One limit, as it applies to a payer.
struct Rule<'a> {
    holder: (fn(String) -> LimitHolder, &'a str),
    scope: LimitScope,
    measure: &'a Tres,
    most: u64,
}

impl Cluster {
    /// A quality of service's limit on a job or a user takes the place of the association's.
    fn rules<'a>(&'a self, payer: &'a AssociationKey) -> Vec<Rule<'a>> {
        let own = self.directory.membership(&payer.user, &payer.account);
        let qos =
            self.directory.qos.get(&*payer.qos).map(|qos| (LimitHolder::Qos as fn(_) -> _, &*payer.qos, &qos.limits));
        let member = own.map(|own| (LimitHolder::Member as _, &*payer.account, &own.limits));
        let accounts = self.directory.ancestry(&payer.account).filter(|_| own.is_some());
        let accounts =
            accounts.map(|(name, account)| (LimitHolder::Account as _, name.as_str(), &account.association.limits));
        let mut rules: Vec<Rule> = Vec::new();
        for (kind, name, limits) in qos.into_iter().chain(member).chain(accounts) {
            for (&(scope, ref measure), &most) in limits {
                if scope == LimitScope::Group
                    || rules.iter().all(|nearer| (nearer.scope, nearer.measure) != (scope, measure))
                {
                    rules.push(Rule { holder: (kind, name), scope, measure, most });
                }
            }
        }
        rules
    }

    /// The other jobs that count against a limit together with one of this payer's.
    fn sharing<'a>(
        &'a self,
        payer: &'a AssociationKey,
        holder: &LimitHolder,
        scope: LimitScope,
    ) -> Vec<&'a ResourceUse> {
        let own = self.tallies.of_user(&payer.user);
        let all = self.tallies.all();
        let counted: &mut dyn Iterator<Item = _> = match (holder, scope) {
            (_, LimitScope::Job) => return Vec::new(),
            (LimitHolder::Qos(qos), LimitScope::User) => &mut own.filter(move |(other, _)| other.qos == qos),
            (LimitHolder::Qos(qos), _) => &mut all.filter(move |(other, _)| {
                other.qos == qos && (scope == LimitScope::Group || other.account == payer.account)
            }),
            (LimitHolder::Account(top), LimitScope::Group) => {
                &mut all.filter(move |(other, _)| self.directory.is_within(&other.account, top))
            }
            _ => &mut own.filter(|(other, _)| other.account == payer.account),
        };
        counted.map(|(_, demand)| demand).collect()
    }

    /// A limit that the demand would go over, and what other jobs count for against it. One that it goes over all by
    /// itself comes first, since no waiting cures that. The demand is worked out only if there are limits.
    pub(crate) fn breach(
        &self,
        payer: &AssociationKey,
        demand: impl FnOnce() -> ResourceUse,
    ) -> Option<(Box<LimitViolation>, u64)> {
        self.breach_beside(payer, demand, None)
    }

    /// Likewise, if other jobs of the payer's that have yet to start will count for `promised`.
    pub(crate) fn breach_beside(
        &self,
        payer: &AssociationKey,
        demand: impl FnOnce() -> ResourceUse,
        promised: Option<&ResourceUse>,
    ) -> Option<(Box<LimitViolation>, u64)> {
        let rules = Some(self.rules(payer)).filter(|rules| !rules.is_empty())?;
        let demand = demand();
        let breach = |Rule { holder: (kind, name), scope, measure, most }: Rule| {
            let (holder, asked) = (kind(name.into()), Some(demand.amount(measure)).filter(|&asked| asked > 0)?);
            let mut others = self.sharing(payer, &holder, scope);
            others.extend(promised.filter(|_| scope != LimitScope::Job));
            let (held, together) = if *measure == Tres::Nodes {
                let held: BTreeSet<_> = others.iter().flat_map(|other| other.nodes()).collect();
                let new = demand.nodes().filter(|node| !held.contains(node)).count();
                (held.len() as u64, asked.max((held.len() + new) as u64))
            } else {
                let held = others.iter().fold(0u64, |sum, other| sum.saturating_add(other.amount(measure)));
                (held, held.saturating_add(asked))
            };
            (together > most)
                .then(|| (Box::new(LimitViolation { holder, scope, measure: measure.clone(), most, asked }), held))
        };
        rules.into_iter().filter_map(breach).min_by_key(|(breach, _)| breach.asked <= breach.most)
    }

    /// A limit that keeps a job from ever starting, until one of them is changed.
    pub(crate) fn lasting_breach(
        &self,
        owner: &Identity,
        request: &JobRequest,
        terms: &EffectiveLimits,
    ) -> Option<Box<LimitViolation>> {
        let least = || ResourceUse::default().with_request(&request.shape, terms);
        self.breach(&AssociationKey::of(owner, request), least)
            .map(|(breach, _)| breach)
            .filter(|own| own.asked > own.most)
    }

    pub(crate) fn longest_time(&self, payer: &AssociationKey) -> Option<TimeLimit> {
        let rule = self.rules(payer).into_iter().find(|rule| *rule.measure == Tres::Minutes)?;
        Some(TimeLimit::Minutes(u32::try_from(rule.most).ok()?))
    }

    pub(crate) fn check_submissions(&self, payer: &AssociationKey, more: u32) -> Result<(), Refusal> {
        self.breach(payer, || ResourceUse::submissions(more))
            .map_or(Ok(()), |(breach, held)| Err(Refusal::OverLimit(breach, held)))
    }
}
