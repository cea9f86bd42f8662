//! Which limits apply to a job, and which jobs count against each.

use muster_model::{Accrual, Job, LimitHolder, LimitScope, Limits, Qos, QosFlag, Spender, Terms, Tres};

use crate::cluster::Cluster;
use crate::index::usage::{AssociationKey, Tally};
use crate::index::{Direction, IndexScope};

/// A [`LimitHolder`] that borrows its name.
#[derive(Clone, Copy)]
pub(crate) enum Holder<'a> {
    Qos(&'a str),
    Account(&'a str),
    Member(&'a str),
}

impl Holder<'_> {
    pub(crate) fn named(self) -> LimitHolder {
        match self {
            Self::Qos(name) => LimitHolder::Qos(name.into()),
            Self::Account(name) => LimitHolder::Account(name.into()),
            Self::Member(name) => LimitHolder::Member(name.into()),
        }
    }
}

/// One limit, as it applies to an association.
pub(crate) struct Rule<'a> {
    pub holder: Holder<'a>,
    pub scope: LimitScope,
    pub measure: &'a Tres,
    pub most: u64,
}

/// The kinds of limit that the account tree has anywhere. What it has none of costs a job nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct LimitKinds {
    pub any: bool,
    pub timed: bool,
    pub on_accrual: bool,
}

impl Cluster {
    pub(crate) fn terms<'a>(&'a self, key: &'a AssociationKey) -> Terms<'a> {
        self.account_tree
            .terms(Some(&key.user), &key.account)
            .in_partition(&key.partition)
    }

