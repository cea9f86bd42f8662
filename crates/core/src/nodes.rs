//! The nodes, what is in use on them, and the partitions that group them.

use std::collections::{BTreeSet, HashMap, HashSet};

use muster_model::*;

const ONLY_PARTITION: &str = "main";

/// A node's place in [`Nodes`], which never changes.
pub(crate) type NodeIndex = usize;

/// A bit for each of a node's GPUs.
pub(crate) type GpuBits = u64;

fn bits(numbers: impl Iterator<Item = u32>) -> GpuBits {
    numbers.fold(0, |bits, number| bits | 1u64.checked_shl(number).unwrap_or(0))
}

pub(crate) fn numbers(bits: GpuBits) -> IndexSet {
    (0..GpuBits::BITS).filter(|number| bits >> number & 1 == 1).collect()
}

pub(crate) fn lowest_bits(of: GpuBits, count: u32) -> GpuBits {
    if of == 0 { 0 } else { bits(numbers(of).iter().take(count as usize)) }
}

#[derive(Default)]
pub(crate) struct Node {
    pub record: NodeRecord,
    /// None for a node that the configuration does not list.
    pub declared: Option<NodeConfig>,
    pub hardware: Hardware,
    /// None while its agent is connected.
    pub silent_since: Option<Timestamp>,
    pub used_cpus: IndexSet,
    pub used_memory_mb: u64,
    pub used_gpus: GpuBits,
    pub jobs: BTreeSet<JobId>,
    /// Steps that it still runs although they were given up. It gets no new work until they have ended.
    pub strays: HashSet<StepKey>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Free {
    pub cpus: u32,
    pub memory_mb: u64,
    pub gpus: GpuBits,
}

impl Free {
    pub(crate) fn minus(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(other.cpus),
            memory_mb: self.memory_mb.saturating_sub(other.memory_mb),
            gpus: self.gpus & !other.gpus,
        }
    }

    pub(crate) fn min(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.min(other.cpus),
            memory_mb: self.memory_mb.min(other.memory_mb),
            gpus: self.gpus & other.gpus,
        }
    }

    pub(crate) fn with(self, share: &Share) -> Self {
        Self {
            cpus: self.cpus + share.held_cpus().len(),
            memory_mb: self.memory_mb + share.memory_mb,
            gpus: self.gpus | bits(share.gpus.iter()),
        }
    }
}

impl Node {
    pub(crate) fn name(&self) -> &str {
        &self.record.name
    }

    pub(crate) fn features(&self) -> &[String] {
        self.declared.as_ref().map_or(&[], |declared| &declared.features)
    }

    pub(crate) fn gpus(&self) -> &[Gpus] {
        self.declared.as_ref().map_or(&[], |declared| &declared.gpus)
    }

    pub(crate) fn gpus_of_kind(&self, kind: Option<&String>) -> GpuBits {
        bits(gpus_of_kind(self.gpus(), kind))
    }

    /// The threads of each core, and how many of them a job uses.
    pub(crate) fn threads(&self, shape: &Shape) -> (u32, u32) {
        let all = self.hardware.threads_per_core.max(1);
        (all, shape.threads_per_core.unwrap_or(all).clamp(1, all))
    }

    /// Picks the very cores and GPUs for an amount that is free: the lowest cores, unless the job limits its tasks
    /// on each socket, and then a task's worth from each socket in turn.
    pub(crate) fn share(&self, amount: Free, shape: &Shape) -> Share {
        let ((threads, used_threads), per_socket) = (self.threads(shape), self.hardware.cores_per_socket.max(1));
        let free = IndexSet::below(self.hardware.cpus()).minus(&self.used_cpus);
        let held = match shape.tasks_per_socket {
            None => free.lowest(amount.cpus),
            Some(_) => {
                let (free, turn) =
                    (Vec::from_iter(free.iter()), (shape.task_cpus().div_ceil(used_threads) * threads) as usize);
                let sockets = free.chunk_by(|a, b| a / threads / per_socket == b / threads / per_socket);
                let mut turns: Vec<_> = sockets.flat_map(|socket| socket.chunks(turn).enumerate()).collect();
                turns.sort_by_key(|&(round, _)| round);
                turns.into_iter().flat_map(|(_, cpus)| cpus).copied().take(amount.cpus as usize).collect()
            }
        };
        let idle_cpus: IndexSet = held.iter().filter(|cpu| cpu % threads >= used_threads).collect();
        let kinds = self.gpus().iter().filter_map(|gpus| gpus.kind.as_ref());
        let gpus_by_kind = kinds.map(|kind| (kind.clone(), numbers(amount.gpus & self.gpus_of_kind(Some(kind)))));
        Share {
            node: self.name().to_owned(),
            cpus: held.minus(&idle_cpus),
            idle_cpus,
            gpus: numbers(amount.gpus),
            gpus_by_kind: gpus_by_kind.filter(|(_, gpus)| !gpus.is_empty()).collect(),
            memory_mb: amount.memory_mb,
        }
    }

