//! What a job waits for in other jobs.

use serde::{Deserialize, Serialize};

use crate::JobId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dependency {
    /// One condition is enough; otherwise all must hold.
    pub any: bool,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Condition {
    pub on: Awaited,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Awaited {
    Job(Milestone, Target),
    /// The end of the owner's earlier jobs of the same name.
    Singleton,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Milestone {
    Started {
        minutes_ago: u32,
    },
    Ended,
    Succeeded,
    Failed,
    /// The task with the waiting task's own index succeeded.
    CounterpartSucceeded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    Job(JobId),
    Array(JobId),
    Task(JobId, u32),
}

impl Target {
    pub fn id(self) -> JobId {
        match self {
            Self::Job(id) | Self::Array(id) | Self::Task(id, _) => id,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Verdict {
    Open,
    Met,
    Hopeless,
}

impl Dependency {
    pub fn verdict(&self) -> Verdict {
        let some = |verdict| self.conditions.iter().any(|condition| condition.verdict == verdict);
        let (decisive, otherwise) = match self.any && !self.conditions.is_empty() {
            true => (Verdict::Met, Verdict::Hopeless),
            false => (Verdict::Hopeless, Verdict::Met),
        };
        [decisive, Verdict::Open].into_iter().find(|&verdict| some(verdict)).unwrap_or(otherwise)
    }
}
