//! A Slurm cluster's jobs and steps. Slurm gives only totals, so nodes get even shares, and a step's first node gets
//! all of its use.

use std::sync::Arc;

use muster_model::{
    Accrual, ArrayMembership, Attempt, ConditionState, CpuTime, EffectiveLimits, Estimate, Exit, GpuRequest, Gpus,
    GpusPer, Hold, IdempotencyKey, Identity, IndexSet, Job, JobId, JobRequest, JobSettings, Memory, NodeAllocation,
    NodeCount, Outcome, Phase, Run, Shape, Step, StepId, StepNode, StepReport, StopReason, TaskTotal, TimeLimit, Usage,
    spread,
};

use super::Fields;
use crate::values::{dependency, ids, indexes, node_count, optional, time_limit};

pub const SACCT_FIELDS: &str = "JobID,JobIDRaw,JobName,User,UID,GID,Group,Account,QOS,Partition,State,ExitCode,Submit,Start,\
    End,Timelimit,Eligible,WCKey,NodeList,NTasks,ReqTRES,AllocTRES,UserCPU,SystemCPU,TRESUsageInTot,TRESUsageInMax,TRESUsageInMaxTask,\
    TRESUsageOutTot,WorkDir,SubmitLine";
const RESOURCES: &str = "AllocTRES TRES ReqTRES";

/// `[days-][hours:]minutes:seconds[.fraction]`.
fn milliseconds(text: Option<&str>) -> u64 {
    let text = text.unwrap_or_default();
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let number = |part: &str| part.parse::<f64>().unwrap_or(0.0);
    ((number(days) * 86_400.0 + clock.split(':').fold(0.0, |sum, part| sum * 60.0 + number(part))) * 1000.0) as u64
}

fn count(fields: &Fields, resource: &str) -> u32 {
    fields.amount(RESOURCES, resource).min(1 << 24) as u32
}

fn state(fields: &Fields) -> &str {
    fields.get("JobState State").unwrap_or_default()
}

fn exit(fields: &Fields) -> Exit {
    let (code, signal) = fields
        .get("ExitCode")
        .and_then(|both| both.split_once(':'))
        .unwrap_or_default();
    match (code.parse().unwrap_or(0), signal.parse().unwrap_or(0)) {
        _ if state(fields) == "OUT_OF_MEMORY" => Exit::OutOfMemory,
        (0, 0) if state(fields) == "FAILED" => Exit::Code(1),
        (code, 0) => Exit::Code(code),
        (_, signal) => Exit::Signal(signal),
    }
}

fn phase(fields: &Fields, uid: u32) -> Phase {
    let (state, by) = state(fields).split_once(" by ").unwrap_or((state(fields), ""));
    Phase::Ended(Outcome::Stopped(match state {
        "PENDING" | "REQUEUE_HOLD" => return Phase::Pending,
        "COMPLETED" | "FAILED" | "OUT_OF_MEMORY" => return Phase::Ended(Outcome::Finished),
        "CANCELLED" => StopReason::Cancelled {
            by: by.parse().unwrap_or(uid),
        },
        "TIMEOUT" => StopReason::TimeLimit,
        "NODE_FAIL" | "BOOT_FAIL" => StopReason::NodeFailure { node: String::new() },
        "PREEMPTED" => StopReason::Preempted {
            by: JobId(0),
            requeues: false,
        },
        "REQUEUED" => StopReason::Requeued { by: uid, hold: false },
        "DEADLINE" => StopReason::Deadline,
        _ => return Phase::Running,
    }))
}

/// None unless all of a job's GPUs are of one type.
fn gpu_kind(fields: &Fields) -> Option<String> {
    let mut typed = fields
        .get(RESOURCES)?
        .split(',')
        .filter_map(|item| item.strip_prefix("gres/gpu:")?.split_once('='));
    typed
        .find(|(_, typed)| typed.parse() == Ok(count(fields, "gres/gpu")))
        .map(|(kind, _)| kind.into())
}

fn allocations(fields: &Fields) -> Vec<NodeAllocation> {
    let nodes = fields.hosts("NodeList");
    let even = |resource| {
        spread(count(fields, resource), &vec![u32::MAX; nodes.len()])
            .into_iter()
            .map(IndexSet::below)
    };
    let memory_mb = (fields.amount(RESOURCES, "mem") >> 20) / nodes.len().max(1) as u64;
    let all = nodes.iter().cloned().zip(even("cpu").zip(even("gres/gpu")));
    all.map(|(node, (cpus, gpus))| NodeAllocation {
        gpus_by_kind: gpu_kind(fields).map(|kind| (kind, gpus.clone())).into_iter().collect(),
        node: node.into(),
        cpus,
        gpus,
        memory_mb,
        ..NodeAllocation::default()
    })
    .collect()
}

