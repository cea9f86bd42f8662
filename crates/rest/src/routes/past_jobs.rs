//! The record of jobs, as `sacct` reads it.

use anyhow::{Error, Result, ensure};
use axum::http::Method;
use muster_client::Refused;
use muster_model::{Attempt, Filter, HistoryQuery, Refusal, Timestamp};
use muster_proto::request;
use muster_slurm::fields::jobs::Row;
use muster_slurm::json::accounted::{AccountedJob, AccountedJobs};
use muster_slurm::values::dates::{self, Looking};
use muster_slurm::values::{self, Parsed, list_of, states};

use super::jobs::{named, subject};
use crate::call::Call;
use crate::members::check_hosts;
use crate::route::Route;

const PARAMETERS: &[&str] = &[
    "account",
    "cluster",
    "end_time",
    "groups",
    "job_name",
    "node",
    "partition",
    "qos",
    "reservation",
    "show_batch_script",
    "show_duplicates",
    "skip_steps",
    "start_time",
    "state",
    "step",
    "users",
    "wckey",
];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            Method::GET,
            "slurmdb/jobs/",
            "List past and present jobs; by default, today's",
            show_all,
        )
        .query(PARAMETERS),
        Route::new(Method::GET, "slurmdb/job/{job_id}", "Show a job's record", show_one),
    ]
}

fn document(call: &Call, attempts: &[Attempt]) -> Result<AccountedJobs> {
    let now = dates::now();
    let one = |Attempt { job, steps }: &Attempt| {
        let mut shown = AccountedJob::new(
            &Row {
                job,
                step: None,
                now,
                cluster: &call.cluster_name,
                accounting: true,
            },
            steps,
        );
        if call.flag("show_batch_script") && job.script.is_some() {
            // Other users' scripts stay blank.
            shown.script = call
                .cluster
                .call(request::Script(job.id))
                .map(|script| script.text.to_string())
                .unwrap_or_default();
        }
        shown
    };
    Ok(AccountedJobs {
        jobs: attempts.iter().map(one).collect(),
    })
}

fn show_one(call: &mut Call) -> Result<AccountedJobs> {
    let job = subject(call)?.job;
    let attempts = call.cluster.record_of(job.clone())?;
    ensure!(!attempts.is_empty(), Refused(Refusal::UnknownJob(job.id)));
    document(call, &attempts)
}

fn time(text: &str) -> Parsed<Timestamp> {
    let is_seconds = text.len() > 6 && text.bytes().all(|byte| byte.is_ascii_digit()) || text == "0";
    dates::parse(&format!("{}{text}", if is_seconds { "uts" } else { "" }), Looking::Back)
}

fn show_all(call: &mut Call) -> Result<AccountedJobs> {
    let text = |name| call.parameter(name).unwrap_or_default();
    check_hosts(text("node"))?;
    let filter = Filter {
        jobs: named(text("step"))?,
        uids: list_of(text("users"), values::uid).map_err(Error::msg)?,
        gids: list_of(text("groups"), values::gid).map_err(Error::msg)?,
        states: states::parse(text("state")).map_err(Error::msg)?,
        nodes: values::hosts(text("node")).map_err(Error::msg)?,
        names: call.list("job_name"),
        partitions: call.list("partition"),
        accounts: call.list("account"),
        qos: call.list("qos"),
        wckeys: call.list("wckey"),
        reservations: call.list("reservation"),
        ..Filter::default()
    };
    let [from, to] =
        ["start_time", "end_time"].map(|name| call.parameter(name).map(time).transpose().map_err(Error::msg));
    let (from, to) = dates::accounting_window(&filter, from?, to?.map(|to| to.plus_seconds(1))).map_err(Error::msg)?;
    let is_elsewhere = call.parameter("cluster").is_some() && !call.list("cluster").contains(&call.cluster_name);
    if is_elsewhere || (filter.states.is_empty() && call.parameter("state").is_some()) {
        return call.cluster.call(request::WhoAmI).and_then(|_| document(call, &[]));
    }
    let query = HistoryQuery {
        may_skip_waiting: false,
        newest: None,
        without_family: false,
        filter,
        from,
        to,
        every_attempt: call.flag("show_duplicates"),
        without_steps: call.flag("skip_steps"),
    };
    document(call, &call.cluster.history(query)?)
}
