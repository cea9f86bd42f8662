//! Shows what has been used, and what is left of each budget.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    Budget, Figures, Job, LimitScope, Limits, PendingReason, Principal, Private, Spender, Tres, UsageRow,
};

use super::ledger::RECENT_SECONDS;
use crate::cluster::Cluster;
use crate::index::costs::Costs;
use crate::index::usage::{AssociationKey, ResourceUse, Tally};

const DAY_SECONDS: f64 = 86_400.0;

impl Cluster {
    fn figures(&self, spender: &Spender, measure: &Tres, costs: Option<&Costs>) -> Figures {
        let running = costs.map(|costs| costs.at(measure, self.now)).unwrap_or_default();
        let since = self
            .ledger
            .spendings
            .get(spender)
            .map_or(self.now, |spending| spending.since);
        let age = self
            .now
            .since(since)
            .as_secs_f64()
            .max(running.so_far / running.each_second.max(1.0));
        // The time that the recent use is spread over. A first busy hour is not taken for a whole day's rate.
        let span = (RECENT_SECONDS * -(-age / RECENT_SECONDS).exp_m1()).max(DAY_SECONDS);
        let recent = self.reading(spender, measure).recent + running.so_far.min(running.each_second * span);
        Figures {
            used: self.seconds_used(spender, measure, running) / 60.0,
            promised: running.to_come / 60.0,
            per_day: recent / span * DAY_SECONDS / 60.0,
            held: 0,
        }
    }

    fn budgets_of(&self, spender: &Spender, limits: &Limits) -> Vec<Budget> {
        let costs = self.usage.costs(&Tally::Of(spender.clone()));
        let budgets = limits.iter().filter(|((scope, _), _)| *scope == LimitScope::Budget);
        let budget = |((_, measure), &minutes): (&(LimitScope, Tres), &u64)| Budget {
            spender: spender.clone(),
            measure: measure.clone(),
            minutes,
            figures: self.figures(spender, measure, costs),
            next_reset: self.ledger.next_reset,
            fades: self.fades(spender),
        };
        budgets.map(budget).collect()
    }

    /// Where usage is private, only those that bind the reader, and those of the accounts that they coordinate.
    pub fn budgets(&self, reader: &Principal) -> Vec<Budget> {
        let tree = &self.account_tree;
        let mut budgets = Vec::new();
        for (user, account, association) in tree.associations() {
            let Some(user) = user else {
                budgets.extend(self.budgets_of(&Spender::Account(account.into()), &association.limits));
                continue;
            };
            let of_partitions = association.partitions.iter().map(|(name, own)| (name.as_str(), own));
            for (partition, own) in of_partitions.chain([("", association)]) {
                let member = Spender::Member {
                    user: user.into(),
                    account: account.into(),
                    partition: partition.into(),
                };
                budgets.extend(self.budgets_of(&member, &own.limits));
            }
        }
        for (name, qos) in &tree.qos {
            budgets.extend(self.budgets_of(&Spender::Qos(name.into()), &qos.limits));
        }
        budgets.retain(|budget| self.shows_usage(reader, &budget.spender) || self.binds(reader, &budget.spender));
        budgets
    }

    fn shows_usage(&self, reader: &Principal, spender: &Spender) -> bool {
        let is_theirs = match spender {
            Spender::Member { user, account, .. } => reader.sees_association(Some(user), account),
            Spender::Account(account) => reader.sees_association(None, account),
            Spender::Qos(_) => reader.sees_all(),
        };
        let is_of_user = matches!(spender, Spender::Member { .. });
        is_theirs || !(self.is_private(Private::Usage) || (is_of_user && self.is_private(Private::Users)))
    }

    fn binds(&self, reader: &Principal, spender: &Spender) -> bool {
        let (tree, user) = (&self.account_tree, reader.identity.user.as_str());
        let mut accounts = tree.users.get(user).into_iter().flat_map(|user| user.accounts.keys());
        let is_of_partition = |qos: &str| {
            self.nodes
                .partitions
                .iter()
                .any(|partition| partition.view.rules.qos.as_deref() == Some(qos))
        };
        match spender {
            Spender::Account(top) => accounts.any(|account| tree.is_within(account, top)),
            Spender::Qos(qos) => {
                !tree.lists_users()
                    || is_of_partition(qos)
                    || accounts.any(|account| tree.terms(Some(user), account).allows_qos(qos))
            }
            Spender::Member { .. } => false,
        }
    }

    /// The budget that keeps a waiting job from starting now, with the reason that the job would give.
    pub fn short_budget(&self, job: &Job) -> Option<(Budget, PendingReason)> {
        if !self.limit_kinds.timed || !job.is_pending() {
            return None;
        }
        let in_each = self
            .partitions_of(&job.request)
            .map(|partition| self.violation_in(partition, &job.owner, &job.request));
        let violation = in_each.collect::<Option<Vec<_>>>()?.into_iter().next()?;
        let key = AssociationKey::of(&job.owner, &job.request);
        let mut rules = self.rules(&key).into_iter();
        let rule =
            rules.find(|rule| (rule.holder.named(), rule.scope) == (violation.holder.clone(), violation.scope))?;
        let Some(Tally::Of(spender)) = self.tally(&key, rule.holder, rule.scope) else {
            return None;
        };
        let limit = Limits::from([((violation.scope, violation.measure.clone()), violation.most)]);
        Some((
            self.budgets_of(&spender, &limit).pop()?,
            PendingReason::Limit(violation),
        ))
    }

    /// Of every spender that has used or holds anything, and that the reader may see.
    pub fn usage_rows(&self, reader: &Principal) -> Vec<UsageRow> {
        let running = self.costs_of_running_jobs();
        let mut held = BTreeMap::from_iter(
            self.ledger
                .spendings
                .keys()
                .map(|spender| (spender.clone(), ResourceUse::default())),
        );
        for (key, used) in self.usage.all() {
            for spender in self.spenders(key) {
                held.entry(spender).or_default().add(used);
            }
        }
        held.retain(|spender, _| self.shows_usage(reader, spender));
        let row = |(spender, held): (Spender, ResourceUse)| {
            let held = BTreeMap::from_iter(held.amounts());
            let read = self
                .ledger
                .spendings
                .get(&spender)
                .into_iter()
                .flat_map(|spending| &spending.readings);
            let measures = BTreeSet::from_iter(read.map(|(measure, _)| measure).chain(held.keys()));
            let figures = measures.into_iter().map(|measure| {
                let figures = self.figures(&spender, measure, running.get(&spender));
                (
                    measure.clone(),
                    Figures {
                        held: held.get(measure).copied().unwrap_or(0),
                        ..figures
                    },
                )
            });
            UsageRow {
                figures: figures.collect(),
                spender,
            }
        };
        held.into_iter().map(row).collect()
    }
}
