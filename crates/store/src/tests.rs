//! One suite, for both databases.

use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use muster_core::Cluster;
use muster_model::*;
use tempfile::TempDir;

use super::*;
use crate::database::sql;

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[test] fn $test() { super::$test(&super::new_file().1) })*
        }
        mod on_postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() {
                let server = crate::scratch::ScratchPostgres::new().unwrap();
                super::$test(&muster_model::StoreLocation::Postgres(server.url()))
            })*
        }
    };
}

on_both! {
    a_restart_finds_the_live_jobs_and_their_arrays_failures,
    history_picks_by_time_and_by_state_at_that_time,
    a_purge_spares_live_arrays_and_frees_scripts_but_no_id,
    an_arrays_failures_are_known_for_as_long_as_any_of_it_is,
    a_purge_frees_scripts_past_an_old_job_that_is_held,
    a_receipt_is_found_before_and_after_its_commit,
    a_newer_database_is_refused,
    a_deposed_leader_can_write_nothing,
    a_lease_that_was_renewed_is_not_taken,
    a_commit_that_fails_leaves_nothing,
    a_copy_is_whole_and_overwrites_no_cluster,
    every_format_opens_whole,
    folding_changes_nothing_that_can_be_read,
    a_follower_starts_with_what_a_restart_would_however_far_behind_it_is,
}

fn new_file() -> (TempDir, StoreLocation) {
    let dir = tempfile::tempdir().unwrap();
    let location = StoreLocation::File(dir.path().join("state"));
    (dir, location)
}

fn leader(location: &StoreLocation) -> Store {
    let mut store = Store::open(location).unwrap();
    store.take_lead(store.lease().unwrap(), Timestamp(0)).unwrap().unwrap();
    store
}

fn secret(name: &str) -> Commit {
    let mut commit = Commit::default();
    commit.set_secret(name, &name).unwrap();
    commit
}

fn whole_record(store: &Store) -> Vec<Attempt> {
    let mut all = Vec::new();
    let keep = |attempt| {
        all.push(attempt);
        ControlFlow::Continue(())
    };
    store
        .history(
            &HistoryQuery {
                every_attempt: true,
                ..HistoryQuery::default()
            },
            keep,
        )
        .unwrap();
    all
}

/// Runs an array of three on a node with room for one: task 0 succeeds at second 10, task 1 fails at second 20, and
/// task 2, which has the array's id, is left running.
fn played(store: &Store) -> Cluster {
    let config = Config::parse("node = [{ names = \"n\", cpus = 1, memory_mb = 1 }]").unwrap();
    let mut cluster = Cluster::new(config, Snapshot::default(), Timestamp(0));
    cluster.node_joined("n", NodeRegistration::default(), Inventory::default());
    let submission = Submission {
        components: vec![JobRequest::default()],
        array_tasks: Some(IndexSet::below(3)),
        ..Submission::default()
    };
    cluster
        .submit(&Principal::default(), submission, Some(StoredScript::default()))
        .unwrap();
    for (job, code) in [(JobId(2), 0), (JobId(3), 1)] {
        store.commit(&Commit::of(cluster.finish_round().0)).unwrap();
        cluster.advance(cluster.now().plus_seconds(10));
        cluster.step_reported(
            "n",
            StepKey {
                job,
                attempt: 0,
                step: StepId::Batch,
            },
            StepReport {
                exit: Exit::Code(code),
                ..StepReport::default()
            },
        );
    }
    store.commit(&Commit::of(cluster.finish_round().0)).unwrap();
    cluster
}

fn a_restart_finds_the_live_jobs_and_their_arrays_failures(location: &StoreLocation) {
    let cluster = played(&leader(location));
    let snapshot = leader(location).snapshot(Timestamp::NEVER).unwrap();
    assert_eq!(snapshot.jobs, [3, 1].map(|id| cluster.job(JobId(id)).unwrap().clone()));
    assert_eq!((snapshot.last_job, snapshot.facts.len()), (JobId(3), 1));
}

