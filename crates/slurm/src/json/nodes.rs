//! Nodes, as `scontrol` gives them.

use std::collections::HashMap;

use muster_model::{ClusterView, NodeView};
use schemars::JsonSchema;
use serde::Serialize;

use super::common::{Number, shown, signed, text};
use crate::fields::nodes::{self, remark};
use crate::node_changes::NEXT_STATES;
use crate::values::{dates, name_of, states};

#[derive(Serialize, JsonSchema)]
pub struct Nodes {
    nodes: Vec<Node>,
    last_update: Number,
}

impl Nodes {
    pub fn new<'a>(nodes: impl IntoIterator<Item = &'a NodeView>, cluster: &ClusterView) -> Self {
        let mut partitions = HashMap::<_, Vec<_>>::new();
        for partition in &cluster.partitions {
            for name in &partition.nodes {
                partitions.entry(name).or_default().push(partition.name.clone());
            }
        }
        let node = |node: &NodeView| Node::new(node, partitions.get(&node.record.name).cloned().unwrap_or_default());
        Self {
            nodes: nodes.into_iter().map(node).collect(),
            last_update: Number::time(dates::now()),
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct Node {
    name: String,
    hostname: String,
    address: String,
    port: u16,
    version: String,
    partitions: Vec<String>,
    weight: u32,
    features: Vec<String>,
    active_features: Vec<String>,
    comment: String,
    extra: String,

    state: Vec<String>,
    next_state_after_reboot: [&'static str; 1],
    reason: String,
    reason_changed_at: Number,
    reason_set_by_user: String,
    reservation: String,

    boards: u32,
    sockets: u32,
    cores: u32,
    threads: u32,
    cpus: u32,
    effective_cpus: u32,
    real_memory: u64,
    specialized_memory: u64,
    temporary_disk: u64,
    gres: String,
    tres: String,

    alloc_cpus: u32,
    alloc_idle_cpus: u32,
    alloc_memory: u64,
    gres_used: String,
    tres_used: String,
    cpu_load: u32,
    free_mem: Number,

    // Muster has none of the rest.
    architecture: String,
    operating_system: String,
    boot_time: Number,
    slurmd_start_time: Number,
    last_busy: Number,
    burstbuffer_network_address: String,
    cert_flags: Vec<String>,
    tls_cert_last_renewal: Number,
    cluster_name: String,
    cpu_binding: u32,
    energy: Energy,
    external_sensors: super::Empty,
    power: super::Empty,
    gpu_spec: String,
    gres_drained: &'static str,
    instance_id: String,
    instance_type: String,
    mcs_label: String,
    owner: String,
    res_cores_per_gpu: u32,
    resume_after: Number,
    specialized_cores: u32,
    specialized_cpus: String,
    topology: String,
    tres_weighted: f64,
}

#[derive(Default, Serialize, JsonSchema)]
struct Energy {
    average_watts: u32,
    base_consumed_energy: u64,
    consumed_energy: u64,
    current_watts: Number,
    previous_consumed_energy: u64,
    last_collected: u64,
}

/// The one at which other nodes reach its agent.
pub(super) fn port(node: &NodeView) -> u16 {
    let address = node
        .record
        .registration
        .as_ref()
        .map(|registration| &registration.address);
    address
        .and_then(|address| address.rsplit_once(':')?.1.parse().ok())
        .unwrap_or(0)
}

impl Node {
    fn new(node: &NodeView, partitions: Vec<String>) -> Self {
        let (record, hardware, remark) = (&node.record, node.hardware, remark(node));
        let next_state = record.reboot.as_ref().and_then(|reboot| reboot.request.next_state);
        Self {
            name: record.name.clone(),
            hostname: record.name.clone(),
            address: record.name.clone(),
            port: port(node),
            version: record
                .registration
                .as_ref()
                .map(|registration| registration.version.clone())
                .unwrap_or_default(),
            partitions,
            weight: node.weight.unwrap_or(1),
            features: node.features.clone(),
            active_features: node.features.clone(),
            comment: text(&record.comment),
            extra: text(&record.extra),

            state: states::flags_of_node(node),
            next_state_after_reboot: [next_state.map_or("INVALID", |state| name_of(&state, &NEXT_STATES))],
            reason: remark.map(|remark| remark.reason.clone()).unwrap_or_default(),
            reason_changed_at: Number::time(remark.map(|remark| remark.at)),
            reason_set_by_user: remark.map(|remark| text(&remark.by)).unwrap_or_default(),
            reservation: node
                .reservation
                .as_ref()
                .map(|(name, _)| name.clone())
                .unwrap_or_default(),

            boards: 1,
            sockets: hardware.sockets,
            cores: hardware.cores_per_socket,
            threads: hardware.threads_per_core,
            cpus: hardware.cpus(),
            effective_cpus: hardware.cpus(),
            real_memory: hardware.memory_mb,
            specialized_memory: node.reserved_memory_mb,
            temporary_disk: hardware.disk_mb,
            gres: shown(nodes::generic_resources(node)),
            tres: nodes::configured_resources(node),

            alloc_cpus: node.used_cpus,
            alloc_idle_cpus: hardware.cpus().saturating_sub(node.used_cpus),
            alloc_memory: node.used_memory_mb,
            gres_used: shown(nodes::used_generic_resources(node)),
            tres_used: nodes::used_resources(node),
            cpu_load: node.load.map_or(0, |load| load.hundredths),
            free_mem: Number::or_unset(node.load.map(|load| signed(load.free_memory_mb))),

            boot_time: Number::zero(),
            slurmd_start_time: Number::zero(),
            last_busy: Number::zero(),
            gres_drained: "N/A",
            ..Self::default()
        }
    }
}
