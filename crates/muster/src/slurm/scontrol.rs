//! `scontrol`.

use std::ffi::OsString;

use anyhow::{Context, Error, Result, bail, ensure};
use muster_client::{Client, GLANCE, Refused, console};
use muster_model::{Action, Filter, Hold, Job, NodeChange, Refusal, Reservation, ReservationChange, Script, hostlist};
use muster_proto::client::About;
use muster_proto::request;
use muster_slurm::accounts::manager;
use muster_slurm::fields::jobs::{ArrayRows, Row, narrow};
use muster_slurm::fields::usages::Usages;
use muster_slurm::options::QueryOptions;
use muster_slurm::records::{self, Record};
use muster_slurm::update::{self, Update};
use muster_slurm::values::{self, dates, ids, keyword};
use muster_slurm::{SLURM_VERSION, json, node_changes, reservations, wording};

type Verb = fn(&QueryOptions, &[String]) -> Result<u8>;

const VERBS: &[(&str, Verb)] = &[
    ("show", show),
    ("update", update),
    ("hold", |options, words| {
        act_on_named(options, words, Action::Hold(None))
    }),
    ("uhold", |options, words| {
        act_on_named(options, words, Action::Hold(Some(Hold::User)))
    }),
    ("release", |options, words| {
        act_on_named(options, words, Action::Release)
    }),
    ("requeue", |options, words| {
        act_on_named(options, words, Action::Requeue { hold: false })
    }),
    ("requeuehold", |options, words| {
        act_on_named(options, words, Action::Requeue { hold: true })
    }),
    ("suspend", |options, words| {
        act_on_named(options, words, Action::Suspend)
    }),
    ("resume", |options, words| act_on_named(options, words, Action::Resume)),
    ("write", write),
    ("notify", |options, words| {
        let (job, text) = words.split_first().context("name a job, and then the message")?;
        act_on_named(options, std::slice::from_ref(job), Action::Tell(text.join(" ")))
    }),
    ("reconfigure", |options, _| {
        connect(options)?.call(request::Reconfigure).map(|()| 0)
    }),
    ("reboot reboot_nodes", |options, words| {
        let (nodes, request) = node_changes::reboot(words).map_err(Error::msg)?;
        change_nodes(options, &nodes, NodeChange::Reboot(request))
    }),
    ("cancel_reboot", |options, words| {
        change_nodes(options, &words.join(","), NodeChange::CancelReboot)
    }),
    ("shutdown", |_, _| {
        bail!(
            "shutdown is not supported\nRun `muster service stop` on each host, or `muster down` for a personal cluster."
        )
    }),
    ("create", create),
    ("delete", delete),
    ("top", |options, words| {
        // The first that is named is to end up first.
        let jobs = named_jobs(words)?
            .into_iter()
            .rev()
            .map(|named| named.job)
            .collect::<Vec<_>>();
        ensure!(!jobs.is_empty(), "too few arguments; name a job");
        act(
            &connect(options)?,
            Filter {
                jobs,
                ..Filter::default()
            },
            Action::Top,
        )
    }),
    ("listpids pidinfo", |_, _| {
        bail!("listpids and pidinfo are not supported\nRun ps with srun --jobid --overlap.")
    }),
    ("ping", |options, _| {
        print(format!(
            "Slurmctld(primary) at {} is UP\n",
            connect(options)?.about()?.host
        ))
    }),
    ("version", |_, _| print(format!("slurm {SLURM_VERSION}\n"))),
];

