//! Chooses a job's nodes, and how much it takes of each.

use muster_model::{
    Constraint, EffectiveLimits, FeatureTest, GpusPer, Hardware, Memory, NodeCount, SHARDS, Shape, spread,
};

use super::candidates::{Candidate, Capacity, NextCandidate, choose, every_candidate, fewest_nodes, shortlist};
use crate::nodes::Nodes;
use crate::nodes::free_index::{FreeIndex, NodeSummary};
use crate::nodes::node::{Node, NodeIndex};
use crate::nodes::partition::Partition;
use crate::nodes::resources::{Claim, GpuBits, NodeResources, Tenancy};
use crate::nodes::shards;

/// The most tasks that a node takes when they share its CPUs.
pub(crate) const MAX_OVERCOMMITTED: u32 = 1024;

/// One job in one partition.
#[derive(Clone, Copy)]
pub(crate) struct NodeSelector<'a> {
    pub nodes: &'a Nodes,
    pub partition: &'a Partition,
    pub shape: &'a Shape,
    pub memory: Memory,
    pub exclusive: bool,
    pub tenancy: Tenancy,
    /// How many jobs may be on each CPU once this one is, where they share CPUs.
    pub jobs_per_cpu: u32,
    pub barred_gpus: &'a [String],
    /// The job's constraint, or its preference while that is being tried.
    pub constraint: Option<&'a Constraint>,
    pub most_switches: Option<u32>,
}

impl<'a> NodeSelector<'a> {
    pub(crate) fn new(nodes: &'a Nodes, partition: &'a Partition, shape: &'a Shape, limits: &EffectiveLimits) -> Self {
        Self {
            nodes,
            partition,
            shape,
            memory: limits.memory,
            exclusive: limits.exclusive,
            tenancy: Tenancy {
                shares_cpus: limits.shares_cpus,
                cap_slot: partition.cap_slot,
            },
            jobs_per_cpu: partition.view.rules.jobs_per_cpu.unwrap_or(1),
            barred_gpus: &[],
            constraint: shape.constraint.as_deref(),
            most_switches: None,
        }
    }

    /// Finds room in what `free` says that each node has, which is never more than the free index has.
    pub(crate) fn place(
        &self,
        free_index: &FreeIndex,
        free: &dyn Fn(NodeIndex) -> NodeResources,
    ) -> Option<Vec<Claim>> {
        if self.memory_over_rule().is_some() {
            return None;
        }
        let preferring = self.shape.preference.as_deref().map(|preference| Self {
            constraint: Some(preference),
            ..*self
        });
        let mut selectors = preferring.iter().chain([self]);
        selectors.find_map(|selector| selector.place_constrained(free_index, free))
    }

    fn place_constrained(
        &self,
        free_index: &FreeIndex,
        free: &dyn Fn(NodeIndex) -> NodeResources,
    ) -> Option<Vec<Claim>> {
        // CPUs are shared only once there are no idle ones.
        let unshared = (self.tenancy.shares_cpus && self.jobs_per_cpu > 1).then_some(Self {
            jobs_per_cpu: 1,
            ..*self
        });
        let mut chosen = unshared
            .iter()
            .chain([self])
            .find_map(|selector| selector.choose_best(free_index, free))?;
        chosen.sort_unstable_by_key(|candidate| self.partition.name_order[candidate.place]);
        Some(self.claims(&chosen, free))
    }

