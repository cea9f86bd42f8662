//! The fields of jobs and steps.

use std::borrow::Cow;

use muster_model::{
    ArrayMembership, Component, CpuTime, Exit, GpusPer, IndexSet, Job, JobRef, JobRequest, JobState, Memory,
    NodeAllocation, ResourceVector, Shape, Step, StepId, StopReason, TimeLimit, Timestamp, Tres, hostlist,
};

use super::Value::{
    self, Bytes, CpuMilliseconds, Kilobytes, Limit, Megabytes, Number, Ranked, Resources, Seconds, Text, Time,
};
use super::usage::{Used, put_out};
use super::{Field, exit_code};
use crate::file_pattern::paths_of_script;
use crate::values::dependency::{self, Detail};
use crate::values::{ids, show_licences, states};

/// The GPUs' entry in a list of resources, with its comma.
pub(crate) fn gpu_count(count: u32) -> String {
    if count == 0 {
        String::new()
    } else {
        format!(",gres/gpu={count}")
    }
}

/// Such as `gpu:a100:2(IDX:0-1)`, or nothing.
pub(crate) fn gpus_given(allocation: &NodeAllocation) -> String {
    match allocation.gpus_by_kind.as_slice() {
        _ if allocation.gpus.is_empty() => {
            let shards = allocation
                .resources
                .iter()
                .find(|(name, _)| name == muster_model::SHARDS);
            let shared = shards.zip(allocation.shared_gpu);
            shared.map_or_else(String::new, |((name, count), gpu)| format!("{name}:{count}(IDX:{gpu})"))
        }
        [(kind, _)] => format!("gpu:{kind}:{}(IDX:{})", allocation.gpus.len(), allocation.gpus),
        _ => format!("gpu:{}(IDX:{})", allocation.gpus.len(), allocation.gpus),
    }
}

/// In seconds, as the job asks. Its site may allow less.
pub(crate) fn switch_wait(job: &Job) -> u32 {
    let wait = |limit: muster_model::SwitchLimit| limit.wait_seconds.unwrap_or(muster_model::USUAL_SWITCH_WAIT_SECONDS);
    job.request.switches.map_or(0, wait)
}

/// A job, or one step of it.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub job: &'a Job,
    pub step: Option<&'a Step>,
    pub now: Timestamp,
    pub cluster: &'a str,
    /// Accounting leaves a step's row blank where a field belongs to the job.
    pub accounting: bool,
}

pub type Getter = fn(&Row) -> Value;

pub fn priority(job: &Job) -> u32 {
    if job.hold.is_some() { 0 } else { job.priority }
}

pub fn memory_asked(job: &Job) -> u64 {
    if job.limits.memory == Memory::WholeNode {
        job.memory_mb()
    } else {
        job.request.shape.least_memory_mb(job.limits.memory)
    }
}

fn or_star(count: Option<u32>) -> String {
    count.map_or("*".into(), |count| count.to_string())
}

fn host_list(names: &[String]) -> String {
    hostlist::compress(names.iter().map(String::as_str))
}

