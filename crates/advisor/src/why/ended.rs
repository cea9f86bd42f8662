//! Why a job ended badly: from what was recorded, and failing that from its log.

use muster_model::{
    Exit, Job, JobId, JobState, Lapse, Memory, Step, StepId, StepNode, StepReport, StopReason, TimeLimit,
    UNRECORDED_END,
};
use muster_slurm::values::dependency;
use muster_slurm::wording;

use super::diagnosis::Diagnosis;
use super::{Cause, Facts, cause, silence};
use crate::used::Used;
use crate::words::{self, count, duration, size, size_option};

pub(super) const CHECKPOINT: &str = "Submit it again if you need to. Write checkpoints under a temporary name and then rename them, so that none is half written.";

pub(super) fn cause_of(facts: &Facts, used: &Used) -> Option<Cause> {
    let recorded = out_of_memory(facts, used).or_else(|| node_fault(facts.job()));
    let recorded = recorded
        .or_else(|| never_started(facts))
        .or_else(|| stopped(facts, used));
    recorded.or_else(|| match facts.job().state() {
        JobState::Failed => Some(failed(facts, used)),
        JobState::Completed => masked(facts)
            .or_else(|| killed_in_background(facts))
            .or_else(|| singletons(facts)),
        _ => None,
    })
}

fn out_of_memory(facts: &Facts, used: &Used) -> Option<Cause> {
    let job = facts.job();
    let steps = &facts.attempt.steps;
    let is_killed = |part: &&StepNode| {
        part.report
            .as_ref()
            .is_some_and(|report| report.exit == Exit::OutOfMemory)
    };
    let (step, part) = steps
        .iter()
        .rev()
        .find_map(|step| Some((step, step.parts.iter().find(is_killed)?)))?;
    let allocation = job.allocation_on(&part.node)?;
    let (whose, limit_mb) = if step.caps_memory {
        ("step", part.memory_mb)
    } else {
        ("job", allocation.memory_mb)
    };
    let made_of = match job.limits.memory {
        Memory::PerCpu(mb) if !step.caps_memory => format!(" ({} x {})", count(allocation.cpus.len(), "CPU"), size(mb)),
        _ => String::new(),
    };
    let origin = if job.request.shape.memory.is_none() && !step.caps_memory {
        ", which was the default"
    } else {
        ""
    };
    let more = match job.limits.memory {
        Memory::PerCpu(mb) => format!("--mem-per-cpu={}", size_option(mb * 2)),
        _ => format!("--mem={}", size_option(limit_mb * 2)),
    };
    let (fix, options) = if step.caps_memory {
        (
            format!("Raise the --mem of the srun that starts {}.", step.name),
            Vec::new(),
        )
    } else {
        (facts.again_with(&more), vec![more])
    };
    let killed = format!(
        "The kernel killed a process of step {} at the {whose}'s limit of {}{made_of}{origin}.",
        step.id,
        size(limit_mb)
    );
    let summary = format!(
        "ran out of memory on {} after {}, at its limit of {}",
        part.node,
        duration(used.seconds),
        size(limit_mb)
    );
    Some(
        cause("oom", summary, fix)
            .mended_by(options)
            .with([killed])
            .with(part.report.as_deref().and_then(rising)),
    )
}

fn rising(report: &StepReport) -> Option<String> {
    let samples: Vec<_> = report
        .series
        .samples()
        .iter()
        .filter(|sample| sample.rss_kb > 0)
        .collect();
    let middle = samples.get(samples.len() / 2)?;
    let last = samples.last()?;
    let mb_a_minute = last
        .rss_kb
        .checked_sub(middle.rss_kb * 11 / 10)
        .map(|_| last.rss_kb - middle.rss_kb)?
        * 60_000
        / 1024
        / last.ms.checked_sub(middle.ms).filter(|&ms| ms > 0)?;
    Some(format!(
        "Use was still rising, by about {} a minute.",
        size(mb_a_minute)
    ))
}

/// The last few that the job's nodes have had, a line each.
pub(super) fn faults(job: &Job) -> Vec<String> {
    let latest = &job.faults()[job.faults().len().saturating_sub(4)..];
    let mut lines = Vec::from_iter(
        latest
            .iter()
            .map(|met| format!("On {}: {}.", met.node, met.fault.reason)),
    );
    lines.dedup();
    lines
}

fn node_fault(job: &Job) -> Option<Cause> {
    let met = job.ending_fault()?;
    let what = if met.is_before_script {
        "could not start"
    } else {
        "was ended"
    };
    let fix = "Submit it again, and tell the administrator; the job is not at fault.";
    Some(cause("node-fail", format!("{what}, because of a fault on {}", met.node), fix).with(faults(job)))
}

fn is_unrecorded(job: &Job) -> bool {
    job.failure.as_ref().is_some_and(|why| why.ends_with(UNRECORDED_END))
}

