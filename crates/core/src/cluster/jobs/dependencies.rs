//! Job dependencies: checks them at submission, and judges them again when the jobs that they name start or end.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_model::{
    ArrayRequest, Awaited, Condition, ConditionState, Dependency, DependencyTarget, DependencyType, Event, IndexSet,
    Job, JobId, JobRef, JobState, MailType, PastJob, Refusal, StopReason, Timestamp,
};

use crate::cluster::Cluster;
use crate::index::dependents::{Extent, Watch};

/// How far an awaited job, array or task has come.
struct TargetProgress {
    /// When the last of it started, or ended without starting.
    started: Option<Timestamp>,
    ended: bool,
    /// None if no one knows, which meets no condition on how it ended.
    failed: Option<bool>,
}

impl Cluster {
    /// Takes in what the store knows of jobs that have left memory. It is kept only while some job waits for them.
    pub fn recall_past(&mut self, jobs: Vec<PastJob>) {
        self.past.extend(jobs.into_iter().map(|job| (job.id, job)));
    }

    /// Call before an ended job leaves memory.
    pub(crate) fn keep_past_if_awaited(&mut self, job: &Job) {
        let started = job.started().or(job.ended).unwrap_or(self.now);
        let alone = PastJob {
            id: job.id,
            started,
            failed: job.state() != JobState::Completed,
            array: None,
        };
        if let Some(array) = self.arrays.get(&job.family()).filter(|array| array.members.len() == 1)
            && self.dependents.is_awaited(job.family())
        {
            let tasks = job.request.array.clone().map(|tasks| (tasks, array.failed.clone()));
            let whole = PastJob {
                id: job.family(),
                started: array.last_start.unwrap_or(started),
                array: tasks,
                ..alone
            };
            self.past.insert(whole.id, whole);
        }
        if self.dependents.is_awaited(job.id) && !self.arrays.contains_key(&job.id) {
            self.past.insert(job.id, alone);
        }
    }

    /// The indexes of an array that is in memory, or in the past.
    fn array_request(&self, id: JobId) -> Option<&ArrayRequest> {
        match self.arrays.get(&id) {
            Some(array) => self.jobs[array.members.first()?].request.array.as_ref(),
            None => self.past.get(&id)?.array.as_ref().map(|(tasks, _)| tasks),
        }
    }
    /// Checks that the targets exist, tells arrays from jobs, and refuses a circle through `waiter`.
    pub(crate) fn resolve_dependency(
        &self,
        waiter: Option<&Job>,
        dependency: Option<Dependency>,
    ) -> Result<Option<Dependency>, Refusal> {
        let Some(mut dependency) = dependency else {
            return Ok(None);
        };
        let mut seen = BTreeSet::new();
        for condition in &mut dependency.conditions {
            condition.verdict = ConditionState::Open;
            let Awaited::Job(_, target) = &mut condition.on else {
                continue;
            };
            let on = target.id();
            match (*target, self.array_request(on)) {
                (DependencyTarget::Task(_, task), Some(array)) if array.may_have(task) => {}
                (DependencyTarget::Job(_) | DependencyTarget::Array(_), Some(_)) => {
                    *target = DependencyTarget::Array(on)
                }
                (DependencyTarget::Job(_), None) if self.jobs.contains_key(&on) || self.past.contains_key(&on) => {}
                _ => return Err(Refusal::BadDependency { on, circular: false }),
            }
            if waiter.is_some_and(|waiter| self.waits_for(*target, waiter, &mut seen)) {
                return Err(Refusal::BadDependency { on, circular: true });
            }
        }
        Ok(Some(dependency))
    }

    /// Whether `target` is `job`, or waits for it through any chain. Those in `seen` are known not to.
    fn waits_for(&self, target: DependencyTarget, job: &Job, seen: &mut BTreeSet<(JobId, Option<u32>)>) -> bool {
        let mut unvisited = vec![target];
        while let Some(target) = unvisited.pop() {
            let task = if let DependencyTarget::Task(_, task) = target {
                Some(task)
            } else {
                None
            };
            if !seen.insert((target.id(), task)) {
                continue;
            }
            let name = JobRef {
                id: target.id(),
                tasks: task.map(IndexSet::one),
                component: None,
            };
            if job.is_named_by(&name) {
                return true;
            }
            let waiting = match self.arrays.get(&name.id).filter(|_| task.is_none()) {
                Some(array) => array.pending.iter().copied().collect(),
                None => self.named_by(&name),
            };
            for other in waiting
                .iter()
                .map(|id| &self.jobs[id])
                .filter(|other| other.is_pending())
            {
                unvisited.extend(other.dependency.iter().flat_map(Dependency::targets));
            }
        }
        false
    }

