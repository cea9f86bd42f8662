//! Running steps, as `squeue --steps` and `scontrol` give them.

use muster_model::{Step, TimeLimit};
use schemars::JsonSchema;
use serde::Serialize;

use super::Warning;
use super::common::{Number, shown, text};
use crate::fields::jobs::Row;
use crate::values::{dates, states};

/// What Slurm has for the array task of a job that is in no array.
const NO_TASK: u32 = u32::MAX - 1;

#[derive(Serialize, JsonSchema)]
pub struct Steps {
    steps: Vec<StepInfo>,
    last_update: Number,
}

impl Steps {
    pub fn new(rows: &[Row]) -> Self {
        Self {
            steps: rows
                .iter()
                .filter_map(|row| Some(StepInfo::new(row, row.step?)))
                .collect(),
            last_update: Number::time(dates::now()),
        }
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let has_placeholder = self.steps.iter().any(|step| step.array.task_id == NO_TASK);
        Vec::from_iter(has_placeholder.then(|| format!("an array.task_id of {NO_TASK} stands for none").into()))
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct StepInfo {
    id: String,
    name: String,
    cluster: String,
    array: StepArray,
    user: String,
    partition: String,
    state: Vec<&'static str>,
    nodes: String,
    number_cpus: u32,
    number_tasks: u32,
    tres: StepInfoResources,
    time: StepInfoTimes,
    submit_line: String,

    // Muster has none of the rest.
    container: String,
    container_id: String,
    cpu: StepInfoCpu,
    network: String,
    reserved_ports: String,
    srun: Launcher,
    task: TaskLayout,
    #[serde(flatten)]
    streams: Streams,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepArray {
    job_id: u32,
    task_id: u32,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepInfoResources {
    allocation: String,
    per: ResourcesPer,
    binding: String,
    frequency: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct ResourcesPer {
    cpu: String,
    memory: String,
    step: String,
    node: String,
    socket: String,
    task: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepInfoTimes {
    running: Number,
    start: Number,
    limit: Number,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepInfoCpu {
    frequency: Frequency,
}

#[derive(Default, Serialize, JsonSchema)]
struct Frequency {
    min: Number,
    max: Number,
    governor: Number,
}

#[derive(Default, Serialize, JsonSchema)]
struct Launcher {
    host: String,
    pid: u32,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct TaskLayout {
    distribution: &'static str,
}

impl Default for TaskLayout {
    fn default() -> Self {
        Self {
            distribution: "Unknown",
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Streams {
    pub stdin: String,
    pub stdout: String,
    pub stderr: String,
    pub stdin_expanded: String,
    pub stdout_expanded: String,
    pub stderr_expanded: String,
}

impl StepInfo {
    fn new(row: &Row, step: &Step) -> Self {
        let job = row.job;
        Self {
            id: format!("{}.{}", job.id, step.id),
            name: step.name.clone(),
            cluster: row.cluster.into(),
            array: StepArray {
                job_id: job.array.as_ref().map_or(0, |array| array.id.0),
                task_id: job.array_task().unwrap_or(NO_TASK),
            },
            user: job.owner.user.clone(),
            partition: job.limits.partition.to_string(),
            state: vec![states::names(step.state()).0],
            nodes: row.node_list(),
            number_cpus: step.cpus(),
            number_tasks: step.tasks(),
            tres: StepInfoResources {
                allocation: shown(row.resources_given()),
                ..StepInfoResources::default()
            },
            time: StepInfoTimes {
                running: Number::of(row.elapsed()),
                start: Number::time(step.started),
                limit: Number::minutes(step.time_limit.unwrap_or(TimeLimit::Unlimited)),
            },
            submit_line: text(&step.submit_line),
            ..Self::default()
        }
    }
}
