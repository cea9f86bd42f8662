//! Estimates start times, on a copy of the cluster and away from the engine.

use std::time::{Duration, Instant};

use muster_core::Forecast;
use muster_model::*;
use tokio::sync::Mutex;

use crate::Server;
use crate::asker::Asker;
use crate::engine::State;
use crate::submissions::prepare;

const LONGEST_LOOK: Duration = Duration::from_secs(5);
/// Estimates are dates, so they go stale even if nothing happens.
const LASTS: Duration = Duration::from_secs(5);
/// Where copying the cluster is slow, a copy serves until the engine has had this many times as long for its own work.
const REST_AFTER_COPY: u32 = 20;

/// The latest, which each question carries on as far as it needs.
#[derive(Default)]
pub(crate) struct Forecasts(Mutex<Option<Kept>>);

struct Kept {
    forecast: Forecast,
    commits: u64,
    made: Instant,
    copy_took: Duration,
}

fn look(forecast: &mut Forecast, names: &[(JobId, Option<u32>)], patience: Duration) -> Vec<Option<Estimate>> {
    let until = Instant::now() + patience.min(LONGEST_LOOK);
    let mut is_open = true;
    let estimate = |&name: &_| {
        while forecast.estimate(name).is_none() && is_open {
            is_open = forecast.look_further() && Instant::now() < until;
        }
        forecast.estimate(name).cloned()
    };
    names.iter().map(estimate).collect()
}

async fn off_the_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Refusal::Invalid(format!("cannot estimate start times: {error}")))
}

impl Server {
    pub(crate) async fn estimates(
        &self,
        names: Vec<(JobId, Option<u32>)>,
        patience: Duration,
    ) -> Result<Vec<Option<Estimate>>, Refusal> {
        let mut slot = self.forecasts.0.lock().await;
        let old = slot.take();
        let renew = move |state: &mut State| {
            let is_good = |old: &Kept| match old.made.elapsed() {
                age if old.commits == state.commits && !state.cluster.has_changed() => {
                    age < LASTS.max(old.copy_took * REST_AFTER_COPY)
                }
                age => old.copy_took > Duration::from_millis(10) && age < old.copy_took * REST_AFTER_COPY,
            };
            if old.as_ref().is_some_and(is_good) {
                return Ok((old, None));
            }
            let (made, forecast) = (Instant::now(), Forecast::new(state.cluster.clone()));
            Ok((Some(Kept { forecast, commits: state.commits, made, copy_took: made.elapsed() }), old))
        };
        // The stale one comes back too, so that it is not the engine that takes it apart.
        let (mut kept, stale) = self.engine.call(renew).await?;
        let (estimates, kept) = off_the_runtime(move || {
            drop(stale);
            (kept.as_mut().map(|kept| look(&mut kept.forecast, &names, patience)).unwrap_or_default(), kept)
        })
        .await?;
        *slot = kept;
        Ok(estimates)
    }

    /// The job that a submission would make, and when it would start.
    pub(crate) async fn rehearse(
        &self,
        asker: Asker,
        submission: Submission,
        is_batch: bool,
    ) -> Result<(Job, Option<Estimate>), Refusal> {
        let _one_at_a_time = self.forecasts.0.lock().await;
        let submit = move |state: &mut State| {
            prepare(state, &submission)?;
            let mut copy = state.cluster.clone();
            let id = copy.submit(&asker.caller(state), submission, is_batch.then(StoredScript::default))?;
            let job = copy.job(id).ok_or(Refusal::UnknownJob(id))?;
            Ok((Job { blocked: copy.stuck(job), ..Job::clone(job) }, copy))
        };
        let (job, copy) = self.engine.call(submit).await?;
        let name = job.lasting_name();
        Ok((job, off_the_runtime(move || look(&mut Forecast::new(copy), &[name], LONGEST_LOOK).pop().flatten()).await?))
    }
}
