//! Nodes that are switched off and on, and rebooted.

use muster_model::JobState::*;

use super::*;

pub(super) const POWER_SAVING: &str =
    "power = { suspend_program = '/off', resume_program = '/on', suspend_after_seconds = 300 }";

impl Rig {
    fn all_off() -> Self {
        let mut rig = Self::with(&format!("{POWER_SAVING}\n{SMALL}"));
        rig.wait(300);
        assert!(matches!(&rig.effects[..], [Effect::PowerDown(nodes)] if nodes == &["n1", "n2"]));
        rig.wait(30);
        assert_eq!(["n1", "n2"].map(|name| rig.node(name).power), [Power::Off; 2]);
        rig
    }

    fn rebootable() -> Self {
        Self::with(&format!("reboot_command = 'reboot'\n{SMALL}"))
    }

    fn powered_up(&self) -> Vec<String> {
        let nodes = self.effects.iter().filter_map(|effect| match effect {
            Effect::PowerUp { nodes, .. } => Some(nodes.clone()),
            _ => None,
        });
        nodes.flatten().collect()
    }

    fn orders_reboot(&self) -> bool {
        self.effects.iter().any(|effect| matches!(effect, Effect::Reboot(_)))
    }
}

fn reboot(urgency: Urgency, next_state: Option<NextState>) -> NodeChange {
    NodeChange::Reboot(RebootRequest {
        urgency,
        next_state,
        reason: None,
    })
}

#[test]
fn a_job_wakes_only_the_nodes_it_needs_and_its_time_runs_from_when_they_are_up() {
    let mut rig = Rig::all_off();
    let job = rig.submit(wants(1, 1, 2));
    assert_eq!(
        (rig.states([job]), rig.powered_up()),
        ([Configuring], vec!["n1".into()])
    );
    let second = rig.submit(wants(1, 1, 2));
    assert_eq!((rig.states([second]), rig.powered_up()), ([Configuring], vec![]));

    rig.wait(500);
    assert_eq!((rig.states([job]), rig.launches()), ([Configuring], 0));
    rig.join("n1", "another boot", &[]);
    assert_eq!((rig.states([job, second]), rig.launches()), ([Running; 2], 2));
    assert_eq!(rig.job(job).expires(), rig.cluster.now.plus_seconds(120));
}

#[test]
fn a_node_that_is_on_is_preferred_to_one_that_is_off() {
    let mut rig = Rig::all_off();
    rig.change_node("n2", NodeChange::PowerUp);
    rig.join("n2", "another boot", &[]);
    let job = rig.submit(wants(1, 4, 10));
    assert_eq!((rig.job(job).nodes().next(), rig.launches()), (Some("n2"), 1));
}

#[test]
fn a_node_that_never_comes_up_goes_down_and_its_job_tries_another() {
    let mut rig = Rig::all_off();
    let job = rig.submit(JobSettings {
        requeue: false,
        ..wants(1, 1, 10)
    });
    rig.wait(600);
    let has_failed = |effect: &Effect| matches!(effect, Effect::PowerUpFailed(nodes) if nodes == &["n1"]);
    assert!(rig.effects.iter().any(has_failed) && rig.node("n1").down.is_some());
    rig.join("n2", "another boot", &[]);
    assert_eq!((rig.states([job]), rig.job(job).node_failures), ([Running], 0));
}

#[test]
fn a_restart_repeats_the_order_to_power_up() {
    let mut rig = Rig::all_off();
    let job = rig.submit(wants(2, 2, 10));
    rig.restart();
    assert_eq!(rig.powered_up(), ["n1", "n2"]);
    rig.join("n1", "another boot", &[]);
    assert_eq!(rig.states([job]), [Configuring]);
    rig.join("n2", "another boot", &[]);
    assert_eq!((rig.states([job]), rig.launches()), ([Running], 1));
}

#[test]
fn a_job_cancelled_while_its_node_comes_up_ends_at_once() {
    let mut rig = Rig::all_off();
    let job = rig.submit(wants(1, 1, 10));
    rig.act(1, job, Action::Cancel);
    assert_eq!(rig.states([job]), [Cancelled]);
}

#[test]
fn a_busy_or_drained_node_stays_on() {
    let mut rig = Rig::with(&format!("{POWER_SAVING}\n{SMALL}"));
    let job = rig.submit(wants(1, 1, 60));
    rig.change_node("n2", NodeChange::Drain("repair".into()));
    rig.wait(1000);
    rig.script_ends(job, 0);
    rig.wait(299);
    assert!(["n1", "n2"].iter().all(|name| rig.node(name).power.is_on()));
    rig.wait(1);
    assert!(matches!(&rig.effects[..], [Effect::PowerDown(nodes)] if nodes == &["n1"]));
}

#[test]
fn a_reboot_waits_for_the_nodes_jobs_and_survives_a_restart() {
    let mut rig = Rig::rebootable();
    let job = rig.submit(wants(1, 1, 10));
    rig.change_node("n1", reboot(Urgency::Asap, None));
    assert!(!rig.orders_reboot());
    let wide = rig.submit(wants(2, 2, 10));
    rig.script_ends(job, 0);
    assert!(rig.orders_reboot());

    rig.restart();
    rig.join("n2", "boot", &[]);
    rig.join("n1", "boot", &[]);
    assert!(rig.orders_reboot());
    rig.round(|cluster| cluster.node_left("n1"));
    rig.wait(300);
    assert_eq!((rig.states([wide]), rig.node("n1").down), ([Pending], None));
    rig.join("n1", "another boot", &[]);
    assert_eq!((rig.states([wide]), rig.node("n1").reboot), ([Running], None));
}

#[test]
fn a_reboot_keeps_a_persons_drain_unless_told_to_resume() {
    for (next_state, reason) in [(None, Some("repair")), (Some(NextState::Resume), None)] {
        let mut rig = Rig::rebootable();
        rig.change_node("n1", NodeChange::Drain("repair".into()));
        rig.change_node("n1", reboot(Urgency::Asap, next_state));
        rig.join("n1", "another boot", &[]);
        assert_eq!(rig.drain_reason("n1").as_deref(), reason);
    }
}

#[test]
fn a_reboot_that_never_happens_leaves_the_node_out_of_service() {
    let mut rig = Rig::rebootable();
    rig.change_node("n1", reboot(Urgency::WhenIdle, None));
    rig.wait(600);
    assert_eq!(rig.drain_reason("n1").as_deref(), Some("Reboot timed out"));
}

#[test]
fn an_orderly_shutdown_requeues_and_uses_up_no_try() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 10));
    rig.round(|cluster| cluster.node_shutting_down("n1"));
    rig.script_ends(job, 1);
    let job = rig.job(job);
    assert_eq!((job.attempt, job.node_failures, job.nodes().next()), (1, 0, Some("n2")));
}
