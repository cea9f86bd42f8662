//! Checks a script's request against the cluster, and against what the user probably meant.

use muster_model::{
    Awaited, DependencyTarget, DependencyType, Job, JobState, LimitViolation, PendingReason, Refusal, TimeLimit, Tres,
    Unsatisfiable,
};
use muster_slurm::values::{dates, states};
use muster_slurm::wording;

use super::finding::{Finding, error, warning};
use super::{Case, Site};
use crate::words::{self, nearest};

const SIZES: &str = "cpus-per-task ntasks-per-node ntasks nodes";
const MEMORY: &str = "mem mem-per-cpu mem-per-gpu";
const GPUS: &str = "gres gpus gpus-per-node gpus-per-task";
/// No one means fewer megabytes than this.
const LEAST_MEANT_MB: u32 = 100;

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let of_site = case.site.iter().flat_map(|site| {
        [
            refused,
            stuck,
            filtered,
            hopeless,
            out_of_service,
            maintenance,
            failed_before,
        ]
        .map(|rule| rule(case, site))
    });
    of_site
        .chain([unitless_memory(case), short_time(case)])
        .flatten()
        .collect()
}

/// The pitfall, and the options that can be at fault.
fn blame(refusal: &Refusal) -> (&'static str, &'static str) {
    match refusal {
        Refusal::NotTheirAccount { .. } => ("bad-account", "account"),
        Refusal::NotTheirQos { .. } => ("bad-account", "qos"),
        Refusal::UnknownPartition { .. } | Refusal::NoDefaultPartition { .. } => ("bad-account", "partition"),
        Refusal::Barred { .. } => ("bad-account", "partition"),
        Refusal::NeedsReservation(_) => ("bad-account", "qos"),
        Refusal::TooFewNodes { .. } => ("over-node-size", "nodes partition"),
        Refusal::PartitionClosed(_) => ("pending-unavailable", "partition"),
        Refusal::OverLimit(violation, _) => ("qos-limit", limited_by(violation)),
        Refusal::Licences { .. } => ("matlab-licence", "licenses"),
        Refusal::TooLong { .. } | Refusal::Deadline => ("time-over-limit", "time"),
        Refusal::BadDependency { .. } => ("dependency-never", "dependency"),
        Refusal::UnknownResource { .. }
        | Refusal::Unsatisfiable {
            unsatisfiable: Unsatisfiable::Gpus { .. },
            ..
        } => ("gpu-unavailable", GPUS),
        Refusal::UnknownFeature { .. } => ("over-node-size", "constraint"),
        Refusal::UnknownNode(_) => ("over-node-size", "nodelist exclude"),
        Refusal::Unsatisfiable { unsatisfiable, .. } => match unsatisfiable {
            Unsatisfiable::MemoryOnNode { .. } | Unsatisfiable::MemoryPerCpu { .. } => ("over-node-size", MEMORY),
            Unsatisfiable::Nodes { .. } | Unsatisfiable::NodeLimit { .. } => ("over-node-size", "nodes"),
            Unsatisfiable::NodeOutside(_) | Unsatisfiable::NodeExcluded(_) | Unsatisfiable::NodeLacksFeatures(_) => {
                ("over-node-size", "nodelist")
            }
            Unsatisfiable::Features => ("over-node-size", "constraint"),
            Unsatisfiable::Disk { .. } => ("over-node-size", "tmp"),
            Unsatisfiable::Resource { .. } => ("over-node-size", "gres"),
            _ => ("over-node-size", SIZES),
        },
        Refusal::UnknownReservation(_) | Refusal::NotTheirReservation { .. } => ("bad-account", "reservation"),
        Refusal::ArrayTooLarge { .. } => ("qos-limit", "array"),
        _ => ("refused", ""),
    }
}

fn limited_by(violation: &LimitViolation) -> &'static str {
    match violation.measure {
        _ if violation.scope.is_timed() => "time",
        Tres::Minutes => "time",
        Tres::Submissions | Tres::Jobs | Tres::Accruing => "array",
        Tres::MemoryMb => MEMORY,
        Tres::Gpus(_) | Tres::Counted(_) => GPUS,
        Tres::Licence(_) => "licenses",
        Tres::Cpus | Tres::Nodes | Tres::Billing => SIZES,
    }
}

