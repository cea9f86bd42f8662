//! What a user asks for in a job: its shape, times, files and other settings.

use crate::Retry;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bstr::BString;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    ArrayRequest, Constraint, DEFAULT_QOS, Dependency, GpuRequest, GpusPer, IdempotencyKey, IndexSet, SocketOrder,
    TimeLimit, Timestamp,
};
use crate::{Container, HangWatch, Recurrence, SwitchLimit};

/// The words that tell the jobs of a sweep apart, and the settings that they share, which read as its own fields.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRequest {
    pub name: String,
    pub submit_line: String,
    /// File name patterns for the script's streams.
    pub output: Option<BString>,
    pub error: Option<BString>,
    #[serde(flatten)]
    pub settings: Arc<JobSettings>,
}

impl JobRequest {
    /// The same submission, as one job that waits only for resources.
    pub fn unhindered(mut self) -> Self {
        (self.array, self.hold, self.begin, self.dependency, self.reservation) = Default::default();
        self
    }
}

impl Deref for JobRequest {
    type Target = JobSettings;

    fn deref(&self) -> &JobSettings {
        &self.settings
    }
}

impl DerefMut for JobRequest {
    fn deref_mut(&mut self) -> &mut JobSettings {
        Arc::make_mut(&mut self.settings)
    }
}

impl From<JobSettings> for JobRequest {
    fn from(settings: JobSettings) -> Self {
        Self {
            name: String::new(),
            submit_line: String::new(),
            output: None,
            error: None,
            settings: settings.into(),
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSettings {
    /// The job runs in whichever has room first. None means the default partition.
    pub partitions: Vec<String>,
    pub shape: Shape,
    pub time_limit: Option<TimeLimit>,
    /// The least time that it would take, if that starts it sooner or lets it meet its deadline.
    pub least_time: Option<TimeLimit>,
    pub switches: Option<SwitchLimit>,
    pub hang_watch: Option<Box<HangWatch>>,
    /// None leaves it to the site.
    pub retry: Option<Box<Retry>>,
    /// That of its script, or of the `srun` that asked for it.
    pub container: Option<Box<Container>>,
    pub array: Option<ArrayRequest>,
    /// If this runs some tasks of an array again: that array, whose size the tasks are still told.
    pub whole_array: Option<Box<ArrayRequest>>,
    pub hold: bool,
    pub begin: Option<Timestamp>,
    /// The job is dropped once it could no longer end by this time.
    pub deadline: Option<Timestamp>,
    pub dependency: Option<Dependency>,
    pub cancel_if_hopeless: bool,
    pub nice: i32,
    /// An operator has set this in place of the priority that would be worked out.
    pub priority: Option<u32>,
    pub requeue: bool,
    /// The job goes on without a node that fails, unless its script is there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outlives_nodes: bool,
    /// A step ends when the kernel kills any of its processes for want of memory.
    pub ends_on_oom: Option<bool>,
    pub warning: Option<WarningSignal>,
    pub mail: Option<MailRequest>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub reservation: Option<String>,
    pub comment: Option<String>,
    /// Text that is kept for other programs.
    pub extra: Option<String>,
    pub wckey: Option<String>,
    /// The job named none, and so has its owner's default.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_default_wckey: bool,
    /// When a job like this one is to follow it.
    pub recurrence: Option<Box<Recurrence>>,
    /// Only the server fills this in.
    pub filter_notes: Option<Box<FilterNotes>>,
    pub work_dir: BString,
    pub submit_dir: BString,
    /// The path of the script, or the program.
    pub command: Option<String>,
    /// A file name pattern.
    pub input: Option<BString>,
    pub append: bool,
}

/// What the site's filter has done with a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct FilterNotes {
    /// Its words for the user.
    pub messages: Vec<String>,
    /// Each field that it changed, with how it was and how it became.
    pub changes: Vec<[String; 3]>,
    pub admin_comment: Option<String>,
}

/// The limits of partitions that a job's quality of service frees it from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Waivers {
    pub time: bool,
    pub max_nodes: bool,
    pub min_nodes: bool,
}

impl Waivers {
    fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

/// The resources that a job needs. Waiting jobs of one shape stand in one line.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub nodes: Option<NodeCount>,
    /// If not every count in that range will do, those that will, in rising order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_counts: Vec<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub min_cpus_per_node: Option<u32>,
    pub memory: Option<Memory>,
    /// None leaves it to the partition.
    pub exclusive: Option<bool>,
    /// Tasks may share CPUs, so each node needs only one task's worth.
    pub overcommit: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub required_nodes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub excluded_nodes: Vec<String>,
    /// Where a user named more nodes than the job needs: those from which it is to have its own.
    pub only_nodes: Option<Vec<String>>,
    /// Where a user placed each task: how many fall on each of the required nodes.
    pub tasks_on_required: Option<Vec<u32>>,
    pub constraint: Option<Box<Constraint>>,
    /// Takes the constraint's place whenever the job can start with it.
    pub preference: Option<Box<Constraint>>,
    /// The nodes follow each other by name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_contiguous: bool,
    /// The tasks are dealt evenly over as many nodes as can be had.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_spread: bool,
    pub gpus: Option<Box<GpuRequest>>,
    /// Uses only so many threads of each core, and keeps the others idle.
    pub threads_per_core: Option<u32>,
    pub tasks_per_socket: Option<u32>,
    /// The least that each node must have.
    pub sockets: Option<u32>,
    pub cores_per_socket: Option<u32>,
    /// What it takes on each node of the site's counted resources, such as scratch space.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<(String, u64)>,
    /// The least size of each node's temporary disk.
    pub disk_mb: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub licences: Vec<(String, u32)>,
    /// Only the server fills this in.
    #[serde(skip_serializing_if = "Waivers::is_none")]
    pub waivers: Waivers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeCount {
    pub min: u32,
    pub max: u32,
}

impl NodeCount {
    pub fn exactly(count: u32) -> Self {
        Self { min: count, max: count }
    }
}

/// An amount of memory, in megabytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Memory {
    PerNode(u64),
    PerCpu(u64),
    PerGpu(u64),
    WholeNode,
}

impl Memory {
    pub fn on_node(self, cpus: u32, gpus: u32, node_mb: u64) -> u64 {
        match self {
            Self::PerNode(mb) => mb,
            Self::PerCpu(mb) => mb.saturating_mul(cpus.into()),
            Self::PerGpu(mb) => mb.saturating_mul(gpus.into()),
            Self::WholeNode => node_mb,
        }
    }
}

impl JobSettings {
    pub fn qos(&self) -> &str {
        self.qos.as_deref().unwrap_or(DEFAULT_QOS)
    }
}

impl Shape {
    /// Zero for whole nodes' memory, which is not known until they are.
    pub fn least_memory_mb(&self, memory: Memory) -> u64 {
        match memory {
            Memory::PerNode(mb) => mb.saturating_mul(self.least_nodes().into()),
            memory => memory.on_node(self.least_cpus(), self.least_gpus(), 0),
        }
    }

