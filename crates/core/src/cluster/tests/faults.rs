//! Nodes that fall silent, reboot or miss a message.

use muster_model::JobState::*;

use super::*;
use crate::cluster::effect::Effect;

#[test]
fn a_submission_that_is_sent_again_makes_no_second_job_even_after_a_restart() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 10));
    rig.restart();
    rig.keys -= 1;
    assert_eq!(rig.submit(wants(1, 1, 10)), job);
}

#[test]
fn a_launch_is_repeated_only_to_a_node_that_never_had_it() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 10));
    rig.restart();
    rig.join("n1", "boot", &[rig.job(job).step_key(StepId::Batch)]);
    assert_eq!(rig.launches(), 0);
    rig.join("n1", "boot", &[]);
    assert_eq!((rig.launches(), rig.job(job).attempt), (1, 0));
}

#[test]
fn a_reboot_requeues_or_fails_the_nodes_jobs() {
    let mut rig = Rig::new();
    let again = rig.submit(wants(1, 1, 10));
    let once = rig.submit(JobSettings {
        requeue: false,
        ..wants(1, 1, 10)
    });
    rig.join("n1", "another boot", &[]);
    assert_eq!(
        (rig.states([again, once]), rig.job(again).attempt),
        ([Running, NodeFail], 1)
    );
}

#[test]
fn a_node_that_comes_back_too_late_ends_its_strays_before_it_gets_work() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(2, 2, 10));
    let stray = rig.job(job).step_key(StepId::Batch);
    rig.round(|cluster| cluster.node_left("n1"));
    rig.wait(29);
    assert_eq!(rig.states([job]), [Running]);
    rig.wait(1);
    assert_eq!(rig.states([job]), [Pending]);

    rig.join("n1", "boot", &[stray]);
    assert!(matches!(
        rig.effects[..],
        [Effect::Control {
            control: Control::Stop {
                mode: StopMode::Immediate,
                ..
            },
            ..
        }]
    ));
    rig.round(|cluster| cluster.step_reported("n1", stray, StepReport::default()));
    assert_eq!((rig.states([job]), rig.job(job).attempt), ([Running], 1));
}

#[test]
fn a_job_that_ended_in_time_is_not_timed_out_by_a_late_report() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 1));
    let script = rig.job(job).step_key(StepId::Batch);
    let ended = Some(rig.cluster.now.plus_seconds(5));
    rig.wait(100);
    assert_eq!(rig.job(job).stopped(), Some(&StopReason::TimeLimit));
    rig.round(|cluster| {
        cluster.step_reported(
            "n1",
            script,
            StepReport {
                exit: Exit::Code(3),
                ended,
                ..StepReport::default()
            },
        )
    });
    let job = rig.job(job);
    assert_eq!((job.state(), job.exit, job.ended), (Failed, Exit::Code(3), ended));
}

#[test]
fn a_suspended_jobs_clock_stands_still() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 2));
    rig.act(0, job, Action::Suspend);
    rig.wait(3600);
    rig.act(0, job, Action::Resume);
    rig.wait(119);
    assert_eq!(rig.states([job]), [Running]);
    rig.wait(1);
    rig.script_ends(job, 0);
    assert_eq!(rig.states([job]), [Timeout]);
}
