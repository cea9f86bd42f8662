//! Use, waste, waits and budgets. The figures are those of `muster report` and `muster budget`.

use std::sync::Arc;

use anyhow::{Result, bail};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::Response;
use muster_advisor::report::Period;
use muster_model::Timestamp;
use muster_slurm::values::dates;
use muster_tools::advice::period::{self, Selection};
use muster_tools::budget;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Own;
use crate::reply::{blocking, respond};

const ACCOUNTED_DAYS: i64 = 7;
const MOST_NAMES: usize = 500;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    /// In seconds since 1970.
    from: Option<u32>,
    to: Option<u32>,
    user: Option<String>,
    account: Option<String>,
}

/// A spreadsheet would take these for the start of a formula.
fn as_text(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    format!("{}{cell}", if is_formula { "'" } else { "" })
}

impl Own {
    fn period(&self, choice: Choice) -> Result<Period> {
        let time = |seconds: u32| Timestamp::from_seconds(seconds.into());
        let selection = Selection {
            user: choice.user,
            account: choice.account,
            since: choice.from.map(time),
            until: choice.to.map(time),
        };
        period::gather(&self.scheduler(), &selection)
    }

    pub(super) fn usage(&self, choice: Choice) -> Result<Value> {
        let mut period = self.period(choice)?;
        let mut names = Vec::from_iter(std::mem::take(&mut period.names));
        names.sort_by(|a, b| b.1.cpu_hours.total_cmp(&a.1.cpu_hours));
        let left_out = names.len().saturating_sub(MOST_NAMES);
        period.names = names.into_iter().take(MOST_NAMES).collect();
        let mut shown = json!(period);
        shown["names_left_out"] = left_out.into();
        Ok(shown)
    }

    pub(super) async fn usage_as_csv(self: Arc<Self>, by: String, choice: Choice) -> Response {
        let headers = [
            (CONTENT_TYPE, "text/csv; charset=utf-8"),
            (CONTENT_DISPOSITION, "attachment"),
        ];
        respond(blocking(move || Ok((headers, table(&self.period(choice)?, &by)?))).await)
    }

    pub(super) fn hours_by_account(&self) -> Result<Value> {
        let from = dates::now().plus_seconds(-ACCOUNTED_DAYS * 86_400).seconds();
        let period = self.period(Choice {
            from: Some(from.try_into()?),
            ..Choice::default()
        })?;
        let rows = period.accounts.iter().map(|(account, totals)| {
            json!({
                "account": Some(account).filter(|account| !account.is_empty()),
                "jobs": totals.runs,
                "cpu_hours": totals.cpu_hours,
                "gpu_hours": totals.gpu_hours,
            })
        });
        Ok(json!({ "days": ACCOUNTED_DAYS, "accounts": Value::from_iter(rows) }))
    }

    pub(super) fn budgets(&self) -> Result<Value> {
        let is_for_all = self.scheduler().is_administrator();
        Ok(json!({ "budgets": budget::rows(&self.cluster, &[], is_for_all)? }))
    }
}

fn table(period: &Period, file: &str) -> Result<Vec<u8>> {
    let (heading, rows) = match file {
        "accounts.csv" => ("account", &period.accounts),
        "users.csv" => ("user", &period.users),
        "names.csv" => ("job_name", &period.names),
        _ => bail!("the tables are accounts.csv, users.csv and names.csv"),
    };
    let members = |totals| json!(totals).as_object().cloned().unwrap_or_default();
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(
        [heading]
            .into_iter()
            .chain(members(&period.total).keys().map(String::as_str)),
    )?;
    for (name, totals) in rows {
        let figures = members(totals).into_iter().map(|(_, figure)| figure.to_string());
        csv.write_record([as_text(name)].into_iter().chain(figures))?;
    }
    Ok(csv.into_inner()?)
}
