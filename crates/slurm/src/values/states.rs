//! The names of states, and of the reasons for them.

use std::borrow::Cow;

use muster_model::{
    ConditionState, Dependency, Exit, Hold, Job, JobState, NodeView, PartitionState, PendingReason, Power, StopReason,
    Timestamp,
};

use super::{Parsed, list};

const JOB_STATES: [(JobState, &str, &str); 14] = [
    (JobState::Pending, "PENDING", "PD"),
    (JobState::Configuring, "CONFIGURING", "CF"),
    (JobState::Running, "RUNNING", "R"),
    (JobState::Suspended, "SUSPENDED", "S"),
    (JobState::Completing, "COMPLETING", "CG"),
    (JobState::Completed, "COMPLETED", "CD"),
    (JobState::Cancelled, "CANCELLED", "CA"),
    (JobState::Failed, "FAILED", "F"),
    (JobState::Timeout, "TIMEOUT", "TO"),
    (JobState::NodeFail, "NODE_FAIL", "NF"),
    (JobState::Deadline, "DEADLINE", "DL"),
    (JobState::Requeued, "REQUEUED", "RQ"),
    (JobState::OutOfMemory, "OUT_OF_MEMORY", "OOM"),
    (JobState::Preempted, "PREEMPTED", "PR"),
];

/// Slurm's other states. They may be asked for, and no job is ever in them.
const UNREACHED: &str = "BOOT_FAIL BF RESIZING RS RESV_DEL_HOLD RD \
    REQUEUE_FED RF REQUEUE_HOLD RH REVOKED RV SIGNALING SI SPECIAL_EXIT SE STAGE_OUT SO STOPPED ST";

/// A filter with these has the configuring jobs too.
pub const LIVE: [JobState; 4] = [
    JobState::Pending,
    JobState::Running,
    JobState::Suspended,
    JobState::Completing,
];

/// The long name and the short.
pub fn names(state: JobState) -> (&'static str, &'static str) {
    JOB_STATES
        .iter()
        .find(|row| row.0 == state)
        .map_or(("", ""), |row| (row.1, row.2))
}

pub fn parse(text: &str) -> Parsed<Vec<JobState>> {
    let mut states = Vec::new();
    for name in list(&text.to_ascii_uppercase()) {
        // A server of the first release does not know that state, and a later one takes it to be included.
        if name == "ALL" {
            states.extend(
                JOB_STATES
                    .iter()
                    .map(|row| row.0)
                    .filter(|&state| state != JobState::Configuring),
            );
            continue;
        }
        let before = states.len();
        states.extend(
            JOB_STATES
                .iter()
                .filter(|row| [row.1, row.2].contains(&name.as_str()))
                .map(|row| row.0),
        );
        if states.len() == before && !UNREACHED.split(' ').any(|known| known == name) {
            return Err(format!(
                "{name} is not a state; they are {}",
                JOB_STATES.map(|row| row.1).join(", ")
            ));
        }
    }
    Ok(states)
}

pub fn reason(job: &Job, now: Timestamp) -> Cow<'static, str> {
    Cow::Borrowed(match job.state() {
        JobState::Pending => match (job.hold, job.dependency.as_ref().map(Dependency::verdict), &job.blocked) {
            (Some(Hold::User), ..) => "JobHeldUser",
            (Some(Hold::Admin), ..) => "JobHeldAdmin",
            (_, Some(ConditionState::Hopeless), _) => "DependencyNeverSatisfied",
            (_, Some(_), _) => "Dependency",
            _ if job.request.begin.is_some_and(|begin| begin > now) => "BeginTime",
            (.., Some(PendingReason::Resources | PendingReason::Preempting)) => "Resources",
            (.., Some(PendingReason::NodesUnavailable)) => "ReqNodeNotAvail",
            (.., Some(PendingReason::PartitionDown)) => "PartitionDown",
            (.., Some(PendingReason::PartitionInactive)) => "PartitionInactive",
            (.., Some(PendingReason::PartitionLimit)) => "PartitionTimeLimit",
            (.., Some(PendingReason::Throttle)) => "JobArrayTaskLimit",
            (.., Some(PendingReason::Licences)) => "Licenses",
            (.., Some(PendingReason::Limit(violation))) => return crate::values::limits::reason(violation).into(),
            (.., Some(PendingReason::QosWithdrawn)) => "InvalidQOS",
            (.., Some(PendingReason::Approval(_))) => "AwaitingApproval",
            (.., Some(PendingReason::ReservationAhead)) => "Reservation",
            (.., Some(PendingReason::ReservationGone)) => "ReservationDeleted",
            (
                ..,
                Some(PendingReason::NodesReserved {
                    is_maintenance: true, ..
                }),
            ) => "ReqNodeNotAvail, Reserved for maintenance",
            (.., Some(PendingReason::NodesReserved { .. })) => "ReqNodeNotAvail, May be reserved for other job",
            (.., None) => "Priority",
        },
        JobState::Failed if job.failure.is_some() => "JobLaunchFailure",
        JobState::Failed if matches!(job.exit, Exit::Signal(_)) => "RaisedSignal",
        JobState::Failed => "NonZeroExitCode",
        JobState::OutOfMemory => "OutOfMemory",
        JobState::Timeout => "TimeLimit",
        JobState::NodeFail => "NodeDown",
        JobState::Deadline => "DeadLine",
        _ if job.stopped() == Some(&StopReason::HopelessDependency) => "DependencyNeverSatisfied",
        _ => "None",
    })
}

