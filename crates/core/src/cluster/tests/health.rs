//! Nodes leave service when they are sick, and return when they are well.

use muster_model::JobState::*;

use super::*;

fn well() -> HealthReport {
    let equipment = Equipment {
        memory_mb: 4000,
        gpus: 3,
        active_ports: ["mlx5_0:1".into()].into(),
    };
    HealthReport {
        equipment,
        ..HealthReport::default()
    }
}

fn sick() -> HealthReport {
    HealthReport {
        failure: Some("it is sick".into()),
        ..well()
    }
}

impl Rig {
    fn boot_real_machine(&mut self, incarnation: &str) {
        let registration = NodeRegistration {
            address: "n1:1".into(),
            incarnation: incarnation.into(),
            ..NodeRegistration::default()
        };
        let inventory = Inventory {
            reports_health: true,
            ..Inventory::default()
        };
        self.round(|cluster| cluster.node_joined("n1", registration, inventory));
    }

    /// Returns why n1 is then drained.
    fn report(&mut self, report: HealthReport) -> Option<String> {
        self.round(|cluster| cluster.node_checked("n1", report));
        self.drain_reason("n1")
    }

    fn run_on(&mut self, node: &str, user: u32, name: &str, code: u8) {
        let mut settings = wants(1, 1, 10);
        settings.shape.required_nodes = vec![node.into()];
        let mut request = JobRequest::from(settings);
        request.name = name.into();

        self.keys += 1;
        let submission = Submission {
            key: IdempotencyKey(self.keys),
            components: vec![request],
            array_tasks: None,
            protocol: 0,
        };
        let script = StoredScript {
            text: Digest(name.into()),
            ..StoredScript::default()
        };
        let job = self.round(|cluster| cluster.submit(&caller(user), submission, Some(script)));

        self.script_ends(job.unwrap(), code);
    }
}

#[test]
fn a_node_takes_no_job_before_its_first_check_or_while_it_is_sick() {
    let mut rig = Rig::new();
    rig.boot_real_machine("boot");
    let job = rig.submit(wants(2, 2, 10));
    assert_eq!(rig.report(sick()).as_deref(), Some("it is sick"));
    assert_eq!(rig.states([job]), [Pending]);
    assert_eq!((rig.report(well()), rig.states([job])), (None, [Running]));
}

#[test]
fn a_persons_drain_outlasts_a_sickness() {
    let mut rig = Rig::new();
    rig.report(sick());
    rig.change_node("n1", NodeChange::Drain("repair".into()));
    for report in [sick(), well()] {
        assert_eq!(rig.report(report).as_deref(), Some("repair"));
    }
}

#[test]
fn lost_equipment_drains_a_node_until_it_is_back_or_a_person_accepts_the_loss() {
    type Loss = fn(&mut Equipment);
    let losses: [(Loss, &str); 3] = [
        (|has| has.memory_mb = 2000, "shrunk from 4000 MB to 2000 MB"),
        (|has| has.gpus = 2, "had 3 GPU(s), and now has 2"),
        (|has| has.active_ports.clear(), "port mlx5_0:1 is down"),
    ];
    for (lose, reason) in losses {
        let mut rig = Rig::new();
        let mut less = well();
        lose(&mut less.equipment);
        rig.boot_real_machine("boot");
        rig.report(well());
        rig.restart();
        rig.boot_real_machine("another boot");
        assert!(rig.report(less.clone()).unwrap().contains(reason));
        assert_eq!(rig.report(well()), None);

        rig.report(less.clone());
        rig.change_node("n1", NodeChange::Resume);
        assert_eq!(rig.report(less), None);
    }
}

#[test]
fn a_gpus_fatal_error_is_remembered_until_the_node_reboots() {
    let mut rig = Rig::new();
    rig.boot_real_machine("boot");
    rig.report(HealthReport {
        gpu_error: Some("Xid 79".into()),
        ..well()
    });
    rig.restart();
    rig.boot_real_machine("boot");
    assert_eq!(rig.report(well()).as_deref(), Some("Xid 79"));
    rig.boot_real_machine("another boot");
    assert_eq!(rig.report(well()), None);
}

