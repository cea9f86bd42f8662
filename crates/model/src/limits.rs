//! The limits of associations and qualities of service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Tres;

pub type Limits = BTreeMap<(LimitScope, Tres), u64>;

/// What is counted together. The first four count what is held at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LimitScope {
    Job,
    User,
    Account,
    /// Everything under the association or the quality of service.
    Group,
    /// What a job has on any one node.
    Node,
    /// The least that a job may have.
    JobLeast,
    /// What a job has, times its time limit.
    JobMinutes,
    /// What running jobs have, times the time that they have left.
    UserRunMinutes,
    AccountRunMinutes,
    GroupRunMinutes,
    /// What a group's jobs have used, with what its running jobs may still use.
    Budget,
}

impl LimitScope {
    /// Whose jobs count: one of the first four.
    pub fn reach(self) -> Self {
        match self {
            Self::Job | Self::Node | Self::JobLeast | Self::JobMinutes => Self::Job,
            Self::User | Self::UserRunMinutes => Self::User,
            Self::Account | Self::AccountRunMinutes => Self::Account,
            Self::Group | Self::GroupRunMinutes | Self::Budget => Self::Group,
        }
    }

    pub fn is_on_group(self) -> bool {
        self.reach() == Self::Group
    }

    /// Whether it counts resources times minutes.
    pub fn is_timed(self) -> bool {
        self >= Self::JobMinutes
    }
}

pub(crate) fn is_in_first_release((scope, measure): &(LimitScope, Tres)) -> bool {
    *scope == scope.reach() && !matches!(measure, Tres::Billing | Tres::Accruing)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LimitHolder {
    Qos(String),
    Account(String),
    /// The job's owner, in this account.
    Member(String),
}

/// A limit that a job would go over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "SentViolation", into = "SentViolation")]
pub struct LimitViolation {
    pub holder: LimitHolder,
    pub scope: LimitScope,
    pub measure: Tres,
    pub most: u64,
    /// What the job itself counts for.
    pub asked: u64,
}

impl LimitViolation {
    /// Whether the job breaks the limit all by itself, so that no waiting cures it.
    pub fn is_lasting(&self) -> bool {
        self.asked > self.most || self.scope == LimitScope::JobLeast
    }
}

/// The commands of the first release can read only its scopes and measures, so they get the nearest of those.
#[derive(Serialize, Deserialize)]
struct SentViolation {
    holder: LimitHolder,
    scope: LimitScope,
    measure: Tres,
    most: u64,
    asked: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exactly: Option<(LimitScope, Tres)>,
}

impl From<LimitViolation> for SentViolation {
    fn from(
        LimitViolation {
            holder,
            scope,
            measure,
            most,
            asked,
        }: LimitViolation,
    ) -> Self {
        let nearest = if measure == Tres::Billing {
            Tres::Counted("billing".into())
        } else {
            measure.clone()
        };
        let exactly = Some((scope, measure)).filter(|key| !is_in_first_release(key));
        Self {
            holder,
            scope: scope.reach(),
            measure: nearest,
            most,
            asked,
            exactly,
        }
    }
}

impl From<SentViolation> for LimitViolation {
    fn from(sent: SentViolation) -> Self {
        let (scope, measure) = sent.exactly.unwrap_or((sent.scope, sent.measure));
        Self {
            holder: sent.holder,
            scope,
            measure,
            most: sent.most,
            asked: sent.asked,
        }
    }
}