const SHOWN: &[(&str, Verb)] = &[
    ("jobs jobid", show_jobs),
    ("steps", show_steps),
    ("nodes nodename", show_nodes),
    ("partitions partitionname", show_partitions),
    ("config", |options, _| {
        let About {
            config,
            host,
            version,
            started,
            ..
        } = connect(options)?.about()?;
        print(records::config(&config, &host, &version, started))
    }),
    ("hostnames", |_, words| {
        print(
            named_hosts(words)?
                .iter()
                .map(|name| format!("{name}\n"))
                .collect::<String>(),
        )
    }),
    ("hostlist", |_, words| {
        print(hostlist::compress(named_hosts(words)?.iter().map(String::as_str)) + "\n")
    }),
    ("hostlistsorted", |_, words| {
        let mut names = named_hosts(words)?;
        names.sort_by(|a, b| hostlist::natural_order(a).cmp(&hostlist::natural_order(b)));
        print(hostlist::compress(names.iter().map(String::as_str)) + "\n")
    }),
    ("reservations", show_reservations),
    ("assoc_mgr cache", |options, words| {
        let query = manager::Query::parse(words).map_err(Error::msg)?;
        let cluster = connect(options)?;
        let (tree, rows) = (cluster.call(request::Accounts)?, cluster.call(request::Usage)?);
        let shares = cluster.call(request::FairShares)?;
        print(query.show(
            &cluster.about()?.config.name,
            &tree,
            &shares,
            &Usages::new(&tree, &rows),
        ))
    }),
    ("licenses", |options, words| match connect(options)?.view()?.licences {
        none if none.is_empty() => print("No licenses configured in Slurm.\n"),
        all => print_records(
            options,
            all.iter()
                .filter(|licence| words.is_empty() || words.contains(&licence.name))
                .map(records::licence),
        ),
    }),
];

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    choose(&options, &super::texts(&others), VERBS)
}

fn show(options: &QueryOptions, words: &[String]) -> Result<u8> {
    // Both `show job 12` and `show job=12`.
    let words: Vec<_> = words
        .iter()
        .flat_map(|word| word.splitn(2, '='))
        .map(str::to_owned)
        .collect();
    choose(options, &words, SHOWN)
}

fn choose(options: &QueryOptions, words: &[String], choices: &[(&str, Verb)]) -> Result<u8> {
    let (word, rest) = words.split_first().context("too few arguments; see scontrol --help")?;
    keyword(word, choices).map_err(Error::msg).context("invalid keyword")?(options, rest)
}

fn connect(options: &QueryOptions) -> Result<Client> {
    let cluster = Client::find()?;
    cluster.check_name(&options.clusters)?;
    Ok(cluster)
}

