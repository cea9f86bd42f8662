//! The times for which nodes were out of service.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    pub node: String,
    pub kind: OutageKind,
    pub reason: String,
    /// None when the server itself gave the reason.
    pub by: Option<String>,
    pub start: Timestamp,
    /// None while it lasts.
    pub end: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutageKind {
    Drained,
    Down,
    Rebooting,
    PoweredDown,
}

impl Outage {
    pub fn has_same_cause(&self, other: &Self) -> bool {
        (self.kind, &self.reason, &self.by) == (other.kind, &other.reason, &other.by)
    }
}
