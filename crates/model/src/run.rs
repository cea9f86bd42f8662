//! What a job has once it has started: its parts of nodes, and how its hooks and its CPUs stand.

use std::collections::BTreeSet;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{IndexSet, JobId, Lapse, StopReason, Timestamp};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub started: Timestamp,
    #[serde(rename = "shares")]
    pub allocations: Vec<NodeAllocation>,
    pub suspended_since: Option<Timestamp>,
    pub suspended_ms: i64,
    /// Nodes on which the site's epilog has yet to end.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub awaited_epilogs: BTreeSet<String>,
    /// The nodes on which the epilog has ended. They are kept until the job ends.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ended_epilogs: BTreeSet<String>,
    /// Nodes that the job has given back, while it lingers on others.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub freed_nodes: BTreeSet<String>,
    /// No step starts until the job's nodes are up and the server's prolog has ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_configuring: bool,
    #[serde(default, skip_serializing_if = "HookProgress::is_unstarted")]
    pub server_prolog: HookProgress,
    #[serde(default, skip_serializing_if = "HookProgress::is_unstarted")]
    pub server_epilog: HookProgress,
    #[serde(default, skip_serializing_if = "CpuTenure::is_held")]
    pub cpu_tenure: CpuTenure,
    pub preemption: Option<Box<PreemptionNotice>>,
    pub lapse: Option<Lapse>,
    /// When the node whose loss ended it fell silent.
    pub stalled_since: Option<Timestamp>,
    /// That of the last step to end that had one.
    pub image: Option<Box<str>>,
}

/// Whether a job has its CPUs. Only one that was suspended does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuTenure {
    #[default]
    Held,
    /// Until an operator resumes the job.
    Lent,
    /// Until this job has started, or has ceased to need them.
    LentTo(JobId),
    /// Each is kept for the job as it comes free.
    Reclaimed,
}

impl CpuTenure {
    pub fn is_held(&self) -> bool {
        *self == Self::Held
    }
}

/// A job that is being preempted, and has some time to save its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreemptionNotice {
    pub given: Timestamp,
    pub until: Timestamp,
    pub why: StopReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Hook {
    Prolog,
    Epilog,
}

impl Hook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Prolog => "prolog",
            Self::Epilog => "epilog",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HookProgress {
    #[default]
    Unstarted,
    Running,
    Ended,
}

impl HookProgress {
    fn is_unstarted(&self) -> bool {
        *self == Self::Unstarted
    }
}

impl Run {
    /// The hook that is running on the server. The epilog never starts before the prolog has ended.
    pub fn server_hook(&self) -> Option<Hook> {
        match (self.server_prolog, self.server_epilog) {
            (HookProgress::Running, _) => Some(Hook::Prolog),
            (_, HookProgress::Running) => Some(Hook::Epilog),
            _ => None,
        }
    }
}

/// What a job has of one node. CPUs are numbered from 0 in the order of the node's sockets and cores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeAllocation {
    pub node: CompactString,
    pub cpus: IndexSet,
    /// The other threads of its cores, which no one may use.
    #[serde(default, skip_serializing_if = "IndexSet::is_empty")]
    pub idle_cpus: IndexSet,
    #[serde(default, skip_serializing_if = "IndexSet::is_empty")]
    pub gpus: IndexSet,
    /// The GPUs that are of each named type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus_by_kind: Vec<(String, IndexSet)>,
    pub memory_mb: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<(String, u64)>,
    /// The GPU of which it has shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_gpu: Option<u32>,
}

impl NodeAllocation {
    /// Those that the job may open, whether it has all of each or not.
    pub fn visible_gpus(&self) -> IndexSet {
        self.gpus.iter().chain(self.shared_gpu).collect()
    }

    pub fn held_cpus(&self) -> IndexSet {
        self.cpus.union(&self.idle_cpus)
    }
}
