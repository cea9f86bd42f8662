//! Reservations and licences.

use muster_model::NodeView;
use schemars::JsonSchema;
use serde::Serialize;

use super::Empty;
use super::common::{Number, hosts, seconds, text};
use crate::reservations::{flags, licence_list, size};
use crate::values::dates;

#[derive(Serialize, JsonSchema)]
pub struct Reservations {
    reservations: Vec<Reservation>,
    last_update: Number,
}

#[derive(Default, Serialize, JsonSchema)]
struct Reservation {
    name: String,
    start_time: Number,
    end_time: Number,
    node_list: String,
    node_count: usize,
    core_count: u32,
    tres: String,
    partition: String,
    users: String,
    accounts: String,
    licenses: String,
    flags: Vec<&'static str>,

    // Muster has none of the rest.
    burst_buffer: String,
    core_specializations: Vec<String>,
    features: String,
    groups: String,
    max_start_delay: u32,
    purge_completed: Purge,
    watts: Empty,
}

#[derive(Default, Serialize, JsonSchema)]
struct Purge {
    time: Number,
}

impl Reservations {
    pub fn new<'a>(all: impl IntoIterator<Item = &'a muster_model::Reservation>, nodes: &[NodeView]) -> Self {
        let one = |reservation: &muster_model::Reservation| {
            let (cores, cpus) = size(reservation, nodes);
            Reservation {
                name: reservation.name.clone(),
                start_time: Number::time(reservation.start),
                end_time: Number::or_infinite(Some(seconds(Some(reservation.end))).filter(|&end| end != 0)),
                node_list: hosts(&reservation.nodes),
                node_count: reservation.nodes.len(),
                core_count: cores,
                tres: format!("cpu={cpus}"),
                partition: text(&reservation.partition),
                users: reservation.users.join(","),
                accounts: reservation.accounts.join(","),
                licenses: licence_list(reservation),
                flags: flags(reservation)
                    .chain((!reservation.replaces_lost_nodes).then_some("SPEC_NODES"))
                    .collect(),
                ..Reservation::default()
            }
        };
        Self {
            reservations: all.into_iter().map(one).collect(),
            last_update: Number::time(dates::now()),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Licences {
    licenses: Vec<Licence>,
    last_update: Number,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
struct Licence {
    license_name: String,
    total: u32,
    used: u32,
    free: u32,
    remote: bool,
    last_consumed: u32,
    last_deficit: u32,
    last_update: i64,
    reserved: u32,
    nodes: String,
}

impl Licences {
    pub fn new<'a>(all: impl IntoIterator<Item = &'a muster_model::Licence>) -> Self {
        let one = |licence: &muster_model::Licence| {
            let outside = licence.outside.as_ref();
            Licence {
                license_name: licence.name.clone(),
                total: licence.total,
                used: licence.used,
                free: licence.free,
                remote: outside.is_some(),
                last_consumed: outside.map_or(0, |seats| seats.taken + licence.used),
                last_deficit: outside.map_or(0, |seats| seats.taken),
                last_update: seconds(outside.map(|seats| seats.at)),
                ..Licence::default()
            }
        };
        Self {
            licenses: all.into_iter().map(one).collect(),
            last_update: Number::time(dates::now()),
        }
    }
}
