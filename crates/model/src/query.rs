//! Ways to pick jobs, and things to do to them.

use serde::{Deserialize, Serialize};

use crate::{Change, Hold, Job, JobId, JobRef, JobState, Refusal, StepId, TimeLimit, Timestamp};

/// A job must match every list that is not empty, and may match any entry in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub jobs: Vec<JobRef>,
    pub uids: Vec<u32>,
    pub gids: Vec<u32>,
    pub states: Vec<JobState>,
    pub names: Vec<String>,
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
    pub qos: Vec<String>,
    pub wckeys: Vec<String>,
    pub nodes: Vec<String>,
    pub licences: Vec<String>,
    pub reservations: Vec<String>,
    /// A listing leaves out the jobs of partitions that are not listed for the user.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_listed: bool,
}

impl Filter {
    pub fn job(job: impl Into<JobRef>) -> Self {
        Self {
            jobs: vec![job.into()],
            ..Self::default()
        }
    }

    /// Every job is compared with every entry, except in the list of jobs.
    pub fn check_size(&self) -> Result<(), Refusal> {
        const MAX_NODES: usize = 20_000;
        const MAX_OTHERS: usize = 2_000;
        let Self {
            jobs: _,
            only_listed: _,
            nodes,
            uids,
            gids,
            states,
            names,
            partitions,
            accounts,
            qos,
            wckeys,
            licences,
            reservations,
        } = self;
        let words = [names, partitions, accounts, qos, wckeys, licences, reservations].map(Vec::len);
        if nodes.len() <= MAX_NODES
            && words
                .iter()
                .chain(&[uids.len(), gids.len(), states.len()])
                .sum::<usize>()
                <= MAX_OTHERS
        {
            Ok(())
        } else {
            Err(Refusal::Invalid(format!(
                "jobs can be picked by at most {MAX_NODES} nodes and {MAX_OTHERS} other values at once; split the list"
            )))
        }
    }

    /// A configuring job is between waiting and running, so a filter with both of those has it too. That is how every
    /// release asks for the live jobs, whether or not it knows the state.
    fn has_state(&self, state: JobState) -> bool {
        let has = |state| self.states.contains(&state);
        self.states.is_empty()
            || has(state)
            || (state == JobState::Configuring && has(JobState::Pending) && has(JobState::Running))
    }

    pub fn matches(&self, job: &Job) -> bool {
        self.matches_if_named(job) && (self.jobs.is_empty() || self.jobs.iter().any(|name| job.is_named_by(name)))
    }

    /// Whether the rest of the filter matches a job that was found by its name.
    pub fn matches_if_named(&self, job: &Job) -> bool {
        fn any<T>(list: &[T], test: impl FnMut(&T) -> bool) -> bool {
            list.is_empty() || list.iter().any(test)
        }
        let request = &job.request;
        any(&self.uids, |&uid| uid == job.owner.uid)
            && self.has_state(job.state())
            && any(&self.gids, |&gid| gid == job.owner.gid)
            && any(&self.names, |name| *name == request.name)
            && any(&self.partitions, |name| {
                *name == job.limits.partition || (job.is_pending() && request.partitions.contains(name))
            })
            && any(&self.accounts, |name| {
                request
                    .account
                    .as_ref()
                    .is_some_and(|account| account.eq_ignore_ascii_case(name))
            })
            && any(&self.qos, |name| request.qos() == name)
            && any(&self.reservations, |name| job.reservation() == Some(name))
            && any(&self.wckeys, |name| request.wckey.as_ref() == Some(name))
            && any(&self.licences, |name| {
                request.shape.licences.iter().any(|(wanted, _)| wanted == name)
            })
            && (self.nodes.is_empty() || job.nodes().any(|node| self.nodes.iter().any(|name| node == name)))
    }
}

/// Jobs in the record that were alive at some time in a window.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HistoryQuery {
    pub filter: Filter,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    /// Also the earlier attempts of requeued jobs.
    pub every_attempt: bool,
    pub without_steps: bool,
    /// An id in the filter names only the job that has it, and not the rest of that job's array.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_family: bool,
    /// Looks at only so many jobs, the newest, before the filter's names and states are applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest: Option<u32>,
    /// The server may leave out the jobs that still wait for their first start, and so answer sooner.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_skip_waiting: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Cancel,
    CancelStep(StepId),
    LimitStep(StepId, TimeLimit),
    Signal(i32, SignalTarget),
    /// An administrator's hold is the stronger kind unless this says otherwise.
    Hold(Option<Hold>),
    /// If an operator releases a job, that approves the job too.
    Release,
    Approve,
    Requeue {
        hold: bool,
    },
    Tell(String),
    Suspend,
    Resume,
    Change(Vec<Change>),
    /// Puts the job ahead of its owner's others that wait in the same partition, account and QOS.
    Top,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SignalTarget {
    /// Every step but the script.
    Steps,
    Step(StepId),
    /// The script's own process.
    Script,
    /// The script, all that it started, and the steps.
    Everything,
}

/// How far an action has come, when it takes more than one of the server's rounds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionCursor {
    /// The position of a name in the filter.
    pub name: usize,
    pub from: JobId,
    /// The last job that there was when that name was come to. Later ones are tasks that the action has split off.
    pub last: Option<JobId>,
    /// What will be said of that name, or of a filter with none.
    pub refusal: Option<Refusal>,
    pub has_acted_on_name: bool,
    pub has_acted: bool,
}

/// What came of an action.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionResult {
    pub done: Vec<JobId>,
    pub refused: Vec<Refusal>,
    /// Why the server could not save what it did, which a restart would therefore undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsaved: Option<String>,
}

impl ActionResult {
    pub fn append(&mut self, mut later: Self) {
        self.done.append(&mut later.done);
        self.refused.append(&mut later.refused);
        self.unsaved = later.unsaved;
    }
}
