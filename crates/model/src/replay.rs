//! What a job's events come to.

use serde::{Deserialize, Serialize};

use crate::{Event, Job, Step, Timestamp};

/// One run of a job, with all of its steps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub job: Job,
    pub steps: Vec<Step>,
}

/// All that a job's events so far have said. Later ones can be applied to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replay {
    /// Oldest first.
    pub earlier: Vec<Attempt>,
    pub job: Job,
    /// Those of the present attempt.
    pub ended_steps: Vec<Step>,
}

impl Replay {
    /// Goes on from `so_far`, or else from the event that made the job. None if there is neither.
    pub fn of(so_far: Option<Self>, events: impl IntoIterator<Item = (Timestamp, Event)>) -> Option<Self> {
        let mut events = events.into_iter();
        let mut replay = so_far.or_else(|| match events.next()? {
            (_, Event::Created(job)) => Some(Self {
                earlier: Vec::new(),
                job: *job,
                ended_steps: Vec::new(),
            }),
            _ => None,
        })?;
        for (at, event) in events {
            if matches!(event, Event::Requeued { .. }) {
                replay.earlier.push(Attempt {
                    job: replay.job.clone(),
                    steps: std::mem::take(&mut replay.ended_steps),
                });
            }
            replay.ended_steps.extend(replay.job.apply(at, event));
        }
        Some(replay)
    }

    /// Oldest first.
    pub fn into_attempts(self) -> Vec<Attempt> {
        let Self {
            earlier: mut attempts,
            job,
            ended_steps: mut steps,
        } = self;
        steps.extend(job.steps.iter().cloned());
        attempts.reserve_exact(1);
        attempts.push(Attempt { job, steps });
        for attempt in &mut attempts {
            attempt.steps.retain(|step| !step.id.is_internal());
            attempt.steps.sort_by_key(|step| step.id);
        }
        attempts
    }
}

/// Replays one job's events into its attempts, oldest first.
pub fn replay(events: impl IntoIterator<Item = (Timestamp, Event)>) -> Vec<Attempt> {
    Replay::of(None, events).map(Replay::into_attempts).unwrap_or_default()
}
