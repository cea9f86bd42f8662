//! Tries a job in each of its partitions, within the reservations that apply at a given time.

use muster_model::{EffectiveLimits, IndexSet, NodeAllocation, PartitionState, Shape, TimeLimit, Timestamp};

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
    /// Adds what one of the class's jobs would count for, if it ran there.
    pub(crate) fn with_placed(&self, demand: ResourceUse, class: &JobClass, placed: &[Placement]) -> ResourceUse {
        let add = |demand: ResourceUse, (request, placed): (&ResourceRequest, &Placement)| {
            // Which CPUs they are counts for nothing here.
            let allocation = |&Claim { node, amount }: &Claim| {
                self.nodes.all[node].allocation_on(IndexSet::below(amount.taken_cpus()), amount, &request.shape)
            };
            let demand = demand.on_nodes(placed.claims.iter().map(|claim| claim.node));
            let allocations = Vec::from_iter(placed.claims.iter().map(allocation));
            let resources = || request.shape.holdings(&allocations).collect();
            let limits = self.priced(placed.limits.clone(), &class.association_key.qos, resources);
            demand.with_allocations(&request.shape, &limits, &allocations)
        };
        class.requests.iter().zip(placed).fold(demand, add)
    }

    pub(crate) fn allocations(&self, shape: &Shape, claims: &[Claim]) -> Vec<NodeAllocation> {
        claims
            .iter()
            .map(|claim| self.nodes.all[claim.node].allocation(claim.amount, shape))
            .collect()
    }

    pub(crate) fn open_partitions(&self, request: &ResourceRequest) -> impl Iterator<Item = &Partition> {
        request
            .partitions
            .iter()
            .filter_map(|name| self.nodes.partition(name))
            .filter(|partition| {
                matches!(partition.view.state, PartitionState::Up | PartitionState::Drain)
                    && partition.allows_time(&request.shape, request.time_limit)
            })
    }

    pub(crate) fn could_ever_place(&self, requests: &[ResourceRequest]) -> bool {
        self.place(requests, None, &self.nodes.capacities, &offer_everything)
            .is_some()
    }

    /// Places all the components or none, for a start `at` some time; or at none, which meets no reservation.
    pub(crate) fn place(
        &self,
        requests: &[ResourceRequest],
        at: Option<Timestamp>,
        free_index: &FreeIndex,
        offer: Offer,
    ) -> Option<Vec<Placement>> {
        let mut placed: Vec<Placement> = Vec::new();
        for request in requests {
            let next = self.open_partitions(request).find_map(|partition| {
                let limits = partition.limits(&request.shape, request.time_limit);
                let selector = NodeSelector {
                    barred_gpus: &request.barred_gpus,
                    most_switches: request.most_switches,
                    ..NodeSelector::new(&self.nodes, partition, &request.shape, &limits)
                };
                self.find_access(request, at, limits.time_limit, |access| {
                    let time_limit = access.time_limit;
                    let left = |node: NodeIndex| {
                        let offered = if at.is_none_or(|at| self.nodes.all[node].lasts_until(time_limit.after(at))) {
                            access.share(node, offer(node, time_limit, free_index.of(node)))
                        } else {
                            NodeResources::default()
                        };
                        let taken = placed
                            .iter()
                            .flat_map(|earlier| &earlier.claims)
                            .filter(|claim| claim.node == node);
                        taken.fold(offered, |free, claim| free.minus(claim.amount))
                    };
                    let mut claims = access
                        .has_licences_for(&request.shape)
                        .then(|| selector.place(free_index, &left))??;
                    if at == Some(self.now) && self.config.power.has_programs() {
                        claims = selector.wake_fewest(claims, free_index, &left);
                    }
                    let limits = EffectiveLimits {
                        time_limit,
                        magnet: access.magnet().cloned().map(Into::into),
                        ..limits.clone()
                    };
                    Some(Placement { limits, claims })
                })
            })?;
            placed.push(next);
        }
        Some(placed)
    }
}

pub(crate) fn offer_everything(_: NodeIndex, _: TimeLimit, free: NodeResources) -> NodeResources {
    free
}
