//! Which of a node's CPUs are close to each other, and how tasks are kept to those. The scheduler picks a job's and
//! a step's CPUs by this rule, and a supervisor picks each task's by it.

use serde::{Deserialize, Serialize};

use crate::IndexSet;

/// The CPUs that share a socket and a NUMA node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locality {
    pub socket: u32,
    pub cpus: IndexSet,
}

/// How a node's tasks go to its sockets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketOrder {
    /// One is filled before the next is used.
    Block,
    /// A task to each in turn.
    #[default]
    Cyclic,
    /// A core to each in turn, so that a task spans them.
    FullCyclic,
}

/// Hands out free CPUs, a task at a time.
pub struct CpuAllocator {
    /// What is left of each.
    localities: Vec<Locality>,
    /// The NUMA nodes that could hold all the tasks.
    roomy: Vec<bool>,
    /// How many turns each socket has had.
    turns: Vec<u32>,
    order: SocketOrder,
    core: u32,
}

impl CpuAllocator {
    /// `wanted` CPUs will be taken in all, and a core has `core` of them.
    pub fn new(localities: &[Locality], free: &IndexSet, wanted: u32, order: SocketOrder, core: u32) -> Self {
        let left = |whole: &Locality| Locality {
            socket: whole.socket,
            cpus: whole.cpus.intersection(free),
        };
        let localities: Vec<_> = localities.iter().map(left).collect();
        Self {
            roomy: localities
                .iter()
                .map(|locality| locality.cpus.len() >= wanted)
                .collect(),
            turns: vec![
                0;
                localities
                    .iter()
                    .map(|locality| locality.socket as usize + 1)
                    .max()
                    .unwrap_or(0)
            ],
            localities,
            order,
            core: core.max(1),
        }
    }

    /// From one locality if any has enough, and then from one that has some of the CPUs `near` the task's GPUs.
    /// There are fewer only if there are no more.
    pub fn take(&mut self, count: u32, near: &IndexSet) -> IndexSet {
        let turn = if self.order == SocketOrder::FullCyclic {
            self.core
        } else {
            count
        };
        let mut taken = IndexSet::default();
        loop {
            let wanted = turn.min(count - taken.len());
            let open = self
                .localities
                .iter()
                .enumerate()
                .filter(|(_, locality)| !locality.cpus.is_empty());
            let best = open.min_by_key(|&(index, Locality { socket, cpus })| {
                let spread = match self.order {
                    SocketOrder::Block => u32::from(!self.roomy[index]),
                    _ => self.turns[*socket as usize],
                };
                (
                    cpus.len() < wanted,
                    near.is_empty() || cpus.intersection(near).is_empty(),
                    spread,
                )
            });
            let Some((index, _)) = best.filter(|_| wanted > 0) else {
                return taken;
            };
            let Locality { socket, cpus } = &mut self.localities[index];
            let more = cpus.lowest(wanted);
            cpus.remove(&more);
            taken.add(&more);
            // A task that is larger than a locality stays on its socket if it can.
            self.turns[*socket as usize] += u32::from(more.len() == wanted);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn deals_each_free_cpu_once_and_splits_no_task_that_fits(
            free in prop::collection::btree_set(0..32u32, 0..32),
            sizes in prop::collection::vec(1..12u32, 1..12),
            order in prop::sample::select(vec![SocketOrder::Block, SocketOrder::Cyclic]),
        ) {
            let quarter = |index: u32| Locality { socket: index / 2, cpus: (index * 8..index * 8 + 8).collect() };
            let (localities, mut free) = ([0, 1, 2, 3].map(quarter), IndexSet::from_iter(free));
            let mut dealer = CpuAllocator::new(&localities, &free, sizes.iter().sum(), order, 1);
            for size in sizes {
                let held_by_one = |set: &IndexSet| localities.iter().any(|one| one.cpus.intersection(set).len() >= size);
                let taken = dealer.take(size, &IndexSet::default());
                prop_assert_eq!(taken.intersection(&free).len(), size.min(free.len()));
                prop_assert_eq!(held_by_one(&taken), held_by_one(&free));
                free = free.minus(&taken);
            }
        }
    }
}
