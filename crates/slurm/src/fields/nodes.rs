//! The fields of nodes and partitions, and how nodes come to share a line.

use std::collections::{HashMap, HashSet};

use muster_model::{
    Gpus, IndexSet, NodeLoad, NodeReason, NodeView, PartitionView, TimeLimit, Timestamp, gpus_of_kind, hostlist,
};

use self::Getter::{Node, Partition as Of, Size, Total};
use super::Value::{self, AtLeast, Missing, Number, Ranked, Seconds, Time};
use super::jobs::gpu_count;
use super::{Field, Layout, Style, Units};
use crate::values::{PREEMPT_MODES, name_of, states};

#[derive(Clone, Copy)]
pub enum Getter {
    Partition(fn(&PartitionView) -> Value),
    /// Nodes that differ in it get lines of their own.
    Node(fn(&NodeView) -> Value),
    /// Nodes that differ in it share a line, which shows the least.
    Size(fn(&NodeView) -> Value),
    Total(fn(&[&NodeView]) -> Value),
    Cluster,
}

pub struct Row<'a> {
    pub partition: &'a PartitionView,
    pub nodes: Vec<&'a NodeView>,
    pub cluster: &'a str,
}

impl Getter {
    pub fn of(&self, row: &Row) -> Value {
        match self {
            Self::Partition(value) => value(row.partition),
            Self::Node(value) => row.nodes.first().map_or(Missing("n/a"), |node| value(node)),
            Self::Size(value) => match row.nodes.iter().map(|node| value(node)).min() {
                Some(least) if row.nodes.iter().any(|node| value(node) != least) => AtLeast(Box::new(least)),
                least => least.unwrap_or(Number(0)),
            },
            Self::Total(value) => value(&row.nodes),
            Self::Cluster => row.cluster.into(),
        }
    }
}

/// Gathers each partition's nodes into lines on which the layout's fields agree.
pub fn merge<'a>(partitions: Vec<Row<'a>>, layout: &Layout<Getter>, exact: bool) -> Vec<Row<'a>> {
    let mut rows = Vec::<Row>::new();
    let mut places = HashMap::new();
    for Row {
        partition,
        nodes,
        cluster,
    } in partitions
    {
        for node in nodes.iter().copied().map(Some).chain(nodes.is_empty().then_some(None)) {
            let key = layout.columns.iter().filter_map(|column| match column.field.value {
                Getter::Partition(value) => Some(value(partition)),
                Getter::Node(value) => node.map(value),
                Getter::Size(value) if exact => node.map(value),
                _ => None,
            });
            let place = *places.entry(key.collect::<Vec<_>>()).or_insert_with(|| {
                rows.push(Row {
                    partition,
                    nodes: Vec::new(),
                    cluster,
                });
                rows.len() - 1
            });
            rows[place].nodes.extend(node);
        }
    }
    for row in &mut rows {
        row.nodes.sort_by_key(|node| hostlist::natural_order(&node.record.name));
        row.nodes.dedup_by_key(|node| &node.record.name);
    }
    rows
}

pub fn remark(node: &NodeView) -> Option<&NodeReason> {
    node.record
        .drain
        .as_ref()
        .filter(|drain| drain.by.is_some())
        .or(node.record.down.as_ref())
        .or(node.record.drain.as_ref())
}

/// Allocated, idle, other and total.
fn counts(nodes: &[&NodeView], used_and_total: fn(&NodeView) -> (u32, u32)) -> [u32; 4] {
    nodes.iter().fold([0; 4], |[allocated, idle, other, all], node| {
        let (used, total) = used_and_total(node);
        let (free, rest) = if node.is_in_service() {
            (total.saturating_sub(used), 0)
        } else {
            (0, total.saturating_sub(used))
        };
        [allocated + used, idle + free, other + rest, all + total]
    })
}

pub fn node_counts(nodes: &[&NodeView]) -> [u32; 4] {
    counts(nodes, |node| (node.used_cpus.min(1), 1))
}

