//! The states of a job, as Slurm names them.

use serde::{Deserialize, Serialize};

use crate::{Exit, StopReason};

/// A job's or step's state as users know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum JobState {
    Pending,
    Running,
    Suspended,
    Completing,
    Completed,
    Cancelled,
    Failed,
    Timeout,
    NodeFail,
    Deadline,
    Requeued,
    OutOfMemory,
    Preempted,
    /// The job has its nodes, and waits for them to come up or for the server's prolog. The first release lacks it.
    Configuring,
}

impl JobState {
    pub(crate) fn after(stop: Option<&StopReason>, exit: Exit) -> Self {
        match stop {
            None if exit == Exit::SUCCESS => Self::Completed,
            None | Some(StopReason::TaskFailure { .. } | StopReason::BadExit { .. }) if exit == Exit::OutOfMemory => {
                Self::OutOfMemory
            }
            None | Some(StopReason::TaskFailure { .. } | StopReason::BadExit { .. } | StopReason::Prolog { .. }) => {
                Self::Failed
            }
            Some(StopReason::TimeLimit) => Self::Timeout,
            Some(StopReason::Preempted { .. }) => Self::Preempted,
            Some(StopReason::Deadline) => Self::Deadline,
            Some(StopReason::NodeFailure { .. }) => Self::NodeFail,
            Some(StopReason::Requeued { .. }) => Self::Requeued,
            Some(
                StopReason::Cancelled { .. }
                | StopReason::HopelessDependency
                | StopReason::JobEnded
                | StopReason::Abandoned,
            ) => Self::Cancelled,
        }
    }
}