    /// The partition's QOS and the job's own, with the one that has the last word first.
    pub(crate) fn qos_in_force<'a>(
        &'a self,
        key: &AssociationKey,
    ) -> impl Iterator<Item = (&'a String, &'a Qos)> + use<'a> {
        let all = &self.account_tree.qos;
        let own = all.get_key_value(&*key.qos);
        let of_partition = self
            .nodes
            .partition(&key.partition)
            .and_then(|partition| partition.view.rules.qos.as_ref());
        let of_partition = of_partition
            .filter(|name| **name != key.qos)
            .and_then(|name| all.get_key_value(name));
        let is_own_first = own.is_some_and(|(_, qos)| qos.flags.contains(&QosFlag::OverPartition));
        if is_own_first {
            [own, of_partition]
        } else {
            [of_partition, own]
        }
        .into_iter()
        .flatten()
    }

    /// The nearest first.
    fn holders<'a>(&'a self, key: &'a AssociationKey) -> impl Iterator<Item = (Holder<'a>, &'a Limits)> {
        let member = self.terms(key).member;
        let qos = self
            .qos_in_force(key)
            .map(|(name, qos)| (Holder::Qos(name), &qos.limits));
        let accounts = self
            .account_tree
            .ancestry(&key.account)
            .filter(move |_| member.is_some());
        qos.chain(member.map(|own| (Holder::Member(&key.account), &own.limits)))
            .chain(accounts.map(|(name, account)| (Holder::Account(name), &account.association.limits)))
    }

    /// A limit takes the place of the same one further off, except that an association's on its whole group always holds.
    pub(crate) fn rules<'a>(&'a self, key: &'a AssociationKey) -> Vec<Rule<'a>> {
        let mut rules: Vec<Rule> = Vec::new();
        if !self.limit_kinds.any {
            return rules;
        }
        for (holder, limits) in self.holders(key) {
            for (&(scope, ref measure), &most) in limits {
                let always_holds = scope.is_on_group() && !matches!(holder, Holder::Qos(_));
                if always_holds
                    || rules
                        .iter()
                        .all(|nearer| (nearer.scope, nearer.measure) != (scope, measure))
                {
                    rules.push(Rule {
                        holder,
                        scope,
                        measure,
                        most,
                    });
                }
            }
        }
        rules
    }

    /// The jobs that count against a limit together with one of this association's. None if it stands alone.
    pub(crate) fn tally(&self, key: &AssociationKey, holder: Holder, scope: LimitScope) -> Option<Tally> {
        Some(match (holder, scope.reach()) {
            (_, LimitScope::Job) => return None,
            (Holder::Qos(qos), LimitScope::User) => Tally::QosUser {
                qos: qos.into(),
                user: key.user.clone(),
            },
            (Holder::Qos(qos), LimitScope::Account) => Tally::QosAccount {
                qos: qos.into(),
                account: key.account.clone(),
            },
            (Holder::Qos(qos), _) => Tally::Of(Spender::Qos(qos.into())),
            (Holder::Account(account), LimitScope::Group) => Tally::Of(Spender::Account(account.into())),
            (Holder::Account(_) | Holder::Member(_), _) => Tally::Of(self.member(key)),
        })
    }

    pub(crate) fn member(&self, key: &AssociationKey) -> Spender {
        let usual = self.account_tree.membership(&key.user, &key.account);
        let has_own = usual.is_some_and(|usual| usual.partitions.contains_key(&*key.partition));
        Spender::Member {
            user: key.user.clone(),
            account: key.account.clone(),
            partition: if has_own { key.partition.clone() } else { "".into() },
        }
    }

    /// Those that an association's jobs count in, even where a nearer limit has taken the place of the tally's own.
    fn tallies(&self, key: &AssociationKey) -> Vec<Tally> {
        let mut tallies = Vec::new();
        if !self.limit_kinds.any {
            return tallies;
        }
        for (holder, limits) in self.holders(key) {
            for tally in limits.keys().filter_map(|&(scope, _)| self.tally(key, holder, scope)) {
                if !tallies.contains(&tally) {
                    tallies.push(tally);
                }
            }
        }
        tallies
    }

    /// Counts a live job towards its limits, or out of them.
    pub(crate) fn count_use(&mut self, job: &Job, depth: IndexScope, direction: Direction) {
        if depth >= IndexScope::Tasks {
            self.count_queued(job, Tres::Submissions, job.count(), direction);
        }
        if job.is_pending() && matches!(job.accrual, Accrual::Since(_)) {
            self.count_queued(job, Tres::Accruing, 1, direction);
            self.offer_accrual(job);
        }
        if job.run.is_none() || (depth < IndexScope::Holdings && !self.limit_kinds.timed) {
            return;
        }
        let key = AssociationKey::of_running(job);
        let tallies = self.tallies(&key);
        if depth >= IndexScope::Holdings {
            self.usage
                .change(&key, &tallies, |used| used.count_holdings(job, &self.nodes, direction));
        }
        if self.limit_kinds.timed {
            self.usage.count_costs(job, &tallies, direction);
        }
    }

    pub(crate) fn count_queued(&mut self, job: &Job, measure: Tres, count: u32, direction: Direction) {
        let key = AssociationKey::of(&job.owner, &job.request);
        let tallies = self.tallies(&key);
        self.usage.change(&key, &tallies, |used| {
            used.count([(measure.clone(), count.into())], direction)
        });
    }

    /// Call when the limits, or whom they are on, have changed.
    pub(crate) fn tally_afresh(&mut self) {
        let tree = &self.account_tree;
        let associations = tree
            .associations()
            .flat_map(|(.., association)| association.with_partitions());
        let all = associations
            .map(|association| &association.limits)
            .chain(tree.qos.values().map(|qos| &qos.limits));
        self.limit_kinds = LimitKinds::default();
        for (scope, measure) in all.flat_map(Limits::keys) {
            self.limit_kinds.any = true;
            self.limit_kinds.timed |= scope.is_timed();
            self.limit_kinds.on_accrual |= *measure == Tres::Accruing;
        }
        self.usage = self.usage.retallied(|key| self.tallies(key));
        self.accrual_lines.clear();
        if self.limit_kinds.timed {
            for id in self.running_jobs() {
                let job = &self.jobs[&id];
                let tallies = self.tallies(&AssociationKey::of_running(job));
                self.usage.count_costs(job, &tallies, Direction::Add);
            }
        }
    }
}