pub fn cpu_counts(nodes: &[&NodeView]) -> [u32; 4] {
    counts(nodes, |node| (node.used_cpus, node.hardware.cpus()))
}

pub fn show_load(hundredths: u64) -> String {
    format!("{}.{:02}", hundredths / 100, hundredths % 100)
}

/// The least and the most that the nodes have reported.
fn measured(nodes: &[&NodeView], figure: fn(NodeLoad) -> u64, show: fn(u64) -> String) -> Value {
    let figures = || nodes.iter().filter_map(|node| node.load).map(figure);
    let Some((least, most)) = figures().min().zip(figures().max()) else {
        return Value::NOT_APPLICABLE;
    };
    let text = if least == most {
        show(least)
    } else {
        format!("{}-{}", show(least), show(most))
    };
    Ranked([0, (least >> 32) as u32, least as u32], text)
}

fn slashed(counts: &[u32]) -> Value {
    counts.iter().map(u32::to_string).collect::<Vec<_>>().join("/").into()
}

/// Sorts as Slurm's states do: from down, through idle, to drained.
fn state(node: &NodeView, name: String) -> Value {
    let load = if node.record.down.is_some() {
        0
    } else {
        1 + u32::from(node.used_cpus > 0) * (1 + u32::from(node.used_cpus < node.hardware.cpus()))
    };
    Ranked(
        [
            (!node.responding || !node.record.power.is_on()).into(),
            node.record.drain.is_some().into(),
            load,
        ],
        name,
    )
}

fn by_name(nodes: &[&NodeView], text: String) -> Value {
    let number = nodes
        .first()
        .and_then(|node| hostlist::natural_order(&node.record.name).1)
        .map_or(0, |(number, _)| number as u32);
    let stem = nodes
        .first()
        .map_or("", |node| hostlist::natural_order(&node.record.name).0)
        .bytes()
        .chain([0; 8]);
    let stem = stem.take(8).fold(0u64, |key, byte| key << 8 | u64::from(byte));
    Ranked([(stem >> 32) as u32, stem as u32, number], text)
}

pub fn configured_resources(node: &NodeView) -> String {
    let cpus = node.hardware.cpus();
    let fitting = Style {
        units: Units::Fitting,
        ..Style::default()
    };
    let memory = Value::Megabytes(node.hardware.memory_mb).show(&fitting);
    format!("cpu={cpus},mem={memory},billing={cpus}{}", gpu_count(node.gpu_count()))
}

pub fn used_resources(node: &NodeView) -> String {
    if node.used_cpus == 0 {
        return String::new();
    }
    let memory = Value::Megabytes(node.used_memory_mb).show(&Style::default());
    format!("cpu={},mem={memory}{}", node.used_cpus, gpu_count(node.used_gpus.len()))
}

pub fn members<'a>(partition: &PartitionView, nodes: &'a [NodeView]) -> Vec<&'a NodeView> {
    let names = HashSet::<_>::from_iter(&partition.nodes);
    nodes.iter().filter(|node| names.contains(&node.record.name)).collect()
}

pub fn partition_resources(members: &[&NodeView]) -> String {
    let cpus: u32 = members.iter().map(|node| node.hardware.cpus()).sum();
    let memory = Value::Megabytes(members.iter().map(|node| node.hardware.memory_mb).sum()).show(&Style::default());
    let gpus = gpu_count(members.iter().map(|node| node.gpu_count()).sum());
    format!("cpu={cpus},mem={memory},node={},billing={cpus}{gpus}", members.len())
}

pub fn generic_resources(node: &NodeView) -> Value {
    let counted = node.resources.iter().map(|(name, all, _)| format!("{name}:{all}"));
    Value::or_null(Some(
        node.gpus
            .iter()
            .map(|gpus| format!("gpu:{gpus}"))
            .chain(counted)
            .collect::<Vec<_>>()
            .join(","),
    ))
}

