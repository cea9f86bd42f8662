//! Asks the server what has become of a step, when a link to one of its nodes breaks.
//!
//! The answer describes every node, so the links share it. Otherwise a wide step's would cost the square of their
//! number.

use std::sync::Arc;
use std::time::Duration;

use muster_model::{Filter, HistoryQuery, Step, StepReport, StopReason};
use muster_proto::client::StepCredential;
use muster_proto::request;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::connection::Client;

/// Questions are kept apart by this many times as long as the last one took.
const REST: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(1);

pub(super) struct StepStatusQuery {
    client: Client,
    first: Arc<StepCredential>,
    latest: Mutex<Option<Answer>>,
}

struct Answer {
    asked: Instant,
    took: Duration,
    state: StepState,
}

enum StepState {
    Running(Arc<StepCredential>),
    /// The step has ended. This is its record, if there is one.
    Ended(Option<Box<Step>>),
}

impl StepStatusQuery {
    pub(super) fn new(client: Client, first: Arc<StepCredential>) -> Self {
        Self {
            client,
            first,
            latest: Mutex::default(),
        }
    }

    /// A connection to a node that has crashed can stay open and silent. Its job is not to wait for that to end.
    pub(super) async fn until_given_up(&self, part: usize) {
        let node = self.first.step.parts[part].node.to_string();
        let failure = Some(StopReason::NodeFailure { node });
        loop {
            tokio::time::sleep(LONGEST_REST).await;
            if self.about(part).await.is_err_and(|report| report.stop == failure) {
                return;
            }
        }
    }

    /// How to reach a part now; or, if it has ended, how it did.
    pub(super) async fn about(&self, part: usize) -> Result<Arc<StepCredential>, Box<StepReport>> {
        let wanted = Instant::now();
        let mut latest = self.latest.lock().await;
        if latest.as_ref().is_none_or(|answer| answer.asked < wanted) {
            if let Some(last) = &*latest {
                tokio::time::sleep_until(last.asked + last.took + LONGEST_REST.min(last.took * REST)).await;
            }
            let client = self.client.clone();
            let first = self.first.clone();
            let asked = Instant::now();
            let state = tokio::task::spawn_blocking(move || ask(&client, &first)).await;
            *latest = state.ok().map(|state| Answer {
                asked,
                took: asked.elapsed(),
                state,
            });
        }
        let report = |step: &Step| step.parts.get(part)?.report.clone();
        match latest.as_ref().map(|answer| &answer.state) {
            None => Ok(self.first.clone()),
            Some(StepState::Running(now)) => report(&now.step).map_or(Ok(now.clone()), Err),
            Some(StepState::Ended(step)) => Err(step
                .as_deref()
                .and_then(report)
                .unwrap_or_else(|| StepReport::stopped(StopReason::JobEnded).into())),
        }
    }
}

fn ask(client: &Client, StepCredential { key, step, .. }: &StepCredential) -> StepState {
    match client.call(request::Admit(key.job, key.step)) {
        Ok(now) if now.key == *key => StepState::Running(now.into()),
        _ => {
            let query = HistoryQuery {
                filter: Filter::job(key.job),
                every_attempt: true,
                ..HistoryQuery::default()
            };
            let attempts = client
                .history(query)
                .into_iter()
                .flatten()
                .filter(|attempt| attempt.job.id == key.job);
            let mut steps = attempts.flat_map(|attempt| attempt.steps);
            StepState::Ended(
                steps
                    .find(|ended| ended.key == step.key && ended.id == step.id)
                    .map(Box::new),
            )
        }
    }
}
