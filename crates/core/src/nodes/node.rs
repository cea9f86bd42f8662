//! One node: its hardware, and what jobs hold of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use muster_model::{
    FoundGpu, Gpus, Grant, Hardware, IndexSet, JobId, Locality, MAX_RESOURCES_PER_NODE, NodeAllocation, NodeConfig,
    NodeLoad, NodeRecord, NodeRegistration, StepKey, Timestamp, gpus_of_kind,
};

use super::resources::{GpuBits, NodeResources, Tenancy, bits};
use super::shards;
use muster_model::{CAP_SLOTS, MAX_JOBS_PER_CPU};

/// A node's place in [`Nodes`], which never changes.
pub(crate) type NodeIndex = usize;

#[derive(Clone, Default)]
pub(crate) struct Node {
    pub record: NodeRecord,
    /// None for a node that the configuration does not list.
    pub declared: Option<NodeConfig>,
    pub hardware: Hardware,
    pub gpus: Vec<Gpus>,
    pub localities: Vec<Locality>,
    /// All that the node has.
    pub whole: NodeResources,
    /// None while its agent is connected.
    pub silent_since: Option<Timestamp>,
    /// Its agent has joined, and has yet to say whether the node is well.
    pub is_unchecked: bool,
    pub load: Option<NodeLoad>,

    pub idle_since: Option<Timestamp>,
    /// When it is next to be tended.
    pub alarm: Option<Timestamp>,
    /// Those that a job has to itself.
    pub used_cpus: IndexSet,
    /// The CPUs of the suspended jobs that are to go on. No new job is given them.
    pub reclaimed_cpus: BTreeMap<JobId, IndexSet>,
    /// How many jobs share each CPU. It is empty until some do.
    pub jobs_on_cpus: Vec<u32>,
    pub used: NodeResources,
    pub jobs: BTreeSet<JobId>,
    /// Steps that it still runs although they were given up. It gets no new work until they have ended.
    pub strays: HashSet<StepKey>,
    /// The last user whose prolog failed here, if no step has run here since.
    pub prolog_failed_for: Option<u32>,
}

impl Node {
    pub(crate) fn name(&self) -> &str {
        &self.record.name
    }

    /// An administrator's change lasts until the configuration's features change.
    pub(crate) fn features(&self) -> &[String] {
        match &self.record.changed_features {
            Some([configured, changed]) if configured == self.configured_features() => changed,
            _ => self.configured_features(),
        }
    }

    pub(crate) fn configured_features(&self) -> &[String] {
        self.declared.as_ref().map_or(&[], |declared| &declared.features)
    }

    /// The node's counted resources, in the order that they have in a [`NodeResources`].
    pub(crate) fn resources(&self) -> impl Iterator<Item = (&String, &u64)> {
        self.declared.iter().flat_map(|declared| &declared.resources)
    }

    pub(crate) fn resource_slot(&self, name: &str) -> Option<usize> {
        self.resources().position(|(resource, _)| resource == name)
    }

    /// Leaves out those that the node does not have.
    pub(crate) fn counted(&self, named: &[(String, u64)]) -> [u64; MAX_RESOURCES_PER_NODE] {
        let mut counts = [0; MAX_RESOURCES_PER_NODE];
        for (slot, count) in named
            .iter()
            .filter_map(|(name, count)| Some((self.resource_slot(name)?, count)))
        {
            counts[slot] = *count;
        }
        counts
    }

    pub(crate) fn amount_of(&self, allocation: &NodeAllocation, tenancy: Tenancy) -> NodeResources {
        let gpus = bits(allocation.gpus.iter());
        NodeResources {
            memory_mb: allocation.memory_mb,
            gpus,
            shards: self.shards_taken(gpus, allocation.shared_gpu, shards::asked(&allocation.resources)),
            counted: self.counted(&allocation.resources),
            ..NodeResources::of_cpus(allocation.cpus.len() + allocation.idle_cpus.len(), tenancy)
        }
    }

    pub(crate) fn take_cpus(&mut self, cpus: &IndexSet, tenancy: Tenancy) {
        if !tenancy.shares_cpus {
            return self.used_cpus.add(cpus);
        }
        let count = self
            .jobs_on_cpus
            .len()
            .max(cpus.last().map_or(0, |last| last as usize + 1));
        self.jobs_on_cpus.resize(count, 0);
        cpus.iter().for_each(|cpu| self.jobs_on_cpus[cpu as usize] += 1);
    }

    pub(crate) fn give_back_cpus(&mut self, cpus: &IndexSet, tenancy: Tenancy) {
        if !tenancy.shares_cpus {
            return self.used_cpus.remove(cpus);
        }
        cpus.iter().for_each(|cpu| self.jobs_on_cpus[cpu as usize] -= 1);
    }

    pub(crate) fn configured_weight(&self) -> u32 {
        self.declared.as_ref().and_then(|declared| declared.weight).unwrap_or(1)
    }

    /// An administrator's change lasts until the configuration's weight changes.
    pub(crate) fn weight(&self) -> u32 {
        match self.record.changed_weight {
            Some((configured, changed)) if configured == self.configured_weight() => changed,
            _ => self.configured_weight(),
        }
    }