fn shape(fields: &Fields) -> Shape {
    let nodes = fields.get("NumNodes").and_then(|text| node_count(text).ok());
    let nodes = nodes.unwrap_or(NodeCount::exactly(count(fields, "node").max(1)));
    let seats = |item: &str| {
        item.strip_prefix("license/")?
            .split_once('=')
            .and_then(|(name, seats)| Some((name.into(), seats.parse().ok()?)))
    };
    let gpus = Gpus {
        kind: None,
        count: count(fields, "gres/gpu"),
    };
    Shape {
        nodes: Some(nodes),
        tasks: fields.number("NumTasks"),
        cpus_per_task: fields.number("CPUs/Task"),
        memory: Some(Memory::PerNode(
            (fields.amount(RESOURCES, "mem") >> 20) / u64::from(nodes.min.max(1)),
        )),
        exclusive: (fields.get("OverSubscribe") == Some("NO")).then_some(true),
        required_nodes: fields.hosts("ReqNodeList"),
        excluded_nodes: fields.hosts("ExcNodeList"),
        gpus: (gpus.count > 0).then(|| {
            Box::new(GpuRequest {
                gpus,
                per: GpusPer::Job,
                cpus_per_gpu: None,
            })
        }),
        licences: fields.text(RESOURCES).split(',').filter_map(seats).collect(),
        ..Shape::default()
    }
}

fn array(fields: &Fields) -> Option<ArrayMembership> {
    let joined = fields.get("JobID").and_then(|name| name.split_once('_'));
    let (id, tasks) = fields.get("ArrayJobId").zip(fields.get("ArrayTaskId")).or(joined)?;
    let tasks = indexes(tasks.trim_matches(['[', ']']).split('%').next()?).ok()?;
    Some(ArrayMembership {
        id: JobId(id.parse().ok()?),
        is_remainder: tasks.len() > 1,
        tasks,
    })
}

/// Reads a job from `scontrol` or `sacct`.
pub fn job(fields: &Fields) -> Option<Job> {
    let id = JobId(fields.number("JobId JobIDRaw")?);
    let named = |names| {
        fields
            .get(names)
            .and_then(|both| both.trim_end_matches(')').split_once('('))
    };
    let (user, uid) = named("UserId").unwrap_or((
        fields.get("User").unwrap_or_default(),
        fields.get("UID").unwrap_or_default(),
    ));
    let group = named("GroupId").map_or(fields.text("Group"), |(name, _)| name.into());
    let owner = Identity {
        gid: fields.number("GID").unwrap_or(0),
        uid: uid.parse().unwrap_or(0),
        user: user.into(),
        group,
        ..Identity::default()
    };
    let phase = phase(fields, owner.uid);
    let shape = shape(fields);
    let reason = fields.text("Reason");
    let partition = fields.text("Partition").split(',').next()?.to_owned();
    let start = fields.time("StartTime Start");
    let time_limit = fields
        .get("TimeLimit Timelimit")
        .and_then(|text| time_limit(text).ok())
        .unwrap_or(TimeLimit::Unlimited);
    let mut dependency = fields.get("Dependency").and_then(|text| dependency::parse(text).ok()?);
    let is_hopeless = fields.text("Dependency").contains("(failed)") && !fields.text("Dependency").contains('?');
    for condition in dependency
        .iter_mut()
        .flat_map(|dependency| &mut dependency.conditions)
        .filter(|_| is_hopeless)
    {
        condition.verdict = ConditionState::Hopeless;
    }
    let run = start.filter(|_| phase != Phase::Pending).map(|started| Run {
        started,
        allocations: allocations(fields),
        suspended_since: None,
        suspended_ms: 0,
        ..Run::default()
    });
    let estimate = |start| {
        Box::new(Estimate {
            start,
            nodes: String::new(),
            cpus: 0,
            partition: partition.clone(),
        })
    };
    Some(Job {
        id,
        key: IdempotencyKey(0),
        script: (fields.get("BatchFlag") == Some("1")).then(Arc::default),
        estimate: start.filter(|_| phase == Phase::Pending).map(estimate),
        accrual: Accrual::Free,
        limits: EffectiveLimits {
            exclusive: shape.exclusive.is_some(),
            billing: fields
                .resource(RESOURCES, "billing")
                .and_then(|billing| billing.parse().ok()),
            shows_gpu_types: gpu_kind(fields).is_some(),
            ..EffectiveLimits::plain(&partition, time_limit, shape.memory?)
        },
        array: array(fields),
        component: None,
        attended: false,
        submitted: fields.time("SubmitTime Submit").unwrap_or_default(),
        freed: fields.time("Eligible").unwrap_or_default(),
        approved: None,
        priority: fields.number("Priority").unwrap_or(0),
        hold: [("JobHeldUser", Hold::User), ("JobHeldAdmin", Hold::Admin)]
            .iter()
            .find(|pair| pair.0 == reason)
            .map(|pair| pair.1),
        dependency,
        blocked: None,
        attempt: fields.number("Restarts").unwrap_or(0),
        node_failures: 0,
        run: run.filter(|run| !run.allocations.is_empty()).map(Box::new),
        ended: fields.time("EndTime End").filter(|_| matches!(phase, Phase::Ended(_))),
        phase,
        steps: Vec::new(),
        next_step: 0,
        exit: exit(fields),
        worst_step_exit: Exit::SUCCESS,
        cpu_time: CpuTime::default(),
        failure: None,
        fault_history: None,
        is_held_by_owner: false,
        is_from_untrusted_host: false,
        owner: Arc::new(owner),
        request: Arc::new(JobRequest {
            name: fields.text("JobName"),
            submit_line: fields.text("SubmitLine"),
            output: fields.get("StdOut").map(Into::into),
            error: fields.get("StdErr").map(Into::into),
            settings: Arc::new(JobSettings {
                shape,
                time_limit: Some(time_limit),
                begin: fields.time("EligibleTime").filter(|_| reason == "BeginTime"),
                account: fields.get("Account").map(Into::into),
                qos: fields.get("QOS").map(Into::into),
                wckey: fields
                    .get("WCKey")
                    .and_then(|key| optional(key.trim_start_matches('*'))),
                has_default_wckey: fields.text("WCKey").starts_with('*'),
                partitions: vec![partition.clone()],
                work_dir: fields.text("WorkDir").into(),
                command: fields.get("Command").map(Into::into),
                ..JobSettings::default()
            }),
        }),
    })
}

