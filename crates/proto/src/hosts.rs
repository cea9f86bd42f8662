//! What daemons say to each other. Every stream between two of them opens with a [`Call`].

use std::path::PathBuf;
use std::time::Duration;

use bstr::BString;
use muster_model::{
    Capability, Control, Environment, HealthReport, Identity, Inventory, Job, JobId, NodeRegistration, StepKey,
    StepReport, TimeLimit,
};
use serde::{Deserialize, Serialize};

use crate::client::{SupervisorRequest, Ticket};
use crate::health::CheckSettings;
use crate::launch::Launch;
use crate::relay::{RelayedLaunch, Route};

/// A peer that has said nothing for this long is taken to be gone.
pub const SILENCE: Duration = Duration::from_secs(20);
/// A side that has nothing to say sends so many heartbeats in the time after which it would be given up.
pub const HEARTBEATS_PER_SILENCE: u32 = 4;

const REVOKED: &str = "this host's key has been revoked; to join again, start its agent with the present token";

/// Why a [`Call::Join`] is refused. It travels as its text, which is all that earlier releases know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(from = "String", into = "String")]
pub enum JoinRefusal {
    /// There is no use in trying again with the same key.
    #[error("{REVOKED}")]
    Revoked,
    #[error("{0}")]
    ForNow(String),
}

impl From<String> for JoinRefusal {
    fn from(text: String) -> Self {
        if text == REVOKED {
            Self::Revoked
        } else {
            Self::ForNow(text)
        }
    }
}

impl From<JoinRefusal> for String {
    fn from(refusal: JoinRefusal) -> Self {
        refusal.to_string()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// A new agent asks for a certificate. The answer is a `Result<BString, String>`.
    Enrol {
        secret: BString,
        name: String,
        public_key: BString,
    },
    /// An agent's long-lived connection. The answer is a `Result<Welcome, JoinRefusal>`, and then [`ToAgent`]s come one
    /// way and [`FromAgent`]s go the other.
    Join(Box<Hello>),
    /// A command's request follows, from a user for whom the caller vouches.
    Client(Identity),
    /// A command's conversation with a supervisor follows.
    Visit(SupervisorRequest),
    /// From a child in a launch's tree. The answer is a [`SharedLaunch`](crate::relay::SharedLaunch).
    Fetch(StepKey, Ticket),
    /// A visit to another node. The answers are `()` at once, and then whether the next agent has been reached.
    Forward(Box<Route>),
    /// The answer is `()`.
    Ping,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// The server fills in the address, from where it sees the agent and this port.
    #[serde(rename = "contact")]
    pub registration: NodeRegistration,
    pub port: u16,
    pub inventory: Inventory,
    #[serde(default)]
    pub capabilities: Vec<Capability>,
}

impl Hello {
    pub fn missing_capabilities(&self) -> Vec<Capability> {
        // The first two protocols had no list.
        let offered = match self.protocol {
            ..2 => &[][..],
            2 => &[Capability::Heartbeats, Capability::Relays],
            _ => &self.capabilities,
        };
        Capability::ALL
            .into_iter()
            .filter(|capability| !offered.contains(capability))
            .collect()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub protocol: u32,
    /// Grows each time that a server takes the lead.
    pub epoch: u64,
    /// Other servers to try when this one is gone.
    pub servers: Vec<String>,
    pub is_node: bool,
    /// The agent is to look for another server after this long with no order. None if there are no heartbeats.
    #[serde(default)]
    pub patience: Option<Duration>,
    /// Steps that a restored server lacks. If there are any, this is no welcome yet. The agent is to send an
    /// `Option<Launch>` for each, and await another.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_steps: Vec<StepKey>,
    #[serde(default)]
    pub last_job: JobId,
    /// What the agent is to check. None for a submit host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<Box<CheckSettings>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    Launch(Box<Launch>),
    LaunchRelayed(Box<RelayedLaunch>),
    Control(StepKey, Control),
    Forget(StepKey),
    #[serde(rename = "Pulse")]
    Heartbeat,
    /// Replaces those of the [`Welcome`].
    Servers(Vec<String>),
    /// The job has ended, and its scratch directory is to go after this long.
    Vacate {
        job: JobId,
        attempt: u32,
        keep: Option<TimeLimit>,
    },
    /// The job's steps have ended. Sent only where there is a prolog or an epilog.
    Epilog {
        program: Option<PathBuf>,
        /// The job without its nodes, which can be thousands; but an agent of the first protocol needs them, and
        /// `cluster`.
        job: Box<Job>,
        cluster: String,
        variables: Environment,
        #[serde(default)]
        timeout_seconds: Option<u32>,
    },
    /// Replaces those of the [`Welcome`], and has the agent check the node now.
    Checks(Box<CheckSettings>),
    /// A line of sh.
    Reboot(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromAgent {
    Ended(StepKey, Box<StepReport>),
    #[serde(rename = "Pulse")]
    Heartbeat,
    EpilogEnded {
        job: JobId,
        attempt: u32,
        failure: Option<String>,
    },
    Checked {
        report: Box<HealthReport>,
        /// The users that the node should know, if it knows none of them. They may have left the site.
        unknown_users: Vec<u32>,
    },
    /// The host is going down in good order, and waits a while for its jobs to be stopped.
    ShuttingDown,
    RebootFailed(String),
}
