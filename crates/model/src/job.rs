//! A job: what was asked for, and how far it has come. Only an [`Event`](crate::Event) changes one.

use std::num::NonZeroU32;
use std::sync::Arc;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Control, CpuTime, Dependency, Estimate, Exit, FaultKind, GpusPer, IdempotencyKey, Identity, IndexSet, JobId,
    JobRef, JobRequest, JobState, LimitViolation, Memory, NodeFault, Refusal, ResourceVector, Shape, Step, StepId,
    StepKey, StopReason, StoredScript, TimeLimit, Timestamp, Tres, spread,
};
use crate::{CpuTenure, Decimal, Lapse, NodeAllocation, PreemptionNotice, Run};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub key: IdempotencyKey,
    pub owner: Arc<Identity>,
    pub request: Arc<JobRequest>,
    /// None for an allocation that a client uses itself.
    pub script: Option<Arc<StoredScript>>,
    #[serde(rename = "terms")]
    pub limits: EffectiveLimits,
    pub array: Option<ArrayMembership>,
    pub component: Option<Component>,
    /// A client stays with the job, which ends if the client goes.
    pub attended: bool,
    pub submitted: Timestamp,
    /// When it last ceased to be held or to wait for other jobs.
    pub freed: Timestamp,
    /// The longest time limit that an operator has approved for it.
    pub approved: Option<TimeLimit>,
    /// The priority when the job was submitted or started. A listing has a waiting job's present one.
    pub priority: u32,
    /// The expected start. It is filled in only for a command that asks for it.
    #[serde(skip)]
    pub estimate: Option<Box<Estimate>>,
    pub phase: Phase,
    pub hold: Option<Hold>,
    /// An administrator's hold on their own job is of the strong kind too, and this tells it from someone else's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held_by_owner: bool,
    /// What is left of the dependency that was asked for.
    pub dependency: Option<Dependency>,
    /// What the scheduler last found in its way.
    pub blocked: Option<PendingReason>,
    /// How many times it has been requeued.
    pub attempt: u32,
    pub node_failures: u32,
    pub run: Option<Box<Run>>,
    pub ended: Option<Timestamp>,
    /// The steps that have not ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    pub next_step: u32,
    pub exit: Exit,
    pub worst_step_exit: Exit,
    /// The CPU time of the steps that have ended.
    #[serde(default, skip_serializing_if = "CpuTime::is_nothing")]
    pub cpu_time: CpuTime,
    /// Why its script could not start, and where.
    pub failure: Option<String>,
    #[serde(rename = "mishaps")]
    pub fault_history: Option<Box<FaultHistory>>,
    /// The job was submitted on a host from which administration is not accepted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_untrusted_host: bool,
    #[serde(default, skip_serializing_if = "Accrual::is_free")]
    pub accrual: Accrual,
}

/// Whether a waiting job's age counts towards its priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accrual {
    /// No limit applies, so it counts from when the job was eligible.
    #[default]
    Free,
    /// As many other jobs gain age as a limit allows.
    Waiting,
    Since(Timestamp),
}

impl Accrual {
    fn is_free(&self) -> bool {
        *self == Self::Free
    }
}

/// What has befallen a job through no fault of its own. Most jobs have none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FaultHistory {
    /// The latest since it was last released, oldest first.
    pub faults: Vec<NodeFault>,
    /// Set while its hold is Muster's doing, and no person's.
    pub hold_cause: Option<HoldCause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    pub hangs: u32,
}

/// A job that waits to start again, at the head of the queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// What it had of the nodes that are well. No other job is given this until `until`.
    pub kept: Vec<NodeAllocation>,
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldCause {
    /// The job may have run since the backup that was restored.
    Restore,
    /// The job would most likely meet its faults again.
    Faults,
}

/// What a partition's defaults made of the request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EffectiveLimits {
    pub partition: CompactString,
    pub time_limit: TimeLimit,
    pub memory: Memory,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    /// Other jobs may be given its CPUs too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_cpus: bool,
    /// Its lists of resources have the types of its GPUs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shows_gpu_types: bool,
    /// None is its count of CPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub billing: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage_factor: Option<Box<Decimal>>,
    /// How long it may go on after its time limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over_time_minutes: Option<NonZeroU32>,
    /// For a waiting job that names no number of nodes: how many of the partition's largest its tasks would fill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_nodes: Option<NonZeroU32>,
    /// How long it runs before it can be preempted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exempt_seconds: Option<NonZeroU32>,
    /// The magnetic reservation that it was started in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub magnet: Option<Arc<String>>,
}

