//! Puts a site's rules into words: which rule a job has met, and what the user can do.

use muster_model::{Barrier, JobId, LimitHolder, LimitScope, LimitViolation, PendingReason, Role, TimeLimit, Tres};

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
        LimitScope::JobLeast => {
            let (least, asked) = (amount(measure, *most), amount(measure, *asked));
            return format!(
                "{holder} is for jobs of at least {least}, and this asks for {asked}.\nAsk for more, or use another --qos."
            );
        }
        LimitScope::Job | LimitScope::JobMinutes => "for each job",
        LimitScope::Node => "on each of a job's nodes",
        LimitScope::User => "for each user",
        LimitScope::Account => "for each account",
        LimitScope::Group | LimitScope::Budget => "in all",
        LimitScope::UserRunMinutes => "to be ahead of each user's running jobs",
        LimitScope::AccountRunMinutes => "to be ahead of each account's running jobs",
        LimitScope::GroupRunMinutes => "to be ahead of its running jobs",
    };
    let amount = |measure: &Tres, count: u64| {
        if scope.is_timed() {
            format!("{count} {}-minutes", super::budgets::unit(measure))
        } else {
            amount(measure, count)
        }
    };
    let others = if held > 0 {
        format!(", on top of the {held} in use")
    } else {
        String::new()
    };
    let way_on = match measure {
        _ if *scope == LimitScope::Budget => {
            "Ask for less time, or have the budget raised; muster budget shows it".into()
        }
        _ if asked <= most => "Wait for a job to end, or cancel one".into(),
        Tres::Minutes => format!("Use --time={}", amount(measure, *most)),
        _ if scope.is_timed() => "Ask for less time, or for fewer resources".into(),
        _ if *scope == LimitScope::Node => "Spread the job over more --nodes, or ask for less".into(),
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
        PendingReason::Limit(limit) if limit.is_lasting() || limit.scope == LimitScope::Budget => {
            Some(format!("job {job} cannot start as it is\n{}", violation(limit, 0)))
        }
        PendingReason::Approval(free) => Some(format!(
            "job {job} waits for an operator's approval, as do all that are longer than {free} (approval_above)\n\
             Ask them to run `muster approve {job}`, or shorten it: scontrol update JobId={job} TimeLimit={free}"
        )),
        _ => None,
    }
}

/// Slurm's phrase, and the cause.
pub(super) fn barrier(partition: &str, barrier: &Barrier) -> (&'static str, String) {
    match barrier {
        Barrier::Groups(groups) => (
            "User's group not permitted to use this partition",
            format!(
                "Partition {partition} is only for the members of {}.",
                groups.join(", ")
            ),
        ),
        Barrier::Account(account) => (
            super::BAD_ACCOUNT,
            format!("You may not use the account {account} in partition {partition}."),
        ),
        Barrier::Qos(qos) => (
            "Invalid qos specification",
            format!("Partition {partition} takes no jobs with the qos {qos}."),
        ),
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