fn a_follower_starts_with_what_a_restart_would_however_far_behind_it_is(location: &StoreLocation) {
    let store = leader(location);
    let standby = Store::open(location).unwrap();
    let mut cluster = played(&store);
    let mut followers = Vec::new();
    for round in 0..12 {
        // Each of these looks for the last time in a different round.
        followers.extend([Follower::default(), Follower::default()]);
        for follower in followers.iter_mut().skip(round) {
            standby.follow(follower, Timestamp(0)).unwrap();
        }
        for number in 0..20 {
            let submission = Submission {
                key: IdempotencyKey(100 * (round as u64 + 1) + number),
                components: vec![JobRequest::default()],
                ..Submission::default()
            };
            cluster
                .submit(&Principal::default(), submission, Some(StoredScript::default()))
                .unwrap();
        }
        let old = Filter::job(JobId(4 + 11 * round as u32));
        assert_eq!(cluster.act(&Principal::default(), &old, &Action::Cancel).done.len(), 1);
        store.commit(&Commit::of(cluster.finish_round().0)).unwrap();
        if round % 3 == 0 {
            store.fold_changed_pages().unwrap();
        }
    }
    for (number, follower) in followers.into_iter().enumerate() {
        let since = Timestamp(number as i64 * 1000);
        assert_eq!(
            standby.snapshot_from(follower, since).unwrap().jobs,
            store.snapshot(since).unwrap().jobs
        );
    }
}

fn folding_changes_nothing_that_can_be_read(location: &StoreLocation) {
    let store = leader(location);
    let mut cluster = played(&store);
    let count = |table| {
        store
            .one(sql!(&format!("SELECT count(*) FROM {table}")), |row| {
                row.integer::<u32>(0)
            })
            .unwrap()
    };
    let fold = store.plan_fold(0).unwrap().unwrap();

    // These events come between the plan and its writing.
    cluster.advance(Timestamp::from_seconds(30));
    cluster.act(
        &Principal::default(),
        &Filter::job(JobId(1)),
        &muster_model::Action::Cancel,
    );
    let step = cluster.job(JobId(1)).unwrap().step_key(StepId::Batch);
    cluster.step_reported("n", step, StepReport::default());
    store.commit(&Commit::of(cluster.finish_round().0)).unwrap();
    let record = whole_record(&store);
    assert_eq!(record[0].job.state(), JobState::Cancelled);

    store.write_folds(vec![fold]).unwrap();
    assert_eq!(whole_record(&store), record);
    assert_eq!(store.unfolded_pages(0, 9).unwrap(), [0]);
    store.fold_changed_pages().unwrap();
    assert_eq!(whole_record(&store), record);
    assert_eq!([count("events"), count("pages")], [0, 1]);

    assert_eq!(store.purge(Timestamp::from_seconds(15), 10).unwrap(), 1);
    assert_eq!(whole_record(&store), [record[0].clone(), record[2].clone()]);
    assert!(
        store.attempts(&[JobId(2)]).all(|batch| batch.unwrap().is_empty()),
        "it has left its page too"
    );

    let mut body = store
        .one(sql!("SELECT body FROM pages"), |row| Ok(row.bytes(0)?.to_vec()))
        .unwrap();
    body[40] ^= 1;
    store.execute(&[sql!("UPDATE pages SET body = ?1", body)]).unwrap();
    assert!(matches!(store.snapshot(Timestamp(0)), Err(Error::Damaged(_))));
}

fn history_picks_by_time_and_by_state_at_that_time(location: &StoreLocation) {
    played(&leader(location));
    let store = Store::open_beside(location).unwrap();
    let tasks = |states: &[JobState], from, to| {
        let filter = Filter {
            states: states.into(),
            ..Filter::default()
        };
        let from = Some(Timestamp::from_seconds(from));
        let to = Some(Timestamp::from_seconds(to));
        let mut found = IndexSet::default();
        let keep = |attempt: Attempt| {
            found = found.union(&attempt.job.array.unwrap().tasks);
            ControlFlow::Continue(())
        };
        store
            .history(
                &HistoryQuery {
                    filter,
                    from,
                    to,
                    ..HistoryQuery::default()
                },
                keep,
            )
            .unwrap();
        found.to_string()
    };
    assert_eq!(tasks(&[], 11, 12), "1-2");
    assert_eq!(tasks(&[JobState::Running], 11, 12), "1");
    assert_eq!(tasks(&[JobState::Pending], 11, 12), "2");
    assert_eq!(tasks(&[JobState::Completed, JobState::Failed], 5, 15), "0");
}

