//! The real engine and store, with no network around them.

use std::time::Instant;

use muster_model::{
    Config, IdempotencyKey, Identity, Inventory, JobSettings, NodeRegistration, Principal, StoreLocation, StoredScript,
    Submission,
};
use muster_store::Store;
use tempfile::TempDir;

use super::*;
use crate::engine::dispatch::AgentSession;
use crate::engine::{Engine, EngineState, Progress, own_fault};
use crate::storage::keys::{Keys, SharedKeys};
use crate::storage::lease::LeaderLease;
use crate::storage::now;

const CONFIG: &str = r#"node = [{ names = "n1", cpus = 1, memory_mb = 1000 }]"#;

fn start() -> (TempDir, Engine) {
    let dir = tempfile::tempdir().unwrap();
    let location = StoreLocation::File(dir.path().join("muster.db"));
    let mut store = Store::open(&location).unwrap();
    let epoch = store.take_lead(store.lease().unwrap(), now()).unwrap().unwrap();
    store.upgrade().unwrap();
    let keys = SharedKeys::new(Keys::load_or_make(&store, dir.path()).unwrap());
    let lease = LeaderLease::begin(&location, epoch, Instant::now()).unwrap();
    let state = EngineState::new(
        Config::parse(CONFIG).unwrap(),
        Identity::default(),
        store,
        Default::default(),
        keys,
        lease,
    )
    .unwrap();
    (dir, Engine::start(state).unwrap())
}

fn submit(state: &mut EngineState, key: u64) -> Result<JobId, Refusal> {
    let components = vec![JobSettings::default().into()];
    let submission = Submission {
        key: IdempotencyKey(key),
        components,
        array_tasks: None,
        protocol: 0,
    };
    state.submit(&Principal::default(), submission, Some(StoredScript::default()))
}

#[tokio::test]
async fn an_answer_comes_only_after_its_commit() {
    let (dir, engine) = start();
    let id = engine.call(|state| submit(state, 1)).await.unwrap();
    let reader = Store::open_beside(&StoreLocation::File(dir.path().join("muster.db"))).unwrap();
    assert!(reader.job(id).unwrap().is_some());
}

#[tokio::test]
async fn a_panic_before_the_commit_costs_only_its_round() {
    let (_dir, engine) = start();
    let kept = engine.call(|state| submit(state, 1)).await.unwrap();
    let failed: Result<(), _> = engine.call(|state| panic!("after {:?}", submit(state, 2))).await;
    assert_eq!(failed, Err(own_fault()));
    assert_eq!(engine.ask(|state| Ok(state.cluster.last_job())).await, Ok(kept));
}

#[tokio::test]
async fn a_panic_after_the_commit_is_no_failure_to_save() {
    let (_dir, engine) = start();
    let (orders, _agent) = tokio::sync::mpsc::channel(8);
    let submit_and_break = |state: &mut EngineState| {
        state.sessions.insert(
            "n1".into(),
            AgentSession {
                orders,
                ip: None,
                missing: Vec::new(),
            },
        );
        state
            .cluster
            .node_joined("n1", NodeRegistration::default(), Inventory::default());
        state.dispatch = |_, _| panic!("an effect fails");
        submit(state, 1)
    };
    let id = engine.call(submit_and_break).await.unwrap();
    let has_ended = move |state: &mut EngineState| match state.cluster.job(id).unwrap() {
        job if job.is_running() => Ok(Progress::WaitFor(id)),
        job => Ok(Progress::Done(job.failure.clone())),
    };
    assert!(
        engine
            .until(has_ended)
            .await
            .unwrap()
            .unwrap()
            .contains("internal error")
    );
    assert_eq!(engine.ask(|state| Ok(state.sessions.len())).await, Ok(1));
}
