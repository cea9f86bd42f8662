//! What a node is told, so that it can run its part of a step.

use std::path::PathBuf;
use std::time::Duration;

use muster_model::{
    Control, Enforced, Job, Script, Step, StepKey, StepNode, Tasks, USUAL_PROLOG_EPILOG_TIMEOUT_SECONDS,
};
use serde::{Deserialize, Serialize};

use crate::client::Ticket;

/// What the name of every job's scratch directory starts with.
pub const SCRATCH_PREFIX: &str = "muster-job.";

/// All that a node needs to run its part of a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The job, without its steps.
    pub job: Job,
    /// All the components, if the job is heterogeneous.
    pub components: Vec<Job>,
    pub step: Step,
    pub part: StepNode,
    pub work: Work,
    pub ticket: Ticket,
    pub clock: Control,
    pub site: NodeSettings,
}

impl Launch {
    pub fn key(&self) -> StepKey {
        self.job.step_key(self.step.id)
    }

    pub fn container(&self) -> Option<&muster_model::Container> {
        match &self.work {
            Work::Script(_) => self.job.request.container.as_deref(),
            Work::Tasks(tasks) => tasks.container.as_deref(),
        }
    }

    /// The step's own GPUs, and the one of which its job has shards.
    pub fn gpus(&self) -> impl Iterator<Item = u32> {
        let allocation = self.job.allocation_on(&self.part.node);
        self.part
            .gpus
            .iter()
            .chain(allocation.and_then(|allocation| allocation.shared_gpu))
    }
}

/// What `muster pam` asks its node's agent. The answer is a `Result<(), String>`.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoginRequest {
    pub uid: u32,
    pub user: String,
    /// The process that is to join the user's job, and that will start their shell. None only asks.
    pub session: Option<i32>,
}

/// What lets a user log in to a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LoginRight {
    Administrator,
    /// The job that the session is to join, without its steps.
    Job(Box<(Job, NodeSettings)>),
    None,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    Script(Script),
    Tasks(Box<Tasks>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeSettings {
    pub cluster: String,
    pub kill_wait_seconds: u32,
    /// The node's CPUs are real ones, to which tasks can be bound.
    pub binds: bool,
    pub enforce: Vec<Enforced>,
    /// Another of the job's nodes is another allocation on this very host.
    #[serde(default)]
    pub shares_host: bool,
    /// How many GPUs the node is taken to have, and their files if those are declared.
    pub gpus: u32,
    pub gpu_files: Vec<PathBuf>,
    /// The job's own directory, which has one name on all its nodes, since launchers pass TMPDIR on as it is.
    pub scratch: PathBuf,
    pub prolog: Option<PathBuf>,
    pub task_prolog: Option<PathBuf>,
    pub task_epilog: Option<PathBuf>,
    /// The time limit of the prolog, the task prolog and the task epilog.
    #[serde(default)]
    pub timeout_seconds: Option<u32>,
    /// Users whom a healthy node knows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_users: Vec<String>,
    /// This host is trusted and the job's was not, so the owner's name and group are to be checked against their id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checks_owner: bool,
    /// The switches above the node, the highest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switches: Vec<String>,
    /// The step is ended once the node has not heard from the server for so long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_cache_gb: Option<u32>,
}

/// The time limit of a prolog or an epilog.
pub fn hook_timeout(seconds: Option<u32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(USUAL_PROLOG_EPILOG_TIMEOUT_SECONDS).into())
}
