//! Makes, changes and deletes reservations, and finds nodes for them.

use std::collections::BTreeSet;

use muster_model::{
    Audited, Job, JobId, Principal, Refusal, Reservation, ReservationChange, Role, Timestamp, hostlist,
};

use super::reservations::ReservedNodes;
use crate::cluster::Cluster;
use crate::nodes::node::NodeIndex;

fn invalid<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Invalid(why.into()))
}

fn sort_nodes(reservation: &mut Reservation) {
    let nodes = &mut reservation.nodes;
    nodes.sort_by(|a, b| hostlist::natural_order(a).cmp(&hostlist::natural_order(b)));
}

impl Cluster {
    /// Returns the reservation's name.
    pub fn change_reservation(&mut self, caller: &Principal, change: ReservationChange) -> Result<String, Refusal> {
        caller.must_be(Role::Operator, "change a reservation")?;
        let (name, old, new) = match change {
            ReservationChange::Create(mut new, count) => {
                if new.name.is_empty() {
                    let stem = new.accounts.first().or(new.users.first()).cloned().unwrap_or_default();
                    new.name = (1..)
                        .map(|number| format!("{stem}_{number}"))
                        .find(|name| self.booking(name).is_none())
                        .unwrap_or(stem);
                } else if self.booking(&new.name).is_some() {
                    return invalid(format!(
                        "Duplicate reservation name\nThere is already one called {}.",
                        new.name
                    ));
                }
                (new.name.clone(), None, Some(self.settle(new, count)?))
            }
            ReservationChange::Update(new, count) => (
                new.name.clone(),
                Some(self.known_reservation(&new.name)?.clone()),
                Some(self.settle(new, count)?),
            ),
            ReservationChange::Delete(name) => {
                let old = self.known_reservation(&name)?.clone();
                let uses_it = |job: &&std::sync::Arc<Job>| !job.has_ended() && job.reservation() == Some(&name);
                self.jobs
                    .values()
                    .find(uses_it)
                    .map_or(Ok(()), |job| Err(Refusal::ReservationInUse(job.id)))?;
                (name, Some(old), None)
            }
        };
        self.reservations.retain(|booking| booking.reservation.name != name);
        self.reservations.extend(new.clone().map(|new| self.book(new)));
        if new.as_ref().is_some_and(|new| new.is_magnetic) || old.as_ref().is_some_and(|old| old.is_magnetic) {
            self.review_everything();
        }
        self.audit(caller, Audited::Reservation(Box::new([old, new])));
        self.save_reservations();
        Ok(name)
    }

    /// Checks a reservation, and with a count keeps only so many of its nodes.
    fn settle(&self, mut new: Reservation, count: Option<u32>) -> Result<Reservation, Refusal> {
        let repeats = (new.repeats_after_days).map_or(Timestamp::NEVER, |days| {
            new.start.plus_seconds(i64::from(days) * 86_400)
        });
        if new.end <= new.start.max(self.now) || new.end > repeats {
            return invalid("a reservation must end in the future, after its start and before it repeats");
        }
        if new.nodes.is_empty() && new.licences.is_empty() {
            return invalid("a reservation needs nodes or licences; add Nodes=, NodeCnt=, CoreCnt= or Licenses=");
        }
        if new.users.is_empty() && new.accounts.is_empty() {
            return invalid("a reservation needs users; add Users= or Accounts=");
        }
        if new.lead_seconds.is_some() {
            if new.repeats_after_days.is_some() {
                return invalid("a reservation that floats cannot repeat; drop one of the flags");
            }
            let lead = new.start.since(self.now).as_millis().div_ceil(1000);
            new.lead_seconds = Some(lead.try_into().unwrap_or(u32::MAX));
        }
        new.admits_any_nodes |= new.nodes.is_empty();
        self.check_reserved_licences(&new)?;
        new.nodes = self.nodes_to_reserve(&new, count)?;
        sort_nodes(&mut new);
        if let Some(count) = count {
            new.nodes.truncate(count.max(1) as usize);
        }
        let kept = BTreeSet::from_iter(&new.nodes);
        new.cores.retain(|node, _| kept.contains(node));
        Ok(new)
    }

    fn nodes_to_reserve(&self, new: &Reservation, count: Option<u32>) -> Result<Vec<String>, Refusal> {
        let nodes = BTreeSet::from_iter(self.known_nodes(&new.nodes)?);
        let mut free = Vec::new();
        let mut refusal = None;
        for &node in nodes
            .iter()
            .filter(|&&node| count.is_none() || self.nodes.takes_jobs(node))
        {
            let name = self.nodes.all[node].name();
            match self.objection(new, node, new.cores.get(name).copied()) {
                None => free.push(name.to_owned()),
                objection => refusal = refusal.or(objection),
            }
        }
        if free.len() < count.map_or(nodes.len(), |count| count.max(1) as usize) {
            return Err(refusal.unwrap_or(Refusal::Invalid(format!("only {} node(s) can be reserved", free.len()))));
        }
        Ok(free)
    }

