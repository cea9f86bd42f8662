//! What a job waits for in other jobs.

use serde::{Deserialize, Serialize};

use crate::{ArrayRequest, IndexSet, JobId, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dependency {
    /// One condition is enough; otherwise all must hold.
    pub any: bool,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Condition {
    pub on: Awaited,
    pub verdict: ConditionState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Awaited {
    Job(DependencyType, DependencyTarget),
    /// The end of the owner's earlier jobs of the same name.
    Singleton,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DependencyType {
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
pub enum DependencyTarget {
    Job(JobId),
    Array(JobId),
    Task(JobId, u32),
}

impl DependencyTarget {
    pub fn id(self) -> JobId {
        match self {
            Self::Job(id) | Self::Array(id) | Self::Task(id, _) => id,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ConditionState {
    Open,
    Met,
    Hopeless,
}

/// All that a dependency needs to know of a job or array that has ended, and has left the server's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PastJob {
    pub id: JobId,
    /// When the last of it started, or ended without starting.
    pub started: Timestamp,
    /// Whether the job with this very id failed.
    pub failed: bool,
    /// For an array, its indexes, and those that failed.
    pub array: Option<(ArrayRequest, IndexSet)>,
}

impl Dependency {
    pub fn targets(&self) -> impl Iterator<Item = DependencyTarget> {
        self.conditions.iter().filter_map(|condition| match condition.on {
            Awaited::Job(_, target) if condition.verdict == ConditionState::Open => Some(target),
            _ => None,
        })
    }

    /// Gives the conditions at these positions their verdicts, and drops those that are met.
    pub(crate) fn settle(&mut self, verdicts: &[(u32, ConditionState)]) {
        for &(position, verdict) in verdicts {
            if let Some(condition) = self.conditions.get_mut(position as usize) {
                condition.verdict = verdict;
            }
        }
        self.conditions
            .retain(|condition| condition.verdict != ConditionState::Met);
    }
    pub fn verdict(&self) -> ConditionState {
        let some = |verdict| self.conditions.iter().any(|condition| condition.verdict == verdict);
        let (decisive, otherwise) = if self.any && !self.conditions.is_empty() {
            (ConditionState::Met, ConditionState::Hopeless)
        } else {
            (ConditionState::Hopeless, ConditionState::Met)
        };
        [decisive, ConditionState::Open]
            .into_iter()
            .find(|&verdict| some(verdict))
            .unwrap_or(otherwise)
    }
}
