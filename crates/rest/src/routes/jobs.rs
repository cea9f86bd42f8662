//! Jobs that wait or run: listing, changing, signalling and cancelling them.

use anyhow::{Context, Error, Result, ensure};
use axum::http::Method;
use muster_client::{GLANCE, Refused};
use muster_model::{Action, ActionResult, Filter, JobRef, Refusal, SignalTarget, StepId};
use muster_slurm::fields::jobs::{ArrayRows, narrow};
use muster_slurm::json::common::Number;
use muster_slurm::json::jobs::Jobs;
use muster_slurm::update::{self, Update};
use muster_slurm::values::ids::{self, Named};
use muster_slurm::values::{self, list, list_of, states};
use muster_slurm::wording;
use schemars::JsonSchema;
use serde::Serialize;

use super::job_description::{self, DESCRIPTION};
use crate::call::Call;
use crate::members::Kind::{Hosts, List, Text};
use crate::members::{Given, Member};
use crate::route::Route;

const SELECTION: &[Member] = &[
    ("jobs", List, ""),
    ("job_name", Text, ""),
    ("job_state", List, ""),
    ("user_id", Text, ""),
    ("user_name", Text, ""),
    ("account", Text, ""),
    ("partition", Text, ""),
    ("qos", Text, ""),
    ("reservation", Text, ""),
    ("wckey", Text, ""),
    ("nodes", Hosts, ""),
    ("signal", Text, ""),
    ("flags", List, ""),
];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            Method::GET,
            "slurm/jobs/",
            "List the jobs that wait, run or have just ended",
            show_all,
        ),
        Route::new(
            Method::GET,
            "slurm/jobs/state/",
            "The same, or only some jobs",
            show_all,
        )
        .query(&["job_id"]),
        Route::new(Method::GET, "slurm/job/{job_id}", "Show a job", show_one),
        Route::new(Method::POST, "slurm/job/{job_id}", "Change a job", change).body(DESCRIPTION),
        Route::new(
            Method::DELETE,
            "slurm/job/{job_id}",
            "Cancel or signal a job",
            cancel_one,
        )
        .query(&["signal", "flags"]),
        Route::new(
            Method::DELETE,
            "slurm/jobs/",
            "Cancel or signal the jobs that match",
            cancel_all,
        )
        .body(SELECTION),
    ]
}

pub(super) fn named(text: &str) -> Result<Vec<JobRef>> {
    Ok(ids::parse(text)
        .map_err(Error::msg)?
        .into_iter()
        .map(|named| named.job)
        .collect())
}

pub(super) fn subject(call: &Call) -> Result<Named> {
    let mut all = ids::parse(&call.subject).map_err(Error::msg)?;
    all.pop().filter(|_| all.is_empty()).context("name one job")
}

fn show_all(call: &mut Call) -> Result<Jobs> {
    let jobs = named(call.parameter("job_id").unwrap_or_default())?;
    Ok(Jobs::new(
        &call.cluster.jobs(Filter {
            jobs,
            ..Filter::default()
        })?,
        &call.cluster.view()?,
    ))
}

fn show_one(call: &mut Call) -> Result<Jobs> {
    let names = [subject(call)?.job];
    let found = call.cluster.jobs(Filter::job(names[0].clone()))?;
    let mut jobs = Vec::from_iter(found.into_iter().flat_map(|job| narrow(job, &names, ArrayRows::Folded)));
    ensure!(!jobs.is_empty(), Refused(Refusal::UnknownJob(names[0].id)));
    call.cluster.estimate(&mut jobs, GLANCE)?;
    Ok(Jobs::new(&jobs, &call.cluster.view()?))
}

#[derive(Serialize, JsonSchema)]
struct Changed {
    results: Vec<ChangedJob>,
}

#[derive(Serialize, JsonSchema)]
struct ChangedJob {
    job_id: u32,
    error_code: i32,
}

