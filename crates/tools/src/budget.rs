//! What is left of budgets, and how long it will last.

use std::f64::consts::LN_2;

use anyhow::Result;
use muster_client::{Client, caller};
use muster_model::{AccountTree, Budget, Spender, Timestamp};
use muster_proto::request;
use muster_slurm::values::dates;
use muster_slurm::wording::budgets;
use serde::Serialize;

/// Times are in minutes.
#[derive(Serialize)]
pub struct Row {
    pub holder: String,
    pub resource: String,
    pub budget: u64,
    pub used: f64,
    pub promised: f64,
    pub available: f64,
    pub per_day: f64,
    pub runs_out: Option<String>,
    pub resets: Option<String>,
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

/// Those of the accounts or qualities of service that are named, or else those that apply to the caller.
pub fn rows(cluster: &Client, names: &[String], is_for_all: bool) -> Result<Vec<Row>> {
    let (tree, me) = (cluster.call(request::Accounts)?, caller::identity());
    let partitions = cluster.view()?.partitions;
    let mut all = cluster.call(request::Budgets)?;
    all.retain(|Budget { spender, .. }| {
        let (Spender::Account(name) | Spender::Qos(name) | Spender::Member { account: name, .. }) = spender;
        let is_of_partition = partitions
            .iter()
            .filter_map(|partition| partition.rules.qos.as_ref())
            .any(|qos| *spender == Spender::Qos(qos.into()));
        match names {
            [] => is_for_all || me.uid == 0 || is_of_partition || concerns(spender, &me.user, &tree),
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
    Ok(all.iter().map(row).collect())
}
