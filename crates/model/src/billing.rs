//! What a job is billed: a partition's price for each resource, and how the prices add up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{ResourceVector, Tres};

/// A weight or a factor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Decimal(f64);

// It is never NaN.
impl Eq for Decimal {}

impl TryFrom<f64> for Decimal {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        if (0.0..=1e6).contains(&value) {
            Ok(Self(value))
        } else {
            Err("write a number from 0 to 1000000")
        }
    }
}

impl From<Decimal> for f64 {
    fn from(decimal: Decimal) -> Self {
        decimal.0
    }
}

impl Decimal {
    pub const ONE: Self = Self(1.0);
    /// Sums are kept in millionths, so that what is added and taken away again leaves no trace.
    pub const PARTS: u64 = 1_000_000;

    pub fn get(self) -> f64 {
        self.0
    }

    pub fn in_parts(self) -> u64 {
        (self.0 * Self::PARTS as f64).round() as u64
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BillingWeights {
    pub cpu: Option<Decimal>,
    pub memory_gb: Option<Decimal>,
    pub node: Option<Decimal>,
    /// By such names as `gpu`, `gpu:a100` and `nvme`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gres: BTreeMap<String, Decimal>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub licenses: BTreeMap<String, Decimal>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BillingRule {
    #[default]
    Sum,
    /// Only the dearest of what the job has of its nodes counts, beside its licences.
    Max,
}

impl BillingWeights {
    pub fn price(&self, resources: &ResourceVector, rule: BillingRule) -> u64 {
        let cost = |weight: Option<Decimal>, tres: Tres| weight.map_or(0.0, Decimal::get) * resources.get(&tres) as f64;
        let plain = [
            cost(self.cpu, Tres::Cpus),
            cost(self.memory_gb, Tres::MemoryMb) / 1024.0,
            cost(self.node, Tres::Nodes),
        ];
        let generic = self
            .gres
            .iter()
            .map(|(name, &weight)| cost(Some(weight), Tres::generic(name)));
        let of_nodes = plain.into_iter().chain(generic);
        let of_nodes = match rule {
            BillingRule::Sum => of_nodes.sum(),
            BillingRule::Max => of_nodes.fold(0.0, f64::max),
        };
        let licences = self
            .licenses
            .iter()
            .map(|(name, &weight)| cost(Some(weight), Tres::Licence(name.clone())));
        // A price that is a whole number but for rounding is not to lose one.
        (of_nodes + licences.sum::<f64>() + 1e-9) as u64
    }
}
