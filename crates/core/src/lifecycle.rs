//! A job's way from the queue to its end: starting, stopping, timing out and being requeued.

use muster_model::*;

use crate::admission::latest_start;
use crate::cluster::weight;
use crate::schedule::Placement;
use crate::{Cluster, Effect};

/// A job that has lost this many nodes is not requeued again, in case it is what brings them down.
const MAX_NODE_FAILURES: u32 = 5;

impl Cluster {
    pub(crate) fn start(&mut self, leader: JobId, placed: Vec<Placement>) {
        let components: Vec<_> = self.starting_together(leader).iter().map(|job| job.id).collect();
        let first_task = self.jobs.get(&leader).and_then(|job| job.array.as_ref()?.tasks.first());
        let Ok(own) = first_task.map_or(Ok(leader), |task| self.split_off(leader, &IndexSet::one(task))) else {
            return;
        };
        for (id, Placement { terms, claims }) in [own].into_iter().chain(components.into_iter().skip(1)).zip(placed) {
            let (shares, priority) =
                (self.shares(&self.jobs[&id].request.shape, &claims), self.standing(&self.jobs[&id]).priority());
            let is_first = self.arrays.get(&self.jobs[&id].family()).is_none_or(|array| array.last_start.is_none());
            self.record(id, Event::Started { terms, shares, priority });
            let job = self.jobs[&id].clone();
            self.charge(&job);
            self.wake_dependents(&job);
            self.mail_about_task(id, MailType::Begin, is_first);
        }
        self.start_script(own);
    }

    /// A job's client is done with it. `exit` is None if the client gave up, or has gone.
    pub fn release(&mut self, caller: &Principal, id: JobId, exit: Option<Exit>) -> Result<(), Refusal> {
        let job = self.owned_job(caller, id)?;
        match exit {
            _ if job.script.is_some() => {
                return Err(Refusal::Invalid("a batch job has no client to release it".into()));
            }
            Some(exit) if job.is_running() => self.end(id, Outcome::Finished, exit, self.now),
            _ => self.stop(id, StopReason::Cancelled { by: caller.identity.uid }),
        }
        Ok(())
    }

    /// The job's client has gone without a word.
    pub fn abandon(&mut self, id: JobId) {
        if self.jobs.get(&id).is_some_and(|job| job.attended) {
            self.stop(id, StopReason::Abandoned);
        }
    }

    /// Leaves an allocation standing without its client.
    pub fn detach(&mut self, caller: &Principal, id: JobId) -> Result<(), Refusal> {
        self.owned_job(caller, id)?;
        for member in self.members(id) {
            self.record(member, Event::Detached);
        }
        Ok(())
    }

    /// Starts and accepts nothing more. Cancels what runs, and what waits with a client that will not outlast this.
    pub fn close(&mut self, by: u32) {
        self.closing = true;
        for id in self.running_jobs().into_iter().chain(self.attended_jobs()) {
            self.stop(id, StopReason::Cancelled { by });
        }
    }

    pub(crate) fn stop(&mut self, id: JobId, why: StopReason) {
        self.end(id, Outcome::Stopped(why), Exit::SUCCESS, self.now);
    }

    /// The components of a heterogeneous job can end alone, unless they have yet to start or must start again.
    pub(crate) fn end(&mut self, id: JobId, outcome: Outcome, exit: Exit, at: Timestamp) {
        let Some(job) = self.jobs.get(&id) else { return };
        let restarts = matches!(&outcome, Outcome::Stopped(why) if self.restarts(job, why));
        let together = job.component.filter(|own| own.leader == id || job.is_pending() || restarts);
        for member in together.map_or(vec![id], |own| own.ids().collect()) {
            let exit = if member == id { exit } else { Exit::SUCCESS };
            self.end_one(member, outcome.clone(), exit, at);
        }
    }

