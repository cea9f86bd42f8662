//! Rules hold on every path.

use muster_model::JobState::*;

use super::*;
use crate::cluster::nodes::trust::ServerHosts;

#[test]
fn an_ended_job_is_requeued_only_if_it_could_be_submitted() {
    let mut rig = Rig::with(&format!("max_jobs_per_user = 1\n{SMALL}"));
    let jobs = [(); 2].map(|()| {
        let job = rig.submit(wants(1, 1, 10));
        rig.script_ends(job, 0);
        job
    });
    let refusals = jobs.map(|job| rig.act(1, job, Action::Requeue { hold: false }));
    assert_eq!(refusals, [vec![], vec![Refusal::TooManyJobs(1)]]);

    rig.script_ends(jobs[0], 0);
    let closed = PartitionChange {
        state: Some(PartitionState::Drain),
        ..PartitionChange::default()
    };
    rig.round(|cluster| cluster.change_partition(&caller(0), "main", closed))
        .unwrap();
    assert_eq!(
        rig.act(1, jobs[1], Action::Requeue { hold: false }),
        [Refusal::PartitionClosed("main".into())]
    );
}

#[test]
fn no_requeue_sheds_an_operators_hold() {
    for hold in [false, true] {
        let mut rig = Rig::new();
        let job = rig.submit(wants(1, 1, 10));
        rig.act(0, job, Action::Hold(None));
        rig.act(1, job, Action::Requeue { hold });
        rig.script_ends(job, 0);
        assert_eq!((rig.states([job]), rig.job(job).hold), ([Pending], Some(Hold::Admin)));
    }
}

#[test]
fn a_suspended_job_is_not_sent_sigcont() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 10));
    rig.act(0, job, Action::Suspend);
    let refused = rig.act(1, job, Action::Signal(18, SignalTarget::Everything));
    assert_eq!(
        (refused, rig.effects.len()),
        (vec![Refusal::WrongState { job, state: Suspended }], 0)
    );
}

fn from_host(uid: u32, host: &str) -> Principal {
    let identity = Identity {
        host: host.into(),
        gid: uid,
        ..caller(uid).identity
    };
    Principal {
        identity,
        is_on_untrusted_host: true,
        ..Principal::default()
    }
}

#[test]
fn a_nodes_root_gets_nothing_run_with_rights_on_the_servers_host() {
    let mut rig = Rig::with_account_tree(SMALL);
    rig.round(|cluster| {
        cluster.set_server_hosts(ServerHosts {
            names: vec!["n1".into()],
            uid: 0,
        })
    });
    let mut submit = |uid, nodes| {
        rig.keys += 1;
        let submission = Submission {
            key: IdempotencyKey(rig.keys),
            components: vec![wants(nodes, nodes, 10).into()],
            array_tasks: None,
            protocol: 0,
        };
        let id = rig
            .round(|cluster| cluster.submit(&from_host(uid, "n2"), submission, None))
            .ok()?;
        Some(hostlist::compress(rig.job(id).nodes()))
    };
    // Root, an operator, and a user with no rights.
    assert_eq!([0, 3, 2].map(|uid| submit(uid, 1).unwrap()), ["n2", "n2", "n1"]);
    assert_eq!(submit(0, 2), None);

    let [on_both, on_server, held] = [
        wants(2, 2, 10),
        wants(1, 1, 10),
        JobSettings {
            hold: true,
            ..wants(1, 1, 10)
        },
    ]
    .map(|request| rig.submit_as(0, request));
    let may_enter = |job| rig.cluster.job_to_enter(&from_host(0, "n2"), job).is_ok();
    assert_eq!([on_both, on_server, held].map(may_enter), [true, false, false]);
    let redirect = Action::Change(vec![Change::Output("/etc/passwd".into())]);
    assert_eq!(
        rig.round(|cluster| cluster.act(&from_host(0, "n2"), &Filter::job(held), &redirect))
            .done,
        []
    );
}

#[test]
fn a_submission_that_is_withdrawn_leaves_nothing() {
    let mut rig = Rig::new();
    let submission = Submission {
        key: IdempotencyKey(1),
        components: vec![wants(1, 4, 10).into()],
        array_tasks: Some(IndexSet::below(5)),
        protocol: 0,
    };
    let id = rig
        .cluster
        .submit(&caller(1), submission.clone(), Some(StoredScript::default()))
        .unwrap();
    rig.cluster.finish_round();
    assert_eq!(rig.round(|cluster| cluster.withdraw(id)).len(), 3);
    assert!(rig.cluster.jobs.is_empty() && rig.cluster.next_alarm().is_none());
    assert_ne!(
        rig.round(|cluster| cluster.submit(&caller(1), submission, Some(StoredScript::default()))),
        Ok(id)
    );
}
