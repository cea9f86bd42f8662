//! What the cluster asks the server to do, once a round is committed.

use std::ops::Range;
use std::sync::Arc;

use muster_model::{Control, IndexSet, Job, JobId, MailType, StepId, StepKey};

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
    /// `failed_tasks` is set when the message is about a whole array.
    Mail {
        job: Arc<Job>,
        mail_type: MailType,
        failed_tasks: Option<IndexSet>,
    },
}