    pub(crate) fn takes_jobs(&self) -> bool {
        self.silent_since.is_none()
            && self.record.drain.is_none()
            && self.record.down.is_none()
            && self.strays.is_empty()
    }

    pub(crate) fn whole(&self) -> Free {
        Free { cpus: self.hardware.cpus(), memory_mb: self.hardware.memory_mb, gpus: self.gpus_of_kind(None) }
    }

    pub(crate) fn free(&self) -> Free {
        let used = Free { cpus: self.used_cpus.len(), memory_mb: self.used_memory_mb, gpus: self.used_gpus };
        if self.takes_jobs() { self.whole().minus(used) } else { Free::default() }
    }

    /// Declared CPUs may not exist, and those of virtual nodes are each other's.
    pub(crate) fn binds(&self) -> bool {
        self.record
            .contact
            .as_ref()
            .is_some_and(|contact| !contact.is_virtual && contact.found.cpus() == self.hardware.cpus())
    }

    fn settle_hardware(&mut self) {
        let found = self.record.contact.as_ref().map(|contact| contact.found).unwrap_or_default();
        self.hardware = self.declared.as_ref().map_or(found, |declared| declared.hardware(found));
    }
}

pub(crate) struct Group {
    pub record: PartitionRecord,
    pub view: Partition,
    /// In the order of their names.
    pub members: Vec<NodeIndex>,
    /// For a job that asks for none: the site's default, or else each CPU's even share of the leanest node.
    pub default_memory: Memory,
}

impl Group {
    pub(crate) fn terms(&self, shape: &Shape, time_limit: Option<TimeLimit>) -> Terms {
        Terms {
            partition: self.view.name.clone(),
            time_limit: time_limit.or(self.view.default_time).unwrap_or(self.view.max_time),
            memory: shape.memory.unwrap_or(self.default_memory),
        }
    }
}

#[derive(Default)]
pub(crate) struct Nodes {
    pub all: Vec<Node>,
    pub partitions: Vec<Group>,
    by_name: HashMap<String, NodeIndex>,
    /// Nodes that are out of touch and not yet given up, since when.
    silences: BTreeSet<(Timestamp, NodeIndex)>,
}

impl Nodes {
    pub(crate) fn new(
        config: &Config,
        records: Vec<NodeRecord>,
        changed: Vec<PartitionRecord>,
        now: Timestamp,
    ) -> Self {
        let mut nodes = Self::default();
        for record in records {
            let index = nodes.find_or_add(&record.name, now);
            nodes.all[index].record = record;
        }
        for declared in &config.nodes {
            let each = NodeConfig { names: Hosts::default(), ..declared.clone() };
            for name in &declared.names.0 {
                let index = nodes.find_or_add(name, now);
                nodes.all[index].declared = Some(each.clone());
            }
        }
        nodes.all.iter_mut().for_each(Node::settle_hardware);
        let implied = [PartitionConfig { name: ONLY_PARTITION.into(), ..PartitionConfig::default() }];
        let configured = if config.partitions.is_empty() { &implied[..] } else { &config.partitions };
        let record = |partition: &PartitionConfig| {
            let kept = changed.iter().find(|record| record.config == *partition).cloned();
            kept.unwrap_or(PartitionRecord { config: partition.clone(), change: PartitionChange::default() })
        };
        nodes.regroup(config, configured.iter().map(record).collect());
        nodes
    }

    pub(crate) fn find(&self, name: &str) -> Option<NodeIndex> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn find_or_add(&mut self, name: &str, now: Timestamp) -> NodeIndex {
        self.find(name).unwrap_or_else(|| {
            let index = self.all.len();
            let record = NodeRecord { name: name.to_owned(), ..NodeRecord::default() };
            self.all.push(Node { record, ..Node::default() });
            self.by_name.insert(name.to_owned(), index);
            self.set_silent(index, Some(now));
            index
        })
    }

