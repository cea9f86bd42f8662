//! `--json`. The members have the names and forms of Slurm's data parser v0.0.44, for those facts that Muster has.

use std::collections::HashSet;
use std::sync::Arc;

use muster_model::{
    Exit, GpuUsage, GpusPer, Hardware, Job, Memory, NodeView, PartitionView, Sample, Step, StepNode, StepReport,
    TimeLimit, Timestamp, hostlist,
};
use serde_json::{Value, json};

use crate::fields::jobs::{Row, memory_asked, priority};
use crate::fields::nodes::{self, cpu_counts, node_counts, remark};
use crate::fields::{Style, Units};
use crate::file_pattern::paths_of_script;
use crate::values::dependency::{self, Detail};
use crate::values::{ids, states};

/// Leaves what is missing blank.
const BLANKS: Style = Style {
    accounting: true,
    full_times: false,
    units: Units::Fitting,
};

pub fn document(cluster: &str, key: &str, items: Vec<Value>) -> String {
    let version: Vec<_> = crate::SLURM_VERSION.split('.').collect();
    let slurm = json!({"version": {"major": version[0], "minor": version[1], "micro": version[2]},
        "release": crate::SLURM_VERSION, "cluster": cluster});
    let meta = json!({"plugin": {"data_parser": "data_parser/v0.0.44"}, "slurm": slurm});
    printable(format!(
        "{:#}",
        json!({key: items, "meta": meta, "errors": [], "warnings": []})
    ))
}

/// Ends the line, and escapes the control characters that JSON lets through and terminals act on.
pub fn printable(json: String) -> String {
    let escape = |json: String, c: char| {
        if json.contains(c) {
            json.replace(c, &format!("\\u{:04x}", c as u32))
        } else {
            json
        }
    };
    ('\u{7f}'..='\u{9f}').fold(json, escape) + "\n"
}

fn number(number: Option<impl Into<Value>>) -> Value {
    json!({"set": number.is_some(), "infinite": false, "number": number.map_or(json!(0), Into::into)})
}

fn minutes(limit: TimeLimit) -> Value {
    limit
        .seconds()
        .map_or(json!({"set": false, "infinite": true, "number": 0}), |seconds| {
            number(Some(seconds / 60))
        })
}

fn seconds(at: Option<Timestamp>) -> i64 {
    at.map_or(0, Timestamp::seconds)
}

fn exit(exit: Exit) -> Value {
    let (status, code, signal) = match exit {
        Exit::Code(code) => (if code == 0 { "SUCCESS" } else { "ERROR" }, Some(code), None),
        Exit::Signal(signal) => ("SIGNALED", None, Some(signal)),
        Exit::OutOfMemory => ("SIGNALED", None, Some(125)),
    };
    let name = signal
        .and_then(|signal| nix::sys::signal::Signal::try_from(i32::from(signal)).ok())
        .map_or("", |signal| &signal.as_str()[3..]);
    json!({"status": [status], "return_code": number(code), "signal": {"id": number(signal), "name": name}})
}

fn text(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or_default()
}

fn resources(cpus: u32, megabytes: u64, nodes: u32) -> Value {
    let each = [
        ("cpu", 1, cpus.into()),
        ("mem", 2, megabytes),
        ("node", 4, nodes.into()),
    ];
    each.map(|(kind, id, count)| json!({"type": kind, "name": "", "id": id, "count": count}))
        .into()
}

fn memory(job: &Job) -> [Value; 2] {
    let amount = Some(job.limits.memory.on_node(1, 1, 0));
    let is_per_cpu = matches!(job.limits.memory, Memory::PerCpu(_));
    [
        number(amount.filter(|_| is_per_cpu)),
        number(amount.filter(|_| !is_per_cpu)),
    ]
}

fn merged<const N: usize>(objects: [Value; N]) -> Value {
    Value::Object(
        objects
            .into_iter()
            .filter_map(|object| {
                if let Value::Object(members) = object {
                    Some(members)
                } else {
                    None
                }
            })
            .flatten()
            .collect(),
    )
}