impl Row<'_> {
    fn request(&self) -> &JobRequest {
        &self.job.request
    }

    fn shape(&self) -> &Shape {
        &self.job.request.shape
    }

    fn of_job(&self, value: impl Into<Value>) -> Value {
        if self.accounting && self.step.is_some() {
            Value::BLANK
        } else {
            value.into()
        }
    }

    fn id(&self, job: String) -> Value {
        let within = self
            .job
            .array
            .as_ref()
            .and_then(|array| array.tasks.first())
            .or(self.job.component.map(|component| component.offset));
        let (text, step) = match self.step.map(|step| step.id) {
            Some(id @ StepId::Numbered(number)) => (format!("{job}.{id}"), number),
            Some(id) => (format!("{job}.{id}"), u32::MAX),
            None => (job, 0),
        };
        Ranked([self.job.family().0, within.unwrap_or(0), step], text)
    }

    pub fn state(&self) -> JobState {
        self.step.map_or(self.job.state(), Step::state)
    }

    fn long_state(&self) -> Value {
        let name = states::names(self.state()).0;
        let text = match self.job.stopped() {
            Some(StopReason::Cancelled { by }) if self.accounting && self.step.is_none() && self.job.has_ended() => {
                format!("{name} by {by}")
            }
            _ => name.to_owned(),
        };
        Ranked([self.state() as u32, 0, 0], text)
    }

    fn has_run(&self) -> bool {
        self.job.run.is_some()
    }

    pub fn nodes(&self) -> u32 {
        let of_job = if self.has_run() {
            self.job.allocations().len() as u32
        } else {
            self.job
                .limits
                .expected_nodes
                .map_or(self.shape().least_nodes(), u32::from)
        };
        self.step.map_or(of_job, |step| step.parts.len() as u32)
    }

    fn cpus_given(&self) -> u32 {
        self.step.map_or(self.job.cpus(), Step::cpus)
    }

    pub fn cpus(&self) -> u32 {
        if self.has_run() {
            self.cpus_given()
        } else {
            self.shape().least_cpus()
        }
    }

    pub fn tasks(&self) -> u32 {
        self.step
            .map_or(self.job.asked_tasks().unwrap_or(self.nodes()), Step::tasks)
    }

    pub fn node_list(&self) -> String {
        self.step.map_or_else(
            || hostlist::compress(self.job.nodes()),
            |step| hostlist::compress(step.nodes()),
        )
    }

    fn partitions(&self) -> String {
        if self.job.is_pending() {
            self.request().partitions.join(",")
        } else {
            self.job.limits.partition.to_string()
        }
    }

    pub fn reason(&self) -> Cow<'static, str> {
        states::reason(self.job, self.now)
    }

    fn reason_or_nodes(&self) -> Value {
        match self.state() {
            JobState::Pending | JobState::Failed | JobState::Timeout | JobState::Deadline | JobState::OutOfMemory => {
                format!("({})", self.reason()).into()
            }
            _ => self.node_list().into(),
        }
    }

    pub fn eligible(&self) -> Option<Timestamp> {
        let is_kept_back = self.job.is_pending() && (self.job.hold.is_some() || self.job.dependency.is_some());
        (!is_kept_back).then(|| self.job.eligible())
    }

    /// A listing looks ahead where it can; accounting says only what has happened.
    pub fn start(&self) -> Option<Timestamp> {
        let begin = self
            .request()
            .begin
            .filter(|&begin| begin > self.now && !self.accounting && self.job.is_pending());
        let planned = self.job.estimate.as_ref().map(|estimate| estimate.start).or(begin);
        self.step.map(|step| step.started).or(self.job.started()).or(planned)
    }

    pub fn end(&self) -> Option<Timestamp> {
        let end = self.job.estimate.as_ref().map_or(self.job.expected_end(), |estimate| {
            self.job.limits.time_limit.after(estimate.start)
        });
        let planned = Some(end).filter(|&end| end != Timestamp::NEVER && !self.accounting);
        self.step.map_or(self.job.ended.or(planned), |step| step.ended)
    }

    pub fn elapsed(&self) -> i64 {
        self.step.map_or(self.job.elapsed_seconds(self.now), |step| {
            (step.ended.unwrap_or(self.now).seconds() - step.started.seconds()).max(0)
        })
    }

    pub fn least_cpus_per_node(&self) -> u32 {
        let shape = self.shape();
        let for_tasks = shape.task_cpus().saturating_mul(shape.tasks_per_node.unwrap_or(1));
        for_tasks.max(shape.min_cpus_per_node.unwrap_or(0))
    }

    pub fn cpus_per_gpu(&self) -> Value {
        match self.shape().cpus_per_gpu() {
            0 => Value::NOT_APPLICABLE,
            cpus => format!("gres/gpu:{cpus}").into(),
        }
    }

    pub fn memory_per_gpu(&self) -> Value {
        match self.job.limits.memory {
            Memory::PerGpu(mb) => format!("gres/gpu:{mb}").into(),
            _ => Value::NOT_APPLICABLE,
        }
    }

    pub fn waited(&self) -> i64 {
        (self.job.started().or(self.job.ended).unwrap_or(self.now).seconds() - self.job.submitted.seconds()).max(0)
    }

    fn limit(&self) -> TimeLimit {
        self.step.map_or(self.job.limits.time_limit, |step| {
            step.time_limit.unwrap_or(TimeLimit::Unlimited)
        })
    }

    pub fn exit(&self) -> Exit {
        self.step.map_or(self.job.exit, Step::exit)
    }

    /// `typed` has the GPUs again, by their types.
    fn other_resources(&self, gpus: u32, typed: impl FnOnce() -> ResourceVector) -> String {
        let typed = (self.job.limits.shows_gpu_types && self.step.is_none())
            .then(typed)
            .unwrap_or_default();
        let typed = typed.iter().filter_map(|(tres, count)| match tres {
            Tres::Gpus(Some(kind)) => Some(format!(",gres/gpu:{kind}={count}")),
            _ => None,
        });
        let licences = self
            .shape()
            .licences
            .iter()
            .filter(|_| self.step.is_none())
            .map(|(name, count)| format!(",license/{name}={count}"));
        let counted = self.shape().resources.iter().filter(|_| self.step.is_none());
        let counted =
            counted.map(|(name, count)| format!(",gres/{name}={}", count.saturating_mul(self.nodes().into())));
        [gpu_count(gpus)]
            .into_iter()
            .chain(typed)
            .chain(counted)
            .chain(licences)
            .collect()
    }

    pub fn resources_given(&self) -> Value {
        let megabytes = self.step.map_or(self.job.memory_mb(), Step::memory_mb);
        if self.has_run() {
            Resources {
                cpus: self.cpus_given(),
                megabytes,
                nodes: self.nodes(),
                others: self.other_resources(self.step.map_or(self.job.gpus(), Step::gpus), || self.job.resources()),
                billing: self.step.is_none().then(|| self.job.billing()),
            }
        } else {
            Value::NULL
        }
    }

    pub fn resources_asked(&self) -> Value {
        Resources {
            cpus: self.shape().least_cpus(),
            megabytes: memory_asked(self.job),
            nodes: self.shape().least_nodes(),
            others: self.other_resources(self.shape().least_gpus(), || {
                self.shape().least_resources(self.job.limits.memory).collect()
            }),
            billing: Some(self.job.limits.billing.unwrap_or(self.shape().least_cpus())),
        }
    }

    fn cpu_time(&self) -> CpuTime {
        self.step.map_or(self.job.cpu_time, |step| step.usage().cpu)
    }

    /// Blank for a job, and for a step that has not reported.
    fn measured(&self, value: impl FnOnce(Used) -> Value) -> Value {
        self.step
            .filter(|step| step.reports().next().is_some())
            .map_or(Value::BLANK, |step| value(Used::by(step)))
    }

    fn path(&self, stream: usize) -> Value {
        self.of_job(Value::or_null(
            self.job
                .script
                .as_ref()
                .map(|_| paths_of_script(self.job)[stream].clone()),
        ))
    }

    pub fn generic_per(&self, per: GpusPer) -> Value {
        let gpus = self
            .shape()
            .gpus
            .iter()
            .filter(|gpus| gpus.per == per)
            .map(|wanted| format!("gres/gpu:{}", wanted.gpus));
        let counted = self.shape().resources.iter().filter(|_| per == GpusPer::Node);
        let all: Vec<_> = gpus
            .chain(counted.map(|(name, count)| format!("gres/{name}:{count}")))
            .collect();
        if all.is_empty() {
            Value::NOT_APPLICABLE
        } else {
            all.join(",").into()
        }
    }

    fn component(&self, value: impl FnOnce(Component) -> Value) -> Value {
        self.job.component.map_or(Value::NOT_APPLICABLE, value)
    }
}

