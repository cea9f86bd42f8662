//! Nodes and partitions, as the server keeps and shows them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::OutageKind;
use crate::PartitionView;
use crate::{
    Capability, Equipment, Gpus, IndexSet, JobId, Licence, Locality, NodeLoad, Outage, Power, Reboot, RebootRequest,
    Reservation, StepKey, StepReport, Timestamp, Urgency,
};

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
        self.sockets
            .saturating_mul(self.cores_per_socket)
            .saturating_mul(self.threads_per_core)
    }
}

/// What is kept of a node across the server's restarts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRecord {
    pub name: String,
    #[serde(rename = "contact")]
    pub registration: Option<NodeRegistration>,
    /// Set while the node takes no new jobs.
    pub drain: Option<NodeReason>,
    /// Set if the node's jobs were ended, and it takes no new ones.
    pub down: Option<NodeReason>,
    /// The drain is for a failed check, and ends when the agent says that the node passes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_recovery: bool,
    /// The state has been restored, and the node has yet to say what it has run since the backup.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_ahead_of_record: bool,
    /// The drain is only to empty the node for a reboot or to power it down, and ends with that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_drained_to_restart: bool,
    #[serde(skip_serializing_if = "Power::is_on")]
    pub power: Power,
    /// An administrator has asked for the node to be powered down once it has no job.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_to_power_down: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot: Option<Reboot>,
    /// The most that the node has had, since an administrator last accepted less.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_equipment: Option<Equipment>,
    /// A GPU's fatal error since the last boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_error: Option<String>,
    /// The weight that the configuration gave it, and the one that an administrator has given it in place of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_weight: Option<(u32, u32)>,
    /// As `changed_weight`, for its features.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_features: Option<[Vec<String>; 2]>,
    /// An administrator's words, for people and for programs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra: Option<String>,
    /// The outage that it is in now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<Outage>,
}

/// What a node's agent said when it last joined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRegistration {
    pub found: Hardware,
    #[serde(default)]
    pub topology: Topology,
    /// What the node cannot hold jobs to, and why.
    #[serde(default)]
    pub cannot_enforce: Vec<(Enforced, String)>,
    /// Where other agents reach it.
    pub address: String,
    /// The host's name, which may differ from the node's.
    #[serde(default)]
    pub host: String,
    /// Changes when the host reboots or loses its state, and so all of its jobs.
    pub incarnation: String,
    /// The host's, when its agent asked to join. Zero if it did not say.
    #[serde(default)]
    pub uptime_ms: u64,
    pub version: String,
    /// The node shares its machine with other nodes.
    pub is_virtual: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    /// The server fills these in, from those that the agent says it has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_capabilities: Vec<Capability>,
}

impl NodeRecord {
    /// The outage that begins `at` this time, if the node is out of service and has no job.
    pub fn outage_from(&self, at: Timestamp) -> Option<Outage> {
        let issued = self.reboot.as_ref().filter(|reboot| reboot.issued.is_some());
        let (kind, reason, by) = if let Some(reboot) = issued {
            let reason = reboot.request.reason.clone().unwrap_or("Reboot".into());
            (OutageKind::Rebooting, reason, Some(reboot.by.clone()))
        } else if let Some(down) = &self.down {
            (OutageKind::Down, down.reason.clone(), down.by.clone())
        } else if matches!(self.power, Power::PoweringDown { .. } | Power::Off) {
            (OutageKind::PoweredDown, "Powered down".into(), None)
        } else {
            let drain = self.drain.as_ref()?;
            (OutageKind::Drained, drain.reason.clone(), drain.by.clone())
        };
        Some(Outage {
            node: self.name.clone(),
            kind,
            reason,
            by,
            start: at,
            end: None,
        })
    }

    pub fn missing_capabilities(&self) -> &[Capability] {
        self.registration
            .as_ref()
            .map_or(&[], |registration| &registration.missing_capabilities)
    }
}

/// What a node's reason for being drained starts with, while another scheduler has yet to give it a host.
pub const AWAITS_ALLOCATION: &str = "Awaits an allocation";

