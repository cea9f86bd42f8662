//! What passes between the scheduler and the store.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Spender;
use crate::{
    AccountTree, AuditEntry, Charge, EventRecord, ExternalLicenceUse, Job, JobId, NodeRecord, Outage, PartitionRecord,
    PastJob, Reservation, RuntimeHistory, Spending, Timestamp, Trigger,
};

/// Everything that one commit makes durable.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub records: Vec<EventRecord>,
    pub facts: Vec<Fact>,
    pub audit: Vec<AuditEntry>,
    /// Those that have ended. One that still lasts is in its node's fact.
    pub outages: Vec<Outage>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.facts.is_empty() && self.audit.is_empty() && self.outages.is_empty()
    }

    pub fn append(&mut self, mut later: Self) {
        self.records.append(&mut later.records);
        self.facts.append(&mut later.facts);
        self.audit.append(&mut later.audit);
        self.outages.append(&mut later.outages);
    }
}

/// What a server starts from.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The jobs that are alive or have just ended, and every failed task of their arrays.
    pub jobs: Vec<Arc<Job>>,
    /// Other jobs on which those depend.
    pub past: Vec<PastJob>,
    pub last_job: JobId,
    pub facts: Vec<Fact>,
}

/// State other than jobs, of which only the latest under each key is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Node(Box<NodeRecord>),
    Partitions(Vec<PartitionRecord>),
    Directory(AccountTree),
    Reservations(Vec<Reservation>),
    Seats(Vec<ExternalLicenceUse>),
    Charge(Charge),
    #[serde(rename = "Habit")]
    RuntimeHistory(RuntimeHistory),
    /// The last configuration, as TOML, so that a change can be noticed.
    Configuration(String),
    Backup(Backup),
    Spending(Spender, Spending),
    /// When the present period of usage began, if usage is ever reset.
    UsagePeriod(Option<Timestamp>),
    Triggers {
        last_id: u32,
        all: Vec<Trigger>,
    },
    /// A user's table of recurring jobs, as they wrote it.
    Crontab {
        uid: u32,
        text: String,
    },
}

/// Stands for the failure of a step of which a restored cluster knows only that it is over.
pub const UNRECORDED_END: &str = "how it ended is not in the backup that was restored";

/// Says that the state is a backup's, or once was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    pub taken: Timestamp,
    /// Set once a server has started from it: the ids up to this one may have been given out since it was taken.
    pub restored_up_to: Option<JobId>,
    /// When that server started.
    #[serde(default)]
    pub restored: Option<Timestamp>,
    /// The last id in the state that it replaced, if that could be read.
    #[serde(default)]
    pub last_replaced: JobId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoreLocation {
    File(PathBuf),
    /// A URL, which may have a password in it.
    Postgres(String),
}

impl StoreLocation {
    /// Whether other servers may be using it.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }
}

impl Fact {
    pub fn key(&self) -> String {
        match self {
            Self::Node(node) => format!("node {}", node.name),
            Self::Partitions(_) => "partitions".into(),
            Self::Directory(_) => "directory".into(),
            Self::Reservations(_) => "reservations".into(),
            Self::Seats(_) => "seats".into(),
            Self::Charge(charge) => format!("charge {:?} {:?}", charge.user, charge.account),
            Self::RuntimeHistory(history) => format!("habit {}", history.uid),
            Self::Configuration(_) => "configuration".into(),
            Self::Backup(_) => "backup".into(),
            Self::Spending(
                Spender::Member {
                    user,
                    account,
                    partition,
                },
                _,
            ) => format!("spending {user:?} {account:?} {partition:?}"),
            Self::Spending(Spender::Qos(name), _) => format!("spending qos {name}"),
            Self::Spending(Spender::Account(name), _) => format!("spending account {name}"),
            Self::UsagePeriod(_) => "usage period".into(),
            Self::Triggers { .. } => "triggers".into(),
            Self::Crontab { uid, .. } => format!("crontab {uid}"),
        }
    }
}
