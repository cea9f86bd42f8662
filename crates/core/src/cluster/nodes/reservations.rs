//! The reservations that are booked: who may use each, and when they begin and end.

use std::collections::BTreeMap;

use muster_model::{Fact, Identity, Job, JobSettings, PendingReason, Refusal, Reservation, Timestamp};

use crate::cluster::Cluster;
use crate::index::queue::ResourceRequest;
use crate::nodes::node::NodeIndex;
use crate::placement::Placement;

#[derive(Clone)]
pub(crate) struct ReservedNodes {
    pub reservation: Reservation,
    /// Each with its number of reserved cores, if that is not the whole node.
    pub nodes: BTreeMap<NodeIndex, Option<u32>>,
}

impl Cluster {
    pub(crate) fn booking(&self, name: &str) -> Option<&ReservedNodes> {
        self.reservations
            .iter()
            .find(|booking| booking.reservation.name == name)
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
                Some(booked) if !booked.reservation.is_active(self.now) && !booked.reservation.is_flexible => {
                    return Some(PendingReason::ReservationAhead);
                }
                Some(_) => {}
            }
        }
        requests
            .iter()
            .zip(otherwise?)
            .find_map(|(request, Placement { limits, claims })| {
                self.find_access(request, Some(self.now), limits.time_limit, |access| {
                    let is_met =
                        |other: &&&ReservedNodes| claims.iter().any(|claim| other.nodes.contains_key(&claim.node));
                    let other = &access.barred.iter().find(is_met)?.reservation;
                    Some(PendingReason::NodesReserved {
                        name: other.name.clone(),
                        is_maintenance: other.is_maintenance,
                    })
                })
            })
    }

    /// The reservations that have dates, unlike those that float.
    pub(crate) fn fixed_reservations(&self) -> impl Iterator<Item = &Reservation> {
        let all = self.reservations.iter().map(|booking| &booking.reservation);
        all.filter(|reservation| reservation.lead_seconds.is_none())
    }

    /// The future times at which a reservation begins or ends.
    pub(crate) fn reservation_changes(&self) -> impl Iterator<Item = Timestamp> {
        let all = self.fixed_reservations().flat_map(|fixed| [fixed.start, fixed.end]);
        all.filter(|&at| at > self.now && at != Timestamp::NEVER)
    }

    /// Drops the reservations that have ended, or moves them on to their next time.
    pub(crate) fn end_reservations(&mut self) {
        let now = self.now;
        if self.fixed_reservations().all(|fixed| fixed.end > now) {
            return;
        }
        self.reservations.retain_mut(|ReservedNodes { reservation, .. }| {
            reservation.repeat_until_after(now);
            reservation.end > now || reservation.lead_seconds.is_some()
        });
        self.save_reservations();
    }

    pub(crate) fn all_reservations(&self) -> Vec<Reservation> {
        self.reservations
            .iter()
            .map(|booking| booking.reservation.seen_from(self.now))
            .collect()
    }

    pub(super) fn save_reservations(&mut self) {
        self.changes.facts.push(Fact::Reservations(self.all_reservations()));
        self.scheduler.request_pass();
    }

    pub(crate) fn book(&self, reservation: Reservation) -> ReservedNodes {
        ReservedNodes {
            nodes: reservation
                .nodes
                .iter()
                .filter_map(|name| Some((self.nodes.find(name)?, reservation.cores.get(name).copied())))
                .collect(),
            reservation,
        }
    }

    pub(super) fn known_reservation(&self, name: &str) -> Result<&Reservation, Refusal> {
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
        let reservation = self.known_reservation(name)?;
        if !self.is_open_to(reservation, owner, request) {
            return Err(Refusal::NotTheirReservation {
                name: name.clone(),
                users: reservation.users.clone(),
                accounts: reservation.accounts.clone(),
            });
        }
        if reservation.lead_seconds.is_some() {
            return Err(Refusal::Invalid(format!(
                "the reservation {name} floats ahead of the present, and so never begins; leave out --reservation"
            )));
        }
        let partition = reservation.partition.clone().filter(|_| request.partitions.is_empty());
        request.partitions.extend(partition);
        Ok(())
    }

    fn is_open_to(&self, reservation: &Reservation, owner: &Identity, request: &JobSettings) -> bool {
        let Reservation { users, accounts, .. } = reservation;
        let is_in = |top: &String| {
            request
                .account
                .as_ref()
                .is_some_and(|account| account == top || self.account_tree.is_within(account, top))
        };
        (users.is_empty() || users.contains(&owner.user)) && (accounts.is_empty() || accounts.iter().any(is_in))
    }

    /// The magnetic reservations that the job may use unasked.
    pub(crate) fn magnets_for(&self, job: &Job) -> Vec<String> {
        self.fixed_reservations()
            .filter(|fixed| fixed.is_magnetic && self.is_open_to(fixed, &job.owner, &job.request))
            .map(|magnet| magnet.name.clone())
            .collect()
    }
}
