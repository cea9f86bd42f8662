//! `muster why`: why a job waits, failed or is slow.

mod arrays;
mod diagnosis;
mod ended;
mod log;
mod messages;
mod remedies;
mod rules;
mod silence;
mod slow;
mod waiting;

use std::collections::BTreeSet;

use muster_model::{
    Attempt, Budget, ClusterView, CpuTenure, Environment, FaultKind, HoldCause, Job, JobId, JobState, NodeView,
    Shortage, Step, StopReason, TaskSummary, Timestamp, WaitingStep,
};
use muster_slurm::printable;
use muster_slurm::values::{dates, ids, states};
use serde::Serialize;

pub use self::arrays::{Group, array_indexes, kind_of};
pub use self::log::{Log, without_colours};
pub use self::remedies::{Remedy, within_reach};
pub use self::rules::Rules;
use crate::check::Draft;
use crate::culprit::Scene;
use crate::surroundings::Surroundings;
use crate::used::Used;
use crate::words::{self, base_name};

pub struct Facts<'a> {
    /// The job, with what its running steps have used so far.
    pub attempt: Attempt,
    /// The job's attempts before it was requeued.
    pub earlier: Vec<Job>,
    /// Slurm's word for why it waits.
    pub reason: String,
    /// For a waiting job: the cluster, its live jobs, and the jobs that it depends on.
    pub view: Option<ClusterView>,
    pub others: Vec<Job>,
    pub budgets: Vec<Budget>,
    pub log: Log,
    pub script: Option<&'a Draft>,
    /// What it was submitted with.
    pub environment: Option<&'a Environment>,
    pub waiting_steps: Vec<WaitingStep>,
    /// The failure that keeps its dependency from ever coming true.
    pub root: Option<&'a Root>,
    pub rules: &'a Rules,
    pub around: &'a dyn Surroundings,
    /// Use is known only for whole steps, and not for each node.
    pub is_from_slurm: bool,
    pub now: Timestamp,
}

/// The failed job at the far end of a chain of dependencies.
pub struct Root {
    pub family: JobId,
    pub answer: Answer,
    /// The jobs that wait in between.
    pub between: Vec<JobId>,
}

#[derive(Debug, Serialize)]
pub struct Answer {
    pub job: String,
    pub state: &'static str,
    /// None if nothing is wrong.
    pub cause: Option<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub fix: Option<String>,
    /// The options of `sbatch` that would mend it, if any would.
    pub options: Vec<String>,
    /// For an array, its failed tasks.
    pub groups: Vec<Group>,
    /// The summary without the job's name.
    #[serde(skip)]
    pub what: String,
    /// The fix comes before the evidence, which can be long.
    #[serde(skip)]
    leads_with_fix: bool,
}

/// One thing that is wrong. Its summary follows the job's name.
struct Cause {
    id: String,
    summary: String,
    evidence: Vec<String>,
    fix: String,
    options: Vec<String>,
}

fn cause(id: &str, summary: impl Into<String>, fix: impl Into<String>) -> Cause {
    Cause {
        id: id.to_owned(),
        options: Vec::new(),
        summary: summary.into(),
        evidence: Vec::new(),
        fix: fix.into(),
    }
}

impl Cause {
    fn mended_by(self, options: Vec<String>) -> Self {
        Self { options, ..self }
    }

    fn with(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }
}

/// Why a node is not in service.
pub(crate) fn outage(node: &NodeView) -> &str {
    let record = &node.record;
    match record.down.as_ref().or(record.drain.as_ref()) {
        Some(remark) => &remark.reason,
        None if record.is_rebooting() => "it is rebooting",
        None if !record.power.is_on() => "it is powering down",
        None => "it does not respond",
    }
}

/// Of an array's tasks or a job's components, the one that most needs explaining.
pub fn most_telling(tasks: &[TaskSummary]) -> Option<&TaskSummary> {
    tasks.iter().min_by_key(|task| match task.state {
        JobState::Pending | JobState::Configuring => 2,
        JobState::Running | JobState::Suspended | JobState::Completing => 3,
        JobState::Cancelled => 4,
        JobState::Completed if task.has_failed_step => 1,
        JobState::Completed => 5,
        _ => 0,
    })
}

