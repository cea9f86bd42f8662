//! Everything that keeps a job waiting, and what would start it sooner.

use muster_model::{
    AWAITS_ALLOCATION, Awaited, Budget, ClusterView, ConditionState, DependencyTarget, Hardware, Hold, HoldCause, Job,
    JobState, LimitHolder, LimitScope, NodeView, PartitionState, PartitionView, PendingReason, Refusal, Reservation,
    Shape, StopReason, TimeLimit,
};
use muster_slurm::values::dependency::{self, Detail};
use muster_slurm::values::{dates, ids, states};
use muster_slurm::wording::{self, budgets};

use super::{Answer, Cause, Facts, Root, cause, outage};
use crate::words::{self, count, duration, size};

pub(super) fn causes(facts: &Facts) -> Vec<Cause> {
    let job = facts.job();
    let early = job.request.begin.filter(|&begin| begin > facts.now).map(|begin| {
        cause(
            "begin-time",
            format!("is not to start before {}", dates::iso(begin)),
            update(job, "StartTime=now"),
        )
    });
    let mut all: Vec<_> = [depending(facts), held(job), early].into_iter().flatten().collect();
    let is_queued = all.is_empty() || job.blocked.is_some();
    all.extend(
        facts
            .view
            .as_ref()
            .filter(|_| is_queued)
            .map(|view| blocked(facts, view)),
    );
    let estimate = job.estimate.as_ref().map(|estimate| {
        let wait = duration(estimate.start.since(facts.now).as_secs() as i64);
        format!(
            "It should start by {}, in {wait}, if other jobs use all their time.",
            dates::iso(estimate.start)
        )
    });
    for first in all.iter_mut().take(1) {
        first.evidence.extend(placement_terms(facts));
        first.evidence.extend(estimate.clone());
    }
    all
}

/// What else decides where and when the job can start.
fn placement_terms(facts: &Facts) -> impl Iterator<Item = String> {
    let job = facts.job();
    let switches = job.request.switches.map(|limit| {
        let wait = limit
            .wait_seconds
            .map_or("the site's time".into(), |seconds| duration(seconds.into()));
        format!(
            "For up to {wait}, it takes only nodes under {} switch(es), as --switches asks.",
            limit.most
        )
    });
    let contiguous =
        (job.request.shape.is_contiguous).then(|| "Its nodes must follow each other, as --contiguous asks.".into());
    let recovery = job.recovery().map(|recovery| match recovery.until > facts.now {
        true => format!(
            "It is first in the queue, and keeps {} until {}.",
            words::hosts(recovery.kept.iter().map(|allocation| allocation.node.as_str())),
            dates::iso(recovery.until)
        ),
        false => "It is first in the queue, since it was running before.".into(),
    });
    let notices = facts
        .others
        .iter()
        .filter(|other| other.is_running())
        .filter_map(|other| other.preemption_notice());
    let is_for_it = |why: &StopReason| matches!(why, StopReason::Preempted { by, .. } if *by == job.id);
    let grace = notices
        .filter(|notice| is_for_it(&notice.why))
        .map(|notice| notice.until)
        .max();
    let grace = grace.map(|until| {
        format!(
            "The jobs that it preempts have until {} to save their work.",
            dates::iso(until)
        )
    });
    let wants_seats = |name| job.request.shape.seats(name) > 0;
    let reservations = facts
        .view
        .iter()
        .flat_map(|view| &view.reservations)
        .filter(move |other| {
            let has_part = other.licences.keys().any(|name| wants_seats(name)) || !other.cores.is_empty();
            has_part
                && other.overlaps(facts.now, job.limits.time_limit.after(facts.now))
                && job.reservation() != Some(&other.name)
        });
    let reserved = reservations.take(3).map(|other| {
        let what = if other.cores.is_empty() { "licences" } else { "cores" };
        format!("The reservation {} keeps some {what} for others.", other.name)
    });
    [switches, contiguous, recovery, grace]
        .into_iter()
        .flatten()
        .chain(reserved)
}

fn update(job: &Job, setting: &str) -> String {
    format!("scontrol update JobId={} {setting}", job.id)
}

