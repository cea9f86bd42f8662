//! Indexes over the jobs in memory, so that no request has to look at every job.
//!
//! Each follows from the jobs alone. The cluster takes a job out of them before an event, and puts it back after.

pub(crate) mod alarms;
pub(crate) mod arrays;
pub(crate) mod by_user;
pub(crate) mod dependents;
pub(crate) mod queue;
pub(crate) mod usage;

use muster_model::*;

/// Which indexes an event can change. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IndexScope {
    /// What the job waits for, and when it will end.
    Progress,
    /// What it has of the nodes and licences.
    Holdings,
    /// How many tasks it stands for, and which.
    Tasks,
    /// That it is alive, and under what name and account.
    Life,
}

impl IndexScope {
    pub(crate) fn of(event: &Event) -> Option<Self> {
        use Event::*;
        match event {
            Blocked(_) | Detached | EpilogsStarted(_) | EpilogEnded { .. } => None,
            StepStarted(_) | StepStopping { .. } | StepReported { .. } | StepsNumbered { .. } => None,
            // To index a long list again for each of its conditions would cost the square of its length.
            ConditionsJudged(_) => None,
            HeldFor(_) | Held { .. } | Released { .. } | Approved { .. } | DependencyChanged(_) => Some(Self::Progress),
            Suspended { .. } | Resumed { .. } | ClockStepped { .. } | Ending { .. } => Some(Self::Progress),
            Started { .. } | NodesFreed(_) => Some(Self::Holdings),
            TasksSplitOff(_) => Some(Self::Tasks),
            Created(_) | Adopted(_) | Changed { .. } | Ended { .. } | Requeued { .. } => Some(Self::Life),
        }
    }
}

/// Whether a job is being counted into an index, or out of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Add,
    Remove,
}

impl Direction {
    pub(crate) fn apply(self, total: u32, amount: u32) -> u32 {
        match self {
            Self::Add => total.saturating_add(amount),
            Self::Remove => total.saturating_sub(amount),
        }
    }
}
