//! Puts a budget into words. `sbatch`, `muster why` and `muster budget` all say it in these.

use muster_model::{Budget, LimitHolder, LimitScope, LimitViolation, Spender, Tres};

use crate::values::dates;
use crate::values::limits::resource_name;

pub fn spender(spender: &Spender) -> String {
    match spender {
        Spender::Account(name) => format!("account {name}"),
        Spender::Qos(name) => format!("qos {name}"),
        Spender::Member {
            user,
            account,
            partition,
        } if partition.is_empty() => format!("{user} in {account}"),
        Spender::Member {
            user,
            account,
            partition,
        } => format!("{user} in {account}, partition {partition}"),
    }
}

/// The word before "minutes" or "hours".
pub fn unit(measure: &Tres) -> String {
    match measure {
        Tres::Jobs => "job".into(),
        Tres::Cpus => "CPU".into(),
        Tres::Gpus(None) => "GPU".into(),
        Tres::MemoryMb => "MB".into(),
        other => resource_name(other).unwrap_or_default(),
    }
}

pub fn hours(minutes: f64) -> String {
    format!("{:.1}", minutes / 60.0)
}

/// Whether this is the budget that holds back a job of this user's.
pub fn is_behind(budget: &Budget, violation: &LimitViolation, user: &str) -> bool {
    let is_holder = match (&violation.holder, &budget.spender) {
        (LimitHolder::Qos(name), Spender::Qos(own)) | (LimitHolder::Account(name), Spender::Account(own)) => {
            name == own
        }
        (LimitHolder::Member(name), Spender::Member { user: own, account, .. }) => own == user && name == account,
        _ => false,
    };
    is_holder
        && (violation.scope, &violation.measure, violation.most)
            == (LimitScope::Budget, &budget.measure, budget.minutes)
}

/// Why a job that needs so many minutes of the budget waits, and what can be done.
pub fn shortfall(budget: &Budget, asked: u64) -> [String; 2] {
    let figures = budget.figures;
    let cause = format!(
        "It needs {} {}-hours, and the budget of {} has {} available: of {}, {} are used and {} are promised to running jobs.",
        hours(asked as f64),
        unit(&budget.measure),
        spender(&budget.spender),
        hours(budget.available()),
        hours(budget.minutes as f64),
        hours(figures.used),
        hours(figures.promised)
    );
    let wait = match budget.next_reset {
        _ if asked as f64 <= budget.minutes as f64 - figures.used => "wait for running jobs to end early, ".into(),
        Some(reset) if asked <= budget.minutes => {
            format!("wait for the reset on {}, ", dates::format(reset, "%Y-%m-%d"))
        }
        _ => String::new(),
    };
    [
        cause,
        format!("Ask for less time, {wait}or have the budget raised; muster budget shows it."),
    ]
}
