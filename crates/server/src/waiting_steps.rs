//! The steps that wait for room in their job. Only their clients' connections know of them, so they are noted here.

use std::collections::BTreeMap;

use muster_model::WaitingStep;
use muster_model::{IdempotencyKey, JobId};
use parking_lot::Mutex;

const MAX_LISTED: usize = 100;

#[derive(Default)]
pub(crate) struct WaitingSteps(Mutex<BTreeMap<(JobId, u64), WaitingStep>>);

/// The step is listed until this is dropped.
pub(crate) struct Listed<'a>(&'a WaitingSteps, (JobId, u64));

impl WaitingSteps {
    pub(crate) fn add(&self, job: JobId, key: IdempotencyKey, step: WaitingStep) -> Listed<'_> {
        self.0.lock().insert((job, key.0), step);
        Listed(self, (job, key.0))
    }

    pub(crate) fn of(&self, job: JobId) -> Vec<WaitingStep> {
        let all = self.0.lock();
        let own = all.range((job, 0)..=(job, u64::MAX)).take(MAX_LISTED);
        own.map(|(_, step)| step.clone()).collect()
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}
