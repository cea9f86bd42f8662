//! Finds the limit that one more job would go over.

use muster_model::{
    Decimal, EffectiveLimits, Identity, JobRequest, LimitHolder, LimitScope, LimitViolation, Qos, QosFlag, Refusal,
    ResourceVector, Spender, TimeLimit, Tres,
};

use super::rules::Rule;
use crate::cluster::Cluster;
use crate::index::costs::MINUTES_IF_UNLIMITED;
use crate::index::usage::{AssociationKey, ResourceUse, Tally};
use crate::nodes::partition::Partition;

/// Whether only one user's jobs count against it.
pub(crate) fn is_own_limit(violation: &LimitViolation) -> bool {
    matches!(
        (&violation.holder, violation.scope.reach()),
        (_, LimitScope::Job | LimitScope::User) | (LimitHolder::Member(_), _)
    )
}

/// What a demand counts for against a limit. `factor` is its usage factor.
fn asked(scope: LimitScope, measure: &Tres, demand: &ResourceUse, factor: f64) -> u64 {
    let amount = demand.amount(measure);
    let minutes = match demand.amount(&Tres::Minutes) {
        unlimited if unlimited >= u32::MAX.into() => MINUTES_IF_UNLIMITED,
        minutes => minutes,
    };
    match scope {
        LimitScope::Node => amount.div_ceil(demand.amount(&Tres::Nodes).max(1)),
        LimitScope::JobMinutes => amount.saturating_mul(minutes),
        _ if scope.is_timed() => (amount as f64 * minutes as f64 * factor).ceil() as u64,
        _ => amount,
    }
}

impl Cluster {
    /// A limit that the demand would go over, and what other jobs count for against it. One that it goes over all by
    /// itself comes first, since no waiting cures that. The demand is worked out only if there are limits.
    pub(crate) fn violation(
        &self,
        key: &AssociationKey,
        demand: impl FnOnce() -> ResourceUse,
    ) -> Option<(Box<LimitViolation>, u64)> {
        self.violation_beside(key, demand, &ResourceUse::default())
    }

    /// As `violation`, where other jobs of the association that have yet to start will count for `reserved`.
    pub(crate) fn violation_beside(
        &self,
        key: &AssociationKey,
        demand: impl FnOnce() -> ResourceUse,
        reserved: &ResourceUse,
    ) -> Option<(Box<LimitViolation>, u64)> {
        let rules = Some(self.rules(key)).filter(|rules| !rules.is_empty())?;
        let demand = demand();
        let violations = rules
            .iter()
            .filter_map(|rule| self.violation_of(rule, key, &demand, reserved));
        violations.min_by_key(|(violation, _)| !violation.is_lasting())
    }

    fn violation_of(
        &self,
        rule: &Rule,
        key: &AssociationKey,
        demand: &ResourceUse,
        reserved: &ResourceUse,
    ) -> Option<(Box<LimitViolation>, u64)> {
        let &Rule {
            holder,
            scope,
            measure,
            most,
        } = rule;
        let factor = if scope.is_timed() {
            self.factor_to_start(key)
        } else {
            1.0
        };
        let own = asked(scope, measure, demand, factor);
        let broken = |held| {
            let violation = LimitViolation {
                holder: holder.named(),
                scope,
                measure: measure.clone(),
                most,
                asked: own,
            };
            (Box::new(violation), held)
        };
        if scope == LimitScope::JobLeast {
            // A whole node's memory is not known until the node is.
            let is_known = demand.amount(&Tres::Jobs) > 0 && (own > 0 || *measure != Tres::MemoryMb);
            return (is_known && own < most).then(|| broken(0));
        }
        if own == 0 {
            return None;
        }
        let Some(tally) = self.tally(key, holder, scope) else {
            return (own > most).then(|| broken(0));
        };
        let none = ResourceUse::default();
        let others = self.usage.total(&tally).unwrap_or(&none);
        let (held, together) = if *measure == Tres::Nodes && !scope.is_timed() {
            let held = others.nodes().len() + reserved.nodes().filter(|&node| !others.is_on(node)).count();
            let new = demand
                .nodes()
                .filter(|&node| !others.is_on(node) && !reserved.is_on(node));
            (held as u64, own.max((held + new.count()) as u64))
        } else {
            let held = if scope.is_timed() {
                self.minutes_taken(&tally, scope, measure)
            } else {
                others.amount(measure)
            };
            let held = held.saturating_add(asked(scope, measure, reserved, factor));
            (held, held.saturating_add(own))
        };
        (together > most).then(|| broken(held))
    }

