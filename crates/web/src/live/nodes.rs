//! The nodes, of which a page fetches only those that have changed.

use std::collections::BTreeMap;

use muster_model::{ClusterView, Licence, NodeView, Power};
use muster_slurm::values::states;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(PartialEq, Serialize)]
pub(crate) struct NodeRow {
    name: String,
    /// As `sinfo` shows it.
    state: String,
    /// The one word that matters most.
    condition: &'static str,
    reason: Option<String>,
    cpus: u32,
    used_cpus: u32,
    memory_mb: u64,
    used_memory_mb: u64,
    gpus: u32,
    used_gpus: u32,
    features: Vec<String>,
}

impl NodeRow {
    pub(crate) fn of(node: &NodeView) -> Self {
        let record = &node.record;
        Self {
            name: record.name.clone(),
            state: states::of_node(node).0,
            condition: condition(node),
            reason: record
                .down
                .as_ref()
                .or(record.drain.as_ref())
                .map(|why| why.reason.clone()),
            cpus: node.hardware.cpus(),
            used_cpus: node.used_cpus,
            memory_mb: node.hardware.memory_mb,
            used_memory_mb: node.used_memory_mb,
            gpus: node.gpu_count(),
            used_gpus: node.used_gpus.len(),
            features: node.features.clone(),
        }
    }
}

pub(crate) fn licences(cluster: &ClusterView) -> Value {
    let row = |licence: &Licence| json!({ "name": licence.name, "total": licence.total, "used": licence.used, "free": licence.free });
    cluster.licences.iter().map(row).collect()
}

fn condition(node: &NodeView) -> &'static str {
    let record = &node.record;
    match node.used_cpus {
        _ if record.down.is_some() => "down",
        _ if record.power != Power::On => "asleep",
        _ if !node.responding => "silent",
        _ if record.drain.is_some() => "drained",
        0 if node.reservation.is_some() => "reserved",
        0 => "idle",
        used if used < node.hardware.cpus() => "mixed",
        _ => "full",
    }
}

pub(super) struct Nodes {
    /// Each with the version at which it last changed.
    all: BTreeMap<String, (NodeRow, u64)>,
    pub version: u64,
    /// A page that is older than this may have nodes that are gone.
    whole_since: u64,
}

impl Nodes {
    pub(super) fn at(version: u64) -> Self {
        Self {
            all: BTreeMap::new(),
            version,
            whole_since: version,
        }
    }

    pub(super) fn put(&mut self, node: &NodeView) {
        let row = NodeRow::of(node);
        if self.all.get(&row.name).is_none_or(|(known, _)| *known != row) {
            self.version += 1;
            self.all.insert(row.name.clone(), (row, self.version));
        }
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.all.remove(name);
        self.version += 1;
        self.whole_since = self.version;
    }

    pub(super) fn changed_since(&self, version: u64) -> Value {
        let is_whole = version < self.whole_since || version > self.version;
        let changed = self.all.values().filter(|(_, at)| is_whole || *at > version);
        json!({ "version": self.version, "is_whole": is_whole, "nodes": Vec::from_iter(changed.map(|(row, _)| row)) })
    }
}
