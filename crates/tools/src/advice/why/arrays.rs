//! Sorts an array's failed tasks by cause, reading as many of their logs as there is time for.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use muster_advisor::why::{self, Answer, Group, Log};
use muster_model::{Attempt, JobId, JobState, TaskSummary};

use super::{Inquiry, Submitted};
use crate::advice::host::Host;
use crate::advice::logs;

const MOST_READ_BYTES: u64 = 16 << 10;
/// The logs of this many tasks are read however long that takes, and more only within the time.
const ALWAYS_READ: usize = 500;
const READING_TIME: Duration = Duration::from_millis(500);
/// Each takes a few requests to the server.
const MOST_GROUPS_EXAMINED: usize = 12;

/// Tasks with one cause, and what is said of the first.
struct Kin<'a> {
    answer: Answer,
    members: Vec<&'a TaskSummary>,
}

impl Inquiry<'_> {
    pub(super) fn array(&self, id: JobId, all: &[TaskSummary], telling: &TaskSummary) -> Result<Answer> {
        let mut by_ending = BTreeMap::<_, Vec<_>>::new();
        for task in all.iter().filter(|task| task.has_failed() || task.has_failed_step) {
            by_ending.entry((task.state, task.exit)).or_default().push(task);
        }
        let deadline = Instant::now() + READING_TIME;
        let mut kinds = BTreeMap::<String, Kin>::new();
        let mut unread = 0;
        let mut submitted = None;
        for tasks in by_ending.into_values() {
            let (model, _) = self.scheduler.attempts_of(tasks[0].id)?;
            let submitted = submitted.get_or_insert_with(|| self.submitted(&model.job));
            unread += self.sort(&tasks, model, submitted, deadline, &mut kinds);
        }
        let mut kinds = Vec::from_iter(kinds.into_values());
        kinds.sort_by_key(|kin| std::cmp::Reverse(kin.members.iter().map(|task| task.tasks.len()).sum::<u32>()));
        for kin in kinds.iter_mut().take(MOST_GROUPS_EXAMINED) {
            kin.answer = self.one(kin.members[0])?;
        }
        let groups = Vec::from_iter(kinds.iter().map(|kin| Group::of(&kin.answer, &kin.members, all)));
        let mut answer = match kinds.into_iter().next() {
            Some(largest) => largest.answer,
            None => self.one(telling)?,
        };
        answer.cover_array(id, all, groups, unread);
        Ok(answer)
    }

    /// Adds tasks that ended as `model` did to their kinds. Returns how many logs it left unread.
    fn sort<'a>(
        &self,
        tasks: &[&'a TaskSummary],
        mut model: Attempt,
        submitted: &Submitted,
        deadline: Instant,
        kinds: &mut BTreeMap<String, Kin<'a>>,
    ) -> usize {
        if self.scheduler.is_slurm() {
            logs::recall_logs(&mut model.job, submitted.script.as_ref());
        }
        let host = Host::of(&model.job);
        let is_told_by_log = matches!(model.job.state(), JobState::Failed | JobState::Completed);
        let mut kind_of_text = HashMap::new();
        let mut kind_of_task = BTreeMap::new();
        for (count, place) in spread_over(tasks.len()).enumerate() {
            if count > 0 && (!is_told_by_log || (count >= ALWAYS_READ && Instant::now() > deadline)) {
                break;
            }
            stand_in_for(&mut model, tasks[place]);
            let log = logs::read(&model.job, MOST_READ_BYTES);
            let kind = kind_of_text.entry(without_numbers(&log)).or_insert_with(|| {
                let answer = why::explain(&self.facts(model.clone(), log, submitted, &host));
                let kind = why::kind_of(&answer);
                let members = Vec::new();
                kinds.entry(kind.clone()).or_insert(Kin { answer, members });
                kind
            });
            kind_of_task.insert(place, kind.clone());
        }
        for (place, task) in tasks.iter().enumerate() {
            let last_read = kind_of_task.range(..=place).next_back();
            if let Some(kin) = last_read.and_then(|(_, kind)| kinds.get_mut(kind)) {
                kin.members.push(task);
            }
        }
        if is_told_by_log {
            tasks.len() - kind_of_task.len()
        } else {
            0
        }
    }
}

/// Every place below `count`, in an order of which any start is spread evenly over them all.
fn spread_over(count: usize) -> impl Iterator<Item = usize> {
    let size = count.next_power_of_two();
    let reversed = move |number: usize| {
        number
            .reverse_bits()
            .checked_shr(usize::BITS - size.ilog2())
            .unwrap_or(0)
    };
    (0..size).map(reversed).filter(move |&place| place < count)
}

/// Makes the record of one task give the name of another's log.
fn stand_in_for(model: &mut Attempt, task: &TaskSummary) {
    let job = &mut model.job;
    job.id = task.id;
    if let Some(array) = &mut job.array {
        array.tasks = task.tasks.clone();
    }
    if let Some((first, node)) = job
        .run
        .as_mut()
        .and_then(|run| run.allocations.first_mut())
        .zip(task.node.clone())
    {
        first.node = node;
    }
}

fn without_numbers(log: &Log) -> String {
    log.text.replace(|c: char| c.is_ascii_digit(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_comes_once_and_the_first_few_are_spread_out() {
        assert_eq!(Vec::from_iter(spread_over(6)), [0, 4, 2, 1, 5, 3]);
        assert_eq!(Vec::from_iter(spread_over(1)), [0]);
    }
}