fn change(call: &mut Call) -> Result<Changed> {
    let filter = Filter::job(subject(call)?.job);
    let given = Given::read(&call.json()?, DESCRIPTION)?;
    let mut words = job_description::update_words(&given)?;
    let mut actions = Vec::new();
    if !words.is_empty() {
        words.insert(0, format!("JobId={}", filter.jobs[0].id));
        if let Update::Jobs(_, changes) = update::parse(&words).map_err(Error::msg)? {
            actions = changes;
        }
    }
    actions.extend(given.text("hold").map(|hold| {
        if hold == "yes" {
            Action::Hold(None)
        } else {
            Action::Release
        }
    }));
    ensure!(!actions.is_empty(), "say what is to change");
    let mut changed = Vec::new();
    for action in actions {
        let ActionResult { done, mut refused, .. } = call.cluster.act(filter.clone(), action)?;
        refused.pop().map_or(Ok(()), |refusal| Err(Refused(refusal)))?;
        changed = done;
    }
    Ok(Changed {
        results: changed
            .iter()
            .map(|id| ChangedJob {
                job_id: id.0,
                error_code: 0,
            })
            .collect(),
    })
}

#[derive(Serialize, JsonSchema)]
struct Signalled {
    status: Vec<SignalledJob>,
}

#[derive(Serialize, JsonSchema)]
struct SignalledJob {
    job_id: Number,
    step_id: String,
}

fn signal_action(signal: Option<&str>, flags: &[String], step: Option<StepId>) -> Result<Action> {
    let mut target = SignalTarget::Steps;
    for flag in flags {
        match flag.as_str() {
            "BATCH_JOB" => target = SignalTarget::Script,
            "FULL_JOB" => target = SignalTarget::Everything,
            "ARRAY_TASK" | "FULL_STEPS_ONLY" | "HURRY" | "NO_SIBLING_JOBS" | "VERBOSE" | "CRON_JOBS" => {}
            _ => anyhow::bail!("the flag {flag:?} is not supported"),
        }
    }
    let signal = signal
        .filter(|signal| !signal.is_empty())
        .map(values::signal)
        .transpose()
        .map_err(Error::msg)?;
    Ok(match (signal, step) {
        (None, None | Some(StepId::Batch)) => Action::Cancel,
        (None, Some(step)) => Action::CancelStep(step),
        (Some(signal), step) => Action::Signal(signal, step.map_or(target, SignalTarget::Step)),
    })
}

/// A refusal fails the request only if nothing was done. To cancel what has already ended is no failure.
fn signal(call: &mut Call, filter: Filter, action: Action) -> Result<Signalled> {
    let is_cancel = action == Action::Cancel;
    let ActionResult { done, refused, .. } = call.cluster.act(filter, action)?;
    for refusal in refused {
        let is_moot = is_cancel && matches!(refusal, Refusal::WrongState { .. });
        ensure!(is_moot || !done.is_empty(), Refused(refusal));
        call.warn(wording::refusal(&refusal));
    }
    Ok(Signalled {
        status: done
            .iter()
            .map(|id| SignalledJob {
                job_id: Number::of(id.0),
                step_id: id.to_string(),
            })
            .collect(),
    })
}

fn cancel_one(call: &mut Call) -> Result<Signalled> {
    let Named { job, step } = subject(call)?;
    let action = signal_action(call.parameter("signal"), &call.list("flags"), step)?;
    signal(call, Filter::job(job), action)
}

fn cancel_all(call: &mut Call) -> Result<Signalled> {
    let given = Given::read(&call.json()?, SELECTION)?;
    let text = |path| given.text(path).unwrap_or_default();
    let jobs = ids::parse(text("jobs")).map_err(Error::msg)?;
    ensure!(
        jobs.iter().all(|named| named.step.is_none()),
        "name whole jobs here, and a step in a request of its own"
    );
    let wanted_states = states::parse(text("job_state")).map_err(Error::msg)?;
    if wanted_states.is_empty() && !text("job_state").is_empty() {
        return call
            .cluster
            .call(muster_proto::request::WhoAmI)
            .map(|_| Signalled { status: Vec::new() });
    }
    let filter = Filter {
        jobs: jobs.into_iter().map(|named| named.job).collect(),
        uids: list_of(&[text("user_id"), text("user_name")].join(","), values::uid).map_err(Error::msg)?,
        states: wanted_states,
        names: Vec::from_iter(values::optional(text("job_name"))),
        partitions: list(text("partition")),
        accounts: list(text("account")),
        qos: list(text("qos")),
        wckeys: list(text("wckey")),
        reservations: list(text("reservation")),
        nodes: values::hosts(text("nodes")).map_err(Error::msg)?,
        ..Filter::default()
    };
    ensure!(
        filter != Filter::default(),
        "No job identification provided\nName jobs, or pick them by a member such as user_name."
    );
    signal(
        call,
        filter,
        signal_action(given.text("signal"), &list(text("flags")), None)?,
    )
}