fn a_purge_spares_live_arrays_and_frees_scripts_but_no_id(location: &StoreLocation) {
    let store = leader(location);
    let mut cluster = played(&store);
    assert_eq!(store.purge(Timestamp::NEVER, 10).unwrap(), 0);

    cluster.step_reported(
        "n",
        StepKey {
            job: JobId(1),
            attempt: 0,
            step: StepId::Batch,
        },
        StepReport::default(),
    );
    let mut commit = Commit::of(cluster.finish_round().0);
    let script = Blob::new(&"script").unwrap();
    let digest = script.digest.clone();
    commit.blobs.push((JobId(1), script));
    store.commit(&commit).unwrap();
    assert_eq!(store.purge(Timestamp::from_seconds(15), 10).unwrap(), 1);
    assert!(store.unused_blobs().unwrap().is_empty());

    assert_eq!(store.purge(Timestamp::NEVER, 10).unwrap(), 2);
    let snapshot = store.snapshot(Timestamp(0)).unwrap();
    assert_eq!((snapshot.jobs.len(), snapshot.last_job), (0, JobId(3)));
    store.free_blobs(&store.unused_blobs().unwrap()).unwrap();
    assert!(store.blob::<String>(&digest).is_err());
}

fn an_arrays_failures_are_known_for_as_long_as_any_of_it_is(location: &StoreLocation) {
    let store = leader(location);
    let mut cluster = played(&store);
    let on = Awaited::Job(DependencyType::Succeeded, DependencyTarget::Job(JobId(1)));
    let dependency = Some(Dependency {
        any: false,
        conditions: vec![Condition {
            on,
            verdict: ConditionState::Open,
        }],
    });
    let components = vec![
        JobSettings {
            dependency,
            ..JobSettings::default()
        }
        .into(),
    ];
    cluster
        .submit(
            &Principal::default(),
            Submission {
                key: IdempotencyKey(1),
                components,
                array_tasks: None,
                protocol: 0,
            },
            None,
        )
        .unwrap();
    store.commit(&Commit::of(cluster.finish_round().0)).unwrap();
    cluster.advance(cluster.now().plus_seconds(10));
    cluster.step_reported(
        "n",
        StepKey {
            job: JobId(1),
            attempt: 0,
            step: StepId::Batch,
        },
        StepReport::default(),
    );
    // As if the server had died before it came to the job that waits.
    let mut changes = cluster.finish_round().0;
    changes.records.retain(|record| record.job == JobId(1));
    store.commit(&Commit::of(changes)).unwrap();

    let verdict = |ended_since| {
        let mut restarted = Cluster::new(
            Config::clone(cluster.config()),
            store.snapshot(ended_since).unwrap(),
            cluster.now(),
        );
        restarted.finish_round();
        restarted
            .job(JobId(4))
            .unwrap()
            .dependency
            .as_ref()
            .map(Dependency::verdict)
    };
    assert_eq!(
        [Timestamp::from_seconds(25), Timestamp::NEVER].map(verdict),
        [Some(ConditionState::Hopeless); 2]
    );
    assert_eq!(
        store.past_jobs(&[JobId(1)]).unwrap()[0].array.as_ref().unwrap().1,
        IndexSet::one(1)
    );
    store.purge(Timestamp::from_seconds(25), 10).unwrap();
    assert_eq!(
        (store.past_jobs(&[JobId(1)]).unwrap(), verdict(Timestamp::NEVER)),
        (vec![], Some(ConditionState::Hopeless))
    );
}

