//! Works out waiting jobs' priorities, and keeps the queue's classes in their order.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_model::{Factors, FairShare, Job, JobPriority, PendingReason, PriorityPolicy, Timestamp};

use crate::cluster::accounts::fair_share::ByMember;
use crate::cluster::{Cluster, WORK_PER_ROUND};
use crate::index::queue::{QueueKey, Rank};

/// What priorities are measured against. It is made afresh now and then, and all classes are then ranked again.
#[derive(Default)]
pub(crate) struct PriorityScales {
    at: Timestamp,
    /// Each user's fair share, and the priority of their association.
    members: ByMember<(f64, u32)>,
    top_qos: u32,
    top_association: u32,
    top_partition: u32,
    cpus: u32,
}

impl Cluster {
    /// Ranks every class again, at most once a second, and less often when there is more to do.
    pub(crate) fn rank_afresh_if_due(&mut self) {
        let work = self.scheduler.queue.classes() + self.account_tree.users.len();
        if self.scheduler.queue.classes() > 0
            && self.now.since(self.scheduler.scales.at).as_millis() as usize >= work.max(1000)
        {
            self.rank_afresh();
        }
        self.scheduler.queue.drop_stale_ranks(WORK_PER_ROUND);
        self.rank_classes();
    }

    pub(crate) fn rank_afresh(&mut self) {
        let account_tree = &self.account_tree;
        let mut members = ByMember::default();
        for FairShare {
            user, account, factor, ..
        } in account_tree
            .lists_users()
            .then(|| self.fair_shares())
            .into_iter()
            .flatten()
        {
            let priority = account_tree.terms(user.as_deref(), &account).priority().unwrap_or(0);
            if let Some(user) = user {
                members
                    .entry(user.into())
                    .or_default()
                    .insert(account.into(), (factor, priority));
            }
        }
        self.scheduler.scales = Arc::new(PriorityScales {
            at: self.now,
            members,
            top_qos: account_tree.qos.values().map(|qos| qos.priority).max().unwrap_or(0),
            top_association: account_tree
                .associations()
                .filter_map(|(.., association)| association.priority)
                .max()
                .unwrap_or(0),
            top_partition: self
                .nodes
                .partitions
                .iter()
                .map(|partition| partition.view.priority)
                .max()
                .unwrap_or(0),
            cpus: self
                .nodes
                .all
                .iter()
                .fold(0, |sum, node| sum.saturating_add(node.hardware.cpus())),
        });
        self.scheduler.queue.outdate_ranks();
    }

    /// Gives a rank to each class that has none, and returns the best of those.
    pub(crate) fn rank_classes(&mut self) -> Option<Rank> {
        let mut best: Option<Rank> = None;
        while let Some((class, first)) = self.scheduler.queue.pop_unranked() {
            let job = &self.jobs[&first];
            let rank = Rank {
                is_recovering: Reverse(job.recovery().is_some()),
                is_preempting: Reverse(job.blocked == Some(PendingReason::Preempting)),
                has_reservation: Reverse(job.request.reservation.is_some()),
                tier: Reverse(
                    self.partitions_of(&job.request)
                        .map(|partition| partition.view.tier)
                        .max()
                        .unwrap_or(0),
                ),
                priority: Reverse(self.priority_at(job, self.scheduler.scales.at).total),
                key: QueueKey::of(job),
            };
            self.scheduler.queue.set_rank(class, rank);
            best = Some(best.map_or(rank, |best| best.min(rank)));
        }
        best
    }

    pub fn priority(&self, job: &Job) -> JobPriority {
        self.priority_at(job, self.now)
    }

    fn priority_at(&self, job: &Job, now: Timestamp) -> JobPriority {
        let config = &self.config.priority;
        let scales = &self.scheduler.scales;
        let request = &job.request;
        let user = job.owner.user.as_str();
        let account = request.account.as_deref().unwrap_or_default();
        let part = |value: u32, top: u32| (f64::from(value) / f64::from(top.max(1))).min(1.0);
        let waited = now.since(job.accrues_from().unwrap_or(now)).as_secs() * u64::from(job.dependency.is_none());
        let partition = self
            .partitions_of(request)
            .map(|partition| partition.view.priority)
            .max();
        let listed = scales
            .members
            .get(user)
            .and_then(|by_account| by_account.get(account))
            .copied();
        let (fair_share, association) = listed.unwrap_or_else(|| {
            (
                1.0,
                self.account_tree.terms(Some(user), account).priority().unwrap_or(0),
            )
        });
        let factors = Factors {
            age: config
                .max_age
                .0
                .seconds()
                .map_or(0.0, |most| (waited as f64 / most as f64).min(1.0)),
            association: part(association, scales.top_association),
            fair_share,
            size: part(request.shape.least_cpus(), scales.cpus),
            partition: part(partition.unwrap_or(0), scales.top_partition),
            qos: part(self.qos_of(request).map_or(0, |qos| qos.priority), scales.top_qos),
        };
        let weighted = factors.each().into_iter().zip(config.weights.each());
        let usual = weighted
            .map(|(factor, weight)| (factor * f64::from(weight)) as i64)
            .sum::<i64>()
            - i64::from(request.nice);
        let total = match request.priority {
            Some(set) => set.into(),
            None if config.policy == PriorityPolicy::Responsive => self.responsive_priority(job, usual, waited),
            None => usual,
        };
        JobPriority {
            factors,
            by_policy: total - usual,
            total,
        }
    }
}
