//! Judges what waiting jobs wait for.

use std::collections::BTreeSet;

use muster_model::*;

use crate::Cluster;
use crate::index::awaited;

/// How far an awaited job, array or task has come.
struct Progress {
    /// When the last of it started, or ended without starting.
    started: Option<Timestamp>,
    ended: bool,
    failed: bool,
}

impl Cluster {
    /// Checks that the targets exist, tells arrays from jobs, and refuses a circle through `waiter`.
    pub(crate) fn resolve_dependency(
        &self,
        waiter: Option<&Job>,
        dependency: Option<Dependency>,
    ) -> Result<Option<Dependency>, Refusal> {
        let Some(mut dependency) = dependency else { return Ok(None) };
        for condition in &mut dependency.conditions {
            condition.verdict = Verdict::Open;
            let Awaited::Job(_, target) = &mut condition.on else { continue };
            let on = target.id();
            match (*target, self.arrays.contains_key(&on)) {
                (Target::Task(..), true) => {}
                (_, true) => *target = Target::Array(on),
                (Target::Job(_), false) if self.jobs.contains_key(&on) => {}
                _ => return Err(Refusal::BadDependency { on, circular: false }),
            }
            if waiter.is_some_and(|waiter| self.waits_for(*target, waiter)) {
                return Err(Refusal::BadDependency { on, circular: true });
            }
        }
        Ok(Some(dependency))
    }

    /// Whether `target` is `job`, or waits for it through any chain.
    fn waits_for(&self, target: Target, job: &Job) -> bool {
        let tasks = if let Target::Task(_, task) = target { Some(IndexSet::one(task)) } else { None };
        let name = JobRef { id: target.id(), tasks, component: None };
        let mut unvisited = self.members(name.id);
        unvisited.retain(|id| self.jobs[id].is_named_by(&name));
        let mut seen = BTreeSet::new();
        while let Some(id) = unvisited.pop() {
            if seen.insert(id) {
                unvisited.extend(awaited(&self.jobs[&id]).flat_map(|target| self.members(target)));
            }
        }
        seen.contains(&job.id)
    }

    pub(crate) fn dependents_of(&self, job: &Job) -> Vec<JobId> {
        let waiting = |target| self.dependents.range((target, JobId(0))..=(target, JobId(u32::MAX)));
        [job.id, job.family()].into_iter().flat_map(waiting).map(|&(_, waiter)| waiter).collect()
    }

    /// Call when a job has started or ended.
    pub(crate) fn wake_dependents(&mut self, job: &Job) {
        self.to_review.extend(self.dependents_of(job));
        if let Some(array) = self.arrays.get(&job.family())
            && job.request.array.as_ref().is_some_and(|array| array.throttle.is_some())
        {
            self.to_review.extend(&array.pending);
        }
        self.wake_next_namesake(job);
    }

    /// Only the oldest job of a name can have been waiting to be the only one.
    pub(crate) fn wake_next_namesake(&mut self, job: &Job) {
        if self.owners.get(job.owner.uid).is_none_or(|owned| owned.singletons == 0) {
            return;
        }
        let Some(oldest) =
            self.namesakes(job).next().map(|oldest| oldest.family()).filter(|&oldest| oldest > job.family())
        else {
            return;
        };
        let next = Vec::from_iter(self.namesakes(job).take_while(|next| next.family() == oldest).map(|next| next.id));
        self.to_review.extend(next);
    }

    /// Drops the conditions that now hold, and marks those that never will.
    pub(crate) fn review_dependency(&mut self, id: JobId) {
        self.split_by_counterparts(id);
        let Some(job) = self.jobs.get(&id).cloned() else { return };
        let Some(mut dependency) = job.dependency.clone() else { return };
        let was_hopeless = dependency.verdict() == Verdict::Hopeless;
        for condition in dependency.conditions.iter_mut().filter(|condition| condition.verdict == Verdict::Open) {
            condition.verdict = self.judge(&job, condition.on);
        }
        let verdict = dependency.verdict();
        dependency.conditions.retain(|condition| condition.verdict != Verdict::Met);
        let left = (verdict != Verdict::Met).then_some(dependency);
        if left != job.dependency {
            self.record(id, Event::DependencyChanged(left));
        }
        if verdict == Verdict::Hopeless {
            if !was_hopeless {
                self.mail(id, Occasion::HopelessDependency);
            }
            if job.request.cancel_if_hopeless {
                self.stop(id, Stop::HopelessDependency);
            }
        }
    }