fn usage(fields: &Fields) -> Usage {
    let [total, most] = ["TRESUsageInTot", "TRESUsageInMax"].map(|name| milliseconds(fields.resource(name, "cpu")));
    Usage {
        cpu: CpuTime {
            user_ms: milliseconds(fields.get("UserCPU")),
            system_ms: milliseconds(fields.get("SystemCPU")),
        },
        task_cpu_ms: TaskTotal {
            total,
            most,
            rank: fields.amount("TRESUsageInMaxTask", "cpu") as u32,
        },
        rss_kb: (fields.amount("TRESUsageInTot", "mem") >> 10).into(),
        read_bytes: fields.amount("TRESUsageInTot", "fs/disk").into(),
        written_bytes: fields.amount("TRESUsageOutTot", "fs/disk").into(),
        ..Usage::default()
    }
}

fn step(fields: &Fields) -> Option<Step> {
    let id = ids::parse(fields.get("JobIDRaw")?)
        .ok()?
        .pop()?
        .step
        .filter(|_| fields.get("JobName") != Some("extern"))?;
    let nodes = allocations(fields);
    let ended = fields.time("End");
    let stop = state(fields).starts_with("CANCELLED").then_some(StopReason::JobEnded);
    let stop = stop.filter(|_| matches!(exit(fields), Exit::SUCCESS | Exit::Signal(9 | 15)));
    let mut report = ended.map(|_| StepReport {
        exit: exit(fields),
        stop,
        usage: usage(fields),
        ..StepReport::default()
    });
    let counts = spread(fields.number("NTasks").unwrap_or(1), &vec![1 << 16; nodes.len()]);
    let mut ranks = 0..;
    let part = |(allocation, count): (NodeAllocation, u32)| {
        let ranks = ranks.by_ref().take(count as usize).collect();
        StepNode {
            node: allocation.node,
            ranks,
            cpus: allocation.cpus,
            gpus: allocation.gpus,
            memory_mb: allocation.memory_mb,
            report: report.take().map(Box::new),
        }
    };
    let plain = Step::plain(
        id,
        IdempotencyKey(0),
        fields.time("Start")?,
        nodes.into_iter().zip(counts).map(part).collect(),
    );
    Some(Step {
        name: fields.text("JobName"),
        submit_line: fields.get("SubmitLine").map(Into::into),
        ended,
        ..plain
    })
}

/// `sacct` lists each job's steps after it.
pub fn attempts(rows: &[Fields]) -> Vec<Attempt> {
    let mut all: Vec<Attempt> = Vec::new();
    for row in rows {
        match (job(row), all.last_mut().zip(step(row))) {
            (Some(job), _) => all.push(Attempt { job, steps: Vec::new() }),
            (None, Some((attempt, step))) => {
                attempt.job.script = attempt
                    .job
                    .script
                    .take()
                    .or((step.id == StepId::Batch).then(Arc::default));
                // The database does not have a job's count of tasks, so its largest step stands in.
                let tasks = &mut Arc::make_mut(&mut attempt.job.request).shape.tasks;
                *tasks = (*tasks).max((step.id != StepId::Batch).then(|| step.tasks()));
                attempt.steps.push(step);
            }
            (None, None) => {}
        }
    }
    all
}
