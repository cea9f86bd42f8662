//! What some running jobs have used so far, and may still use. Both follow from a few sums, at any time.
//!
//! Time is in the whole seconds that `sacct` shows, so the two agree.

use std::collections::BTreeMap;
use std::num::Wrapping;

use muster_model::{Decimal, Job, Timestamp, Tres};

use super::Direction;

/// A job with no time limit counts for a year.
pub(crate) const MINUTES_IF_UNLIMITED: u64 = 365 * 24 * 60;

/// In a [`Decimal`]'s parts of a second. The use so far is `base + rate * now`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Sums {
    rate: Wrapping<i128>,
    base: Wrapping<i128>,
    /// What the jobs use if they take all their time.
    whole: Wrapping<i128>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Costs(BTreeMap<Tres, Sums>);

/// In seconds of one of a resource.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub so_far: f64,
    pub to_come: f64,
    pub each_second: f64,
}

/// What a job is charged for, where [`Tres::Jobs`] stands for its time alone.
pub(crate) fn charged_for(job: &Job) -> Vec<(Tres, u64)> {
    job.resources().iter().chain([(Tres::Jobs, 1)]).collect()
}

impl Costs {
    pub(crate) fn count(&mut self, job: &Job, direction: Direction) {
        let Some(run) = &job.run else { return };
        let (rate, base) = match run.suspended_since {
            _ if run.is_configuring => (0, 0),
            Some(since) => (0, job.elapsed_seconds(since)),
            None => (1, -run.started.seconds() - run.suspended_ms / 1000),
        };
        let whole = job
            .limits
            .time_limit
            .seconds()
            .unwrap_or(MINUTES_IF_UNLIMITED as i64 * 60);
        let sign = if direction == Direction::Add { 1 } else { -1 };
        let factor = Wrapping(sign * i128::from(job.limits.usage_factor().in_parts()));
        for (tres, amount) in charged_for(job) {
            let times = |seconds: i64| factor * Wrapping(i128::from(amount)) * Wrapping(i128::from(seconds));
            let sums = self.0.entry(tres).or_default();
            sums.rate += times(rate);
            sums.base += times(base);
            sums.whole += times(whole);
        }
        self.0.retain(|_, sums| *sums != Sums::default());
    }

    pub(crate) fn measures(&self) -> impl Iterator<Item = &Tres> {
        self.0.keys()
    }

    pub(crate) fn at(&self, measure: &Tres, now: Timestamp) -> Cost {
        let Sums { rate, base, whole } = self.0.get(measure).copied().unwrap_or_default();
        let so_far = base + rate * Wrapping(i128::from(now.seconds()));
        let seconds = |parts: Wrapping<i128>| parts.0.max(0) as f64 / Decimal::PARTS as f64;
        Cost {
            so_far: seconds(so_far),
            to_come: seconds(whole - so_far),
            each_second: seconds(rate),
        }
    }
}
