//! Which cores, and how much memory, a job has on each of its nodes.

use muster_model::{Hardware, Job, NodeAllocation};
use schemars::JsonSchema;
use serde::Serialize;

use super::common::Number;

#[derive(Serialize, JsonSchema)]
pub(super) struct JobResources {
    select_type: [&'static str; 1],
    nodes: AllocatedNodes,
    cpus: u32,
    threads_per_core: Number,
}

#[derive(Serialize, JsonSchema)]
struct AllocatedNodes {
    count: usize,
    select_type: [&'static str; 1],
    list: String,
    whole: bool,
    allocation: Vec<AllocatedNode>,
}

#[derive(Serialize, JsonSchema)]
struct AllocatedNode {
    index: usize,
    name: String,
    cpus: AllocatedCpus,
    memory: AllocatedMemory,
    sockets: Vec<Socket>,
}

#[derive(Serialize, JsonSchema)]
struct AllocatedCpus {
    count: u32,
    used: u32,
}

#[derive(Serialize, JsonSchema)]
struct AllocatedMemory {
    used: u64,
    allocated: u64,
}

#[derive(Serialize, JsonSchema)]
struct Socket {
    index: u32,
    cores: Vec<Core>,
}

#[derive(Serialize, JsonSchema)]
struct Core {
    index: u32,
    status: [&'static str; 1],
}

impl JobResources {
    /// None for a job that has not run.
    pub(super) fn of(job: &Job, list: &str, hardware: impl Fn(&str) -> Hardware) -> Option<Self> {
        job.run.as_ref()?;
        let node = |(index, allocation): (usize, &NodeAllocation)| {
            let steps = job.steps.iter().filter(|step| step.holds_cpus);
            let parts = Vec::from_iter(steps.filter_map(|step| step.part(&allocation.node)));
            AllocatedNode {
                index,
                name: allocation.node.to_string(),
                cpus: AllocatedCpus {
                    count: allocation.cpus.len(),
                    used: parts.iter().map(|part| part.cpus.len()).sum(),
                },
                memory: AllocatedMemory {
                    used: allocation.memory_mb.min(parts.iter().map(|part| part.memory_mb).sum()),
                    allocated: allocation.memory_mb,
                },
                sockets: sockets(allocation, hardware(&allocation.node)),
            }
        };
        let is_whole = job.limits.exclusive;
        Some(Self {
            select_type: ["CPU"],
            nodes: AllocatedNodes {
                count: job.allocations().len(),
                select_type: [if is_whole { "RESERVED" } else { "ONE_ROW" }],
                list: list.into(),
                whole: is_whole,
                allocation: job.allocations().iter().enumerate().map(node).collect(),
            },
            cpus: job.cpus(),
            threads_per_core: Number::or_unset(job.request.shape.threads_per_core),
        })
    }
}

fn sockets(allocation: &NodeAllocation, hardware: Hardware) -> Vec<Socket> {
    let core = |socket: u32, index: u32| {
        let first = (socket * hardware.cores_per_socket + index) * hardware.threads_per_core;
        let is_allocated = (first..first + hardware.threads_per_core).any(|cpu| allocation.cpus.contains(cpu));
        Core {
            index,
            status: [if is_allocated { "ALLOCATED" } else { "UNALLOCATED" }],
        }
    };
    let socket = |index| Socket {
        index,
        cores: (0..hardware.cores_per_socket).map(|place| core(index, place)).collect(),
    };
    (0..hardware.sockets).map(socket).collect()
}
