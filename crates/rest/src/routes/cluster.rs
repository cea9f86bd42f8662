//! Nodes, partitions, reservations, licences, and the server itself.

use std::time::Instant;

use anyhow::{Context, Error, Result};
use axum::http::Method;
use muster_model::{Reservation, ReservationChange};
use muster_proto::request;
use muster_slurm::accounts::shares::ShareQuery;
use muster_slurm::fields::usages::Usages;
use muster_slurm::json::Empty;
use muster_slurm::json::nodes::Nodes;
use muster_slurm::json::partitions::Partitions;
use muster_slurm::json::reservations::{Licences, Reservations};
use muster_slurm::json::server::{Diagnostics, Pings};
use muster_slurm::json::shares::Shares;
use muster_slurm::reservations;
use muster_slurm::update::{self, Update};
use muster_slurm::values::dates;
use schemars::JsonSchema;
use serde::Serialize;

use crate::call::Call;
use crate::failure::Failure;
use crate::members::Kind::{Hosts, List, Number, Objects, Text, Time};
use crate::members::{Given, Member, check_hosts};
use crate::route::Route;

const NODE_CHANGE: &[Member] = &[
    ("name", Hosts, ""),
    ("state", List, "State"),
    ("reason", Text, "Reason"),
    ("weight", Number, "Weight"),
    ("features", List, "AvailableFeatures"),
    ("features_act", List, "ActiveFeatures"),
    ("comment", Text, "Comment"),
    ("extra", Text, "Extra"),
];
const RESERVATION: &[Member] = &[
    ("name", Text, "ReservationName"),
    ("start_time", Time, "StartTime"),
    ("end_time", Time, "EndTime"),
    ("duration", Number, "Duration"),
    ("node_list", Hosts, "Nodes"),
    ("node_count", Number, "NodeCnt"),
    ("partition", Text, "PartitionName"),
    ("users", List, "Users"),
    ("accounts", List, "Accounts"),
    ("flags", List, "Flags"),
    ("comment", Text, "Comment"),
];
const RESERVATIONS: &[Member] = &[("reservations", Objects(RESERVATION), "")];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "slurm/ping/", "Ask whether the server answers", ping),
        Route::new(
            Method::GET,
            "slurmdb/ping/",
            "The same, since it keeps the accounts too",
            ping,
        ),
        Route::new(Method::GET, "slurm/diag/", "Show the server's counts", diagnostics),
        Route::new(Method::GET, "slurm/reconfigure/", "Read muster.toml again", reconfigure),
        Route::new(Method::GET, "slurm/licenses/", "List the licences", licences),
        Route::new(Method::GET, "slurm/shares", "List fair shares", shares).query(&["accounts", "users"]),
        Route::new(Method::GET, "slurm/nodes/", "List the nodes", nodes),
        Route::new(Method::GET, "slurm/node/{node_name}", "Show a node", nodes),
        Route::new(Method::POST, "slurm/nodes/", "Change nodes", change_nodes).body(NODE_CHANGE),
        Route::new(Method::POST, "slurm/node/{node_name}", "Change a node", change_nodes).body(NODE_CHANGE),
        Route::new(Method::GET, "slurm/partitions/", "List the partitions", partitions),
        Route::new(
            Method::GET,
            "slurm/partition/{partition_name}",
            "Show a partition",
            partitions,
        ),
        Route::new(
            Method::GET,
            "slurm/reservations/",
            "List the reservations",
            show_reservations,
        ),
        Route::new(
            Method::GET,
            "slurm/reservation/{reservation_name}",
            "Show a reservation",
            show_reservations,
        ),
        Route::new(
            Method::POST,
            "slurm/reservations/",
            "Make or change reservations",
            set_reservations,
        )
        .body(RESERVATIONS),
        Route::new(
            Method::POST,
            "slurm/reservation",
            "Make or change a reservation",
            set_one_reservation,
        )
        .body(RESERVATION),
        Route::new(
            Method::DELETE,
            "slurm/reservation/{reservation_name}",
            "Delete a reservation",
            delete_reservation,
        ),
    ]
}

/// All of them, or the one that the path names.
fn chosen<'a, T>(call: &Call, kind: &str, all: &'a [T], name: fn(&T) -> &str) -> Result<&'a [T]> {
    if call.subject.is_empty() {
        return Ok(all);
    }
    let found = all.iter().find(|one| name(one) == call.subject);
    found
        .map(std::slice::from_ref)
        .ok_or_else(|| Failure::not_found(kind, &call.subject))
}

fn ping(call: &mut Call) -> Result<Pings> {
    let began = Instant::now();
    let host = call.cluster.about()?.host;
    Ok(Pings::answered(host, began.elapsed()))
}

fn diagnostics(call: &mut Call) -> Result<Diagnostics> {
    Ok(call.cluster.call(request::Statistics { reset: false })?.into())
}

