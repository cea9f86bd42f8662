//! `muster budget`.

use std::f64::consts::LN_2;

use anyhow::Result;
use muster_client::{Client, caller, console};
use muster_model::{AccountTree, Budget, Spender, Timestamp};
use muster_proto::request;
use muster_slurm::values::dates;
use muster_slurm::wording::budgets::{self, hours};
use serde::Serialize;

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

#[derive(Serialize)]
struct Row {
    holder: String,
    resource: String,
    budget: u64,
    used: f64,
    promised: f64,
    available: f64,
    per_day: f64,
    runs_out: Option<String>,
    resets: Option<String>,
}

fn concerns(spender: &Spender, name: &str, tree: &AccountTree) -> bool {
    let Some(user) = tree.users.get(name) else {
        return !tree.lists_users();
    };
    let is_coordinated = |account: &str| user.coordinates.iter().any(|top| tree.is_within(account, top));
    match spender {
        Spender::Account(top) => {
            is_coordinated(top) || user.accounts.keys().any(|account| tree.is_within(account, top))
        }
        Spender::Member { user, account, .. } => user == name || is_coordinated(account),
        Spender::Qos(qos) => user
            .accounts
            .keys()
            .any(|account| tree.terms(Some(name), account).allows_qos(qos)),
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let cluster = Client::find()?;
    let (tree, me) = (cluster.call(request::Accounts)?, caller::identity());
    let partitions = cluster.view()?.partitions;
    let mut all = cluster.call(request::Budgets)?;
    all.retain(|Budget { spender, .. }| {
        let (Spender::Account(name) | Spender::Qos(name) | Spender::Member { account: name, .. }) = spender;
        let is_of_partition = partitions
            .iter()
            .filter_map(|partition| partition.rules.qos.as_ref())
            .any(|qos| *spender == Spender::Qos(qos.into()));
        match &arguments.names[..] {
            [] => arguments.all || me.uid == 0 || is_of_partition || concerns(spender, &me.user, &tree),
            names => names.iter().any(|listed| listed.eq_ignore_ascii_case(name)),
        }
    });
    let half_life = cluster.about()?.config.priority.half_life.0.seconds().unwrap_or(0);
    let day = |time: Timestamp| dates::format(time, "%Y-%m-%d");
    let row = |budget: &Budget| Row {
        holder: budgets::spender(&budget.spender),
        resource: budgets::unit(&budget.measure),
        budget: budget.minutes,
        used: budget.figures.used,
        promised: budget.figures.promised,
        available: budget.available(),
        per_day: budget.figures.per_day,
        runs_out: budget
            .runs_out(dates::now(), half_life as f64 / 86_400.0 / LN_2)
            .map(day),
        resets: budget.next_reset.map(day),
    };
    let rows = Vec::from_iter(all.iter().map(row));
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
