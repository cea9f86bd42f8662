//! `muster budget`.

use anyhow::Result;
use muster_client::{Client, console};
use muster_slurm::wording::budgets::hours;
use muster_tools::budget::{self, Row};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Only these accounts, with their users, or qualities of service [default: those that you use or coordinate]
    names: Vec<String>,
    /// Every budget that you may see
    #[arg(short, long, conflicts_with = "names")]
    all: bool,
    /// Print JSON, with times in minutes
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let rows = budget::rows(&Client::find()?, &arguments.names, arguments.all)?;
    let text = match rows.len() {
        _ if arguments.json => serde_json::to_string_pretty(&rows)? + "\n",
        0 if arguments.names.is_empty() => "No budget applies to you.\n".into(),
        0 => "There is no such budget that you may see.\n".into(),
        _ => table(&rows),
    };
    Ok(console::print(text)?)
}

fn table(rows: &[Row]) -> String {
    let titles = [
        "BUDGET OF",
        "HOURS OF",
        "TOTAL",
        "USED",
        "PROMISED",
        "AVAILABLE",
        "A DAY",
        "RUNS OUT",
    ]
    .map(String::from);
    let cells = |row: &Row| {
        let [total, used, promised, available, rate] =
            [row.budget as f64, row.used, row.promised, row.available, row.per_day].map(hours);
        let lasts = || {
            row.resets.as_ref().map_or("not at this rate".into(), |day| {
                format!("not before its reset on {day}")
            })
        };
        [
            row.holder.clone(),
            row.resource.clone(),
            total,
            used,
            promised,
            available,
            rate,
            row.runs_out.clone().unwrap_or_else(lasts),
        ]
    };
    let lines = Vec::from_iter([titles].into_iter().chain(rows.iter().map(cells)));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..8).map(width));
    let line = |cells: &[String; 8]| {
        let padded = cells
            .iter()
            .zip(&widths)
            .enumerate()
            .map(|(column, (cell, &width))| match column {
                2..7 => format!("{cell:>width$}"),
                _ => format!("{cell:<width$}"),
            });
        Vec::from_iter(padded).join("  ").trim_end().to_owned() + "\n"
    };
    lines.iter().map(line).collect()
}
