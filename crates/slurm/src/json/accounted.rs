//! Jobs, as `sacct` gives them.

use muster_model::{Step, Tres};
use schemars::JsonSchema;
use serde::Serialize;

use super::accounted_steps::{AccountedStep, CpuTimes, canceller};
use super::accounts::AssociationName;
use super::common::{ExitCode, Number, Resource, seconds, text};
use super::jobs::{admin_comment, array_task_string, constraint, failed_node, memory, throttle};
use super::steps::Streams;
use crate::fields::jobs::{Row, priority};
use crate::file_pattern::{of_script, paths_of_script};
use crate::values::{show_licences, states};

#[derive(Serialize, JsonSchema)]
pub struct AccountedJobs {
    pub jobs: Vec<AccountedJob>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct AccountedJob {
    job_id: u32,
    name: String,
    cluster: String,
    array: JobArray,
    het: JobComponent,
    user: String,
    group: String,
    account: String,
    association: AssociationName,
    qos: String,
    qosreq: String,
    wckey: JobWckey,
    partition: String,
    reservation: JobReservation,
    comment: JobComments,
    extra: String,

    state: JobStanding,
    flags: Vec<&'static str>,
    hold: bool,
    priority: Number,
    restart_cnt: u32,
    exit_code: ExitCode,
    derived_exit_code: ExitCode,
    failed_node: String,
    kill_request_user: String,
    time: AccountedTimes,

    required: Required,
    constraints: String,
    licenses: String,
    tres: AccountedResources,
    nodes: String,
    allocation_nodes: usize,

    submit_line: String,
    working_directory: String,
    /// Blank unless it was asked for.
    pub script: String,
    #[serde(flatten)]
    streams: Streams,
    steps: Vec<AccountedStep>,

    // Muster has none of the rest.
    block: String,
    container: String,
    mcs: Mcs,
    segment_size: u32,
    used_gres: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct JobArray {
    job_id: u32,
    task_id: Number,
    task: String,
    limits: ArrayLimits,
}

#[derive(Default, Serialize, JsonSchema)]
struct ArrayLimits {
    max: ArrayMaximum,
}

#[derive(Default, Serialize, JsonSchema)]
struct ArrayMaximum {
    running: RunningTasks,
}

#[derive(Default, Serialize, JsonSchema)]
struct RunningTasks {
    tasks: u32,
}

#[derive(Default, Serialize, JsonSchema)]
struct JobComponent {
    job_id: u32,
    job_offset: Number,
}

#[derive(Default, Serialize, JsonSchema)]
struct JobWckey {
    wckey: String,
    flags: Vec<&'static str>,
}

#[derive(Default, Serialize, JsonSchema)]
struct JobReservation {
    id: u32,
    name: String,
    requested: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct JobComments {
    job: String,
    system: String,
    administrator: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct JobStanding {
    current: Vec<&'static str>,
    reason: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct AccountedTimes {
    submission: i64,
    eligible: i64,
    start: i64,
    end: i64,
    elapsed: i64,
    suspended: i64,
    planned: Number,
    limit: Number,
    #[serde(flatten)]
    cpu: CpuTimes,
}

#[derive(Default, Serialize, JsonSchema)]
struct Required {
    #[serde(rename = "CPUs")]
    cpus: u32,
    memory_per_cpu: Number,
    memory_per_node: Number,
}

#[derive(Default, Serialize, JsonSchema)]
struct AccountedResources {
    allocated: Vec<Resource>,
    requested: Vec<Resource>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Mcs {
    label: String,
}

impl AccountedJob {
    pub fn new(row: &Row, steps: &[Step]) -> Self {
        let job = row.job;
        let request = &job.request;
        let [memory_per_cpu, memory_per_node] = memory(job);
        Self {
            job_id: job.id.0,
            name: request.name.clone(),
            cluster: row.cluster.into(),
            array: JobArray {
                job_id: job.array.as_ref().map_or(0, |array| array.id.0),
                task_id: Number::or_unset(job.array_task()),
                task: array_task_string(job),
                limits: ArrayLimits {
                    max: ArrayMaximum {
                        running: RunningTasks { tasks: throttle(job) },
                    },
                },
            },
            het: JobComponent {
                job_id: job.component.map_or(0, |component| component.leader.0),
                job_offset: Number::or_unset(job.component.map(|component| component.offset)),
            },
            user: job.owner.user.clone(),
            group: job.owner.group.clone(),
            account: text(&request.account),
            association: AssociationName::new(row.cluster, &text(&request.account), &job.owner.user, ""),
            qos: request.qos().into(),
            qosreq: text(&request.qos),
            wckey: JobWckey {
                wckey: text(&request.wckey),
                flags: Vec::from_iter(request.has_default_wckey.then_some("ASSIGNED_DEFAULT")),
            },
            partition: job.limits.partition.to_string(),
            reservation: JobReservation {
                id: 0,
                name: text(&job.reservation().cloned()),
                requested: text(&request.reservation),
            },
            comment: JobComments {
                job: text(&request.comment),
                system: text(&job.failure),
                administrator: admin_comment(job),
            },
            extra: text(&request.extra),

            state: JobStanding {
                current: vec![states::names(job.state()).0],
                reason: row.reason().into(),
            },
            flags: Vec::from_iter(job.run.as_ref().map(|_| "START_RECEIVED")),
            hold: job.hold.is_some(),
            priority: Number::of(priority(job)),
            restart_cnt: job.attempt,
            exit_code: job.exit.into(),
            derived_exit_code: job.worst_step_exit.into(),
            failed_node: failed_node(job),
            kill_request_user: canceller(job.stopped()),
            time: AccountedTimes {
                submission: job.submitted.seconds(),
                eligible: seconds(row.eligible()),
                start: seconds(row.start()),
                end: seconds(row.end()),
                elapsed: row.elapsed(),
                suspended: job.run.as_ref().map_or(0, |run| run.suspended_ms / 1000),
                planned: Number::of(row.waited()),
                limit: Number::minutes(job.limits.time_limit),
                cpu: job.cpu_time.into(),
            },

            required: Required {
                cpus: request.shape.least_cpus(),
                memory_per_cpu,
                memory_per_node,
            },
            constraints: constraint(job),
            licenses: show_licences(&request.shape.licences).unwrap_or_default(),
            tres: resources(row),
            nodes: if job.run.is_some() {
                row.node_list()
            } else {
                "None assigned".into()
            },
            allocation_nodes: job.allocations().len(),

            submit_line: request.submit_line.clone(),
            working_directory: request.work_dir.to_string(),
            streams: job.script.as_ref().map(|_| streams(row)).unwrap_or_default(),
            steps: steps.iter().map(|step| AccountedStep::new(row, step)).collect(),
            ..Self::default()
        }
    }
}

fn resources(Row { job, .. }: &Row) -> AccountedResources {
    let shape = &job.request.shape;
    let memory = (Tres::MemoryMb, crate::fields::jobs::memory_asked(job));
    let billing = (Tres::Billing, job.limits.billing.unwrap_or(shape.least_cpus()).into());
    let others = shape
        .least_resources(job.limits.memory)
        .filter(|(tres, _)| *tres != Tres::MemoryMb);
    let is_shown = |(tres, _): &(Tres, u64)| job.limits.shows_gpu_types || !matches!(tres, Tres::Gpus(Some(_)));
    AccountedResources {
        allocated: Resource::sum(job.holdings().filter(|_| job.run.is_some()).filter(is_shown)),
        requested: Resource::sum(others.chain([memory, billing]).filter(is_shown)),
    }
}

fn streams(Row { job, .. }: &Row) -> Streams {
    let [stdin, stdout, stderr] = of_script(job).map(|pattern| pattern.unwrap_or_default().to_string());
    let [stdin_expanded, stdout_expanded, stderr_expanded] = paths_of_script(job);
    Streams {
        stdin,
        stdout,
        stderr,
        stdin_expanded,
        stdout_expanded,
        stderr_expanded,
    }
}
