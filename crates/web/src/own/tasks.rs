//! A map of an array's tasks, in a number of cells that does not grow with the array.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_model::IndexSet;
use serde_json::{Value, json};

use super::{Own, job};
use crate::queue::Counts;

const MOST_CELLS: u32 = 1000;

impl Own {
    pub(super) fn tasks(&self, id: &str) -> Result<Value> {
        let summaries = self.scheduler().task_summaries(&job::name(id)?)?;
        let indexes = IndexSet::from_iter(summaries.iter().flat_map(|summary| summary.tasks.iter()));
        let indexes = Vec::from_iter(indexes.iter());
        let per_cell = (indexes.len() as u32).div_ceil(MOST_CELLS).max(1) as usize;
        let mut counts = Counts::default();
        // Each with a task to look at, which is a failed one if there is any.
        let mut cells = BTreeMap::<usize, (Counts, u32)>::new();
        for summary in &summaries {
            counts.add(summary.state, summary.tasks.len().into());
            for index in summary.tasks.iter() {
                let cell = indexes.partition_point(|&other| other < index) / per_cell;
                let (counts, example) = cells.entry(cell).or_insert((Counts::default(), index));
                counts.add(summary.state, 1);
                if summary.has_failed() {
                    *example = index;
                }
            }
        }
        let cells = indexes.chunks(per_cell).zip(cells.values()).map(|(indexes, (counts, example))| {
            json!({ "first": indexes.first(), "last": indexes.last(), "example": example, "counts": counts.to_json() })
        });
        Ok(json!({ "counts": counts.to_json(), "per_cell": per_cell, "cells": Value::from_iter(cells) }))
    }
}
