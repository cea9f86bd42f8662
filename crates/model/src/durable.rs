//! What passes between the scheduler and the store.

use serde::{Deserialize, Serialize};

use crate::{Directory, Job, JobId, NodeRecord, PartitionChange, PartitionConfig, Record};

/// Everything that one commit makes durable.
#[derive(Debug, Default)]
pub struct Changes {
    pub records: Vec<Record>,
    pub nodes: Vec<NodeRecord>,
    pub partitions: Vec<PartitionRecord>,
    pub directory: Option<Directory>,
}

/// What a server starts from.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The jobs that are alive or have just ended, and the failed tasks of arrays that are alive.
    pub jobs: Vec<Job>,
    pub last_job: JobId,
    pub directory: Directory,
    pub nodes: Vec<NodeRecord>,
    pub partitions: Vec<PartitionRecord>,
}

/// An administrator's changes to a partition, and the configuration to which they were made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionRecord {
    pub config: PartitionConfig,
    pub change: PartitionChange,
}
