//! An array as a whole: its failed tasks, grouped by cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use muster_model::{IndexSet, JobId, JobState, TaskSummary};
use muster_slurm::values::states;
use serde::Serialize;

use super::Answer;
use crate::words::{count, duration, hosts, size};

const MOST_GROUPS_SHOWN: usize = 10;
const MOST_INDEX_CHARS: usize = 300;
/// Fewer failures than this may share a node by chance.
const LEAST_TELLING_TASKS: usize = 2;

/// Tasks that failed for one reason.
#[derive(Debug, Serialize)]
pub struct Group {
    /// As `--array` takes them.
    pub tasks: String,
    pub count: u32,
    pub cause: Option<String>,
    /// The task that the words below are about.
    pub example: String,
    pub summary: String,
    pub fix: Option<String>,
    /// What its tasks have in common.
    pub shared: Vec<String>,
    #[serde(skip)]
    pub options: Vec<String>,
    #[serde(skip)]
    what: String,
}

/// Like `1-9,20-40:2`.
pub fn array_indexes(tasks: &IndexSet) -> String {
    let even = muster_model::ArrayRequest::over(tasks, None);
    if even.stride > 1 && even.count > 3 {
        format!("{}-{}:{}", even.first, even.last, even.stride)
    } else {
        tasks.to_string()
    }
}

/// What makes two answers the same cause, though their numbers differ.
pub fn kind_of(answer: &Answer) -> String {
    let what = answer.what.split(" (first in rank").next().unwrap_or_default();
    let is_of_record = matches!(
        answer.cause.as_deref(),
        Some("oom" | "timeout" | "node-fail" | "cancelled" | "deadline")
    );
    let words = if is_of_record {
        String::new()
    } else {
        what.replace(|c: char| c.is_ascii_digit(), "")
    };
    format!("{:?} {words}", answer.cause)
}

impl Group {
    /// `answer` is about one of the `members`, which are some of `all`.
    pub fn of(answer: &Answer, members: &[&TaskSummary], all: &[TaskSummary]) -> Self {
        let tasks = IndexSet::from_iter(members.iter().flat_map(|member| member.tasks.iter()));
        let succeeded = Vec::from_iter(
            all.iter()
                .filter(|task| task.state == JobState::Completed && !task.has_failed_step),
        );
        let shared = [
            shared_node(members, &succeeded),
            shared_size(answer, members, &succeeded),
            shared_indexes(&tasks, &succeeded),
        ];
        let mut options = answer.options.clone();
        options.extend(
            suspect_nodes(members, &succeeded)
                .filter(|_| options.is_empty() && members.len() > LEAST_TELLING_TASKS)
                .map(|nodes| format!("--exclude={nodes}")),
        );
        Self {
            count: tasks.len(),
            tasks: array_indexes(&tasks),
            cause: answer.cause.clone(),
            example: answer.job.clone(),
            summary: answer.summary.clone(),
            fix: answer.fix.clone(),
            shared: shared.into_iter().flatten().collect(),
            options,
            what: answer.what.clone(),
        }
    }
}

/// The nodes of these tasks, if no task succeeded there and some did elsewhere.
fn suspect_nodes(members: &[&TaskSummary], succeeded: &[&TaskSummary]) -> Option<String> {
    let nodes = BTreeSet::from_iter(members.iter().filter_map(|member| member.node.as_deref()));
    let is_there = |task: &&TaskSummary| task.node.as_deref().is_some_and(|node| nodes.contains(node));
    let is_telling = !nodes.is_empty() && members.len() >= LEAST_TELLING_TASKS * nodes.len() && !succeeded.is_empty();
    (is_telling && !succeeded.iter().any(is_there)).then(|| hosts(nodes))
}

fn shared_node(members: &[&TaskSummary], succeeded: &[&TaskSummary]) -> Option<String> {
    let nodes = suspect_nodes(members, succeeded)?;
    Some(format!("All of them ran on {nodes}, where no task succeeded."))
}

