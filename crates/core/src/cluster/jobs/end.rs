//! Ends a job: stops its steps, waits for them, and then frees its nodes or requeues it.

use muster_model::{
    Event, Exit, HoldCause, JobId, JobState, MailType, Outcome, Phase, StopMode, StopReason, Timestamp,
};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;

impl Cluster {
    pub(crate) fn stop(&mut self, id: JobId, why: StopReason) {
        self.end(id, Outcome::Stopped(why), Exit::SUCCESS, self.now);
    }

    /// The components of a heterogeneous job can end alone, unless they have yet to start or must start again.
    pub(crate) fn end(&mut self, id: JobId, outcome: Outcome, exit: Exit, at: Timestamp) {
        let Some(job) = self.jobs.get(&id) else { return };
        // A job that saves its work and exits, as it was told to, has not finished.
        let outcome = match (job.preemption_notice(), outcome) {
            (Some(notice), Outcome::Finished) => Outcome::Stopped(notice.why.clone()),
            (_, outcome) => outcome,
        };
        let restarts = matches!(&outcome, Outcome::Stopped(why) if self.restarts(job, why));
        let together = job
            .component
            .filter(|component| component.leader == id || job.is_pending() || restarts);
        for member in together.map_or(vec![id], |component| component.ids().collect()) {
            let exit = if member == id { exit } else { Exit::SUCCESS };
            self.end_one(member, outcome.clone(), exit, at);
        }
        // The other components may have been waiting only for this one's nodes.
        if together.is_none() {
            self.start_if_configured(id);
        }
    }

    fn end_one(&mut self, id: JobId, outcome: Outcome, exit: Exit, at: Timestamp) {
        let Some(job) = self.jobs.get(&id).cloned() else { return };
        let was_to_restart = job.stopped().is_some_and(|why| self.restarts(&job, why)) || self.may_be_retried(&job);
        let is_cancel = matches!(outcome, Outcome::Stopped(StopReason::Cancelled { .. }));
        match job.phase {
            Phase::Pending | Phase::Running => {}
            Phase::Ending(_) if was_to_restart && is_cancel => {}
            Phase::Ending(_) | Phase::Ended(_) => return,
        }
        let why = if let Outcome::Stopped(why) = &outcome {
            why.clone()
        } else {
            StopReason::JobEnded
        };
        self.record(id, Event::Ending { outcome, exit });
        self.cancel_server_prolog(&job);
        for step in &job.steps {
            self.stop_step(id, step.id, why.clone(), StopMode::Graceful);
        }
        self.finish_if_quiet(id, at);
    }

    pub(crate) fn finish(&mut self, id: JobId, at: Timestamp) {
        self.record(id, Event::Ended { at });
        let job = self.jobs[&id].clone();
        if job.run.is_some() {
            self.charge(&job);
            self.enter_in_ledger(&job);
            self.learn_from(&job);
        }
        if job.stopped().is_none() {
            self.weigh_end(&job);
        }
        for node in job.nodes() {
            self.vacate(node, id, job.attempt);
        }
        if let Some(why) = job.stopped().filter(|why| self.restarts(&job, why)) {
            let fault = job.ending_fault();
            self.requeue_ended(id, matches!(why, StopReason::Requeued { hold: true, .. }));
            if job.hold.is_none() && fault.is_some_and(|fault| self.would_fail_again(&self.jobs[&id], fault)) {
                self.record(id, Event::HeldFor(HoldCause::Faults));
            }
            self.keep_place(&job, why);
            return;
        }
        if self.retry(&job) {
            return;
        }
        self.wake_dependents(&job);
        self.queue_next_run(&job);
        let array = self.arrays.get(&job.family());
        let is_last = array.is_none_or(|array| array.live.is_empty());
        let each_task = job.request.mail.as_ref().is_some_and(|mail| mail.each_task);
        let failed = match array {
            Some(array) if !each_task => !array.failed.is_empty(),
            _ => job.state() != JobState::Completed,
        };
        let wants_fail = job
            .request
            .mail
            .as_ref()
            .is_some_and(|mail| mail.when.contains(&MailType::Fail));
        self.mail_about_task(
            id,
            if failed && wants_fail {
                MailType::Fail
            } else {
                MailType::End
            },
            is_last,
        );
    }

    /// Tells a node to clean up after a job. An unknown attempt counts as failed, so `keep_failed_scratch` applies.
    pub(crate) fn vacate(&mut self, node: &str, id: JobId, attempt: u32) {
        let state = self
            .jobs
            .get(&id)
            .filter(|job| job.attempt == attempt)
            .map(|job| job.state());
        let failed = !matches!(
            state,
            Some(JobState::Completed | JobState::Cancelled | JobState::Requeued | JobState::Preempted)
        );
        self.effects.push(Effect::Vacate {
            node: node.to_owned(),
            job: id,
            attempt,
            failed,
        });
    }
}
