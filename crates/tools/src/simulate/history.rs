//! Replays the cluster's own jobs under its present rules, and under changed ones.

use anyhow::{Result, ensure};
use muster_client::Client;
use muster_model::{AccountTree, Config, HistoryQuery, Identity, Job, JobRequest, TimeLimit};
use muster_proto::request;

use super::Arguments;
use super::replay::{Arrival, Fate, Outcome, Summary, Workload};

/// Each task of an array, and each component of a job, comes as a job of its own, at the time when nothing but
/// resources and limits held it back.
fn arrival(job: &Job) -> Option<Arrival> {
    let (started, ended) = job.started().zip(job.ended)?;
    let is_throttled = job.request.array.as_ref().is_some_and(|array| array.throttle.is_some());
    let mut request = JobRequest::clone(&job.request).unhindered();
    request.deadline = None;
    Some(Arrival {
        at: if is_throttled {
            started
        } else {
            job.eligible().min(started)
        },
        owner: Identity::clone(&job.owner),
        request,
        is_batch: job.script.is_some(),
        run: ended.since(started),
    })
}

/// Slurm's database has what a job was given, and not how it asked for that.
fn arrival_from_slurm(job: &Job) -> Option<Arrival> {
    let mut arrival = arrival(job)?;
    arrival.request.shape.tasks = Some(job.cpus());
    arrival
        .request
        .time_limit
        .take_if(|limit| *limit == TimeLimit::Unlimited);
    Some(arrival)
}

fn recorded<'a>(arrivals: &[Option<Arrival>], records: impl Iterator<Item = &'a Job>, cpus: u64) -> Outcome {
    let fate = |(job, record): (&Option<Arrival>, &Job)| match job.as_ref().zip(record.started()) {
        Some((job, start)) => Fate::Ran {
            start,
            run: job.run,
            cpus: record.cpus(),
        },
        None => Fate::Skipped,
    };
    Outcome {
        fates: arrivals.iter().zip(records).map(fate).collect(),
        cpus,
    }
}

/// A table of how a Slurm cluster's jobs fared, and how they would here. None if none of them ran.
pub(crate) fn beside_slurm(jobs: &[Job], config: Config, account_tree: AccountTree) -> Option<String> {
    let workload = Workload {
        arrivals: jobs.iter().map(arrival_from_slurm).collect(),
        nodes: Vec::new(),
        jobs_overrun: false,
    };
    workload.arrivals.iter().flatten().next()?;
    let replayed = workload.replay(config, account_tree);
    let happened = recorded(&workload.arrivals, jobs.iter(), replayed.cpus);
    let columns = [("Slurm", happened), ("Muster", replayed)];
    Some(super::replay::table(
        &columns.map(|(title, outcome)| (title, workload.summary(&outcome))),
    ))
}

pub(super) fn compare(arguments: &Arguments) -> Result<Vec<(&'static str, Summary)>> {
    let cluster = Client::find()?;
    let attempts = cluster.history(HistoryQuery {
        from: Some(arguments.since),
        without_steps: true,
        ..HistoryQuery::default()
    })?;
    let arrivals: Vec<_> = attempts.iter().map(|attempt| arrival(&attempt.job)).collect();
    ensure!(
        arrivals.iter().any(Option::is_some),
        "no job has run to its end in that time; go further back with --since, or name a trace"
    );
    let view = cluster.view()?;
    let config = cluster.about()?.config;
    let account_tree = cluster.call(request::Accounts)?;

    let cpus = view.nodes.iter().map(|node| u64::from(node.hardware.cpus())).sum();
    let happened = recorded(&arrivals, attempts.iter().map(|attempt| &attempt.job), cpus);
    let nodes = view
        .nodes
        .into_iter()
        .filter_map(|node| Some((node.record.name, node.record.registration?)))
        .collect();
    let workload = Workload {
        arrivals,
        nodes,
        jobs_overrun: false,
    };

    let changed = arguments.rules(config.clone(), account_tree.clone())?;
    let is_change = changed != (config.clone(), account_tree.clone());
    let mut columns = vec![
        ("Recorded", happened),
        ("Present rules", workload.replay(config, account_tree)),
    ];
    if is_change {
        columns.push(("New rules", workload.replay(changed.0, changed.1)));
    }
    Ok(columns
        .into_iter()
        .map(|(title, outcome)| (title, workload.summary(&outcome)))
        .collect())
}