const fn both(listed: &'static str, name: &'static str, width: i32, value: Getter) -> Field<Getter> {
    Field {
        listed,
        accounted: (name, width),
        value,
    }
}

const fn listed(listed: &'static str, value: Getter) -> Field<Getter> {
    both(listed, "", 0, value)
}

const fn accounted(name: &'static str, width: i32, value: Getter) -> Field<Getter> {
    both("", name, width, value)
}

/// A field for something that Muster does not have or measure.
const fn absent(listed: &'static str, name: &'static str, width: i32) -> Field<Getter> {
    both(listed, name, width, |_| Value::NULL)
}

#[rustfmt::skip]
pub const TABLE: &[Field<Getter>] = &[
    both("JOBID|%i JobArrayID StepID", "JobID", -12, |r| r.id(ids::show(r.job))),
    both("JOBID|%A JobID", "JobIDRaw", -12,
        |r| if r.accounting { r.id(r.job.id.to_string()) } else { r.job.id.0.into() }),
    both("NAME|%j Name StepName", "JobName", 10, |r| r.step.map_or(&r.request().name,
        |step| &step.name).as_str().into()),
    listed("ARRAY_JOB_ID|%F ArrayJobID", |r| r.job.array.as_ref().map_or(r.job.id, |array| array.id).0.into()),
    listed("ARRAY_TASK_ID|%K ArrayTaskID",
        |r| r.job.array_task().map(Value::from).or(ids::show_tasks(r.job).map(Text)).unwrap_or(Value::NOT_APPLICABLE)),
    listed("HET_JOB_ID|HetJobID", |r| r.component(|component| component.leader.0.into())),
    listed("HET_JOB_OFFSET|HetJobOffset", |r| r.component(|component| component.offset.into())),
    listed("HET_JOB_ID_SET|HetJobIDSet",
        |r| r.component(|component| component.ids().map(|id| id.0).collect::<IndexSet>().to_string().into())),
    both("CLUSTER|Cluster", "Cluster", 10, |r| r.cluster.into()),

    both("USER|%u UserName", "User", 9, |r| r.of_job(r.job.owner.user.as_str())),
    both("UID|%U UserID", "UID", 6, |r| r.of_job(r.job.owner.uid)),
    both("GROUP|%g GroupName", "Group", 9, |r| r.of_job(r.job.owner.group.as_str())),
    both("GROUP|%G GroupID", "GID", 6, |r| r.of_job(r.job.owner.gid)),
    both("ACCOUNT|%a Account", "Account", 10, |r| Value::or_null(r.request().account.as_ref())),
    both("QOS|%q QOS", "QOS", 10, |r| r.of_job(r.request().qos())),
    accounted("QOSREQ", 10, |r| r.of_job(Value::or_null(r.request().qos.as_ref()))),
    both("WCKEY|%w WCKey", "WCKey", 10, |r| {
        let mark = if r.request().has_default_wckey { "*" } else { "" };
        r.of_job(Value::or_null(r.request().wckey.as_ref().map(|key| format!("{mark}{key}"))))
    }),
    both("ADMIN_COMMENT|admin_comment AdminComment", "AdminComment", 15,
        |r| r.of_job(Value::or_null(r.request().filter_notes.as_ref().and_then(|notes| notes.admin_comment.as_ref())))),
    both("COMMENT|%k Comment", "Comment", 14, |r| r.of_job(Value::or_null(r.request().comment.as_ref()))),
    accounted("Extra", 14, |r| r.of_job(Value::or_null(r.request().extra.as_ref()))),
    both("SYSTEM_COMMENT|system_comment SystemComment", "SystemComment", 15,
        |r| Value::or_null(r.step.map_or(r.job.failure.clone(),
        |step| step.reports().find_map(|report| report.failure.clone())))),
    listed("ALLOC_NODES|AllocNodes", |r| r.job.owner.host.as_str().into()),

    both("STATE|%T State StepState", "State", 10, |r| r.long_state()),
    listed("ST|%t StateCompact", |r| Ranked([r.state() as u32, 0, 0], states::names(r.state()).1.into())),
    both("REASON|%r Reason", "Reason", 22,
        |r| r.of_job(if r.accounting && !r.job.is_pending() { "None".into() } else { r.reason().into_owned() })),
    listed("NODELIST(REASON)|%R ReasonList", |r| r.reason_or_nodes()),
    both("EXIT_CODE|exit_code ExitCode", "ExitCode", 8, |r| exit_code(r.exit()).into()),
    both("DERIVED_EC|DerivedEC", "DerivedExitCode", 15, |r| r.of_job(exit_code(r.job.worst_step_exit))),
    accounted("FailedNode", 10,
        |r| r.of_job(if let Some(StopReason::NodeFailure { node }) = r.job.stopped() { node } else { "" })),
    both("RESTART_COUNT|RestartCnt", "Restarts", 8, |r| r.of_job(r.job.attempt)),
    listed("REQUEUE|Requeue", |r| u32::from(r.request().requeue).into()),
    listed("DEPENDENCY|%E Dependency",
        |r| Value::or_null(r.job.dependency.as_ref().map(|left| dependency::show(left, Detail::WithVerdicts)))),
    both("PRIORITY|%Q PriorityLong", "Priority", 10, |r| r.of_job(priority(r.job))),
    listed("PRIORITY|%p Priority",
        |r| Value::Fraction(priority(r.job))),
    listed("NICE|%y Nice", |r| Number(r.request().nice.into())),

    both("SUBMIT_TIME|%V SubmitTime", "Submit", 19, |r| Time(Some(r.step.map_or(r.job.submitted,
        |step| step.started)))),
    both("ELIGIBLE_TIME|EligibleTime", "Eligible", 19, |r| Time(r.step.map_or(r.eligible(),
        |step| Some(step.started)))),
    listed("ACCRUE_TIME|AccrueTime", |r| Time(r.eligible().and(r.job.accrues_from()))),
    both("START_TIME|%S StartTime", "Start", 19,
        |r| if r.accounting && r.job.has_ended() && !r.has_run() { "None".into() } else { Time(r.start()) }),
    both("END_TIME|%e EndTime", "End", 19, |r| Time(r.end())),
    listed("DEADLINE|Deadline", |r| r.request().deadline.map_or(Value::NOT_APPLICABLE, |at| Time(Some(at)))),
    both("TIME|%M TimeUsed", "Elapsed", 10, |r| Seconds(r.elapsed())),
    accounted("ElapsedRaw", 10, |r| Number(r.elapsed())),
    both("TIME_LIMIT|%l TimeLimit", "Timelimit,Time", 10, |r| r.of_job(Limit(r.limit()))),
    accounted("TimelimitRaw", 10, |r| r.of_job(r.limit().seconds().map_or("UNLIMITED".into(),
        |seconds| Number(seconds / 60)))),
    listed("TIME_LEFT|%L TimeLeft", |r| r.limit().seconds().map_or(Limit(TimeLimit::Unlimited),
        |seconds| Seconds((seconds - r.elapsed()).max(0)))),
    listed("TIME_MIN|MinTime", |r| r.request().least_time.map_or(Seconds(0), Limit)),
    listed("PENDING_TIME|PendingTime", |r| Number(r.waited())),
    accounted("Planned,Reserved", 10, |r| r.of_job(Seconds(r.waited()))),
    accounted("PlannedCPU,ResvCPU", 10, |r| r.of_job(Seconds(r.waited() * i64::from(r.shape().least_cpus())))),
    accounted("PlannedCPURAW,ResvCPURAW", 13, |r| r.of_job(Number(r.waited() * i64::from(r.shape().least_cpus())))),
    accounted("Suspended", 10, |r| Seconds(r.job.run.as_ref().map_or(0, |run| run.suspended_ms / 1000))),

    both("PARTITION|%P Partition", "Partition", 10, |r| r.of_job(r.partitions())),
    both("NODELIST|%N NodeList Nodes", "NodeList", 15,
        |r| if r.accounting && !r.has_run() { "None assigned".into() } else { r.node_list().into() }),
    listed("SCHEDNODES|%Y SchedNodes", |r| Value::or_null(r.job.estimate.as_ref().map(|estimate| &estimate.nodes))),
    both("RESERVATION|%v Reservation", "Reservation", 20,
        |r| r.of_job(Value::or_null(r.job.reservation()))),
    listed("EXEC_HOST|%B BatchHost", |r| r.job.nodes().next().unwrap_or("n/a").into()),
    both("NODES|%D NumNodes", "NNodes", 8, |r| r.nodes().into()),
    listed("MAX_NODES|MaxNodes", |r| r.shape().nodes.filter(|_| !r.has_run()).map_or(r.nodes(),
        |nodes| nodes.max).into()),
    accounted("AllocNodes", 10, |r| if r.has_run() { r.nodes() } else { 0 }.into()),
    accounted("ReqNodes", 8, |r| r.step.map_or(r.shape().least_nodes(), |_| r.nodes()).into()),
    both("CPUS|%C NumCPUs", "NCPUS", 10, |r| r.cpus().into()),
    listed("MAX_CPUS|MaxCPUs", |r| r.cpus().into()),
    accounted("AllocCPUS", 10, |r| r.cpus_given().into()),
    accounted("ReqCPUS", 8, |r| r.step.map_or(r.shape().least_cpus(), Step::cpus).into()),
    both("TASKS|NumTasks", "NTasks", 8,
        |r| if r.accounting && r.step.is_none() { Value::BLANK } else { r.tasks().into() }),
    listed("CPUS_PER_TASK|cpus-per-task", |r| r.shape().task_cpus().into()),
    listed("NTASKS_PER_NODE|NTPerNode", |r| r.shape().tasks_per_node.unwrap_or(0).into()),
    listed("MIN_CPUS|%c MinCpus", |r| r.least_cpus_per_node().into()),
    listed("MIN_MEMORY|%m MinMemory", |r| Megabytes(r.job.limits.memory.on_node(1, 1, 0))),
    accounted("ReqMem", 10, |r| r.of_job(Megabytes(memory_asked(r.job)))),
    listed("TRES_ALLOC|tres-alloc tres", |r| if r.has_run() { r.resources_given() } else { r.resources_asked() }),
    accounted("AllocTRES", 10, |r| r.resources_given()),
    accounted("ReqTRES", 10, |r| r.of_job(r.resources_asked())),
    both("FEATURES|%f Feature", "Constraints", 19,
        |r| r.of_job(Value::or_null(r.shape().constraint.as_ref().map(|constraint| &constraint.text)))),
    listed("REQ_NODES|%n ReqNodes", |r| host_list(&r.shape().required_nodes).into()),
    listed("EXC_NODES|%x ExcNodes", |r| host_list(&r.shape().excluded_nodes).into()),
    both("LICENSES|%W Licenses", "Licenses", 10, |r| r.of_job(Value::or_null(show_licences(&r.shape().licences)))),
    listed("MIN_TMP_DISK|%d MinTmpDisk", |r| Megabytes(r.shape().disk_mb.unwrap_or(0))),
    listed("SOCKETS_PER_NODE|%H Sockets", |r| or_star(r.shape().sockets).into()),
    listed("CORES_PER_SOCKET|%I Cores", |r| or_star(r.shape().cores_per_socket).into()),
    listed("THREADS_PER_CORE|%J Threads", |r| or_star(r.shape().threads_per_core).into()),
    listed("S:C:T|%z SCT",
        |r| [r.shape().sockets, r.shape().cores_per_socket, r.shape().threads_per_core].map(or_star).join(":").into()),
    listed("NTASKS_PER_SOCKET|NTPerSocket", |r| r.shape().tasks_per_socket.map_or(Value::NOT_APPLICABLE, Value::from)),
    listed("TRES_PER_NODE|%b tres-per-node gres", |r| r.generic_per(GpusPer::Node)),
    listed("TRES_PER_JOB|tres-per-job", |r| r.generic_per(GpusPer::Job)),
    listed("TRES_PER_TASK|tres-per-task", |r| r.generic_per(GpusPer::Task)),
    listed("CPUS_PER_TRES|cpus-per-tres", |r| r.cpus_per_gpu()),
    listed("MEM_PER_TRES|mem-per-tres", |r| r.memory_per_gpu()),
    listed("OVER_SUBSCRIBE|%h OverSubscribe", |r| if r.job.limits.exclusive { "NO" } else { "OK" }.into()),

    listed("BATCH_FLAG|BatchFlag", |r| u32::from(r.job.script.is_some()).into()),
    listed("COMMAND|%o Command", |r| Value::or_null(r.request().command.as_ref())),
    accounted("SubmitLine", 20, |r| Value::or_null(r.step.map_or(Some(&r.request().submit_line),
        |step| step.submit_line.as_ref()))),
    both("WORK_DIR|%Z WorkDir", "WorkDir", 20, |r| r.of_job(r.request().work_dir.to_string())),
    both("STDIN|StdIn", "StdIn", 20, |r| r.path(0)),
    both("STDOUT|StdOut", "StdOut", 20, |r| r.path(1)),
    both("STDERR|StdErr", "StdErr", 20, |r| r.path(2)),

    accounted("CPUTime", 10, |r| Seconds(r.elapsed() * i64::from(r.cpus_given()))),
    accounted("CPUTimeRAW", 10, |r| Number(r.elapsed() * i64::from(r.cpus_given()))),
    accounted("TotalCPU", 10, |r| CpuMilliseconds(r.cpu_time().total_ms())),
    accounted("UserCPU", 10, |r| CpuMilliseconds(r.cpu_time().user_ms)),
    accounted("SystemCPU", 10, |r| CpuMilliseconds(r.cpu_time().system_ms)),
    accounted("AveCPU", 10, |r| r.measured(|used| Seconds((used.mean(used.all.cpu.total_ms()) / 1000) as i64))),
    accounted("MaxRSS", 10, |r| r.measured(|used| Kilobytes(used.all.rss_kb.most))),
    accounted("MaxRSSNode", 10, |r| r.measured(|used| used.node(used.all.rss_kb))),
    accounted("MaxRSSTask", 10, |r| r.measured(|used| used.all.rss_kb.rank.into())),
    accounted("AveRSS", 10, |r| r.measured(|used| Kilobytes(used.mean(used.all.rss_kb.total)))),
    accounted("MaxDiskRead", 12, |r| r.measured(|used| Bytes(used.all.read_bytes.most))),
    accounted("MaxDiskReadNode", 15, |r| r.measured(|used| used.node(used.all.read_bytes))),
    accounted("MaxDiskReadTask", 15, |r| r.measured(|used| used.all.read_bytes.rank.into())),
    accounted("AveDiskRead", 14, |r| r.measured(|used| Bytes(used.mean(used.all.read_bytes.total)))),
    accounted("MaxDiskWrite", 12, |r| r.measured(|used| Bytes(used.all.written_bytes.most))),
    accounted("MaxDiskWriteNode", 16, |r| r.measured(|used| used.node(used.all.written_bytes))),
    accounted("MaxDiskWriteTask", 16, |r| r.measured(|used| used.all.written_bytes.rank.into())),
    accounted("AveDiskWrite", 14, |r| r.measured(|used| Bytes(used.mean(used.all.written_bytes.total)))),
    accounted("TRESUsageInTot", 14, |r| r.measured(|used| used.taken_in(1))),
    accounted("TRESUsageInAve", 14, |r| r.measured(|used| used.taken_in(used.tasks()))),
    accounted("TRESUsageInMax", 14, |r| r.measured(|used| used.most_taken_in())),
    accounted("TRESUsageOutTot", 15, |r| r.measured(|used| put_out(used.all.written_bytes.total))),
    accounted("TRESUsageOutAve", 15, |r| r.measured(|used| put_out(used.mean(used.all.written_bytes.total)))),
    accounted("TRESUsageOutMax", 15, |r| r.measured(|used| put_out(used.all.written_bytes.most))),

    // The rest are about things that Muster does not have, and say what Slurm says when they are not in use.
    listed("CONTIGUOUS|%O Contiguous", |r| Number(r.job.request.shape.is_contiguous.into())),
    listed("ALLOC_SID|AllocSID", |_| Number(0)),
    listed("REBOOT|Reboot", |_| Number(0)),
    listed("REQ_SWITCH|ReqSwitch", |r| Number(r.job.request.switches.map_or(0, |limit| limit.most).into())),
    listed("WAIT4SWITCH|Wait4Switch", |r| Number(switch_wait(r.job).into())),
    both("CONTAINER|Container", "Container", 19, |r| {
        let of_step = |step: &Step| step.reports().find_map(|report| report.image.clone());
        r.step.map_or(r.job.image(), of_step).unwrap_or_default().into()
    }),
    listed("PREFER|Prefer", |r| r.job.request.shape.preference.as_ref().map_or("(null)", |wish| &wish.text).into()),
    listed("BOARDS_PER_NODE|BoardsPerNode", |_| Number(0)),
    listed("SOCKETS_PER_BOARD|SPerBoard", |_| Number(0)),
    listed("NTASKS_PER_BOARD|NTPerBoard", |_| Number(0)),
    listed("DELAY_BOOT|DelayBoot", |_| Seconds(0)),
    listed("PROFILE|Profile", |_| "NotSet".into()),
    listed("|%s SelectJobInfo", |_| Value::BLANK),
    listed("ORIGIN|Origin", |_| "NA".into()),
    listed("ORIGIN_RAW|OriginRaw", |_| "NA".into()),
    listed("ACTIVE_SIBLINGS|SiblingsActive", |_| "NA".into()),
    listed("ACTIVE_SIBLINGS_RAW|SiblingsActiveRaw", |_| "NA".into()),
    listed("VIABLE_SIBLINGS|SiblingsViable", |_| "NA".into()),
    listed("VIABLE_SIBLINGS_RAW|SiblingsViableRaw", |_| "NA".into()),
    listed("CORE_SPEC|%X CoreSpec", |_| Value::NOT_APPLICABLE),
    listed("NTASKS_PER_CORE|NTPerCore", |_| Value::NOT_APPLICABLE),
    listed("LAST_SCHED_EVAL|LastSchedEval", |_| Value::NOT_APPLICABLE),
    listed("PREEMPT_TIME|PreemptTime",
        |r| r.job.preemption_notice().map_or(Value::NOT_APPLICABLE, |notice| Time(Some(notice.given)))),
    listed("RESIZE_TIME|ResizeTime", |_| Value::NOT_APPLICABLE),
    listed("CPU_FREQ|CPUFreq", |_| Value::NOT_APPLICABLE),
    listed("TRES_PER_STEP|tres-per-step", |_| Value::NOT_APPLICABLE),
    listed("TRES_PER_SOCKET|tres-per-socket", |_| Value::NOT_APPLICABLE),
    listed("TRES_BIND|tres-bind", |_| Value::NOT_APPLICABLE),
    listed("TRES_FREQ|tres-freq", |_| Value::NOT_APPLICABLE),
     absent("ASSOC_ID|AssocID", "AssocID", 7),
     absent("CONTAINER_ID|ContainerID", "", 0),
        absent("MCSLABEL|MCSLabel", "McsLabel", 12),
    absent("BURST_BUFFER|BurstBuffer", "", 0),
        absent("BURST_BUFFER_STATE|BurstBufferState", "", 0),
    absent("CLUSTER_FEATURES|ClusterFeature", "", 0), absent("NETWORK|Network", "", 0), 
        absent("RESV_PORTS|ResvPort", "", 0),
    absent("", "BlockID", 16), absent("", "DBIndex", 10), absent("", "SLUID", 14), 
        absent("", "Flags", 19), absent("", "Layout", 9),
    absent("", "QOSRAW", 6), absent("", "WCKeyID", 10), absent("", "ReservationId", 8),
        absent("", "ReqReservation", 20), absent("", "SegmentSize", 11),
    absent("", "ConsumedEnergy", 14), absent("", "ConsumedEnergyRaw", 17), absent("", "AveCPUFreq", 10),
    absent("", "ReqCPUFreq", 10), absent("", "ReqCPUFreqMin", 13), absent("", "ReqCPUFreqMax", 13),
        absent("", "ReqCPUFreqGov", 13),
    absent("", "MinCPU", 10), absent("", "MinCPUNode", 10), absent("", "MinCPUTask", 10),
    absent("", "MaxVMSize", 10), absent("", "MaxVMSizeNode", 14), absent("", "MaxVMSizeTask", 14),
        absent("", "AveVMSize", 10),
    absent("", "MaxPages", 8), absent("", "MaxPagesNode", 12), absent("", "MaxPagesTask", 14),
        absent("", "AvePages", 10),
    absent("", "TRESUsageInMaxNode", 18), absent("", "TRESUsageInMaxTask", 18),
    absent("", "TRESUsageInMin", 14), absent("", "TRESUsageInMinNode", 18), absent("", "TRESUsageInMinTask", 18),
    absent("", "TRESUsageOutMaxNode", 19), absent("", "TRESUsageOutMaxTask", 19),
    absent("", "TRESUsageOutMin", 15), absent("", "TRESUsageOutMinNode", 19), absent("", "TRESUsageOutMinTask", 19),
];

/// How an array's waiting tasks are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrayRows {
    OnePerTask,
    Folded,
}

/// One job for each of its tasks that the names pick; or, if they are folded, one for all of those.
pub fn narrow(job: Job, names: &[JobRef], rows: ArrayRows) -> Vec<Job> {
    let Some(place) = job.array.as_ref() else {
        return vec![job];
    };
    let picked = names
        .iter()
        .filter(|name| job.is_named_by(name))
        .map(|name| name.tasks.as_ref().unwrap_or(&place.tasks));
    let tasks = picked
        .cloned()
        .reduce(|a, b| a.union(&b))
        .map_or(place.tasks.clone(), |picked| picked.intersection(&place.tasks));
    let is_remainder = place.is_remainder
        && rows == ArrayRows::Folded
        && names.iter().all(|name| name.id != place.id || name.tasks.is_none());
    let with = |tasks| Job {
        array: Some(ArrayMembership {
            id: place.id,
            tasks,
            is_remainder,
        }),
        ..job.clone()
    };
    if rows == ArrayRows::OnePerTask {
        tasks.iter().map(IndexSet::one).map(with).collect()
    } else {
        vec![with(tasks)]
    }
}
