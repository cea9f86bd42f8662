//! Who may submit to a partition.

use muster_model::{Barrier, Identity, JobRequest, Principal, QosFlag, Refusal, Waivers};

use crate::cluster::Cluster;
use crate::nodes::partition::Partition;

impl Cluster {
    /// Root passes every barrier.
    fn barrier(&self, partition: &Partition, owner: &Identity, request: &JobRequest) -> Option<Barrier> {
        let rules = &partition.view.rules;
        let account = request.account.as_deref().unwrap_or_default();
        let membership = self.account_tree.membership(&owner.user, account);
        let is_within = |top: &String| top == account || self.account_tree.is_within(account, top);
        if owner.uid == 0 {
            None
        } else if !rules.admits_account(is_within) || membership.is_some_and(|own| !own.admits_to(&partition.view.name))
        {
            Some(Barrier::Account(account.into()))
        } else {
            (!rules.admits_qos(request.qos())).then(|| Barrier::Qos(request.qos().into()))
        }
    }

    pub(crate) fn check_entry(
        &self,
        partition: &Partition,
        owner: &Identity,
        request: &JobRequest,
    ) -> Result<(), Refusal> {
        let name = || partition.view.name.clone();
        if let Some(barrier) = self.barrier(partition, owner, request) {
            let elsewhere = self.open_to(owner, request, &|_| true);
            return Err(Refusal::Barred {
                partition: name(),
                barrier,
                elsewhere,
            });
        }
        let shape = &request.shape;
        let most_nodes = shape
            .nodes
            .map(|nodes| nodes.max)
            .or(shape.tasks)
            .unwrap_or(shape.least_nodes());
        match partition
            .view
            .rules
            .min_nodes
            .filter(|&least| most_nodes < least && !shape.waivers.min_nodes)
        {
            Some(least) => Err(Refusal::TooFewNodes {
                partition: name(),
                least,
            }),
            None => Ok(()),
        }
    }

    /// The partitions that pass the test and would take the job, as far as they are for everyone to know of.
    pub(crate) fn open_to(
        &self,
        owner: &Identity,
        request: &JobRequest,
        test: &dyn Fn(&Partition) -> bool,
    ) -> Vec<String> {
        let is_open = |other: &&Partition| {
            other.is_listed_for(&[])
                && self.barrier(other, owner, request).is_none()
                && test(other)
                && self.unsatisfiable_in(other, request).is_none()
        };
        self.nodes
            .partitions
            .iter()
            .filter(is_open)
            .map(|other| other.view.name.clone())
            .collect()
    }

    /// Groups are known only while their member asks, so they are checked only then.
    pub(crate) fn check_groups(&self, caller: &Principal, request: &JobRequest) -> Result<(), Refusal> {
        let Some(groups) = caller.groups.as_ref().filter(|_| caller.identity.uid != 0) else {
            return Ok(());
        };
        match self
            .partitions_of(request)
            .find(|partition| !partition.view.rules.admits_groups(groups))
        {
            Some(partition) => Err(Refusal::Barred {
                partition: partition.view.name.clone(),
                barrier: Barrier::Groups(partition.view.rules.allow_groups.clone()),
                elsewhere: self.open_to(&caller.identity, request, &|_| true),
            }),
            None => Ok(()),
        }
    }

    /// Whether the server is to look up the groups of those who ask.
    pub fn asks_for_groups(&self) -> bool {
        self.nodes
            .partitions
            .iter()
            .any(|partition| !partition.view.rules.allow_groups.is_empty())
    }

    pub(crate) fn apply_qos_flags(&self, request: &mut JobRequest) -> Result<(), Refusal> {
        let has = |flag| self.qos_of(request).is_some_and(|qos| qos.flags.contains(&flag));
        if has(QosFlag::NeedsReservation) && request.reservation.is_none() {
            return Err(Refusal::NeedsReservation(request.qos().into()));
        }
        request.shape.waivers = Waivers {
            time: has(QosFlag::AnyTime),
            max_nodes: has(QosFlag::AnyMaxNodes),
            min_nodes: has(QosFlag::AnyMinNodes),
        };
        Ok(())
    }
}
