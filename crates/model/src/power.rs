//! Nodes that are switched off to save power, and nodes that are rebooted.
//!
//! ```text
//! On ── idle for long, or asked ──▶ PoweringDown ── suspend timeout ──▶ Off
//! ▲                                                                     │ a job needs it, or asked
//! └──────────── its agent joins ──────────── PoweringUp ◀───────────────┘
//!                                                └── resume timeout ──▶ Off, and down
//! ```

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Hosts, Timestamp};

/// The `[power]` table of `muster.toml`. The programs run on the server, and are given a host list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PowerConfig {
    pub suspend_program: Option<PathBuf>,
    pub resume_program: Option<PathBuf>,
    pub resume_fail_program: Option<PathBuf>,
    /// How long a node is idle before it is switched off. None is for ever.
    pub suspend_after_seconds: Option<u32>,
    /// How long switching off takes.
    pub suspend_timeout_seconds: u32,
    /// The most that powering up or a reboot may take.
    pub resume_timeout_seconds: u32,
    /// Nodes that are never switched off for being idle.
    pub keep_on: Option<Hosts>,
}

impl Default for PowerConfig {
    fn default() -> Self {
        Self {
            suspend_program: None,
            resume_program: None,
            resume_fail_program: None,
            suspend_after_seconds: None,
            suspend_timeout_seconds: 30,
            resume_timeout_seconds: 600,
            keep_on: None,
        }
    }
}

impl PowerConfig {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_programs(&self) -> bool {
        self.suspend_program.is_some() && self.resume_program.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Power {
    #[default]
    On,
    PoweringDown {
        since: Timestamp,
    },
    Off,
    PoweringUp {
        since: Timestamp,
    },
}

impl Power {
    pub fn is_on(&self) -> bool {
        *self == Self::On
    }

    /// Whether a job can be given the node, and will then wait for it to come up.
    pub fn is_asleep(self) -> bool {
        matches!(self, Self::Off | Self::PoweringUp { .. })
    }
}

/// What an administrator's request to reboot or power down a node does to its jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Urgency {
    /// The node goes on taking jobs, until it happens to have none.
    #[default]
    WhenIdle,
    /// The node takes no more jobs.
    Asap,
    /// The node's jobs are requeued or ended.
    Force,
}

/// The state of a node after its reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NextState {
    Resume,
    Down,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RebootRequest {
    pub urgency: Urgency,
    /// None leaves the node as it was.
    pub next_state: Option<NextState>,
    pub reason: Option<String>,
}

/// A reboot that has been asked for, and has not yet been seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reboot {
    pub request: RebootRequest,
    pub by: String,
    /// When the node's agent was told to reboot it.
    pub issued: Option<Timestamp>,
}