    /// A job would sooner have more nodes, or more switches, than nodes of a worse grade.
    fn choose_best(&self, free_index: &FreeIndex, free: &dyn Fn(NodeIndex) -> NodeResources) -> Option<Vec<Candidate>> {
        let first_fit = |next: NextCandidate| match self.shape.is_contiguous {
            true => self.choose_contiguous(next),
            false => self.choose_nodes(next),
        };
        let before = |end| self.choose_before(end, free_index, free, &first_fit);
        let mut chosen = before(usize::MAX)?;
        let grades = &self.partition.grades;
        let last_place = |chosen: &[Candidate]| chosen.last().map_or(0, |candidate| candidate.place);
        let grade = |chosen: &[Candidate]| grades.partition_point(|&start| start <= last_place(chosen));
        // One that asks for a range of nodes gets as many as it can.
        if !self
            .shape
            .nodes
            .map_or(self.shape.is_spread, |nodes| nodes.min < nodes.max)
        {
            let better = &grades[..grade(&chosen)];
            let enough = better.partition_point(|&end| before(end).is_none());
            chosen = better.get(enough).and_then(|&end| before(end)).unwrap_or(chosen);
        }
        if self.shape.is_contiguous || !self.spans_switches(&chosen) {
            return Some(chosen);
        }
        let together = |next: NextCandidate| self.choose_together(next, chosen.len());
        let ends = grades.get(grade(&chosen)).copied().into_iter().chain([usize::MAX]);
        ends.filter_map(|end| self.choose_before(end, free_index, free, &together))
            .next()
            .or_else(|| self.most_switches.is_none().then(|| chosen.clone()))
    }

    /// Has `choose` choose among the partition's members before the place `end`.
    fn choose_before(
        &self,
        end: usize,
        free_index: &FreeIndex,
        free: &dyn Fn(NodeIndex) -> NodeResources,
        choose: &dyn Fn(NextCandidate) -> Option<Vec<Candidate>>,
    ) -> Option<Vec<Candidate>> {
        let among = |alike: Option<&FeatureTest>| {
            let next = |mut place, tasks| {
                let least = self.least_for(tasks);
                loop {
                    place = free_index
                        .next(self.partition, place, least)
                        .filter(|&place| place < end)?;
                    let index = self.partition.members[place];
                    let node = &self.nodes.all[index];
                    let free = free(index);
                    let room = self.room(node, free);
                    if room >= tasks && self.admits(node) && alike.is_none_or(|test| test.passes(node.features())) {
                        return Some(Candidate {
                            place,
                            room: Capacity {
                                tasks: room,
                                gpus: self.usable(node, free).1,
                            },
                        });
                    }
                    place += 1;
                }
            };
            choose(&next)
        };
        match self.constraint.map_or(&[][..], |constraint| &constraint.alike) {
            [] => among(None),
            alike => alike.iter().find_map(|test| among(Some(test))),
        }
    }

    /// What a node cannot do without if it is to have room for so many tasks.
    fn least_for(&self, tasks: u32) -> NodeSummary {
        let shape = self.shape;
        let leanest = self.partition.leanest;
        let together = shape.tasks_per_node.filter(|_| shape.tasks_on_required.is_none());
        let tasks = if shape.overcommit {
            1
        } else {
            tasks.max(together.unwrap_or(1).min(shape.tasks.unwrap_or(u32::MAX)))
        };
        let cpus = tasks
            .saturating_mul(shape.task_cpus())
            .max(shape.min_cpus_per_node.unwrap_or(1));
        let gpus = shape.gpus_per(GpusPer::Node).max(shape.gpus.is_some().into());
        let memory_mb = self.memory.on_node(cpus, gpus, leanest.memory_mb);
        NodeSummary {
            cpus: if self.takes_whole_nodes() {
                cpus.max(leanest.cpus)
            } else {
                cpus
            },
            gpus,
            memory_mb,
        }
    }

    /// Whether the job has as many nodes as it may, and not as few as will hold it.
    pub(super) fn takes_most_nodes(&self) -> bool {
        self.shape.nodes.is_some() || self.shape.is_spread
    }

    /// The most nodes, up to so many, that the job may have.
    pub(super) fn listed_count(&self, count: u32) -> Option<u32> {
        match &self.shape.node_counts[..] {
            [] => Some(count),
            listed => listed.iter().copied().rfind(|&listed| listed <= count),
        }
    }

    pub(super) fn choose_among(&self, mut candidates: Vec<Candidate>) -> Option<Vec<Candidate>> {
        candidates.sort_unstable_by_key(|candidate| candidate.place);
        self.choose_nodes(&|place, tasks| {
            let later = &candidates[candidates.partition_point(|candidate| candidate.place < place)..];
            later.iter().find(|candidate| candidate.room.tasks >= tasks).copied()
        })
    }

