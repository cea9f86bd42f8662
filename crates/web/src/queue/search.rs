//! Picks, sorts and pages the lines of a queue.

use std::cmp::Ordering;

use anyhow::{Error, Result};
use muster_model::Rights;
use muster_slurm::values::{self, dates, states};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Line, ON_NODES, Queue, StateSet};
use crate::row::Row;

const USUAL_LINES: usize = 50;
const MOST_LINES: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Search {
    state: Option<String>,
    user: Option<String>,
    /// Within the id, name, partition or account.
    text: Option<String>,
    partition: Option<String>,
    node: Option<String>,
    awaits_approval: bool,
    sort: Column,
    ascending: bool,
    offset: usize,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Column {
    #[default]
    Id,
    Name,
    User,
    Partition,
    State,
    Cpus,
    Elapsed,
}

impl Search {
    pub(crate) fn uid(&self) -> Result<Option<u32>> {
        self.user.as_deref().map(values::uid).transpose().map_err(Error::msg)
    }

    fn states(&self) -> Result<StateSet> {
        Ok(match (&self.state, &self.node) {
            (Some(names), _) => StateSet::of(states::parse(names).map_err(Error::msg)?),
            (None, Some(_)) => StateSet::of(ON_NODES),
            (None, None) => StateSet(!0),
        })
    }

    fn pick<'a>(&self, queue: &'a Queue, rights: &'a Rights) -> Result<Vec<&'a Line>> {
        let (uid, states) = (self.uid()?, self.states()?);
        let text = self.text.as_deref().unwrap_or_default().trim().to_lowercase();
        let unlisted = &rights.unlisted_partitions;
        let matches = |row: &Row| {
            states.meets(StateSet::of([row.state]))
                && (row.uid == rights.principal.identity.uid || !unlisted.contains(&row.partition))
                && self.partition.as_ref().is_none_or(|name| *name == row.partition)
                && self.node.as_ref().is_none_or(|name| row.nodes.contains(name))
                && (text.is_empty() || row.has_text(&text))
        };
        let needs_rows = !text.is_empty() || self.partition.is_some() || self.node.is_some() || !unlisted.is_empty();
        let is_picked = |line: &&Line| {
            uid.is_none_or(|uid| uid == line.uid)
                && (line.awaits_approval || !self.awaits_approval)
                && (!needs_rows || line.rows().any(matches))
        };
        Ok(queue.lines(rights, states).filter(is_picked).collect())
    }

    /// Puts the first `count` in their places. They come in order of id.
    fn sort(&self, lines: &mut Vec<&Line>, count: usize) {
        if self.sort == Column::Id {
            if !self.ascending {
                lines.reverse();
            }
            return;
        }
        let now = dates::now();
        let compare = |a: &&Row, b: &&Row| {
            let order = match self.sort {
                Column::Id => Ordering::Equal,
                Column::Name => a.name.cmp(&b.name),
                Column::User => a.user.cmp(&b.user),
                Column::Partition => a.partition.cmp(&b.partition),
                Column::State => (a.state as u8).cmp(&(b.state as u8)),
                Column::Cpus => a.cpus.cmp(&b.cpus),
                Column::Elapsed => a.elapsed.at(now).cmp(&b.elapsed.at(now)),
            };
            let order = order.then(a.family.cmp(&b.family));
            if self.ascending { order } else { order.reverse() }
        };
        let mut keyed = Vec::from_iter(lines.iter().map(|&line| (line.foremost(), line)));
        if count < keyed.len() {
            keyed.select_nth_unstable_by(count, |a, b| compare(&a.0, &b.0));
            keyed.truncate(count);
        }
        keyed.sort_unstable_by(|a, b| compare(&a.0, &b.0));
        *lines = keyed.into_iter().map(|(_, line)| line).collect();
    }

    pub(crate) fn run(&self, queue: &Queue, rights: &Rights) -> Result<Value> {
        let mut lines = self.pick(queue, rights)?;
        let total = lines.len();
        let end = self
            .offset
            .saturating_add(self.limit.unwrap_or(USUAL_LINES).min(MOST_LINES));
        self.sort(&mut lines, end);
        let page = lines.iter().take(end).skip(self.offset).map(|line| line.to_json());
        Ok(json!({ "total": total, "jobs": Value::from_iter(page) }))
    }
}
