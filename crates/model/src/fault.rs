//! What can go wrong on a node through no fault of a job's.

use serde::{Deserialize, Serialize};

/// Stands for a node in the fault of a prolog that ran on the server. No host can have this name.
pub const THE_SERVER: &str = "the server";

/// Something wrong with a node. The node's own agent declares one in a step's report, and the server declares those
/// that no step meets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    /// What is wrong. It becomes the reason for a drain, and is shown to the job's owner.
    pub reason: String,
    /// None of the step's own programs had been started.
    pub is_before_start: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// The node fails one of its agent's checks. It is drained until it passes them.
    FailedCheck,
    /// The node passes its checks, but cannot start this job. It stays in service, and the job keeps off it.
    Unsuitable,
    /// The node is drained and the job held, unless the prolog seems to fail only for the job's owner.
    Prolog,
    /// The node stays in service.
    SupervisorDied,
    /// The node is drained until an administrator resumes it.
    SupervisorsKeepDying,
    /// A process survived SIGKILL. The job ends as it would have.
    Unkillable,
}

/// A fault that one of a job's attempts met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeFault {
    pub node: String,
    pub attempt: u32,
    pub fault: Fault,
    /// The fault came before the job's script had started.
    pub is_before_script: bool,
}
