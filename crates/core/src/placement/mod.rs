//! Where on the nodes a job or a step runs.
//!
//! Nothing here changes the cluster. [`select`] chooses the nodes, [`cores`] the very CPUs and GPUs, and [`steps`] lays
//! a step out within its job. [`explain`] says why a job could never fit.

mod candidates;
mod contiguous;
pub(crate) mod cores;
pub(crate) mod explain;
pub(crate) mod select;
mod sleeping;
pub(crate) mod steps;
mod switches;

use muster_model::EffectiveLimits;

use crate::nodes::resources::Claim;

/// Where a job, or one component of it, would run.
pub(crate) struct Placement {
    pub limits: EffectiveLimits,
    pub claims: Vec<Claim>,
}
