//! Estimates start times, on a copy of the cluster and away from the engine.
//!
//! Looking ahead is done in short turns, so a question that wants a glance does not wait for one that wants seconds.

use std::sync::Arc;
use std::time::Duration;

use muster_core::Forecast;
use muster_model::{Estimate, JobId, Refusal};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use crate::engine::{Engine, EngineState};
use crate::quota::UserQuota;

pub(crate) const LONGEST_LOOK: Duration = Duration::from_secs(5);
const TURN: Duration = Duration::from_millis(10);
/// How long a question waits for its last turn. A turn overruns where very many jobs start at one moment.
const OVERTIME: Duration = Duration::from_secs(1);
const MAX_THREADS: usize = 2;
/// Each rehearsal takes a copy of the cluster.
const MAX_REHEARSALS_PER_USER: u32 = 4;
/// Estimates are dates, so they go stale even if nothing happens.
const LASTS: Duration = Duration::from_secs(5);
/// Where copying the cluster is slow, a copy serves until the engine has had this many times as long for its own work.
const REST_AFTER_COPY: u32 = 20;

type Name = (JobId, Option<u32>);
type Shared = Arc<Mutex<SharedForecast>>;

pub(crate) struct Forecasts {
    /// The latest forecast. Each question runs it forward as far as it needs.
    latest: Mutex<Option<CachedForecast>>,
    threads: Arc<Semaphore>,
    pub rehearsals: UserQuota,
}

#[derive(Clone)]
struct CachedForecast {
    copy: Shared,
    commits: u64,
    made: Instant,
    copy_took: Duration,
}

pub(crate) struct SharedForecast {
    /// None only as it is dropped.
    forecast: Option<Forecast>,
    runtime: tokio::runtime::Handle,
}

/// Taking a large one apart is no work for the engine, or for the thread that serves every connection.
impl Drop for SharedForecast {
    fn drop(&mut self) {
        let forecast = self.forecast.take();
        self.runtime.spawn_blocking(|| drop(forecast));
    }
}

pub(crate) fn make_shared(forecast: Forecast, runtime: tokio::runtime::Handle) -> Shared {
    Arc::new(Mutex::new(SharedForecast {
        forecast: Some(forecast),
        runtime,
    }))
}

/// Adds to `found`, and returns whether there is any use in another turn.
fn take_turn(forecast: &mut Forecast, names: &[Name], found: &mut Vec<Option<Estimate>>) -> bool {
    let until = Instant::now() + TURN;
    while let Some(&name) = names.get(found.len()) {
        match forecast.estimate(name).cloned() {
            known @ Some(_) => found.push(known),
            None if Instant::now() > until => return true,
            None if forecast.look_further() || forecast.estimate(name).is_some() => {}
            None => break,
        }
    }
    false
}

impl Forecasts {
    pub(crate) fn new() -> Self {
        let rehearsals = UserQuota::of(MAX_REHEARSALS_PER_USER);
        Self {
            latest: Mutex::default(),
            threads: Semaphore::new(MAX_THREADS).into(),
            rehearsals,
        }
    }

    pub(crate) async fn look(&self, copy: Shared, names: Vec<Name>, patience: Duration) -> Vec<Option<Estimate>> {
        let count = names.len();
        let names = Arc::new(names);
        let until = Instant::now() + patience.min(LONGEST_LOOK);
        let turns = async {
            let mut found = Vec::new();
            while found.len() < count {
                let mut copy = copy.clone().lock_owned().await;
                let thread = self.threads.clone().acquire_owned().await;
                let names = names.clone();
                let turn = tokio::task::spawn_blocking(move || {
                    let _thread = thread;
                    if let Some(forecast) = &mut copy.forecast
                        && (!take_turn(forecast, &names, &mut found) || Instant::now() >= until)
                    {
                        found.extend(
                            names[found.len()..]
                                .iter()
                                .map(|&name| forecast.estimate(name).cloned()),
                        );
                    }
                    found
                });
                found = turn.await.ok()?;
            }
            Some(found)
        };
        tokio::time::timeout_at(until + OVERTIME, turns)
            .await
            .ok()
            .flatten()
            .unwrap_or_else(|| vec![None; count])
    }
}

impl Forecasts {
    pub(crate) async fn estimates(
        &self,
        engine: &Engine,
        names: Vec<Name>,
        patience: Duration,
    ) -> Result<Vec<Option<Estimate>>, Refusal> {
        let mut latest = self.latest.lock().await;
        let old = latest.take();
        let runtime = tokio::runtime::Handle::current();
        let renew = move |state: &mut EngineState| {
            let is_good = |old: &CachedForecast| match old.made.elapsed() {
                age if old.commits == state.commits && !state.cluster.has_changed() => {
                    age < LASTS.max(old.copy_took * REST_AFTER_COPY)
                }
                age => old.copy_took > Duration::from_millis(10) && age < old.copy_took * REST_AFTER_COPY,
            };
            Ok(old.filter(is_good).unwrap_or_else(|| {
                let made = Instant::now();
                let copy = make_shared(Forecast::new(state.cluster.clone()), runtime);
                CachedForecast {
                    copy,
                    commits: state.commits,
                    made,
                    copy_took: made.elapsed(),
                }
            }))
        };
        let copy = latest.insert(engine.ask(renew).await?).copy.clone();
        drop(latest);
        Ok(self.look(copy, names, patience).await)
    }
}
