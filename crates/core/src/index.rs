//! Keeps the indexes true to the jobs: the queue, the nodes' use, arrays, dependents and alarms.

use std::sync::Arc;

use muster_model::*;

use crate::Cluster;
use crate::licences::count_seats;
use crate::limits::Payer;
use crate::queue::{Line, Turn, Want};

impl Cluster {
    pub(crate) fn insert(&mut self, job: Job) {
        let id = job.id;
        if let Some(place) = &job.array {
            self.arrays.entry(place.id).or_default().members.insert(id);
        }
        self.by_key.insert((job.owner.uid, job.key), job.family());
        self.jobs.insert(id, Arc::new(job));
        self.index(id);
    }

    /// Leaves an ended job to the store.
    pub(crate) fn forget(&mut self, id: JobId) {
        let Some(job) = self.jobs.remove(&id) else { return };
        if let Some(array) = self.arrays.get_mut(&job.family()) {
            array.members.remove(&id);
            if !array.members.is_empty() {
                return;
            }
            self.arrays.remove(&job.family());
        }
        self.by_key.remove(&(job.owner.uid, job.key));
    }

    pub(crate) fn index(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id).cloned() else { return };
        if let Some(array) = self.arrays.get_mut(&job.family()) {
            array.add(&job);
        }
        if !job.has_ended() {
            self.nodes.occupy(&job);
            self.count_holdings(&job, u32::saturating_add, u64::saturating_add);
            self.by_name.entry(name_key(&job)).or_default().insert((job.family(), id));
        }
        self.dependents.extend(awaited(&job).map(|target| (target, id)));
        self.set_alarm(id, self.alarm_for(&job));
        self.take_place_in_queue(&job);
    }

    pub(crate) fn unindex(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id).cloned() else { return };
        if let Some(array) = self.arrays.get_mut(&job.family()) {
            array.remove(&job);
        }
        if !job.has_ended() {
            self.nodes.vacate(&job);
            self.count_holdings(&job, u32::saturating_sub, u64::saturating_sub);
            let key = name_key(&job);
            if self.by_name.get_mut(&key).is_some_and(|jobs| jobs.remove(&(job.family(), id)) && jobs.is_empty()) {
                self.by_name.remove(&key);
            }
        }
        for target in awaited(&job) {
            self.dependents.remove(&(target, id));
        }
        self.may_schedule = true;
    }

    fn count_holdings(&mut self, job: &Job, counts: fn(u32, u32) -> u32, amounts: fn(u64, u64) -> u64) {
        self.tallies.count(job, amounts);
        let live = self.live_jobs.entry(job.owner.uid).or_default();
        *live = counts(*live, 1);
        if job.run.is_some() {
            count_seats(&mut self.used_seats, &job.request.shape, counts);
        }
    }

    pub(crate) fn set_alarm(&mut self, id: JobId, due: Option<Timestamp>) {
        if let Some(old) = self.alarm_of.remove(&id) {
            self.alarms.remove(&(old, id));
        }
        if let Some(due) = due.filter(|&due| due != Timestamp::NEVER) {
            self.alarm_of.insert(id, due);
            self.alarms.insert((due, id));
        }
    }

    /// A job stands in the queue while only resources and limits keep it from starting. A heterogeneous job stands there once.
    pub(crate) fn take_place_in_queue(&mut self, job: &Job) {
        let leader = job.component.map_or(job.id, |component| component.leader);
        self.queue.remove(leader);
        let components = self.starting_together(leader);
        let Some(first) = components.first().filter(|first| first.id == leader) else { return };
        if components.iter().all(|job| self.is_ready(job)) {
            let wants = components.iter().map(|job| Want::of(&job.request)).collect();
            let line = Line { wants, payer: Payer::of(&first.owner, &first.request), nice: first.request.nice };
            self.queue.insert(Turn::of(first), line);
            self.may_schedule = true;
        }
    }

    pub(crate) fn starting_together(&self, leader: JobId) -> Vec<Arc<Job>> {
        match self.jobs.get(&leader) {
            Some(job) => match job.component {
                Some(own) => {
                    own.ids().filter_map(|id| self.jobs.get(&id)).filter(|job| !job.has_ended()).cloned().collect()
                }
                None => vec![job.clone()],
            },
            None => Vec::new(),
        }
    }

    pub(crate) fn is_ready(&self, job: &Job) -> bool {
        job.is_pending()
            && job.hold.is_none()
            && job.request.begin.is_none_or(|begin| begin <= self.now)
            && job.dependency.is_none()
            && self.hindrance(job).is_none()
    }

    /// What a job will wait for until someone acts.
    pub fn stuck(&self, job: &Job) -> Option<Blocked> {
        let approval = || self.awaited_approval(job).map(|(_, free)| Blocked::Approval(free));
        self.lasting_breach(&job.owner, &job.request, &job.terms).map(Blocked::Limit).or_else(approval)
    }

    /// What keeps a job out of the queue, other than what its own record shows.
    pub(crate) fn hindrance(&self, job: &Job) -> Option<Blocked> {
        let approval = self.awaited_approval(job).map(|(_, free)| Blocked::Approval(free));
        approval
            .or_else(|| self.has_lost_qos(job).then_some(Blocked::QosWithdrawn))
            .or_else(|| self.is_throttled(job).then_some(Blocked::Throttle))
    }
}

pub(crate) fn name_key(job: &Job) -> (u32, String) {
    (job.owner.uid, job.request.name.clone())
}

/// The jobs that a waiting job's dependency still names.
pub(crate) fn awaited(job: &Job) -> impl Iterator<Item = JobId> {
    let conditions = job.dependency.iter().filter(|_| job.is_pending()).flat_map(|dependency| &dependency.conditions);
    conditions.filter_map(|condition| match condition.on {
        Awaited::Job(_, target) => Some(target.id()),
        Awaited::Singleton => None,
    })
}
