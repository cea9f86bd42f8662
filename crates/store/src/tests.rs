use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;

use muster_core::Cluster;

use super::*;

/// Runs an array of three on a node with room for one: task 0 succeeds at second 10, task 1 fails at second 20, and
/// task 2, which has the array's id, is left running.
fn played(store: &mut Store) -> Cluster {
    let config = Config::parse("node = [{ names = \"n\", cpus = 1, memory_mb = 1 }]").unwrap();
    let mut cluster = Cluster::new(config, Snapshot::default(), Timestamp(0));
    cluster.node_joined("n", Contact::default(), Inventory::default());
    let submission = Submission {
        components: vec![JobRequest::default()],
        array_tasks: Some(IndexSet::below(3)),
        ..Submission::default()
    };
    cluster.submit(&Caller::default(), submission, Some(StoredScript::default())).unwrap();
    for (job, code) in [(JobId(2), 0), (JobId(3), 1)] {
        store.commit(&Commit { changes: cluster.finish_round().0, ..Commit::default() }).unwrap();
        cluster.advance(cluster.now().plus_seconds(10));
        cluster.step_reported(
            "n",
            StepKey { job, attempt: 0, step: StepId::Batch },
            Report { exit: Exit::Code(code), ..Report::default() },
        );
    }
    store.commit(&Commit { changes: cluster.finish_round().0, ..Commit::default() }).unwrap();
    cluster
}

#[test]
fn a_restart_finds_the_live_jobs_and_their_arrays_failures() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("state");
    let cluster = played(&mut Store::open(&path).unwrap());
    let snapshot = Store::open(&path).unwrap().snapshot(Timestamp::NEVER).unwrap();
    assert_eq!(snapshot.jobs, [1, 3].map(|id| Job::clone(cluster.job(JobId(id)).unwrap())));
    assert_eq!((snapshot.last_job, snapshot.facts.len()), (JobId(3), 1));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "only the server may read it");
}

#[test]
fn history_picks_by_time_and_by_state_at_that_time() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(&dir.path().join("state")).unwrap();
    played(&mut store);
    let tasks = |states: &[State], from, to| {
        let filter = Filter { states: states.into(), ..Filter::default() };
        let (from, to) = (Some(Timestamp::from_seconds(from)), Some(Timestamp::from_seconds(to)));
        let mut found = IndexSet::default();
        let keep = |attempt: Attempt| {
            found = found.union(&attempt.job.array.unwrap().tasks);
            ControlFlow::Continue(())
        };
        store.history(&HistoryQuery { filter, from, to, ..HistoryQuery::default() }, keep).unwrap();
        found.to_string()
    };
    assert_eq!(tasks(&[], 11, 12), "1-2");
    assert_eq!(tasks(&[State::Running], 11, 12), "1");
    assert_eq!(tasks(&[State::Pending], 11, 12), "2");
    assert_eq!(tasks(&[State::Completed, State::Failed], 5, 15), "0");
}

#[test]
fn a_newer_or_damaged_database_is_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("state");
    Store::open(&path).unwrap().db.pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(Store::open(&path), Err(Error::TooNew(_, 99))));

    std::fs::write(&path, [7; 8192]).unwrap();
    assert!(Store::open(&path).is_err());
    assert_eq!(std::fs::read(&path).unwrap(), [7; 8192]);
}

#[test]
fn a_purge_spares_live_arrays_and_frees_scripts_but_no_id() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(&dir.path().join("state")).unwrap();
    let mut cluster = played(&mut store);
    assert_eq!(store.purge(Timestamp::NEVER, 10).unwrap(), 0);

    cluster.step_reported("n", StepKey { job: JobId(1), attempt: 0, step: StepId::Batch }, Report::default());
    let script = Blob::new(&"script").unwrap();
    let digest = script.digest.clone();
    store
        .commit(&Commit { changes: cluster.finish_round().0, blobs: vec![(JobId(1), script)], ..Commit::default() })
        .unwrap();
    assert_eq!(store.purge(Timestamp::from_seconds(15), 10).unwrap(), 1);
    assert_eq!(store.blob::<String>(&digest).unwrap(), "script");

    assert_eq!(store.purge(Timestamp::NEVER, 10).unwrap(), 2);
    let snapshot = store.snapshot(Timestamp(0)).unwrap();
    assert_eq!((snapshot.jobs.len(), snapshot.last_job), (0, JobId(3)));
    assert!(store.blob::<String>(&digest).is_err());
}
