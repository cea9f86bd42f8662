//! What has changed in the cluster, for a program that keeps a copy of the queue and the nodes.

use muster_model::{ClusterView, JobId, NodeView, Timestamp};
use serde::{Deserialize, Serialize};

use crate::listing::Entry;

/// One comes at least this often, even if it is empty.
pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(1);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct News {
    /// Everything that was sent before is void.
    pub starts_afresh: bool,
    /// Packed for this message alone, and without their command lines.
    pub jobs: Vec<Entry>,
    pub gone_jobs: Vec<JobId>,
    /// Without their loads, which always change.
    pub nodes: Vec<NodeView>,
    pub gone_nodes: Vec<String>,
    /// The view without its nodes.
    pub outline: Option<ClusterView>,
    /// How long an ended job stays.
    pub ended_job_seconds: Option<u32>,
    /// Someone's [rights](crate::request::RightsOf) may have changed.
    pub are_rights_new: bool,
    /// These users' portal sessions are ended, if they began before these times.
    pub signed_out: Vec<(u32, Timestamp)>,
    /// The copy is not whole until the next message too has been taken in.
    pub has_more: bool,
}