fn never_started(facts: &Facts) -> Option<Cause> {
    if is_unrecorded(facts.job()) {
        let summary = "ended after the backup from which the cluster was restored, so its result is not known";
        return Some(cause("unknown", summary, "Read its output."));
    }
    let why = facts.job().failure.as_ref()?;
    let first_line = facts
        .script
        .as_ref()
        .and_then(|script| script.text.lines().next())
        .unwrap_or_default();
    let (id, fix) = match () {
        _ if why.contains("No space") || why.contains("quota") => ("disk-full", "Free some space.".into()),
        _ if why.contains("cannot write to") => (
            "log-path",
            "Give --output a file in a directory that you can write to.".into(),
        ),
        _ if why.contains("cannot run") => (
            "launch-failure",
            format!(
                "Correct the script's first line, {first_line}; it must name a program that the nodes have, such as /bin/bash."
            ),
        ),
        _ => (
            "launch-failure",
            "Check the script's first line and its directory with muster check.".into(),
        ),
    };
    Some(cause(
        id,
        format!("could not start, on {}", why.trim_end_matches('.')),
        fix,
    ))
}

/// Slurm's record does not say which node failed, or which job took the room.
pub(super) fn stop_cause(stop: &StopReason) -> String {
    match stop {
        StopReason::Preempted { by: JobId(0), .. } => "a job that outranks it needed its room".into(),
        StopReason::NodeFailure { node } if node.is_empty() => "one of its nodes failed".into(),
        _ => wording::cause(stop),
    }
}

pub(super) fn lapsed(fate: &str, lapse: Lapse) -> Cause {
    let summary = format!("{fate}, since {}", wording::lapse(lapse));
    match lapse {
        Lapse::Hung { .. } => cause(
            "hung",
            summary,
            "If it was only quiet, raise --restart-if-hung, or name its files with --progress.",
        ),
        Lapse::IdleGpus { .. } => cause(
            "idle-allocation",
            summary,
            "Do the work that needs no GPU in a job that has none.",
        ),
    }
}

fn stopped(facts: &Facts, used: &Used) -> Option<Cause> {
    let job = facts.job();
    let stop = facts.job().stopped()?;
    let when = if job.run.is_some() {
        format!("after {}", duration(used.seconds))
    } else {
        "before it started".into()
    };
    let told = |id, fix: &str| cause(id, format!("was ended {when}, since {}", stop_cause(stop)), fix);
    if let Some(lapse) = job.lapse() {
        return Some(lapsed("was ended", lapse));
    }
    Some(match stop {
        StopReason::TimeLimit => {
            let longer = TimeLimit::Minutes((job.limits.time_limit.seconds()? / 30).try_into().ok()?);
            let origin = job
                .request
                .time_limit
                .is_none()
                .then(|| "That was the default, since it gave no --time.".into());
            let summary = format!("was killed at its time limit of {}", job.limits.time_limit);
            let more = format!("--time={longer}");
            let trouble = Diagnosis::of(facts).known_cause();
            cause("timeout", summary, facts.again_with(&more))
                .mended_by(vec![more])
                .with(origin)
                .with(trouble.map(|trouble| format!("Before that, it {}.", trouble.summary)))
        }
        StopReason::NodeFailure { .. } | StopReason::Preempted { .. } => told("node-fail", CHECKPOINT),
        StopReason::HopelessDependency => {
            let asked = job.request.dependency.iter().map(|asked_for| {
                format!(
                    "It waited for {}.",
                    dependency::show(asked_for, dependency::Detail::AsAsked)
                )
            });
            let root = facts.root.map(|root| root.answer.summary.clone());
            told("dependency-never", "Run muster why on the job that it waited for.")
                .with(asked)
                .with(root)
        }
        StopReason::Cancelled { by } if *by == job.owner.uid => cause(
            "cancelled",
            format!("was cancelled by its owner {when}"),
            "If that was a mistake, submit it again.",
        ),
        StopReason::Cancelled { .. } | StopReason::Requeued { .. } => told("cancelled", "Ask them why."),
        StopReason::Deadline => told("deadline", "Give it a later --deadline, or a shorter --time."),
        StopReason::Prolog { .. } => told("node-fail", "Tell the administrator; the job is not at fault."),
        StopReason::Abandoned => told("abandoned", "Use sbatch for work that must outlast your terminal."),
        StopReason::JobEnded | StopReason::BadExit { .. } | StopReason::TaskFailure { .. } => return None,
    })
}

pub(super) fn failed_steps<'a>(facts: &'a Facts) -> impl Iterator<Item = &'a Step> {
    let has_failed = |step: &&Step| step.exit() != Exit::SUCCESS && step.stopped().is_none_or(is_own_doing);
    facts
        .attempt
        .steps
        .iter()
        .filter(|step| step.id != StepId::Batch)
        .filter(has_failed)
}

fn is_own_doing(stop: &StopReason) -> bool {
    matches!(stop, StopReason::BadExit { .. } | StopReason::TaskFailure { .. })
}

