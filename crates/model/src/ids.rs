//! The names of jobs, steps and the people who own them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::IndexSet;

/// The quality of service of a job that names none.
pub const DEFAULT_QOS: &str = "normal";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u32);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A job as a user names it: one job, a whole array, some of an array's tasks, or a part of a heterogeneous job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRef {
    pub id: JobId,
    #[serde(default, serialize_with = "crate::index_set::serialize_compactly")]
    pub tasks: Option<IndexSet>,
    pub component: Option<u32>,
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self {
            id,
            tasks: None,
            component: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StepId {
    /// The job's script.
    Batch,
    Numbered(u32),
}

impl StepId {
    /// Steps that Muster starts for itself, such as to copy a file, have numbers from here up. They are not listed.
    pub const FIRST_INTERNAL: u32 = 1 << 31;

    pub fn is_internal(self) -> bool {
        self >= Self::Numbered(Self::FIRST_INTERNAL)
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Numbered(number) => number.fmt(f),
        }
    }
}

/// Names a step for good: a requeued job keeps its id, but not its attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepKey {
    pub job: JobId,
    pub attempt: u32,
    pub step: StepId,
}

impl fmt::Display for StepKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.job, self.attempt, self.step)
    }
}

impl StepKey {
    /// The inverse of `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '.');
        let job = JobId(parts.next()?.parse().ok()?);
        let attempt = parts.next()?.parse().ok()?;
        let step = match parts.next()? {
            "batch" => StepId::Batch,
            number => StepId::Numbered(number.parse().ok()?),
        };
        Some(Self { job, attempt, step })
    }
}

/// A random number that a client puts on a request, so that a retry after a lost reply does nothing twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IdempotencyKey(pub u64);

/// Who is asking, as the kernel of their host says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    pub group: String,
    pub host: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    #[default]
    User,
    /// Manages jobs, accounts and reservations.
    Operator,
    /// Also manages nodes, partitions, qualities of service and the configuration.
    Administrator,
    /// Can also act as any user.
    Root,
}
