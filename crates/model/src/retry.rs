//! Trying a job again with more of what it ran out of.

use serde::{Deserialize, Serialize};

use crate::WrittenTime;

/// The most that a job is given by retries. It is not retried for a resource that has no ceiling here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// On each node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_memory_mb: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_time: Option<WrittenTime>,
}

impl Retry {
    pub fn is_off(&self) -> bool {
        *self == Self::default()
    }
}
