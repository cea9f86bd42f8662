//! Reservations: making them, and keeping other jobs off their nodes.

use std::collections::BTreeSet;

use muster_model::{
    Audited, Fact, Identity, Job, JobId, JobSettings, PendingReason, Principal, Refusal, Reservation,
    ReservationChange, Role, TimeLimit, Timestamp, hostlist,
};

use crate::cluster::Cluster;
use crate::index::queue::ResourceRequest;
use crate::nodes::node::NodeIndex;
use crate::placement::Placement;

#[derive(Clone)]
pub(crate) struct ReservedNodes {
    pub reservation: Reservation,
    pub nodes: BTreeSet<NodeIndex>,
}

/// The nodes that a job may use over some stretch of time.
pub(crate) struct Access<'a> {
    own: Option<&'a ReservedNodes>,
    barred: Vec<&'a ReservedNodes>,
}

impl Access<'_> {
    pub(crate) fn admits(&self, node: NodeIndex) -> bool {
        self.own.is_none_or(|reserved| reserved.nodes.contains(&node))
            && self.barred.iter().all(|other| !other.nodes.contains(&node))
    }
}

impl Cluster {
    pub(crate) fn booking(&self, name: &str) -> Option<&ReservedNodes> {
        self.reservations
            .iter()
            .find(|booking| booking.reservation.name == name)
    }

