//! One pass over the queue, in order of rank, starting every job that fits without delaying one ahead of it.

use std::sync::Arc;

use muster_model::*;

use crate::Cluster;
use crate::amount::Free;
use crate::backfill::Plan;
use crate::licences::{Seats, seats_wanted};
use crate::limits::Demand;
use crate::nodes::{Group, NodeIndex};
use crate::placement::{Claim, Fitting};
use crate::queue::{Line, Want};

/// A pass ends after this many lines that found no room, so that its cost has a bound.
const MAX_STUCK_LINES: usize = 1000;

/// Where a job, or one component of it, would run.
pub(crate) struct Placed {
    pub terms: Terms,
    pub claims: Vec<Claim>,
}

/// What a node has for a job with a given time limit.
pub(crate) type Offer<'a> = &'a dyn Fn(NodeIndex, TimeLimit) -> Free;

impl Cluster {
    pub(crate) fn schedule(&mut self) {
        let (mut plan, mut cursor, mut stuck) = (Plan::default(), None, 0);
        while stuck < MAX_STUCK_LINES {
            // What this pass has done can put a line ahead of those that it has been through.
            if self.rank_lines().is_some_and(|best| Some(best) <= cursor) {
                self.may_schedule = true;
                return;
            }
            let Some((rank, line)) = self.queue.next_line(cursor) else { return };
            cursor = Some(rank);
            match self.find_room(&mut plan, &line, rank.turn.job) {
                Ok(placed) => {
                    plan.take(self.now, &line.wants, &placed);
                    self.start(rank.turn.job, placed);
                }
                Err(blocked) => {
                    stuck += usize::from(!matches!(blocked, Some(Blocked::Limit(_))));
                    self.set_blocked(rank.turn.job, blocked);
                }
            }
            self.review_waiting_jobs();
        }
    }

    fn set_blocked(&mut self, id: JobId, blocked: Option<Blocked>) {
        let old = &self.jobs[&id].blocked;
        if *old != blocked {
            self.to_review.extend([old, &blocked].contains(&&Some(Blocked::Preempting)).then_some(id));
            self.record(id, Event::Blocked(blocked));
        }
    }

    /// The error is None if all that is in the way is a job further up the queue.
    fn find_room(&mut self, plan: &mut Plan, line: &Arc<Line>, first: JobId) -> Result<Vec<Placed>, Option<Blocked>> {
        let least = || {
            let add = |demand: Demand, job: &Arc<Job>| demand.with_request(&job.request.shape, &job.terms);
            self.starting_together(first).iter().fold(Demand::default(), add)
        };
        if let Some((breach, _)) = self.breach(&line.payer, least) {
            return Err(Some(Blocked::Limit(breach)));
        }
        let seats = seats_wanted(&line.wants);
        if let Some(placed) =
            self.has_seats(&seats, &self.used_seats).then(|| self.place_around(plan, &line.wants)).flatten()
        {
            return self.within_limits(line, placed).map_err(Some);
        }
        if self.make_room(plan, line, first) {
            return Err(Some(Blocked::Preempting));
        }
        let is_first = !plan.protects_one_like(&line.wants[0]);
        if let Some(blocked) = self.lasting_obstacle(&line.wants, &seats, is_first) {
            return Err(Some(blocked));
        }
        if is_first {
            plan.protect(line.clone());
        }
        Err(if self.has_seats(&seats, &self.used_seats) {
            is_first.then_some(Blocked::Resources)
        } else {
            Some(Blocked::Licences)
        })
    }

    /// Whole nodes and whole cores can come to more than the job asked for.
    pub(crate) fn within_limits(&self, line: &Line, placed: Vec<Placed>) -> Result<Vec<Placed>, Blocked> {
        let add = |demand: Demand, (want, placed): (&Want, &Placed)| {
            demand.with_shares(&want.shape, &placed.terms, &self.shares(&want.shape, &placed.claims))
        };
        match self.breach(&line.payer, || line.wants.iter().zip(&placed).fold(Demand::default(), add)) {
            Some((breach, _)) => Err(Blocked::Limit(breach)),
            None => Ok(placed),
        }
    }

    pub(crate) fn shares(&self, shape: &Shape, claims: &[Claim]) -> Vec<Share> {
        claims.iter().map(|claim| self.nodes.all[claim.node].share(claim.amount, shape)).collect()
    }

    fn place_around(&self, plan: &mut Plan, wants: &[Want]) -> Option<Vec<Placed>> {
        let free = |node: NodeIndex| self.nodes.all[node].free();
        let placed = self.place(wants, Some(self.now), &|node, _| free(node))?;
        if plan.is_empty() {
            return Some(placed);
        }
        plan.make_promises(self);
        plan.place(self, wants, &free)
    }

    /// What would keep the job from starting even if no other were running. The nodes are looked into only for a job
    /// that `is_first`, or where there are reservations.
    fn lasting_obstacle(&self, wants: &[Want], seats: &Seats, is_first: bool) -> Option<Blocked> {
        if let Some(want) = wants.iter().find(|want| self.open_partitions(want).next().is_none()) {
            let first = want.partitions.first().and_then(|name| self.nodes.partition(name));
            return Some(match first.map(|first| first.view.state) {
                Some(PartitionState::Down) => Blocked::PartitionDown,
                Some(PartitionState::Inactive) | None => Blocked::PartitionInactive,
                Some(PartitionState::Up | PartitionState::Drain) => Blocked::PartitionLimit,
            });
        }
        if !self.has_seats(seats, &Seats::new()) {
            return Some(Blocked::Licences);
        }
        let emptied = |node: NodeIndex, _| {
            let node = &self.nodes.all[node];
            if node.takes_jobs() { node.whole() } else { Free::default() }
        };
        let is_behind = !is_first && self.reservations.is_empty() && wants[0].reservation.is_none();
        if is_behind || self.place(wants, Some(self.now), &emptied).is_some() {
            return None;
        }
        let but_for_reservations = self.place(wants, None, &emptied);
        self.reservation_in_the_way(wants, but_for_reservations.as_deref()).or(Some(Blocked::NodesUnavailable))
    }

    fn open_partitions(&self, want: &Want) -> impl Iterator<Item = &Group> {
        want.partitions.iter().filter_map(|name| self.nodes.partition(name)).filter(|partition| {
            matches!(partition.view.state, PartitionState::Up | PartitionState::Drain)
                && want.time_limit.is_none_or(|limit| limit <= partition.view.max_time)
        })
    }

    /// Places all the components or none, for a start `at` some time; or at none, which meets no reservation.
    pub(crate) fn place(&self, wants: &[Want], at: Option<Timestamp>, offer: Offer) -> Option<Vec<Placed>> {
        let mut placed: Vec<Placed> = Vec::with_capacity(wants.len());
        for want in wants {
            let next = self.open_partitions(want).find_map(|partition| {
                let mut terms = partition.terms(&want.shape, want.time_limit);
                let access = self.access(want.reservation.as_deref(), at, &mut terms.time_limit)?;
                let left = |node| {
                    let offered = if access.admits(node) { offer(node, terms.time_limit) } else { Free::default() };
                    let taken = placed.iter().flat_map(|earlier| &earlier.claims).filter(|claim| claim.node == node);
                    taken.fold(offered, |free, claim| free.minus(claim.amount))
                };
                let claims = Fitting::new(&self.nodes, partition, &want.shape, &terms).place(&left)?;
                Some(Placed { terms, claims })
            })?;
            placed.push(next);
        }
        Some(placed)
    }
}
