//! What a command can ask of the server. Each request is a type that names the type of its reply.
//!
//! A reply travels as a `Result<Reply, Refusal>`. Most requests have one. Those that reply with a [`Page`] have one for
//! each page, and the others that have several say so.

use std::time::Duration;

use muster_model::{
    AccountTree, Action, ActionResult, Attempt, AuditEntry, Budget, CarriedUsage, ClusterView, Estimate, Exit,
    FairShare, Filter, HistoryQuery, IdempotencyKey, Job, JobId, JobPriority, NodeChange, Outage, PartitionChange,
    Refusal, ReservationChange, Spender, StepId, StepRequest, StoreLocation, Submission, Tasks, Timestamp, Trigger,
    TriggerFilter, UsageRow,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::client::{self, Page, StepCredential, Submitted};
use crate::launch::LoginRight;
use crate::listing::Entry;

pub trait Request: Into<Message> {
    type Reply: Serialize + DeserializeOwned;
}

/// Queues a batch job.
#[derive(Debug, Serialize, Deserialize)]
pub struct Submit(pub Submission, pub muster_model::Script);

/// As [`Submit`], from a client that first sent it this long ago, and heard nothing.
#[derive(Debug, Serialize, Deserialize)]
pub struct SubmitAgain(pub Submission, pub muster_model::Script, pub Duration);

/// The job that a submission would make, and when it would start. Nothing is queued.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rehearse {
    pub submission: Submission,
    pub is_batch: bool,
    /// For the site's filter to read.
    #[serde(default)]
    pub script: Option<muster_model::Script>,
}

/// The start of each job with one of these [lasting names](Job::lasting_name), as far as so many milliseconds allow.
#[derive(Debug, Serialize, Deserialize)]
pub struct Estimates(pub Vec<(JobId, Option<u32>)>, pub u32);

/// Pending jobs, with their priorities.
#[derive(Debug, Serialize, Deserialize)]
pub struct Priorities(pub Filter);

/// The audit log, from one time to another.
#[derive(Debug, Serialize, Deserialize)]
pub struct AuditLog(pub Timestamp, pub Timestamp);

/// As [`AuditLog`], for the first release, without the entries that it could not read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Audit(pub Timestamp, pub Timestamp);

/// The nodes' outages that overlap the time from one to the other, in the order of their starts.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outages(pub Timestamp, pub Timestamp);

/// Whether this user may log in to the node that asks. Only a node's root may ask.
#[derive(Debug, Serialize, Deserialize)]
pub struct Login {
    pub uid: u32,
    pub user: String,
}

/// Queues a job without a script, and then goes on as [`Attend`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Allocate(pub Submission);

/// The job's components, now and each time that its state changes, until it has ended. If the client goes, so does
/// the job.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attend(pub JobId);

/// Ends an attended job, and replies when it has ended. The exit status is None if the client gives up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Release(pub JobId, pub Option<Exit>);

/// Lets an attended job outlast its client.
#[derive(Debug, Serialize, Deserialize)]
pub struct Detach(pub JobId);

/// Replies when all of a job or array has ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct AwaitEnd(pub JobId);

/// Replies with None at once if the step must wait, and with Some when it has started.
#[derive(Debug, Serialize, Deserialize)]
pub struct StartStep(pub IdempotencyKey, pub Vec<(JobId, StepRequest, Tasks)>);

/// What it takes to reach a running step.
#[derive(Debug, Serialize, Deserialize)]
pub struct Admit(pub JobId, pub StepId);

/// Jobs that are in memory. Only earlier releases ask this way.
#[derive(Debug, Serialize, Deserialize)]
pub struct Jobs(pub Filter);

/// Jobs that are in memory, [packed](crate::listing).
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing(pub Filter);

/// Jobs in the database.
#[derive(Debug, Serialize, Deserialize)]
pub struct History(pub HistoryQuery);

/// The latest attempt of a job, or of each of its tasks or components, in brief.
#[derive(Debug, Serialize, Deserialize)]
pub struct TaskSummaries(pub muster_model::JobRef);

#[derive(Debug, Serialize, Deserialize)]
pub struct WaitingSteps(pub JobId);

