//! The jobs that wait only for resources.
//!
//! Jobs that want the same thing stand in one line. If the first in a line cannot start, none behind it can, so a
//! scheduling pass costs as much as there are lines, however long they are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use muster_model::*;

/// All that placement needs to know of a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Want {
    pub partitions: Vec<String>,
    pub shape: Shape,
    pub time_limit: Option<TimeLimit>,
}

impl Want {
    pub(crate) fn of(job: &Job) -> Self {
        let request = &job.request;
        Self { partitions: request.partitions.clone(), shape: request.shape.clone(), time_limit: request.time_limit }
    }
}

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    tier: Reverse<u16>,
    qos_priority: Reverse<u32>,
    nice: i32,
    family: JobId,
    first_task: Option<u32>,
    pub job: JobId,
}

impl Rank {
    pub(crate) fn of(job: &Job, tier: u16, qos_priority: u32) -> Self {
        let first_task = job.array.as_ref().and_then(|array| array.tasks.first());
        Self {
            tier: Reverse(tier),
            qos_priority: Reverse(qos_priority),
            nice: job.request.nice,
            family: job.family(),
            first_task,
            job: job.id,
        }
    }
}

/// What a line's jobs want: one thing, or one for each component.
pub(crate) type Wants = Arc<[Want]>;

#[derive(Default)]
pub(crate) struct Queue {
    lines: HashMap<Wants, BTreeSet<Rank>>,
    heads: BTreeMap<Rank, Wants>,
    places: HashMap<JobId, (Rank, Wants)>,
}

impl Queue {
    pub(crate) fn insert(&mut self, rank: Rank, wants: Vec<Want>) {
        let wants = self.lines.get_key_value(wants.as_slice()).map_or_else(|| wants.into(), |(same, _)| same.clone());
        self.places.insert(rank.job, (rank, wants.clone()));
        self.change_line(wants, |line| line.insert(rank));
    }

    pub(crate) fn remove(&mut self, job: JobId) {
        if let Some((rank, wants)) = self.places.remove(&job) {
            self.change_line(wants, |line| line.remove(&rank));
        }
    }

    fn change_line(&mut self, wants: Wants, change: impl FnOnce(&mut BTreeSet<Rank>) -> bool) {
        let line = self.lines.entry(wants.clone()).or_default();
        if let Some(head) = line.first() {
            self.heads.remove(head);
        }
        change(line);
        match line.first() {
            Some(&head) => drop(self.heads.insert(head, wants)),
            None => drop(self.lines.remove(&wants)),
        }
    }

    /// The best of the lines' first jobs that ranks behind `after`.
    pub(crate) fn next_head(&self, after: Option<Rank>) -> Option<(Rank, Wants)> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.heads.range((from, Bound::Unbounded)).next().map(|(&rank, wants)| (rank, wants.clone()))
    }

    /// The first job in this job's line, if it stands in one.
    pub(crate) fn head_of_line(&self, job: JobId) -> Option<JobId> {
        Some(self.lines.get(&self.places.get(&job)?.1)?.first()?.job)
    }
}
