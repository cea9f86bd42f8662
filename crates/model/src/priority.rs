//! What decides the order of waiting jobs.

use std::collections::VecDeque;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{Shares, TimeLimit, Timestamp, WrittenTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PriorityConfig {
    pub policy: PriorityPolicy,
    /// How long a job waits until its age counts in full.
    pub max_age: WrittenTime,
    /// The half-life of past usage, for fair share.
    pub half_life: WrittenTime,
    /// Under the responsive policy, a job that has waited this long goes before all that have not.
    pub patience: WrittenTime,
    pub weights: Weights,
}

impl Default for PriorityConfig {
    fn default() -> Self {
        let hours = |count: u32| WrittenTime(TimeLimit::Minutes(count * 60));
        let weights = Weights {
            age: 1000,
            fair_share: 10_000,
            qos: 10_000,
            association: 10_000,
            partition: 10_000,
            size: 0,
        };
        Self {
            policy: PriorityPolicy::Backfill,
            max_age: hours(7 * 24),
            half_life: hours(7 * 24),
            patience: hours(36),
            weights,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PriorityPolicy {
    Backfill,
    /// Jobs that are expected to be short go first.
    Responsive,
}

/// A value for each factor of a priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Factors<T> {
    pub age: T,
    pub association: T,
    pub fair_share: T,
    pub size: T,
    pub partition: T,
    pub qos: T,
}

pub type Weights = Factors<u32>;

impl<T> Factors<T> {
    pub fn each(self) -> [T; 6] {
        [
            self.age,
            self.association,
            self.fair_share,
            self.size,
            self.partition,
            self.qos,
        ]
    }
}

/// A waiting job's priority, and how it came about.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct JobPriority {
    /// Each factor is from 0 to 1.
    pub factors: Factors<f64>,
    /// What the responsive policy adds.
    pub by_policy: i64,
    /// The weighted sum, which can be below zero.
    pub total: i64,
}

impl JobPriority {
    /// The priority as it is shown, where 0 would mean that the job is held.
    pub fn priority(&self) -> u32 {
        self.total.clamp(1, u32::MAX.into()) as u32
    }
}

/// What one user has used of one account, which fades with time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub user: CompactString,
    pub account: CompactString,
    pub at: Timestamp,
    #[serde(rename = "cpu_seconds")]
    pub billing_seconds: f64,
    /// What their jobs have been billed for each second since.
    #[serde(rename = "cpus")]
    pub rate: f64,
}

/// An association's place in the tree of shares.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FairShare {
    pub account: String,
    pub user: Option<String>,
    pub shares: Shares,
    pub cpu_seconds: f64,
    /// The association's fractions of its siblings' shares and usage.
    pub part_of_shares: f64,
    pub part_of_use: f64,
    /// For a user, their rank among all, from 1 for the most deserving down towards 0.
    pub factor: f64,
}

impl FairShare {
    /// Shares over usage. Above 1, the association has had less than its share.
    pub fn desert(&self) -> f64 {
        match self.shares {
            Shares::Own(0) => 0.0,
            Shares::Own(_) => self.part_of_shares / self.part_of_use,
            Shares::Parent => f64::INFINITY,
        }
    }
}

/// A user's latest jobs, newest first: the time limit of each, and the seconds that it ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuntimeHistory {
    pub uid: u32,
    pub runs: VecDeque<(TimeLimit, u32)>,
}

/// When and where a waiting job would start, if no others came and all used their whole time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimate {
    pub start: Timestamp,
    /// The expected nodes, as a host list.
    pub nodes: String,
    pub cpus: u32,
    pub partition: String,
}