/// A job's batch script.
#[derive(Debug, Serialize, Deserialize)]
pub struct Script(pub JobId);

/// Cancels, signals, holds or changes jobs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Act(pub Filter, pub Action);

/// Drains, resumes or reboots nodes, sets them down, or powers them down or up.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChangeNodes(pub Vec<String>, pub NodeChange);

/// Changes a partition, until its configuration changes.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChangePartition(pub String, pub PartitionChange);

#[derive(Debug, Serialize, Deserialize)]
pub struct CreatePartition(pub String, pub PartitionChange);

#[derive(Debug, Serialize, Deserialize)]
pub struct DeletePartition(pub String);

/// Replaces as much of the accounts as [`Accounts`] shows with a changed copy.
#[derive(Debug, Serialize, Deserialize)]
pub struct EditAccountTree(pub AccountTree);

/// Forgets what has been used under these qualities of service.
#[derive(Debug, Serialize, Deserialize)]
pub struct ResetQosUsage(pub Vec<String>);

/// Takes over what another scheduler has counted.
#[derive(Debug, Serialize, Deserialize)]
pub struct CarryUsageOver(pub Vec<(Spender, CarriedUsage)>);

/// Puts another scheduler's ended jobs, each with its attempts, in the record. Replies with how many were new.
#[derive(Debug, Serialize, Deserialize)]
pub struct ImportJobs(pub Vec<Vec<Attempt>>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Triggers(pub TriggerFilter);

#[derive(Debug, Serialize, Deserialize)]
pub struct SetTrigger(pub Trigger);

/// Replies with how many there were.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClearTriggers(pub TriggerFilter);

/// The text of the crontab of the user with this uid.
#[derive(Debug, Serialize, Deserialize)]
pub struct Crontab(pub u32);

#[derive(Debug, Serialize, Deserialize)]
pub struct SetCrontab(pub u32, pub String);

#[derive(Debug, Serialize, Deserialize)]
pub struct Statistics {
    pub reset: bool,
}

/// As [`EditAccountTree`], for the first release, with a copy that [`Directory`] gave.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReplaceAccountTree(pub AccountTree);

/// Forgets what these users have used of these accounts.
#[derive(Debug, Serialize, Deserialize)]
pub struct ResetUsage(pub Vec<(String, String)>);

/// Replies with the reservation's name.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChangeReservation(pub ReservationChange);

/// A token with which only the host of this name can join, and only once.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostToken(pub String);

/// A token with which any program can act as this user, or else as the caller, for so many seconds.
#[derive(Debug, Serialize, Deserialize)]
pub struct UserToken {
    pub user: Option<String>,
    pub seconds: u32,
}

/// Ends every token that this user, or else the caller, has been given.
#[derive(Debug, Serialize, Deserialize)]
pub struct RevokeUserTokens(pub Option<String>);

/// Says who a request is from, in place of the process that sends it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bearer {
    pub token: String,
    /// Root's token may act as any user.
    pub user: Option<String>,
}

impl std::fmt::Debug for Bearer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bearer")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

/// Who the server takes the caller to be.
#[derive(Debug)]
pub struct WhoAmI;

/// The rights of this user, or else of the caller, on the caller's host. Only root may name another.
#[derive(Debug, Serialize, Deserialize)]
pub struct RightsOf(pub Option<muster_model::Identity>);

pub const SIGN_IN_SECONDS: i64 = 600;

/// A code with which this user, or else the caller, can sign in to the portal once, within [`SIGN_IN_SECONDS`].
#[derive(Debug, Serialize, Deserialize)]
pub struct SignInCode(pub Option<String>);

/// Uses up a code, and replies with whose it was.
#[derive(Debug, Serialize, Deserialize)]
pub struct RedeemSignIn(pub String);

/// Ends every portal session of this user, or else of the caller.
#[derive(Debug, Serialize, Deserialize)]
pub struct SignOut(pub Option<String>);

/// The jobs and the nodes, and then every change to them, for as long as the client stays.
#[derive(Debug)]
pub struct Follow;

/// Shuts hosts out of the cluster.
#[derive(Debug, Serialize, Deserialize)]
pub struct Revoke(pub Vec<String>);