fn step_ending(step: &Step) -> String {
    let failure = step.reports().find_map(|report| report.failure.clone());
    let how = failure
        .or(step.stopped().map(wording::cause))
        .unwrap_or_else(|| wording::death(step.exit()));
    format!("Step {} ({}) failed: {how}.", step.id, step.name)
}

fn failed(facts: &Facts, used: &Used) -> Cause {
    let job = facts.job();
    let is_missing = |report: &StepReport| report.failure.as_ref().is_some_and(|why| why.contains("No such file"));
    let patchy = failed_steps(facts).find(|step| step.reports().any(is_missing) && !step.reports().all(is_missing));
    let known = match patchy {
        Some(step) => {
            let lacking = step
                .parts
                .iter()
                .filter(|part| part.report.as_deref().is_some_and(is_missing));
            let nodes = words::hosts(lacking.map(|part| &part.node));
            let summary = format!(
                "did not find its program, {}, on {nodes}, though its other nodes have it",
                step.name
            );
            cause(
                "local-files",
                summary,
                "Keep it in a shared directory, or copy it with sbcast.",
            )
        }
        None => Diagnosis::of(facts)
            .of_failure()
            .unwrap_or_else(|| silence::cause_of(facts, used, failed_steps(facts).last())),
    };
    known
        .with(failed_steps(facts).take(3).map(step_ending))
        .with([format!("How it ended: {}.", wording::death(job.exit))])
}

/// A job's status is only that of its script's last command.
fn masked(facts: &Facts) -> Option<Cause> {
    let advice = "Put set -eo pipefail after the directives, so that a failure ends the job.";
    let diagnosis = Diagnosis::of(facts);
    let failures: Vec<_> = failed_steps(facts).map(step_ending).collect();
    if failures.is_empty() {
        let trouble = diagnosis.known_cause()?;
        let is_plain_error = matches!(trouble.id.as_str(), "crash" | "python-error" | "program-error");
        return Some(Cause {
            id: if is_plain_error {
                "exit-masked".into()
            } else {
                trouble.id.clone()
            },
            summary: format!("is marked COMPLETED, but {}", trouble.summary),
            ..trouble.with([advice.into()])
        });
    }
    let summary = format!(
        "is marked COMPLETED, but {} failed",
        count(failures.len() as u32, "step")
    );
    let found = match diagnosis.of_failure() {
        Some(trouble) => Cause {
            id: "exit-masked".into(),
            summary: format!("{summary}: it {}", trouble.summary),
            ..trouble.with([advice.into()])
        },
        None => cause("exit-masked", summary, advice).with(facts.log.ending()),
    };
    Some(found.with(failures.into_iter().take(3)))
}

fn killed_in_background(facts: &Facts) -> Option<Cause> {
    let steps = &facts.attempt.steps;
    let left: u32 = steps
        .iter()
        .filter(|step| step.id == StepId::Batch)
        .flat_map(Step::reports)
        .map(|report| report.leftovers)
        .sum();
    let cut: Vec<_> = steps
        .iter()
        .filter(|step| matches!(step.stopped(), Some(StopReason::JobEnded | StopReason::Abandoned)))
        .collect();
    // Some programs leave helpers behind, which is no loss.
    let has_background = facts
        .script
        .as_ref()
        .is_none_or(|script| script.shell.commands.iter().any(|command| command.at.in_background));
    let evidence = match cut.is_empty() {
        true if left > 0 && has_background => format!("{left} of its processes were still running, and were killed."),
        true => {
            let unawaited = facts
                .script
                .as_ref()
                .filter(|_| facts.is_from_slurm)?
                .shell
                .left_running()?;
            format!("Nothing waits for line {} of its script.", unawaited.at.line)
        }
        false => {
            format!(
                "These steps were still running, and were killed: {}.",
                words::list(cut.iter().map(|step| step.id))
            )
        }
    };
    let summary = "is marked COMPLETED, but its script ended before its background work";
    Some(cause("background-no-wait", summary, "End the script with wait.").with([evidence]))
}

fn singletons(facts: &Facts) -> Option<Cause> {
    let step = facts
        .attempt
        .steps
        .iter()
        .find(|step| step.tasks() > 1 && step.reports().all(|report| !report.used_mpi))?;
    let is_alone = |line: &&str| {
        let numbers: Vec<_> = line
            .split(|c: char| !c.is_ascii_digit())
            .filter(|digits| !digits.is_empty())
            .collect();
        let is_of_ranks = ["rank", "process"]
            .iter()
            .any(|word| line.to_lowercase().contains(word));
        is_of_ranks && numbers.windows(2).any(|pair| pair == ["0", "1"])
    };
    let alone: Vec<_> = facts.log.text.lines().filter(is_alone).collect();
    let summary = format!(
        "ran {} separate copies of {}, each as rank 0 of 1",
        step.tasks(),
        step.name
    );
    (alone.len() >= step.tasks() as usize).then(|| {
        cause(
            "mpi-singletons",
            summary,
            "Use srun --mpi=pmix, or the library's own mpirun.",
        )
        .with(facts.log.quote(&alone[..1]))
    })
}