fn held(job: &Job) -> Option<Cause> {
    let release = format!("scontrol release {}", job.id);
    Some(match job.hold? {
        Hold::User => match (job.hold_cause(), job.faults().last()) {
            (Some(HoldCause::Restore), _) => {
                let summary =
                    "was held by Muster, since the cluster was restored from a backup and it may have run since";
                cause(
                    "held",
                    summary,
                    format!("If its output shows that it has not run: {release}"),
                )
            }
            (Some(HoldCause::Faults), Some(last)) => {
                let summary = format!("was held by Muster after a fault on {}", last.node);
                cause(
                    "node-fail",
                    summary,
                    format!("Show this to the administrator. When the node is repaired: {release}"),
                )
                .with(super::ended::faults(job))
            }
            _ => cause("held", "is held", release),
        },
        Hold::Admin if job.is_held_by_owner => cause("held", "is held by its owner", release),
        Hold::Admin => {
            cause("held", "is held by an administrator", "Ask them to release it.").with(job.failure.clone())
        }
    })
}

fn depending(facts: &Facts) -> Option<Cause> {
    let job = facts.job();
    let unmet = facts.job().dependency.as_ref()?;
    let is_awaited = |other: &&Job| {
        other.id != job.id
            && unmet.conditions.iter().any(|condition| match condition.on {
                Awaited::Job(_, DependencyTarget::Task(id, task)) => other.lasting_name() == (id, Some(task)),
                Awaited::Job(_, target) => other.is_named_by(&target.id().into()),
                Awaited::Singleton => other.owner.uid == job.owner.uid && other.request.name == job.request.name,
            })
    };
    let mut awaited: Vec<_> = facts.others.iter().filter(is_awaited).collect();
    awaited.sort_by_key(|other| (other.state() == JobState::Completed, !other.has_ended()));
    let told = awaited
        .iter()
        .take(4)
        .map(|other| format!("Job {} is {}.", ids::show(other), states::names(other.state()).0));
    let asked = dependency::show(unmet, Detail::AsAsked);
    let first = awaited.first().map(|other| ids::show(other)).unwrap_or_default();
    let drop_it = update(job, "Dependency=");
    if let Some(root) = facts.root {
        return Some(blocked_by(root, &asked, &drop_it).with(told));
    }
    Some(
        if unmet.verdict() == ConditionState::Hopeless || facts.reason == "DependencyNeverSatisfied" {
            cause(
                "dependency-never",
                format!("will never start, since {asked} can no longer come true"),
                format!("muster why {first}; then scancel {}, or {drop_it}", job.id),
            )
        } else {
            cause(
                "dependency",
                format!("waits for {asked}"),
                format!("muster why {first}"),
            )
        }
        .with(told),
    )
}

fn blocked_by(root: &Root, asked: &str, drop_it: &str) -> Cause {
    let through = match root.between.is_empty() {
        true => String::new(),
        false => format!(
            ", through {},",
            words::list(root.between.iter().map(|id| format!("job {id}")))
        ),
    };
    let Answer {
        job,
        what,
        fix,
        options,
        ..
    } = &root.answer;
    let summary = format!("will never start, since it waits{through} for job {job}, which {what}");
    let with_fix = if options.is_empty() { "" } else { " --fix" };
    let rerun = format!("muster rerun --failed{with_fix} {}", root.family);
    let fix = match fix.as_ref().filter(|_| options.is_empty()) {
        Some(fix) => format!(
            "{}. Then {rerun}; the jobs that wait will follow the new run.",
            fix.trim_end_matches('.')
        ),
        None => format!("{rerun}; the jobs that wait will follow the new run."),
    };
    let mut found = cause("dependency-never", summary, fix);
    found.evidence = vec![format!("It asked for {asked}. To start it anyway: {drop_it}")];
    found
}

fn running<'a>(facts: &'a Facts) -> impl Iterator<Item = &'a Job> {
    facts
        .others
        .iter()
        .filter(|other| other.run.is_some() && !other.has_ended())
}

fn holders<'a>(jobs: impl Iterator<Item = &'a Job>) -> Option<String> {
    let names: Vec<_> = jobs
        .map(|job| format!("{} ({})", ids::show(job), job.owner.user))
        .collect();
    (!names.is_empty()).then(|| format!("job{} {}", if names.len() > 1 { "s" } else { "" }, words::list(names)))
}

