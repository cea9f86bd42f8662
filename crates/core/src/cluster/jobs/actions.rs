//! What users and administrators do to jobs: cancel, signal, hold, requeue, suspend and change them.

use muster_model::{
    Action, ActionCursor, ActionResult, Audited, Event, Filter, Hold, IndexSet, Job, JobId, JobState, Principal,
    Refusal, Role, SignalTarget, StopReason,
};

use crate::cluster::{Cluster, WORK_PER_ROUND, weight};

const SIGKILL: i32 = 9;
const SIGCONT: i32 = 18;
/// How long scheduling pauses for the rest of an action, which may never come.
const LONGEST_PAUSE_SECONDS: i64 = 1;

impl Cluster {
    /// Acts on the jobs that the filter picks. Jobs that were named get a refusal if nothing could be done to them;
    /// those that were only matched are passed over, unless it is another user's that were asked for.
    pub fn act(&mut self, caller: &Principal, filter: &Filter, action: &Action) -> ActionResult {
        let mut acted = ActionResult::default();
        let mut rest = Some(ActionCursor::default());
        while let Some(cursor) = rest {
            let more;
            (more, rest) = self.act_from(cursor, caller, filter, action);
            acted.append(more);
        }
        acted
    }

    /// Does one round's worth of an action, and returns where to resume. No job starts in between, or one that is about
    /// to be cancelled could take the room of one that has been.
    pub fn act_from(
        &mut self,
        mut cursor: ActionCursor,
        caller: &Principal,
        filter: &Filter,
        action: &Action,
    ) -> (ActionResult, Option<ActionCursor>) {
        let mut acted = ActionResult::default();
        let has_paused = cursor.has_acted;
        let is_over = if filter.jobs.is_empty() {
            self.act_on_picked(caller, filter, action, &mut cursor, &mut acted)
        } else {
            self.act_on_named(caller, filter, action, &mut cursor, &mut acted)
        };
        cursor.has_acted |= !acted.done.is_empty();
        if has_paused || (cursor.has_acted && !is_over) {
            self.paused_until = (!is_over).then(|| self.now.plus_seconds(LONGEST_PAUSE_SECONDS));
        }
        self.audit_action(caller, action, &acted.done);
        (acted, (!is_over).then_some(cursor))
    }

    fn audit_action(&mut self, caller: &Principal, action: &Action, done: &[JobId]) {
        let is_anyones_right = matches!(
            action,
            Action::Cancel | Action::CancelStep(_) | Action::Signal(..) | Action::Requeue { .. } | Action::Tell(_)
        );
        let took_rights = |job: &Job| {
            job.owner.uid != caller.identity.uid || (!is_anyones_right && caller.manages(job.request.account.as_ref()))
        };
        let audited = done
            .iter()
            .filter(|id| self.jobs.get(id).is_some_and(|job| took_rights(job)));
        let audited = IndexSet::from_iter(audited.map(|id| id.0));
        if !audited.is_empty() {
            self.audit(caller, Audited::Jobs(audited, action.clone()));
        }
    }

    /// Returns whether it has reached the last job.
    fn act_on_picked(
        &mut self,
        caller: &Principal,
        filter: &Filter,
        action: &Action,
        cursor: &mut ActionCursor,
        acted: &mut ActionResult,
    ) -> bool {
        let pick = |job: &Job| (!job.has_ended() && filter.matches(job)).then_some(job.id);
        let (picked, rest) = self.slice(cursor.from, WORK_PER_ROUND, pick);
        for id in picked {
            match self.act_on(caller, id, None, action) {
                Ok(id) => acted.done.push(id),
                Err(why @ Refusal::NotOwner { .. }) if !filter.uids.is_empty() => cursor.refusal = Some(why),
                Err(_) => {}
            }
        }
        match rest {
            Some(from) => cursor.from = from,
            None => acted.refused.extend(cursor.refusal.take()),
        }
        rest.is_none()
    }

    /// Returns whether it has reached the last name.
    fn act_on_named(
        &mut self,
        caller: &Principal,
        filter: &Filter,
        action: &Action,
        cursor: &mut ActionCursor,
        acted: &mut ActionResult,
    ) -> bool {
        let mut work = 0;
        while let Some(name) = filter.jobs.get(cursor.name) {
            if work >= WORK_PER_ROUND {
                return false;
            }
            let (named, unseen) = self.named_from(name, cursor.from, WORK_PER_ROUND);
            if cursor.last.is_none() {
                cursor.refusal = Some(Refusal::UnknownJob(name.id));
            }
            let last = *cursor.last.get_or_insert(if name.tasks.is_some() {
                self.last_job
            } else {
                JobId(u32::MAX)
            });
            work += if unseen.is_some() { WORK_PER_ROUND / 10 } else { 1 };
            for id in named.into_iter().filter(|&id| id <= last) {
                if work > WORK_PER_ROUND + WORK_PER_ROUND / 10 {
                    cursor.from = id;
                    return false;
                }
                work += weight(&self.jobs[&id]);
                cursor.refusal.take_if(|why| matches!(why, Refusal::UnknownJob(_)));
                if !filter.matches_if_named(&self.jobs[&id]) {
                    continue;
                }
                match self.act_on(caller, id, name.tasks.as_ref(), action) {
                    Ok(id) => {
                        acted.done.push(id);
                        cursor.has_acted_on_name = true;
                    }
                    Err(why @ Refusal::WrongState { .. }) => _ = cursor.refusal.get_or_insert(why),
                    Err(why) => cursor.refusal = Some(why),
                }
            }
            if let Some(from) = unseen.filter(|&from| from <= last) {
                cursor.from = from;
                continue;
            }
            // Some tasks of an array will have ended, or not yet started, and that is no fault.
            let is_excused = cursor.has_acted_on_name && matches!(cursor.refusal, Some(Refusal::WrongState { .. }));
            acted.refused.extend(cursor.refusal.take().filter(|_| !is_excused));
            *cursor = ActionCursor {
                name: cursor.name + 1,
                has_acted: cursor.has_acted,
                ..ActionCursor::default()
            };
        }
        true
    }

