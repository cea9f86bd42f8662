//! Programs that the server runs when something happens to a job or a node.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{JobId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TriggerEvent {
    JobEnded,
    TimeLimit,
    NodeDown,
    NodeDrained,
    NodeUp,
    NodeIdle,
    Reconfigured,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    /// The server gives it one.
    pub id: u32,
    pub event: TriggerEvent,
    pub job: Option<JobId>,
    /// Empty for all.
    pub nodes: Vec<String>,
    /// Seconds after the event, or before it if below zero.
    pub offset: i32,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// It stays after it has fired.
    pub is_permanent: bool,
    pub user: String,
    /// The nodes that are in the event's state, and so will not fire it again until they have left that.
    pub settled: BTreeSet<String>,
    /// When it is to fire, and for which nodes.
    pub due: Option<(Timestamp, BTreeSet<String>)>,
}

/// A trigger must match all that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerFilter {
    pub id: Option<u32>,
    pub job: Option<JobId>,
    pub user: Option<String>,
}

impl TriggerFilter {
    pub fn matches(&self, trigger: &Trigger) -> bool {
        self.id.is_none_or(|id| id == trigger.id)
            && self.job.is_none_or(|job| Some(job) == trigger.job)
            && self.user.as_ref().is_none_or(|user| *user == trigger.user)
    }
}
