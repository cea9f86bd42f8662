//! The forms that many documents share.

use std::collections::BTreeSet;

use muster_model::{ClusterView, Exit, ResourceVector, TimeLimit, Timestamp, Tres, hostlist};
use nix::sys::signal::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fields::{Style, Value};
use crate::values::limits::resource_name;

/// A number that may also be unset, or infinite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Number_{T}", bound = "T: JsonSchema + Default + Serialize")]
pub struct Number<T: Default = i64> {
    pub set: bool,
    pub infinite: bool,
    pub number: T,
}

impl<T: Default> Number<T> {
    pub fn of(number: impl Into<T>) -> Self {
        Self {
            set: true,
            infinite: false,
            number: number.into(),
        }
    }

    pub fn or_unset(number: Option<impl Into<T>>) -> Self {
        number.map(Self::of).unwrap_or_default()
    }

    pub fn or_infinite(number: Option<impl Into<T>>) -> Self {
        number.map_or(Self::infinite(), Self::of)
    }

    pub fn infinite() -> Self {
        Self {
            infinite: true,
            ..Self::default()
        }
    }
}

impl Number {
    pub fn zero() -> Self {
        Self::of(0)
    }

    pub fn amount(amount: u64) -> Self {
        Self::of(signed(amount))
    }

    /// Slurm gives a time that has not come as 0.
    pub fn time(at: impl Into<Option<Timestamp>>) -> Self {
        Self::of(seconds(at.into()))
    }

    pub fn minutes(limit: TimeLimit) -> Self {
        Self::or_infinite(limit.seconds().map(|seconds| seconds / 60))
    }
}

pub(super) fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

pub(super) fn seconds(at: Option<Timestamp>) -> i64 {
    at.filter(|&at| at != Timestamp::NEVER).map_or(0, Timestamp::seconds)
}

pub(super) fn text(text: &Option<String>) -> String {
    text.clone().unwrap_or_default()
}

pub(super) fn hosts(names: &[String]) -> String {
    hostlist::compress(names.iter().map(String::as_str))
}

/// As a listing has it, but blank if it is missing.
pub(super) fn shown(value: Value) -> String {
    match value {
        Value::Missing(_) => String::new(),
        value => value.show(&Style::default()),
    }
}

/// Muster knows things by their names. This gives clients that want a number one that lasts as long as the name does.
pub fn id_of(name: &str) -> u32 {
    (crc32fast::hash(name.as_bytes()) >> 1).max(1 << 16)
}

#[derive(Default, Serialize, JsonSchema)]
pub struct ExitCode {
    status: Vec<&'static str>,
    return_code: Number,
    signal: ExitSignal,
}

#[derive(Default, Serialize, JsonSchema)]
struct ExitSignal {
    id: Number,
    name: &'static str,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        let (status, code, signal) = match exit {
            Exit::Code(code) => (if code == 0 { "SUCCESS" } else { "ERROR" }, Some(code), None),
            Exit::Signal(signal) => ("SIGNALED", None, Some(signal)),
            Exit::OutOfMemory => ("SIGNALED", None, Some(125)),
        };
        let known = signal.and_then(|signal| Signal::try_from(i32::from(signal)).ok());
        Self {
            status: vec![status],
            return_code: Number::or_unset(code),
            signal: ExitSignal {
                id: Number::or_unset(signal),
                name: known.map_or("", |signal| &signal.as_str()[3..]),
            },
        }
    }
}

/// Slurm's own resources, whose ids count from 1.
const BUILT_IN: [&str; 8] = ["cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages"];
const GPUS_ID: u32 = 1001;

/// An amount of a trackable resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resource {
    pub r#type: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub id: u32,
    #[serde(default)]
    pub count: i64,
}

impl Resource {
    /// `name` is such as `cpu` or `gres/gpu`.
    pub(super) fn named(name: &str, count: u64) -> Self {
        let id = match BUILT_IN.iter().position(|known| *known == name) {
            Some(place) => place as u32 + 1,
            None if name == "gres/gpu" => GPUS_ID,
            None => id_of(name),
        };
        let (kind, name) = name.split_once('/').unwrap_or((name, ""));
        Self {
            r#type: kind.into(),
            name: name.into(),
            id,
            count: signed(count),
        }
    }

    pub fn full_name(&self) -> String {
        if self.name.is_empty() {
            self.r#type.clone()
        } else {
            format!("{}/{}", self.r#type, self.name)
        }
    }

    pub(super) fn list(amounts: impl IntoIterator<Item = (Tres, u64)>) -> Vec<Self> {
        let named = amounts
            .into_iter()
            .filter_map(|(tres, count)| Some(Self::named(&resource_name(&tres)?, count)));
        let mut list = Vec::from_iter(named);
        list.sort_by_key(|resource| resource.id);
        list
    }

    pub(super) fn sum(amounts: impl IntoIterator<Item = (Tres, u64)>) -> Vec<Self> {
        Self::list(ResourceVector::from_iter(amounts).iter())
    }

    /// Every kind that the cluster has.
    pub fn all(cluster: &ClusterView) -> Vec<Self> {
        let mut others = BTreeSet::new();
        for node in &cluster.nodes {
            others.extend(
                node.gpus
                    .iter()
                    .flat_map(|gpus| [Tres::Gpus(None), Tres::Gpus(gpus.kind.clone())]),
            );
            others.extend(node.resources.iter().map(|(name, ..)| Tres::Counted(name.clone())));
        }
        others.extend(
            cluster
                .licences
                .iter()
                .map(|licence| Tres::Licence(licence.name.clone())),
        );
        let names = BUILT_IN
            .into_iter()
            .map(String::from)
            .chain(others.iter().filter_map(resource_name));
        names.map(|name| Self::named(&name, 0)).collect()
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Resources {
    #[serde(rename = "TRES")]
    pub all: Vec<Resource>,
}