/// Stops a personal cluster. Replies with the running jobs that keep it from stopping, or with none.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stop {
    pub cancel_running: bool,
}

/// Every association's shares and use.
#[derive(Debug)]
pub struct FairShares;

/// The nodes, partitions, licences and reservations.
#[derive(Debug)]
pub struct Cluster;

/// The server and its configuration.
#[derive(Debug)]
pub struct About;

/// The accounts, users and qualities of service, as far as they are not private.
#[derive(Debug)]
pub struct Accounts;

#[derive(Debug)]
pub struct Budgets;

/// What each association and quality of service has used, and holds now.
#[derive(Debug)]
pub struct Usage;

/// As [`Accounts`], for the first release, without the settings that it could not read.
#[derive(Debug)]
pub struct Directory;

/// Reads `muster.toml` again.
#[derive(Debug)]
pub struct Reconfigure;

/// The reusable join token.
#[derive(Debug)]
pub struct Token;

/// A new reusable token. No earlier token works after this.
#[derive(Debug)]
pub struct RotateToken;

/// Where the database is, for the command to copy.
#[derive(Debug)]
pub struct BackUp;

/// Gives each request its reply type, and its variant of [`Message`].
macro_rules! requests {
    (with_data { $($request:ident => $reply:ty,)* } without_data { $($bare:ident => $bare_reply:ty,)* }) => {
        /// Any request, as it is sent.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Message {
            $($request($request),)*
            $($bare,)*
            /// An [`Act`] or a [`ChangeReservation`]. If it comes again with the same key, it only gets the same reply.
            Once(IdempotencyKey, Box<Message>),
            WithToken(Bearer, Box<Message>),
        }

        impl Message {
            /// The request's name, for the log, which must not have the users' scripts and environments.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$request(_) => stringify!($request),)*
                    $(Self::$bare => stringify!($bare),)*
                    Self::Once(_, message) | Self::WithToken(_, message) => message.name(),
                }
            }
        }

        $(
            impl Request for $request {
                type Reply = $reply;
            }

            impl From<$request> for Message {
                fn from(request: $request) -> Self {
                    Self::$request(request)
                }
            }
        )*

        $(
            impl Request for $bare {
                type Reply = $bare_reply;
            }

            impl From<$bare> for Message {
                fn from(_: $bare) -> Self {
                    Self::$bare
                }
            }
        )*
    };
}

requests! {
    with_data {
        Submit => Submitted,
        SubmitAgain => Submitted,
        Rehearse => (Job, Option<Estimate>),
        Estimates => Vec<Option<Estimate>>,
        Priorities => Page<(Job, JobPriority)>,
        Audit => Page<AuditEntry>,
        AuditLog => Page<AuditEntry>,
        Outages => Page<Outage>,
        Login => LoginRight,
        Allocate => Vec<Job>,
        Attend => Vec<Job>,
        Release => (),
        Detach => (),
        AwaitEnd => (),
        StartStep => Option<Vec<StepCredential>>,
        Admit => StepCredential,
        Jobs => Page<Job>,
        Listing => Page<Entry>,
        History => Page<Attempt>,
        TaskSummaries => Page<muster_model::TaskSummary>,
        WaitingSteps => Vec<muster_model::WaitingStep>,
        Script => muster_model::Script,
        Act => ActionResult,
        ChangeNodes => (),
        ChangePartition => (),
        ReplaceAccountTree => (),
        ResetUsage => (),
        EditAccountTree => (),
        ResetQosUsage => (),
        CreatePartition => (),
        DeletePartition => (),
        CarryUsageOver => (),
        ImportJobs => u32,
        Triggers => Vec<Trigger>,
        SetTrigger => (),
        ClearTriggers => u32,
        Crontab => String,
        SetCrontab => (),
        Statistics => muster_model::Statistics,
        ChangeReservation => String,
        HostToken => String,
        UserToken => String,
        RevokeUserTokens => (),
        RightsOf => muster_model::Rights,
        SignInCode => String,
        RedeemSignIn => muster_model::Identity,
        SignOut => (),
        Revoke => (),
        Stop => Vec<JobId>,
    }
    without_data {
        FairShares => Vec<FairShare>,
        Cluster => ClusterView,
        About => client::About,
        Directory => AccountTree,
        Accounts => AccountTree,
        Budgets => Vec<Budget>,
        WhoAmI => muster_model::Identity,
        Follow => crate::news::News,
        Usage => Vec<UsageRow>,
        Reconfigure => (),
        Token => String,
        RotateToken => String,
        BackUp => StoreLocation,
    }
}