    fn choose_nodes(&self, next: NextCandidate) -> Option<Vec<Candidate>> {
        let need = self.need();
        let range = self.node_range()?;
        let all = |tasks| every_candidate(next, tasks);
        // Most jobs fit on one node, and then the first that has room will do.
        if range.min == 1 && (range.max == 1 || !self.takes_most_nodes()) && !self.has_forced_nodes() {
            match all(need.tasks.max(1)).find(|candidate| candidate.room.holds(need)) {
                Some(candidate) => return Some(vec![candidate]),
                None if range.max == 1 => return None,
                None => {}
            }
        }
        let mut others = if self.has_forced_nodes() || need.gpus > 0 {
            all(1).collect()
        } else {
            shortlist(
                next,
                if self.takes_most_nodes() {
                    NodeCount::exactly(range.max)
                } else {
                    range
                },
                need,
            )
        };
        let forced = self.take_forced(&mut others)?;
        let count = match self.takes_most_nodes() {
            true => range.max.min((forced.len() + others.len()) as u32),
            false => fewest_nodes(&forced, &others, need)?.max(range.min),
        };
        let count = self.listed_count(count)?;
        (range.min..=range.max)
            .contains(&count)
            .then(|| choose(forced, others, count, need))?
    }

    pub(crate) fn node_range(&self) -> Option<NodeCount> {
        let shape = self.shape;
        let view = &self.partition.view;
        let min = shape.least_nodes();
        let by_gpus = Some(self.shape.gpus_per(GpusPer::Job)).filter(|&gpus| gpus > 0);
        let by_tasks = shape
            .tasks
            .or(by_gpus)
            .unwrap_or(if shape.nodes.is_some() { u32::MAX } else { min });
        let max = shape.nodes.map_or(u32::MAX, |nodes| nodes.max).min(by_tasks.max(min));
        let max = max
            .min(by_gpus.unwrap_or(u32::MAX))
            .min(view.max_nodes.filter(|_| !shape.waivers.max_nodes).unwrap_or(u32::MAX));
        let min = min.max(view.rules.min_nodes.filter(|_| !shape.waivers.min_nodes).unwrap_or(0));
        (min <= max).then_some(NodeCount { min, max })
    }