    fn end_one(&mut self, id: JobId, outcome: Outcome, exit: Exit, at: Timestamp) {
        let Some(job) = self.jobs.get(&id).cloned() else { return };
        let was_to_restart = job.stopped().is_some_and(|why| self.restarts(&job, why));
        let is_cancel = matches!(outcome, Outcome::Stopped(StopReason::Cancelled { .. }));
        match job.phase {
            Phase::Pending | Phase::Running => {}
            Phase::Ending(_) if was_to_restart && is_cancel => {}
            Phase::Ending(_) | Phase::Ended(_) => return,
        }
        let why = if let Outcome::Stopped(why) = &outcome { why.clone() } else { StopReason::JobEnded };
        self.record(id, Event::Ending { outcome, exit });
        for step in &job.steps {
            self.stop_step(id, step.id, why.clone(), true);
        }
        self.finish_if_quiet(id, at);
    }

    pub(crate) fn finish(&mut self, id: JobId, at: Timestamp) {
        self.record(id, Event::Ended { at });
        let job = self.jobs[&id].clone();
        if job.run.is_some() {
            self.charge(&job);
            self.learn_from(&job);
        }
        job.nodes().for_each(|node| self.vacate(node, id, job.attempt));
        if let Some(why) = job.stopped().filter(|why| self.restarts(&job, why)) {
            let fault = job.ending_fault();
            self.requeue_ended(id, matches!(why, StopReason::Requeued { hold: true, .. }));
            if job.hold.is_none() && fault.is_some_and(|fault| self.would_fail_again(&self.jobs[&id], fault)) {
                self.record(id, Event::HeldFor(HoldCause::Faults));
            }
            return;
        }
        self.wake_dependents(&job);
        let array = self.arrays.get(&job.family());
        let is_last = array.is_none_or(|array| array.live.is_empty());
        let each_task = job.request.mail.as_ref().is_some_and(|mail| mail.each_task);
        let failed = match array {
            Some(array) if !each_task => !array.failed.is_empty(),
            _ => job.state() != JobState::Completed,
        };
        let wants_fail = job.request.mail.as_ref().is_some_and(|mail| mail.when.contains(&MailType::Fail));
        self.mail_about_task(id, if failed && wants_fail { MailType::Fail } else { MailType::End }, is_last);
    }

    /// An attempt of which no more is known counts as failed, so that a site that keeps such files keeps its.
    pub(crate) fn vacate(&mut self, node: &str, id: JobId, attempt: u32) {
        let state = self.jobs.get(&id).filter(|job| job.attempt == attempt).map(|job| job.state());
        let failed = !matches!(
            state,
            Some(JobState::Completed | JobState::Cancelled | JobState::Requeued | JobState::Preempted)
        );
        self.effects.push(Effect::Vacate { node: node.to_owned(), job: id, attempt, failed });
    }

    /// A hold that the job already has stays as it is.
    pub(crate) fn requeue_ended(&mut self, id: JobId, is_to_be_held: bool) {
        let hold = self.jobs[&id].hold.or(is_to_be_held.then_some(Hold::User));
        self.record(id, Event::Requeued { hold });
        self.wake_dependents(&self.jobs[&id].clone());
        self.mail(id, MailType::Requeue);
    }

    /// Whether a job that stops for this reason goes back to the queue.
    pub(crate) fn restarts(&self, job: &Job, why: &StopReason) -> bool {
        match why {
            StopReason::Requeued { .. } | StopReason::Preempted { requeues: true, .. } => true,
            StopReason::NodeFailure { .. } | StopReason::Prolog { .. } if job.script.is_some() => {
                match self.fault_behind(job, why) {
                    Some(fault) => fault.is_before_script || job.request.requeue,
                    None => job.request.requeue && job.node_failures < MAX_NODE_FAILURES,
                }
            }
            _ => false,
        }
    }

    /// Leaves work over only if it has come to the last of them, so no job starts under rules that no longer hold.
    pub(crate) fn review_waiting_jobs(&mut self, work_left: &mut usize) {
        while *work_left > 0
            && let Some(id) = self.to_review.pop_first().or_else(|| self.next_of_all())
        {
            *work_left = work_left.saturating_sub(self.jobs.get(&id).map_or(1, |job| weight(job)));
            self.review(id);
        }
    }

