//! The cluster's state, and in the modules below, everything that can happen to it.

mod accounts;
mod clock;
mod differences;
mod effect;
mod index;
mod jobs;
mod load;
mod nodes;
mod privacy;
mod reconfigure;
mod round;
mod sched;
mod simulation;
#[cfg(test)]
mod tests;
mod triggers;
mod unsaved;
mod views;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use imbl::{OrdMap, OrdSet};
use muster_model::{
    AccountTree, AuditEntry, Audited, Backup, Changes, Charge, Config, Interner, Job, JobId, PastJob, Principal,
    RuntimeHistory, Shape, Timestamp,
};

use self::accounts::fair_share::ByMember;
use self::accounts::ledger::Ledger;
use self::accounts::rules::LimitKinds;
pub use self::effect::Effect;
use self::jobs::idle_gpus::IdleGpuEvidence;
pub use self::jobs::recovery::AdoptableStep;
use self::nodes::faults::FaultEvidence;
use self::nodes::licences::LicenceUse;
use self::nodes::power::PowerOrders;
use self::nodes::reservations::ReservedNodes;
use self::nodes::suspects::SuspectEvidence;
pub use self::nodes::trust::ServerHosts;
use self::nodes::trust::TrustedHosts;
use self::sched::Scheduler;
pub use self::simulation::{Forecast, Simulation};
use self::triggers::Triggers;
use crate::index::alarms::Alarms;
use crate::index::arrays::ArrayIndex;
use crate::index::by_user::JobsByUser;
use crate::index::dependents::Dependents;
use crate::index::running::RunningJobs;
use crate::index::usage::Tally;
use crate::index::usage::UsageCounters;
use crate::job_table::JobTable;
use crate::nodes::Nodes;
use crate::nodes::node::NodeIndex;
use crate::nodes::resources::Claims;

/// After a restart, nodes get this long to report jobs that ended in good time before any is called late.
pub(crate) const RESTART_GRACE_SECONDS: i64 = 60;
/// A round reviews, acts on or times out jobs of this much [`weight`]. The rest wait for the next, so that requests
/// are answered in between.
pub(crate) const WORK_PER_ROUND: usize = 500;

/// What it costs to deal with a job, where a plain one costs 1.
pub(crate) fn weight(job: &Job) -> usize {
    let conditions = job
        .dependency
        .as_ref()
        .map_or(0, |dependency| dependency.conditions.len());
    let Shape {
        required_nodes,
        excluded_nodes,
        ..
    } = &job.request.shape;
    let parts: usize = job.steps.iter().map(|step| step.parts.len()).sum();
    1 + (conditions + required_nodes.len() + excluded_nodes.len()) / 32 + (job.allocations().len() + parts) / 4
}

/// A server drives this in rounds:
///
/// 1. [`advance`](Self::advance) to the present;
/// 2. any number of commands, such as [`submit`](Self::submit) or [`step_reported`](Self::step_reported);
/// 3. [`finish_round`](Self::finish_round), which starts what can start and gives back changes and effects;
/// 4. commit the changes, and only then send the replies and carry out the effects.
///
/// If the commit fails, the cluster is ahead of the store. It is then [frozen](Self::freeze) until the same changes
/// have been committed, or else built again from the store.
#[derive(Clone, Default)]
pub struct Cluster {
    config: Arc<Config>,
    now: Timestamp,
    nodes: Nodes,
    jobs: JobTable,
    last_job: JobId,
    account_tree: Arc<AccountTree>,
    reservations: Vec<ReservedNodes>,
    charges: ByMember<Charge>,
    ledger: Ledger,
    limit_kinds: LimitKinds,
    triggers: Triggers,
    crontabs: imbl::HashMap<u32, String>,
    runtime_histories: HashMap<u32, RuntimeHistory>,
    scheduler: Scheduler,
    noted_configuration: String,
    no_timeouts_before: Timestamp,
    backup: Option<Backup>,
    awaits_nodes_until: Option<Timestamp>,
    trust: TrustedHosts,
    fault_evidence: FaultEvidence,
    suspects: SuspectEvidence,
    idle_gpus: IdleGpuEvidence,
    /// The nodes whose agents lack some capability.
    outdated_nodes: BTreeSet<NodeIndex>,
    /// Jobs that have left memory, for as long as others wait for them.
    past: HashMap<JobId, PastJob>,
    /// Changes cannot be saved, so the cluster starts nothing and rings no alarm.
    is_frozen: bool,
    /// This is a simulation, with no nodes behind it.
    is_played_back: bool,
    /// Starts no more jobs.
    closing: bool,
    /// Starts no job until then, or until an action that is under way has reached the last job.
    paused_until: Option<Timestamp>,
    interner: Interner,

    // Indexes, which all follow from `jobs`.
    licences: LicenceUse,
    usage: UsageCounters,
    /// The jobs that wait for a place under each limit on gaining age. Some may since have ceased to.
    accrual_lines: HashMap<Tally, OrdSet<JobId>>,
    owners: JobsByUser,
    /// What the jobs that have nodes will give back, and when.
    endings: OrdMap<(Timestamp, JobId), Claims>,
    running: RunningJobs,
    /// The running jobs that do not have their CPUs.
    lenders: BTreeSet<JobId>,
    arrays: HashMap<JobId, ArrayIndex>,
    dependents: Dependents,
    alarms: Alarms,

    /// Waiting jobs whose circumstances have changed. A list, and not recursion, since chains of them can be long.
    to_review: BTreeSet<JobId>,
    /// Every job from this one on is to be reviewed too.
    review_from: Option<JobId>,
    /// This round's facts and audit entries. Its events are in `jobs`.
    changes: Changes,
    effects: Vec<Effect>,
    power_orders: PowerOrders,
}

impl Cluster {
    pub fn audit(&mut self, caller: &Principal, what: Audited) {
        self.changes.audit.push(AuditEntry {
            at: self.now,
            by: caller.identity.clone(),
            what,
        });
    }

    /// Call when the rules have changed.
    pub(crate) fn review_everything(&mut self) {
        self.review_from = Some(JobId(0));
        self.tally_afresh();
        self.rank_afresh();
        self.scheduler.request_pass();
    }
}