/// What another scheduler has given an agent of its host. It holds over anything that is declared or found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub cpus: u32,
    pub memory_mb: Option<u64>,
    pub gpus: u32,
    /// The time by which every job is to have ended.
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Topology {
    pub cpu_model: Option<String>,
    pub localities: Vec<Locality>,
    pub numa_nodes: u32,
    pub gpus: Vec<FoundGpu>,
    /// InfiniBand and RoCE ports.
    pub fabric: Vec<FabricPort>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FoundGpu {
    pub kind: String,
    /// The CPUs on its side of the machine.
    pub near: IndexSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FabricPort {
    /// Such as `mlx5_0:1`.
    pub name: String,
    pub is_ethernet: bool,
    pub is_active: bool,
    /// The link's speed, as the kernel words it.
    pub rate: String,
}

/// What a cgroup can hold a job to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforced {
    Cpus,
    Memory,
    Gpus,
}

impl Enforced {
    pub const ALL: [Self; 3] = [Self::Cpus, Self::Memory, Self::Gpus];
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unenforced {
    SwitchedOff,
    /// The agent cannot enforce the limit, for this reason.
    Unable(String),
    /// The CPUs or GPUs are declared, and are not ones that the agent knows.
    Declared,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReason {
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
    /// The node's CPUs are real ones, to which tasks can be bound.
    pub binds: bool,
    pub used_cpus: u32,
    pub used_memory_mb: u64,
    pub gpus: Vec<Gpus>,
    pub used_gpus: IndexSet,
    /// The GPUs' device files that the configuration declares.
    pub gpu_files: Vec<PathBuf>,
    /// The name of each counted resource, how much there is, and how much is in use.
    pub resources: Vec<(String, u64, u64)>,
    pub unenforced: Vec<(Enforced, Unenforced)>,
    /// The name of one that has it now, and whether that is for maintenance.
    pub reservation: Option<(String, bool)>,
    #[serde(default)]
    pub load: Option<NodeLoad>,
    #[serde(default)]
    pub weight: Option<u32>,
    /// What jobs cannot have of its memory.
    #[serde(default)]
    pub reserved_memory_mb: u64,
}

impl NodeView {
    /// A node that is asleep is in service, since a job can wake it.
    pub fn is_in_service(&self) -> bool {
        self.record.is_in_service(self.responding)
    }

    /// The limits for which the node is to make cgroups.
    pub fn enforced(&self) -> Vec<Enforced> {
        let is_enforced = |limit: &Enforced| {
            self.unenforced.iter().all(|(other, _)| other != limit)
                && (*limit != Enforced::Gpus || !self.gpus.is_empty())
        };
        Enforced::ALL.into_iter().filter(is_enforced).collect()
    }

    pub fn gpu_count(&self) -> u32 {
        self.gpus.iter().map(|gpus| gpus.count).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeChange {
    Drain(String),
    Down(String),
    Undrain,
    Resume,
    Reboot(RebootRequest),
    CancelReboot,
    PowerDown(Urgency, Option<String>),
    PowerUp,
    Weight(u32),
    Features(Vec<String>),
    Comment(Option<String>),
    Extra(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterView {
    pub name: String,
    pub nodes: Vec<NodeView>,
    pub partitions: Vec<PartitionView>,
    pub licences: Vec<Licence>,
    pub reservations: Vec<Reservation>,
}

/// What an agent has when it joins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub running: Vec<StepKey>,
    /// Ended steps that the server has not yet said it has stored.
    pub ended: Vec<(StepKey, StepReport)>,
    /// Jobs, with their attempts, for which it has made scratch directories and of whose end it has not heard.
    #[serde(default)]
    pub hosted: Vec<(JobId, u32)>,
    /// The check that the node fails, from an agent that makes no reports on its health.
    #[serde(default)]
    pub failed_check: Option<String>,
    /// For a restored server: the last step that each of those jobs had here, and a recent job id.
    #[serde(default)]
    pub last_steps: Vec<StepKey>,
    #[serde(default)]
    pub recent_job: JobId,
    /// The agent will report on the node's health next, and the node is to take no job until it has.
    #[serde(default)]
    pub reports_health: bool,
}