pub fn explain(facts: &Facts) -> Answer {
    let job = &facts.attempt.job;
    let used = Used::of(&facts.attempt, facts.now);
    let mut causes = if job.is_pending() {
        waiting::causes(facts)
    } else {
        Vec::from_iter(ended::cause_of(facts, &used))
    };
    causes.extend(configuring(facts));
    causes.extend(preempted(job));
    causes.extend(lingering(job));
    if matches!(job.state(), JobState::Running | JobState::Completed | JobState::Timeout) {
        causes.extend(slow::cause_of(facts, &used));
    }
    if job.hold_cause() != Some(HoldCause::Faults) {
        causes.extend(facts.earlier.iter().rev().find_map(requeued));
    }
    let what = causes
        .first()
        .map_or_else(|| untroubled(job, &used), |first| first.summary.clone());
    let mut answer = Answer {
        job: ids::show(job),
        state: states::names(job.state()).0,
        cause: causes.first().map(|first| first.id.clone()),
        summary: format!("Job {} ({}) {what}.", ids::show(job), job.request.name),
        evidence: retries(facts),
        fix: causes.first().map(|first| first.fix.clone()),
        options: causes.first().map(|first| first.options.clone()).unwrap_or_default(),
        groups: Vec::new(),
        what,
        leads_with_fix: job.has_ended() || facts.root.is_some() || !facts.waiting_steps.is_empty(),
    };
    for (place, cause) in causes.into_iter().enumerate() {
        if place > 0 {
            answer.evidence.push(format!("It also {}.", cause.summary));
        }
        answer.evidence.extend(cause.evidence);
    }
    let stuck = job
        .faults()
        .iter()
        .filter(|met| met.fault.kind == FaultKind::Unkillable && met.attempt == job.attempt);
    answer
        .evidence
        .extend(stuck.map(|met| format!("It left {} drained: {}.", met.node, met.fault.reason)));
    answer.evidence.extend(
        job.request
            .filter_notes
            .iter()
            .flat_map(|notes| muster_slurm::wording::filter_notes(notes)),
    );
    let lost = facts
        .script
        .iter()
        .flat_map(|script| script.lost_directives())
        .filter(|_| answer.cause.is_some());
    answer
        .evidence
        .extend(lost.map(|finding| format!("Line {} of its script: {}", finding.line, finding.message)));
    answer.evidence.extend(
        facts
            .log
            .fault
            .iter()
            .map(|why| format!("Its log could not be read: {why}.")),
    );
    if facts.is_from_slurm
        && matches!(answer.cause.as_deref(), None | Some("unknown" | "idle-allocation"))
        && !job.is_pending()
    {
        answer
            .evidence
            .push("Slurm does not record threads, GPU use, leftover processes or use over time.".into());
    }
    answer
}

fn configuring(facts: &Facts) -> Option<Cause> {
    let job = facts.job();
    let run = job.run.as_ref().filter(|_| job.is_configuring())?;
    let nodes = facts.view.iter().flat_map(|view| &view.nodes);
    let unready = nodes.filter(|node| !(node.responding && node.record.power.is_on()));
    let unready = Vec::from_iter(
        unready
            .map(|node| &node.record.name)
            .filter(|name| job.allocation_on(name).is_some()),
    );
    let summary = if run.server_hook().is_some() && unready.is_empty() {
        "waits for the site's prolog on the server".into()
    } else {
        format!("waits for {} to be powered up", words::hosts(unready))
    };
    let told = format!(
        "It has waited for {}, which does not count against its time limit.",
        words::duration(job.elapsed_seconds(facts.now))
    );
    Some(
        cause(
            "configuring",
            summary,
            "Wait. If that takes too long, the job goes back to the queue.",
        )
        .with([told]),
    )
}

fn lingering(job: &Job) -> Option<Cause> {
    let run = job.run.as_ref().filter(|_| job.state() == JobState::Completing)?;
    let busy = BTreeSet::from_iter(
        job.steps
            .iter()
            .flat_map(Step::live_parts)
            .map(|part| part.node.as_str()),
    );
    let summary = if busy.is_empty() && run.awaited_epilogs.is_empty() {
        "waits for the site's epilog on the server".into()
    } else if busy.is_empty() {
        format!(
            "waits for the site's epilog on {}",
            words::hosts(run.awaited_epilogs.iter().map(String::as_str))
        )
    } else {
        format!("waits for its processes to end on {}", words::hosts(busy.into_iter()))
    };
    Some(cause(
        "completing",
        summary,
        "Wait. A node that takes too long is drained, and the job then ends.",
    ))
}

/// A job that runs, and yet is not getting on.
fn preempted(job: &Job) -> Option<Cause> {
    if let Some(notice) = job.preemption_notice().filter(|_| job.is_running()) {
        let summary = format!(
            "is to be ended by {}, since {}",
            dates::iso(notice.until),
            ended::stop_cause(&notice.why)
        );
        return Some(cause("node-fail", summary, ended::CHECKPOINT));
    }
    let is_waiting = job.is_running() && matches!(job.cpu_tenure(), CpuTenure::LentTo(_) | CpuTenure::Reclaimed);
    is_waiting.then(|| {
        cause(
            "suspended",
            "is suspended while other jobs have its CPUs",
            "Wait. It goes on when they have ended.",
        )
    })
}

