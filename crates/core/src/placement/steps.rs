//! Lays a step's tasks out over its job's nodes and CPUs.

use muster_model::{
    Distribution, GpuRequest, GpusPer, IndexSet, Job, Memory, NodeAllocation, NodeCount, Step, StepNode, StepRequest,
    StepUnsatisfiable, spread,
};

use super::candidates::{Candidate, Capacity, choose, total_room};
use super::cores::CpuNeed;
use super::select::MAX_OVERCOMMITTED;
use crate::nodes::Nodes;
use crate::nodes::node::Node;

/// The step's parts, or None while other steps hold what it needs.
pub(crate) fn lay_out(
    nodes: &Nodes,
    job: &Job,
    request: &StepRequest,
) -> Result<Option<Vec<StepNode>>, StepUnsatisfiable> {
    let when_idle = StepLayout {
        nodes,
        job,
        request,
        others: &[],
    }
    .parts()?;
    if request.overlap || job.steps.iter().all(|step| !step.holds_cpus) {
        return Ok(Some(when_idle));
    }
    Ok(StepLayout {
        nodes,
        job,
        request,
        others: &job.steps,
    }
    .parts()
    .ok())
}

struct StepLayout<'a> {
    nodes: &'a Nodes,
    job: &'a Job,
    request: &'a StepRequest,
    others: &'a [Step],
}