fn reconfigure(call: &mut Call) -> Result<Empty> {
    call.cluster.call(request::Reconfigure).map(|()| Empty {})
}

fn licences(call: &mut Call) -> Result<Licences> {
    Ok(Licences::new(&call.cluster.view()?.licences))
}

fn shares(call: &mut Call) -> Result<Shares> {
    let (tree, usage) = (
        call.cluster.call(request::Accounts)?,
        call.cluster.call(request::Usage)?,
    );
    let (shares, usages) = (call.cluster.call(request::FairShares)?, Usages::new(&tree, &usage));
    let query = ShareQuery {
        accounts: call.list("accounts"),
        users: call.list("users"),
        only_users: false,
    };
    Ok(Shares::new(
        &query.rows(&tree, &shares, &usages, &call.cluster_name),
        &tree,
    ))
}

fn nodes(call: &mut Call) -> Result<Nodes> {
    let view = call.cluster.view()?;
    Ok(Nodes::new(
        chosen(call, "node", &view.nodes, |node| &node.record.name)?,
        &view,
    ))
}

fn change_nodes(call: &mut Call) -> Result<Empty> {
    let given = Given::read(&call.json()?, NODE_CHANGE)?;
    let names = if call.subject.is_empty() {
        given.required("name")?
    } else {
        &call.subject
    };
    check_hosts(names)?;
    let words = [vec![format!("NodeName={names}")], given.words()].concat();
    let Update::Nodes(names, changes) = update::parse(&words).map_err(Error::msg)? else {
        anyhow::bail!("name nodes")
    };
    for change in changes {
        call.cluster.call(request::ChangeNodes(names.clone(), change))?;
    }
    Ok(Empty {})
}

fn partitions(call: &mut Call) -> Result<Partitions> {
    let view = call.cluster.view()?;
    let shows_all = !call.subject.is_empty() || call.list("flags").contains(&"ALL".into());
    let chosen = chosen(call, "partition", &view.partitions, |partition| &partition.name)?;
    Ok(Partitions::new(
        chosen.iter().filter(|partition| shows_all || !partition.is_unlisted),
        &view.nodes,
    ))
}

fn show_reservations(call: &mut Call) -> Result<Reservations> {
    let view = call.cluster.view()?;
    Ok(Reservations::new(
        chosen(call, "reservation", &view.reservations, |reservation| &reservation.name)?,
        &view.nodes,
    ))
}

#[derive(Serialize, JsonSchema)]
struct ReservationNames {
    reservations: Vec<ReservationName>,
}

#[derive(Serialize, JsonSchema)]
struct ReservationName {
    name: String,
}

fn set_reservation(call: &Call, given: &Given) -> Result<ReservationName> {
    let view = call.cluster.view()?;
    let known = view
        .reservations
        .iter()
        .find(|known| given.text("name") == Some(&known.name));
    let now = dates::now();
    let mut reservation = known.cloned().unwrap_or(Reservation {
        start: now,
        end: now,
        ..Reservation::default()
    });
    // Every reservation has that flag, and NO_ is a command's minus.
    let plain = |word: String| match word.strip_prefix("Flags=") {
        Some(flags) => format!("Flags={}", flags.replace("SPEC_NODES", "").replace("NO_", "-")),
        None => word,
    };
    let words = Vec::from_iter(given.words().into_iter().map(plain));
    let count = reservations::change(&mut reservation, &words, &view).map_err(Error::msg)?;
    let change = if known.is_some() {
        ReservationChange::Update
    } else {
        ReservationChange::Create
    };
    Ok(ReservationName {
        name: call
            .cluster
            .call_once(request::ChangeReservation(change(reservation, count)))?,
    })
}

fn set_one_reservation(call: &mut Call) -> Result<ReservationNames> {
    Ok(ReservationNames {
        reservations: vec![set_reservation(call, &Given::read(&call.json()?, RESERVATION)?)?],
    })
}

fn set_reservations(call: &mut Call) -> Result<ReservationNames> {
    let body = Given::read(&call.json()?, RESERVATIONS)?;
    body.objects("reservations")
        .next()
        .context("the member reservations is missing")?;
    let set = |(given, place)| {
        set_reservation(call, given).with_context(|| format!("reservations[{place}], and those after it, were not set"))
    };
    Ok(ReservationNames {
        reservations: body
            .objects("reservations")
            .zip(0u32..)
            .map(set)
            .collect::<Result<_>>()?,
    })
}

fn delete_reservation(call: &mut Call) -> Result<Empty> {
    chosen(call, "reservation", &call.cluster.view()?.reservations, |reservation| {
        &reservation.name
    })?;
    call.cluster
        .call_once(request::ChangeReservation(ReservationChange::Delete(
            call.subject.clone(),
        )))?;
    Ok(Empty {})
}
