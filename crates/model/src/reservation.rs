//! Nodes that are set aside for a time.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub name: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub nodes: Vec<String>,
    /// The partition for the reservation's jobs that name none.
    pub partition: Option<String>,
    /// A job must match each of these two lists that is not empty. An account stands for those below it too.
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    /// The reservation may overlap other reservations, and keeps their jobs out too.
    pub is_maintenance: bool,
    pub may_overlap: bool,
    /// The reservation may have nodes on which jobs will still be running.
    pub ignores_jobs: bool,
    pub repeats_after_days: Option<u32>,
    pub comment: Option<String>,
}

impl Reservation {
    pub fn is_active(&self, now: Timestamp) -> bool {
        (self.start..self.end).contains(&now)
    }

    pub fn overlaps(&self, start: Timestamp, end: Timestamp) -> bool {
        self.start < end && start < self.end
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReservationChange {
    /// With a count, the server picks that many of its nodes. Without a name, it makes one up.
    Create(Reservation, Option<u32>),
    Update(Reservation, Option<u32>),
    Delete(String),
}