/// A job, as `squeue` and `scontrol` give it.
pub fn job(row: &Row) -> Value {
    let job = row.job;
    let request = &row.job.request;
    let [input, output, error] = paths_of_script(job);
    let [per_cpu, per_node] = memory(job);
    let time = |at| number(Some(seconds(at)));
    let hosts = |names: &[String]| hostlist::compress(names.iter().map(String::as_str));
    let list = |value: crate::fields::Value| {
        if job.run.is_none() && value == crate::fields::Value::NULL {
            String::new()
        } else {
            value.show(&Default::default())
        }
    };
    merged([
        json!({
            "job_id": job.id, "name": request.name, "cluster": row.cluster, "partition": job.limits.partition,
            "user_id": job.owner.uid, "user_name": job.owner.user, "group_id": job.owner.gid,
            "group_name": job.owner.group,
            "account": text(&request.account), "qos": request.qos(),
            "comment": text(&request.comment),
            "resv_name": text(&request.reservation),
            "wckey": text(&request.wckey), "allocating_node": job.owner.host, "batch_flag": job.script.is_some(),
            "array_job_id": number(Some(job.array.as_ref().map_or(0,
            |array| array.id.0))), "array_task_id": number(job.array_task()),
            "array_task_string": ids::show_tasks(job).filter(|_| job.array_task().is_none()).unwrap_or_default(),
            "het_job_id": number(Some(job.component.map_or(0, |component| component.leader.0))),
            "het_job_offset": number(Some(job.component.map_or(0, |component| component.offset))),
        }),
        json!({
            "job_state": [states::names(job.state()).0], "state_reason": row.reason(), "hold": job.hold.is_some(),
            "exit_code": exit(job.exit), "derived_exit_code": exit(job.worst_step_exit), "restart_cnt": job.attempt,
            "requeue": request.requeue,
            "dependency": job.dependency.as_ref().map(|left| dependency::show(left, Detail::WithVerdicts)).unwrap_or_default(),
            "priority": number(Some(priority(job))), "nice": request.nice, "time_limit": minutes(job.limits.time_limit),
            "submit_time": time(Some(job.submitted)), "eligible_time": time(row.eligible()),
            "start_time": time(row.start()), "end_time": time(row.end()),
        }),
        json!({
            "nodes": row.node_list(), "batch_host": job.nodes().next().unwrap_or_default(),
            "node_count": number(Some(row.nodes())),
            "cpus": number(Some(row.cpus())), "tasks": number(Some(row.tasks())),
            "cpus_per_task": number(Some(request.shape.task_cpus())),
            "tasks_per_node": number(Some(request.shape.tasks_per_node.unwrap_or(0))), "memory_per_cpu": per_cpu,
            "memory_per_node": per_node,
            "features": request.shape.constraint.as_ref().map_or("", |constraint| &constraint.text),
            "required_nodes": hosts(&request.shape.required_nodes),
            "excluded_nodes": hosts(&request.shape.excluded_nodes),
            "tres_req_str": list(row.resources_asked()), "tres_alloc_str": list(row.resources_given()),
            "tres_per_node": row.generic_per(GpusPer::Node).show(&BLANKS), "command": text(&request.command),
            "current_working_directory": request.work_dir.to_string(),
            "standard_input": input, "standard_output": output, "standard_error": error,
        }),
    ])
}

/// Muster's own member, which Slurm does not have.
fn usage_on_node(part: &StepNode) -> Option<Value> {
    let report @ StepReport { usage, .. } = part.report.as_deref()?;
    let sample = |at: &Sample| {
        json!({
            "ms": at.ms, "cpu_ms": at.cpu_ms, "rss_kb": at.rss_kb,
            "read_bytes": at.read_bytes, "written_bytes": at.written_bytes, "reads": at.reads, "writes": at.writes,
            "gpu_busy_ms": at.gpu_busy_ms, "gpu_memory_mb": at.gpu_memory_mb,
        })
    };
    let gpu = |gpu: &GpuUsage| {
        json!({"number": gpu.number, "watched_ms": gpu.watched_ms, "busy_ms": gpu.busy_ms,
            "peak_memory_mb": gpu.peak_memory_mb})
    };
    Some(json!({
        "node": part.node, "cpu_ms": usage.cpu.total_ms(), "max_rss_kb": usage.rss_kb.most,
        "cgroup_peak_kb": report.cgroup_peak_kb, "oom_kills": report.oom_kills,
        "read_bytes": usage.read_bytes.total, "written_bytes": usage.written_bytes.total,
        "reads": usage.reads, "writes": usage.writes,
        "gpus": report.gpus.iter().map(gpu).collect::<Vec<_>>(),
        "samples": report.series.samples().iter().map(sample).collect::<Vec<_>>(),
    }))
}

