//! The limits of associations and qualities of service, which Slurm nests deeply. One table serves to give them and to
//! take them.

use std::collections::BTreeMap;

use muster_model::{LimitScope, Tres};
use schemars::JsonSchema;
use serde::Serialize;

use super::common::{Number, Resource, signed};
use crate::values::limits::NAMES;

/// Each member's path, and the name that `sacctmgr` has for it.
pub type LimitTable = &'static [(&'static str, &'static str)];

pub const OF_ASSOCIATION: LimitTable = &[
    ("max.jobs.per.count", "GrpJobs"),
    ("max.jobs.per.accruing", "GrpJobsAccrue"),
    ("max.jobs.per.submitted", "GrpSubmitJobs"),
    ("max.jobs.per.wall_clock", "MaxWallDurationPerJob"),
    ("max.jobs.active", "MaxJobs"),
    ("max.jobs.accruing", "MaxJobsAccrue"),
    ("max.jobs.total", "MaxSubmitJobs"),
    ("max.tres.total", "GrpTRES"),
    ("max.tres.group.minutes", "GrpTRESMins"),
    ("max.tres.group.active", "GrpTRESRunMins"),
    ("max.tres.minutes.total", "MaxTRESRunMinsPerUser"),
    ("max.tres.minutes.per.job", "MaxTRESMinsPerJob"),
    ("max.tres.per.job", "MaxTRESPerJob"),
    ("max.tres.per.node", "MaxTRESPerNode"),
    ("max.per.account.wall_clock", "GrpWall"),
    ("min.priority_threshold", "MinPrioThreshold"),
];

pub const OF_QOS: LimitTable = &[
    ("max.active_jobs.accruing", "GrpJobsAccrue"),
    ("max.active_jobs.count", "GrpJobs"),
    ("max.jobs.count", "GrpSubmitJobs"),
    ("max.jobs.active_jobs.per.account", "MaxJobsPerAccount"),
    ("max.jobs.active_jobs.per.user", "MaxJobs"),
    ("max.jobs.per.account", "MaxSubmitJobsPerAccount"),
    ("max.jobs.per.user", "MaxSubmitJobs"),
    ("max.tres.total", "GrpTRES"),
    ("max.tres.minutes.total", "GrpTRESMins"),
    ("max.tres.minutes.per.qos", "GrpTRESRunMins"),
    ("max.tres.minutes.per.job", "MaxTRESMinsPerJob"),
    ("max.tres.minutes.per.account", "MaxTRESRunMinsPerAccount"),
    ("max.tres.minutes.per.user", "MaxTRESRunMinsPerUser"),
    ("max.tres.per.account", "MaxTRESPerAccount"),
    ("max.tres.per.job", "MaxTRESPerJob"),
    ("max.tres.per.node", "MaxTRESPerNode"),
    ("max.tres.per.user", "MaxTRESPerUser"),
    ("max.wall_clock.per.qos", "GrpWall"),
    ("max.wall_clock.per.job", "MaxWallDurationPerJob"),
    ("max.accruing.per.account", "MaxJobsAccruePerAccount"),
    ("max.accruing.per.user", "MaxJobsAccrue"),
    ("min.priority_threshold", "MinPrioThreshold"),
    ("min.tres.per.job", "MinTRESPerJob"),
];

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Limit {
    Count(Number),
    Resources(Vec<Resource>),
    Group(BTreeMap<&'static str, Limit>),
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct LimitTree {
    max: BTreeMap<&'static str, Limit>,
    min: BTreeMap<&'static str, Limit>,
}

impl LimitTree {
    pub(super) fn new(table: LimitTable, limits: &BTreeMap<&(LimitScope, Tres), u64>) -> Self {
        let mut tree = Self::default();
        for &(path, name) in table {
            let known = NAMES.iter().find(|(names, _)| names.split(' ').next() == Some(name));
            let limit = match known.map(|&(_, limit)| limit) {
                Some((scope, None)) => {
                    let in_scope = limits.iter().filter(|((of, _), _)| *of == scope);
                    Limit::Resources(Resource::list(in_scope.map(|((_, tres), &most)| (tres.clone(), most))))
                }
                Some((scope, Some(tres))) => Limit::Count(Number::or_infinite(
                    limits.get(&(scope, tres.clone())).copied().map(signed),
                )),
                None => Limit::Count(Number::infinite()),
            };
            match path.split_at(4) {
                ("max.", rest) => insert(&mut tree.max, rest, limit),
                (_, rest) => insert(&mut tree.min, rest, limit),
            }
        }
        tree
    }
}

fn insert(group: &mut BTreeMap<&'static str, Limit>, path: &'static str, limit: Limit) {
    let Some((name, rest)) = path.split_once('.') else {
        group.insert(path, limit);
        return;
    };
    if let Limit::Group(inner) = group.entry(name).or_insert(Limit::Group(BTreeMap::new())) {
        insert(inner, rest, limit);
    }
}
