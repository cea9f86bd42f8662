//! `scancel`.

use std::ffi::OsString;

use anyhow::{Context, Error, Result, ensure};
use muster_client::{Client, console};
use muster_model::{Action, ActionResult, Filter, JobRef, JobState, Refusal, SignalTarget, StepId};
use muster_slurm::fields::jobs::ArrayRows;
use muster_slurm::options::QueryOptions;
use muster_slurm::values::{ids, states};
use muster_slurm::{printable, wording};

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    let named = ids::parse(&super::texts(&others).join(","))
        .map_err(Error::msg)
        .context("Invalid job id")?;
    ensure!(
        named.iter().all(|named| named.job.id.0 > 0),
        "Invalid job id 0\nJob ids start at 1."
    );
    let Some(filter) = options.filter() else { return Ok(0) };
    ensure!(
        !named.is_empty() || filter != Filter::default(),
        "No job identification provided\nName a job, or pick jobs with an option such as --me."
    );
    let cluster = Client::find()?;
    cluster.check_name(&options.clusters)?;

    let with = |jobs| Filter { jobs, ..filter.clone() };
    let whole: Vec<_> = named
        .iter()
        .filter(|named| named.step.is_none())
        .map(|named| named.job.clone())
        .collect();
    let mut requests = Vec::new();
    for (job, step) in named.iter().filter_map(|named| Some((&named.job, named.step?))) {
        let filter = with(vec![job.clone()]);
        let filter = if options.interactive {
            confirmed(&cluster, filter, Some(step))?
        } else {
            Some(filter)
        };
        requests.extend(filter.map(|filter| (filter, Some(step))));
    }
    if !whole.is_empty() || named.is_empty() {
        requests.extend(
            if options.interactive {
                confirmed(&cluster, with(whole), None)?
            } else {
                Some(with(whole))
            }
            .map(|filter| (filter, None)),
        );
    }
    let mut status = 0;
    for (filter, step) in requests {
        let action = match (options.signal, step) {
            (None, None | Some(StepId::Batch)) => Action::Cancel,
            (None, Some(step)) => Action::CancelStep(step),
            (Some(signal), Some(step)) => Action::Signal(signal, SignalTarget::Step(step)),
            (Some(signal), None) => Action::Signal(signal, options.signal_target.unwrap_or(SignalTarget::Steps)),
        };
        let ActionResult { done, refused, .. } = cluster.act(filter, action)?;
        for id in done.iter().filter(|_| options.verbose) {
            console::inform(options.signal.map_or(format!("Terminating job {id}"), |signal| {
                format!("Signal {signal} to job {id}")
            }));
        }
        for refusal in &refused {
            // To cancel what has already gone is no failure.
            let (id, is_moot) = match refusal {
                Refusal::UnknownJob(id) => (id.to_string(), options.signal.is_none()),
                Refusal::UnknownStep(id, step) => (format!("{id}.{step}"), false),
                Refusal::WrongState { job, state } => {
                    (job.to_string(), *state != JobState::Pending && options.signal.is_none())
                }
                Refusal::NotOwner { job, .. } => (job.to_string(), false),
                _ => (String::new(), false),
            };
            if options.verbose || (!is_moot && !options.quiet) || matches!(refusal, Refusal::NotOwner { .. }) {
                console::error(format_args!(
                    "Kill job error on job id {id}: {}",
                    wording::refusal(refusal)
                ));
            }
            status |= u8::from(!is_moot);
        }
    }
    Ok(status)
}

/// Asks about each job that the filter picks, or about this step of it. None if every answer is no.
fn confirmed(cluster: &Client, filter: Filter, step: Option<StepId>) -> Result<Option<Filter>> {
    let mut jobs = Vec::new();
    for job in cluster
        .jobs(filter.clone())?
        .into_iter()
        .filter(|job| states::LIVE.contains(&job.state()))
    {
        for job in muster_slurm::fields::jobs::narrow(job, &filter.jobs, ArrayRows::Folded) {
            let id = ids::show(&job);
            if console::confirm(format_args!(
                "Cancel {} name={} partition={}?",
                step.map_or(format!("job_id={id}"), |step| format!("step_id={id}.{step}")),
                printable(&job.request.name),
                job.limits.partition
            ))? {
                jobs.push(JobRef {
                    id: job.family(),
                    tasks: job.array.map(|array| array.tasks),
                    component: job.component.map(|component| component.offset),
                });
            }
        }
    }
    Ok((!jobs.is_empty()).then_some(Filter { jobs, ..filter }))
}
