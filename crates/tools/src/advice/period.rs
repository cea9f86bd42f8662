//! `muster report --user` and `--account`: use and waste over a period.

use anyhow::{Error, Result, ensure};
use muster_advisor::report::Period;
use muster_model::{Filter, HistoryQuery, Timestamp};
use muster_proto::request;
use muster_slurm::values;
use muster_slurm::values::dates::{self, Looking};

use crate::backend::Backend;

const USUAL_DAYS: i64 = 30;

/// Whose jobs, and when. With no user and no account, everyone's that the caller may see.
#[derive(Default)]
pub struct Selection {
    pub user: Option<String>,
    /// With the accounts below it.
    pub account: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

pub fn time(text: &str) -> Result<Timestamp, String> {
    dates::parse(text, Looking::Back)
}

pub fn gather(scheduler: &Backend, selection: &Selection) -> Result<Period> {
    let to = selection.until.unwrap_or(Timestamp::NEVER).min(dates::now());
    let from = selection.since.unwrap_or(to.plus_seconds(-USUAL_DAYS * 86_400));
    ensure!(
        from < to,
        "the period would cover no time; give a start that is in the past, and before its end"
    );
    let account = selection.account.as_ref().map(|account| account.to_lowercase());
    let title = match (&selection.user, &account) {
        (Some(user), Some(account)) => format!("Jobs of {user} in account {account}"),
        (Some(user), None) => format!("Jobs of {user}"),
        (None, Some(account)) => format!("Jobs in account {account}"),
        (None, None) => "All jobs".into(),
    };
    let blank = || Period::new(title.clone(), from, to);
    let cluster = match scheduler {
        Backend::Muster(cluster) => cluster,
        Backend::Slurm(slurm) => {
            let mut words = vec![
                format!("--starttime={}", dates::iso(from)),
                format!("--endtime={}", dates::iso(to)),
            ];
            words.push(
                selection
                    .user
                    .as_ref()
                    .map_or("--allusers".into(), |user| format!("--user={user}")),
            );
            words.extend(account.map(|account| format!("--accounts={account}")));
            let mut period = blank();
            for attempt in slurm.history(&Vec::from_iter(words.iter().map(String::as_str)))? {
                period.add(&attempt);
            }
            return Ok(period);
        }
    };
    let mut filter = Filter::default();
    filter.uids.extend(
        selection
            .user
            .as_deref()
            .map(values::uid)
            .transpose()
            .map_err(Error::msg)?,
    );
    if let Some(top) = account {
        let tree = cluster.call(request::Accounts)?;
        let below = tree
            .accounts
            .keys()
            .filter(|other| **other != top && tree.is_within(other, &top));
        filter.accounts = below.cloned().chain([top.clone()]).collect();
    }
    let query = HistoryQuery {
        filter,
        from: Some(from),
        to: Some(to),
        every_attempt: true,
        may_skip_waiting: true,
        ..HistoryQuery::default()
    };
    let rights = cluster.call(request::RightsOf(None))?;
    cluster.fold_history(query, blank, |period, attempt| {
        if rights.sees_usage(&attempt.job.owner.user, attempt.job.request.account.as_deref()) {
            period.add(&attempt);
        }
    })
}