fn a_purge_frees_scripts_past_an_old_job_that_is_held(location: &StoreLocation) {
    let store = leader(location);
    let mut cluster = played(&store);
    let mut submit = |key, text: &str| {
        let blobs = Blob::of_script(&Script {
            text: text.into(),
            ..Script::default()
        })
        .unwrap();
        let [text, arguments, context] = blobs.each_ref().map(|blob| blob.digest.clone());
        let script = StoredScript {
            text,
            arguments,
            context,
        };
        let submission = Submission {
            key: IdempotencyKey(key),
            components: vec![JobRequest::default()],
            array_tasks: None,
            protocol: 0,
        };
        let id = cluster
            .submit(&Principal::default(), submission, Some(script.clone()))
            .unwrap();
        if key > 1 {
            cluster.act(&Principal::default(), &Filter::job(id), &Action::Cancel);
        }
        let mut commit = Commit::of(cluster.finish_round().0);
        commit.blobs.extend(blobs.map(|blob| (id, blob)));
        store.commit(&commit).unwrap();
        script
    };
    let scripts = [
        submit(1, "waits"),
        submit(2, "waits"),
        submit(3, "gone"),
        submit(4, "comes back"),
    ];
    assert_eq!(store.purge(Timestamp::NEVER, 10).unwrap(), 3);
    let unused = store.unused_blobs().unwrap();
    submit(5, "comes back");
    store.free_blobs(&unused).unwrap();
    assert_eq!(
        scripts.map(|script| store.script(&script).is_ok()),
        [true, true, false, true]
    );
}

fn a_receipt_is_found_before_and_after_its_commit(location: &StoreLocation) {
    let store = leader(location);
    let key = ReceiptKey {
        uid: 1,
        key: IdempotencyKey(u64::MAX),
        round: 0,
    };
    let mut commit = Commit::default();
    commit.add_receipt(key, Timestamp(0), &7).unwrap();
    assert_eq!(store.receipt(key, &commit).unwrap(), Some(7));
    store.commit(&commit).unwrap();
    let found = [key, ReceiptKey { uid: 2, ..key }].map(|key| store.receipt(key, &Commit::default()).unwrap());
    assert_eq!(found, [Some(7), None]);
}

fn a_newer_database_is_refused(location: &StoreLocation) {
    Store::open(location).unwrap().db.set_format(99).unwrap();
    assert!(matches!(Store::open(location), Err(Error::TooNew(99))));
}

fn a_deposed_leader_can_write_nothing(location: &StoreLocation) {
    let old = leader(location);
    // A connection that the new leader does not know of, and so does not close.
    let unnoticed = Store {
        epoch: old.epoch,
        ..Store::open(location).unwrap()
    };
    old.commit(&secret("before")).unwrap();
    let new = leader(location);
    assert!(old.commit(&secret("after")).unwrap_err().ends_lead());
    assert!(matches!(unnoticed.commit(&secret("after")), Err(Error::Deposed)));
    assert!(matches!(unnoticed.renew(old.epoch), Err(Error::Deposed)));
    assert_eq!(new.secrets::<String>("").unwrap(), [("before".into(), "before".into())]);
}

fn a_lease_that_was_renewed_is_not_taken(location: &StoreLocation) {
    let first = leader(location);
    let mut standby = Store::open(location).unwrap();
    let seen = standby.lease().unwrap();
    first.renew(first.epoch).unwrap();
    assert_eq!(standby.take_lead(seen, Timestamp(0)).unwrap(), None);
    assert_eq!(
        standby.take_lead(standby.lease().unwrap(), Timestamp(0)).unwrap(),
        Some(first.epoch + 1)
    );
}

fn a_commit_that_fails_leaves_nothing(location: &StoreLocation) {
    let store = leader(location);
    let job = Job::clone(played(&store).job(JobId(1)).unwrap());
    let before = whole_record(&store);
    let again = EventRecord {
        job: job.id,
        at: Timestamp(0),
        event: Event::Created(Box::new(job)),
    };
    let error = store
        .commit(&Commit::of(Changes {
            records: vec![again],
            ..Changes::default()
        }))
        .unwrap_err();
    assert!(!error.ends_lead() && !error.may_pass(), "{error}");
    assert_eq!(whole_record(&store), before);
    store.commit(&secret("later")).unwrap();
}

