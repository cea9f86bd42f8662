//! `scontrol show`.

use anyhow::{Context, Error, Result};
use muster_client::{Client, GLANCE, Refused};
use muster_model::{Filter, Job, Refusal, hostlist};
use muster_proto::request;
use muster_slurm::accounts::manager;
use muster_slurm::configuration::Configuration;
use muster_slurm::fields::jobs::{ArrayRows, Row, narrow};
use muster_slurm::fields::usages::Usages;
use muster_slurm::json::jobs::Jobs;
use muster_slurm::json::nodes::Nodes;
use muster_slurm::json::partitions::Partitions;
use muster_slurm::json::reservations::{Licences, Reservations};
use muster_slurm::json::steps::Steps;
use muster_slurm::options::QueryOptions;
use muster_slurm::records::{self, Record};
use muster_slurm::reservations;
use muster_slurm::values::{self, dates, ids};

use super::{Verb, choose, connect, named_jobs, print, print_text};
use crate::slurm::{NO_RESERVATIONS, document, print_document};

const SHOWN: &[(&str, Verb)] = &[
    ("jobs jobid", show_jobs),
    ("steps", show_steps),
    ("nodes nodename", show_nodes),
    ("partitions partitionname", show_partitions),
    ("reservations", show_reservations),
    ("licenses", show_licences),
    ("config", |options, _| {
        print_text(options, configuration(&connect(options)?, |all| all.show())?)
    }),
    ("topology", |options, words| {
        let named = values::hosts(&words.join(",")).map_err(Error::msg)?;
        let shown = muster_slurm::topology::show(&connect(options)?.about()?.config.switches, &named);
        print_text(options, shown.map_err(Error::msg)?)
    }),
    ("hostnames", |options, words| {
        print_text(
            options,
            named_hosts(words)?
                .iter()
                .map(|name| format!("{name}\n"))
                .collect::<String>(),
        )
    }),
    ("hostlist", |options, words| {
        print_text(
            options,
            hostlist::compress(named_hosts(words)?.iter().map(String::as_str)) + "\n",
        )
    }),
    ("hostlistsorted", |options, words| {
        let mut names = named_hosts(words)?;
        names.sort_by(|a, b| hostlist::natural_order(a).cmp(&hostlist::natural_order(b)));
        print_text(options, hostlist::compress(names.iter().map(String::as_str)) + "\n")
    }),
    ("assoc_mgr cache", |options, words| {
        let query = manager::Query::parse(words).map_err(Error::msg)?;
        let cluster = connect(options)?;
        let (tree, rows) = (cluster.call(request::Accounts)?, cluster.call(request::Usage)?);
        let shares = cluster.call(request::FairShares)?;
        print_text(
            options,
            query.show(
                &cluster.about()?.config.name,
                &tree,
                &shares,
                &Usages::new(&tree, &rows),
            ),
        )
    }),
];

pub(super) fn show(options: &QueryOptions, words: &[String]) -> Result<u8> {
    // Both `show job 12` and `show job=12`.
    let words: Vec<_> = words
        .iter()
        .flat_map(|word| word.splitn(2, '='))
        .map(str::to_owned)
        .collect();
    choose(options, &words, SHOWN)
}

pub(in crate::slurm) fn configuration(cluster: &Client, show: fn(&Configuration) -> String) -> Result<String> {
    let about = cluster.about()?;
    Ok(show(&Configuration {
        config: &about.config,
        host: &about.host,
        version: &about.version,
        started: about.started,
        view: &cluster.view()?,
        accounts: &cluster.call(request::Directory)?,
    }))
}

fn print_records(options: &QueryOptions, records: impl Iterator<Item = Record>) -> Result<u8> {
    print(records.map(|record| record.show(options.one_line)).collect::<String>())
}

fn named_hosts(words: &[String]) -> Result<Vec<String>> {
    let of_job = || {
        std::env::var("SLURM_JOB_NODELIST")
            .or_else(|_| std::env::var("SLURM_NODELIST"))
            .ok()
    };
    let list = Some(words.join(","))
        .filter(|list| !list.is_empty())
        .or_else(of_job)
        .context("host list is empty")?;
    values::hosts(&list)
        .map_err(Error::msg)
        .with_context(|| format!("Invalid hostlist {list}"))
}

/// The jobs with these names, or all.
fn load_jobs(cluster: &Client, named: &[ids::Named]) -> Result<Vec<Job>> {
    let names = Vec::from_iter(named.iter().map(|named| named.job.clone()));
    let jobs = cluster
        .jobs(Filter {
            jobs: names.clone(),
            ..Filter::default()
        })
        .context("slurm_load_jobs error")?;
    if let Some(name) = names.first().filter(|_| jobs.is_empty()) {
        return Err(Error::from(Refused(Refusal::UnknownJob(name.id))).context("slurm_load_jobs error"));
    }
    let mut jobs = Vec::from_iter(jobs.into_iter().flat_map(|job| narrow(job, &names, ArrayRows::Folded)));
    cluster.estimate(&mut jobs, GLANCE)?;
    Ok(jobs)
}