pub fn step(row: &Row, step: &Step) -> Value {
    let usage = step.usage();
    let cpu = |ms: u64| json!({"seconds": ms / 1000, "microseconds": ms % 1000 * 1000});
    let peak =
        json!([{"type": "mem", "name": "", "id": 2, "count": usage.rss_kb.most * 1024, "task": usage.rss_kb.rank}]);
    json!({
        "step": {"id": format!("{}.{}", row.job.id, step.id), "name": step.name},
        "state": [states::names(step.state()).0],
        "exit_code": exit(step.exit()),
        "nodes": {"count": step.parts.len(), "range": row.node_list(), "list": step.nodes().collect::<Vec<_>>()},
        "tasks": {"count": step.tasks()},
        "time": {
            "elapsed": row.elapsed(), "start": number(Some(step.started.seconds())),
            "end": number(Some(seconds(step.ended))),
            "user": cpu(usage.cpu.user_ms), "system": cpu(usage.cpu.system_ms), "total": cpu(usage.cpu.total_ms()),
        },
        "tres": {"allocated": resources(step.cpus(), step.memory_mb(), step.parts.len() as u32),
        "requested": {"max": peak}},
        "usage_by_node": step.parts.iter().filter_map(usage_on_node).collect::<Vec<_>>(),
    })
}

/// A job, as `sacct` gives it.
pub fn accounted_job(row: &Row, steps: &[Step]) -> Value {
    let job = row.job;
    let request = &row.job.request;
    let [per_cpu, per_node] = memory(job);
    let given = if job.run.is_some() {
        resources(job.cpus(), job.memory_mb(), row.nodes())
    } else {
        json!([])
    };
    let facts = json!({
        "job_id": job.id, "name": request.name, "cluster": row.cluster, "partition": job.limits.partition,
        "user": job.owner.user, "group": job.owner.group, "account": text(&request.account),
        "qos": request.qos(),
        "nodes": Some(row.node_list()).filter(|nodes| !nodes.is_empty()).unwrap_or("None assigned".into()),
        "allocation_nodes": job.allocations().len(),
        "exit_code": exit(job.exit), "derived_exit_code": exit(job.worst_step_exit), "restart_cnt": job.attempt,
        "working_directory": request.work_dir.to_string(), "submit_line": request.submit_line,
        "priority": number(Some(priority(job))),
    });
    let groups = json!({
        "state": {"current": [states::names(job.state()).0], "reason": row.reason()},
        "comment": {"job": text(&request.comment), "system": text(&job.failure), "administrator": ""},
        "array": {"job_id": job.array.as_ref().map_or(0, |array| array.id.0), "task_id": number(job.array_task())},
        "time": {
            "submission": job.submitted.seconds(), "eligible": seconds(row.eligible()), "start": seconds(row.start()),
            "end": seconds(row.end()),
            "elapsed": row.elapsed(), "limit": minutes(job.limits.time_limit),
        },
        "required": {"CPUs": request.shape.least_cpus(), "memory_per_cpu": per_cpu, "memory_per_node": per_node},
        "tres": {"allocated": given,
        "requested": resources(request.shape.least_cpus(), memory_asked(job), request.shape.least_nodes())},
        "steps": steps.iter().map(|of_job| step(&Row { step: Some(of_job), ..*row }, of_job)).collect::<Vec<_>>(),
    });
    merged([facts, groups])
}