    fn check_reserved_licences(&self, new: &Reservation) -> Result<(), Refusal> {
        for (name, &asked) in &new.licences {
            let total = self.config.licenses.get(name).copied().unwrap_or(0);
            let reserved = self
                .rivals(new)
                .filter_map(|other| other.reservation.licences.get(name));
            let jobs = self.endings.keys().filter(|(_, id)| self.is_in_the_way(*id, new));
            let held = jobs.map(|(_, id)| self.jobs[id].request.shape.seats(name));
            let left = reserved.copied().chain(held).fold(total, u32::saturating_sub);
            if asked > left {
                return invalid(format!(
                    "only {left} of the {total} licence(s) for {name} can be reserved then; see scontrol show licenses"
                ));
            }
        }
        Ok(())
    }

    /// The other reservations with which this one may share nothing.
    fn rivals(&self, new: &Reservation) -> impl Iterator<Item = &ReservedNodes> {
        let may_share = |reservation: &Reservation| {
            reservation.is_maintenance || reservation.may_overlap || reservation.lead_seconds.is_some()
        };
        self.reservations.iter().filter(move |other| {
            let other = &other.reservation;
            other.name != new.name && !may_share(new) && !may_share(other) && other.overlaps(new.start, new.end)
        })
    }

    /// A job that is in a reservation of its own is not counted beside that.
    fn is_in_the_way(&self, id: JobId, new: &Reservation) -> bool {
        let job = &self.jobs[&id];
        let is_counted =
            |name: &String| *name == new.name || self.rivals(new).any(|other| other.reservation.name == *name);
        !new.ignores_jobs && job.is_running() && job.expires() > new.start && !job.reservation().is_some_and(is_counted)
    }

    /// Why the node, or so many of its cores, cannot be reserved.
    fn objection(&self, new: &Reservation, index: NodeIndex, cores: Option<u32>) -> Option<Refusal> {
        let node = &self.nodes.all[index];
        let threads = node.threads(None).0;
        let all = node.whole.cpus / threads;
        let Some(mut spare) = all.checked_sub(cores.unwrap_or(all)) else {
            return Some(Refusal::Invalid(format!("{} has only {all} core(s)", node.name())));
        };
        let mut is_too_much = |taken: u32| spare.checked_sub(taken.max(1)).map(|left| spare = left).is_none();
        for other in self.rivals(new) {
            if other
                .nodes
                .get(&index)
                .is_some_and(|cores| is_too_much(cores.unwrap_or(all)))
            {
                return Some(Refusal::NodesReserved(other.reservation.name.clone()));
            }
        }
        for &id in node.jobs.iter().filter(|&&id| self.is_in_the_way(id, new)) {
            let allocation = self.jobs[&id].allocation_on(node.name());
            if is_too_much(allocation.map_or(0, |allocation| allocation.held_cpus().len() / threads)) {
                return Some(Refusal::NodesBusy(id));
            }
        }
        None
    }

    /// Swaps each node that is down or drained for one that is free, in the reservations that ask for that.
    pub(crate) fn replace_lost_nodes(&mut self) {
        for place in 0..self.reservations.len() {
            while let Some(mended) = self.with_a_node_replaced(&self.reservations[place]) {
                self.reservations[place] = self.book(mended);
                self.save_reservations();
            }
        }
    }

    fn with_a_node_replaced(&self, booking: &ReservedNodes) -> Option<Reservation> {
        let old = Some(&booking.reservation).filter(|old| old.replaces_lost_nodes)?;
        let (&lost, &cores) = booking.nodes.iter().find(|&(&node, _)| {
            let record = &self.nodes.all[node].record;
            record.down.is_some() || record.drain.is_some()
        })?;
        let partition = match &old.partition {
            Some(name) => self.nodes.partition(name),
            None => (self.nodes.partitions.iter()).find(|partition| partition.members.contains(&lost)),
        };
        let &spare = partition?.members.iter().find(|&&node| {
            self.nodes.takes_jobs(node)
                && !booking.nodes.contains_key(&node)
                && self.objection(old, node, cores).is_none()
        })?;
        let [lost, spare] = [lost, spare].map(|node| self.nodes.all[node].name());
        let mut mended = old.clone();
        mended.nodes.retain(|node| node != lost);
        mended.nodes.push(spare.into());
        sort_nodes(&mut mended);
        mended.cores.remove(lost);
        mended.cores.extend(cores.map(|cores| (spare.into(), cores)));
        Some(mended)
    }
}
