//! Tries a job in each of its partitions, within the reservations that apply at a given time.

use muster_model::*;

use crate::cluster::Cluster;
use crate::index::queue::{JobClass, ResourceRequest};
use crate::index::usage::ResourceUse;
use crate::nodes::free_index::FreeIndex;
use crate::nodes::node::NodeIndex;
use crate::nodes::partition::Partition;
use crate::nodes::resources::{Claim, NodeResources};
use crate::placement::Placement;
use crate::placement::select::NodeSelector;

/// What a node offers, of all that it has free, to a job with a given time limit.
pub(crate) type Offer<'a> = &'a dyn Fn(NodeIndex, TimeLimit, NodeResources) -> NodeResources;

impl Cluster {
    /// Adds what one of the line's jobs would count for, if it ran there.
    pub(crate) fn with_placed(&self, demand: ResourceUse, line: &JobClass, placed: &[Placement]) -> ResourceUse {
        let add = |demand: ResourceUse, (want, placed): (&ResourceRequest, &Placement)| {
            // Which CPUs they are counts for nothing here.
            let share = |&Claim { node, amount }: &Claim| {
                self.nodes.all[node].share_of(IndexSet::below(amount.cpus), amount, &want.shape)
            };
            let demand = demand.on_nodes(placed.claims.iter().map(|claim| claim.node));
            demand.with_shares(&want.shape, &placed.terms, &Vec::from_iter(placed.claims.iter().map(share)))
        };
        line.wants.iter().zip(placed).fold(demand, add)
    }

    pub(crate) fn shares(&self, shape: &Shape, claims: &[Claim]) -> Vec<NodeAllocation> {
        claims.iter().map(|claim| self.nodes.all[claim.node].share(claim.amount, shape)).collect()
    }

    pub(crate) fn open_partitions(&self, want: &ResourceRequest) -> impl Iterator<Item = &Partition> {
        want.partitions.iter().filter_map(|name| self.nodes.partition(name)).filter(|partition| {
            matches!(partition.view.state, PartitionState::Up | PartitionState::Drain)
                && want.time_limit.is_none_or(|limit| limit <= partition.view.max_time)
        })
    }

    pub(crate) fn could_ever_place(&self, wants: &[ResourceRequest]) -> bool {
        self.place(wants, None, &self.nodes.capacities, &all_of_it).is_some()
    }

    /// Places all the components or none, for a start `at` some time; or at none, which meets no reservation.
    pub(crate) fn place(
        &self,
        wants: &[ResourceRequest],
        at: Option<Timestamp>,
        vacancies: &FreeIndex,
        offer: Offer,
    ) -> Option<Vec<Placement>> {
        let mut placed: Vec<Placement> = Vec::new();
        for want in wants {
            let next = self.open_partitions(want).find_map(|partition| {
                let mut terms = partition.terms(&want.shape, want.time_limit);
                let access = self.access(want.reservation.as_deref(), at, &mut terms.time_limit)?;
                let left = |node: NodeIndex| {
                    let lasts = at.is_none_or(|at| self.nodes.all[node].lasts_until(terms.time_limit.after(at)));
                    let offered = if lasts && access.admits(node) {
                        offer(node, terms.time_limit, vacancies.of(node))
                    } else {
                        NodeResources::default()
                    };
                    let taken = placed.iter().flat_map(|earlier| &earlier.claims).filter(|claim| claim.node == node);
                    taken.fold(offered, |free, claim| free.minus(claim.amount))
                };
                let claims = NodeSelector::new(&self.nodes, partition, &want.shape, &terms).place(vacancies, &left)?;
                Some(Placement { terms, claims })
            })?;
            placed.push(next);
        }
        Some(placed)
    }
}

pub(crate) fn all_of_it(_: NodeIndex, _: TimeLimit, free: NodeResources) -> NodeResources {
    free
}
