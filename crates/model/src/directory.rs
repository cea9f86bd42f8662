//! Who may run jobs, under which accounts and qualities of service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DEFAULT_QOS, TimeLimit};

/// While it lists no users, anyone may run, and an account is only a label.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Directory {
    /// Grows with each change, so that two administrators cannot undo each other's.
    pub revision: u64,
    pub accounts: BTreeMap<String, Account>,
    pub users: BTreeMap<String, User>,
    pub qos: BTreeMap<String, Qos>,
}

impl Default for Directory {
    fn default() -> Self {
        let qos = [(DEFAULT_QOS.to_owned(), Qos::default())].into();
        Self { revision: 0, accounts: BTreeMap::new(), users: BTreeMap::new(), qos }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub description: Option<String>,
    pub organization: Option<String>,
    pub shares: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub default_account: String,
    pub accounts: BTreeMap<String, Membership>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    pub qos: Vec<String>,
    pub default_qos: Option<String>,
}

impl Default for Membership {
    fn default() -> Self {
        Self { qos: vec![DEFAULT_QOS.to_owned()], default_qos: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Qos {
    /// Within a partition tier, jobs of a higher one go first.
    pub priority: u32,
    pub preempts: Vec<String>,
    pub max_jobs_queued_per_user: Option<u32>,
    /// A longer job is accepted, and waits until the limit or the job is changed.
    pub max_time: Option<TimeLimit>,
}
