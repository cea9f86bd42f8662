//! Applies events to jobs, and keeps the indexes true to them: the queue, the nodes' use, arrays, dependents and
//! alarms.

use std::sync::Arc;

use muster_model::{Awaited, Condition, Event, Job, JobId, Step, Timestamp};

use super::Cluster;
use crate::cluster::nodes::licences::count_licences;
use crate::index::dependents::Watch;
use crate::index::{Direction, IndexScope};

impl Cluster {
    /// Takes in a job from the store.
    pub(crate) fn load(&mut self, job: Arc<Job>) {
        self.jobs.load(job.clone());
        self.index_new(&job);
    }

    fn index_new(&mut self, job: &Job) {
        if let Some(place) = &job.array {
            self.arrays.entry(place.id).or_default().members.insert(job.id);
        }
        self.owners.of(job).by_key.insert(job.key, job.family());
        self.index(job, IndexScope::Life);
    }

    /// Leaves an ended job to the store.
    pub(crate) fn forget(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get(&id).cloned() {
            self.keep_past_if_awaited(&job);
            self.remove(&job);
        }
    }

    /// The job has ended, or is in no other index.
    pub(crate) fn remove(&mut self, job: &Job) {
        self.jobs.unload(job.id);
        self.alarms.set(job.id, None);
        if let Some(array) = self.arrays.get_mut(&job.family()) {
            array.forget(job);
            if !array.members.is_empty() {
                return;
            }
            self.arrays.remove(&job.family());
        }
        self.owners.of(job).by_key.remove(&job.key);
    }

    /// A waiting job gets its place in the queue when it is reviewed.
    pub(crate) fn index(&mut self, job: &Job, depth: IndexScope) {
        if let Some(array) = job.array.as_ref().and_then(|place| self.arrays.get_mut(&place.id)) {
            array.add(job, depth);
        }
        self.count(job, depth, Direction::Add);
        self.alarms.set(job.id, self.alarm_for(job));
        if job.is_pending() {
            self.dependents.add(job);
            self.to_review.insert(job.id);
        } else if job.run.is_some() && !job.has_ended() {
            self.endings
                .insert((expected_end(job), job.id), self.nodes.claims_of(job));
            self.running.count(job, Direction::Add);
            if job.is_running() && !job.cpu_tenure().is_held() {
                self.lenders.insert(job.id);
            }
        }
    }

    pub(crate) fn unindex(&mut self, job: &Job, depth: IndexScope) {
        if let Some(array) = job.array.as_ref().and_then(|place| self.arrays.get_mut(&place.id)) {
            array.remove(job, depth);
        }
        self.count(job, depth, Direction::Remove);
        if job.is_pending() {
            self.dependents.remove(job.id, Watch::all_of(job));
            self.scheduler
                .dequeue(job.component.map_or(job.id, |component| component.leader));
        } else {
            self.endings.remove(&(expected_end(job), job.id));
            self.running.count(job, Direction::Remove);
            self.lenders.remove(&job.id);
        }
        self.scheduler.request_pass();
    }

    fn count(&mut self, job: &Job, depth: IndexScope, direction: Direction) {
        if job.has_ended() {
            return;
        }
        if conditions(job).any(|condition| condition.on == Awaited::Singleton) {
            let singletons = &mut self.owners.of(job).singletons;
            *singletons = direction.apply(*singletons, 1);
        }
        self.count_use(job, depth, direction);
        if depth >= IndexScope::Holdings && job.run.is_some() {
            count_licences(&mut self.licences.used, &job.request.shape, direction);
            match direction {
                Direction::Add => self.nodes.occupy(job),
                Direction::Remove => {
                    self.nodes.vacate(job);
                    self.scheduler.note_release(job);
                }
            }
        }
        if depth >= IndexScope::Tasks {
            self.owners.count_live(job, direction);
        }
    }

    /// Call when the amounts of a node may have changed their order.
    pub(crate) fn claim_afresh(&mut self) {
        let claimed = self
            .endings
            .keys()
            .map(|&(end, id)| ((end, id), self.nodes.claims_of(&self.jobs[&id])));
        self.endings = claimed.collect();
    }

    pub(crate) fn create(&mut self, job: Job) {
        self.last_job = self.last_job.max(job.id);
        let job = self.jobs.create(job, self.now);
        self.index_new(&job);
    }

    /// Changes a job. Returns the step that the event ended.
    pub(crate) fn record(&mut self, id: JobId, event: Event) -> Option<Step> {
        let before = self.jobs.get(&id)?;
        let Some(depth) = IndexScope::of(&event) else {
            return self.jobs.apply(id, self.now, event)?.1;
        };
        self.unindex(&before.clone(), depth);
        let (after, ended_step) = self.jobs.apply(id, self.now, event)?;
        let after = after.clone();
        self.index(&after, depth);
        ended_step
    }
}

/// When the job ends if it uses all its time. A job that is already ending counts as gone.
fn expected_end(job: &Job) -> Timestamp {
    if job.is_running() {
        job.expected_end()
    } else {
        Timestamp(0)
    }
}

fn conditions(job: &Job) -> impl Iterator<Item = &Condition> {
    job.dependency
        .iter()
        .filter(|_| job.is_pending())
        .flat_map(|dependency| &dependency.conditions)
}