pub fn used_generic_resources(node: &NodeView) -> Value {
    let of_kind = |all: &Gpus| {
        let used: IndexSet = gpus_of_kind(&node.gpus, all.kind.as_ref())
            .filter(|&number| node.used_gpus.contains(number))
            .collect();
        format!(
            "gpu:{}(IDX:{})",
            Gpus {
                count: used.len(),
                ..all.clone()
            },
            if used.is_empty() {
                "N/A".into()
            } else {
                used.to_string()
            }
        )
    };
    let counted = node.resources.iter().map(|(name, _, used)| format!("{name}:{used}"));
    Value::or_null(Some(
        node.gpus
            .iter()
            .map(of_kind)
            .chain(counted)
            .collect::<Vec<_>>()
            .join(","),
    ))
}

pub(crate) fn oversubscribe(partition: &PartitionView) -> String {
    match partition.rules.jobs_per_cpu {
        _ if partition.whole_nodes => "EXCLUSIVE".into(),
        Some(jobs @ 2..) => format!("FORCE:{jobs}"),
        _ => "NO".into(),
    }
}

pub(crate) fn preempt_mode(partition: &PartitionView) -> String {
    partition.preemption.map_or("OFF".into(), |_| {
        name_of(&partition.preempt_mode(), &PREEMPT_MODES).to_uppercase()
    })
}

fn limit(limit: TimeLimit) -> Value {
    limit.seconds().map_or(Missing("infinite"), Seconds)
}

const fn field(listed: &'static str, value: Getter) -> Field<Getter> {
    Field::listed(listed, value)
}

