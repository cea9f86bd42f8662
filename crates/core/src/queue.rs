//! The jobs that wait only for resources, or for room within their limits.
//!
//! One user's jobs that want the same thing stand in one line. If the first in a line cannot start, none behind it can,
//! so a scheduling pass costs as much as there are lines, however long they are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use muster_model::*;

use crate::limits::Payer;

/// All that placement needs to know of a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Want {
    pub partitions: Vec<String>,
    pub shape: Shape,
    pub time_limit: Option<TimeLimit>,
    pub reservation: Option<String>,
}

impl Want {
    pub(crate) fn of(JobRequest { partitions, shape, time_limit, reservation, .. }: &JobRequest) -> Self {
        let (partitions, shape, reservation) = (partitions.clone(), shape.clone(), reservation.clone());
        Self { partitions, shape, time_limit: *time_limit, reservation }
    }
}

/// What a line's jobs have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    /// One, or one for each component.
    pub wants: Vec<Want>,
    pub payer: Payer,
    pub nice: i32,
}

/// A job's place in its line, which also settles ties between lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    name: (JobId, Option<u32>),
    pub job: JobId,
}

impl Turn {
    pub(crate) fn of(job: &Job) -> Self {
        Self { name: job.lasting_name(), job: job.id }
    }
}

/// A line's place among the others. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// The room that a job has made must not go to another.
    pub is_preempting: Reverse<bool>,
    pub has_reservation: Reverse<bool>,
    pub tier: Reverse<u16>,
    pub priority: Reverse<i64>,
    pub turn: Turn,
}

#[derive(Clone, Default)]
struct Members {
    turns: BTreeSet<Turn>,
    rank: Option<Rank>,
}

#[derive(Clone, Default)]
pub(crate) struct Queue {
    lines: HashMap<Arc<Line>, Members>,
    ranked: BTreeMap<Rank, Arc<Line>>,
    /// Lines whose first jobs have changed, and some that have since emptied.
    unranked: Vec<Arc<Line>>,
    places: HashMap<JobId, (Turn, Arc<Line>)>,
}

impl Queue {
    pub(crate) fn insert(&mut self, turn: Turn, line: Line) {
        let line = self.lines.get_key_value(&line).map_or_else(|| Arc::new(line), |(same, _)| same.clone());
        self.places.insert(turn.job, (turn, line.clone()));
        let members = self.lines.entry(line.clone()).or_default();
        members.turns.insert(turn);
        if members.turns.first() == Some(&turn) {
            members.rank.take().map(|rank| self.ranked.remove(&rank));
            self.unranked.push(line);
        }
    }

    pub(crate) fn remove(&mut self, job: JobId) {
        let Some((turn, line)) = self.places.remove(&job) else { return };
        let Some(members) = self.lines.get_mut(&line) else { return };
        members.turns.remove(&turn);
        let was_first = members.rank.take_if(|rank| rank.turn == turn).and_then(|rank| self.ranked.remove(&rank));
        match members.turns.is_empty() {
            true => drop(self.lines.remove(&line)),
            false => self.unranked.extend(was_first),
        }
    }

    pub(crate) fn lines(&self) -> usize {
        self.lines.len()
    }

    pub(crate) fn forget_ranks(&mut self) {
        self.lines.values_mut().for_each(|members| members.rank = None);
        self.unranked.extend(std::mem::take(&mut self.ranked).into_values());
    }

    /// A line that needs a rank, with its first job.
    pub(crate) fn pop_unranked(&mut self) -> Option<(Arc<Line>, JobId)> {
        loop {
            let line = self.unranked.pop()?;
            if let Some(first) =
                self.lines.get(&line).filter(|own| own.rank.is_none()).and_then(|own| own.turns.first())
            {
                return Some((line, first.job));
            }
        }
    }

    pub(crate) fn set_rank(&mut self, line: Arc<Line>, rank: Rank) {
        self.lines.get_mut(&line).into_iter().for_each(|members| members.rank = Some(rank));
        self.ranked.insert(rank, line);
    }

    /// The best line that ranks behind `after`.
    pub(crate) fn next_line(&self, after: Option<Rank>) -> Option<(Rank, Arc<Line>)> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.ranked.range((from, Bound::Unbounded)).next().map(|(&rank, line)| (rank, line.clone()))
    }

    /// The first job in this job's line, if it stands in one.
    pub(crate) fn head_of_line(&self, job: JobId) -> Option<JobId> {
        Some(self.lines.get(&self.places.get(&job)?.1)?.turns.first()?.job)
    }
}
