//! Finds the limit that one more job would go over.

use std::collections::BTreeSet;

use muster_model::{
    EffectiveLimits, Identity, JobRequest, LimitHolder, LimitScope, LimitViolation, Refusal, TimeLimit, Tres,
};

use crate::cluster::Cluster;
use crate::index::usage::{AssociationKey, ResourceUse};

/// Whether only one user's jobs count against it.
pub(crate) fn is_own_limit(violation: &LimitViolation) -> bool {
    matches!(
        (&violation.holder, violation.scope),
        (_, LimitScope::Job | LimitScope::User) | (LimitHolder::Member(_), _)
    )
}

/// One limit, as it applies to an association.
struct Rule<'a> {
    holder: (fn(String) -> LimitHolder, &'a str),
    scope: LimitScope,
    measure: &'a Tres,
    most: u64,
}

impl Cluster {
    /// A quality of service's limit on a job or a user takes the place of the association's.
    fn rules<'a>(&'a self, association_key: &'a AssociationKey) -> Vec<Rule<'a>> {
        let own = self
            .account_tree
            .membership(&association_key.user, &association_key.account);
        let qos = self
            .account_tree
            .qos
            .get(&*association_key.qos)
            .map(|qos| (LimitHolder::Qos as fn(_) -> _, &*association_key.qos, &qos.limits));
        let member = own.map(|membership| (LimitHolder::Member as _, &*association_key.account, &membership.limits));
        let accounts = self
            .account_tree
            .ancestry(&association_key.account)
            .filter(|_| own.is_some());
        let accounts =
            accounts.map(|(name, account)| (LimitHolder::Account as _, name.as_str(), &account.association.limits));
        let mut rules: Vec<Rule> = Vec::new();
        for (kind, name, limits) in qos.into_iter().chain(member).chain(accounts) {
            for (&(scope, ref measure), &most) in limits {
                if scope == LimitScope::Group
                    || rules
                        .iter()
                        .all(|nearer| (nearer.scope, nearer.measure) != (scope, measure))
                {
                    rules.push(Rule {
                        holder: (kind, name),
                        scope,
                        measure,
                        most,
                    });
                }
            }
        }
        rules
    }

    /// The other jobs that count against a limit together with one of this association's.
    fn sharing<'a>(
        &'a self,
        association_key: &'a AssociationKey,
        holder: &LimitHolder,
        scope: LimitScope,
    ) -> Vec<&'a ResourceUse> {
        let of_user = self.usage.of_user(&association_key.user);
        let all = self.usage.all();
        let counted: &mut dyn Iterator<Item = _> = match (holder, scope) {
            (_, LimitScope::Job) => return Vec::new(),
            (LimitHolder::Qos(qos), LimitScope::User) => &mut of_user.filter(move |(other, _)| other.qos == qos),
            (LimitHolder::Qos(qos), _) => &mut all.filter(move |(other, _)| {
                other.qos == qos && (scope == LimitScope::Group || other.account == association_key.account)
            }),
            (LimitHolder::Account(top), LimitScope::Group) => {
                &mut all.filter(move |(other, _)| self.account_tree.is_within(&other.account, top))
            }
            _ => &mut of_user.filter(|(other, _)| other.account == association_key.account),
        };
        counted.map(|(_, demand)| demand).collect()
    }

    /// A limit that the demand would go over, and what other jobs count for against it. One that it goes over all by
    /// itself comes first, since no waiting cures that. The demand is worked out only if there are limits.
    pub(crate) fn violation(
        &self,
        association_key: &AssociationKey,
        demand: impl FnOnce() -> ResourceUse,
    ) -> Option<(Box<LimitViolation>, u64)> {
        self.violation_beside(association_key, demand, None)
    }

    /// As `violation`, where other jobs of the association that have yet to start will count for `reserved`.
    pub(crate) fn violation_beside(
        &self,
        association_key: &AssociationKey,
        demand: impl FnOnce() -> ResourceUse,
        reserved: Option<&ResourceUse>,
    ) -> Option<(Box<LimitViolation>, u64)> {
        let rules = Some(self.rules(association_key)).filter(|rules| !rules.is_empty())?;
        let demand = demand();
        let violation = |Rule {
                             holder: (kind, name),
                             scope,
                             measure,
                             most,
                         }: Rule| {
            let holder = kind(name.into());
            let asked = Some(demand.amount(measure)).filter(|&asked| asked > 0)?;
            let mut others = self.sharing(association_key, &holder, scope);
            others.extend(reserved.filter(|_| scope != LimitScope::Job));
            let (held, together) = if *measure == Tres::Nodes {
                let held: BTreeSet<_> = others.iter().flat_map(|other| other.nodes()).collect();
                let new = demand.nodes().filter(|node| !held.contains(node)).count();
                (held.len() as u64, asked.max((held.len() + new) as u64))
            } else {
                let held = others
                    .iter()
                    .fold(0u64, |sum, other| sum.saturating_add(other.amount(measure)));
                (held, held.saturating_add(asked))
            };
            (together > most).then(|| {
                (
                    Box::new(LimitViolation {
                        holder,
                        scope,
                        measure: measure.clone(),
                        most,
                        asked,
                    }),
                    held,
                )
            })
        };
        rules
            .into_iter()
            .filter_map(violation)
            .min_by_key(|(violation, _)| violation.asked <= violation.most)
    }

    /// A limit that keeps a job from ever starting, until one of them is changed.
    pub(crate) fn lasting_violation(
        &self,
        owner: &Identity,
        request: &JobRequest,
        limits: &EffectiveLimits,
    ) -> Option<Box<LimitViolation>> {
        let least = || ResourceUse::default().with_request(&request.shape, limits);
        self.violation(&AssociationKey::of(owner, request), least)
            .map(|(violation, _)| violation)
            .filter(|violation| violation.asked > violation.most)
    }

    pub(crate) fn longest_time(&self, association_key: &AssociationKey) -> Option<TimeLimit> {
        let rule = self
            .rules(association_key)
            .into_iter()
            .find(|rule| *rule.measure == Tres::Minutes)?;
        Some(TimeLimit::Minutes(u32::try_from(rule.most).ok()?))
    }

    pub(crate) fn check_submissions(&self, association_key: &AssociationKey, more: u32) -> Result<(), Refusal> {
        self.violation(association_key, || ResourceUse::submissions(more))
            .map_or(Ok(()), |(violation, held)| Err(Refusal::OverLimit(violation, held)))
    }
}