fn show_jobs(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let cluster = connect(options)?;
    let jobs = load_jobs(&cluster, &named_jobs(words)?)?;
    if let Some(markup) = options.markup {
        let view = cluster.view()?;
        return print_document(markup, &view.name, Jobs::new(&jobs, &view));
    }
    if jobs.is_empty() {
        return print("No jobs in the system\n");
    }
    let row = |job| Row {
        job,
        step: None,
        now: dates::now(),
        cluster: "",
        accounting: false,
    };
    print_records(options, jobs.iter().map(|job| records::job(&row(job), options.details)))
}

fn show_steps(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let (cluster, named) = (connect(options)?, named_jobs(words)?);
    let (jobs, name) = (load_jobs(&cluster, &named)?, cluster.about()?.config.name);
    let steps = jobs
        .iter()
        .flat_map(|job| job.listed_steps().map(move |step| (job, step)));
    let steps = steps.filter(|(job, step)| named.is_empty() || named.iter().any(|named| named.covers(job, step.id)));
    let rows = Vec::from_iter(steps.map(|(job, step)| Row {
        job,
        step: Some(step),
        now: dates::now(),
        cluster: &name,
        accounting: false,
    }));
    match options.markup {
        Some(markup) => {
            let steps = Steps::new(&rows);
            let warnings = steps.warnings();
            print(document(markup, &name, steps, warnings)?)
        }
        None if rows.is_empty() && named.is_empty() => print("No job steps in the system\n"),
        None if rows.is_empty() => not_found(options, "Job step", &words[0]),
        None => print_records(options, rows.iter().map(records::step)),
    }
}

/// Slurm says this on standard output, where a reader of JSON would not expect it.
fn not_found(options: &QueryOptions, kind: &str, name: &str) -> Result<u8> {
    let message = format!("{kind} {name} not found");
    anyhow::ensure!(options.markup.is_none(), message);
    print(message + "\n").map(|_| 1)
}

fn show_nodes(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let view = connect(options)?.view()?;
    let names = values::hosts(&words.join(",")).map_err(Error::msg)?;
    if let Some(name) = names
        .iter()
        .find(|&name| view.nodes.iter().all(|node| node.record.name != *name))
    {
        return not_found(options, "Node", name);
    }
    let nodes = view
        .nodes
        .iter()
        .filter(|node| names.is_empty() || names.contains(&node.record.name));
    match options.markup {
        Some(markup) => print_document(markup, &view.name, Nodes::new(nodes, &view)),
        None => print_records(options, nodes.map(|node| records::node(node, &view.partitions))),
    }
}

fn show_partitions(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let view = connect(options)?.view()?;
    let partitions = Vec::from_iter(view.partitions.iter().filter(|partition| match words {
        [] => options.all_partitions || !partition.is_unlisted,
        names => names.contains(&partition.name),
    }));
    match options.markup {
        _ if partitions.is_empty() => not_found(options, "Partition", &words.join(",")),
        Some(markup) => print_document(markup, &view.name, Partitions::new(partitions, &view.nodes)),
        None => print_records(
            options,
            partitions
                .into_iter()
                .map(|partition| records::partition(partition, &view.nodes)),
        ),
    }
}

fn show_reservations(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let view = connect(options)?.view()?;
    let named = Vec::from_iter(
        view.reservations
            .iter()
            .filter(|reservation| words.is_empty() || words.contains(&reservation.name)),
    );
    match (options.markup, words) {
        (_, [name, ..]) if named.is_empty() => not_found(options, "Reservation", name),
        (Some(markup), _) => print_document(markup, &view.name, Reservations::new(named, &view.nodes)),
        (None, _) if named.is_empty() => print(NO_RESERVATIONS),
        (None, _) => print_records(
            options,
            named
                .into_iter()
                .map(|reservation| reservations::record(reservation, &view.nodes)),
        ),
    }
}

fn show_licences(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let view = connect(options)?.view()?;
    let named = view
        .licences
        .iter()
        .filter(|licence| words.is_empty() || words.contains(&licence.name));
    match options.markup {
        Some(markup) => print_document(markup, &view.name, Licences::new(named)),
        None if view.licences.is_empty() => print("No licenses configured in Slurm.\n"),
        None => print_records(options, named.map(records::licence)),
    }
}
