//! What runs, and what is planned to.

use std::cmp::Reverse;

use muster_model::{Estimate, JobId, JobState, Rights, Timestamp};
use muster_slurm::values::dates;
use serde_json::{Value, json};

use crate::queue::{ON_NODES, Queue, StateSet};
use crate::row::Row;

const BARS: usize = 30;
/// As many as fit in one request.
const MOST_ASKED: usize = 200_000;

/// The waiting jobs whose starts are known, soonest first.
#[derive(Default, PartialEq)]
pub(crate) struct Plan(Vec<(Timestamp, JobId)>);

/// The jobs that could be planned, each with the name by which the server is asked about it.
pub(crate) fn candidates(queue: &Queue) -> (Vec<JobId>, Vec<(JobId, Option<u32>)>) {
    let everyones = Rights::default();
    let lines = queue.lines(&everyones, StateSet::of([JobState::Pending]));
    let rows = lines.flat_map(|line| line.rows());
    rows.filter(|row| row.state == JobState::Pending && !row.is_held)
        .take(MOST_ASKED)
        .map(|row| (row.number, row.lasting_name))
        .unzip()
}

impl Plan {
    pub(crate) fn new(jobs: Vec<JobId>, estimates: Vec<Option<Estimate>>) -> Self {
        let known = jobs.into_iter().zip(estimates);
        let mut starts = Vec::from_iter(known.filter_map(|(id, estimate)| Some((estimate?.start, id))));
        starts.retain(|&(start, _)| start != Timestamp::NEVER);
        starts.sort_unstable();
        Self(starts)
    }

    /// The largest of the jobs that run, and the first of those that are planned. The rest are counted.
    pub(crate) fn timeline(&self, queue: &Queue, rights: &Rights) -> Value {
        let rows = queue.lines(rights, StateSet::of(ON_NODES)).flat_map(|line| line.rows());
        let mut running = Vec::from_iter(rows.filter(|row| ON_NODES.contains(&row.state)));
        running.sort_by_key(|row| Reverse(row.cpus));
        let planned = Vec::from_iter(self.0.iter().filter_map(|&(start, id)| {
            let row = queue.row(rights, id).filter(|row| row.state == JobState::Pending)?;
            Some((start, row))
        }));
        let at_start = |&(start, row): &(Timestamp, &Row)| Row {
            started: Some(start.seconds()),
            ..row.clone()
        };
        let shown = running.iter().take(BARS).map(|&row| row.clone());
        json!({
            "now": dates::now().seconds(),
            "jobs": Vec::from_iter(shown.chain(planned.iter().take(BARS).map(at_start))),
            "running": running.len(),
            "planned": planned.len(),
            "counts": queue.counts(rights).to_json(),
        })
    }
}