/// The cause and the fix, out of a message that starts with Slurm's phrase.
fn parts(message: &str) -> (String, String) {
    let told = message.split_once('\n').map_or(message, |(_, told)| told);
    match told.rsplit_once('\n').or(told.split_once(". ")) {
        Some((cause, fix)) => (
            format!("{}.", cause.replace('\n', " ").trim_end_matches('.')),
            fix.into(),
        ),
        None => (told.into(), "Change the request.".into()),
    }
}

fn refused(case: &Case, site: &Site) -> Option<Finding> {
    let refusal = site.refusal.as_ref()?;
    let (mut id, mut options) = blame(refusal);
    // Too few nodes are large enough, and it is the GPUs that they lack.
    if let Refusal::Unsatisfiable {
        unsatisfiable: Unsatisfiable::Nodes { narrowed: true, .. },
        ..
    } = refusal
        && case.draft.option(GPUS).is_some()
    {
        id = "gpu-unavailable";
        options = GPUS;
    }
    let (cause, mut fix) = parts(&wording::refusal(refusal));
    if let Refusal::NotTheirAccount { asked, theirs: known }
    | Refusal::NotTheirQos { asked, theirs: known }
    | Refusal::UnknownPartition { name: asked, known }
    | Refusal::UnknownFeature { name: asked, known } = refusal
        && let Some(meant) = nearest(asked, known.iter().map(String::as_str))
    {
        fix = format!("Did you mean {meant}? {fix}");
    }
    let line = case.draft.line_of(options);
    let is_explained = case
        .draft
        .findings
        .iter()
        .any(|other| other.line == line && other.id == "directive-variable")
        || (id == "refused" && (!case.draft.unread_options.is_empty() || out_of_service(case, site).is_some()));
    (!is_explained).then(|| error(id, line, cause, fix))
}

fn stuck(case: &Case, site: &Site) -> Option<Finding> {
    let job = site.placed.first().filter(|_| site.refusal.is_none())?;
    let Some(blocked @ PendingReason::Limit(violation)) = &job.blocked else {
        return None;
    };
    let (cause, fix) = parts(&wording::stuck(job.id, blocked)?);
    Some(error(
        "qos-limit",
        case.draft.line_of(limited_by(violation)),
        cause,
        fix,
    ))
}

fn filtered(_: &Case, site: &Site) -> Option<Finding> {
    let notes = site
        .placed
        .first()?
        .request
        .filter_notes
        .as_ref()
        .filter(|notes| !notes.changes.is_empty())?;
    let fix = "If that is not what you want, ask an administrator about the site's rules.";
    Some(warning("site-filter", 1, wording::filter_notes(notes).join(" "), fix))
}

fn hopeless(case: &Case, site: &Site) -> Option<Finding> {
    let asked = case.request()?.dependency.as_ref().filter(|asked| !asked.any)?;
    let dooms = |job: &&Job| {
        let unwanted = if job.state() == JobState::Completed {
            DependencyType::Failed
        } else {
            DependencyType::Succeeded
        };
        job.has_ended()
            && job.array.is_none()
            && asked
                .conditions
                .iter()
                .any(|condition| condition.on == Awaited::Job(unwanted, DependencyTarget::Job(job.id)))
    };
    let job = site.awaited.iter().find(dooms)?;
    let message = format!(
        "Job {} has ended as {}, so this can never come true.",
        job.id,
        states::names(job.state()).0
    );
    Some(error(
        "dependency-never",
        case.draft.line_of("dependency"),
        message,
        "Depend on a new run of it, or use afterany.",
    ))
}

fn out_of_service(case: &Case, site: &Site) -> Option<Finding> {
    let required = &case.shape()?.required_nodes;
    let out = site
        .view
        .nodes
        .iter()
        .filter(|node| !node.is_in_service())
        .map(|node| &node.record.name);
    let out: Vec<_> = out.filter(|name| required.contains(name)).collect();
    let message = format!(
        "The job would wait for {}, which takes no jobs just now.",
        words::hosts(&out)
    );
    (!out.is_empty()).then(|| {
        warning(
            "pending-unavailable",
            case.draft.line_of("nodelist"),
            message,
            "Drop --nodelist.",
        )
    })
}

