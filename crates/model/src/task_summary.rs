//! How one task of an array stands, in few enough bytes to list all of a large array's.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Attempt, Exit, IndexSet, JobId, JobState};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSummary {
    pub id: JobId,
    /// More than one only for tasks that never started. Empty for a job that is no array.
    pub tasks: IndexSet,
    pub state: JobState,
    pub exit: Exit,
    /// It is marked as completed, though a step of it failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_failed_step: bool,
    /// Where its script ran.
    pub node: Option<CompactString>,
    pub seconds: i64,
    pub peak_mb: u64,
}

impl TaskSummary {
    pub fn of(Attempt { job, steps }: &Attempt) -> Self {
        let peak_kb = steps.iter().map(|step| step.usage().rss_kb.total).max();
        Self {
            id: job.id,
            tasks: job.array.as_ref().map(|array| array.tasks.clone()).unwrap_or_default(),
            state: job.state(),
            exit: job.exit,
            has_failed_step: job.state() == JobState::Completed && job.worst_step_exit != Exit::SUCCESS,
            node: job.nodes().next().map(Into::into),
            seconds: job.ended.map_or(0, |ended| job.elapsed_seconds(ended)),
            peak_mb: peak_kb.unwrap_or(0).div_ceil(1024),
        }
    }

    pub fn is_live(&self) -> bool {
        use JobState::{Completing, Configuring, Pending, Running, Suspended};
        matches!(self.state, Pending | Configuring | Running | Suspended | Completing)
    }

    /// It has ended in any way but by success.
    pub fn has_failed(&self) -> bool {
        !self.is_live() && self.state != JobState::Completed
    }
}