fn shared_size(answer: &Answer, members: &[&TaskSummary], succeeded: &[&TaskSummary]) -> Option<String> {
    let most_mb = succeeded.iter().map(|task| task.peak_mb).max()?;
    let longest = succeeded.iter().map(|task| task.seconds).max()?;
    let least_mb = members.iter().map(|task| task.peak_mb).min()?;
    match answer.cause.as_deref() {
        Some("oom") => Some(format!("Those that succeeded used at most {}.", size(most_mb))),
        Some("timeout") => Some(format!("Those that succeeded took at most {}.", duration(longest))),
        _ if least_mb > (2 * most_mb).max(100) => Some(format!(
            "Each used {} or more, and those that succeeded at most {}.",
            size(least_mb),
            size(most_mb)
        )),
        _ => None,
    }
}

fn shared_indexes(tasks: &IndexSet, succeeded: &[&TaskSummary]) -> Option<String> {
    let highest = succeeded.iter().filter_map(|task| task.tasks.last()).max()?;
    (tasks.first()? > highest && tasks.len() as usize >= LEAST_TELLING_TASKS).then(|| {
        format!(
            "No index above {highest} succeeded: the inputs may grow with the index, or there may be no more of them."
        )
    })
}

fn tally(all: &[TaskSummary]) -> String {
    let mut counts = BTreeMap::<_, u32>::new();
    for task in all {
        *counts.entry(task.state).or_default() += task.tasks.len().max(1);
    }
    let each = counts
        .iter()
        .map(|(&state, count)| format!("{count} {}", states::names(state).0));
    Vec::from_iter(each).join(", ")
}

impl Answer {
    /// Widens the answer about one component to its whole job.
    pub fn count_components(&mut self, all: &[TaskSummary]) {
        self.evidence
            .push(format!("Of its {} components: {}.", all.len(), tally(all)));
    }

    /// Widens the answer about one task to its whole array. `unread` tasks were grouped by how they ended alone.
    pub fn cover_array(&mut self, id: JobId, all: &[TaskSummary], mut groups: Vec<Group>, unread: usize) {
        let total: u32 = all.iter().map(|task| task.tasks.len()).sum();
        let states = format!("Of the {} of job {id}: {}.", count(total, "task"), tally(all));
        if groups.is_empty() {
            self.evidence.push(states);
            return;
        }
        groups.sort_by_key(|group| Reverse(group.count));
        let failed: u32 = groups.iter().map(|group| group.count).sum();
        let largest = &groups[0];
        let share = match (groups.len(), largest.count) {
            (1, 1) => "Task".into(),
            (1, _) => "All went as task".into(),
            (_, count) => format!("{count} went as task"),
        };
        let example = largest.example.rsplit('_').next().unwrap_or_default();
        let which = if share == "Task" { "" } else { ", which" };
        let reasons = if groups.len() > 1 {
            format!(", for {} reasons", groups.len())
        } else {
            String::new()
        };
        self.summary = format!(
            "In job {id}, {failed} of {total} tasks failed{reasons}. {share} {example}{which} {}.",
            largest.what
        );
        self.evidence.push(states);
        for group in groups.iter().take(MOST_GROUPS_SHOWN) {
            let indexes = match group
                .tasks
                .get(..MOST_INDEX_CHARS)
                .and_then(|start| start.rsplit_once(','))
            {
                Some((start, _)) => format!("{start},... (--json has all)"),
                None => group.tasks.clone(),
            };
            self.evidence.push(format!(
                "{}, --array={indexes}: {}.",
                count(group.count, "task"),
                group.what
            ));
            self.evidence
                .extend(group.shared.iter().map(|line| format!("  {line}")));
            let other_fix = group.fix.as_ref().filter(|_| group.fix != self.fix);
            self.evidence.extend(other_fix.map(|fix| format!("  Try: {fix}")));
        }
        if groups.len() > MOST_GROUPS_SHOWN {
            self.evidence.push(format!(
                "--json has the other {} reasons.",
                groups.len() - MOST_GROUPS_SHOWN
            ));
        }
        if unread > 0 {
            self.evidence.push(format!(
                "The logs of {unread} were not read; each of those is counted with the last before it that ended alike."
            ));
        }
        self.options = Vec::from_iter(groups.iter().flat_map(|group| group.options.clone()));
        if all.iter().any(TaskSummary::has_failed) {
            let fix = if self.options.is_empty() { "" } else { " --fix" };
            self.evidence.push(format!(
                "muster rerun --failed{fix} {id} runs just the failed tasks again."
            ));
        }
        self.groups = groups;
    }
}