#[rustfmt::skip]
pub const TABLE: &[Field<Getter>] = &[
    field("PARTITION|%P Partition", Of(|p| format!("{}{}", p.name, if p.is_default { "*" } else { "" }).into())),
    field("PARTITION|%R PartitionName", Of(|p| p.name.as_str().into())),
    field("AVAIL|%a Available", Of(|p| states::of_partition(p.state).into())),
    field("TIMELIMIT|%l Time", Of(|p| limit(p.max_time))),
    field("DEFAULTTIME|%L DefaultTime", Of(|p| p.default_time.map_or(Missing("n/a"), limit))),
    field("JOB_SIZE|%s Size", Of(|p| {
        let most = p.max_nodes.map_or("infinite".into(), |max| max.to_string());
        format!("{}-{most}", p.rules.min_nodes.unwrap_or(1)).into()
    })),
    field("PRIO_TIER|%p PriorityTier", Of(|p| u32::from(p.tier).into())),
    field("PRIO_JOB_FACTOR|%I PriorityJobFactor", Of(|p| p.priority.max(1).into())),
    field("OVERSUBSCRIBE|%h OverSubscribe", Of(|p| oversubscribe(p).into())),
    field("PREEMPT_MODE|%M PreemptMode", Of(|p| preempt_mode(p).into())),
    field("CLUSTER|%V Cluster", Getter::Cluster),

    field("NODELIST|%N NodeList",
        Total(|nodes| by_name(nodes, hostlist::compress(nodes.iter().map(|node| node.record.name.as_str()))))),
    field("NODES|%D Nodes", Total(|nodes| (nodes.len() as u32).into())),
    field("NODES(A/I)|%A NodeAI", Total(|nodes| slashed(&node_counts(nodes)[..2]))),
    field("NODES(A/I/O/T)|%F NodeAIOT", Total(|nodes| slashed(&node_counts(nodes)))),
    field("CPUS(A/I/O/T)|%C CPUsState", Total(|nodes| slashed(&cpu_counts(nodes)))),

    field("HOSTNAMES|%n NodeHost", Node(|n| by_name(&[n], n.record.name.clone()))),
    field("NODE_ADDR|%o NodeAddr", Node(|n| by_name(&[n], n.record.name.clone()))),
    field("STATE|%t StateCompact", Node(|n| state(n, states::of_node(n).1))),
    field("STATE|%T StateLong", Node(|n| state(n, states::of_node(n).0))),
    field("STATECOMPLETE|StateComplete", Node(|n| state(n, states::flags_of_node(n).join("+").to_lowercase()))),
    field("RESERVATION|%i Reservation", Node(|n| n.reservation.as_ref().map_or("", |(name, _)| name).into())),
    field("REASON|%E Reason", Node(|n| remark(n).map_or("none", |remark| &remark.reason).into())),
    field("USER|%u User", Node(|n| remark(n).map_or("Unknown",
        |remark| remark.by.as_deref().unwrap_or("muster")).into())),
    field("USER|%U UserLong", Node(|n| remark(n).map_or("Unknown",
        |remark| remark.by.as_deref().unwrap_or("muster")).into())),
    field("TIMESTAMP|%H TimeStamp", Node(|n| remark(n).map_or(Missing("Unknown"),
        |remark| Time(Some(Timestamp::from_seconds(remark.at.seconds())))))),
    field("AVAIL_FEATURES|%f Features", Node(|n| Value::or_null(Some(n.features.join(","))))),
    field("ACTIVE_FEATURES|%b features_act", Node(|n| Value::or_null(Some(n.features.join(","))))),
    field("VERSION|%v Version", Node(|n| n.record.registration.as_ref().map_or(Value::NOT_APPLICABLE,
        |registration| registration.version.as_str().into()))),
    field("PORT|Port",
        Node(|n| Value::or_null(n.record.registration.as_ref()
        .and_then(|registration| Some(registration.address.rsplit_once(':')?.1))))),
    field("GRES|%G Gres", Node(generic_resources)),
    field("GRES_USED|GresUsed", Node(used_generic_resources)),
    field("TMP_DISK|%d Disk", Size(|n| Number(n.hardware.disk_mb as i64))),
    field("ALLOCMEM|AllocMem", Node(|n| Number(n.used_memory_mb as i64))),
    field("CPUS|%c CPUs", Size(|n| n.hardware.cpus().into())),
    field("MEMORY|%m Memory", Size(|n| Number(n.hardware.memory_mb as i64))),
    field("SOCKETS|%X Sockets", Size(|n| n.hardware.sockets.into())),
    field("CORES|%Y Cores", Size(|n| n.hardware.cores_per_socket.into())),
    field("THREADS|%Z Threads", Size(|n| n.hardware.threads_per_core.into())),
    field("S:C:T|%z SocketCoreThread",
        Size(|n| format!("{}:{}:{}", n.hardware.sockets, n.hardware.cores_per_socket,
        n.hardware.threads_per_core).into())),

    field("FREE_MEM|%e FreeMem", Total(|nodes| measured(nodes, |load| load.free_memory_mb, |mb| mb.to_string()))),
    field("CPU_LOAD|%O CPUsLoad", Total(|nodes| measured(nodes, |load| load.hundredths.into(), show_load))),

    // The rest are about things that Muster does not have.
    field("COMMENT|Comment", Node(|node| Value::or_null(node.record.comment.as_ref()))),
    field("EXTRA|Extra", Node(|node| Value::or_null(node.record.extra.as_ref()))),
    field("WEIGHT|%w Weight", Node(|n| n.weight.unwrap_or(1).into())),
    field("GROUPS|%g Groups", Of(|p| if p.rules.allow_groups.is_empty() { "all".into() } else { p.rules.allow_groups.join(",").into() })),
    field("ALLOCNODES|%S AllocNodes", Total(|_| "all".into())),
    field("ROOT|%r Root", Total(|_| "no".into())),
    
    field("MAX_CPUS_PER_NODE|%B MaxCPUsPerNode", Of(|p| p.rules.max_cpus_per_node.map_or("UNLIMITED".into(), Value::from))),
];
