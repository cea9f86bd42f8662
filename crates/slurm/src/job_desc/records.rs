//! The other tables that a `job_submit.lua` can read: partitions, reservations, and jobs that are already queued.

use muster_model::{Job, JobState, Memory, PartitionState, PartitionView, Reservation};

use super::{Field, Fields, INFINITE, NICE_OFFSET, NO_VAL, Writer, minutes};
use crate::values::billing;

pub fn partition(view: &PartitionView, cpus: u32) -> Field {
    let (mut writer, rules) = (Writer::default(), &view.rules);
    writer.text("name", Some(&view.name));
    writer.hosts("nodes", &view.nodes);
    let lists = [
        ("allow_groups", &rules.allow_groups),
        ("allow_accounts", &rules.allow_accounts),
        ("deny_accounts", &rules.deny_accounts),
        ("allow_qos", &rules.allow_qos),
        ("deny_qos", &rules.deny_qos),
    ];
    for (name, list) in lists {
        writer.text(name, Some(list.join(",")));
    }
    writer.text("qos", rules.qos.as_ref());
    writer.text("billing_weights_str", rules.billing.as_ref().map(billing::show));
    writer.number("flag_default", view.is_default);
    writer.number("flags", i64::from(view.is_default) + 2 * i64::from(rules.hidden));
    writer.number("default_time", view.default_time.map_or(NO_VAL, minutes));
    writer.number("max_time", minutes(view.max_time));
    writer.number_or("max_nodes", view.max_nodes, INFINITE);
    writer.number_or("min_nodes", rules.min_nodes, 0);
    writer.number_or("max_cpus_per_node", rules.max_cpus_per_node, INFINITE);
    writer.number(
        "max_share",
        if view.whole_nodes {
            0
        } else {
            rules.jobs_per_cpu.unwrap_or(1)
        },
    );
    match view.default_memory {
        Some(Memory::PerCpu(mb)) => writer.number("def_mem_per_cpu", mb as i64),
        other => writer.number(
            "def_mem_per_node",
            other.map_or(0, |memory| memory.on_node(0, 0, 0) as i64),
        ),
    }
    match view.max_memory_per_cpu_mb {
        Some(mb) => writer.number("max_mem_per_cpu", mb as i64),
        None => writer.number("max_mem_per_node", 0),
    }
    writer.number("priority_job_factor", view.priority.max(1));
    writer.number("priority_tier", view.tier);
    let states = [
        PartitionState::Inactive,
        PartitionState::Down,
        PartitionState::Drain,
        PartitionState::Up,
    ];
    writer.number(
        "state_up",
        states.iter().position(|&state| state == view.state).unwrap_or(0) as i64,
    );
    writer.number("total_cpus", cpus);
    writer.number("total_nodes", view.nodes.len() as i64);
    Field::Table(writer.0)
}

pub fn reservation(reservation: &Reservation) -> Field {
    let mut writer = Writer::default();
    writer.text("name", Some(&reservation.name));
    writer.text("users", Some(reservation.users.join(",")));
    writer.text("accounts", Some(reservation.accounts.join(",")));
    writer.text("partition", reservation.partition.as_ref());
    writer.hosts("node_list", &reservation.nodes);
    writer.number("node_cnt", reservation.nodes.len() as i64);
    writer.number("start_time", reservation.start.seconds());
    writer.number("end_time", reservation.end.seconds());
    writer.number(
        "duration",
        reservation.end.since(reservation.start).as_secs() as i64 / 60,
    );
    Field::Table(writer.0)
}

pub fn job(job: &Job) -> Fields {
    let mut writer = Writer::default();
    writer.request(&job.request);
    writer.user(&job.owner);
    writer.memory(Some(job.limits.memory));
    writer.number("job_id", job.id.0);
    writer.number("job_state", state_number(job.state()));
    writer.number("time_limit", minutes(job.limits.time_limit));
    writer.number("min_nodes", job.request.shape.least_nodes());
    writer.number("priority", if job.hold.is_some() { 0 } else { job.priority });
    writer.number("nice", NICE_OFFSET + i64::from(job.request.nice));
    writer.number("restart_cnt", job.attempt);
    writer.number("submit_time", job.submitted.seconds());
    writer.number("start_time", job.started().map_or(0, |time| time.seconds()));
    writer.number("array_job_id", job.array.as_ref().map_or(0, |array| array.id.0));
    writer.number_or("array_task_id", job.array_task(), NO_VAL);
    writer.text("resv_name", job.request.reservation.as_ref());
    writer.text(
        "admin_comment",
        job.request
            .filter_notes
            .as_ref()
            .and_then(|notes| notes.admin_comment.as_ref()),
    );
    if job.run.is_some() {
        writer.text("partition", Some(&job.limits.partition));
        writer.hosts("nodes", &Vec::from_iter(job.nodes().map(String::from)));
    }
    writer.0
}

fn state_number(state: JobState) -> i64 {
    match state {
        JobState::Pending | JobState::Requeued => 0,
        JobState::Running | JobState::Configuring | JobState::Completing => 1,
        JobState::Suspended => 2,
        JobState::Completed => 3,
        JobState::Cancelled => 4,
        JobState::Failed => 5,
        JobState::Timeout => 6,
        JobState::NodeFail => 7,
        JobState::Preempted => 8,
        JobState::Deadline => 10,
        JobState::OutOfMemory => 11,
    }
}