fn blocked(facts: &Facts, view: &ClusterView) -> Cause {
    let job = facts.job();
    let reason = facts.reason.as_str();
    let partition = view
        .partitions
        .iter()
        .find(|partition| partition.name == job.limits.partition);
    let in_service = nodes_for(job, view, partition)
        .filter(|node| node.is_in_service())
        .count() as u32;
    match (&job.blocked, reason) {
        (Some(PendingReason::Approval(free)), _) => {
            let fix = format!(
                "Ask an operator to run muster approve {}, or {}",
                job.id,
                update(job, &format!("TimeLimit={free}"))
            );
            cause(
                "approval",
                format!("waits for approval, as do all that are longer than {free}"),
                fix,
            )
        }
        (_, "Licenses") => licences(facts, view),
        (_, "JobArrayTaskLimit") => cause(
            "qos-limit",
            "is at its array's own limit on running tasks",
            update(job, "ArrayTaskThrottle=N"),
        ),
        (_, "PartitionTimeLimit" | "PartitionNodeLimit" | "PartitionConfig") => {
            let most = partition.map_or(TimeLimit::Unlimited, |partition| partition.max_time);
            let summary = format!(
                "asks for more than partition {} allows, and will never start",
                job.limits.partition
            );
            let told = format!(
                "It asks for {}, and the partition allows {most}.",
                job.limits.time_limit
            );
            cause("time-over-limit", summary, update(job, &format!("TimeLimit={most}"))).with([told])
        }
        (_, "PartitionDown" | "PartitionInactive") => {
            let summary = format!(
                "is in partition {}, which starts no jobs just now",
                job.limits.partition
            );
            cause("pending-unavailable", summary, update(job, "Partition=OTHER"))
        }
        (_, "Reservation") => cause(
            "reservation",
            "waits for its reservation to begin",
            "scontrol show reservations",
        ),
        (_, "ReservationDeleted") => cause(
            "reservation",
            "has lost its reservation",
            update(job, "ReservationName="),
        ),
        (_, "InvalidQOS" | "InvalidAccount") => cause(
            "bad-account",
            "may no longer use its account or QOS",
            update(job, "QOS=OTHER"),
        ),
        _ if ["QOS", "Assoc", "Max"].iter().any(|start| reason.starts_with(start)) => limited(facts),
        _ if reason.starts_with("ReqNodeNotAvail") || reason.starts_with("Nodes required") => {
            unavailable(facts, view, partition)
        }
        (_, "Resources" | "Priority") if in_service < job.request.shape.least_nodes() => {
            unavailable(facts, view, partition)
        }
        (_, "Resources" | "Priority" | "None") => busy(facts, view, partition),
        _ => cause(
            "unknown",
            format!("waits with the reason {reason}, which Muster does not know"),
            "See JOB REASON CODES in man squeue.",
        ),
    }
}

fn licences(facts: &Facts, view: &ClusterView) -> Cause {
    let wanted = &facts.job().request.shape.licences;
    let needed = view
        .licences
        .iter()
        .filter(|licence| wanted.iter().any(|(name, _)| *name == licence.name));
    let told = needed.clone().flat_map(|licence| {
        let has_some = |other: &&Job| {
            other
                .request
                .shape
                .licences
                .iter()
                .any(|(name, _)| *name == licence.name)
        };
        [
            Some(format!(
                "{} of the {} seats for {} are free.",
                licence.free, licence.total, licence.name
            )),
            holders(running(facts).filter(has_some)).map(|jobs| format!("{} are held by {jobs}.", licence.used)),
            licence
                .outside
                .as_ref()
                .map(|seats| format!("{} are taken outside the cluster.", seats.taken)),
            licence
                .fault
                .as_ref()
                .map(|why| format!("That count is out of date, since the licence server cannot be read: {why}.")),
        ]
    });
    let names = words::list(
        wanted
            .iter()
            .map(|(name, seats)| count(*seats, &format!("{name} licence"))),
    );
    cause(
        "matlab-licence",
        format!("waits for {names}"),
        "Wait, or ask for fewer seats.",
    )
    .with(told.flatten())
}

fn limited(facts: &Facts) -> Cause {
    let job = facts.job();
    let violation = if let Some(PendingReason::Limit(violation)) = &job.blocked {
        Some(violation)
    } else {
        None
    };
    let is_behind =
        |budget: &&Budget| violation.is_some_and(|violation| budgets::is_behind(budget, violation, &job.owner.user));
    if let Some((budget, violation)) = facts.budgets.iter().find(is_behind).zip(violation) {
        let [figures, fix] = budgets::shortfall(budget, violation.asked);
        return cause("qos-limit", format!("waits for its budget ({})", facts.reason), fix).with([figures]);
    }
    let is_own = |other: &&Job| match violation.map(|violation| (&violation.holder, violation.scope.reach())) {
        Some((_, LimitScope::Job)) => false,
        Some((LimitHolder::Qos(name), LimitScope::Group)) => other.request.qos() == name,
        Some((LimitHolder::Account(_), LimitScope::Group) | (_, LimitScope::Account)) => {
            other.request.account == job.request.account
        }
        _ => other.owner.uid == job.owner.uid,
    };
    let told = violation.map(|violation| wording::refusal(&Refusal::OverLimit(violation.clone(), 0)));
    let mut lines = told.iter().flat_map(|told| told.lines().skip(1)).map(String::from);
    let rule = lines.next();
    let fix = lines
        .next()
        .unwrap_or("See the limits with sacctmgr show qos, or show associations.".into());
    let using = holders(running(facts).filter(is_own)).map(|jobs| format!("Against it count {jobs}."));
    cause("qos-limit", format!("is held back by the limit {}", facts.reason), fix)
        .with(rule)
        .with(using)
}

