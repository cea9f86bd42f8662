//! Jobs that are tried again with more time.

use muster_model::JobState::*;
use muster_model::{Retry, WrittenTime};

use super::budgets::with_limit;
use super::*;

fn retried_up_to(minutes: u32) -> JobSettings {
    let retry = Retry {
        max_time: Some(WrittenTime(TimeLimit::Minutes(minutes))),
        ..Retry::default()
    };
    JobSettings {
        retry: Some(retry.into()),
        ..wants(1, 1, 10)
    }
}

/// The time limit of each attempt, when the job runs out of time in them all.
fn limits_tried(rig: &mut Rig, id: JobId) -> Vec<i64> {
    let mut minutes = Vec::new();
    while rig.job(id).is_running() {
        let seconds = rig.job(id).limits.time_limit.seconds().unwrap();
        minutes.push(seconds / 60);
        rig.round(|cluster| cluster.stop(id, StopReason::TimeLimit));
        rig.restart();
        let job = rig.job(id);
        rig.join(&job.allocations()[0].node, "boot", &[job.step_key(StepId::Batch)]);
        rig.script_ends(id, 0);
    }
    minutes
}

#[test]
fn time_doubles_up_to_the_ceiling_while_dependents_wait() {
    let mut rig = Rig::new();
    let job = rig.submit(retried_up_to(50));
    let next = rig.submit(after(DependencyType::Ended, job));
    rig.round(|cluster| cluster.stop(job, StopReason::TimeLimit));
    rig.script_ends(job, 0);
    assert_eq!(rig.states([job, next]), [Running, Pending]);
    assert_eq!(limits_tried(&mut rig, job), [20, 40, 50]);
    assert_eq!(rig.states([job, next]), [Timeout, Running]);
}

#[test]
fn only_a_job_or_its_site_turns_retries_on() {
    let mut rig = with_limit("", LimitScope::Job, Tres::Cpus, 99);
    let plain = rig.submit(wants(1, 1, 10));
    assert_eq!(limits_tried(&mut rig, plain), [10]);
    let mut rig = with_limit("retry.max_time = '20'", LimitScope::Job, Tres::Cpus, 99);
    let plain = rig.submit(wants(1, 1, 10));
    assert_eq!(limits_tried(&mut rig, plain), [10, 20]);
    let declining = rig.submit(JobSettings {
        retry: Some(Box::default()),
        ..wants(1, 1, 10)
    });
    assert_eq!(limits_tried(&mut rig, declining), [10]);
}

#[test]
fn a_retry_stays_within_limits_budgets_and_what_needs_no_approval() {
    for (config, scope, measure, most) in [
        ("", LimitScope::Job, Tres::Minutes, 33),
        ("", LimitScope::Budget, Tres::Cpus, 33),
        ("approval_above = '33'", LimitScope::Job, Tres::Cpus, 99),
    ] {
        let mut rig = with_limit(config, scope, measure, most);
        let job = rig.submit(retried_up_to(500));
        assert_eq!(limits_tried(&mut rig, job), [10, 20, 33], "{config} {scope:?}");
    }
}

#[test]
fn a_job_that_is_cancelled_as_it_ends_is_not_retried() {
    let mut rig = Rig::new();
    let job = rig.submit(retried_up_to(50));
    rig.round(|cluster| cluster.stop(job, StopReason::TimeLimit));
    rig.act(0, job, Action::Cancel);
    rig.script_ends(job, 0);
    assert_eq!(rig.states([job]), [Cancelled]);
}
