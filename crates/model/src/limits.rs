//! The limits of associations and qualities of service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Tres;

pub type Limits = BTreeMap<(LimitScope, Tres), u64>;

/// What is counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LimitScope {
    Job,
    User,
    Account,
    /// Everything under the association or the quality of service.
    Group,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LimitHolder {
    Qos(String),
    Account(String),
    /// The job's owner, in this account.
    Member(String),
}

/// A limit that a job would go over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitViolation {
    pub holder: LimitHolder,
    pub scope: LimitScope,
    pub measure: Tres,
    pub most: u64,
    /// What the job itself counts for.
    pub asked: u64,
}
