//! Backfill: lets a later job start early, but only if it delays no partition's first waiting job.
//!
//! This is EASY backfill. The first job that must wait in a partition is *protected* by a backfill reservation, which
//! has two parts: the earliest time at which the job fits if all running jobs use their whole time limits, and what
//! will be left of its nodes and licences once it has started. A later job may start now if either of these holds:
//!
//! - its time limit ends before the reserved time;
//! - it fits in what the reservation leaves over, which then shrinks by that much.
//!
//! So a protected job's start time never moves later because of a job behind it. It can move earlier, when jobs end
//! early.
//!
//! Finding a reservation walks through the running jobs. So it is put off until some later job could start, and a
//! costly one is reused by the next few passes. Backfill reservations are never stored, and have nothing to do with the
//! reservations that administrators make.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::{TimeLimit, Timestamp};

use super::start_time::{BackfillReservation, Projection};
use crate::cluster::Cluster;
use crate::cluster::nodes::licences::licences_wanted;
use crate::index::queue::{JobClass, QueueKey, ResourceRequest, ResourceRequests};
use crate::nodes::free_index::FreeIndex;
use crate::nodes::resources::NodeResources;
use crate::placement::Placement;

/// Lasts for one scheduling pass.
#[derive(Default)]
pub(crate) struct BackfillPlan {
    protected: Vec<(QueueKey, Arc<JobClass>)>,
    /// A backfill reservation costs a walk through the running jobs, so it is made only once some later job could
    /// start.
    reserved: usize,
    backfill_reservations: Vec<BackfillReservation>,
    /// Reservations from earlier passes. They are not in force unless their jobs are protected again.
    earlier: Vec<BackfillReservation>,
    /// Reservations that keep from other jobs the room that preemption is making, or that a recovering job had.
    kept_free: Vec<BackfillReservation>,
    /// The cluster once the jobs that are ending have gone, and those that preempt have taken their places.
    pub soon: Option<Projection>,
    /// How many jobs the last class has preempted.
    pub preempted: usize,
    /// The requests that have found no room in this pass, by their addresses in memory.
    hopeless: HashMap<usize, ResourceRequests>,
}

impl BackfillPlan {
    pub(crate) fn after(mut earlier: Vec<BackfillReservation>, now: Timestamp) -> Self {
        earlier.retain(|reservation| reservation.serves.is_some_and(|(_, until)| now < until));
        Self {
            earlier,
            ..Self::default()
        }
    }

    pub(crate) fn into_reservations(mut self) -> Vec<BackfillReservation> {
        self.earlier.append(&mut self.backfill_reservations);
        self.earlier
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.protected.is_empty() && self.kept_free.is_empty()
    }

    pub(crate) fn protect(&mut self, first: QueueKey, class: Arc<JobClass>) {
        self.protected.push((first, class));
    }

    pub(crate) fn protects(&self, first: QueueKey) -> bool {
        self.protected.last().is_some_and(|(key, _)| *key == first)
    }

    pub(crate) fn keep_free(&mut self, reservation: BackfillReservation) {
        self.kept_free.push(reservation);
    }

    pub(crate) fn protects_one_like(&self, request: &ResourceRequest) -> bool {
        let is_like = |ahead: &ResourceRequest| {
            ahead.partitions == request.partitions && ahead.reservation == request.reservation
        };
        self.protected.iter().any(|(_, class)| is_like(&class.requests[0]))
    }

    /// Runs `place`, unless these requests have already failed in this pass. Nothing frees room during a pass.
    pub(crate) fn unless_hopeless<T>(
        &mut self,
        requests: &ResourceRequests,
        place: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let Entry::Vacant(unknown) = self.hopeless.entry(Arc::as_ptr(requests).addr()) else {
            return None;
        };
        place().or_else(|| {
            unknown.insert(requests.clone());
            None
        })
    }

    pub(crate) fn reserve_ahead(&mut self, cluster: &Cluster) {
        let unreserved = &self.protected[std::mem::replace(&mut self.reserved, self.protected.len())..];
        for (first, class) in unreserved {
            let earlier = self
                .earlier
                .extract_if(.., |reservation| {
                    reservation.serves.is_some_and(|(key, _)| key == *first)
                })
                .next();
            self.backfill_reservations.extend(earlier.or_else(|| {
                Some(
                    cluster
                        .look_ahead(*first, &class.requests)?
                        .not_before_a_change(cluster),
                )
            }));
        }
    }

    /// Places a job that would start now, without breaking a backfill reservation.
    pub(crate) fn place_now(&self, cluster: &Cluster, requests: &[ResourceRequest]) -> Option<Vec<Placement>> {
        let place =
            |requests: &[ResourceRequest]| self.place(cluster, requests, &cluster.nodes.free_index, &self.kept_free);
        place(requests).or_else(|| {
            let [request] = requests else { return None };
            let limits = cluster
                .open_partitions(request)
                .map(|partition| partition.limits(&request.shape, request.time_limit));
            let whole = request
                .least_time
                .and_then(|_| limits.map(|limits| limits.time_limit).min())?;
            let starts = self.backfill_reservations.iter().map(|reservation| reservation.start);
            request
                .limits_that_end_by(starts, cluster.now, whole)
                .into_iter()
                .find_map(|shorter| {
                    place(&[ResourceRequest {
                        time_limit: Some(shorter),
                        ..request.clone()
                    }])
                })
        })
    }

    /// Places a job that preempts. What earlier ones will take is already missing from `soon`.
    pub(crate) fn place_soon(
        &self,
        cluster: &Cluster,
        requests: &[ResourceRequest],
        soon: &Projection,
    ) -> Option<Vec<Placement>> {
        self.place(cluster, requests, &soon.free_index, &[])
    }

    fn place(
        &self,
        cluster: &Cluster,
        requests: &[ResourceRequest],
        free_index: &FreeIndex,
        more: &[BackfillReservation],
    ) -> Option<Vec<Placement>> {
        let in_the_way = |limit: TimeLimit| {
            self.backfill_reservations
                .iter()
                .chain(more)
                .filter(move |reservation| reservation.overlaps(limit.after(cluster.now)))
        };
        let spare = |node, limit, free: NodeResources| {
            in_the_way(limit)
                .filter_map(|reservation| reservation.nodes.get(&node))
                .fold(free, |free, &spare| free.min(spare))
        };
        let placed = cluster.place(requests, Some(cluster.now), free_index, &spare)?;
        let longest = placed.iter().map(|component| component.limits.time_limit).max()?;
        let licences = licences_wanted(requests);
        let spares_licences = |reservation: &BackfillReservation| {
            reservation
                .licences
                .iter()
                .all(|(name, spare)| licences.get(name) <= Some(spare))
        };
        in_the_way(longest).all(spares_licences).then_some(placed)
    }

    /// Accounts for a job that starts now.
    pub(crate) fn take(&mut self, now: Timestamp, requests: &[ResourceRequest], placed: &[Placement]) {
        if let Some(soon) = &mut self.soon {
            soon.take(requests, placed);
        }
        for reservation in self
            .backfill_reservations
            .iter_mut()
            .chain(&mut self.earlier)
            .chain(&mut self.kept_free)
        {
            for (request, component) in requests.iter().zip(placed) {
                if reservation.overlaps(component.limits.time_limit.after(now)) {
                    reservation.take(request, component);
                }
            }
        }
    }
}