    fn next_of_all(&mut self) -> Option<JobId> {
        let id = self.jobs.values_from(self.review_from.take()?).next()?.id;
        self.review_from = id.0.checked_add(1).map(JobId);
        Some(id)
    }

    fn review(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.is_pending()) else { return };
        if latest_start(&job.request, job.terms.time_limit).is_some_and(|latest| latest < self.now) {
            return self.stop(id, StopReason::Deadline);
        }
        if job.dependency.is_some() {
            self.review_dependency(id);
        }
        self.hold_if_stranded(id);
        let job = self.jobs[&id].clone();
        self.set_alarm(id, self.alarm_for(&job));
        self.take_place_in_queue(&job);
    }

    /// The next time at which the clock alone changes something for this job.
    pub(crate) fn alarm_for(&self, job: &Job) -> Option<Timestamp> {
        match job.phase {
            Phase::Pending => {
                let too_late =
                    latest_start(&job.request, job.terms.time_limit).map(|at| Timestamp(at.0.saturating_add(1)));
                let begin = job.request.begin.filter(|&begin| begin > self.now);
                [begin, too_late, self.dependency_alarm(job)].into_iter().flatten().min()
            }
            Phase::Running => {
                let reminders = time_reminders(job).map(|(due, _)| due).filter(|&due| due > self.now);
                reminders.chain([job.expires().max(self.no_timeouts_before)]).min()
            }
            Phase::Ending(_) => self.linger_alarm(job),
            Phase::Ended(_) => job.ended.map(|at| at.plus_seconds(self.config.ended_job_seconds.into())),
        }
    }

    pub(crate) fn alarm_rang(&mut self, id: JobId, due: Timestamp) {
        let Some(job) = self.jobs.get(&id).cloned() else { return };
        match job.phase {
            Phase::Pending => drop(self.to_review.insert(id)),
            Phase::Running => {
                let passed = due..=self.now;
                for (_, occasion) in time_reminders(&job).filter(|(at, _)| passed.contains(at)) {
                    self.mail(id, occasion);
                }
                self.set_alarm(id, self.alarm_for(&job));
                if job.expires().max(self.no_timeouts_before) <= self.now {
                    self.stop(id, StopReason::TimeLimit);
                }
            }
            Phase::Ending(_) => self.free_quiet_nodes(&job),
            Phase::Ended(_) => self.forget(id),
        }
    }

    /// An array gets one message, when `speaks_for_array`, unless its owner wants one for each task.
    fn mail_about_task(&mut self, id: JobId, occasion: MailType, speaks_for_array: bool) {
        if speaks_for_array || self.jobs[&id].request.mail.as_ref().is_some_and(|mail| mail.each_task) {
            self.mail(id, occasion);
        }
    }

    pub(crate) fn mail(&mut self, id: JobId, occasion: MailType) {
        let job = &self.jobs[&id];
        if let Some(mail) = job.request.mail.as_ref().filter(|mail| mail.when.contains(&occasion)) {
            let whole = !mail.each_task && matches!(occasion, MailType::Begin | MailType::End | MailType::Fail);
            let failed_tasks = self.arrays.get(&job.family()).filter(|_| whole).map(|array| array.failed.clone());
            self.effects.push(Effect::Mail { job: job.clone(), occasion, failed_tasks });
        }
    }
}

/// When a running job will have used each share of its time that its owner wants to hear of.
fn time_reminders(job: &Job) -> impl Iterator<Item = (Timestamp, MailType)> {
    job.request.mail.iter().flat_map(|mail| &mail.when).filter_map(|&occasion| match occasion {
        MailType::TimeUsed(percent) if job.expires() != Timestamp::NEVER => {
            let left = job.terms.time_limit.seconds()? * (100 - i64::from(percent)) / 100;
            Some((job.expires().plus_seconds(-left), occasion))
        }
        _ => None,
    })
}