    pub fn seats(&self, licence: &str) -> u32 {
        let named = self.licences.iter().filter(|(name, _)| name == licence);
        named.fold(0, |sum, (_, seats)| sum.saturating_add(*seats))
    }

    pub fn task_cpus(&self) -> u32 {
        self.cpus_per_task.unwrap_or(1).max(1)
    }

    /// The fewest nodes that could hold the job, however large they are.
    pub fn least_nodes(&self) -> u32 {
        let for_tasks = self
            .tasks
            .zip(self.tasks_per_node)
            .map_or(1, |(tasks, each)| tasks.div_ceil(each.max(1)));
        let counted = self.constraint.iter().flat_map(|constraint| &constraint.counted);
        let for_features = counted.fold(0u32, |sum, (_, count)| sum.saturating_add(*count));
        self.nodes
            .map_or(1, |nodes| nodes.min)
            .max(for_tasks)
            .max(for_features)
            .max(self.required_nodes.len() as u32)
    }

    pub fn least_tasks(&self) -> u32 {
        self.tasks
            .unwrap_or(self.least_nodes().saturating_mul(self.tasks_per_node.unwrap_or(1)))
    }

    pub fn least_cpus(&self) -> u32 {
        let tasks = if self.overcommit {
            self.least_nodes()
        } else {
            self.least_tasks()
        };
        let floor = self.least_nodes().saturating_mul(self.min_cpus_per_node.unwrap_or(1));
        let for_gpus = self.cpus_per_gpu().saturating_mul(self.least_gpus());
        tasks.saturating_mul(self.task_cpus()).max(floor).max(for_gpus)
    }

    pub fn gpus_per(&self, per: GpusPer) -> u32 {
        self.gpus.as_ref().map_or(0, |gpus| gpus.count_per(per))
    }

    pub fn cpus_per_gpu(&self) -> u32 {
        self.gpus.as_ref().and_then(|gpus| gpus.cpus_per_gpu).unwrap_or(0)
    }

    pub fn least_gpus(&self) -> u32 {
        self.gpus
            .as_ref()
            .map_or(0, |gpus| gpus.total(self.least_nodes(), self.least_tasks()))
    }
}

/// A signal that comes before the time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WarningSignal {
    pub signal: i32,
    pub seconds_before: u32,
    /// The signal goes to the script, and not to the steps.
    pub to_script: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MailRequest {
    pub to: Option<String>,
    pub when: Vec<MailType>,
    /// One message for each task of an array, and not one for the whole.
    pub each_task: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MailType {
    HopelessDependency,
    Begin,
    End,
    Fail,
    Requeue,
    /// This percentage of the time limit has gone.
    TimeUsed(u8),
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRequest {
    pub name: String,
    /// The step takes as many nodes in this range as it can. None means up to all of the job's.
    pub nodes: Option<NodeCount>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub memory: Option<Memory>,
    pub required_nodes: Vec<String>,
    pub excluded_nodes: Vec<String>,
    /// How many of the job's first nodes to pass over.
    pub skip_nodes: u32,
    /// None shares all of the job's.
    pub gpus: Option<GpuRequest>,
    pub distribution: Distribution,
    pub socket_order: SocketOrder,
    pub threads_per_core: Option<u32>,
    pub tasks_per_socket: Option<u32>,
    /// Takes only the CPUs that its tasks need, and not all that the job has on its nodes.
    pub exact: bool,
    /// Shares its CPUs with other steps.
    pub overlap: bool,
    /// May have more tasks than CPUs.
    pub overcommit: bool,
    pub time_limit: Option<TimeLimit>,
    /// Goes on without a node that fails, if its job does.
    pub outlives_nodes: bool,
    /// Takes none of the job's step numbers.
    pub is_internal: bool,
    pub submit_line: String,
}

/// Which ranks go to which nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distribution {
    #[default]
    Block,
    /// Blocks, with each node filled before the next is used.
    Packed,
    Cyclic,
    /// This many ranks to each node in turn.
    Plane(u32),
    /// The node of each rank.
    Arbitrary(Vec<String>),
}

/// A job to be queued.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submission {
    pub key: IdempotencyKey,
    /// One request, or one for each component of a heterogeneous job.
    pub components: Vec<JobRequest>,
    #[serde(default, serialize_with = "crate::index_set::serialize_compactly")]
    pub array_tasks: Option<IndexSet>,
    /// That of the command which sends it, or zero if that is before 4.
    #[serde(default)]
    pub protocol: u32,
}
