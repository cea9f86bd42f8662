//! Nodes and partitions, as the server keeps and shows them.

use serde::{Deserialize, Serialize};

use crate::{Gpus, IndexSet, Memory, Report, StepKey, TimeLimit, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub memory_mb: u64,
    /// The size of the file system that holds `/tmp`.
    pub disk_mb: u64,
}

impl Hardware {
    pub fn cpus(&self) -> u32 {
        self.sockets.saturating_mul(self.cores_per_socket).saturating_mul(self.threads_per_core)
    }
}

/// What is kept of a node across the server's restarts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRecord {
    pub name: String,
    pub contact: Option<Contact>,
    /// It takes no new jobs.
    pub drain: Option<Remark>,
    /// Its jobs were ended, and it takes no new ones.
    pub down: Option<Remark>,
}

/// What a node's agent said when it last joined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub found: Hardware,
    /// Where other agents reach it.
    pub address: String,
    /// Changes when the host reboots or loses its state, and so all of its jobs.
    pub incarnation: String,
    pub version: String,
    /// It shares its machine with other nodes.
    pub is_virtual: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    pub reason: String,
    /// None when the server itself gave the reason.
    pub by: Option<String>,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeView {
    pub record: NodeRecord,
    pub hardware: Hardware,
    pub features: Vec<String>,
    pub responding: bool,
    /// Its CPUs are real ones, to which tasks can be bound.
    pub binds: bool,
    pub used_cpus: u32,
    pub used_memory_mb: u64,
    pub gpus: Vec<Gpus>,
    pub used_gpus: IndexSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeChange {
    Drain(String),
    Down(String),
    Undrain,
    Resume,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartitionState {
    #[default]
    Up,
    /// Accepts jobs, and starts none.
    Down,
    /// Starts the jobs that it has, and accepts no more.
    Drain,
    Inactive,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub name: String,
    pub nodes: Vec<String>,
    pub is_default: bool,
    pub state: PartitionState,
    pub default_time: Option<TimeLimit>,
    pub max_time: TimeLimit,
    pub max_nodes: Option<u32>,
    pub default_memory: Option<Memory>,
    /// Jobs in a higher tier are considered first.
    pub tier: u16,
}

/// What an administrator has changed in a partition, which holds until its configuration changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionChange {
    pub state: Option<PartitionState>,
    pub is_default: Option<bool>,
    pub default_time: Option<TimeLimit>,
    pub max_time: Option<TimeLimit>,
    pub max_nodes: Option<u32>,
    pub tier: Option<u16>,
    pub nodes: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterView {
    pub name: String,
    pub nodes: Vec<NodeView>,
    pub partitions: Vec<Partition>,
    pub licences: Vec<Licence>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Licence {
    pub name: String,
    pub total: u32,
    pub used: u32,
}

/// What an agent has when it joins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub running: Vec<StepKey>,
    /// Ended steps that the server has not yet said it has stored.
    pub ended: Vec<(StepKey, Report)>,
}