    /// Tasks whose counterparts have succeeded, or failed, part from those whose counterparts have yet to end.
    fn split_by_counterparts(&mut self, id: JobId) {
        let conditions = self.jobs.get(&id).and_then(|job| job.dependency.clone()).unwrap_or_default().conditions;
        for condition in conditions {
            let Awaited::Job(Milestone::CounterpartSucceeded, Target::Array(other)) = condition.on else { continue };
            let (Some(own), Some(other)) = (&self.jobs[&id].array, self.arrays.get(&other)) else { continue };
            let ended = own.tasks.minus(&other.live);
            for tasks in [ended.minus(&other.failed), ended.intersection(&other.failed)] {
                if !tasks.is_empty() {
                    // Without a fresh id they stay together, and wait for all their counterparts.
                    let _ = self.split_off(id, &tasks);
                }
            }
        }
    }

    fn judge(&self, job: &Job, on: Awaited) -> Verdict {
        let Awaited::Job(milestone, target) = on else {
            let oldest = self.namesakes(job).next();
            return if oldest.is_some_and(|oldest| oldest.family() < job.family()) {
                Verdict::Open
            } else {
                Verdict::Met
            };
        };
        let Progress { started, ended, failed } = self.progress(job, milestone, target);
        let (met, hopeless) = match milestone {
            Milestone::Started { minutes_ago } => {
                (started.is_some_and(|at| delayed(at, minutes_ago) <= self.now), false)
            }
            Milestone::Ended => (ended, false),
            Milestone::Succeeded | Milestone::CounterpartSucceeded => (ended && !failed, ended && failed),
            Milestone::Failed => (ended && failed, ended && !failed),
        };
        match (met, hopeless) {
            (true, _) => Verdict::Met,
            (_, true) => Verdict::Hopeless,
            _ => Verdict::Open,
        }
    }

    fn progress(&self, waiter: &Job, milestone: Milestone, target: Target) -> Progress {
        let Some(array) = self.arrays.get(&target.id()).filter(|_| !matches!(target, Target::Job(_))) else {
            // A job leaves memory only after its end has been judged, so what is left to wait for is a delay.
            return self.jobs.get(&target.id()).map_or(
                Progress { started: Some(Timestamp(0)), ended: true, failed: false },
                |job| {
                    let ended = job.has_ended();
                    Progress {
                        started: job.started().or(job.ended),
                        ended,
                        failed: ended && job.state() != State::Completed,
                    }
                },
            );
        };
        let tasks = match (target, &waiter.array) {
            (Target::Task(_, task), _) => IndexSet::one(task),
            (_, Some(own)) if milestone == Milestone::CounterpartSucceeded => own.tasks.clone(),
            _ => IndexSet::below(u32::MAX),
        };
        let touches = |other: &IndexSet| !other.intersection(&tasks).is_empty();
        let is_waiting =
            array.pending.iter().filter_map(|id| self.jobs.get(id)?.array.as_ref()).any(|place| touches(&place.tasks));
        Progress {
            started: (!is_waiting).then(|| array.last_start.unwrap_or_default()),
            ended: !touches(&array.live),
            failed: touches(&array.failed),
        }
    }

    /// When the first of a job's delayed conditions comes to hold.
    pub(crate) fn dependency_alarm(&self, job: &Job) -> Option<Timestamp> {
        let due = |condition: &Condition| match condition.on {
            Awaited::Job(milestone @ Milestone::Started { minutes_ago }, target) => {
                self.progress(job, milestone, target).started.map(|at| delayed(at, minutes_ago))
            }
            _ => None,
        };
        job.dependency.as_ref()?.conditions.iter().filter_map(due).filter(|&due| due > self.now).min()
    }
}

fn delayed(at: Timestamp, minutes: u32) -> Timestamp {
    at.plus_seconds(i64::from(minutes) * 60)
}