    /// The whole minutes that count against a budget, or against a limit on what running jobs may still use.
    fn minutes_taken(&self, tally: &Tally, scope: LimitScope, measure: &Tres) -> u64 {
        let cost = self
            .usage
            .costs(tally)
            .map(|costs| costs.at(measure, self.now))
            .unwrap_or_default();
        let used = match tally {
            Tally::Of(spender) if scope == LimitScope::Budget => self.seconds_used(spender, measure, cost),
            _ => 0.0,
        };
        ((used + cost.to_come) / 60.0) as u64
    }

    /// As in Slurm, a job need not be able to afford a factor above 1 unless its QOS says so.
    fn factor_to_start(&self, key: &AssociationKey) -> f64 {
        let Some(qos) = self.account_tree.qos.get(&*key.qos) else {
            return 1.0;
        };
        let factor = qos.usage_factor.map_or(1.0, Decimal::get);
        if qos.flags.contains(&QosFlag::SafeFactor) {
            factor
        } else {
            factor.min(1.0)
        }
    }

    /// Adds what the job is billed, if it has these resources.
    pub(crate) fn priced(
        &self,
        limits: EffectiveLimits,
        qos: &str,
        resources: impl FnOnce() -> ResourceVector,
    ) -> EffectiveLimits {
        let partition = self.nodes.partition(&limits.partition);
        let weights = partition.and_then(|partition| partition.view.rules.billing.as_ref());
        let billing = weights.map(|weights| weights.price(&resources(), self.config.usage.billing));
        EffectiveLimits {
            billing: billing.map(|billing| u32::try_from(billing).unwrap_or(u32::MAX)),
            usage_factor: self
                .account_tree
                .qos
                .get(qos)
                .and_then(|qos| qos.usage_factor)
                .map(Box::new),
            ..limits
        }
    }

    /// What a partition makes of a request, billed for the least that it could start with.
    pub(crate) fn limits_in(&self, partition: &Partition, request: &JobRequest) -> EffectiveLimits {
        let limits = partition.limits(&request.shape, request.time_limit);
        let memory = limits.memory;
        let limits = EffectiveLimits {
            shows_gpu_types: !self.config.hide_gpu_types && request.shape.gpus.is_some(),
            expected_nodes: partition.expected_nodes(&request.shape),
            ..limits
        };
        self.priced(limits, request.qos(), || {
            request.shape.least_resources(memory).collect()
        })
    }

    /// A limit that the job would go over on any of the partition's nodes.
    pub(crate) fn violation_in(
        &self,
        partition: &Partition,
        owner: &Identity,
        request: &JobRequest,
    ) -> Option<Box<LimitViolation>> {
        let key = AssociationKey::of(owner, request).in_partition(&partition.view.name);
        let least = || ResourceUse::default().with_request(&request.shape, &self.limits_in(partition, request));
        Some(self.violation(&key, least)?.0)
    }

    /// A limit that keeps a job from ever starting, until one of them is changed.
    pub(crate) fn lasting_violation(&self, owner: &Identity, request: &JobRequest) -> Option<Box<LimitViolation>> {
        let lasting = |partition| {
            self.violation_in(partition, owner, request)
                .filter(|violation| violation.is_lasting())
        };
        let in_each: Option<Vec<_>> = self.partitions_of(request).map(lasting).collect();
        in_each?.into_iter().next()
    }

    /// The longest that the limits on a job let this one be.
    pub(crate) fn longest_time(&self, key: &AssociationKey, least: &ResourceUse) -> Option<TimeLimit> {
        let minutes = |rule: Rule| match (rule.scope, rule.measure) {
            (LimitScope::Job, Tres::Minutes) => Some(rule.most),
            (LimitScope::JobMinutes, measure) => rule
                .most
                .checked_div(least.amount(measure))
                .filter(|&minutes| minutes > 0),
            _ => None,
        };
        let shortest = self.rules(key).into_iter().filter_map(minutes).min()?;
        Some(TimeLimit::Minutes(u32::try_from(shortest).ok()?))
    }

    /// Whether a job that could never start within its limits is refused.
    pub(crate) fn refuses_over_limit(&self, key: &AssociationKey) -> bool {
        self.qos_in_force(key).any(|(_, qos): (_, &Qos)| qos.refuses_over_limit)
    }

    pub(crate) fn check_submissions(&self, key: &AssociationKey, more: u32) -> Result<(), Refusal> {
        self.violation(key, || ResourceUse::only(Tres::Submissions, more))
            .map_or(Ok(()), |(violation, held)| Err(Refusal::OverLimit(violation, held)))
    }

    /// Whether time alone will make room under a limit, with no job's ending.
    pub(crate) fn eases_with_time(&self, violation: &LimitViolation) -> bool {
        let fades = match &violation.holder {
            LimitHolder::Qos(name) => self.fades(&Spender::Qos(name.into())),
            _ => self.fades(&Spender::Account("".into())),
        };
        violation.scope.is_timed() && !violation.is_lasting() && (violation.scope != LimitScope::Budget || fades)
    }
}
