//! Steps, as `sacct` gives them.

use muster_model::{CpuTime, GpuUsage, Sample, Step, StepNode, StopReason, TaskTotal, TimeLimit, Tres};
use schemars::JsonSchema;
use serde::Serialize;

use super::common::{ExitCode, Number, Resource};
use super::steps::{Streams, TaskLayout};
use crate::fields::jobs::Row;
use crate::values::{states, user_name};

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct AccountedStep {
    step: StepName,
    state: Vec<&'static str>,
    exit_code: ExitCode,
    kill_request_user: String,
    nodes: StepNodes,
    tasks: StepTasks,
    time: StepTimes,
    tres: StepResources,
    /// Muster's own member, which Slurm does not have.
    usage_by_node: Vec<NodeUsage>,

    // Muster has none of the rest.
    pid: String,
    #[serde(rename = "CPU")]
    cpu: StepCpu,
    statistics: StepStatistics,
    task: TaskLayout,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepName {
    id: String,
    name: String,
    #[serde(flatten)]
    streams: Streams,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepNodes {
    count: usize,
    range: String,
    list: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepTasks {
    count: u32,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepTimes {
    elapsed: i64,
    start: Number,
    end: Number,
    limit: Number,
    suspended: i64,
    #[serde(flatten)]
    cpu: CpuTimes,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct CpuTimes {
    user: Duration,
    system: Duration,
    total: Duration,
}

#[derive(Default, Serialize, JsonSchema)]
struct Duration {
    seconds: u64,
    microseconds: u64,
}

impl From<CpuTime> for CpuTimes {
    fn from(cpu: CpuTime) -> Self {
        let duration = |ms: u64| Duration {
            seconds: ms / 1000,
            microseconds: ms % 1000 * 1000,
        };
        Self {
            user: duration(cpu.user_ms),
            system: duration(cpu.system_ms),
            total: duration(cpu.total_ms()),
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct StepResources {
    allocated: Vec<Resource>,
    /// Slurm's word for what the tasks took in.
    requested: Measures,
    /// And for what they put out.
    consumed: Measures,
}

#[derive(Default, Serialize, JsonSchema)]
struct Measures {
    max: Vec<Extreme>,
    /// Muster knows the least only of a step with one task.
    min: Vec<Extreme>,
    average: Vec<Resource>,
    total: Vec<Resource>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Extreme {
    #[serde(flatten)]
    amount: Resource,
    task: u32,
    node: String,
}

impl Measures {
    /// Each measure has its name, and the factor to Slurm's unit.
    fn new(step: &Step, measures: &[(&str, TaskTotal, u64)]) -> Self {
        let mut all = Self::default();
        for &(name, tally, factor) in measures.iter().filter(|_| step.reports().next().is_some()) {
            let amount = |amount: u64| Resource::named(name, amount.saturating_mul(factor));
            let part = step.parts.iter().find(|part| part.ranks.contains(&tally.rank));
            let node = part.map(|part| part.node.to_string()).unwrap_or_default();
            all.max.push(Extreme {
                amount: amount(tally.most),
                task: tally.rank,
                node,
            });
            all.average.push(amount(tally.total / u64::from(step.tasks().max(1))));
            all.total.push(amount(tally.total));
        }
        if step.tasks() == 1 {
            all.min.clone_from(&all.max);
        }
        all
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct StepCpu {
    requested_frequency: FrequencyRange,
    governor: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct FrequencyRange {
    min: Number,
    max: Number,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepStatistics {
    #[serde(rename = "CPU")]
    cpu: ActualFrequency,
    energy: StepEnergy,
}

#[derive(Default, Serialize, JsonSchema)]
struct ActualFrequency {
    actual_frequency: u64,
}

#[derive(Default, Serialize, JsonSchema)]
struct StepEnergy {
    consumed: Number,
}

#[derive(Serialize, JsonSchema)]
struct NodeUsage {
    node: String,
    cpu_ms: u64,
    max_rss_kb: u64,
    cgroup_peak_kb: Option<u64>,
    oom_kills: u64,
    read_bytes: u64,
    written_bytes: u64,
    reads: u64,
    writes: u64,
    gpus: Vec<GpuWork>,
    samples: Vec<UsageSample>,
}

#[derive(Serialize, JsonSchema)]
struct GpuWork {
    number: u32,
    watched_ms: u64,
    busy_ms: u64,
    peak_memory_mb: u64,
}

#[derive(Serialize, JsonSchema)]
struct UsageSample {
    ms: u64,
    cpu_ms: u64,
    rss_kb: u64,
    read_bytes: u64,
    written_bytes: u64,
    reads: u64,
    writes: u64,
    gpu_busy_ms: u64,
    gpu_memory_mb: u64,
}

impl NodeUsage {
    fn of(part: &StepNode) -> Option<Self> {
        let report = part.report.as_deref()?;
        let usage = report.usage;
        let gpu = |gpu: &GpuUsage| GpuWork {
            number: gpu.number,
            watched_ms: gpu.watched_ms,
            busy_ms: gpu.busy_ms,
            peak_memory_mb: gpu.peak_memory_mb,
        };
        let sample = |at: &Sample| UsageSample {
            ms: at.ms,
            cpu_ms: at.cpu_ms,
            rss_kb: at.rss_kb,
            read_bytes: at.read_bytes,
            written_bytes: at.written_bytes,
            reads: at.reads,
            writes: at.writes,
            gpu_busy_ms: at.gpu_busy_ms,
            gpu_memory_mb: at.gpu_memory_mb,
        };
        Some(Self {
            node: part.node.to_string(),
            cpu_ms: usage.cpu.total_ms(),
            max_rss_kb: usage.rss_kb.most,
            cgroup_peak_kb: report.cgroup_peak_kb,
            oom_kills: report.oom_kills,
            read_bytes: usage.read_bytes.total,
            written_bytes: usage.written_bytes.total,
            reads: usage.reads,
            writes: usage.writes,
            gpus: report.gpus.iter().map(gpu).collect(),
            samples: report.series.samples().iter().map(sample).collect(),
        })
    }
}

pub(super) fn canceller(stop: Option<&StopReason>) -> String {
    match stop {
        Some(StopReason::Cancelled { by }) => user_name(*by),
        _ => String::new(),
    }
}

impl AccountedStep {
    pub(super) fn new(job: &Row, step: &Step) -> Self {
        let row = Row {
            step: Some(step),
            ..*job
        };
        let usage = step.usage();
        let allocated = [
            (Tres::Cpus, step.cpus().into()),
            (Tres::MemoryMb, step.memory_mb()),
            (Tres::Nodes, step.parts.len() as u64),
            (Tres::Gpus(None), step.gpus().into()),
        ];
        let taken_in = [
            ("cpu", usage.task_cpu_ms, 1),
            ("mem", usage.rss_kb, 1024),
            ("fs/disk", usage.read_bytes, 1),
        ];
        Self {
            step: StepName {
                id: format!("{}.{}", row.job.id, step.id),
                name: step.name.clone(),
                streams: Streams::default(),
            },
            state: vec![states::names(step.state()).0],
            exit_code: step.exit().into(),
            kill_request_user: canceller(step.stopped()),
            nodes: StepNodes {
                count: step.parts.len(),
                range: row.node_list(),
                list: step.nodes().map(Into::into).collect(),
            },
            tasks: StepTasks { count: step.tasks() },
            time: StepTimes {
                elapsed: row.elapsed(),
                start: Number::time(step.started),
                end: Number::time(step.ended),
                limit: Number::minutes(step.time_limit.unwrap_or(TimeLimit::Unlimited)),
                suspended: 0,
                cpu: usage.cpu.into(),
            },
            tres: StepResources {
                allocated: Resource::sum(allocated),
                requested: Measures::new(step, &taken_in),
                consumed: Measures::new(step, &[("fs/disk", usage.written_bytes, 1)]),
            },
            usage_by_node: step.parts.iter().filter_map(NodeUsage::of).collect(),
            ..Self::default()
        }
    }
}
