//! Indexes over the jobs in memory, so that no request has to look at every job.
//!
//! Each follows from the jobs alone. The cluster takes a job out of them before an event, and puts it back after.

pub(crate) mod alarms;
pub(crate) mod arrays;
pub(crate) mod by_user;
pub(crate) mod costs;
pub(crate) mod dependents;
pub(crate) mod queue;
pub(crate) mod running;
pub(crate) mod usage;

use muster_model::Event;

/// Which indexes an event can change. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IndexScope {
    /// What the job waits for, and when it will end.
    Progress,
    /// What it has of the nodes and licences.
    Holdings,
    /// How many tasks it stands for, and which.
    Tasks,
    /// That the job is alive, and under what name and account.
    Life,
}

impl IndexScope {
    pub(crate) fn of(event: &Event) -> Option<Self> {
        match event {
            Event::Blocked(_) | Event::Detached | Event::EpilogsStarted(_) | Event::EpilogEnded { .. } => None,
            Event::ServerHookStarted(_) | Event::ServerHookEnded(_) | Event::FaultMet { .. } => None,
            Event::StepStarted(_)
            | Event::StepStopping { .. }
            | Event::StepLimited { .. }
            | Event::StepReported { .. }
            | Event::StepsNumbered { .. } => None,
            Event::Lapsed(_) | Event::Stalled(_) => None,
            // To index a long list again for each of its conditions would cost the square of its length.
            Event::ConditionsJudged(_) => None,
            Event::HeldFor(_)
            | Event::Held { .. }
            | Event::Released { .. }
            | Event::Approved { .. }
            | Event::DependencyChanged(_) => Some(Self::Progress),
            Event::ClockStepped { .. } | Event::Ending { .. } => Some(Self::Progress),
            Event::PreemptionAnnounced { .. } | Event::Recovering(_) => Some(Self::Progress),
            Event::Suspended { .. } | Event::SuspendedFor(_) | Event::CpusReclaimed | Event::Resumed { .. } => {
                Some(Self::Holdings)
            }
            Event::AccrualChanged(_) => Some(Self::Progress),
            Event::Configuring | Event::Configured => Some(Self::Holdings),
            Event::Started { .. } | Event::NodesFreed(_) | Event::NodeLost(_) => Some(Self::Holdings),
            Event::TasksSplitOff(_) => Some(Self::Tasks),
            Event::Created(_)
            | Event::Adopted(_)
            | Event::Changed { .. }
            | Event::Ended { .. }
            | Event::Requeued { .. } => Some(Self::Life),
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
