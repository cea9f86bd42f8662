//! A server's counts of its own work.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// How long each of some things took.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timing {
    pub count: u64,
    pub total: Duration,
    pub last: Duration,
    pub longest: Duration,
}

impl Timing {
    pub fn add(&mut self, took: Duration) {
        *self = Self {
            count: self.count + 1,
            total: self.total + took,
            last: took,
            longest: self.longest.max(took),
        };
    }
}

/// What the server has done since it started, or since these were reset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Statistics {
    pub since: Timestamp,
    pub submitted: u64,
    pub started: u64,
    /// Came to their own end, with any exit code.
    pub completed: u64,
    pub cancelled: u64,
    /// Were ended by something else.
    pub failed: u64,
    pub pending: u64,
    pub running: u64,
    pub rounds: Timing,
    /// Since the start, and how many of those were before the reset.
    pub backfilled: u64,
    pub backfilled_before: u64,
    pub requests: Vec<(String, Timing)>,
    pub users: Vec<(u32, Timing)>,
}