    /// Call when a job has started or ended.
    pub(crate) fn wake_dependents(&mut self, job: &Job) {
        let mut tell = |target, extents| self.to_review.extend(self.dependents.tell(target, extents));
        tell(job.id, Extent::Whole..=Extent::Whole);
        if let Some((place, array)) = job.array.as_ref().zip(self.arrays.get(&job.family())) {
            let has_left_queue = job.is_running() || job.run.is_none();
            if array.live.is_empty() || (array.pending.is_empty() && has_left_queue) {
                tell(place.id, Extent::Whole..=Extent::Whole);
            }
            tell(place.id, Extent::EachTask..=Extent::EachTask);
            if let Some((first, last)) = place.tasks.first().zip(place.tasks.last()) {
                tell(place.id, Extent::Task(first)..=Extent::Task(last));
            }
        }
        self.wake_next_namesake(job);
    }

    /// Only the oldest job of a name can have been waiting to be the only one.
    pub(crate) fn wake_next_namesake(&mut self, job: &Job) {
        if self.owners.get(job.owner.uid).is_none_or(|owned| owned.singletons == 0) {
            return;
        }
        let Some(oldest) = self
            .namesakes(job)
            .next()
            .map(|oldest| oldest.family())
            .filter(|&oldest| oldest > job.family())
        else {
            return;
        };
        let next = Vec::from_iter(
            self.namesakes(job)
                .take_while(|next| next.family() == oldest)
                .map(|next| next.id),
        );
        self.to_review.extend(next);
    }

    /// Drops the conditions that now hold, and marks those that never will.
    pub(crate) fn review_dependency(&mut self, id: JobId) {
        self.split_by_counterparts(id);
        let news = self.dependents.take_news(id);
        let job = &self.jobs[&id];
        let Some(dependency) = &job.dependency else { return };
        let was_hopeless = dependency.verdict() == ConditionState::Hopeless;
        let mut verdicts = Vec::new();
        for (condition, position) in dependency.conditions.iter().zip(0..) {
            let is_timed = matches!(
                condition.on,
                Awaited::Job(DependencyType::Started { minutes_ago: 1.. }, _)
            );
            let may_have_changed =
                Watch::of(job, condition).is_none_or(|watch| is_timed || news.binary_search(&watch).is_ok());
            if condition.verdict == ConditionState::Open && may_have_changed {
                verdicts.push((position, self.judge(job, condition.on)));
            }
        }
        verdicts.retain(|&(_, verdict)| verdict != ConditionState::Open);
        self.record_verdicts(id, verdicts);

        let job = &self.jobs[&id];
        if job
            .dependency
            .as_ref()
            .is_some_and(|left| left.verdict() == ConditionState::Hopeless)
        {
            let is_to_be_cancelled = job.request.cancel_if_hopeless;
            if !was_hopeless {
                self.mail(id, MailType::HopelessDependency);
            }
            if is_to_be_cancelled {
                self.stop(id, StopReason::HopelessDependency);
            }
        }
    }

    /// Records only what has changed, and keeps the indexes true to it.
    fn record_verdicts(&mut self, id: JobId, verdicts: Vec<(u32, ConditionState)>) {
        let job = &self.jobs[&id];
        let Some(Dependency { any, conditions }) = &job.dependency else {
            return;
        };
        let met = verdicts
            .iter()
            .filter(|(_, verdict)| *verdict == ConditionState::Met)
            .count();
        if met == conditions.len() || (*any && met > 0) {
            self.record(id, Event::DependencyChanged(None));
            return;
        }
        if verdicts.is_empty() {
            return;
        }
        let judged = || verdicts.iter().map(|&(position, _)| &conditions[position as usize]);
        let mut unwatched = BTreeSet::from_iter(judged().filter_map(|condition| Watch::of(job, condition)));
        if judged().any(|condition| condition.on == Awaited::Singleton) {
            self.owners.of(job).singletons -= 1;
        }
        self.record(id, Event::ConditionsJudged(verdicts));
        for watch in Watch::all_of(&self.jobs[&id]) {
            unwatched.remove(&watch);
        }
        self.dependents.remove(id, unwatched);
    }

    /// Tasks whose counterparts have succeeded, or failed, part from those whose counterparts have yet to end.
    fn split_by_counterparts(&mut self, id: JobId) {
        let watches = Watch::all_of(&self.jobs[&id]).filter(|Watch(_, extent)| *extent == Extent::EachTask);
        for Watch(other, _) in Vec::from_iter(watches) {
            let (Some(place), Some((live, failed))) = (&self.jobs[&id].array, self.live_and_failed_tasks(other)) else {
                continue;
            };
            let ended = live.map_or(place.tasks.clone(), |live| place.tasks.minus(live));
            for tasks in [ended.minus(failed), ended.intersection(failed)] {
                if !tasks.is_empty() {
                    // Without a fresh id they stay together, and wait for all their counterparts.
                    let _ = self.split_off(id, &tasks);
                }
            }
        }
    }