    pub(crate) fn admits(&self, node: &Node) -> bool {
        let mut every = self.constraint.iter().flat_map(|constraint| &constraint.every);
        self.shape
            .only_nodes
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| name == node.name()))
            && !self.shape.excluded_nodes.iter().any(|name| name == node.name())
            && every.all(|test| test.passes(node.features()))
    }

    /// The tasks that must all go on one node, wherever it is.
    pub(crate) fn tasks_together(&self, node: &Node) -> Option<u32> {
        let shape = self.shape;
        let placed = shape.tasks_on_required.as_ref().and_then(|counts| {
            counts
                .get(shape.required_nodes.iter().position(|name| name == node.name())?)
                .copied()
        });
        placed.or(shape.tasks_per_node.map(|each| each.min(shape.tasks.unwrap_or(each))))
    }

    /// The free GPUs that are of the job's type.
    pub(crate) fn suitable_gpus(&self, node: &Node, free: NodeResources) -> GpuBits {
        let Some(wanted) = &self.shape.gpus else { return 0 };
        let of_kind = node.unshared_gpus(free) & node.gpus_of_kind(wanted.gpus.kind.as_ref());
        self.barred_gpus
            .iter()
            .fold(of_kind, |left, kind| left & !node.gpus_of_kind(Some(kind)))
    }

    /// In a partition that may have only some of a node's CPUs, an exclusive job takes just all of those.
    fn takes_whole_nodes(&self) -> bool {
        self.exclusive && self.tenancy.cap_slot.is_none()
    }

    /// A node runs either jobs that share CPUs, or jobs that do not.
    fn free_cpus(&self, node: &Node, free: NodeResources) -> u32 {
        let whole = &node.whole;
        let shared = whole.shared_cpus.saturating_sub(free.shared_cpus);
        let cpus = match self.tenancy.shares_cpus {
            true if free.cpus == whole.cpus => (whole.cpus * self.jobs_per_cpu).saturating_sub(shared).min(whole.cpus),
            false if shared == 0 => free.cpus,
            _ => 0,
        };
        let Some((slot, most)) = self.tenancy.cap_slot.zip(self.partition.view.rules.max_cpus_per_node) else {
            return cpus;
        };
        cpus.min(most.saturating_sub(whole.capped_cpus[slot].saturating_sub(free.capped_cpus[slot])))
    }

    /// How many CPUs and GPUs the job could use there, given the memory and CPUs that must go with each.
    fn usable(&self, node: &Node, free: NodeResources) -> (u32, u32) {
        let (threads, used_threads) = node.threads(self.shape.threads_per_core);
        let cpus = self.free_cpus(node, free) / threads * used_threads;
        let gpus = self.suitable_gpus(node, free).count_ones();
        let by_memory = |count: u32, each_mb| {
            free.memory_mb
                .checked_div(each_mb)
                .map_or(count, |most| most.min(count.into()) as u32)
        };
        let (cpus, gpus) = match self.memory {
            Memory::PerCpu(mb) => (by_memory(cpus, mb), gpus),
            Memory::PerGpu(mb) => (cpus, by_memory(gpus, mb)),
            memory if memory.on_node(0, 0, node.whole.memory_mb) > free.memory_mb => (0, 0),
            _ => (cpus, gpus),
        };
        (
            cpus,
            gpus.min(cpus.checked_div(self.shape.cpus_per_gpu()).unwrap_or(gpus)),
        )
    }

    pub(crate) fn has_sockets(&self, node: &Node) -> bool {
        let Hardware {
            sockets,
            cores_per_socket,
            ..
        } = node.hardware;
        self.shape.sockets <= Some(sockets) && self.shape.cores_per_socket <= Some(cores_per_socket)
    }

    pub(crate) fn short_resource(&self, node: &Node, free: NodeResources) -> Option<&(String, u64)> {
        let left = |name: &str| match node.resource_slot(name) {
            Some(_) if name == SHARDS && node.has_shards() => free.shards.into_iter().max().unwrap_or(0).into(),
            slot => slot.map_or(0, |slot| free.counted[slot]),
        };
        self.shape.resources.iter().find(|(name, count)| left(name) < *count)
    }

    /// How many of the job's tasks the node can take.
    pub(crate) fn room(&self, node: &Node, free: NodeResources) -> u32 {
        let shape = self.shape;
        let free_cpus = self.free_cpus(node, free);
        let is_taken = free_cpus == 0 || (self.exclusive && free_cpus < self.free_cpus(node, node.whole))
            // A suspended job has left only its CPUs.
            || (self.takes_whole_nodes() && !self.is_all_there(node, free));
        if is_taken || !self.has_sockets(node) || self.short_resource(node, free).is_some() {
            return 0;
        }
        let (cpus, gpus) = self.usable(node, free);
        let fit = match cpus / shape.task_cpus() {
            _ if cpus < shape.min_cpus_per_node.unwrap_or(0) || node.hardware.disk_mb < shape.disk_mb.unwrap_or(0) => 0,
            _ if gpus < self.shape.gpus_per(GpusPer::Node).max(shape.gpus.is_some().into()) => 0,
            fit @ 1.. if shape.overcommit => fit.max(MAX_OVERCOMMITTED),
            fit => fit,
        };
        let by_sockets = shape
            .tasks_per_socket
            .map_or(u32::MAX, |each| each.saturating_mul(node.hardware.sockets));
        let fit = fit
            .min(by_sockets)
            .min(gpus.checked_div(self.shape.gpus_per(GpusPer::Task)).unwrap_or(u32::MAX));
        self.tasks_together(node)
            .map_or(fit, |together| if fit >= together { together } else { 0 })
    }

    fn is_all_there(&self, node: &Node, free: NodeResources) -> bool {
        let whole = &node.whole;
        let memory_mb = self
            .memory
            .on_node(whole.cpus, whole.gpus.count_ones(), whole.memory_mb);
        (node.unshared_gpus(free), free.counted) == (whole.gpus, whole.counted)
            && free.memory_mb >= memory_mb.min(whole.memory_mb)
    }

    pub(super) fn node_at(&self, candidate: &Candidate) -> &Node {
        &self.nodes.all[self.partition.members[candidate.place]]
    }

    fn counted_features(&self) -> &[(FeatureTest, u32)] {
        self.constraint.map_or(&[], |constraint| &constraint.counted)
    }

    fn has_forced_nodes(&self) -> bool {
        !self.shape.required_nodes.is_empty() || !self.counted_features().is_empty()
    }

    /// Takes out the nodes that the job names, and those that its feature counts call for.
    fn take_forced(&self, others: &mut Vec<Candidate>) -> Option<Vec<Candidate>> {
        let required = &self.shape.required_nodes;
        let mut forced: Vec<_> = others
            .extract_if(.., |candidate| {
                required.iter().any(|name| name == self.node_at(candidate).name())
            })
            .collect();
        if forced.len() < required.len() {
            return None;
        }
        for (test, count) in self.counted_features() {
            let passes = |candidate: &Candidate| test.passes(self.node_at(candidate).features());
            for _ in forced.iter().filter(|candidate| passes(candidate)).count() as u32..*count {
                forced.push(others.remove(others.iter().position(passes)?));
            }
        }
        Some(forced)
    }

    /// Every node gets one task and one of the job's own GPUs, and the rest fill the nodes in order.
    fn claims(&self, chosen: &[Candidate], free: &dyn Fn(NodeIndex) -> NodeResources) -> Vec<Claim> {
        let shape = self.shape;
        let need = self.need();
        let [mut tasks_left, mut gpus_left] =
            [need.tasks, need.gpus].map(|all| all.saturating_sub(chosen.len() as u32));
        let take = |left: &mut u32, room: u32| {
            let extra = room.saturating_sub(1).min(*left);
            *left -= extra;
            1 + extra
        };
        let evenly =
            (shape.is_spread).then(|| spread(need.tasks, &Vec::from_iter(chosen.iter().map(|each| each.room.tasks))));
        let claim = |(place, candidate): (usize, &Candidate)| {
            let index = self.partition.members[candidate.place];
            let node = self.node_at(candidate);
            let tasks = match &evenly {
                Some(counts) => counts[place].max(1),
                None => take(&mut tasks_left, candidate.room.tasks),
            };
            let tasks = self.tasks_together(node).unwrap_or(tasks);
            let gpus = shape.gpus.as_ref().map_or(0, |gpus| match gpus.per {
                GpusPer::Job => take(&mut gpus_left, candidate.room.gpus),
                GpusPer::Node | GpusPer::Task => gpus.total(1, tasks),
            });
            let whole = node.whole();
            let (threads, used_threads) = node.threads(shape.threads_per_core);
            let for_tasks = if shape.overcommit { 1 } else { tasks } * shape.task_cpus();
            let cpus = for_tasks
                .max(shape.min_cpus_per_node.unwrap_or(0))
                .max(gpus * self.shape.cpus_per_gpu());
            let cpus = if self.exclusive {
                self.free_cpus(node, whole) / threads * used_threads
            } else {
                cpus
            };
            let (gpus, counted) = if self.takes_whole_nodes() {
                (whole.gpus, whole.counted)
            } else {
                (
                    node.pick_gpus(self.suitable_gpus(node, free(index)), gpus, shape),
                    node.counted(&shape.resources),
                )
            };
            let memory_mb =
                self.memory
                    .on_node(cpus, gpus.count_ones(), whole.memory_mb)
                    .min(if self.takes_whole_nodes() {
                        whole.memory_mb
                    } else {
                        free(index).memory_mb
                    });
            let shared_gpu = node.gpu_to_share(free(index), shape);
            let shards = node.shards_taken(gpus, shared_gpu, shards::asked(&shape.resources));
            // A job never has only a part of a core.
            Claim {
                node: index,
                amount: NodeResources {
                    memory_mb,
                    gpus,
                    shards,
                    counted,
                    ..NodeResources::of_cpus(cpus.div_ceil(used_threads) * threads, self.tenancy)
                },
            }
        };
        chosen.iter().enumerate().map(claim).collect()
    }

    /// What the nodes must hold between them.
    pub(super) fn need(&self) -> Capacity {
        Capacity {
            tasks: self.shape.tasks.unwrap_or(0),
            gpus: self.shape.gpus_per(GpusPer::Job),
        }
    }
}
