//! Lets later jobs start early, but only where they delay no partition's first waiting job.
//!
//! That first job gets a promise: the earliest time at which it fits if running jobs use all their time, and the nodes
//! and licences that it then takes. A later job must either end by that time or keep to what the promise leaves over.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::*;

use super::start_time::{BackfillReservation, Projection};
use crate::cluster::Cluster;
use crate::cluster::nodes::licences::seats_wanted;
use crate::index::queue::{JobClass, QueueKey, ResourceRequest, ResourceRequests};
use crate::nodes::free_index::FreeIndex;
use crate::nodes::resources::NodeResources;
use crate::placement::Placement;

/// Lasts for one scheduling pass.
#[derive(Default)]
pub(crate) struct BackfillPlan {
    protected: Vec<(QueueKey, Arc<JobClass>)>,
    /// A promise costs a walk through the running jobs, so it is made only once some later job could start.
    promised: usize,
    promises: Vec<BackfillReservation>,
    /// From earlier passes, and not in force unless their jobs are protected again.
    earlier: Vec<BackfillReservation>,
    /// These keep the room that preemption is making from other jobs.
    for_preemptors: Vec<BackfillReservation>,
    /// The cluster once the jobs that are ending have gone, and those that preempt have taken their places.
    pub soon: Option<Projection>,
    /// How many jobs the last line has preempted.
    pub preempted: usize,
    /// Those that have found no room, by their addresses.
    hopeless: HashMap<usize, ResourceRequests>,
}

impl BackfillPlan {
    pub(crate) fn after(mut earlier: Vec<BackfillReservation>, now: Timestamp) -> Self {
        earlier.retain(|promise| promise.serves.is_some_and(|(_, until)| now < until));
        Self { earlier, ..Self::default() }
    }

    pub(crate) fn into_promises(mut self) -> Vec<BackfillReservation> {
        self.earlier.append(&mut self.promises);
        self.earlier
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.protected.is_empty() && self.for_preemptors.is_empty()
    }

    pub(crate) fn protect(&mut self, first: QueueKey, line: Arc<JobClass>) {
        self.protected.push((first, line));
    }

    pub(crate) fn protects(&self, first: QueueKey) -> bool {
        self.protected.last().is_some_and(|(turn, _)| *turn == first)
    }

    pub(crate) fn keep_for_preemptors(&mut self, promise: BackfillReservation) {
        self.for_preemptors.push(promise);
    }

    pub(crate) fn protects_one_like(&self, want: &ResourceRequest) -> bool {
        let is_like =
            |ahead: &ResourceRequest| ahead.partitions == want.partitions && ahead.reservation == want.reservation;
        self.protected.iter().any(|(_, line)| is_like(&line.wants[0]))
    }

    /// Whatever makes room also calls for another pass, so in this one what has found none need not look again.
    pub(crate) fn unless_hopeless<T>(
        &mut self,
        wants: &ResourceRequests,
        place: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let Entry::Vacant(unknown) = self.hopeless.entry(Arc::as_ptr(wants).addr()) else { return None };
        place().or_else(|| {
            unknown.insert(wants.clone());
            None
        })
    }

    pub(crate) fn make_promises(&mut self, cluster: &Cluster) {
        let unpromised = &self.protected[std::mem::replace(&mut self.promised, self.protected.len())..];
        for (first, line) in unpromised {
            let earlier =
                self.earlier.extract_if(.., |promise| promise.serves.is_some_and(|(turn, _)| turn == *first)).next();
            self.promises.extend(
                earlier.or_else(|| Some(cluster.look_ahead(*first, &line.wants)?.not_before_a_change(cluster))),
            );
        }
    }

    /// Places a job that would start now, without breaking a promise.
    pub(crate) fn place_now(&self, cluster: &Cluster, wants: &[ResourceRequest]) -> Option<Vec<Placement>> {
        self.place(cluster, wants, &cluster.nodes.vacancies, &self.for_preemptors)
    }

    /// Places a job that preempts. What earlier ones will take is already missing from `soon`.
    pub(crate) fn place_soon(
        &self,
        cluster: &Cluster,
        wants: &[ResourceRequest],
        soon: &Projection,
    ) -> Option<Vec<Placement>> {
        self.place(cluster, wants, &soon.vacancies, &[])
    }

    fn place(
        &self,
        cluster: &Cluster,
        wants: &[ResourceRequest],
        vacancies: &FreeIndex,
        more: &[BackfillReservation],
    ) -> Option<Vec<Placement>> {
        let in_the_way = |limit: TimeLimit| {
            self.promises.iter().chain(more).filter(move |promise| promise.overlaps(limit.after(cluster.now)))
        };
        let spare = |node, limit, free: NodeResources| {
            in_the_way(limit).filter_map(|promise| promise.nodes.get(&node)).fold(free, |free, &spare| free.min(spare))
        };
        let placed = cluster.place(wants, Some(cluster.now), vacancies, &spare)?;
        let (longest, seats) = (placed.iter().map(|component| component.terms.time_limit).max()?, seats_wanted(wants));
        let spares_seats =
            |promise: &BackfillReservation| promise.seats.iter().all(|(name, spare)| seats.get(name) <= Some(spare));
        in_the_way(longest).all(spares_seats).then_some(placed)
    }

    /// Accounts for a job that starts now.
    pub(crate) fn take(&mut self, now: Timestamp, wants: &[ResourceRequest], placed: &[Placement]) {
        if let Some(soon) = &mut self.soon {
            soon.take(wants, placed);
        }
        for promise in self.promises.iter_mut().chain(&mut self.earlier).chain(&mut self.for_preemptors) {
            for (want, component) in wants.iter().zip(placed) {
                if promise.overlaps(component.terms.time_limit.after(now)) {
                    promise.take(want, component);
                }
            }
        }
    }
}
