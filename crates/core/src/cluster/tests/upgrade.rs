//! A cluster some of whose agents are of an earlier release.

use super::*;

fn join_without(rig: &mut Rig, node: &str, capability: Capability) {
    let registration = NodeRegistration {
        incarnation: "boot".into(),
        missing_capabilities: vec![capability],
        ..NodeRegistration::default()
    };
    rig.round(|cluster| cluster.node_joined(node, registration, Inventory::default()));
}

#[test]
fn a_job_waits_for_an_agent_that_can_do_what_it_needs() {
    let mut rig = Rig::with(&format!("prolog_epilog_timeout_seconds = 5\n{SMALL}"));
    join_without(&mut rig, "n1", Capability::HookTimeout);
    let wide = rig.submit(wants(2, 2, 10));
    let narrow = rig.submit(wants(1, 1, 10));
    assert_eq!(rig.states([wide, narrow]), [JobState::Pending, JobState::Running]);
    assert_eq!(rig.job(narrow).nodes().collect::<Vec<_>>(), ["n2"]);

    rig.restart();
    rig.join("n2", "boot", &[rig.job(narrow).step_key(StepId::Batch)]);
    join_without(&mut rig, "n1", Capability::HookTimeout);
    assert_eq!(rig.states([wide]), [JobState::Pending]);

    rig.join("n1", "boot", &[]);
    assert_eq!(rig.states([wide]), [JobState::Running]);
}

#[test]
fn an_old_agent_takes_the_jobs_that_need_nothing_new() {
    let mut rig = Rig::new();
    join_without(&mut rig, "n1", Capability::HookTimeout);
    let wide = rig.submit(wants(2, 2, 10));
    assert_eq!(rig.states([wide]), [JobState::Running]);
}