impl StepLayout<'_> {
    fn task_cpus(&self) -> u32 {
        self.request.cpus_per_task.unwrap_or(1).max(1)
    }

    fn parts(&self) -> Result<Vec<StepNode>, StepUnsatisfiable> {
        let allocations = self.job.allocations();
        let place_of = |name: &String| {
            allocations
                .iter()
                .position(|allocation| allocation.node == *name)
                .ok_or_else(|| StepUnsatisfiable::NodeOutside(name.clone()))
        };
        let ranks = match &self.request.distribution {
            Distribution::Arbitrary(hosts) => {
                self.as_listed(&hosts.iter().map(place_of).collect::<Result<Vec<_>, _>>()?)?
            }
            _ => self.by_rule(
                &self
                    .request
                    .required_nodes
                    .iter()
                    .map(place_of)
                    .collect::<Result<Vec<_>, _>>()?,
            )?,
        };
        let free_gpus: Vec<_> = ranks
            .iter()
            .map(|(place, _)| self.free_gpus(&allocations[*place]))
            .collect();
        let of_job = spread(
            self.gpus_per(GpusPer::Job),
            &free_gpus.iter().map(IndexSet::len).collect::<Vec<_>>(),
        );
        let part = |((place, ranks), (free, of_job)): ((usize, Vec<u32>), (IndexSet, u32))| {
            let wanted = |gpus: &GpuRequest| {
                if gpus.per == GpusPer::Job {
                    of_job
                } else {
                    gpus.total(1, ranks.len() as u32)
                }
            };
            let gpus = free.lowest(self.request.gpus.as_ref().map_or(u32::MAX, wanted));
            self.part(&allocations[place], ranks, gpus)
        };
        Ok(ranks
            .into_iter()
            .zip(free_gpus.into_iter().zip(of_job))
            .map(part)
            .collect())
    }

    fn as_listed(&self, places: &[usize]) -> Result<Vec<(usize, Vec<u32>)>, StepUnsatisfiable> {
        let mut ranks = vec![Vec::new(); self.job.allocations().len()];
        for (&place, rank) in places.iter().zip(0..) {
            ranks[place].push(rank);
        }
        for (allocation, ranks) in self.job.allocations().iter().zip(&ranks) {
            if ranks.len() as u32 > self.room(allocation) {
                return Err(self.shortage(ranks.len() as u32, self.room(allocation)));
            }
        }
        Ok(ranks
            .into_iter()
            .enumerate()
            .filter(|(_, ranks)| !ranks.is_empty())
            .collect())
    }

    fn by_rule(&self, required: &[usize]) -> Result<Vec<(usize, Vec<u32>)>, StepUnsatisfiable> {
        let request = self.request;
        let usable = self
            .job
            .allocations()
            .iter()
            .enumerate()
            .skip(request.skip_nodes as usize);
        let usable: Vec<_> = usable
            .filter(|(_, allocation)| request.excluded_nodes.iter().all(|name| allocation.node != name))
            .collect();
        let range = request.nodes.unwrap_or(NodeCount { min: 1, max: u32::MAX });
        let least = range.min.max(required.len() as u32).max(1);
        if (usable.len() as u32) < least {
            return Err(StepUnsatisfiable::Nodes {
                asked: least,
                usable: usable.len() as u32,
            });
        }
        let candidates = usable.iter().map(|&(place, allocation)| Candidate {
            place,
            room: Capacity {
                tasks: self.room(allocation),
                gpus: self.free_gpus(allocation).len(),
            },
        });
        let (forced, others): (Vec<_>, Vec<_>) = candidates
            .filter(|candidate| candidate.room.tasks > 0)
            .partition(|candidate| required.contains(&candidate.place));
        let count = range
            .max
            .min((forced.len() + others.len()) as u32)
            .min(request.tasks.unwrap_or(u32::MAX))
            .max(least);
        let tasks = request
            .tasks
            .unwrap_or(count.saturating_mul(request.tasks_per_node.unwrap_or(1)))
            .max(count);
        let mut roomiest: Vec<_> = forced.iter().chain(&others).copied().collect();
        roomiest.sort_by_key(|candidate| std::cmp::Reverse(candidate.room.tasks));
        let shortage = self.shortage(tasks, total_room(roomiest.iter().take(count as usize)).tasks);
        let has_required = forced.len() == required.len();
        let chosen = choose(
            forced,
            others,
            count,
            Capacity {
                tasks,
                gpus: self.gpus_per(GpusPer::Job),
            },
        )
        .filter(|_| has_required)
        .ok_or(shortage)?;
        let ranks = deal(
            &request.distribution,
            tasks,
            &chosen.iter().map(|candidate| candidate.room.tasks).collect::<Vec<_>>(),
        );
        Ok(chosen.iter().map(|candidate| candidate.place).zip(ranks).collect())
    }

    fn shortage(&self, tasks: u32, room: u32) -> StepUnsatisfiable {
        let held_mb = self
            .job
            .allocations()
            .iter()
            .map(|allocation| allocation.memory_mb)
            .max()
            .unwrap_or(0);
        let on_node = tasks
            .div_ceil(self.job.allocations().len() as u32)
            .saturating_mul(self.task_cpus());
        match self.request.memory.map(|memory| memory.on_node(on_node, 1, held_mb)) {
            Some(asked_mb) if asked_mb > held_mb => StepUnsatisfiable::Memory { asked_mb, held_mb },
            _ if self
                .request
                .gpus
                .as_ref()
                .is_some_and(|gpus| gpus.gpus.count > 0 && (room == 0 || gpus.total(1, tasks) > self.job.gpus())) =>
            {
                StepUnsatisfiable::Gpus { held: self.job.gpus() }
            }
            _ => StepUnsatisfiable::Cpus {
                tasks,
                cpus_per_task: self.task_cpus(),
                room,
            },
        }
    }

    fn others_on<'s>(
        &'s self,
        allocation: &'s NodeAllocation,
        holds: fn(&Step) -> bool,
    ) -> impl Iterator<Item = &'s StepNode> {
        self.others
            .iter()
            .filter(move |step| holds(step))
            .filter_map(|step| step.part(&allocation.node))
    }

    fn node(&self, allocation: &NodeAllocation) -> Option<&Node> {
        self.nodes.find(&allocation.node).map(|index| &self.nodes.all[index])
    }

    /// The job's, less the threads that the step leaves idle.
    fn usable_cpus(&self, allocation: &NodeAllocation) -> IndexSet {
        match self
            .node(allocation)
            .map(|node| node.threads(self.request.threads_per_core))
        {
            Some((all, used)) if used < all => allocation.cpus.iter().filter(|cpu| cpu % all < used).collect(),
            _ => allocation.cpus.clone(),
        }
    }

    fn free_cpus(&self, allocation: &NodeAllocation) -> IndexSet {
        self.others_on(allocation, |step| step.holds_cpus)
            .fold(self.usable_cpus(allocation), |free, part| free.minus(&part.cpus))
    }

    fn gpus_per(&self, per: GpusPer) -> u32 {
        self.request.gpus.as_ref().map_or(0, |gpus| gpus.count_per(per))
    }

    /// A step that asks for no GPUs sees all of its job's.
    fn free_gpus(&self, allocation: &NodeAllocation) -> IndexSet {
        let Some(wanted) = &self.request.gpus else {
            return allocation.gpus.clone();
        };
        let of_kind = |kind| {
            allocation
                .gpus_by_kind
                .iter()
                .find(|(held_kind, _)| held_kind == kind)
                .map(|(_, gpus)| gpus.clone())
                .unwrap_or_default()
        };
        let suitable = wanted.gpus.kind.as_ref().map_or(allocation.gpus.clone(), of_kind);
        self.others_on(allocation, |step| step.holds_gpus)
            .fold(suitable, |free, part| free.minus(&part.gpus))
    }

    /// How many of the step's tasks a node can take.
    fn room(&self, allocation: &NodeAllocation) -> u32 {
        let request = self.request;
        let cpus = self.free_cpus(allocation).len();
        let held_mb: u64 = self
            .others_on(allocation, |step| step.holds_memory)
            .map(|part| part.memory_mb)
            .sum();
        let free_mb = allocation.memory_mb.saturating_sub(held_mb);
        let cpus = match request.memory {
            _ if !request.exact && cpus < self.usable_cpus(allocation).len() => 0,
            Some(Memory::PerCpu(mb)) => free_mb
                .checked_div(mb)
                .map_or(cpus, |by_memory| by_memory.min(cpus.into()) as u32),
            Some(Memory::PerNode(mb)) if mb > free_mb => 0,
            _ => cpus,
        };
        let fit = if request.overcommit && cpus > 0 {
            cpus.max(MAX_OVERCOMMITTED)
        } else {
            cpus / self.task_cpus()
        };
        let gpus = self.free_gpus(allocation).len();
        let by_gpus = if gpus < self.gpus_per(GpusPer::Node) {
            Some(0)
        } else {
            gpus.checked_div(self.gpus_per(GpusPer::Task))
        };
        let sockets = self.node(allocation).map_or(1, |node| node.hardware.sockets);
        let by_sockets = request.tasks_per_socket.map(|each| each.saturating_mul(sockets));
        [request.tasks_per_node, by_gpus, by_sockets]
            .into_iter()
            .flatten()
            .fold(fit, u32::min)
    }

    fn part(&self, allocation: &NodeAllocation, ranks: Vec<u32>, gpus: IndexSet) -> StepNode {
        let free = self.free_cpus(allocation);
        let need = CpuNeed {
            cpus: (ranks.len() as u32).saturating_mul(self.task_cpus()),
            each: self.task_cpus(),
            gpus: &gpus,
            order: self.request.socket_order,
        };
        let cpus = match self.node(allocation) {
            Some(node) if self.request.exact => node.pick_cpus(&free, &need),
            _ => free,
        };
        let memory = self.request.memory.unwrap_or(self.job.limits.memory);
        let memory_mb = memory
            .on_node(cpus.len(), gpus.len(), allocation.memory_mb)
            .min(allocation.memory_mb);
        StepNode {
            node: allocation.node.clone(),
            ranks,
            cpus,
            gpus,
            memory_mb,
            report: None,
        }
    }
}

/// Gives each node its ranks. There is room for them all, and there are no fewer tasks than nodes.
fn deal(distribution: &Distribution, tasks: u32, room: &[u32]) -> Vec<Vec<u32>> {
    let (limits, turn) = match distribution {
        Distribution::Block | Distribution::Arbitrary(_) => (spread(tasks, room), u32::MAX),
        Distribution::Packed => (room.to_vec(), u32::MAX),
        Distribution::Cyclic => (room.to_vec(), 1),
        Distribution::Plane(size) => (room.to_vec(), (*size).max(1)),
    };
    let mut ranks = vec![Vec::new(); room.len()];
    let mut next = 0;
    while next < tasks {
        for node in 0..ranks.len() {
            let owed_to_later_nodes = if ranks[node].is_empty() {
                (ranks.len() - node - 1) as u32
            } else {
                0
            };
            let count = turn
                .min(limits[node] - ranks[node].len() as u32)
                .min(tasks - next - owed_to_later_nodes);
            ranks[node].extend(next..next + count);
            next += count;
        }
    }
    ranks
}