    /// None while the job's own reservation is not open. A job in one gets no more time than that has left.
    pub(crate) fn access(&self, own: Option<&str>, at: Option<Timestamp>, limit: &mut TimeLimit) -> Option<Access<'_>> {
        let own = own.map(|name| self.booking(name).ok_or(())).transpose().ok()?;
        let Some(at) = at else {
            return Some(Access {
                own,
                barred: Vec::new(),
            });
        };
        let mut end = limit.after(at);
        if let Some(ReservedNodes { reservation, .. }) = own {
            if !reservation.is_active(at) {
                return None;
            }
            *limit = (*limit).min(TimeLimit::covering(reservation.end.since(at)));
            end = end.min(reservation.end);
        }
        let bars = |other: &&ReservedNodes| {
            let gives_way =
                own.is_none_or(|reserved| other.reservation.is_maintenance && !reserved.reservation.is_maintenance);
            gives_way && other.reservation.overlaps(at, end)
        };
        Some(Access {
            own,
            barred: self.reservations.iter().filter(bars).collect(),
        })
    }

    /// `otherwise` is where the job would go if there were no reservations.
    pub(crate) fn reservation_in_the_way(
        &self,
        requests: &[ResourceRequest],
        otherwise: Option<&[Placement]>,
    ) -> Option<PendingReason> {
        for name in requests.iter().filter_map(|request| request.reservation.as_ref()) {
            match self.booking(name) {
                None => return Some(PendingReason::ReservationGone),
                Some(booked) if !booked.reservation.is_active(self.now) => {
                    return Some(PendingReason::ReservationAhead);
                }
                Some(_) => {}
            }
        }
        requests
            .iter()
            .zip(otherwise?)
            .find_map(|(request, Placement { limits, claims })| {
                let barred = self
                    .access(
                        request.reservation.as_deref(),
                        Some(self.now),
                        &mut limits.time_limit.clone(),
                    )?
                    .barred;
                let other = &barred
                    .iter()
                    .find(|other| claims.iter().any(|claim| other.nodes.contains(&claim.node)))?
                    .reservation;
                Some(PendingReason::NodesReserved {
                    name: other.name.clone(),
                    is_maintenance: other.is_maintenance,
                })
            })
    }

    /// The future times at which a reservation begins or ends.
    pub(crate) fn reservation_changes(&self) -> impl Iterator<Item = Timestamp> {
        let all = self
            .reservations
            .iter()
            .flat_map(|booking| [booking.reservation.start, booking.reservation.end]);
        all.filter(|&at| at > self.now && at != Timestamp::NEVER)
    }

    /// Drops the reservations that have ended, or moves them on to their next time.
    pub(crate) fn end_reservations(&mut self) {
        if self
            .reservations
            .iter()
            .all(|booking| booking.reservation.end > self.now)
        {
            return;
        }
        let now = self.now;
        self.reservations.retain_mut(|ReservedNodes { reservation, .. }| {
            if let Some(period) = reservation
                .repeats_after_days
                .map(|days| i64::from(days.max(1)) * 86_400)
                && reservation.end <= now
            {
                let seconds = (now.since(reservation.end).as_secs() as i64 / period + 1) * period;
                reservation.start = reservation.start.plus_seconds(seconds);
                reservation.end = reservation.end.plus_seconds(seconds);
            }
            reservation.end > now
        });
        self.save_reservations();
    }

    pub(crate) fn all_reservations(&self) -> Vec<Reservation> {
        self.reservations
            .iter()
            .map(|booking| booking.reservation.clone())
            .collect()
    }

    fn save_reservations(&mut self) {
        self.changes.facts.push(Fact::Reservations(self.all_reservations()));
        self.scheduler.request_pass();
    }

    pub(crate) fn book(&self, reservation: Reservation) -> ReservedNodes {
        ReservedNodes {
            nodes: reservation
                .nodes
                .iter()
                .filter_map(|name| self.nodes.find(name))
                .collect(),
            reservation,
        }
    }

    fn known_reservation(&self, name: &str) -> Result<&Reservation, Refusal> {
        self.booking(name)
            .map(|booking| &booking.reservation)
            .ok_or_else(|| Refusal::UnknownReservation(name.into()))
    }

    /// Checks that the job may use the reservation that it names, and gives it that reservation's partition if it names
    /// none.
    pub(crate) fn check_reservation(&self, owner: &Identity, request: &mut JobSettings) -> Result<(), Refusal> {
        let Some(name) = &request.reservation else {
            return Ok(());
        };
        let Reservation {
            users,
            accounts,
            partition,
            ..
        } = self.known_reservation(name)?;
        let is_in = |top: &String| {
            request
                .account
                .as_ref()
                .is_some_and(|account| account == top || self.account_tree.is_within(account, top))
        };
        if !(users.is_empty() || users.contains(&owner.user)) || !(accounts.is_empty() || accounts.iter().any(is_in)) {
            return Err(Refusal::NotTheirReservation {
                name: name.clone(),
                users: users.clone(),
                accounts: accounts.clone(),
            });
        }
        request
            .partitions
            .extend(partition.clone().filter(|_| request.partitions.is_empty()));
        Ok(())
    }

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
                    return Err(Refusal::Invalid(format!(
                        "Duplicate reservation name\nThere is already one called {}.",
                        new.name
                    )));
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
                let uses_it =
                    |job: &&std::sync::Arc<Job>| !job.has_ended() && job.request.reservation.as_ref() == Some(&name);
                self.jobs
                    .values()
                    .find(uses_it)
                    .map_or(Ok(()), |job| Err(Refusal::ReservationInUse(job.id)))?;
                (name, Some(old), None)
            }
        };
        self.reservations.retain(|booking| booking.reservation.name != name);
        self.reservations.extend(new.clone().map(|new| self.book(new)));
        self.audit(caller, Audited::Reservation(Box::new([old, new])));
        self.save_reservations();
        Ok(name)
    }

    /// Checks a reservation, and with a count keeps only so many of its nodes.
    fn settle(&self, mut new: Reservation, count: Option<u32>) -> Result<Reservation, Refusal> {
        let period = new.repeats_after_days.map_or(Timestamp::NEVER, |days| {
            new.start.plus_seconds(i64::from(days) * 86_400)
        });
        if new.end <= new.start.max(self.now) || new.end > period || new.nodes.is_empty() {
            return Err(Refusal::Invalid(
                "a reservation needs nodes, and must end in the future, after its start and before it repeats".into(),
            ));
        }
        if new.users.is_empty() && new.accounts.is_empty() {
            return Err(Refusal::Invalid(
                "a reservation needs users; add Users= or Accounts=".into(),
            ));
        }
        let nodes = BTreeSet::from_iter(self.known_nodes(&new.nodes)?);
        let mut free = Vec::new();
        let mut refusal = None;
        for node in nodes
            .iter()
            .copied()
            .filter(|&node| count.is_none() || self.nodes.all[node].takes_jobs())
        {
            match self.objection(&new, node) {
                None => free.push(self.nodes.all[node].name().to_owned()),
                objection => refusal = refusal.or(objection),
            }
        }
        let wanted = count.map_or(nodes.len(), |count| count.max(1) as usize);
        if free.len() < wanted {
            return Err(refusal.unwrap_or(Refusal::Invalid(format!("only {} node(s) can be reserved", free.len()))));
        }
        free.sort_by(|a, b| hostlist::natural_order(a).cmp(&hostlist::natural_order(b)));
        free.truncate(wanted);
        new.nodes = free;
        Ok(new)
    }

    fn objection(&self, new: &Reservation, node: NodeIndex) -> Option<Refusal> {
        let may_share = |reservation: &Reservation| reservation.is_maintenance || reservation.may_overlap;
        let clashes = |ReservedNodes {
                           reservation: other,
                           nodes,
                       }: &&ReservedNodes| {
            other.name != new.name
                && nodes.contains(&node)
                && other.overlaps(new.start, new.end)
                && !may_share(new)
                && !may_share(other)
        };
        let is_in_the_way = |id: &&JobId| {
            let job = &self.jobs[id];
            !new.ignores_jobs
                && job.is_running()
                && job.expires() > new.start
                && job.request.reservation.as_ref() != Some(&new.name)
        };
        let other = self
            .reservations
            .iter()
            .find(clashes)
            .map(|other| Refusal::NodesReserved(other.reservation.name.clone()));
        other.or_else(|| {
            self.nodes.all[node]
                .jobs
                .iter()
                .find(is_in_the_way)
                .map(|&job| Refusal::NodesBusy(job))
        })
    }
}
