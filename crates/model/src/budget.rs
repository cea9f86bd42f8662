//! What accounts, users and qualities of service have used, and the budgets that they have for it.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{BillingRule, Recurrence, Timestamp, Tres};

/// The `[usage]` table of `muster.toml`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UsageConfig {
    /// When all past use is forgotten, for budgets and fair share alike.
    pub reset: Option<ResetPeriod>,
    /// Use counts against a budget less and less, with fair share's half-life.
    pub budgets_fade: bool,
    pub billing: BillingRule,
}

impl UsageConfig {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResetPeriod {
    Daily,
    Weekly,
    Monthly,
    Quarterly,
    Yearly,
}

impl ResetPeriod {
    /// The local midnight with which the next period begins.
    pub fn next_after(self, time: Timestamp) -> Timestamp {
        let schedule = match self {
            Self::Daily => "0 0 * * *",
            Self::Weekly => "0 0 * * sun",
            Self::Monthly => "0 0 1 * *",
            Self::Quarterly => "0 0 1 1,4,7,10 *",
            Self::Yearly => "0 0 1 1 *",
        };
        Recurrence(schedule.into()).next_after(time).unwrap_or(Timestamp::NEVER)
    }
}

/// Whoever can have a budget.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Spender {
    /// With all that is below it.
    Account(CompactString),
    Member {
        /// Empty for use that was carried over from users who are gone.
        user: CompactString,
        account: CompactString,
        /// Empty, unless the user has an association for this one partition.
        partition: CompactString,
    },
    Qos(CompactString),
}

/// What a spender's ended jobs have used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    /// When the readings were last brought up to date.
    pub at: Timestamp,
    /// When the first was taken.
    pub since: Timestamp,
    pub readings: Vec<(Tres, Reading)>,
    /// What the readings have from another scheduler, and as of when.
    pub carried: Option<Box<(Timestamp, CarriedUsage)>>,
}

/// Seconds of one of a resource. A reset leaves the first two below zero, by what running jobs had used until then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub total: f64,
    /// With fair share's half-life.
    pub faded: f64,
    /// Fades in about a week, and gives the rate of spending.
    pub recent: f64,
}

/// What another scheduler has counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CarriedUsage {
    /// For fair share.
    pub billing_seconds: f64,
    pub seconds: Vec<(Tres, f64)>,
}

/// A spender's use of one resource, in minutes of one of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// By running jobs too.
    pub used: f64,
    /// What running jobs will still use, if they take all their time.
    pub promised: f64,
    pub per_day: f64,
    /// How many of the resource its jobs have now.
    pub held: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageRow {
    pub spender: Spender,
    pub figures: Vec<(Tres, Figures)>,
}

impl UsageRow {
    pub fn of(&self, measure: &Tres) -> Figures {
        let found = self.figures.iter().find(|(listed, _)| listed == measure);
        found.map(|(_, figures)| *figures).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub spender: Spender,
    /// [`Tres::Jobs`] for a budget of time alone.
    pub measure: Tres,
    pub minutes: u64,
    pub figures: Figures,
    pub next_reset: Option<Timestamp>,
    pub fades: bool,
}

impl Budget {
    /// The minutes that a new job can have.
    pub fn available(&self) -> f64 {
        (self.minutes as f64 - self.figures.used - self.figures.promised).max(0.0)
    }

    /// When it will all have been used, at the present rate. None if a reset or fading will keep that from happening.
    pub fn runs_out(&self, now: Timestamp, mean_life_days: f64) -> Option<Timestamp> {
        let (most, Figures { used, per_day, .. }) = (self.minutes as f64, self.figures);
        let days = match per_day * mean_life_days {
            _ if used >= most => 0.0,
            // What fades approaches this level, and never passes it.
            level if self.fades && level <= most => return None,
            level if self.fades => mean_life_days * ((level - used) / (level - most)).ln(),
            _ => (most - used) / per_day,
        };
        const CENTURY_DAYS: f64 = 36_500.0;
        let end = (days < CENTURY_DAYS).then(|| now.plus_seconds((days * 86_400.0) as i64))?;
        self.next_reset.is_none_or(|reset| end < reset).then_some(end)
    }
}