fn nodes_for<'a>(
    job: &'a Job,
    view: &'a ClusterView,
    partition: Option<&'a PartitionView>,
) -> impl Iterator<Item = &'a NodeView> {
    let Shape {
        required_nodes,
        excluded_nodes,
        ..
    } = &job.request.shape;
    view.nodes.iter().filter(move |node| {
        let name = &node.record.name;
        let is_wanted =
            required_nodes.contains(name) || (required_nodes.len() as u32) < job.request.shape.least_nodes();
        is_wanted && !excluded_nodes.contains(name) && partition.is_some_and(|partition| partition.nodes.contains(name))
    })
}

fn unavailable(facts: &Facts, view: &ClusterView, partition: Option<&PartitionView>) -> Cause {
    let job = facts.job();
    let awaited = nodes_for(job, view, partition).filter_map(|node| {
        let detail = node.record.drain.as_ref()?.reason.strip_prefix(AWAITS_ALLOCATION)?;
        Some(format!("{} has none{detail}.", node.record.name))
    });
    let mut awaited = awaited.take(4).peekable();
    if awaited.peek().is_some() {
        let fix = "Wait. Slurm's own squeue --me --start says for how long.".to_owned();
        return cause("pending-unavailable", "waits for an allocation from Slurm", fix).with(awaited);
    }

    let is_in_the_way = |window: &&Reservation| {
        window.overlaps(facts.now, job.limits.time_limit.after(facts.now))
            && nodes_for(job, view, partition).any(|node| window.nodes.contains(&node.record.name))
    };
    let outdated = nodes_for(job, view, partition)
        .filter(|node| !node.record.missing_capabilities().is_empty())
        .take(4)
        .map(|node| {
            format!(
                "The agent on {} is of an earlier release, which lacks some features.",
                node.record.name
            )
        });
    let out = nodes_for(job, view, partition)
        .filter(|node| !node.is_in_service())
        .take(4)
        .map(|node| format!("{} takes no jobs: {}.", node.record.name, outage(node)));
    let Some(window) = view
        .reservations
        .iter()
        .filter(is_in_the_way)
        .min_by_key(|window| window.start)
    else {
        let outdated = Vec::from_iter(outdated);
        if !outdated.is_empty() && nodes_for(job, view, partition).all(NodeView::is_in_service) {
            let fix = "Ask an administrator to upgrade Muster on those nodes.".to_owned();
            return cause(
                "pending-unavailable",
                "needs nodes whose agents are too old for it",
                fix,
            )
            .with(outdated);
        }
        let fix = if job.request.shape.required_nodes.is_empty() {
            "Ask for fewer nodes.".into()
        } else {
            update(job, "ReqNodeList=")
        };
        return cause("pending-unavailable", "needs nodes that are out of service", fix).with(out);
    };
    let fix = match window.start.since(facts.now).as_secs() / 60 {
        ..2 => "Wait for it to end.".into(),
        left => update(job, &format!("TimeLimit={}", TimeLimit::Minutes(left as u32 - 1))),
    };
    let told = format!(
        "The reservation lasts from {} to {}, and the job asks for {}.",
        dates::iso(window.start),
        dates::iso(window.end),
        job.limits.time_limit
    );
    cause(
        "pending-unavailable",
        format!("would run into the reservation {}", window.name),
        fix,
    )
    .with([told])
    .with(out)
}

fn free_cpus(node: &NodeView) -> u32 {
    if node.is_in_service() {
        node.hardware.cpus().saturating_sub(node.used_cpus)
    } else {
        0
    }
}

/// Whether a job can use a node on which others run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NodeSharing {
    Exclusive,
    Shared,
}

