//! What a command says first on its host's socket, and the replies that its [requests](crate::request) get.

use bstr::BString;
use muster_model::{Budget, Config, JobId, PendingReason, Step, StepKey, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    pub protocol: u32,
    pub target: Endpoint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Endpoint {
    Server,
    /// The supervisor of a step on one node. What follows is in [`tasks`](crate::tasks).
    Supervisor {
        node: String,
        address: String,
        visit: SupervisorRequest,
        /// The agents to go through. A daemon of an earlier release goes directly.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        via: Vec<AgentAddress>,
    },
    /// The answer is a `Result<(), Refusal>`. Many streams follow, each of which opens with an
    /// [`Endpoint::Supervisor`].
    Supervisors,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AgentAddress {
    pub node: String,
    pub address: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SupervisorRequest {
    pub step: StepKey,
    pub ticket: Ticket,
    pub purpose: Purpose,
}

/// The server's signature on one step. It gives it to the step's owner and to the step's nodes, and no one else.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ticket(pub BString);

impl Ticket {
    pub fn admits(&self, shown: &Self) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.0.as_slice(), shown.0.as_slice()).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The client is the step's `srun`, without which it does not go on.
    Drive,
    /// The client sees the step's output from now on, and gives it input.
    Watch,
    /// The client wants one [`StepReport`] of what it has used so far.
    Measure,
    /// The client wants what all nodes brought to the fence of this number, as a `BString`.
    Fence(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submitted {
    pub id: JobId,
    /// Mail was asked for, and the server has no such program to send it with.
    pub missing_mailer: Option<String>,
    /// What the job will wait for until someone acts.
    pub stuck: Option<PendingReason>,
    /// What the site's filter has to say.
    #[serde(default)]
    pub messages: Vec<String>,
    /// A budget that does not cover the job now, and the reason that the job therefore has.
    #[serde(default)]
    pub short_budget: Option<(Budget, PendingReason)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub is_last: bool,
}

/// A step, and what it takes to reach its supervisors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepCredential {
    pub key: StepKey,
    pub step: Step,
    pub ticket: Ticket,
    /// The agent of each of the step's parts.
    pub addresses: Vec<String>,
    /// The step's supervisors can pass fences on to each other.
    #[serde(default)]
    pub relays: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct About {
    /// Only the keys that every release knows, since a command refuses any other.
    pub config: Config,
    /// All of it, as TOML, if that is more.
    #[serde(default)]
    pub whole_config: Option<String>,
    pub host: String,
    pub version: String,
    pub started: Timestamp,
    /// The server reaches its database over a network, without encryption.
    #[serde(default)]
    pub is_database_exposed: bool,
}
