//! The lines of `sinfo`.

use std::collections::HashMap;

use muster_model::NodeView;
use schemars::JsonSchema;
use serde::Serialize;

use super::common::{Number, seconds, shown, text};
use super::nodes::port;
use super::partitions::Partition;
use crate::fields::nodes::{self, Row, cpu_counts, node_counts, remark};
use crate::values::states;

#[derive(Serialize, JsonSchema)]
pub struct NodeGroups {
    sinfo: Vec<NodeGroup>,
}

impl NodeGroups {
    pub fn new(rows: &[Row], nodes: &[NodeView]) -> Self {
        let mut partitions = HashMap::new();
        let group = |row: &Row| {
            let partition = partitions
                .entry(row.partition.name.clone())
                .or_insert_with(|| Partition::new(row.partition, nodes));
            NodeGroup::new(&row.nodes, partition.clone())
        };
        Self {
            sinfo: rows.iter().map(group).collect(),
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct NodeGroup {
    partition: Partition,
    node: GroupState,
    nodes: GroupNodes,
    cpus: GroupCpus,
    sockets: Range<u64>,
    cores: Range<u64>,
    threads: Range<u64>,
    disk: Range<u64>,
    weight: Range<u64>,
    memory: GroupMemory,
    features: GroupFeatures,
    gres: GroupGres,
    reason: GroupReason,
    reservation: String,
    resource_spec: KeptBack,
    comment: String,
    extra: String,
    port: u16,
    cluster: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct Range<T> {
    minimum: T,
    maximum: T,
}

#[derive(Default, Serialize, JsonSchema)]
struct Counts {
    allocated: u32,
    idle: u32,
    other: u32,
    total: u32,
}

impl From<[u32; 4]> for Counts {
    fn from([allocated, idle, other, total]: [u32; 4]) -> Self {
        Self {
            allocated,
            idle,
            other,
            total,
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct GroupState {
    state: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct GroupNodes {
    #[serde(flatten)]
    counts: Counts,
    nodes: Vec<String>,
    hostnames: Vec<String>,
    addresses: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct GroupCpus {
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    range: Range<u64>,
    load: Range<u64>,
    per_node: MostCpus,
}

#[derive(Default, Serialize, JsonSchema)]
struct MostCpus {
    max: Number,
}

#[derive(Default, Serialize, JsonSchema)]
struct GroupMemory {
    #[serde(flatten)]
    range: Range<u64>,
    free: Range<Number>,
    allocated: u64,
}

#[derive(Default, Serialize, JsonSchema)]
struct GroupFeatures {
    total: String,
    active: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct GroupGres {
    total: String,
    used: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct GroupReason {
    description: String,
    time: i64,
    user: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct KeptBack {
    cpus: String,
    memory: u64,
}

impl NodeGroup {
    fn new(nodes: &[&NodeView], partition: Partition) -> Self {
        let Some(&first) = nodes.first() else {
            return Self {
                partition,
                ..Self::default()
            };
        };
        let range = |value: fn(&NodeView) -> u64| {
            let values = || nodes.iter().map(|node| value(node));
            Range {
                minimum: values().min().unwrap_or(0),
                maximum: values().max().unwrap_or(0),
            }
        };
        let free_mb = || nodes.iter().filter_map(|node| Some(node.load?.free_memory_mb));
        let [minimum, maximum] =
            [free_mb().min(), free_mb().max()].map(|mb| mb.map(Number::amount).unwrap_or_default());
        let reason = remark(first).map(|remark| GroupReason {
            description: remark.reason.clone(),
            time: seconds(Some(remark.at)),
            user: text(&remark.by),
        });
        Self {
            node: GroupState {
                state: states::flags_of_node(first),
            },
            nodes: GroupNodes {
                counts: node_counts(nodes).into(),
                nodes: nodes.iter().map(|node| node.record.name.clone()).collect(),
                ..GroupNodes::default()
            },
            cpus: GroupCpus {
                counts: cpu_counts(nodes).into(),
                range: range(|node| node.hardware.cpus().into()),
                load: range(|node| node.load.map_or(0, |load| load.hundredths.into())),
                per_node: MostCpus {
                    max: partition.most_cpus_per_node(),
                },
            },
            sockets: range(|node| node.hardware.sockets.into()),
            cores: range(|node| node.hardware.cores_per_socket.into()),
            threads: range(|node| node.hardware.threads_per_core.into()),
            disk: range(|node| node.hardware.disk_mb),
            weight: range(|node| node.weight.unwrap_or(1).into()),
            memory: GroupMemory {
                range: range(|node| node.hardware.memory_mb),
                free: Range { minimum, maximum },
                allocated: nodes.iter().map(|node| node.used_memory_mb).sum(),
            },
            features: GroupFeatures {
                total: first.features.join(","),
                active: first.features.join(","),
            },
            gres: GroupGres {
                total: shown(nodes::generic_resources(first)),
                used: shown(nodes::used_generic_resources(first)),
            },
            reason: reason.unwrap_or_default(),
            reservation: first
                .reservation
                .as_ref()
                .map(|(name, _)| name.clone())
                .unwrap_or_default(),
            resource_spec: KeptBack {
                cpus: String::new(),
                memory: first.reserved_memory_mb,
            },
            comment: text(&first.record.comment),
            extra: text(&first.record.extra),
            port: port(first),
            cluster: String::new(),
            partition,
        }
    }
}