/// Roughly, and as if nothing else waited.
fn has_room(job: &Job, view: &ClusterView, partition: &PartitionView, sharing: NodeSharing) -> bool {
    let shape = &job.request.shape;
    let nodes = shape.least_nodes();
    let can_spread = shape.nodes.is_none() && shape.tasks_per_node.is_none();
    let cpus = if can_spread {
        shape.task_cpus()
    } else {
        shape.least_cpus().div_ceil(nodes)
    };
    let gpus = shape.least_gpus().div_ceil(nodes);
    let fits = |node: &&NodeView| {
        let Hardware { memory_mb, .. } = node.hardware;
        free_cpus(node) >= cpus
            && memory_mb.saturating_sub(node.used_memory_mb) >= job.limits.memory.on_node(cpus, gpus, memory_mb)
            && node.gpu_count() >= node.used_gpus.len() + gpus
            && !(sharing == NodeSharing::Exclusive && node.used_cpus > 0)
    };
    let free: Vec<_> = nodes_for(job, view, Some(partition))
        .filter(fits)
        .map(free_cpus)
        .collect();
    free.len() as u32 >= nodes && free.iter().sum::<u32>() >= shape.least_cpus()
}

fn busy(facts: &Facts, view: &ClusterView, partition: Option<&PartitionView>) -> Cause {
    let job = facts.job();
    let shape = &facts.job().request.shape;
    let nodes: Vec<_> = nodes_for(job, view, partition).collect();
    let gpus = if shape.least_gpus() > 0 {
        format!(", {}", count(shape.least_gpus(), "GPU"))
    } else {
        String::new()
    };
    let whole = if job.limits.exclusive { "whole node" } else { "node" };
    let cpus = count(shape.least_cpus(), "CPU");
    let memory = size(shape.least_memory_mb(job.limits.memory));
    let free: u32 = nodes.iter().map(|node| free_cpus(node)).sum();
    let free_mb: u64 = nodes
        .iter()
        .map(|node| node.hardware.memory_mb.saturating_sub(node.used_memory_mb))
        .sum();
    let is_there = |other: &&Job| {
        nodes
            .iter()
            .any(|node| other.allocation_on(&node.record.name).is_some())
    };
    let is_ahead = |other: &&Job| {
        let is_ready = other.is_pending() && other.hold.is_none() && other.dependency.is_none();
        is_ready
            && other.limits.partition == job.limits.partition
            && (other.priority, job.id) > (job.priority, other.id)
    };
    let ahead: Vec<_> = facts.others.iter().filter(is_ahead).collect();
    let told = [
        Some(format!(
            "It needs {cpus}{gpus} and {memory} on {}.",
            count(shape.least_nodes(), whole)
        )),
        Some(format!(
            "Its nodes have {} and {} free.",
            count(free, "CPU"),
            size(free_mb)
        )),
        holders(running(facts).filter(is_there)).map(|jobs| format!("The rest is held by {jobs}.")),
        Some(
            holders(ahead.iter().copied())
                .map_or("It is first in line.".into(), |jobs| format!("It is behind {jobs}.")),
        ),
    ];
    let fits = |partition: &PartitionView| {
        let is_exclusive = job.limits.exclusive || partition.whole_nodes;
        has_room(
            job,
            view,
            partition,
            if is_exclusive {
                NodeSharing::Exclusive
            } else {
                NodeSharing::Shared
            },
        )
    };
    let gap = ahead
        .iter()
        .filter_map(|other| other.estimate.as_ref())
        .map(|estimate| estimate.start.since(facts.now).as_secs() / 60)
        .min();
    let is_open = |other: &&PartitionView| other.state == PartitionState::Up && other.max_time >= job.limits.time_limit;
    let elsewhere = view
        .partitions
        .iter()
        .filter(is_open)
        .find(|other| other.name != job.limits.partition && fits(other));
    let fix = match (gap.filter(|&gap| gap > 1 && partition.is_some_and(fits)), elsewhere) {
        (Some(gap), _) => {
            let shorter = update(
                job,
                &format!("TimeLimit={}", TimeLimit::Minutes(gap.min(u32::MAX.into()) as u32 - 1)),
            );
            format!("{shorter}, if that is enough; it could then run before the jobs ahead of it")
        }
        _ if shape.exclusive == Some(true)
            && partition.is_some_and(|partition| has_room(job, view, partition, NodeSharing::Shared)) =>
        {
            "Submit it without --exclusive; there is room beside other jobs.".into()
        }
        (_, Some(other)) => format!(
            "{}, where there is room now",
            update(job, &format!("Partition={}", other.name))
        ),
        _ if free > 0 => "Wait, or ask for no more than is free, with a short --time.".into(),
        _ => "Wait; a shorter --time lets a job slip into gaps.".into(),
    };
    cause(
        "pending-busy",
        format!("waits for room in partition {}", job.limits.partition),
        fix,
    )
    .with(told.into_iter().flatten())
}
