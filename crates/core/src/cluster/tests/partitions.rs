//! Who may enter a partition, which of its nodes a job gets, and partitions that are made and deleted by hand.

use muster_model::JobState::*;

use super::*;

fn in_partitions(names: &str, request: JobSettings) -> JobSettings {
    JobSettings {
        partitions: names.split(',').map(Into::into).collect(),
        ..request
    }
}

fn with_partitions(partitions: &str) -> Rig {
    Rig::with_account_tree(&SMALL.replace("partition = [", &format!("partition = [{partitions}, ")))
}

#[test]
fn an_account_admits_those_below_it_and_a_group_is_the_callers() {
    let mut rig = with_partitions("{ name = 'own', allow_accounts = ['dept'], allow_groups = ['lab'] }");
    let mut try_as = |uid: u32, group: &str| {
        let components = vec![in_partitions("own", wants(1, 1, 10)).into()];
        let submission = Submission {
            key: IdempotencyKey(uid.into()),
            components,
            ..Submission::default()
        };
        let caller = Principal {
            groups: Some(vec![group.into()]),
            ..caller(uid)
        };
        match rig.round(|cluster| cluster.submit(&caller, submission, None)) {
            Err(Refusal::Barred { barrier, elsewhere, .. }) => Some((barrier, elsewhere)),
            submitted => submitted.map(|_| None).unwrap(),
        }
    };
    assert_eq!(
        try_as(1, "other"),
        Some((Barrier::Groups(vec!["lab".into()]), vec!["main".into()]))
    );
    assert_eq!(
        try_as(3, "lab"),
        Some((Barrier::Account("other".into()), vec!["main".into()]))
    );
    assert_eq!(try_as(2, "lab"), None);
}

#[test]
fn a_job_at_one_partitions_limit_runs_in_its_other() {
    let mut rig = with_partitions("{ name = 'debug', qos = 'low' }");
    rig.change_accounts(|tree| {
        tree.qos
            .get_mut("low")
            .unwrap()
            .limits
            .insert((LimitScope::User, Tres::Jobs), 1);
    });
    let jobs = ["debug", "debug", "debug,main"].map(|names| rig.submit(in_partitions(names, wants(1, 1, 10))));
    assert_eq!(rig.states(jobs), [Running, Pending, Running]);
    assert_eq!(rig.job(jobs[2]).limits.partition, "main");
}

#[test]
fn jobs_leave_gpu_and_large_memory_nodes_for_last_even_at_the_cost_of_more_nodes() {
    let mut rig = Rig::with(
        r#"node = [
            { names = "n1", cpus = 8, memory_mb = 8000, gpus = ["1"] },
            { names = "n2", cpus = 8, memory_mb = 64000 },
            { names = "n[3-4]", cpus = 4, memory_mb = 8000 },
        ]"#,
    );
    for node in ["n3", "n4"] {
        rig.join(node, "boot", &[]);
    }
    let mut eight = wants(1, 8, 10);
    eight.shape.nodes = None;
    let jobs = [(); 3].map(|()| rig.submit(eight.clone()));
    assert_eq!(
        jobs.map(|id| hostlist::compress(rig.job(id).nodes())),
        ["n[3-4]", "n2", "n1"]
    );
    for job in jobs {
        rig.script_ends(job, 0);
    }
    let wide = rig.submit(wants(4, 4, 10));
    assert_eq!(Vec::from_iter(rig.job(wide).nodes()), ["n1", "n2", "n3", "n4"]);
}

#[test]
fn cpus_are_shared_only_when_none_is_idle_and_never_with_another_kind_of_job() {
    let mut rig = with_partitions("{ name = 'shared', jobs_per_cpu = 2, default_memory_per_cpu_mb = 1 }");
    let jobs = [(); 3].map(|()| rig.submit_as(3, in_partitions("shared", wants(1, 4, 10))));
    assert_eq!(
        jobs.map(|id| hostlist::compress(rig.job(id).nodes())),
        ["n1", "n2", "n1"]
    );
    let plain = rig.submit_as(3, in_partitions("main", wants(1, 1, 10)));
    assert_eq!(rig.states([plain]), [Pending]);
    rig.script_ends(jobs[1], 0);
    assert_eq!(rig.states([plain]), [Running]);
}

#[test]
fn partitions_that_are_made_and_deleted_stay_so_after_a_restart() {
    let mut rig = Rig::new();
    let change = PartitionChange {
        nodes: Some(vec!["n2".into()]),
        ..PartitionChange::default()
    };
    rig.round(|cluster| cluster.create_partition(&caller(0), "new", change))
        .unwrap();
    let job = rig.submit(wants(1, 1, 10));
    assert_eq!(
        rig.round(|cluster| cluster.delete_partition(&caller(0), "main")),
        Err(Refusal::PartitionInUse(job))
    );
    rig.script_ends(job, 0);
    rig.round(|cluster| cluster.delete_partition(&caller(0), "main"))
        .unwrap();
    rig.restart();
    assert_eq!(
        Vec::from_iter(rig.cluster.view().partitions.iter().map(|partition| &partition.name)),
        ["new"]
    );
}

#[test]
fn a_job_on_top_takes_its_owners_best_priority_and_no_more() {
    let mut rig = Rig::new();
    rig.submit_as(2, wants(2, 8, 240));
    let jobs = [(); 3].map(|()| {
        rig.wait(3600);
        rig.submit(wants(1, 1, 10))
    });
    let priorities = |rig: &Rig| jobs.map(|id| rig.cluster.priority(&rig.job(id)).total);
    let [first, second, third] = priorities(&rig);
    assert_eq!(rig.act(1, jobs[2], Action::Top), []);
    assert_eq!(priorities(&rig), [second, third, first]);
}

#[test]
fn a_coordinator_who_cannot_see_a_user_can_add_them_and_harms_no_one() {
    let mut rig = Rig::with_account_tree(&format!("private = ['users', 'accounts']\n{SMALL}"));
    let coordinator = rig.cluster.trusted_caller(caller(1).identity);
    let mut seen = rig.cluster.account_tree_for(&coordinator);
    assert!(!seen.users.contains_key("u3") && !seen.accounts.contains_key("other"));
    seen.users.insert("u3".into(), User::in_account("team"));
    rig.round(|cluster| cluster.edit_account_tree(&coordinator, seen))
        .unwrap();
    let user = &rig.cluster.account_tree().users["u3"];
    assert_eq!(
        (user.role, &*user.default_account, user.accounts.len()),
        (Role::Operator, "other", 2)
    );
}

#[test]
fn an_older_command_cannot_wipe_out_a_newer_setting() {
    let mut rig = Rig::with_account_tree(SMALL);
    let budget = ((LimitScope::Budget, Tres::Cpus), 5);
    rig.change_accounts(|tree| {
        tree.accounts
            .get_mut("dept")
            .unwrap()
            .association
            .limits
            .extend([budget])
    });
    let mut describe = |name: &str| {
        let mut older = rig.cluster.account_tree().for_first_release();
        older.accounts.get_mut(name).unwrap().description = Some("changed".into());
        rig.round(|cluster| cluster.edit_older_account_tree(&caller(0), older))
            .is_ok()
    };
    assert_eq!([describe("dept"), describe("team")], [false, true]);
    assert_eq!(rig.cluster.budgets(&caller(0)).len(), 1);
}
