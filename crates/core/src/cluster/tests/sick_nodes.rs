//! A node's fault is never the job's.

use muster_model::FaultKind::*;
use muster_model::JobState::*;

use super::*;
use crate::cluster::effect::Effect;

impl Rig {
    /// The job's script meets a fault on its node, which is returned.
    fn script_meets(&mut self, id: JobId, kind: FaultKind, is_before_start: bool) -> String {
        let job = self.job(id);
        let node = job.nodes().next().unwrap().to_owned();
        let report = StepReport::faulted(
            &node,
            Fault {
                kind,
                reason: "it is sick".into(),
                is_before_start,
            },
        );
        self.round(|cluster| cluster.step_reported(&node, job.step_key(StepId::Batch), report));
        node
    }

    fn drained(&self) -> Vec<String> {
        let nodes = self.cluster.view().nodes.into_iter().map(|node| node.record);
        nodes
            .filter(|record| record.drain.is_some())
            .map(|record| record.name)
            .collect()
    }

    fn start_step(&mut self, id: JobId) -> StepKey {
        let started =
            self.round(|cluster| cluster.start_steps(&caller(0), IdempotencyKey(77), &[(id, StepRequest::default())]));
        started.unwrap().unwrap()[0].0
    }
}

#[test]
fn a_failed_check_uses_up_no_try_and_drains_the_node_until_it_passes() {
    let mut rig = Rig::new();
    let job = rig.submit(JobSettings {
        requeue: false,
        ..wants(1, 1, 10)
    });
    for _ in 0..20 {
        let node = rig.script_meets(job, FailedCheck, true);
        rig.restart();
        let inventory = Inventory {
            failed_check: Some("it is sick".into()),
            ..Inventory::default()
        };
        let registration = NodeRegistration {
            incarnation: "boot".into(),
            ..NodeRegistration::default()
        };
        rig.round(|cluster| cluster.node_joined(&node, registration, inventory));
        assert_eq!(rig.drained(), [node]);
        for node in ["n1", "n2"] {
            rig.join(node, "boot", &[]);
        }
        assert!(rig.drained().is_empty());
    }
    assert_eq!((rig.states([job]), rig.job(job).node_failures), ([Running], 0));
}

#[test]
fn a_job_that_had_begun_obeys_no_requeue_and_one_dead_supervisor_drains_nothing() {
    let mut rig = Rig::new();
    let jobs = [false, true].map(|requeue| {
        rig.submit(JobSettings {
            requeue,
            ..wants(1, 1, 10)
        })
    });
    for job in jobs {
        rig.script_meets(job, SupervisorDied, false);
    }
    assert_eq!((rig.states(jobs), rig.drained().len()), ([NodeFail, Running], 0));
}

#[test]
fn a_job_whose_supervisor_always_dies_is_held_in_the_end() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 10));
    for _ in 0..8 {
        rig.script_meets(job, SupervisorDied, false);
    }
    assert_eq!(rig.job(job).hold_cause(), Some(HoldCause::Faults));
    assert_eq!(
        (rig.act(1, job, Action::Release), rig.states([job])),
        (vec![], [Running])
    );
}

#[test]
fn a_job_that_suits_no_node_tries_each_once_and_drains_none() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 10));
    assert_eq!([(); 2].map(|()| rig.script_meets(job, Unsuitable, true)), ["n1", "n2"]);
    assert_eq!(
        (rig.job(job).hold_cause(), rig.drained().len()),
        (Some(HoldCause::Faults), 0)
    );
}

#[test]
fn one_users_failing_prologs_drain_one_node_and_a_second_users_the_next() {
    let mut rig = Rig::new();
    for _ in 0..3 {
        let job = rig.submit(wants(1, 1, 10));
        rig.script_meets(job, Prolog, true);
    }
    assert_eq!(rig.drained(), ["n1"]);
    let job = rig.submit_as(2, wants(1, 1, 10));
    rig.script_meets(job, Prolog, true);
    assert_eq!(rig.drained(), ["n1", "n2"]);
}

#[test]
fn a_clients_word_and_a_nodes_word_on_another_blame_no_node() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(2, 2, 10));
    let step = rig.start_step(job);
    // As a supervisor of any release passes on what its client said.
    let said = |stop| StepReport {
        failure: Some("said".into()),
        ended: Some(Timestamp(1)),
        ..StepReport::stopped(stop)
    };
    rig.round(|cluster| cluster.step_reported("n1", step, said(StopReason::Prolog { node: "n1".into() })));
    rig.round(|cluster| cluster.step_reported("n2", step, said(StopReason::NodeFailure { node: "n2".into() })));
    assert_eq!((rig.states([job]), rig.drained().len()), ([Running], 0));

    let step = rig.start_step(job);
    let of_another = StepReport::faulted(
        "n1",
        Fault {
            kind: FailedCheck,
            reason: String::new(),
            is_before_start: true,
        },
    );
    rig.round(|cluster| cluster.step_reported("n2", step, of_another));
    assert_eq!(
        (rig.job(job).stopped(), rig.drained()),
        (Some(&StopReason::NodeFailure { node: "n2".into() }), vec!["n2".into()])
    );
}

#[test]
fn a_job_that_lingers_on_one_node_frees_the_other_after_its_epilog() {
    let mut rig = Rig::with(&format!("epilog = '/epilog'\n{SMALL}"));
    let stuck = rig.submit(wants(2, 8, 10));
    let next = rig.submit(wants(1, 4, 10));
    rig.act(1, stuck, Action::Cancel);
    rig.wait(3);
    assert!(matches!(&rig.effects[..], [Effect::Epilog { nodes, .. }] if nodes == &["n2"]));
    rig.round(|cluster| cluster.epilog_ended("n2", stuck, 0, None));
    rig.wait(3);
    assert_eq!(rig.states([stuck, next]), [Completing, Running]);

    let fault = Some(
        Fault {
            kind: Unkillable,
            reason: "stuck".into(),
            is_before_start: false,
        }
        .into(),
    );
    let script = rig.job(stuck).step_key(StepId::Batch);
    rig.round(|cluster| {
        cluster.step_reported(
            "n1",
            script,
            StepReport {
                fault,
                ..StepReport::default()
            },
        )
    });
    assert!(matches!(&rig.effects[..], [_, Effect::Epilog { nodes, .. }] if nodes == &["n1"]));
    rig.round(|cluster| cluster.epilog_ended("n1", stuck, 0, None));
    assert_eq!((rig.states([stuck]), rig.drained()), ([Cancelled], vec!["n1".into()]));
}