    pub(crate) fn partition(&self, name: &str) -> Option<&Group> {
        self.partitions.iter().find(|partition| partition.view.name == name)
    }

    pub(crate) fn partition_records(&self) -> Vec<PartitionRecord> {
        self.partitions.iter().map(|partition| partition.record.clone()).collect()
    }

    pub(crate) fn set_contact(&mut self, config: &Config, index: NodeIndex, contact: Contact) {
        let node = &mut self.all[index];
        let before = node.hardware;
        node.record.contact = Some(contact);
        node.settle_hardware();
        if node.hardware != before {
            self.regroup(config, self.partition_records());
        }
    }

    pub(crate) fn set_silent(&mut self, index: NodeIndex, since: Option<Timestamp>) {
        self.stop_waiting_for(index);
        self.all[index].silent_since = since;
        self.silences.extend(since.map(|since| (since, index)));
    }

    pub(crate) fn stop_waiting_for(&mut self, index: NodeIndex) {
        if let Some(since) = self.all[index].silent_since {
            self.silences.remove(&(since, index));
        }
    }

    pub(crate) fn longest_silence(&self) -> Option<(Timestamp, NodeIndex)> {
        self.silences.first().copied()
    }

    /// The nodes that belong to the cluster now, in the order of their names.
    pub(crate) fn current(&self, config: &Config) -> Vec<NodeIndex> {
        let belongs = |&index: &NodeIndex| config.nodes.is_empty() || self.all[index].declared.is_some();
        let mut current: Vec<_> = (0..self.all.len()).filter(belongs).collect();
        current.sort_by_key(|&index| hostlist::natural_order(self.all[index].name()));
        current
    }

    pub(crate) fn regroup(&mut self, config: &Config, records: Vec<PartitionRecord>) {
        let current = self.current(config);
        let is_alone = records.len() == 1;
        let group = |record: PartitionRecord| {
            let PartitionRecord { config: own, change } = &record;
            let named = change.nodes.as_ref().or(own.nodes.as_ref().map(|hosts| &hosts.0));
            let named: Option<HashSet<&str>> = named.map(|names| names.iter().map(String::as_str).collect());
            let is_member =
                |&index: &NodeIndex| named.as_ref().is_none_or(|named| named.contains(self.all[index].name()));
            let members: Vec<_> = current.iter().copied().filter(is_member).collect();
            let even_share = |&index: &NodeIndex| {
                let whole = self.all[index].whole();
                whole.memory_mb.checked_div(whole.cpus.into())
            };
            let view = Partition {
                name: own.name.clone(),
                nodes: members.iter().map(|&index| self.all[index].name().to_owned()).collect(),
                is_default: change.is_default.unwrap_or(own.default || is_alone),
                state: change.state.or(own.state).unwrap_or_default(),
                default_time: change.default_time.or(own.default_time.map(|time| time.0)),
                max_time: change.max_time.or(own.max_time.map(|time| time.0)).unwrap_or(TimeLimit::Unlimited),
                max_nodes: change.max_nodes.or(own.max_nodes).filter(|&max| max != u32::MAX),
                default_memory: config.default_memory(own),
                tier: change.tier.or(own.priority_tier).unwrap_or(1),
            };
            let leanest = Memory::PerCpu(members.iter().filter_map(even_share).min().unwrap_or(0));
            Group { default_memory: view.default_memory.unwrap_or(leanest), record, view, members }
        };
        self.partitions = records.into_iter().map(group).collect();
    }

    pub(crate) fn occupy(&mut self, job: &Job) {
        for (node, share) in job.shares().iter().filter_map(|share| Some((self.by_name.get(&share.node)?, share))) {
            let node = &mut self.all[*node];
            node.used_cpus = node.used_cpus.union(&share.held_cpus());
            node.used_gpus |= bits(share.gpus.iter());
            node.used_memory_mb += share.memory_mb;
            node.jobs.insert(job.id);
        }
    }

    pub(crate) fn vacate(&mut self, job: &Job) {
        for (node, share) in job.shares().iter().filter_map(|share| Some((self.by_name.get(&share.node)?, share))) {
            let node = &mut self.all[*node];
            node.used_cpus = node.used_cpus.minus(&share.held_cpus());
            node.used_gpus &= !bits(share.gpus.iter());
            node.used_memory_mb -= share.memory_mb;
            node.jobs.remove(&job.id);
        }
    }
}