impl Message {
    /// Refuses what would take the server too much time or memory.
    pub fn check_size(&self) -> Result<(), Refusal> {
        match self {
            Self::Submit(Submit(submission, script)) | Self::SubmitAgain(SubmitAgain(submission, script, _)) => {
                check_options(&submission.components)?;
                script.check_size()
            }
            Self::Allocate(Allocate(submission)) | Self::Rehearse(Rehearse { submission, .. }) => {
                check_options(&submission.components)
            }
            Self::StartStep(StartStep(_, steps)) => steps.iter().try_for_each(|(.., tasks)| tasks.context.check_size()),
            Self::Once(_, request) | Self::WithToken(_, request) => request.check_size(),
            Self::Act(Act(filter, action)) => {
                check_options(action)?;
                filter.check_size()
            }
            Self::Jobs(Jobs(filter)) | Self::Listing(Listing(filter)) | Self::Priorities(Priorities(filter)) => {
                filter.check_size()
            }
            Self::History(History(query)) => query.filter.check_size(),
            _ => Ok(()),
        }
    }

    /// That of the command which sent it, if the request says.
    pub fn protocol(&self) -> u32 {
        match self {
            Self::Submit(Submit(submission, _))
            | Self::SubmitAgain(SubmitAgain(submission, ..))
            | Self::Allocate(Allocate(submission))
            | Self::Rehearse(Rehearse { submission, .. }) => submission.protocol,
            Self::WithToken(..) => crate::PROTOCOL,
            _ => 0,
        }
    }

    /// Whether it changes nothing, and so loses nothing by waiting for a server that is in trouble.
    pub fn is_read_only(&self) -> bool {
        matches!(
            self,
            Self::Rehearse(_)
                | Self::Estimates(_)
                | Self::Priorities(_)
                | Self::Audit(_)
                | Self::AuditLog(_)
                | Self::Outages(_)
                | Self::Login(_)
                | Self::AwaitEnd(_)
                | Self::Admit(_)
                | Self::Jobs(_)
                | Self::Listing(_)
                | Self::History(_)
                | Self::TaskSummaries(_)
                | Self::WaitingSteps(_)
                | Self::Script(_)
                | Self::FairShares
                | Self::Cluster
                | Self::About
                | Self::Directory
                | Self::Accounts
                | Self::Budgets
                | Self::WhoAmI
                | Self::RightsOf(_)
                | Self::Follow
                | Self::Usage
                | Self::Triggers(_)
                | Self::Crontab(_)
        )
    }
}

fn check_options(options: &impl Serialize) -> Result<(), Refusal> {
    /// A job's options stay in memory and go into every listing. This is room for ten thousand dependencies.
    const MAX_OPTION_BYTES: usize = 1 << 20;
    match crate::frame::encode(options) {
        Ok(bytes) if bytes.len() <= MAX_OPTION_BYTES => Ok(()),
        _ => Err(Refusal::Invalid(format!(
            "a job's options may take at most {MAX_OPTION_BYTES} bytes"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::encode;

    /// One request of each form, as protocol 2 declared it.
    #[derive(Serialize)]
    enum Released {
        Admit(JobId, StepId),
        Detach(JobId),
        Stop { cancel_running: bool },
        About,
    }

    #[test]
    fn requests_are_sent_as_earlier_releases_sent_them() {
        let job = JobId(7);
        let pairs: [(Message, Released); 4] = [
            (Admit(job, StepId::Batch).into(), Released::Admit(job, StepId::Batch)),
            (Detach(job).into(), Released::Detach(job)),
            (
                Stop { cancel_running: true }.into(),
                Released::Stop { cancel_running: true },
            ),
            (About.into(), Released::About),
        ];
        for (message, released) in pairs {
            assert_eq!(encode(&message).unwrap(), encode(&released).unwrap(), "{message:?}");
        }
    }
}
