//! What a command says on its host's socket: an [`Opening`], and then, to the server, one [`Request`].

use std::time::Duration;

use bstr::BString;
use muster_model::*;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    pub protocol: u32,
    pub target: Endpoint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Endpoint {
    Server,
    /// The supervisor of a step on one node. What follows is in [`tasks`](crate::tasks).
    Supervisor {
        node: String,
        address: String,
        visit: SupervisorRequest,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SupervisorRequest {
    pub step: StepKey,
    pub ticket: Ticket,
    pub purpose: Purpose,
}

/// The server's signature on one step. It gives it to the step's owner and to the step's nodes, and no one else.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ticket(pub BString);

impl Ticket {
    pub fn admits(&self, shown: &Self) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.0.as_slice(), shown.0.as_slice()).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// To be the step's `srun`, without which it does not go on.
    Drive,
    /// To see its output from now on, and give it input.
    Watch,
    /// For one [`StepReport`] of what it has used so far.
    Measure,
    /// For what all nodes brought to the fence of this number, as a `BString`.
    Fence(u64),
}

/// Every answer is a `Result<T, Refusal>`, with the `T` that is named here.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// [`Submitted`].
    Submit(Submission, Script),
    /// As `Submit`, from a client that first sent it this long ago, and heard nothing.
    SubmitAgain(Submission, Script, Duration),
    /// The [`Job`] that it would make, and an `Option<Estimate>`.
    Rehearse { submission: Submission, is_batch: bool },
    /// An `Option<Estimate>` for each of these jobs' lasting names, as far as so many milliseconds allow.
    Estimates(Vec<(JobId, Option<u32>)>, u32),
    /// [`Page`]s of waiting [`Job`]s, each with its [`JobPriority`].
    Standings(Filter),
    /// A `Vec<FairShare>`.
    FairShares,
    /// [`Page`]s of [`AuditEntry`], from one time to another.
    Audit(Timestamp, Timestamp),
    /// Submits a job without a script, and then goes on as `Attend`.
    Allocate(Submission),
    /// The job's components, as a `Vec<Job>`, now and each time that its state changes until it has ended.
    /// If the client goes, so does the job.
    Attend(JobId),
    /// `()`, once the job has ended. The exit status is None if the client gives up.
    Release(JobId, Option<Exit>),
    /// `()`.
    Detach(JobId),
    /// `()`, once all of a job or array has ended.
    AwaitEnd(JobId),
    /// `Option<Vec<Admission>>`: None at once if the step must wait, and then Some when it has started.
    StartStep(IdempotencyKey, Vec<(JobId, StepRequest, Tasks)>),
    /// An [`StepCredential`] to a running step.
    Admit(JobId, StepId),
    /// [`Page`]s of [`Job`].
    Jobs(Filter),
    /// The same jobs, as [`Page`]s of [`Entry`](crate::listing::Entry).
    Listing(Filter),
    /// [`Page`]s of [`Attempt`].
    History(HistoryQuery),
    /// The [`Script`].
    Script(JobId),
    /// [`ActionResult`].
    Act(Filter, Action),
    /// An `Act` or a `ChangeReservation`. If it comes again with the same key, it only gets the same answer.
    Once(IdempotencyKey, Box<Request>),
    /// A [`ClusterView`].
    Cluster,
    /// [`About`].
    About,
    /// `()`.
    ChangeNodes(Vec<String>, NodeChange),
    /// `()`.
    ChangePartition(String, PartitionChange),
    /// The [`AccountTree`].
    Directory,
    /// `()`.
    ReplaceDirectory(AccountTree),
    /// `()`. Each user is named with an account.
    ResetUsage(Vec<(String, String)>),
    /// The reservation's name.
    ChangeReservation(ReservationChange),
    /// `()`.
    Reconfigure,
    /// A join token, as a `String`.
    Token,
    /// A token, as a `String`, with which only the host of this name can join, and only once.
    HostToken(String),
    /// A new join token, as a `String`. The old one no longer works.
    RotateToken,
    /// `()`.
    Revoke(Vec<String>),
    /// The [`StoreLocation`].
    BackUp,
    /// The running jobs that keep a personal cluster from stopping, as a `Vec<JobId>`; or none, once it has stopped.
    Stop { cancel_running: bool },
}

impl Request {
    /// Refuses what would take the server too much time or memory.
    pub fn check_size(&self) -> Result<(), Refusal> {
        match self {
            Self::Submit(submission, script) | Self::SubmitAgain(submission, script, _) => {
                check_options(&submission.components).and_then(|()| script.check_size())
            }
            Self::Allocate(submission) | Self::Rehearse { submission, .. } => check_options(&submission.components),
            Self::StartStep(_, steps) => steps.iter().try_for_each(|(.., tasks)| tasks.context.check_size()),
            Self::Once(_, request) => request.check_size(),
            Self::Act(filter, action) => check_options(action).and_then(|()| filter.check_size()),
            Self::Jobs(filter)
            | Self::Listing(filter)
            | Self::Standings(filter)
            | Self::History(HistoryQuery { filter, .. }) => filter.check_size(),
            _ => Ok(()),
        }
    }

    /// Whether it changes nothing, and so loses nothing by waiting for a server that is in trouble.
    pub fn is_question(&self) -> bool {
        use Request::*;
        matches!(
            self,
            Rehearse { .. }
                | Estimates(..)
                | Standings(_)
                | FairShares
                | Audit(..)
                | AwaitEnd(_)
                | Admit(..)
                | Jobs(_)
                | Listing(_)
                | History(_)
                | Script(_)
                | Cluster
                | About
                | Directory
        )
    }
}

fn check_options(options: &impl Serialize) -> Result<(), Refusal> {
    /// A job's options stay in memory and go into every listing. This is room for ten thousand dependencies.
    const MAX_OPTION_BYTES: usize = 1 << 20;
    match crate::frame::encode(options) {
        Ok(bytes) if bytes.len() <= MAX_OPTION_BYTES => Ok(()),
        _ => Err(Refusal::Invalid(format!("a job's options may take at most {MAX_OPTION_BYTES} bytes"))),
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submitted {
    pub id: JobId,
    /// Mail was asked for, and the server has no such program to send it with.
    pub missing_mailer: Option<String>,
    /// What the job will wait for until someone acts.
    pub stuck: Option<PendingReason>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub is_last: bool,
}

/// A step, and what it takes to reach its supervisors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepCredential {
    pub key: StepKey,
    pub step: Step,
    pub ticket: Ticket,
    /// The agent of each of the step's parts.
    pub addresses: Vec<String>,
    /// Its supervisors can pass fences on to each other.
    #[serde(default)]
    pub relays: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct About {
    pub config: Config,
    pub host: String,
    pub version: String,
    pub started: Timestamp,
}
