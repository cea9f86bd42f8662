//! What the cluster asks the server to do, once a round is committed.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use muster_model::{Control, Hook, IndexSet, Job, JobId, MailType, StepId, StepKey};

/// Something to be done outside. Those for a node are made again when it rejoins, so they may be lost or repeated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Launch {
        /// Places among the step's parts.
        parts: Range<usize>,
        job: Arc<Job>,
        step: StepId,
    },
    Control {
        node: String,
        step: StepKey,
        control: Control,
    },
    /// The step's report is stored, and the node may drop it.
    Forget {
        node: String,
        step: StepKey,
    },
    Epilog {
        nodes: Vec<String>,
        job: Arc<Job>,
    },
    /// The node may remove the job's scratch directory.
    Vacate {
        node: String,
        job: JobId,
        attempt: u32,
        failed: bool,
    },
    /// The site's prolog or epilog is to run on the server.
    ServerHook {
        hook: Hook,
        job: Arc<Job>,
    },
    CancelServerProlog(JobId),
    /// The node is to check itself afresh.
    Recheck(String),
    Reboot(String),
    PowerDown(Vec<String>),
    /// `jobs` are those that wait for the nodes.
    PowerUp {
        nodes: Vec<String>,
        jobs: Vec<Arc<Job>>,
    },
    PowerUpFailed(Vec<String>),
    Trigger {
        program: PathBuf,
        arguments: Vec<String>,
    },
    /// `failed_tasks` is set when the message is about a whole array.
    Mail {
        job: Arc<Job>,
        mail_type: MailType,
        failed_tasks: Option<IndexSet>,
    },
}