impl EffectiveLimits {
    /// With none of a site's other terms.
    pub fn plain(partition: &str, time_limit: TimeLimit, memory: Memory) -> Self {
        Self {
            partition: partition.into(),
            time_limit,
            memory,
            exclusive: false,
            shares_cpus: false,
            shows_gpu_types: false,
            billing: None,
            usage_factor: None,
            over_time_minutes: None,
            expected_nodes: None,
            exempt_seconds: None,
            magnet: None,
        }
    }

    pub fn usage_factor(&self) -> Decimal {
        self.usage_factor.as_deref().copied().unwrap_or(Decimal::ONE)
    }

    pub fn over_time_seconds(&self) -> u32 {
        self.over_time_minutes
            .map_or(0, |minutes| minutes.get().saturating_mul(60))
    }
}

/// An array starts as one job that stands for all its tasks. A task gets a job of its own when it starts or is
/// changed, and the last one keeps the array's id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayMembership {
    pub id: JobId,
    pub tasks: IndexSet,
    /// This job stands for the tasks that have not been split off, even if only one is left.
    pub is_remainder: bool,
}

/// A heterogeneous job is several jobs with consecutive ids, which start and end together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Component {
    pub leader: JobId,
    pub offset: u32,
    pub count: u32,
}

impl Component {
    pub fn ids(self) -> impl Iterator<Item = JobId> {
        (0..self.count).map(move |offset| JobId(self.leader.0 + offset))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    /// The job's outcome is known, but it still has processes.
    Ending(Outcome),
    Ended(Outcome),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The job's script or client came to its own end.
    Finished,
    Stopped(StopReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    User,
    Admin,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PendingReason {
    /// The job is first in its partition, and waits for room.
    Resources,
    /// The job could not run even on an empty cluster, until nodes come back.
    NodesUnavailable,
    PartitionDown,
    PartitionInactive,
    /// The job no longer fits its partition's limits.
    PartitionLimit,
    Throttle,
    Licences,
    Limit(Box<LimitViolation>),
    /// The job's owner may no longer use its quality of service.
    QosWithdrawn,
    /// The job is longer than this, and so needs approval.
    Approval(TimeLimit),
    /// Other jobs are being ended to make room for it.
    Preempting,
    /// The job's own reservation has yet to begin.
    ReservationAhead,
    ReservationGone,
    /// The job would run into this reservation, which is not its own.
    NodesReserved {
        name: String,
        is_maintenance: bool,
    },
}

impl Step {
    /// A step that the end of its job ended counts as cancelled; the job's state tells why.
    pub fn state(&self) -> JobState {
        match (self.ended, JobState::after(self.stopped(), self.exit())) {
            (None, _) => JobState::Running,
            (_, JobState::Timeout) if self.has_used_its_time() => JobState::Timeout,
            (_, JobState::Timeout | JobState::Requeued | JobState::Preempted) => JobState::Cancelled,
            (_, JobState::Failed) if matches!(self.exit(), Exit::Signal(_)) => JobState::Cancelled,
            (_, state) => state,
        }
    }
}

impl Job {
    pub fn state(&self) -> JobState {
        match &self.phase {
            Phase::Pending => JobState::Pending,
            Phase::Running if self.is_configuring() => JobState::Configuring,
            Phase::Running if self.is_suspended() => JobState::Suspended,
            Phase::Running => JobState::Running,
            Phase::Ending(_) => JobState::Completing,
            Phase::Ended(_) => JobState::after(self.stopped(), self.exit),
        }
    }

    pub fn stopped(&self) -> Option<&StopReason> {
        match &self.phase {
            Phase::Ending(Outcome::Stopped(stop)) | Phase::Ended(Outcome::Stopped(stop)) => Some(stop),
            _ => None,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.phase == Phase::Pending
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn is_configuring(&self) -> bool {
        self.is_running() && self.run.as_ref().is_some_and(|run| run.is_configuring)
    }

    /// The refusal of something that the job's state does not allow.
    pub fn wrong_state(&self) -> Refusal {
        // Commands of the first release could not read the state itself.
        let state = if self.is_configuring() {
            JobState::Pending
        } else {
            self.state()
        };
        Refusal::WrongState { job: self.id, state }
    }

    pub fn is_suspended(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.suspended_since.is_some())
    }

    pub fn cpu_tenure(&self) -> CpuTenure {
        self.run.as_ref().map_or(CpuTenure::Held, |run| run.cpu_tenure)
    }

    pub fn preemption_notice(&self) -> Option<&PreemptionNotice> {
        self.run.as_ref()?.preemption.as_deref()
    }

    pub fn preemptible_from(&self) -> Option<Timestamp> {
        let exempt = self.limits.exempt_seconds.map_or(0, NonZeroU32::get);
        Some(self.started()?.plus_seconds(exempt.into()))
    }

    /// The one that it names, or else the one that it was drawn into.
    pub fn reservation(&self) -> Option<&String> {
        let magnet = self.limits.magnet.as_deref().filter(|_| self.run.is_some());
        self.request.reservation.as_ref().or(magnet)
    }

    pub fn lapse(&self) -> Option<Lapse> {
        self.run.as_ref()?.lapse
    }

    /// Since it was last released.
    pub fn hangs(&self) -> u32 {
        self.fault_history
            .as_ref()
            .map_or(0, |fault_history| fault_history.hangs)
    }

    /// With its digest, once that is known.
    pub fn image(&self) -> Option<String> {
        let recorded = self.run.as_ref().and_then(|run| run.image.as_deref());
        recorded
            .map(Into::into)
            .or_else(|| Some(self.request.container.as_ref()?.title()))
    }

    pub fn recovery(&self) -> Option<&Recovery> {
        self.fault_history.as_ref()?.recovery.as_ref()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }

    /// The id of its array or heterogeneous job, or else its own.
    pub fn family(&self) -> JobId {
        self.array
            .as_ref()
            .map(|array| array.id)
            .or(self.component.map(|part| part.leader))
            .unwrap_or(self.id)
    }

    /// The job's index, if it is exactly one task of an array.
    pub fn array_task(&self) -> Option<u32> {
        self.array.as_ref()?.tasks.only()
    }

    /// Names it, or the first of its tasks, in a way that lasts when an array is split.
    pub fn lasting_name(&self) -> (JobId, Option<u32>) {
        self.array
            .as_ref()
            .map_or((self.id, None), |array| (array.id, array.tasks.first()))
    }

    /// How many jobs it stands for.
    pub fn count(&self) -> u32 {
        self.array.as_ref().map_or(1, |array| array.tasks.len())
    }

    /// The time from which only resources and limits can have kept the job waiting.
    pub fn eligible(&self) -> Timestamp {
        self.freed.max(self.request.begin.unwrap_or_default())
    }

    /// The time from which its age counts.
    pub fn accrues_from(&self) -> Option<Timestamp> {
        match self.accrual {
            Accrual::Free => Some(self.eligible()),
            Accrual::Waiting => None,
            Accrual::Since(time) => Some(time),
        }
    }

    pub fn is_named_by(&self, name: &JobRef) -> bool {
        match (&name.tasks, name.component) {
            (Some(tasks), _) => self
                .array
                .as_ref()
                .is_some_and(|array| array.id == name.id && array.tasks.intersects(tasks)),
            (None, Some(offset)) => self
                .component
                .is_some_and(|component| component.leader == name.id && component.offset == offset),
            (None, None) => self.id == name.id || self.family() == name.id,
        }
    }

    pub fn allocations(&self) -> &[NodeAllocation] {
        self.run.as_ref().map_or(&[], |run| &run.allocations)
    }

    /// The allocations that the job has not given back early.
    pub fn held_allocations(&self) -> impl Iterator<Item = &NodeAllocation> {
        self.run.iter().flat_map(|run| {
            run.allocations
                .iter()
                .filter(|allocation| !run.freed_nodes.contains(allocation.node.as_str()))
        })
    }

    pub fn faults(&self) -> &[NodeFault] {
        self.fault_history
            .as_ref()
            .map_or(&[], |fault_history| &fault_history.faults)
    }

    /// The fault that ended its present attempt, if one did.
    pub fn ending_fault(&self) -> Option<&NodeFault> {
        let (StopReason::NodeFailure { node } | StopReason::Prolog { node }) = self.stopped()? else {
            return None;
        };
        let is_cause = |met: &&NodeFault| met.node == *node && met.fault.kind != FaultKind::Unkillable;
        self.faults()
            .iter()
            .filter(|met| met.attempt == self.attempt)
            .find(is_cause)
    }

    pub fn hold_cause(&self) -> Option<HoldCause> {
        self.fault_history.as_ref()?.hold_cause
    }

    pub fn allocation_on(&self, node: &str) -> Option<&NodeAllocation> {
        self.allocations().iter().find(|allocation| allocation.node == node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.allocations().iter().map(|allocation| allocation.node.as_str())
    }

    pub fn cpus(&self) -> u32 {
        self.allocations().iter().map(|allocation| allocation.cpus.len()).sum()
    }

    pub fn gpus(&self) -> u32 {
        self.allocations().iter().map(|allocation| allocation.gpus.len()).sum()
    }

    pub fn memory_mb(&self) -> u64 {
        self.allocations().iter().map(|allocation| allocation.memory_mb).sum()
    }

    /// What it has, or had.
    pub fn resources(&self) -> ResourceVector {
        self.holdings().collect()
    }

    /// As [`resources`](Self::resources), where a measure may come more than once.
    pub fn holdings(&self) -> impl Iterator<Item = (Tres, u64)> {
        let billing = (Tres::Billing, self.billing().into());
        self.request.shape.holdings(self.allocations()).chain([billing])
    }

    pub fn billing(&self) -> u32 {
        let cpus = || {
            if self.run.is_some() {
                self.cpus()
            } else {
                self.request.shape.least_cpus()
            }
        };
        self.limits.billing.unwrap_or_else(cpus)
    }

    pub fn started(&self) -> Option<Timestamp> {
        self.run.as_ref().map(|run| run.started)
    }

    /// When its time runs out. A suspended job's clock stands still.
    pub fn expires(&self) -> Timestamp {
        match &self.run {
            Some(run) if run.suspended_since.is_none() => self
                .limits
                .time_limit
                .after(Timestamp(run.started.0 + run.suspended_ms)),
            _ => Timestamp::NEVER,
        }
    }

    /// When its time runs out, or its grace if it is being preempted.
    pub fn expected_end(&self) -> Timestamp {
        let grace = self.preemption_notice().map_or(Timestamp::NEVER, |notice| notice.until);
        self.expires().min(grace)
    }

    /// When it is ended for want of time, which its partition may put off.
    pub fn cutoff(&self) -> Timestamp {
        self.expires().plus_seconds(self.limits.over_time_seconds().into())
    }

    /// What a step's supervisors need to enforce time limits by their own clocks.
    pub fn clock(&self, step: &Step, now: Timestamp) -> Control {
        let expires = self.cutoff();
        let left_ms = (expires != Timestamp::NEVER).then(|| expires.since(now).as_millis() as u64);
        Control::Clock {
            left_ms,
            suspended: self.is_suspended(),
            step_limit: step.time_limit,
        }
    }

    pub fn elapsed_seconds(&self, now: Timestamp) -> i64 {
        let Some(run) = &self.run else { return 0 };
        let until = run.suspended_since.or(self.ended).unwrap_or(now);
        (until.seconds() - run.started.seconds() - run.suspended_ms / 1000).max(0)
    }

    /// How long it had its nodes between two times, in the whole seconds that `sacct` shows.
    pub fn seconds_held(&self, from: Timestamp, to: Timestamp) -> u64 {
        let Some(started) = self.started() else { return 0 };
        (self.ended.unwrap_or(to).min(to).seconds() - started.max(from).seconds()).max(0) as u64
    }

    /// A copy for other users, who may not see the command lines, in which `--wrap` and `--export` put scripts and
    /// variables.
    pub fn redacted(&self) -> Self {
        let request = Arc::new(JobRequest {
            submit_line: String::new(),
            ..JobRequest::clone(&self.request)
        });
        let mut job = Self {
            request,
            key: IdempotencyKey::default(),
            script: self.script.as_ref().map(|_| Arc::default()),
            ..self.clone()
        };
        for step in job.steps.iter_mut() {
            step.redact();
        }
        job
    }

    pub fn step(&self, id: StepId) -> Option<&Step> {
        self.steps.iter().find(|step| step.id == id)
    }

    pub fn listed_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| !step.id.is_internal())
    }

    pub fn step_key(&self, step: StepId) -> StepKey {
        StepKey {
            job: self.id,
            attempt: self.attempt,
            step,
        }
    }

    /// The number of tasks that the request names or implies.
    pub fn asked_tasks(&self) -> Option<u32> {
        let shape = &self.request.shape;
        let nodes = if self.run.is_some() {
            self.allocations().len() as u32
        } else {
            shape.least_nodes()
        };
        shape
            .tasks
            .or(shape.tasks_per_node.map(|each| each.saturating_mul(nodes)))
    }

    /// How many tasks each of its nodes is meant for.
    pub fn tasks_on_nodes(&self) -> Vec<u32> {
        let shape = &self.request.shape;
        let tasks = self.asked_tasks();
        let room = |allocation: &NodeAllocation| {
            let by_cpus = if shape.overcommit && tasks.is_some() {
                u32::MAX
            } else {
                allocation.cpus.len() / shape.task_cpus()
            };
            let each = shape.gpus_per(GpusPer::Task);
            by_cpus
                .min(shape.tasks_per_node.unwrap_or(u32::MAX))
                .min(allocation.gpus.len().checked_div(each).unwrap_or(u32::MAX))
        };
        let room: Vec<_> = self.allocations().iter().map(room).collect();
        tasks.map_or_else(|| room.clone(), |tasks| spread(tasks, &room))
    }
}

impl Shape {
    /// The least that a job of this shape could start with.
    pub fn least_resources(&self, memory: Memory) -> impl Iterator<Item = (Tres, u64)> {
        let nodes = u64::from(self.least_nodes());
        let gpus = u64::from(self.least_gpus());
        let common = [
            (Tres::Cpus, self.least_cpus().into()),
            (Tres::Nodes, nodes),
            (Tres::Gpus(None), gpus),
            (Tres::MemoryMb, self.least_memory_mb(memory)),
        ];
        let gpu_kind = self.gpus.as_ref().and_then(|wanted| wanted.gpus.kind.clone());
        let counted = self
            .resources
            .iter()
            .map(move |(name, each)| (Tres::Counted(name.clone()), each.saturating_mul(nodes)));
        let gpus_of_kind = gpu_kind.map(|kind| (Tres::Gpus(Some(kind)), gpus));
        common
            .into_iter()
            .chain(gpus_of_kind)
            .chain(counted)
            .chain(self.holdings(&[]))
    }

    /// The resources of a job of this shape that has these shares. A measure may come more than once.
    pub fn holdings<'a>(&'a self, allocations: &'a [NodeAllocation]) -> impl Iterator<Item = (Tres, u64)> + 'a {
        let of_share = |allocation: &'a NodeAllocation| {
            let kinds = allocation
                .gpus_by_kind
                .iter()
                .map(|(kind, gpus)| (Some(kind.clone()), gpus))
                .chain([(None, &allocation.gpus)]);
            [
                (Tres::Cpus, allocation.cpus.len().into()),
                (Tres::MemoryMb, allocation.memory_mb),
                (Tres::Nodes, 1),
            ]
            .into_iter()
            .chain(kinds.map(|(kind, gpus)| (Tres::Gpus(kind), gpus.len().into())))
            .chain(
                allocation
                    .resources
                    .iter()
                    .map(|(name, count)| (Tres::Counted(name.clone()), *count)),
            )
        };
        let licences = self
            .licences
            .iter()
            .map(|(name, seats)| (Tres::Licence(name.clone()), u64::from(*seats)));
        allocations.iter().flat_map(of_share).chain(licences)
    }
}
