//! The fields of `sprio` and `sshare`.

use muster_model::{FairShare, Figures, Job, JobPriority, LimitScope, Limits, ROOT, Weights};

use super::usages::{Usages, spender};
use super::{Field, Value};
use crate::values::limits::show_shares;

pub struct JobRow<'a> {
    pub job: &'a Job,
    pub priority: JobPriority,
    pub weights: Weights,
    pub cluster: &'a str,
}

pub type JobGetter = fn(&JobRow) -> Value;

/// Sorts as the number that it is, which is from 0 to 1.
fn fraction(value: f64, digits: usize) -> Value {
    Value::Ranked(
        [(value * f64::from(u32::MAX)) as u32, 0, 0],
        format!("{value:.digits$}"),
    )
}

fn weighted(factor: f64, weight: u32) -> Value {
    Value::Number((factor * f64::from(weight)) as i64)
}

const fn field(names: &'static str, value: JobGetter) -> Field<JobGetter> {
    Field::listed(names, value)
}

pub const JOBS: &[Field<JobGetter>] = &[
    field("JOBID|%i", |r| r.job.id.0.into()),
    field("PARTITION|%r", |r| r.job.request.partitions.join(",").into()),
    field("USER|%u", |r| r.job.owner.user.as_str().into()),
    field("ACCOUNT|%o", |r| Value::or_null(r.job.request.account.as_ref())),
    field("QOSNAME|%n", |r| r.job.request.qos().into()),
    field("CLUSTER|%c", |r| r.cluster.into()),
    field("PRIORITY|%Y", |r| r.priority.priority().into()),
    field("PRIORITY|%y", |r| {
        fraction(f64::from(r.priority.priority()) / f64::from(u32::MAX), 14)
    }),
    field("SITE|%S", |r| Value::Number(r.priority.by_policy)),
    field("NICE|%N", |r| Value::Number(r.job.request.nice.into())),
    field("AGE|%A", |r| weighted(r.priority.factors.age, r.weights.age)),
    field("AGE|%a", |r| fraction(r.priority.factors.age, 7)),
    field("ASSOC|%B", |r| {
        weighted(r.priority.factors.association, r.weights.association)
    }),
    field("ASSOC|%b", |r| fraction(r.priority.factors.association, 7)),
    field("FAIRSHARE|%F", |r| {
        weighted(r.priority.factors.fair_share, r.weights.fair_share)
    }),
    field("FAIRSHARE|%f", |r| fraction(r.priority.factors.fair_share, 7)),
    field("JOBSIZE|%J", |r| weighted(r.priority.factors.size, r.weights.size)),
    field("JOBSIZE|%j", |r| fraction(r.priority.factors.size, 7)),
    field("PARTITION|%P", |r| {
        weighted(r.priority.factors.partition, r.weights.partition)
    }),
    field("PARTITION|%p", |r| fraction(r.priority.factors.partition, 7)),
    field("QOS|%Q", |r| weighted(r.priority.factors.qos, r.weights.qos)),
    field("QOS|%q", |r| fraction(r.priority.factors.qos, 7)),
    field("TRES|%T %t", |_| Value::BLANK),
];

pub struct ShareRow<'a> {
    pub share: &'a FairShare,
    /// How far the account's name is indented.
    pub depth: usize,
    pub all_cpu_seconds: f64,
    /// Empty unless the association is for one.
    pub partition: &'a str,
    pub limits: &'a Limits,
    pub usages: &'a Usages<'a>,
    pub cluster: &'a str,
}

pub type ShareGetter = fn(&ShareRow) -> Option<Value>;

impl ShareRow<'_> {
    fn minutes(&self, of: fn(Figures) -> f64) -> Option<Value> {
        let spender = spender(self.share.user.as_deref(), &self.share.account, self.partition);
        Some(
            self.usages
                .list(|tres| Some((of(self.usages.of(&spender, tres)) as u64).to_string()))
                .into(),
        )
    }
    /// None for the root, which has no siblings to be compared with.
    pub(crate) fn compared(&self) -> Option<&FairShare> {
        Some(self.share).filter(|share| share.user.is_some() || share.account != ROOT)
    }

    pub(crate) fn part_of_all_use(&self) -> Option<f64> {
        Some(self.compared()?.cpu_seconds / self.all_cpu_seconds.max(f64::MIN_POSITIVE))
    }
}

fn decimal(value: f64) -> Option<Value> {
    Some(format!("{value:.6}").into())
}

pub const SHARES: &[Field<ShareGetter>] = &[
    Field::accounted("Account", -20, |r| {
        Some(format!("{:1$}{2}", "", r.depth, r.share.account).into())
    }),
    Field::accounted("User", 10, |r| r.share.user.clone().map(Value::from)),
    Field::accounted("Cluster", 10, |r| Some(r.cluster.into())),
    Field::accounted("RawShares", 10, |r| Some(show_shares(r.compared()?.shares).into())),
    Field::accounted("NormShares", 11, |r| decimal(r.share.part_of_shares)),
    Field::accounted("RawUsage", 11, |r| Some(Value::Number(r.share.cpu_seconds as i64))),
    Field::accounted("NormUsage", 11, |r| decimal(r.part_of_all_use()?)),
    Field::accounted("EffectvUsage", 13, |r| decimal(r.share.part_of_use)),
    Field::accounted("FairShare", 10, |r| {
        decimal(r.share.user.as_ref().map(|_| r.share.factor)?)
    }),
    Field::accounted("LevelFS", 10, |r| decimal(r.compared()?.desert())),
    Field::accounted("Partition", 12, |r| Some(r.partition.into())),
    Field::accounted("GrpTRESMins", 30, |r| {
        Some(
            r.usages
                .list(|tres| r.limits.get(&(LimitScope::Budget, tres.clone())).map(u64::to_string))
                .into(),
        )
    }),
    Field::accounted("GrpTRESRaw", 30, |r| r.minutes(|figures| figures.used)),
    Field::accounted("TRESRunMins", 30, |r| r.minutes(|figures| figures.promised)),
    // Muster has none.
    Field::accounted("ID", 6, |_| None),
];