fn requeued(earlier: &Job) -> Option<Cause> {
    if let Some(lapse) = earlier.lapse() {
        return Some(ended::lapsed("was requeued", lapse));
    }
    if let Some(met) = earlier.ending_fault() {
        let fix = if met.is_before_script {
            "Tell the administrator; the job had not begun."
        } else {
            ended::CHECKPOINT
        };
        let summary = format!("was requeued after a fault on {}", met.node);
        return Some(cause("node-fail", summary, fix).with(ended::faults(earlier)));
    }
    let stop = earlier
        .stopped()
        .filter(|stop| matches!(stop, StopReason::NodeFailure { .. } | StopReason::Preempted { .. }))?;
    let summary = format!("was requeued, since {}", ended::stop_cause(stop));
    Some(cause("node-fail", summary, ended::CHECKPOINT))
}

/// A line for each attempt that ran out of something, and was followed by one with more.
fn retries(facts: &Facts) -> Vec<String> {
    let later = facts.earlier.iter().skip(1).chain([facts.job()]);
    let told = facts
        .earlier
        .iter()
        .zip(later)
        .filter_map(|(job, next)| match job.shortage()? {
            Shortage::Memory if next.limits.memory != job.limits.memory => Some(format!(
                "It ran out of memory with {}, and was retried with more.",
                words::size(job.node_memory_mb())
            )),
            Shortage::Time if next.limits.time_limit > job.limits.time_limit => Some(format!(
                "It ran out of time with {}, and was retried with {}.",
                job.limits.time_limit, next.limits.time_limit
            )),
            _ => None,
        });
    let mut lines = Vec::from_iter(told);
    let has_asked = facts
        .job()
        .request
        .retry
        .as_ref()
        .is_some_and(|retry| match facts.job().shortage() {
            Some(Shortage::Memory) => retry.max_memory_mb.is_some(),
            _ => retry.max_time.is_some(),
        });
    if facts.job().has_ended() && facts.job().shortage().is_some() && (has_asked || !lines.is_empty()) {
        lines.push("It was not retried further, since its ceiling, a limit or a budget allows no more.".into());
    }
    lines
}

fn untroubled(job: &Job, used: &Used) -> String {
    let time = words::duration(used.seconds);
    match job.state() {
        JobState::Completed => format!("completed in {time}, and shows no sign of trouble"),
        JobState::Suspended => format!("was suspended by an administrator after {time}"),
        _ => format!(
            "has run for {time} on {}, and shows no sign of trouble",
            words::hosts(job.nodes())
        ),
    }
}

impl Facts<'_> {
    fn id(&self) -> String {
        ids::show(self.job())
    }

    fn scene(&self) -> Scene<'_> {
        Scene {
            around: self.around,
            job: Some(self.job()),
            script: self.script.map(|script| (script.text.as_str(), &script.shell)),
            line: None,
            environment: self.environment,
        }
    }

    fn script_line(&self, number: usize) -> Option<String> {
        let text = self.script?.text.lines().nth(number.checked_sub(1)?)?;
        Some(format!("Line {number} of its script: {}", log::quoted(text)))
    }

    fn job(&self) -> &Job {
        &self.attempt.job
    }

    /// The command that submits it again, with one more option, which overrides any that the script has.
    fn again_with(&self, option: &str) -> String {
        let job = self.job();
        let name = option.split('=').next().unwrap_or(option);
        let is_replaced =
            |word: &str| word.starts_with(name) || (name.starts_with("--mem") && word.starts_with("--mem"));
        let script = job
            .request
            .command
            .as_deref()
            .map(base_name)
            .filter(|_| job.script.is_some());
        let words: Vec<_> = job.request.submit_line.split(' ').collect();
        let Some(place) = words.iter().position(|word| Some(base_name(word)) == script) else {
            let id = self.id();
            return match job.script {
                Some(_) => format!("muster rerun {id} {option}"),
                None => format!("Run it again with {option}."),
            };
        };
        let is_dropped =
            |at: usize| is_replaced(words[at]) || (is_replaced(words[at - 1]) && !words[at - 1].contains('='));
        let kept = (1..place).filter(|&at| !is_dropped(at)).map(|at| words[at]);
        ["sbatch"]
            .into_iter()
            .chain(kept)
            .chain([option])
            .chain(words[place..].iter().copied())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Answer {
    pub fn show(&self) -> String {
        let mut lines = vec![self.summary.clone()];
        lines.extend(self.evidence.iter().map(|line| format!("  {line}")));
        if let Some(fix) = &self.fix {
            let place = if self.leads_with_fix { 1 } else { lines.len() };
            lines.insert(place, format!("Try: {fix}"));
        }
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}
