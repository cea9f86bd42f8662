//! One pass over the queue, in order of rank, starting every job that fits without delaying one ahead of it.

use std::collections::BTreeSet;

use muster_model::*;

use crate::Cluster;
use crate::amount::Free;
use crate::backfill::Plan;
use crate::nodes::{Group, NodeIndex};
use crate::placement::{Claim, Fitting};
use crate::queue::Want;

/// A pass ends after this many lines that could not move, so that its cost has a bound.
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
        let mut plan = Plan::default();
        let (mut cursor, mut stuck, mut promised_licences) = (None, 0, BTreeSet::new());
        while let Some((rank, wants)) = self.queue.next_head(cursor).filter(|_| stuck < MAX_STUCK_LINES) {
            cursor = Some(rank);
            let has_licences = self.has_licences(&wants, &mut promised_licences);
            if has_licences && let Some(placed) = self.place_around(&mut plan, &wants) {
                plan.take(self.now, &placed);
                self.start(rank.job, placed);
                self.review_waiting_jobs();
                continue;
            }
            stuck += 1;
            let blocked = if has_licences { self.obstacle(&plan, &wants) } else { Some(Blocked::Licences) };
            if blocked == Some(Blocked::Resources) {
                plan.protect(wants);
            }
            if self.jobs.get(&rank.job).is_some_and(|job| job.blocked != blocked) {
                self.record(rank.job, Event::Blocked(blocked));
            }
        }
    }

    fn place_around(&self, plan: &mut Plan, wants: &[Want]) -> Option<Vec<Placed>> {
        let placed = self.place(wants, &|node, _| self.nodes.all[node].free())?;
        if plan.is_empty() {
            return Some(placed);
        }
        plan.reserve(self);
        self.place(wants, &|node, limit| plan.spare(node, self.nodes.all[node].free(), limit.after(self.now)))
    }

    /// None if all that is in the way is a job further up the queue.
    fn obstacle(&self, plan: &Plan, wants: &[Want]) -> Option<Blocked> {
        if let Some(want) = wants.iter().find(|want| self.open_partitions(want).next().is_none()) {
            let state =
                want.partitions.first().and_then(|name| self.nodes.partition(name)).map(|first| first.view.state);
            return Some(match state {
                Some(PartitionState::Down) => Blocked::PartitionDown,
                Some(PartitionState::Inactive) | None => Blocked::PartitionInactive,
                Some(PartitionState::Up | PartitionState::Drain) => Blocked::PartitionLimit,
            });
        }
        if plan.protects_one_like(wants) {
            return None;
        }
        let emptied = |node: NodeIndex, _| {
            let node = &self.nodes.all[node];
            if node.takes_jobs() { node.whole() } else { Free::default() }
        };
        Some(if self.place(wants, &emptied).is_some() { Blocked::Resources } else { Blocked::NodesUnavailable })
    }

    fn open_partitions(&self, want: &Want) -> impl Iterator<Item = &Group> {
        want.partitions.iter().filter_map(|name| self.nodes.partition(name)).filter(|partition| {
            matches!(partition.view.state, PartitionState::Up | PartitionState::Drain)
                && want.time_limit.is_none_or(|limit| limit <= partition.view.max_time)
        })
    }

    /// Places all the components or none.
    pub(crate) fn place(&self, wants: &[Want], offer: Offer) -> Option<Vec<Placed>> {
        let mut placed: Vec<Placed> = Vec::with_capacity(wants.len());
        for want in wants {
            let next = self.open_partitions(want).find_map(|partition| {
                let terms = partition.terms(&want.shape, want.time_limit);
                let left = |node| {
                    let taken = placed.iter().flat_map(|earlier| &earlier.claims).filter(|claim| claim.node == node);
                    taken.fold(offer(node, terms.time_limit), |free, claim| free.minus(claim.amount))
                };
                let claims =
                    Fitting { nodes: &self.nodes, partition, shape: &want.shape, memory: terms.memory }.place(&left)?;
                Some(Placed { terms, claims })
            })?;
            placed.push(next);
        }
        Some(placed)
    }
}
