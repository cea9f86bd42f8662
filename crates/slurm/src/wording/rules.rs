//! Puts a site's rules into words: which rule a job has met, and what the user can do.

use muster_model::{JobId, LimitHolder, LimitScope, LimitViolation, PendingReason, Role, TimeLimit, Tres};

use crate::values::limits::resource_name;

fn amount(measure: &Tres, count: u64) -> String {
    match measure {
        Tres::Submissions => format!("{count} queued or running job(s)"),
        Tres::Jobs => format!("{count} running job(s)"),
        Tres::Minutes => u32::try_from(count)
            .ok()
            .filter(|&count| count < u32::MAX)
            .map_or(TimeLimit::Unlimited, TimeLimit::Minutes)
            .to_string(),
        Tres::Cpus => format!("{count} CPU(s)"),
        Tres::MemoryMb => format!("{count} MB"),
        Tres::Nodes => format!("{count} node(s)"),
        Tres::Gpus(None) => format!("{count} GPU(s)"),
        other => format!("{count} of {}", resource_name(other).unwrap_or_default()),
    }
}

/// `held` is what other jobs already count for.
pub(super) fn violation(
    LimitViolation {
        holder,
        scope,
        measure,
        most,
        asked,
    }: &LimitViolation,
    held: u64,
) -> String {
    let holder = match holder {
        LimitHolder::Qos(name) => format!("The qos {name}"),
        LimitHolder::Account(name) => format!("The account {name}"),
        LimitHolder::Member(name) => format!("Your association with the account {name}"),
    };
    let whom = match scope {
        LimitScope::Job => "for each job",
        LimitScope::User => "for each user",
        LimitScope::Account => "for each account",
        LimitScope::Group => "in all",
    };
    let others = if held > 0 {
        format!(", on top of the {held} in use")
    } else {
        String::new()
    };
    let way_on = match measure {
        _ if asked <= most => "Wait for a job to end, or cancel one".into(),
        Tres::Minutes => format!("Use --time={}", amount(measure, *most)),
        Tres::Submissions => "Submit fewer; each task of an array counts as one".into(),
        _ => "Ask for less, or use another --qos or --account".into(),
    };
    format!(
        "{holder} allows {} {whom}, and this asks for {}{others}.\n{way_on}.",
        amount(measure, *most),
        amount(measure, *asked)
    )
}

/// The warning for a job that will wait until someone acts.
pub fn stuck(job: JobId, blocked: &PendingReason) -> Option<String> {
    match blocked {
        PendingReason::Limit(limit) if limit.asked > limit.most => {
            Some(format!("job {job} cannot start as it is\n{}", violation(limit, 0)))
        }
        PendingReason::Approval(free) => Some(format!(
            "job {job} waits for an operator's approval, as do all that are longer than {free} (approval_above)\n\
             Ask them to run `muster approve {job}`, or shorten it: scontrol update JobId={job} TimeLimit={free}"
        )),
        _ => None,
    }
}

pub(super) fn who_can(role: Role, what: &str) -> String {
    let who = match role {
        Role::Root => return format!("Only root can {what}."),
        Role::Administrator => "an administrator",
        Role::Operator | Role::User => "an operator",
    };
    format!(
        "Only {who} can {what}. That is root or a user with that AdminLevel, on the server's host or on one that admin_hosts allows."
    )
}
