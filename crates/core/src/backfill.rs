//! Lets later jobs start early, but only where they delay no partition's first waiting job.
//!
//! That first job gets a promise: the earliest time at which it fits if running jobs use all their time, and the nodes
//! and licences that it then takes. A later job must either end by that time or keep to what the promise leaves over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_model::*;

use crate::Cluster;
use crate::amount::Free;
use crate::licences::{Seats, count_seats, seats_wanted};
use crate::nodes::NodeIndex;
use crate::queue::{Line, Want};
use crate::schedule::Placed;

/// The cluster as it would be once some jobs had ended.
#[derive(Clone)]
pub(crate) struct Future {
    pub at: Timestamp,
    pub free: Vec<Free>,
    pub used_seats: Seats,
}

impl Future {
    pub(crate) fn from_now(cluster: &Cluster) -> Self {
        let free = cluster.nodes.all.iter().map(|node| node.free()).collect();
        Self { at: cluster.now, free, used_seats: cluster.used_seats.clone() }
    }

    pub(crate) fn end(&mut self, cluster: &Cluster, job: &Job) {
        count_seats(&mut self.used_seats, &job.request.shape, u32::saturating_sub);
        for share in job.shares() {
            if let Some(index) = cluster.nodes.find(&share.node).filter(|&index| cluster.nodes.all[index].takes_jobs())
            {
                self.free[index] = self.free[index].plus(cluster.nodes.all[index].amount_of(share));
            }
        }
    }
}

/// What will be left, at its start, of the nodes and licences that a waiting job needs.
pub(crate) struct Promise {
    start: Timestamp,
    nodes: BTreeMap<NodeIndex, Free>,
    seats: Seats,
}

impl Promise {
    pub(crate) fn new(cluster: &Cluster, future: &Future, wants: &[Want], placed: &[Placed]) -> Self {
        let claims = placed.iter().flat_map(|component| &component.claims);
        let mut promise = Self {
            start: future.at,
            nodes: claims.map(|claim| (claim.node, future.free[claim.node])).collect(),
            seats: seats_wanted(wants),
        };
        promise.seats.iter_mut().for_each(|(name, seats)| *seats = cluster.free_seats(name, &future.used_seats));
        wants.iter().zip(placed).for_each(|(want, placed)| promise.take(want, placed));
        promise
    }

    /// A job with no time limit outlasts even a promise that has no date.
    fn overlaps(&self, end: Timestamp) -> bool {
        end > self.start || end == Timestamp::NEVER
    }

    fn take(&mut self, want: &Want, placed: &Placed) {
        for claim in &placed.claims {
            self.nodes.entry(claim.node).and_modify(|spare| *spare = spare.minus(claim.amount));
        }
        for (name, count) in &want.shape.licences {
            self.seats.get_mut(name).into_iter().for_each(|spare| *spare = spare.saturating_sub(*count));
        }
    }
}

/// Lasts for one scheduling pass.
#[derive(Default)]
pub(crate) struct Plan {
    protected: Vec<Arc<Line>>,
    /// A promise costs a walk through the running jobs, so it is made only once some later job could start.
    promised: usize,
    promises: Vec<Promise>,
}

impl Plan {
    pub(crate) fn is_empty(&self) -> bool {
        self.protected.is_empty() && self.promises.is_empty()
    }

    pub(crate) fn protect(&mut self, line: Arc<Line>) {
        self.protected.push(line);
    }

    pub(crate) fn keep(&mut self, promise: Promise) {
        self.promises.push(promise);
    }

    pub(crate) fn protects_one_like(&self, want: &Want) -> bool {
        let is_like = |ahead: &Want| ahead.partitions == want.partitions && ahead.reservation == want.reservation;
        self.protected.iter().any(|line| is_like(&line.wants[0]))
    }

    pub(crate) fn make_promises(&mut self, cluster: &Cluster) {
        let unpromised = &self.protected[std::mem::replace(&mut self.promised, self.protected.len())..];
        self.promises.extend(unpromised.iter().filter_map(|line| cluster.look_ahead(&line.wants)));
    }

    /// Places a job that would start now, in what `free` says that each node has, without breaking a promise.
    pub(crate) fn place(
        &self,
        cluster: &Cluster,
        wants: &[Want],
        free: &dyn Fn(NodeIndex) -> Free,
    ) -> Option<Vec<Placed>> {
        let in_the_way =
            |limit: TimeLimit| self.promises.iter().filter(move |promise| promise.overlaps(limit.after(cluster.now)));
        let spare = |node, limit| {
            in_the_way(limit)
                .filter_map(|promise| promise.nodes.get(&node))
                .fold(free(node), |free, &spare| free.min(spare))
        };
        let placed = cluster.place(wants, Some(cluster.now), &spare)?;
        let (longest, seats) = (placed.iter().map(|component| component.terms.time_limit).max()?, seats_wanted(wants));
        let spares_seats = |promise: &Promise| promise.seats.iter().all(|(name, spare)| seats.get(name) <= Some(spare));
        in_the_way(longest).all(spares_seats).then_some(placed)
    }

    /// Accounts for a job that starts now.
    pub(crate) fn take(&mut self, now: Timestamp, wants: &[Want], placed: &[Placed]) {
        for promise in &mut self.promises {
            for (want, component) in wants.iter().zip(placed) {
                if promise.overlaps(component.terms.time_limit.after(now)) {
                    promise.take(want, component);
                }
            }
        }
    }
}

impl Cluster {
    /// Ends the running jobs and the reservations, in the order of their times, until the job fits.
    fn look_ahead(&self, wants: &[Want]) -> Option<Promise> {
        let end = |job: &Job| if job.is_running() { job.expires().max(self.now) } else { self.now };
        let running = self.nodes.all.iter().flat_map(|node| &node.jobs).map(|id| (end(&self.jobs[id]), Some(*id)));
        let ends: BTreeSet<_> = running.chain(self.reservation_changes().map(|at| (at, None))).collect();
        let (mut ends, mut future, seats) = (ends.into_iter().peekable(), Future::from_now(self), seats_wanted(wants));
        loop {
            if self.has_seats(&seats, &future.used_seats)
                && let Some(placed) = self.place(wants, Some(future.at), &|node, _| future.free[node])
            {
                return Some(Promise::new(self, &future, wants, &placed));
            }
            future.at = ends.peek()?.0;
            while let Some((_, job)) = ends.next_if(|&(end, _)| end == future.at) {
                job.into_iter().for_each(|id| future.end(self, &self.jobs[&id]));
            }
        }
    }
}
