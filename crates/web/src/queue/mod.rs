//! Jobs, kept so that a hundred thousand can be searched many times a second. An array is one line.

mod search;

use std::collections::{BTreeMap, HashMap};

use muster_model::{JobId, JobState, Rights};
use muster_slurm::values::states;
use serde_json::{Value, json};

pub(crate) use self::search::Search;
use crate::row::Row;

/// The states in which a job has nodes.
pub(crate) const ON_NODES: [JobState; 4] = [
    JobState::Running,
    JobState::Configuring,
    JobState::Suspended,
    JobState::Completing,
];

#[derive(Default)]
pub(crate) struct Queue {
    /// In order of id.
    lines: Vec<Line>,
    /// Of the jobs that are not the first of their families.
    families: HashMap<JobId, JobId>,
    counts: Counts,
    has_empty_lines: bool,
    /// Grows with each change.
    pub version: u64,
}

/// A job, array or heterogeneous job. Most searches need only what is outside the box.
pub(crate) struct Line {
    family: JobId,
    uid: u32,
    states: StateSet,
    awaits_approval: bool,
    members: Box<Members>,
}

#[derive(Default)]
struct Members {
    rows: BTreeMap<JobId, Box<Row>>,
    counts: Counts,
    awaiting_approval: u32,
    version: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct StateSet(u16);

impl StateSet {
    pub(crate) fn of(states: impl IntoIterator<Item = JobState>) -> Self {
        Self(states.into_iter().fold(0, |set, state| set | 1 << state as u16))
    }

    fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// How many jobs are in each state. Every task of an array counts.
#[derive(Clone, Default)]
pub(crate) struct Counts(Vec<(JobState, i64)>);

impl Counts {
    pub(crate) fn add(&mut self, state: JobState, count: i64) {
        match self.0.iter_mut().find(|(own, _)| *own == state) {
            Some((_, sum)) => *sum += count,
            None => self.0.push((state, count)),
        }
        self.0.retain(|&(_, sum)| sum != 0);
    }

    pub(crate) fn to_json(&self) -> Value {
        Value::from_iter(self.0.iter().map(|&(state, count)| (states::names(state).0, count)))
    }
}

impl Line {
    pub(crate) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.members.rows.values().map(Box::as_ref)
    }

    fn first(&self) -> &Row {
        self.rows().next().expect("a line with no rows is not listed")
    }

    fn is_seen_by(&self, rights: &Rights) -> bool {
        let viewer = &rights.principal;
        self.uid == viewer.identity.uid
            || rights.sees_every_job()
            || (!viewer.coordinates.is_empty() && viewer.manages(self.first().account.as_ref()))
    }

    /// The member that says most about how the whole stands.
    fn foremost(&self) -> &Row {
        let rank = |state: JobState| match state {
            JobState::Running => 0,
            _ if ON_NODES.contains(&state) => 1,
            JobState::Pending => 2,
            JobState::Completed => 4,
            _ => 3,
        };
        let states = self.members.counts.0.iter().map(|&(state, _)| state);
        let state = states.min_by_key(|&state| rank(state));
        self.rows().find(|row| Some(row.state) == state).unwrap_or(self.first())
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut shown = json!(self.foremost());
        shown["id"] = self.family.to_string().into();
        shown["awaits_approval"] = self.awaits_approval.into();
        shown["counts"] = self.members.counts.to_json();
        shown["version"] = self.members.version.into();
        shown
    }
}

impl Queue {
    fn place(&self, family: JobId) -> Result<usize, usize> {
        self.lines.binary_search_by_key(&family, |line| line.family)
    }

    pub(crate) fn put(&mut self, row: Row) {
        let place = self.place(row.family).unwrap_or_else(|place| {
            let line = Line {
                family: row.family,
                uid: row.uid,
                states: StateSet::default(),
                awaits_approval: false,
                members: Box::default(),
            };
            self.lines.insert(place, line);
            place
        });
        let rows = &mut self.lines[place].members.rows;
        if rows.get(&row.number).is_some_and(|known| **known == row) {
            return;
        }
        if row.number != row.family {
            self.families.insert(row.number, row.family);
        }
        if let Some(old) = rows.remove(&row.number) {
            self.count(place, &old, -1);
        }
        self.count(place, &row, 1);
        self.lines[place].members.rows.insert(row.number, row.into());
    }

    pub(crate) fn remove(&mut self, id: JobId) {
        let family = self.families.remove(&id).unwrap_or(id);
        if let Ok(place) = self.place(family)
            && let Some(old) = self.lines[place].members.rows.remove(&id)
        {
            self.count(place, &old, -1);
            self.has_empty_lines |= self.lines[place].members.rows.is_empty();
        }
    }

    /// Frees what [`remove`](Self::remove) has left, in one pass.
    pub(crate) fn tidy(&mut self) {
        if std::mem::take(&mut self.has_empty_lines) {
            self.lines
                .retain(|line| line.states.0 != 0 || !line.members.rows.is_empty());
        }
    }

    fn count(&mut self, place: usize, row: &Row, sign: i32) {
        let line = &mut self.lines[place];
        let members = &mut line.members;
        for counts in [&mut self.counts, &mut members.counts] {
            counts.add(row.state, i64::from(sign) * i64::from(row.count));
        }
        let approval = sign * i32::from(row.awaits_approval);
        members.awaiting_approval = members.awaiting_approval.saturating_add_signed(approval);
        self.version += 1;
        members.version = self.version;
        line.states = StateSet::of(members.counts.0.iter().map(|&(state, _)| state));
        line.awaits_approval = members.awaiting_approval > 0;
    }

    /// Those that the viewer may see, and that have a job in one of these states.
    pub(crate) fn lines<'a>(&'a self, rights: &'a Rights, states: StateSet) -> impl Iterator<Item = &'a Line> {
        let sees_all = rights.sees_every_job();
        let is_shown = move |line: &&Line| line.states.meets(states) && (sees_all || line.is_seen_by(rights));
        self.lines.iter().filter(is_shown)
    }

    /// The line that has this job.
    pub(crate) fn line(&self, rights: &Rights, id: JobId) -> Option<&Line> {
        let line = &self.lines[self.place(*self.families.get(&id).unwrap_or(&id)).ok()?];
        (line.states.0 != 0 && line.is_seen_by(rights)).then_some(line)
    }

    pub(crate) fn row(&self, rights: &Rights, id: JobId) -> Option<&Row> {
        self.line(rights, id)?.members.rows.get(&id).map(Box::as_ref)
    }

    pub(crate) fn counts(&self, rights: &Rights) -> Counts {
        if rights.sees_every_job() {
            return self.counts.clone();
        }
        let mut sum = Counts::default();
        for &(state, count) in self.lines(rights, StateSet(!0)).flat_map(|line| &line.members.counts.0) {
            sum.add(state, count);
        }
        sum
    }
}