fn print(text: impl AsRef<[u8]>) -> Result<u8> {
    Ok(console::print(text).map(|()| 0)?)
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

fn named_jobs(words: &[String]) -> Result<Vec<ids::Named>> {
    ids::parse(&words.join(","))
        .map_err(Error::msg)
        .context("Invalid job id specified")
}

/// The jobs with these names, or all; and the cluster's name, if JSON needs it.
fn load_jobs(options: &QueryOptions, named: &[ids::Named]) -> Result<(Vec<Job>, String)> {
    let cluster = connect(options)?;
    let names = named.iter().map(|named| named.job.clone()).collect::<Vec<_>>();
    let jobs = cluster
        .jobs(Filter {
            jobs: names.clone(),
            ..Filter::default()
        })
        .context("slurm_load_jobs error")?;
    if let Some(name) = names.first().filter(|_| jobs.is_empty()) {
        return Err(Error::from(Refused(Refusal::UnknownJob(name.id))).context("slurm_load_jobs error"));
    }
    let mut jobs: Vec<_> = jobs
        .into_iter()
        .flat_map(|job| narrow(job, &names, ArrayRows::Folded))
        .collect();
    cluster.estimate(&mut jobs, GLANCE)?;
    Ok((
        jobs,
        if options.json {
            cluster.about()?.config.name
        } else {
            String::new()
        },
    ))
}

fn show_jobs(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let (jobs, cluster) = load_jobs(options, &named_jobs(words)?)?;
    let rows = jobs.iter().map(|job| Row {
        job,
        step: None,
        now: dates::now(),
        cluster: &cluster,
        accounting: false,
    });
    match options.json {
        true => print(json::document(
            &cluster,
            "jobs",
            rows.map(|row| json::job(&row)).collect(),
        )),
        false if jobs.is_empty() => print("No jobs in the system\n"),
        false => print_records(options, rows.map(|row| records::job(&row, options.details))),
    }
}

fn show_steps(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let named = named_jobs(words)?;
    let (jobs, cluster) = load_jobs(options, &named)?;
    let steps = jobs
        .iter()
        .flat_map(|job| job.steps.iter().map(move |step| (job, step)));
    let steps = steps.filter(|(job, step)| named.is_empty() || named.iter().any(|named| named.covers(job, step.id)));
    let rows: Vec<_> = steps
        .map(|(job, step)| {
            (
                Row {
                    job,
                    step: Some(step),
                    now: dates::now(),
                    cluster: &cluster,
                    accounting: false,
                },
                step,
            )
        })
        .collect();
    match options.json {
        true => print(json::document(
            &cluster,
            "steps",
            rows.iter().map(|(row, step)| json::step(row, step)).collect(),
        )),
        false if rows.is_empty() && named.is_empty() => print("No job steps in the system\n"),
        false if rows.is_empty() => not_found("Job step", &words[0]),
        false => print_records(options, rows.iter().map(|(row, _)| records::step(row))),
    }
}

/// Slurm says this on standard output.
fn not_found(kind: &str, name: &str) -> Result<u8> {
    print(format!("{kind} {name} not found\n")).map(|_| 1)
}

fn show_nodes(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let view = connect(options)?.view()?;
    let names = values::hosts(&words.join(",")).map_err(Error::msg)?;
    if let Some(name) = names
        .iter()
        .find(|&name| view.nodes.iter().all(|node| node.record.name != *name))
    {
        return not_found("Node", name);
    }
    let nodes = view
        .nodes
        .iter()
        .filter(|node| names.is_empty() || names.contains(&node.record.name));
    if options.json {
        print(json::document(
            &view.name,
            "nodes",
            nodes.map(|node| json::node(node, &view.partitions)).collect(),
        ))
    } else {
        print_records(options, nodes.map(|node| records::node(node, &view.partitions)))
    }
}

fn show_partitions(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let view = connect(options)?.view()?;
    let partitions: Vec<_> = view
        .partitions
        .iter()
        .filter(|partition| match words {
            [] => options.all_partitions || !partition.is_unlisted,
            names => names.contains(&partition.name),
        })
        .collect();
    match options.json {
        _ if partitions.is_empty() => not_found("Partition", &words.join(",")),
        true => print(json::document(
            &view.name,
            "partitions",
            partitions.into_iter().map(json::partition).collect(),
        )),
        false => print_records(
            options,
            partitions
                .into_iter()
                .map(|partition| records::partition(partition, &view.nodes)),
        ),
    }
}

fn act_on_named(options: &QueryOptions, words: &[String], action: Action) -> Result<u8> {
    let mut filter = Filter::default();
    for word in words {
        match word
            .split_once('=')
            .map(|(key, value)| (key.to_ascii_lowercase(), value))
        {
            Some((key, name)) if key == "name" || key == "jobname" => filter.names.push(name.to_owned()),
            other => filter.jobs.extend(
                named_jobs(&[other.map_or(word.as_str(), |(_, ids)| ids).to_owned()])?
                    .into_iter()
                    .map(|named| named.job),
            ),
        }
    }
    ensure!(filter != Filter::default(), "too few arguments; name a job");
    act(&connect(options)?, filter, action)
}

fn act(cluster: &Client, filter: Filter, action: Action) -> Result<u8> {
    let refused = cluster.act(filter, action)?.refused;
    for error in refused.iter().map(wording::refusal) {
        console::error(error);
    }
    Ok(u8::from(!refused.is_empty()))
}

fn update(options: &QueryOptions, words: &[String]) -> Result<u8> {
    if let Some(name) = reservations::named_in(words) {
        return update_reservation(options, name, words);
    }
    let update = update::parse(words).map_err(Error::msg).context("Invalid input")?;
    let cluster = connect(options)?;
    match update {
        Update::Jobs(jobs, _) if jobs.is_empty() => bail!("Invalid job id specified"),
        Update::Jobs(jobs, actions) => actions.into_iter().try_fold(0, |status, action| {
            Ok(status
                | act(
                    &cluster,
                    Filter {
                        jobs: jobs.clone(),
                        ..Filter::default()
                    },
                    action,
                )?)
        }),
        Update::Nodes(names, changes) => {
            changes
                .into_iter()
                .try_for_each(|change| cluster.call(request::ChangeNodes(names.clone(), change)))?;
            Ok(0)
        }
        Update::Partition(name, settings) => {
            let change = update::partition_change(&name, &settings, &cluster.view()?)
                .map_err(Error::msg)
                .context("Invalid input")?;
            cluster.call(request::ChangePartition(name, change)).map(|()| 0)
        }
    }
}

fn change_nodes(options: &QueryOptions, list: &str, change: NodeChange) -> Result<u8> {
    ensure!(!list.is_empty(), "Missing node list; name the nodes, or ALL");
    let cluster = connect(options)?;
    let names = if list.eq_ignore_ascii_case("ALL") {
        cluster.view()?.nodes.into_iter().map(|node| node.record.name).collect()
    } else {
        values::hosts(list).map_err(Error::msg)?
    };
    cluster.call(request::ChangeNodes(names, change)).map(|()| 0)
}

const ONLY_RESERVATIONS: &str = "only reservations and partitions are made and deleted here\nNodes are in muster.toml; change that, and run scontrol reconfigure.";

fn show_reservations(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let view = connect(options)?.view()?;
    let named: Vec<_> = view
        .reservations
        .iter()
        .filter(|reservation| words.is_empty() || words.contains(&reservation.name))
        .collect();
    match words {
        [] if named.is_empty() => print(super::NO_RESERVATIONS),
        [name, ..] if named.is_empty() => not_found("Reservation", name),
        _ => print_records(
            options,
            named
                .into_iter()
                .map(|reservation| reservations::record(reservation, &view.nodes)),
        ),
    }
}

fn create(options: &QueryOptions, words: &[String]) -> Result<u8> {
    if let Some((name, settings)) = update::named_partition(words).filter(|_| !reservations::is_meant(words)) {
        let cluster = connect(options)?;
        let change = update::partition_change(&name, &settings, &cluster.view()?)
            .map_err(Error::msg)
            .context("Invalid input")?;
        return cluster
            .call(request::CreatePartition(name, change))
            .context("Error creating the partition")
            .map(|()| 0);
    }
    let settings = match words.split_first() {
        Some((first, rest)) if keyword(first, &[("reservation", ())]).is_ok() => rest,
        _ => reservations::named_in(words)
            .map(|_| words)
            .context(ONLY_RESERVATIONS)?,
    };
    let cluster = connect(options)?;
    let now = dates::now();
    let mut new = Reservation {
        start: now,
        end: now,
        ..Reservation::default()
    };
    let count = reservations::change(&mut new, settings, &cluster.view()?)
        .map_err(Error::msg)
        .context("Invalid input")?;
    let request = request::ChangeReservation(ReservationChange::Create(new, count));
    print(format!(
        "Reservation created: {}\n",
        cluster.call_once(request).context("Error creating the reservation")?
    ))
}

fn update_reservation(options: &QueryOptions, name: String, words: &[String]) -> Result<u8> {
    let cluster = connect(options)?;
    let view = cluster.view()?;
    let mut changed = view
        .reservations
        .iter()
        .find(|reservation| reservation.name == name)
        .cloned()
        .ok_or(Refused(Refusal::UnknownReservation(name)))?;
    let count = reservations::change(&mut changed, words, &view)
        .map_err(Error::msg)
        .context("Invalid input")?;
    let request = request::ChangeReservation(ReservationChange::Update(changed, count));
    cluster.call_once(request).context("Error updating the reservation")?;
    print("Reservation updated.\n")
}

fn delete(options: &QueryOptions, words: &[String]) -> Result<u8> {
    if let Some((name, _)) = update::named_partition(words).filter(|(_, others)| others.is_empty()) {
        return connect(options)?.call(request::DeletePartition(name)).map(|()| 0);
    }
    let name = reservations::named_in(words).context(ONLY_RESERVATIONS)?;
    connect(options)?
        .call_once(request::ChangeReservation(ReservationChange::Delete(name)))
        .map(|_| 0)
}

fn write(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let ([what, job] | [what, job, _]) = words else {
        bail!("write: scontrol write batch_script JOB [FILE]")
    };
    keyword(what, &[("batch_script", ())]).map_err(Error::msg)?;
    let id = named_jobs(std::slice::from_ref(job))?
        .first()
        .context("name a job")?
        .job
        .id;
    let Script { text: script, .. } = connect(options)?
        .call(request::Script(id))
        .context("job script retrieval failed")?;
    match words.get(2).cloned().unwrap_or_else(|| format!("slurm-{id}.sh")) {
        file if file == "-" => print(script),
        file => {
            std::fs::write(&file, script).with_context(|| format!("cannot write {file}"))?;
            print(format!("batch script for job {id} written to {file}\n"))
        }
    }
}
