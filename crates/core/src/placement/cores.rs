//! Picks the very cores and GPUs of a node, once it is known how many are to be had.

use muster_model::{CpuAllocator, Gpus, IndexSet, NodeAllocation, Shape, SocketOrder};

use crate::nodes::node::Node;
use crate::nodes::resources::{GpuBits, NodeResources, bits, numbers};

/// A number of CPUs, for tasks that have `each` and use these GPUs.
pub(crate) struct CpuNeed<'a> {
    pub cpus: u32,
    pub each: u32,
    pub gpus: &'a IndexSet,
    pub order: SocketOrder,
}

impl Node {
    fn near(&self, gpu: u32) -> IndexSet {
        self.found_gpus()
            .get(gpu as usize)
            .filter(|_| self.binds())
            .map(|found| found.near.clone())
            .unwrap_or_default()
    }

    /// Picks GPUs from one side of the machine if any has enough; but from each in turn for a job that counts sockets.
    pub(crate) fn pick_gpus(&self, free: GpuBits, count: u32, shape: &Shape) -> GpuBits {
        let free = Vec::from_iter(numbers(free).iter());
        let sides = free.chunk_by(|&a, &b| self.near(a) == self.near(b));
        let mut ranked: Vec<_> = sides
            .flat_map(|side| {
                let rank = move |turn| {
                    if shape.sockets > Some(1) {
                        turn
                    } else {
                        usize::from(side.len() < count as usize)
                    }
                };
                side.iter().enumerate().map(move |(turn, &gpu)| (rank(turn), gpu))
            })
            .collect();
        ranked.sort_unstable();
        bits(ranked.into_iter().map(|(_, gpu)| gpu).take(count as usize))
    }

    pub(crate) fn pick_cpus(&self, free: &IndexSet, need: &CpuNeed) -> IndexSet {
        if self.localities.len() < 2 || need.cpus >= free.len() {
            return free.lowest(need.cpus);
        }
        // The allocator would reach the same result, one task at a time.
        let mut each_left = self.localities.iter().map(|locality| locality.cpus.intersection(free));
        if need.order == SocketOrder::Block
            && need.gpus.is_empty()
            && let Some(roomy) = each_left.find(|left| left.len() >= need.cpus)
        {
            return roomy.lowest(need.cpus);
        }
        let mut dealer = CpuAllocator::new(
            &self.localities,
            free,
            need.cpus,
            need.order,
            self.hardware.threads_per_core,
        );
        let tasks = need.cpus.div_ceil(need.each);
        let gpus = Vec::from_iter(need.gpus.iter());
        (0..tasks).fold(IndexSet::default(), |picked, task| {
            let gpu = gpus.get(task as usize * gpus.len() / tasks as usize);
            let near = gpu.map(|&gpu| self.near(gpu)).unwrap_or_default();
            picked.union(&dealer.take(need.each.min(need.cpus - picked.len()), &near))
        })
    }

    /// Picks the CPUs and GPUs for an amount, which must be free and be whole cores.
    pub(crate) fn allocation(&self, amount: NodeResources, shape: &Shape) -> NodeAllocation {
        let (threads, used_threads) = self.threads(shape.threads_per_core);
        if amount.shared_cpus > 0 {
            // A core's threads always have the same jobs, and so stay together.
            let mut cpus = Vec::from_iter(0..self.hardware.cpus());
            cpus.sort_by_key(|&cpu| self.jobs_on_cpus.get(cpu as usize).copied().unwrap_or(0));
            return self.allocation_on(
                cpus.into_iter().take(amount.shared_cpus as usize).collect(),
                amount,
                shape,
            );
        }
        // Jobs are packed, which leaves whole sockets for others, unless they speak of sockets.
        let is_spread = shape.tasks_per_socket.is_some() || shape.sockets > Some(1);
        let need = CpuNeed {
            cpus: amount.cpus,
            each: shape.task_cpus().div_ceil(used_threads).saturating_mul(threads),
            gpus: &numbers(amount.gpus),
            order: if is_spread {
                SocketOrder::Cyclic
            } else {
                SocketOrder::Block
            },
        };
        self.allocation_on(self.pick_cpus(&self.open_cpus(), &need), amount, shape)
    }

    /// `held` is the CPUs of whole cores.
    pub(crate) fn allocation_on(&self, held: IndexSet, amount: NodeResources, shape: &Shape) -> NodeAllocation {
        let (threads, used_threads) = self.threads(shape.threads_per_core);
        let gpus = numbers(amount.gpus);
        let idle_cpus: IndexSet = if used_threads < threads {
            held.iter().filter(|cpu| cpu % threads >= used_threads).collect()
        } else {
            IndexSet::default()
        };
        // A type comes twice where another's device is between two of its own.
        let first_of_kind =
            |&(place, kind): &(usize, &Gpus)| self.gpus[..place].iter().all(|earlier| earlier.kind != kind.kind);
        let kinds = self
            .gpus
            .iter()
            .enumerate()
            .filter(first_of_kind)
            .filter_map(|(_, gpus)| gpus.kind.as_ref());
        let gpus_by_kind = kinds.map(|kind| (kind.clone(), numbers(amount.gpus & self.gpus_of_kind(Some(kind)))));
        let resources = self.resources().zip(amount.counted).filter(|&(_, count)| count > 0);
        let shared_gpu = amount
            .shards
            .iter()
            .position(|&count| count > 0)
            .filter(|_| amount.gpus == 0);
        NodeAllocation {
            shared_gpu: shared_gpu.map(|gpu| gpu as u32),
            node: self.name().into(),
            cpus: held.minus(&idle_cpus),
            idle_cpus,
            gpus,
            gpus_by_kind: gpus_by_kind.filter(|(_, gpus)| !gpus.is_empty()).collect(),
            memory_mb: amount.memory_mb,
            resources: resources.map(|((name, _), count)| (name.clone(), count)).collect(),
        }
    }
}