#[test]
fn a_node_is_a_suspect_when_two_users_jobs_fail_there_and_succeed_elsewhere() {
    let mut rig = Rig::new();
    for user in [1, 2, 1, 2, 1] {
        rig.run_on("n1", user, "solve", 1);
    }
    rig.run_on("n2", 1, "solve", 0);
    rig.run_on("n2", 2, "something else", 0);
    assert_eq!(rig.drain_reason("n1"), None);
    rig.run_on("n2", 2, "solve", 0);
    assert!(rig.drain_reason("n1").unwrap().starts_with("Suspect: jobs of 2 users"));
    assert!(rig.report(well()).is_some(), "it passed its checks all along");
}

#[test]
fn no_one_user_can_make_a_suspect_and_a_success_clears_one() {
    let mut rig = Rig::new();
    for user in [1, 2] {
        rig.run_on("n2", user, "solve", 0);
    }
    for _ in 0..50 {
        rig.run_on("n1", 1, "solve", 1);
    }
    rig.run_on("n1", 2, "solve", 1);
    rig.run_on("n1", 3, "other", 0);
    rig.run_on("n1", 2, "solve", 1);
    assert_eq!(rig.drain_reason("n1"), None);
}

#[test]
fn an_outage_runs_from_the_last_jobs_end_to_the_return_to_service() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 10));
    rig.outages.clear();
    rig.report(sick());
    rig.wait(50);
    rig.script_ends(job, 0);
    let start = rig.cluster.now;
    rig.wait(20);
    rig.restart();
    rig.report(sick());
    assert_eq!(
        (rig.cluster.open_outages(Timestamp::NEVER).len(), rig.outages.len()),
        (1, 0)
    );
    rig.report(well());
    let outage = Outage {
        node: "n1".into(),
        kind: OutageKind::Drained,
        reason: "it is sick".into(),
        by: None,
        start,
        end: Some(start.plus_seconds(20)),
    };
    assert_eq!(rig.outages, [outage]);
}

#[test]
fn a_no_kill_job_outlives_a_node_that_does_not_run_its_script() {
    for (lost, state, attempt) in [("n2", Running, 0), ("n1", Pending, 1)] {
        let mut rig = Rig::new();
        let job = rig.submit(JobSettings {
            outlives_nodes: true,
            ..wants(2, 2, 10)
        });
        rig.change_node(lost, NodeChange::Down("broken".into()));
        assert_eq!((rig.states([job]), rig.job(job).attempt), ([state], attempt));
        assert!(rig.job(job).allocation_on(lost).is_none());
    }
}

#[test]
fn the_servers_hooks_run_around_a_job_and_again_after_a_restart() {
    let mut rig = Rig::with(&format!("server_prolog = '/pro'\nserver_epilog = '/epi'\n{SMALL}"));
    let job = rig.submit(wants(1, 1, 10));
    let has_asked_for = |rig: &Rig, wanted: Hook| {
        let is_wanted = |effect: &Effect| matches!(effect, Effect::ServerHook { hook, .. } if *hook == wanted);
        rig.effects.iter().any(is_wanted)
    };
    assert!(has_asked_for(&rig, Hook::Prolog) && rig.launches() == 0);
    rig.round(|cluster| cluster.server_hook_ended(job, 0, Hook::Prolog, None));
    assert_eq!((rig.states([job]), rig.launches()), ([Running], 1));
    rig.script_ends(job, 0);
    assert!(has_asked_for(&rig, Hook::Epilog) && rig.states([job]) == [Completing]);
    rig.restart();
    assert!(has_asked_for(&rig, Hook::Epilog));
    rig.round(|cluster| cluster.server_hook_ended(job, 0, Hook::Epilog, Some("it failed".into())));
    assert_eq!(rig.states([job]), [Completed]);
}