pub fn node(node: &NodeView, partitions: &[PartitionView]) -> Value {
    let name = &node.record.name;
    let hardware = node.hardware;
    let partitions: Vec<_> = partitions
        .iter()
        .filter(|partition| partition.nodes.contains(name))
        .map(|partition| &partition.name)
        .collect();
    json!({
        "name": name, "hostname": name, "address": name, "state": states::flags_of_node(node), "partitions": partitions,
        "cpus": hardware.cpus(), "effective_cpus": hardware.cpus(), "sockets": hardware.sockets,
        "cores": hardware.cores_per_socket,
        "threads": hardware.threads_per_core, "real_memory": hardware.memory_mb, "alloc_memory": node.used_memory_mb,
        "alloc_cpus": node.used_cpus, "alloc_idle_cpus": hardware.cpus().saturating_sub(node.used_cpus),
        "features": node.features, "active_features": node.features, "gres": nodes::generic_resources(node).show(&BLANKS),
        "gres_used": nodes::used_generic_resources(node).show(&BLANKS),
        "reason": remark(node).map_or("", |remark| &remark.reason),
        "cpu_load": node.load.map_or(0, |load| load.hundredths),
        "free_mem": number(node.load.map(|load| load.free_memory_mb)),
    })
}

/// What a resume program finds in `SLURM_RESUME_FILE`: the nodes to power up, and the jobs that wait for them.
pub fn resume_file(nodes: &[String], jobs: &[Arc<Job>]) -> String {
    let resumed = HashSet::<&str>::from_iter(nodes.iter().map(String::as_str));
    let waiting = |job: &Arc<Job>| {
        json!({
            "job_id": job.id,
            "nodes_alloc": hostlist::compress(job.nodes()),
            "nodes_resume": hostlist::compress(job.nodes().filter(|node| resumed.contains(node))),
            "partition": job.limits.partition,
            "features": job.request.shape.constraint.as_ref().map(|constraint| &constraint.text),
            "reservation": job.request.reservation,
            "oversubscribe": if job.limits.exclusive { "NO" } else { "OK" },
            "extra": null,
        })
    };
    let all = hostlist::compress(nodes.iter().map(String::as_str));
    json!({"all_nodes_resume": all, "jobs": Vec::from_iter(jobs.iter().map(waiting))}).to_string()
}

pub fn partition(partition: &PartitionView) -> Value {
    json!({
        "name": partition.name,
        "nodes": {"configured": hostlist::compress(partition.nodes.iter().map(String::as_str)),
        "total": partition.nodes.len()},
        "defaults": {"time": partition.default_time.map_or(number(None::<u32>), minutes)},
        "maximums": {"time": minutes(partition.max_time), "nodes": number(partition.max_nodes)},
        "priority": {"tier": partition.tier},
        "partition": {"state": [states::of_partition(partition.state).to_uppercase()]},
        "flags": if partition.is_default { vec!["DEFAULT"] } else { Vec::new() },
    })
}

/// One line of `sinfo`.
pub fn node_group(row: &nodes::Row) -> Value {
    let range = |value: fn(&Hardware) -> u64| {
        let values = || row.nodes.iter().map(|node| value(&node.hardware));
        json!({"minimum": values().min().unwrap_or(0), "maximum": values().max().unwrap_or(0)})
    };
    let split = |[allocated, idle, other, total]: [u32; 4]| json!({"allocated": allocated, "idle": idle, "other": other, "total": total});
    let first = row.nodes.first();
    let features = first.map(|node| node.features.join(",")).unwrap_or_default();
    json!({
        "partition": partition(row.partition),
        "node": {"state": first.map(|node| states::flags_of_node(node)).unwrap_or_default()},
        "nodes": merged([split(node_counts(&row.nodes)),
        json!({"nodes": row.nodes.iter().map(|node| &node.record.name).collect::<Vec<_>>()})]),
        "cpus": merged([split(cpu_counts(&row.nodes)), range(|hardware| hardware.cpus().into())]),
        "sockets": range(|hardware| hardware.sockets.into()),
        "cores": range(|hardware| hardware.cores_per_socket.into()),
        "threads": range(|hardware| hardware.threads_per_core.into()),
        "memory": merged([range(|hardware| hardware.memory_mb),
        json!({"allocated": row.nodes.iter().map(|node| node.used_memory_mb).sum::<u64>()})]),
        "features": {"total": features, "active": features},
        "gres": {"total": first.map(|node| nodes::generic_resources(node).show(&BLANKS)),
        "used": first.map(|node| nodes::used_generic_resources(node).show(&BLANKS))},
        "reason": {"description": first.and_then(|node| remark(node)).map_or("", |remark| &remark.reason)},
    })
}
