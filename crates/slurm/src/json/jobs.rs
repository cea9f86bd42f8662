//! Jobs, as `squeue` and `scontrol` give them.

use std::collections::HashMap;

use muster_model::{ClusterView, GpusPer, Hardware, IndexSet, Job, MailType, Memory, StopReason, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::accounts::association_id;
use super::common::{ExitCode, Number, hosts, shown, text};
use super::job_resources::JobResources;
use crate::fields::jobs::{Row, gpus_given, priority};
use crate::file_pattern::paths_of_script;
use crate::values::dependency::{self, Detail};
use crate::values::{dates, ids, name_of, show_licences, states};

pub const MAIL_TYPES: [(&str, MailType); 9] = [
    ("BEGIN", MailType::Begin),
    ("END", MailType::End),
    ("FAIL", MailType::Fail),
    ("REQUEUE", MailType::Requeue),
    ("TIME=100%", MailType::TimeUsed(100)),
    ("TIME=90%", MailType::TimeUsed(90)),
    ("TIME=80%", MailType::TimeUsed(80)),
    ("TIME=50%", MailType::TimeUsed(50)),
    ("INVALID_DEPENDENCY", MailType::HopelessDependency),
];
const NO_THREAD_SPEC: u32 = 32766;

#[derive(Serialize, JsonSchema)]
pub struct Jobs {
    jobs: Vec<JobInfo>,
    last_backfill: Number,
    last_update: Number,
}

impl Jobs {
    pub fn new(jobs: &[Job], cluster: &ClusterView) -> Self {
        let now = dates::now();
        let hardware = HashMap::from_iter(
            cluster
                .nodes
                .iter()
                .map(|node| (node.record.name.as_str(), node.hardware)),
        );
        let row = |job| Row {
            job,
            step: None,
            now,
            cluster: &cluster.name,
            accounting: false,
        };
        Self {
            jobs: jobs.iter().map(|job| JobInfo::new(&row(job), &hardware)).collect(),
            last_backfill: Number::zero(),
            last_update: Number::time(now),
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct JobInfo {
    job_id: u32,
    step_id: WholeJob,
    name: String,
    cluster: String,
    array_job_id: Number,
    array_task_id: Number,
    array_task_string: String,
    array_max_tasks: Number,
    het_job_id: Number,
    het_job_offset: Number,
    het_job_id_set: String,

    user_id: u32,
    user_name: String,
    group_id: u32,
    group_name: String,
    account: String,
    association_id: u32,
    qos: String,
    wckey: String,
    partition: String,
    resv_name: String,
    container: String,
    contiguous: bool,
    prefer: String,
    required_switches: u32,
    maximum_switch_wait_time: u32,
    allocating_node: String,
    comment: String,
    admin_comment: String,
    system_comment: String,
    extra: String,
    mail_type: Vec<&'static str>,
    mail_user: String,

    job_state: Vec<&'static str>,
    state_reason: String,
    flags: Vec<&'static str>,
    hold: bool,
    dependency: String,
    priority: Number,
    nice: i32,
    requeue: bool,
    restart_cnt: u32,
    exit_code: ExitCode,
    derived_exit_code: ExitCode,
    failed_node: String,

    #[serde(flatten)]
    times: JobTimes,
    #[serde(flatten)]
    asked: JobAsked,

    nodes: String,
    scheduled_nodes: String,
    batch_host: String,
    job_resources: Option<JobResources>,
    gres_detail: Vec<String>,
    licenses_allocated: String,
    tres_alloc_str: String,
    billable_tres: Number<f64>,

    batch_flag: bool,
    command: String,
    submit_line: String,
    current_working_directory: String,
    standard_input: String,
    standard_output: String,
    standard_error: String,
    stdin_expanded: String,
    stdout_expanded: String,
    stderr_expanded: String,

    // Muster has none of the rest.
    batch_features: String,
    burst_buffer: String,
    burst_buffer_state: String,
    cluster_features: String,
    container_id: String,
    core_spec: u32,
    thread_spec: u32,
    cpu_frequency_minimum: Number,
    cpu_frequency_maximum: Number,
    cpu_frequency_governor: Number,
    cron: String,
    federation_origin: String,
    federation_siblings_active: String,
    federation_siblings_viable: String,
    mcs_label: String,
    network: String,
    power: JobPower,
    priority_by_partition: Vec<String>,
    profile: [&'static str; 1],
    reboot: bool,
    segment_size: u32,
    selinux_context: String,
    sockets_per_board: u32,
    state_description: String,
    tres_bind: String,
    tres_freq: String,
    tres_per_socket: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct WholeJob {
    sluid: String,
    job_id: Number,
    step_het_component: Number,
    step_id: &'static str,
}

#[derive(Default, Serialize, JsonSchema)]
struct JobPower {
    flags: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct JobTimes {
    submit_time: Number,
    eligible_time: Number,
    accrue_time: Number,
    start_time: Number,
    end_time: Number,
    deadline: Number,
    time_limit: Number,
    time_minimum: Number,
    suspend_time: Number,
    pre_sus_time: Number,
    preempt_time: Number,
    preemptable_time: Number,
    resize_time: Number,
    delay_boot: Number,
    last_sched_evaluation: Number,
}

#[derive(Default, Serialize, JsonSchema)]
struct JobAsked {
    node_count: Number,
    max_nodes: Number,
    job_size_str: Vec<String>,
    cpus: Number,
    max_cpus: Number,
    tasks: Number,
    cpus_per_task: Number,
    tasks_per_node: Number,
    tasks_per_socket: Number,
    tasks_per_core: Number,
    tasks_per_board: Number,
    tasks_per_tres: Number,
    sockets_per_node: Number,
    cores_per_socket: Number,
    threads_per_core: Number,
    minimum_cpus_per_node: Number,
    minimum_tmp_disk_per_node: Number,
    memory_per_cpu: Number,
    memory_per_node: Number,
    memory_per_tres: String,
    cpus_per_tres: String,
    tres_per_job: String,
    tres_per_node: String,
    tres_per_task: String,
    tres_req_str: String,
    features: String,
    licenses: String,
    required_nodes: String,
    excluded_nodes: String,
    shared: Vec<&'static str>,
}

impl JobInfo {
    fn new(row: &Row, hardware: &HashMap<&str, Hardware>) -> Self {
        let job = row.job;
        let request = &job.request;
        let [input, output, error] = paths_of_script(job);
        let nodes = row.node_list();
        let has_run = job.run.is_some();
        let mail = request.mail.as_ref();
        let component_ids = job
            .component
            .map(|component| IndexSet::from_iter(component.ids().map(|id| id.0)).to_string());
        Self {
            job_id: job.id.0,
            step_id: WholeJob {
                job_id: Number::of(job.id.0),
                step_id: "entire",
                ..WholeJob::default()
            },
            name: request.name.clone(),
            cluster: row.cluster.into(),
            array_job_id: Number::of(job.array.as_ref().map_or(0, |array| array.id.0)),
            array_task_id: Number::or_unset(job.array_task()),
            array_task_string: array_task_string(job),
            array_max_tasks: Number::of(throttle(job)),
            het_job_id: Number::of(job.component.map_or(0, |component| component.leader.0)),
            het_job_offset: Number::of(job.component.map_or(0, |component| component.offset)),
            het_job_id_set: component_ids.unwrap_or_default(),

            user_id: job.owner.uid,
            user_name: job.owner.user.clone(),
            group_id: job.owner.gid,
            group_name: job.owner.group.clone(),
            account: text(&request.account),
            association_id: association_id(&text(&request.account), &job.owner.user, ""),
            qos: request.qos().into(),
            wckey: text(&request.wckey),
            partition: job.limits.partition.to_string(),
            resv_name: text(&job.reservation().cloned()),
            container: job.image().unwrap_or_default(),
            contiguous: request.shape.is_contiguous,
            prefer: request
                .shape
                .preference
                .as_ref()
                .map(|wish| wish.text.clone())
                .unwrap_or_default(),
            required_switches: request.switches.map_or(0, |limit| limit.most),
            maximum_switch_wait_time: crate::fields::jobs::switch_wait(job),
            allocating_node: job.owner.host.clone(),
            comment: text(&request.comment),
            admin_comment: admin_comment(job),
            system_comment: text(&job.failure),
            extra: text(&request.extra),
            mail_type: mail.map_or(Vec::new(), |mail| {
                let names = mail.when.iter().map(|when| name_of(when, &MAIL_TYPES));
                names.chain(mail.each_task.then_some("ARRAY_TASKS")).collect()
            }),
            mail_user: mail
                .and_then(|mail| mail.to.as_ref())
                .unwrap_or(&job.owner.user)
                .clone(),

            job_state: vec![states::names(job.state()).0],
            state_reason: row.reason().into(),
            flags: flags(job),
            hold: job.hold.is_some(),
            dependency: job
                .dependency
                .as_ref()
                .map(|left| dependency::show(left, Detail::WithVerdicts))
                .unwrap_or_default(),
            priority: Number::of(priority(job)),
            nice: request.nice,
            requeue: request.requeue,
            restart_cnt: job.attempt,
            exit_code: job.exit.into(),
            derived_exit_code: job.worst_step_exit.into(),
            failed_node: failed_node(job),

            times: JobTimes::new(row),
            asked: JobAsked::new(row),

            job_resources: JobResources::of(job, &nodes, |node| hardware.get(node).copied().unwrap_or_default()),
            nodes,
            scheduled_nodes: job
                .estimate
                .as_ref()
                .map(|estimate| estimate.nodes.clone())
                .unwrap_or_default(),
            batch_host: job.nodes().next().unwrap_or_default().into(),
            gres_detail: job
                .allocations()
                .iter()
                .map(gpus_given)
                .filter(|gpus| !gpus.is_empty() && !job.has_ended())
                .collect(),
            licenses_allocated: show_licences(&request.shape.licences)
                .filter(|_| has_run)
                .unwrap_or_default(),
            tres_alloc_str: shown(row.resources_given()),
            billable_tres: Number::or_unset(has_run.then(|| job.billing())),

            batch_flag: job.script.is_some(),
            command: text(&request.command),
            submit_line: request.submit_line.clone(),
            current_working_directory: request.work_dir.to_string(),
            standard_input: input.clone(),
            standard_output: output.clone(),
            standard_error: error.clone(),
            stdin_expanded: input,
            stdout_expanded: output,
            stderr_expanded: error,

            thread_spec: NO_THREAD_SPEC,
            profile: ["NOT_SET"],
            ..Self::default()
        }
    }
}

impl JobTimes {
    fn new(row: &Row) -> Self {
        let job = row.job;
        let suspended = job.run.as_ref().and_then(|run| run.suspended_since);
        let is_preempted = matches!(job.stopped(), Some(StopReason::Preempted { .. }));
        Self {
            submit_time: Number::time(job.submitted),
            eligible_time: Number::time(row.eligible()),
            accrue_time: Number::time(row.eligible().and(job.accrues_from())),
            start_time: Number::time(row.start()),
            end_time: Number::time(row.end()),
            deadline: Number::time(job.request.deadline),
            time_limit: Number::minutes(job.limits.time_limit),
            time_minimum: job.request.least_time.map_or(Number::zero(), Number::minutes),
            suspend_time: Number::time(suspended),
            pre_sus_time: Number::of(suspended.map_or(0, |_| row.elapsed())),
            preempt_time: Number::time(
                job.preemption_notice()
                    .map(|notice| notice.given)
                    .or(job.ended.filter(|_| is_preempted)),
            ),
            preemptable_time: Number::time(job.preemptible_from()),
            resize_time: Number::time(None::<Timestamp>),
            delay_boot: Number::zero(),
            last_sched_evaluation: Number::time(job.started()),
        }
    }
}

impl JobAsked {
    fn new(row: &Row) -> Self {
        let shape = &row.job.request.shape;
        let [memory_per_cpu, memory_per_node] = memory(row.job);
        Self {
            node_count: Number::of(row.nodes()),
            max_nodes: Number::of(
                shape
                    .nodes
                    .filter(|_| row.job.is_pending())
                    .map_or(0, |nodes| nodes.max),
            ),
            job_size_str: shape.node_counts.iter().map(u32::to_string).collect(),
            cpus: Number::of(row.cpus()),
            max_cpus: Number::zero(),
            tasks: Number::of(row.tasks()),
            cpus_per_task: Number::of(shape.task_cpus()),
            tasks_per_node: Number::of(shape.tasks_per_node.unwrap_or(0)),
            tasks_per_socket: Number::or_infinite(shape.tasks_per_socket),
            tasks_per_core: Number::infinite(),
            tasks_per_board: Number::zero(),
            tasks_per_tres: Number::zero(),
            sockets_per_node: Number::or_unset(shape.sockets),
            cores_per_socket: Number::or_unset(shape.cores_per_socket),
            threads_per_core: Number::or_unset(shape.threads_per_core),
            minimum_cpus_per_node: Number::of(row.least_cpus_per_node()),
            minimum_tmp_disk_per_node: Number::amount(shape.disk_mb.unwrap_or(0)),
            memory_per_cpu,
            memory_per_node,
            memory_per_tres: shown(row.memory_per_gpu()),
            cpus_per_tres: shown(row.cpus_per_gpu()),
            tres_per_job: shown(row.generic_per(GpusPer::Job)),
            tres_per_node: shown(row.generic_per(GpusPer::Node)),
            tres_per_task: shown(row.generic_per(GpusPer::Task)),
            tres_req_str: shown(row.resources_asked()),
            features: constraint(row.job),
            licenses: show_licences(&shape.licences).unwrap_or_default(),
            required_nodes: hosts(&shape.required_nodes),
            excluded_nodes: hosts(&shape.excluded_nodes),
            shared: Vec::from_iter(
                shape
                    .exclusive
                    .map(|is_exclusive| if is_exclusive { "none" } else { "oversubscribe" }),
            ),
        }
    }
}

fn flags(job: &Job) -> Vec<&'static str> {
    let request = &job.request;
    let flags = [
        ("KILL_INVALID_DEPENDENCY", request.cancel_if_hopeless),
        ("EXACT_TASK_COUNT_REQUESTED", request.shape.tasks.is_some()),
        ("EXACT_CPU_COUNT_REQUESTED", request.shape.cpus_per_task.is_some()),
        ("EXACT_MEMORY_REQUESTED", request.shape.memory.is_some()),
        ("JOB_WAS_RUNNING", job.run.is_some()),
        ("CRON_JOB", request.recurrence.is_some()),
        (
            "USING_DEFAULT_WCKEY",
            request.has_default_wckey || request.wckey.is_none(),
        ),
        ("DEPENDENT", job.dependency.is_some()),
    ];
    flags
        .into_iter()
        .filter_map(|(name, is_set)| is_set.then_some(name))
        .collect()
}

/// For each CPU, and for each node.
pub(super) fn memory(job: &Job) -> [Number; 2] {
    match job.limits.memory {
        Memory::PerCpu(mb) => [Number::amount(mb), Number::default()],
        Memory::PerNode(mb) => [Number::default(), Number::amount(mb)],
        Memory::WholeNode => [Number::default(), Number::zero()],
        Memory::PerGpu(_) => Default::default(),
    }
}

pub(super) fn array_task_string(job: &Job) -> String {
    ids::show_tasks(job)
        .filter(|_| job.array_task().is_none())
        .unwrap_or_default()
}

pub(super) fn throttle(job: &Job) -> u32 {
    job.request.array.as_ref().and_then(|array| array.throttle).unwrap_or(0)
}

pub(super) fn admin_comment(job: &Job) -> String {
    job.request
        .filter_notes
        .as_ref()
        .map(|notes| text(&notes.admin_comment))
        .unwrap_or_default()
}

pub(super) fn constraint(job: &Job) -> String {
    job.request
        .shape
        .constraint
        .as_ref()
        .map(|constraint| constraint.text.clone())
        .unwrap_or_default()
}

pub(super) fn failed_node(job: &Job) -> String {
    match job.stopped() {
        Some(StopReason::NodeFailure { node }) => node.clone(),
        _ => String::new(),
    }
}