fn a_copy_is_whole_and_overwrites_no_cluster(location: &StoreLocation) {
    let (_first_dir, first) = new_file();
    let (_last_dir, last) = new_file();
    let first = leader(&first);
    let between = Store::open(location).unwrap();
    let last = Store::open(&last).unwrap();
    played(&first);
    first.commit(&secret("key")).unwrap();
    assert_eq!(
        (first.copy_to(&between).unwrap(), between.copy_to(&last).unwrap()),
        (3, 3)
    );
    assert_eq!(whole_record(&last), whole_record(&first));
    assert_eq!(last.secrets::<String>("k").unwrap(), [("ey".into(), "key".into())]);
    assert!(
        last.copy_to(&between)
            .unwrap_err()
            .to_string()
            .contains("already holds")
    );
}

/// Each fixture has the jobs that `fixtures/make` submits.
fn every_format_opens_whole(location: &StoreLocation) {
    for format in (1..=FORMAT).rev() {
        let (dir, file) = new_file();
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/{format}.sql"));
        let db = rusqlite::Connection::open(dir.path().join("state")).unwrap();
        db.execute_batch(&std::fs::read_to_string(fixture).unwrap()).unwrap();
        assert_eq!(
            db.pragma_query_value(None, "user_version", |row| row.get(0)),
            Ok(format)
        );
        let store = Store::open(location).unwrap();
        for table in format::TABLES.into_iter().filter(|&table| table != "leader") {
            store.db.run_script(&format!("DELETE FROM {table}")).unwrap();
        }
        store.db.run_script("UPDATE leader SET epoch = 0").unwrap();
        Store::open(&file).unwrap().copy_to(&store).unwrap();

        let row =
            |Attempt { job, steps, .. }: Attempt| format!("{} {:?} {}", job.request.name, job.state(), steps.len());
        let rows = [
            "steps Failed 2",
            "again Requeued 1",
            "again Completed 1",
            "sweep Completed 1",
            "sweep Completed 1",
            "held Pending 0",
            "after Pending 0",
        ];
        assert_eq!(
            Vec::from_iter(whole_record(&store).into_iter().map(row)),
            rows,
            "format {format}"
        );
        let Snapshot { jobs, facts, .. } = store.snapshot(Timestamp::NEVER).unwrap();
        assert!(
            store
                .script(jobs[0].script.as_ref().unwrap())
                .unwrap()
                .text
                .ends_with(b"echo kept\n")
        );
        assert!(
            facts
                .iter()
                .any(|fact| matches!(fact, Fact::Directory(all) if all.accounts.contains_key("physics")))
        );
        assert!(
            facts
                .iter()
                .any(|fact| matches!(fact, Fact::Reservations(all) if all.len() == 1))
        );
        assert!(!store.audit(Timestamp(0), Timestamp::NEVER).unwrap().is_empty());
    }
}

#[test]
fn the_file_is_private_and_is_left_alone_when_it_is_damaged() {
    let (dir, location) = new_file();
    let path = dir.path().join("state");
    played(&leader(&location));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);

    let whole = std::fs::read(&path).unwrap();
    let overwritten = [&whole[..4096], &[7; 4096], &whole[8192..]].concat();
    for damaged in [vec![7; 8192], overwritten, whole[..whole.len() / 2].to_vec()] {
        std::fs::write(&path, &damaged).unwrap();
        assert!(matches!(Store::open(&location), Err(Error::Damaged(_))));
        assert_eq!(std::fs::read(&path).unwrap(), damaged);
    }
}

#[test]
fn no_message_shows_a_password() {
    for url in [
        "postgres://me:p@ss@db/muster?sslmode=disable",
        "postgres://db/muster?user=me&password=p",
    ] {
        assert_eq!(describe(&StoreLocation::Postgres(url.into())), "postgres://db/muster");
    }
}
