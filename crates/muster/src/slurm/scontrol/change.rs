//! The commands of `scontrol` that change jobs, nodes, partitions and reservations.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Error, Result, bail, ensure};
use muster_client::{Client, Refused, console};
use muster_model::{Action, Change, Filter, NodeChange, Refusal, Reservation, ReservationChange};
use muster_proto::request;
use muster_slurm::options::QueryOptions;
use muster_slurm::update::{self, Update};
use muster_slurm::values::{self, dates, keyword};
use muster_slurm::{environment, reservations, wording};

use super::{connect, named_jobs, print};

pub(super) fn act_on_named(options: &QueryOptions, words: &[String], action: Action) -> Result<u8> {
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

pub(super) fn act(cluster: &Client, filter: Filter, action: Action) -> Result<u8> {
    let refused = cluster.act(filter, action)?.refused;
    for error in refused.iter().map(wording::refusal) {
        console::error(error);
    }
    Ok(u8::from(!refused.is_empty()))
}

pub(super) fn update(options: &QueryOptions, words: &[String]) -> Result<u8> {
    if let Some(name) = reservations::named_in(words) {
        return update_reservation(options, name, words);
    }
    let update = update::parse(words).map_err(Error::msg).context("Invalid input")?;
    let cluster = connect(options)?;
    match update {
        Update::Jobs(jobs, _) if jobs.is_empty() => bail!("Invalid job id specified"),
        Update::Jobs(jobs, actions) => update_jobs(
            &cluster,
            Filter {
                jobs,
                ..Filter::default()
            },
            actions,
        ),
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

fn update_jobs(cluster: &Client, filter: Filter, actions: Vec<Action>) -> Result<u8> {
    let is_of_size = |change: &Change| matches!(change, Change::Nodes(_) | Change::RequiredNodes(_));
    let may_shrink = actions
        .iter()
        .any(|action| matches!(action, Action::Change(changes) if changes.iter().any(is_of_size)));
    let mut status = 0;
    for action in actions {
        status |= act(cluster, filter.clone(), action)?;
    }
    if !may_shrink || status != 0 {
        return Ok(status);
    }
    for job in cluster.jobs(filter)?.iter().filter(|job| job.is_running()) {
        let [sh, csh] = environment::resize_scripts(job).map(|(extension, text)| {
            let name = format!("slurm_job_{}_resize.{extension}", job.id);
            // Whatever is there may be a link that someone else has left.
            let _ = std::fs::remove_file(&name);
            let file = File::options().write(true).create_new(true).mode(0o700).open(&name);
            let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
            written
                .with_context(|| format!("job {} has shrunk, but {name} cannot be written", job.id))
                .map(|()| name)
        });
        print(format!(
            "To bring a shell's variables up to date, run: . ./{}\nIn csh: source ./{}\n",
            sh?, csh?
        ))?;
    }
    Ok(0)
}

pub(super) fn change_nodes(options: &QueryOptions, list: &str, change: NodeChange) -> Result<u8> {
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

pub(super) fn create(options: &QueryOptions, words: &[String]) -> Result<u8> {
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

pub(super) fn delete(options: &QueryOptions, words: &[String]) -> Result<u8> {
    if let Some((name, _)) = update::named_partition(words).filter(|(_, others)| others.is_empty()) {
        return connect(options)?.call(request::DeletePartition(name)).map(|()| 0);
    }
    let name = reservations::named_in(words).context(ONLY_RESERVATIONS)?;
    connect(options)?
        .call_once(request::ChangeReservation(ReservationChange::Delete(name)))
        .map(|_| 0)
}
