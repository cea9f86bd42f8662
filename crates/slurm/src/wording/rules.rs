//! Puts a site's rules into words: which one a job has met, and the way on.

use muster_model::*;

use crate::accounts::limits::resource_name;

fn amount(measure: &Measure, count: u64) -> String {
    match measure {
        Measure::Submissions => format!("{count} queued or running job(s)"),
        Measure::Jobs => format!("{count} running job(s)"),
        Measure::Minutes => u32::try_from(count)
            .ok()
            .filter(|&count| count < u32::MAX)
            .map_or(TimeLimit::Unlimited, TimeLimit::Minutes)
            .to_string(),
        Measure::Cpus => format!("{count} CPU(s)"),
        Measure::MemoryMb => format!("{count} MB"),
        Measure::Nodes => format!("{count} node(s)"),
        Measure::Gpus(None) => format!("{count} GPU(s)"),
        other => format!("{count} of {}", resource_name(other).unwrap_or_default()),
    }
}

/// `held` is what other jobs already count for.
pub(super) fn breach(Breach { holder, scope, measure, most, asked }: &Breach, held: u64) -> String {
    let holder = match holder {
        Holder::Qos(name) => format!("The qos {name}"),
        Holder::Account(name) => format!("The account {name}"),
        Holder::Member(name) => format!("Your place in the account {name}"),
    };
    let whom = match scope {
        Scope::Job => "for each job",
        Scope::User => "for each user",
        Scope::Account => "for each account",
        Scope::Group => "in all",
    };
    let others = if held > 0 { format!(", beside the {held} that there are") } else { String::new() };
    let way_on = match measure {
        _ if asked <= most => "Wait for a job to end, or cancel one".into(),
        Measure::Minutes => format!("Use --time={}", amount(measure, *most)),
        Measure::Submissions => "Submit fewer; each task of an array counts as one".into(),
        _ => "Ask for less, or use another --qos or --account".into(),
    };
    format!(
        "{holder} allows {} {whom}, and this asks for {}{others}.\n{way_on}.",
        amount(measure, *most),
        amount(measure, *asked)
    )
}

/// For a job that will wait until someone acts.
pub fn stuck(job: JobId, blocked: &Blocked) -> Option<String> {
    match blocked {
        Blocked::Limit(limit) if limit.asked > limit.most => {
            Some(format!("job {job} cannot start as it is\n{}", breach(limit, 0)))
        }
        Blocked::Approval(free) => Some(format!(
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