fn is_in_maintenance(node: &NodeView) -> bool {
    matches!(node.reservation, Some((_, true)))
}

/// How much of a node is in use.
fn load(node: &NodeView) -> &'static str {
    match node.used_cpus {
        _ if node.record.down.is_some() => "down",
        0 if node.record.registration.is_none() && node.record.power.is_on() => "unknown",
        0 => "idle",
        used if used < node.hardware.cpus() => "mixed",
        _ => "allocated",
    }
}

/// What a node's power or a reboot adds to its state: a flag, and the character that `sinfo` shows for it.
fn transitions(node: &NodeView) -> impl Iterator<Item = (&'static str, &'static str)> {
    let record = &node.record;
    let reboot = record.reboot.as_ref().map(|reboot| match reboot.issued {
        Some(_) => ("REBOOT_ISSUED", "^"),
        None => ("REBOOT_REQUESTED", "@"),
    });
    let power = match record.power {
        Power::On => None,
        Power::PoweringDown { .. } => Some(("POWERING_DOWN", "%")),
        Power::Off => Some(("POWERED_DOWN", "~")),
        Power::PoweringUp { .. } => Some(("POWERING_UP", "#")),
    };
    [reboot, power, record.is_to_power_down.then_some(("POWER_DOWN", "!"))]
        .into_iter()
        .flatten()
}

fn is_out_of_touch(node: &NodeView) -> bool {
    !node.responding && node.record.should_respond()
}

/// A node's long and short state, with a mark such as a star if it is out of touch. An idle node that takes no jobs is
/// never shown as plain `idle`.
pub fn of_node(node: &NodeView) -> (String, String) {
    let (long, short) = match (load(node), node.record.drain.is_some()) {
        _ if node.record.is_rebooting() => ("reboot", "boot"),
        ("mixed" | "allocated", true) => ("draining", "drng"),
        (_, true) => ("drained", "drain"),
        ("idle", _) if is_in_maintenance(node) => ("maint", "maint"),
        ("idle", _) if node.reservation.is_some() => ("reserved", "resv"),
        ("mixed", _) => ("mixed", "mix"),
        ("allocated", _) => ("allocated", "alloc"),
        ("unknown", _) => ("unknown", "unk"),
        (other, _) => (other, other),
    };
    let mark = if let Some((_, mark)) = transitions(node).next() {
        mark
    } else if !node.responding {
        "*"
    } else if is_in_maintenance(node) && long != "maint" {
        "$"
    } else {
        ""
    };
    (format!("{long}{mark}"), format!("{short}{mark}"))
}

/// Such as `IDLE` and `DRAIN`.
pub fn flags_of_node(node: &NodeView) -> Vec<String> {
    let flags = [
        node.record.drain.as_ref().map(|_| "DRAIN"),
        is_in_maintenance(node).then_some("MAINTENANCE"),
        node.reservation.as_ref().map(|_| "RESERVED"),
        is_out_of_touch(node).then_some("NOT_RESPONDING"),
    ];
    [load(node).to_ascii_uppercase()]
        .into_iter()
        .chain(flags.into_iter().flatten().map(str::to_owned))
        .chain(transitions(node).map(|(flag, _)| flag.to_owned()))
        .collect()
}

const UNREACHED_BY_NODES: &str =
    "blocked cloud comp completing fail failing future futr inval npc perfctrs planned plnd";

pub fn node_is(node: &NodeView, state: &str) -> Parsed<bool> {
    if let Some(other) = state.strip_prefix('~').filter(|other| !other.starts_with('~')) {
        return node_is(node, other).map(|is| !is);
    }
    let (long, _) = of_node(node);
    Ok(match state.to_ascii_lowercase().as_str() {
        "all" => true,
        "alloc" | "allocated" => node.used_cpus > 0,
        "mix" | "mixed" => load(node) == "mixed",
        "idle" => load(node) == "idle" && !is_out_of_touch(node) && !node.record.is_rebooting(),
        "down" => load(node) == "down",
        "unk" | "unknown" => load(node) == "unknown",
        "maint" => is_in_maintenance(node),
        "resv" | "reserved" => node.reservation.is_some(),
        "drain" => node.record.drain.is_some(),
        "drng" | "draining" => long.starts_with("draining"),
        "drained" => long.starts_with("drained"),
        "no_respond" | "not_responding" => is_out_of_touch(node),
        "power_down" | "powered_down" | "powering_down" | "powering_up" | "reboot_issued" | "reboot_requested" => {
            transitions(node).any(|(flag, _)| flag.eq_ignore_ascii_case(state))
        }
        other if UNREACHED_BY_NODES.split(' ').any(|known| known == other) => false,
        other => {
            return Err(format!(
                "{other} is not a node's state; write such as idle, mixed, allocated, drain or down"
            ));
        }
    })
}

pub const PARTITION_STATES: [(&str, PartitionState); 4] = [
    ("up", PartitionState::Up),
    ("down", PartitionState::Down),
    ("drain", PartitionState::Drain),
    ("inactive", PartitionState::Inactive),
];

pub fn of_partition(state: PartitionState) -> &'static str {
    super::name_of(&state, &PARTITION_STATES)
}