fn maintenance(case: &Case, site: &Site) -> Option<Finding> {
    let job = case.placed().filter(|_| case.draft.option("reservation").is_none())?;
    let partition = site
        .view
        .partitions
        .iter()
        .find(|partition| partition.name == job.limits.partition)?;
    let window = site.view.reservations.iter().find(|window| {
        (site.now..job.limits.time_limit.after(site.now)).contains(&window.start)
            && partition.nodes.iter().all(|node| window.nodes.contains(node))
    })?;
    let left = window.start.since(site.now).as_secs() / 60;
    let end = dates::iso(window.end);
    let message = format!(
        "The job would run into the reservation {}, so it cannot start before {end}.",
        window.name
    );
    let fix = format!(
        "To start before that, use --time={} or less.",
        TimeLimit::Minutes(left.max(2) as u32 - 1)
    );
    Some(warning("pending-unavailable", case.draft.line_of("time"), message, fix))
}

fn failed_before(case: &Case, site: &Site) -> Option<Finding> {
    let earlier = site.earlier.as_ref()?;
    let job = case.placed()?;
    let (id, option, what) = match earlier.state() {
        JobState::Timeout if job.limits.time_limit <= earlier.limits.time_limit => ("timeout", "time", "time"),
        JobState::OutOfMemory if job.memory_mb() <= earlier.memory_mb() => ("oom", "mem", "memory"),
        _ => return None,
    };
    let message = format!(
        "This same script ran out of {what} as job {}, and would get no more now.",
        earlier.id
    );
    let line = case.draft.line_of(if id == "oom" { MEMORY } else { option });
    Some(warning(
        id,
        line,
        message,
        format!("Raise --{option}; see muster why {}.", earlier.id),
    ))
}

fn unitless_memory(case: &Case) -> Option<Finding> {
    let (value, line) = case.draft.option(MEMORY)?;
    let megabytes = value
        .parse()
        .ok()
        .filter(|megabytes: &u32| (1..LEAST_MEANT_MB).contains(megabytes))?;
    let message = format!("With no unit, this is {megabytes} MB, which is too little for most programs.");
    let fix = format!("Write {value}G, or {value}M if that is what you mean.");
    Some(warning("oom", line, message, fix).replacing(value, format!("{value}G")))
}

/// `2:00` is two minutes, which some people do mean. So there must be a sign that the script expects more.
fn short_time(case: &Case) -> Option<Finding> {
    let (value, line) = case.draft.option("time").filter(|(value, _)| !value.contains('-'))?;
    let limit = value.parse::<TimeLimit>().ok()?.seconds()?;
    let as_hours = match value.matches(':').count() {
        0 => format!("{value}:00:00"),
        1 => format!("{value}:00"),
        _ => return None,
    };
    let waits = case.shell.commands.iter().filter(|command| command.is("timeout sleep"));
    let longest = waits
        .filter_map(|command| command.words[1..].iter().find_map(|word| seconds(word)))
        .max();
    let remark = case
        .draft
        .text
        .lines()
        .nth(line - 1)?
        .split_once(" #")
        .unwrap_or_default()
        .1
        .to_lowercase();
    let sign = match longest {
        Some(longest) if longest > limit => format!("the script allows for {}", words::duration(longest)),
        _ if remark.contains("hour") && !remark.contains("min") && limit <= 24 * 60 => "its comment says hours".into(),
        _ => return None,
    };
    let message = format!("--time={value} is {}, but {sign}.", words::duration(limit));
    Some(warning("time-format", line, message, format!("For hours, write {as_hours}.")).replacing(value, as_hours))
}

/// A duration in seconds, as `sleep` reads it.
fn seconds(word: &str) -> Option<i64> {
    let unit = [("m", 60), ("h", 3600), ("d", 86_400), ("s", 1), ("", 1)];
    unit.iter()
        .find_map(|(suffix, each)| word.strip_suffix(suffix)?.parse::<i64>().ok()?.checked_mul(*each))
}