    /// Jobs get the lowest that suits them: the lightest, and then the one whose GPUs and memory they waste least.
    /// Nodes that are alike differ a little in the memory that their agents find, so only its magnitude counts.
    pub(crate) fn preference(&self) -> (u32, u32, u32) {
        let magnitude = (self.whole.memory_mb as f64).log2().round() as u32;
        (self.weight(), self.whole.gpus.count_ones(), magnitude)
    }

    /// The agent's GPUs stand for declared ones if there are enough of them.
    pub(crate) fn found_gpus(&self) -> &[FoundGpu] {
        let found = self
            .record
            .registration
            .as_ref()
            .map_or(&[][..], |registration| &registration.topology.gpus);
        found.get(..self.whole.gpus.count_ones() as usize).unwrap_or_default()
    }

    /// The threads of each core, and how many of them are used under a limit.
    pub(crate) fn threads(&self, limit: Option<u32>) -> (u32, u32) {
        let all = self.hardware.threads_per_core.max(1);
        (all, limit.unwrap_or(all).clamp(1, all))
    }

    pub(crate) fn gpus_of_kind(&self, kind: Option<&String>) -> GpuBits {
        bits(gpus_of_kind(&self.gpus, kind))
    }

    pub(crate) fn lasts_until(&self, end: Timestamp) -> bool {
        self.record
            .registration
            .as_ref()
            .and_then(|registration| registration.grant)
            .is_none_or(|grant| end <= grant.until)
    }

    pub(crate) fn is_cloud(&self) -> bool {
        self.declared.as_ref().is_some_and(|declared| declared.cloud)
    }

    pub(crate) fn is_responding(&self) -> bool {
        self.silent_since.is_none() && !self.is_unchecked
    }

    /// Whether a job that has been given the node can start there now.
    pub(crate) fn is_ready(&self) -> bool {
        self.is_responding() && self.record.power.is_on()
    }

    pub(crate) fn takes_jobs(&self) -> bool {
        self.record.is_in_service(self.is_responding()) && self.strays.is_empty()
    }

    pub(crate) fn whole(&self) -> NodeResources {
        self.whole
    }

    pub(crate) fn free(&self) -> NodeResources {
        if !self.takes_jobs() {
            return NodeResources::default();
        }
        let mut free = self.whole().minus(self.used);
        if !self.reclaimed_cpus.is_empty() {
            free.cpus = self.open_cpus().len();
        }
        free
    }

    /// Those that a new job may have to itself.
    pub(crate) fn open_cpus(&self) -> IndexSet {
        let unused = IndexSet::below(self.hardware.cpus()).minus(&self.used_cpus);
        self.reclaimed_cpus.values().fold(unused, |open, kept| open.minus(kept))
    }

    /// Declared CPUs may not exist, and those of virtual nodes are each other's.
    pub(crate) fn binds(&self) -> bool {
        self.record
            .registration
            .as_ref()
            .is_some_and(|registration| !registration.is_virtual && registration.found.cpus() == self.hardware.cpus())
    }

    pub(crate) fn settle_hardware(&mut self) {
        let NodeRegistration {
            found, topology, grant, ..
        } = self.record.registration.clone().unwrap_or_default();
        let mut declared = self.declared.clone().unwrap_or_default();
        if let Some(Grant {
            cpus,
            memory_mb,
            mut gpus,
            ..
        }) = grant
        {
            declared.cpus = (cpus != found.cpus()).then_some(cpus);
            declared.memory_mb = memory_mb.or(declared.memory_mb);
            for request in &mut declared.gpus {
                request.count = request.count.min(gpus);
                gpus -= request.count;
            }
        }
        self.hardware = declared.hardware(found);
        let alike = topology.gpus.chunk_by(|a, b| a.kind == b.kind);
        let found_gpus = alike.map(|run| Gpus {
            kind: Some(run[0].kind.clone()),
            count: run.len() as u32,
        });
        self.gpus = if declared.gpus.is_empty() && grant.is_none() {
            found_gpus.collect()
        } else {
            declared.gpus
        };
        let cpus = self.hardware.cpus();
        let each = self.hardware.cores_per_socket * self.hardware.threads_per_core;
        let socket = |socket| Locality {
            socket,
            cpus: (socket * each..(socket + 1) * each).collect(),
        };
        self.localities = if self.binds() && self.hardware.threads_per_core == found.threads_per_core {
            topology.localities
        } else {
            (0..self.hardware.sockets).map(socket).collect()
        };
        let resources = Vec::from_iter(declared.resources);
        let counted = self.counted(&resources);
        self.whole = NodeResources {
            cpus,
            shared_cpus: cpus.saturating_mul(MAX_JOBS_PER_CPU),
            capped_cpus: [cpus.saturating_mul(MAX_JOBS_PER_CPU); CAP_SLOTS],
            memory_mb: self
                .hardware
                .memory_mb
                .saturating_sub(declared.reserved_memory_mb.unwrap_or(0)),
            gpus: self.gpus_of_kind(None),
            shards: shards::deal(shards::asked(&resources), self.gpus_of_kind(None).count_ones()),
            counted,
        };
    }
}
