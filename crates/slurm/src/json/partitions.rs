//! Partitions, as `scontrol` and `sinfo` give them.

use muster_model::{Memory, NodeView, PartitionView};
use schemars::JsonSchema;
use serde::Serialize;

use super::common::{Number, hosts, text};
use crate::fields::nodes::{members, partition_resources};
use crate::partition_rules::show_job_defaults;
use crate::values::{billing, dates, states};

#[derive(Serialize, JsonSchema)]
pub struct Partitions {
    partitions: Vec<Partition>,
    last_update: Number,
}

impl Partitions {
    pub fn new<'a>(partitions: impl IntoIterator<Item = &'a PartitionView>, nodes: &[NodeView]) -> Self {
        Self {
            partitions: partitions
                .into_iter()
                .map(|partition| Partition::new(partition, nodes))
                .collect(),
            last_update: Number::time(dates::now()),
        }
    }
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub(super) struct Partition {
    name: String,
    /// Muster's own member, which Slurm does not have.
    flags: Vec<&'static str>,
    partition: PartitionStanding,
    nodes: PartitionNodes,
    cpus: PartitionCpus,
    tres: PartitionResources,
    accounts: Entry,
    groups: PartitionGroups,
    qos: PartitionQos,
    defaults: Defaults,
    maximums: Maximums,
    minimums: Minimums,
    priority: PartitionPriority,

    // Muster has none of the rest.
    alternate: String,
    cluster: String,
    grace_time: u32,
    node_sets: String,
    select_type: Vec<String>,
    suspend_time: Number,
    timeouts: Timeouts,
    topology: String,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct PartitionStanding {
    state: Vec<String>,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct PartitionNodes {
    allowed_allocation: String,
    configured: String,
    total: usize,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct PartitionCpus {
    task_binding: u32,
    total: u32,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct PartitionResources {
    billing_weights: String,
    configured: String,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct Entry {
    allowed: String,
    deny: String,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct PartitionGroups {
    allowed: String,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct PartitionQos {
    #[serde(flatten)]
    entry: Entry,
    assigned: String,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct PartitionMemory {
    /// Slurm's older member, which is for each node unless its top bit is set.
    memory_per_cpu: i64,
    partition_memory_per_cpu: Number,
    partition_memory_per_node: Number,
}

impl From<Option<Memory>> for PartitionMemory {
    fn from(memory: Option<Memory>) -> Self {
        match memory {
            Some(Memory::PerCpu(mb)) => Self {
                memory_per_cpu: mb as i64 | i64::MIN,
                partition_memory_per_cpu: Number::amount(mb),
                ..Self::default()
            },
            Some(Memory::PerNode(mb)) => Self {
                memory_per_cpu: mb as i64,
                partition_memory_per_node: Number::amount(mb),
                ..Self::default()
            },
            _ => Self {
                partition_memory_per_node: Number::zero(),
                ..Self::default()
            },
        }
    }
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct Defaults {
    #[serde(flatten)]
    memory: PartitionMemory,
    time: Number,
    job: String,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct Maximums {
    #[serde(flatten)]
    memory: PartitionMemory,
    cpus_per_node: Number,
    cpus_per_socket: Number,
    nodes: Number,
    shares: u32,
    oversubscribe: Oversubscribe,
    time: Number,
    over_time_limit: Number,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct Oversubscribe {
    jobs: u32,
    flags: Vec<&'static str>,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct Minimums {
    nodes: u32,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct PartitionPriority {
    job_factor: u32,
    tier: u16,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct Timeouts {
    resume: Number,
    suspend: Number,
}

impl Partition {
    pub(super) fn most_cpus_per_node(&self) -> Number {
        self.maximums.cpus_per_node
    }

    pub(super) fn new(partition: &PartitionView, nodes: &[NodeView]) -> Self {
        let rules = &partition.rules;
        let members = members(partition, nodes);
        let jobs_per_cpu = if partition.whole_nodes {
            0
        } else {
            rules.jobs_per_cpu.unwrap_or(1)
        };
        let entry = |allowed: &[String], denied: &[String]| Entry {
            allowed: allowed.join(","),
            deny: denied.join(","),
        };
        Self {
            name: partition.name.clone(),
            flags: Vec::from_iter(partition.is_default.then_some("DEFAULT")),
            partition: PartitionStanding {
                state: vec![states::of_partition(partition.state).to_uppercase()],
            },
            nodes: PartitionNodes {
                allowed_allocation: String::new(),
                configured: hosts(&partition.nodes),
                total: partition.nodes.len(),
            },
            cpus: PartitionCpus {
                task_binding: 0,
                total: members.iter().map(|node| node.hardware.cpus()).sum(),
            },
            tres: PartitionResources {
                billing_weights: rules.billing.as_ref().map(billing::show).unwrap_or_default(),
                configured: partition_resources(&members),
            },
            accounts: entry(&rules.allow_accounts, &rules.deny_accounts),
            groups: PartitionGroups {
                allowed: rules.allow_groups.join(","),
            },
            qos: PartitionQos {
                entry: entry(&rules.allow_qos, &rules.deny_qos),
                assigned: text(&rules.qos),
            },
            defaults: Defaults {
                memory: partition.default_memory.into(),
                time: partition.default_time.map(Number::minutes).unwrap_or_default(),
                job: show_job_defaults(rules).unwrap_or_default(),
            },
            maximums: Maximums {
                memory: partition.max_memory_per_cpu_mb.map(Memory::PerCpu).into(),
                cpus_per_node: Number::or_infinite(rules.max_cpus_per_node),
                cpus_per_socket: Number::infinite(),
                nodes: Number::or_infinite(partition.max_nodes),
                shares: jobs_per_cpu,
                oversubscribe: Oversubscribe {
                    jobs: jobs_per_cpu,
                    flags: Vec::from_iter((jobs_per_cpu > 1).then_some("force")),
                },
                time: Number::minutes(partition.max_time),
                over_time_limit: Number::or_unset(rules.over_time_minutes),
            },
            minimums: Minimums {
                nodes: rules.min_nodes.unwrap_or(0),
            },
            priority: PartitionPriority {
                job_factor: partition.priority.max(1),
                tier: partition.tier,
            },
            ..Self::default()
        }
    }
}
