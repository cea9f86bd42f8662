//! Lets later jobs start early, but only where they delay no partition's first waiting job.
//!
//! That first job gets a reservation: the earliest time at which it fits if running jobs use all their time, and the
//! nodes on which it then fits. A later job must either end by that time or keep to what the reservation leaves over.

use std::collections::BTreeSet;

use muster_model::*;

use crate::Cluster;
use crate::amount::Free;
use crate::nodes::NodeIndex;
use crate::queue::{Want, Wants};
use crate::schedule::Placed;

/// Lasts for one scheduling pass.
#[derive(Default)]
pub(crate) struct Plan {
    protected: Vec<Wants>,
    /// Reservations cost a walk through the running jobs, so they are made only once some later job could start.
    reservations: Vec<Option<Reservation>>,
}

struct Reservation {
    start: Timestamp,
    /// What each node has left at that time, beside the reserved job.
    spare: Vec<Free>,
}

impl Reservation {
    /// A job with no time limit outlasts even a reservation that has no date.
    fn overlaps(&self, end: Timestamp) -> bool {
        end > self.start || end == Timestamp::NEVER
    }

    fn take(&mut self, placed: &Placed) {
        for claim in &placed.claims {
            self.spare[claim.node] = self.spare[claim.node].minus(claim.amount);
        }
    }
}

impl Plan {
    pub(crate) fn is_empty(&self) -> bool {
        self.protected.is_empty()
    }

    pub(crate) fn protect(&mut self, wants: Wants) {
        self.protected.push(wants);
    }

    pub(crate) fn protects_one_like(&self, wants: &[Want]) -> bool {
        self.protected.iter().any(|ahead| ahead[0].partitions == wants[0].partitions)
    }

    pub(crate) fn reserve(&mut self, cluster: &Cluster) {
        for wants in &self.protected[self.reservations.len()..] {
            self.reservations.push(cluster.look_ahead(wants).map(|(mut reservation, placed)| {
                placed.iter().for_each(|component| reservation.take(component));
                reservation
            }));
        }
    }

    /// How much of a node's `free` resources a job that lasts until `end` may have.
    pub(crate) fn spare(&self, node: NodeIndex, free: Free, end: Timestamp) -> Free {
        let in_the_way = self.reservations.iter().flatten().filter(|reservation| reservation.overlaps(end));
        in_the_way.fold(free, |free, reservation| free.min(reservation.spare[node]))
    }

    /// Accounts for a job that starts now.
    pub(crate) fn take(&mut self, now: Timestamp, placed: &[Placed]) {
        for reservation in self.reservations.iter_mut().flatten() {
            for component in placed {
                if reservation.overlaps(component.terms.time_limit.after(now)) {
                    reservation.take(component);
                }
            }
        }
    }
}

impl Cluster {
    pub(crate) fn earliest_start(&self, wants: &[Want]) -> Option<(Timestamp, Vec<Placed>)> {
        self.look_ahead(wants).map(|(reservation, placed)| (reservation.start, placed))
    }

    /// Ends the running jobs, in order of their time limits, until the job fits.
    fn look_ahead(&self, wants: &[Want]) -> Option<(Reservation, Vec<Placed>)> {
        let running = self.nodes.all.iter().flat_map(|node| &node.jobs).filter_map(|id| self.jobs.get(id));
        let end = |job: &Job| if job.is_running() { job.expires().max(self.now) } else { self.now };
        let ends: BTreeSet<_> = running.map(|job| (end(job), job.id)).collect();
        let mut ends = ends.into_iter().peekable();
        let mut future =
            Reservation { start: self.now, spare: self.nodes.all.iter().map(|node| node.free()).collect() };
        loop {
            if let Some(placed) = self.place(wants, &|node, _| future.spare[node]) {
                return Some((future, placed));
            }
            future.start = ends.peek()?.0;
            while let Some((_, id)) = ends.next_if(|&(end, _)| end == future.start) {
                for share in self.jobs[&id].shares() {
                    if let Some(node) = self.nodes.find(&share.node).filter(|&node| self.nodes.all[node].takes_jobs()) {
                        future.spare[node] = future.spare[node].plus(self.nodes.all[node].amount_of(share));
                    }
                }
            }
        }
    }
}