    fn act_on(
        &mut self,
        caller: &Principal,
        id: JobId,
        tasks: Option<&IndexSet>,
        action: &Action,
    ) -> Result<JobId, Refusal> {
        let manages = self
            .jobs
            .get(&id)
            .is_some_and(|job| caller.manages(job.request.account.as_ref()));
        let job = if manages {
            self.jobs[&id].clone()
        } else {
            self.owned_job(caller, id)?
        };
        check(caller, &job, action)?;
        if *action == Action::Approve
            || (*action == Action::Release
                && job.is_pending()
                && job.hold.is_none()
                && self.awaited_approval(&job).is_some())
        {
            caller.must_be(Role::Operator, "approve a job")?;
        }
        let id = match tasks {
            None => id,
            Some(tasks) if *action == Action::Cancel => self.split_off_to_end(id, tasks)?,
            Some(tasks) => self.split_off(id, tasks)?,
        };
        let by = caller.identity.uid;
        match action {
            Action::Cancel => self.cancel(id, by),
            Action::Signal(SIGKILL, SignalTarget::Steps | SignalTarget::Everything) => self.kill(id, by),
            Action::CancelStep(step) => self.kill_step(id, *step, by),
            Action::LimitStep(step, limit) => self.limit_step(id, *step, *limit)?,
            Action::Signal(signal, target) => self.signal(id, *signal, *target),
            Action::Hold(kind) => self.hold(caller, id, *kind),
            Action::Release => self.release_hold(caller, id),
            Action::Approve => self.approve(caller, id),
            Action::Requeue { hold } if job.has_ended() => {
                self.readmit(&job)?;
                self.requeue_ended(id, *hold);
            }
            Action::Requeue { hold } => self.stop(id, StopReason::Requeued { by, hold: *hold }),
            Action::Tell(text) => self.notify(id, text),
            Action::Suspend => self.change_clock(id, Event::Suspended { by }),
            Action::Resume => self.resume(id, by),
            Action::Change(changes) => self.change(caller, id, changes)?,
            Action::Top => self.put_on_top(id, by)?,
        }
        Ok(id)
    }
}

/// Whether the job's state, and the caller's rights, allow the action.
fn check(caller: &Principal, job: &Job, action: &Action) -> Result<(), Refusal> {
    let state = job.state();
    let allowed = match action {
        Action::CancelStep(step) | Action::LimitStep(step, _) | Action::Signal(_, SignalTarget::Step(step))
            if job.step(*step).is_none() =>
        {
            return Err(Refusal::UnknownStep(job.id, *step));
        }
        Action::Release if job.hold == Some(Hold::Admin) && !caller.manages(job.request.account.as_ref()) => {
            return Err(Refusal::NeedsRole(Role::Operator, "lift an operator's hold".into()));
        }
        Action::Suspend | Action::Resume if caller.role < Role::Operator => {
            return Err(Refusal::NeedsRole(Role::Operator, "suspend or resume a job".into()));
        }
        Action::Requeue { .. } if job.script.is_none() || !job.request.requeue => {
            return Err(Refusal::NotRequeueable(job.id));
        }
        Action::Cancel | Action::CancelStep(_) | Action::Change(_) | Action::Release => !job.has_ended(),
        Action::Signal(SIGKILL, SignalTarget::Steps | SignalTarget::Everything) => !job.has_ended(),
        // Its processes would run while its clock stood still.
        Action::Signal(SIGCONT, _) if job.is_suspended() => false,
        Action::Signal(..) | Action::Tell(_) if job.is_configuring() => false,
        Action::Signal(..) => job.run.is_some() && !job.has_ended(),
        Action::Hold(_) => job.is_pending() || job.is_running(),
        Action::Requeue { .. } => job.is_running() || (job.has_ended() && job.run.is_some()),
        Action::Approve | Action::Top => job.is_pending(),
        Action::Tell(_) | Action::LimitStep(..) => job.is_running(),
        Action::Suspend => state == JobState::Running,
        Action::Resume => state == JobState::Suspended,
    };
    if allowed { Ok(()) } else { Err(job.wrong_state()) }
}