    fn live_and_failed_tasks(&self, array: JobId) -> Option<(Option<&IndexSet>, &IndexSet)> {
        match self.arrays.get(&array) {
            Some(array) => Some((Some(&array.live), &array.failed)),
            None => self.past.get(&array)?.array.as_ref().map(|(_, failed)| (None, failed)),
        }
    }

    fn judge(&self, job: &Job, on: Awaited) -> ConditionState {
        let Awaited::Job(dependency_type, target) = on else {
            let oldest = self.namesakes(job).next();
            return if oldest.is_some_and(|oldest| oldest.family() < job.family()) {
                ConditionState::Open
            } else {
                ConditionState::Met
            };
        };
        let TargetProgress { started, ended, failed } = self.progress(job, dependency_type, target);
        let (met, hopeless) = match dependency_type {
            DependencyType::Started { minutes_ago } => {
                (started.is_some_and(|at| delayed(at, minutes_ago) <= self.now), false)
            }
            DependencyType::Ended => (ended, false),
            DependencyType::Succeeded | DependencyType::CounterpartSucceeded => (ended && failed == Some(false), ended),
            DependencyType::Failed => (ended && failed == Some(true), ended),
        };
        match (met, hopeless) {
            (true, _) => ConditionState::Met,
            (_, true) => ConditionState::Hopeless,
            _ => ConditionState::Open,
        }
    }

    fn progress(&self, waiter: &Job, dependency_type: DependencyType, target: DependencyTarget) -> TargetProgress {
        let id = target.id();
        let unknown = TargetProgress {
            started: Some(Timestamp(0)),
            ended: true,
            failed: None,
        };
        let tasks = match (target, &waiter.array) {
            (DependencyTarget::Job(_), _) => return self.progress_of_job(id).unwrap_or(unknown),
            (DependencyTarget::Task(_, task), _) => Some(IndexSet::one(task)),
            (_, Some(place)) if dependency_type == DependencyType::CounterpartSucceeded => Some(place.tasks.clone()),
            _ => None,
        };
        let Some((live, failed)) = self.live_and_failed_tasks(id) else {
            return unknown;
        };
        let touches = |other: &IndexSet| {
            tasks
                .as_ref()
                .map_or(!other.is_empty(), |tasks| other.intersects(tasks))
        };
        let started = match (self.arrays.get(&id), target) {
            (None, _) => self.past.get(&id).map(|past| past.started),
            (Some(array), DependencyTarget::Task(..)) => {
                let holder = self
                    .named_by(&JobRef {
                        id,
                        tasks: tasks.clone(),
                        component: None,
                    })
                    .pop();
                holder.map_or(array.last_start.or(unknown.started), |holder| {
                    self.progress_of_job(holder)?.started
                })
            }
            (Some(array), _) => array.pending.is_empty().then(|| array.last_start.unwrap_or_default()),
        };
        TargetProgress {
            started,
            ended: !live.is_some_and(touches),
            failed: Some(touches(failed)),
        }
    }

    fn progress_of_job(&self, id: JobId) -> Option<TargetProgress> {
        let Some(job) = self.jobs.get(&id) else {
            let past = self.past.get(&id)?;
            return Some(TargetProgress {
                started: Some(past.started),
                ended: true,
                failed: Some(past.failed),
            });
        };
        let failed = Some(job.state() != JobState::Completed);
        Some(TargetProgress {
            started: job.started().or(job.ended),
            ended: job.has_ended(),
            failed,
        })
    }

    /// When the first of a job's delayed conditions comes to hold.
    pub(crate) fn dependency_alarm(&self, job: &Job) -> Option<Timestamp> {
        let due = |condition: &Condition| match condition.on {
            Awaited::Job(
                dependency_type @ DependencyType::Started {
                    minutes_ago: minutes_ago @ 1..,
                },
                target,
            ) => self
                .progress(job, dependency_type, target)
                .started
                .map(|at| delayed(at, minutes_ago)),
            _ => None,
        };
        job.dependency
            .as_ref()?
            .conditions
            .iter()
            .filter_map(due)
            .filter(|&due| due > self.now)
            .min()
    }

    /// The live jobs that have this one's owner and name, in order of submission.
    pub(crate) fn namesakes<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Arc<Job>> {
        self.owners
            .likely_namesakes(job)
            .map(|id| &self.jobs[&id])
            .filter(|other| other.request.name == job.request.name)
    }
}

fn delayed(at: Timestamp, minutes: u32) -> Timestamp {
    at.plus_seconds(i64::from(minutes) * 60)
}
