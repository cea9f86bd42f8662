//! `sprio`.

use std::ffi::OsString;

use anyhow::{Context, Error, Result};
use muster_client::{Client, console};
use muster_model::{Job, JobPriority, Weights};
use muster_proto::request;
use muster_slurm::fields::Format;
use muster_slurm::fields::priority::{JOBS, JobRow};
use muster_slurm::fields::{self, Layout, Style, Value};
use muster_slurm::options::QueryOptions;
use muster_slurm::values::ids;

/// The letters of the weighted factors, in the order of [`Factors::each`].
const FACTORS: [char; 6] = ['A', 'B', 'F', 'J', 'P', 'Q'];

/// Only the long form has the factors that carry no weight.
fn usual_format(options: &QueryOptions, weights: Weights) -> Format {
    let letters = FACTORS
        .into_iter()
        .zip(weights.each())
        .filter(|&(_, weight)| weight > 0 || options.long);
    let column = |(letter, _): (char, u32)| {
        if options.normalised {
            format!(" %10{}", letter.to_ascii_lowercase())
        } else {
            format!(" %.10{letter}")
        }
    };
    let (user, nice) = if options.long {
        (" %.8u %.8o", " %.11N %.20T")
    } else {
        ("", "")
    };
    let total = if options.normalised { "%10y" } else { "%.10Y %.10S" };
    Format::Letters(format!(
        "%.15i %9r{user} {total}{}{nice}",
        letters.map(column).collect::<String>()
    ))
}

pub(super) fn run(mut options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    options.jobs.extend(
        ids::parse(&super::texts(&others).join(","))
            .map_err(Error::msg)
            .context("Invalid job id")?,
    );
    let cluster = Client::find()?;
    cluster.check_name(&options.clusters)?;
    let config = cluster.about()?.config;
    let weights = config.priority.weights;
    let format = options
        .format
        .clone()
        .unwrap_or_else(|| usual_format(&options, weights));
    let layout = Layout::listing(JOBS, &format)
        .map_err(Error::msg)
        .context("Invalid job format specification")?;
    let mut text = String::new();
    let style = Style::default();
    if !options.no_header {
        layout.header(&mut text);
    }
    if options.weights {
        let named = FACTORS
            .into_iter()
            .zip(weights.each().map(Value::from))
            .chain([('i', "Weights".into()), ('S', 1.into())]);
        let named: Vec<_> = named.map(|(letter, value)| (format!("%{letter}"), value)).collect();
        let mut columns = layout
            .columns
            .iter()
            .map(|column| named.iter().find(|(letter, _)| column.field.is_named(letter)));
        layout.line(&mut text, &style, |_| {
            columns
                .next()
                .flatten()
                .map_or(Value::BLANK, |(_, value)| value.clone())
        });
        return Ok(console::print(text).map(|()| 0)?);
    }

    let priorities: Vec<(Job, JobPriority)> =
        cluster.list(request::Priorities(options.filter().unwrap_or_default()))?;
    let competing = priorities
        .iter()
        .filter(|(job, _)| job.hold.is_none() && job.dependency.is_none());
    let mut rows: Vec<_> = competing
        .map(|&(ref job, priority)| JobRow {
            job,
            priority,
            weights,
            cluster: &config.name,
        })
        .collect();
    if rows.is_empty() && !options.jobs.is_empty() {
        console::inform(
            "Unable to find jobs matching user/id(s) specified\nOnly jobs that wait for resources have a priority.",
        );
    }
    fields::sort(JOBS, options.sort.as_deref().unwrap_or("i"), &mut rows, |value, row| {
        value(row)
    })
    .map_err(Error::msg)
    .context("Invalid sort specification")?;
    for row in rows.iter() {
        layout.line(&mut text, &style, |value| value(row));
    }
    Ok(console::print(text).map(|()| 0)?)
}
