//! What the engine does while the store takes no commits, as when its disk is full.
//!
//! It keeps the failed commit, adds to it, and tries it again now and then. The jobs that were submitted in the failed
//! round are taken back, and other changes are refused from then on. Questions are answered, agents are heard, and jobs
//! can be cancelled. An order to stop goes out at once, since the report that it brings says why it was given, and the
//! node keeps that until it is saved. Every other effect waits for the commit.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use muster_core::Effect;
use muster_model::{Control, Event, JobId, StepKey, StepReport};
use muster_store::Commit;

use super::EngineState;

const BETWEEN_TRIES: Duration = Duration::from_secs(1);

pub(super) struct Unsaved {
    why: String,
    since: Instant,
    next_try: Instant,
    effects: Vec<Effect>,
    /// The parts that those effects would start.
    launches: HashSet<(String, StepKey)>,
}

impl Unsaved {
    pub(super) fn time_to_retry(&self) -> Duration {
        self.next_try.saturating_duration_since(Instant::now())
    }
}

fn job_of(effect: &Effect) -> Option<JobId> {
    match effect {
        Effect::Launch { job, .. }
        | Effect::Epilog { job, .. }
        | Effect::Mail { job, .. }
        | Effect::ServerHook { job, .. } => Some(job.id),
        Effect::Control { step, .. } | Effect::Forget { step, .. } => Some(step.job),
        Effect::Vacate { job, .. } | Effect::CancelServerProlog(job) => Some(*job),
        Effect::Recheck(_)
        | Effect::Reboot(_)
        | Effect::PowerDown(_)
        | Effect::PowerUp { .. }
        | Effect::PowerUpFailed(_)
        | Effect::Trigger { .. } => None,
    }
}

fn launched_parts(effect: &Effect) -> Vec<(String, StepKey)> {
    let Effect::Launch { parts, job, step } = effect else {
        return Vec::new();
    };
    let parts = job.step(*step).map_or(&[][..], |step| &step.parts[parts.clone()]);
    parts
        .iter()
        .map(|part| (part.node.to_string(), job.step_key(*step)))
        .collect()
}

impl EngineState {
    pub(super) fn why_unsaved(&self) -> Option<&str> {
        self.unsaved.as_ref().map(|unsaved| unsaved.why.as_str())
    }

    /// Has this round try the failed commit again, so that a reader of the store sees all that can be saved.
    pub(crate) fn retry_commit_now(&mut self) {
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.next_try = Instant::now();
        }
    }

    /// A commit has failed. Returns the effects that need not wait for it.
    pub(super) fn stop_saving(&mut self, error: &muster_store::Error, mut effects: Vec<Effect>) -> Vec<Effect> {
        let why = error.to_string();
        let now = Instant::now();
        if self.why_unsaved() != Some(&why) {
            tracing::error!("cannot save the state, and will take no new work until it can: {why}");
        }
        let first = || Unsaved {
            why: String::new(),
            since: now,
            next_try: now,
            effects: Vec::new(),
            launches: HashSet::new(),
        };
        let unsaved = self.unsaved.get_or_insert_with(first);
        unsaved.why = why;
        unsaved.next_try = now + BETWEEN_TRIES;

        self.cluster.freeze();
        let withdrawn = HashSet::from_iter(self.new_jobs.drain(..).flat_map(|id| self.cluster.withdraw(id)));
        self.commit.leave_out(&withdrawn);
        effects.retain(|effect| job_of(effect).is_none_or(|job| !withdrawn.contains(&job)));
        self.hold_back(effects)
    }

    /// Returns the effects that need not wait.
    pub(super) fn hold_back(&mut self, effects: Vec<Effect>) -> Vec<Effect> {
        let Some(unsaved) = &mut self.unsaved else {
            return effects;
        };
        let mut urgent = Vec::new();
        for effect in effects {
            match &effect {
                Effect::Control {
                    node,
                    step,
                    control: Control::Stop { why, .. },
                } => {
                    if unsaved.launches.remove(&(node.clone(), *step)) {
                        self.failed_launches
                            .push((node.clone(), *step, StepReport::stopped(why.clone())))
                    } else {
                        urgent.push(effect)
                    }
                }
                // A node runs it only once, however often it is told to.
                Effect::Epilog { .. } => urgent.push(effect),
                _ => {
                    unsaved.launches.extend(launched_parts(&effect));
                    unsaved.effects.push(effect);
                }
            }
        }
        urgent
    }

    /// A commit has been made. Returns this round's effects, after any that were held back.
    pub(super) fn resume_saving(&mut self, commit: &Commit, effects: Vec<Effect>) -> Vec<Effect> {
        let Some(Unsaved {
            since,
            effects: mut held,
            ..
        }) = self.unsaved.take()
        else {
            return effects;
        };
        tracing::info!("the state is being saved again");
        let starts = commit
            .changes
            .records
            .iter()
            .filter(|record| matches!(record.event, Event::Started { .. }));
        self.cluster.thaw(
            &Vec::from_iter(starts.map(|record| record.job)),
            since.elapsed().as_millis() as i64,
        );

        held.retain_mut(|effect| {
            let is_wanted = launched_parts(effect)
                .iter()
                .any(|(node, step)| self.cluster.expects(node, *step));
            let Effect::Launch { job, .. } = effect else {
                return true;
            };
            if let Some(current) = self.cluster.job(job.id) {
                *job = current.clone();
            }
            is_wanted
        });
        held.extend(effects);
        held
    }
}
