//! Keeps the indexes true to the jobs: the queue, the nodes' use, arrays, dependents and alarms.

use std::sync::Arc;

use muster_model::*;

use crate::Cluster;
use crate::arrays::throttle;
use crate::dependents::Watch;
use crate::faults::nodes_to_avoid;
use crate::licences::count_seats;
use crate::queue::{JobClass, QueueKey, ResourceRequest};
use crate::tallies::AssociationKey;

/// Which indexes an event can change. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IndexScope {
    /// What the job waits for, and when it will end.
    Progress,
    /// What it has of the nodes and licences.
    Holdings,
    /// How many tasks it stands for, and which.
    Tasks,
    /// That it is alive, and under what name and account.
    Life,
}

impl IndexScope {
    pub(crate) fn of(event: &Event) -> Option<Self> {
        use Event::*;
        match event {
            Blocked(_) | Detached | EpilogsStarted(_) | EpilogEnded { .. } => None,
            StepStarted(_) | StepStopping { .. } | StepReported { .. } | StepsNumbered { .. } => None,
            // To index a long list again for each of its conditions would cost the square of its length.
            ConditionsJudged(_) => None,
            HeldFor(_) | Held { .. } | Released { .. } | Approved { .. } | DependencyChanged(_) => Some(Self::Progress),
            Suspended { .. } | Resumed { .. } | ClockStepped { .. } | Ending { .. } => Some(Self::Progress),
            Started { .. } | NodesFreed(_) => Some(Self::Holdings),
            TasksSplitOff(_) => Some(Self::Tasks),
            Created(_) | Adopted(_) | Changed { .. } | Ended { .. } | Requeued { .. } => Some(Self::Life),
        }
    }
}

impl Cluster {
    pub(crate) fn insert(&mut self, job: Arc<Job>) {
        if let Some(place) = &job.array {
            self.arrays.entry(place.id).or_default().members.insert(job.id);
        }
        self.owners.of(&job).by_key.insert(job.key, job.family());
        self.jobs.insert(job.id, job.clone());
        self.index(&job, IndexScope::Life);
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
        self.jobs.remove(&job.id);
        self.set_alarm(job.id, None);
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
        self.count(job, depth, true);
        self.set_alarm(job.id, self.alarm_for(job));
        if job.is_pending() {
            self.dependents.add(job);
            self.to_review.insert(job.id);
        } else if job.run.is_some() && !job.has_ended() {
            self.endings.insert((expected_end(job), job.id), self.nodes.claims_of(job));
        }
    }

    pub(crate) fn unindex(&mut self, job: &Job, depth: IndexScope) {
        if let Some(array) = job.array.as_ref().and_then(|place| self.arrays.get_mut(&place.id)) {
            array.remove(job, depth);
        }
        self.count(job, depth, false);
        if job.is_pending() {
            self.dependents.remove(job.id, Watch::all_of(job));
            self.queue.remove(job.component.map_or(job.id, |component| component.leader));
        } else {
            self.endings.remove(&(expected_end(job), job.id));
        }
        self.may_schedule = true;
    }

    fn count(&mut self, job: &Job, depth: IndexScope, adds: bool) {
        if job.has_ended() {
            return;
        }
        let counts = if adds { u32::saturating_add } else { u32::saturating_sub };
        let amounts = if adds { u64::saturating_add } else { u64::saturating_sub };
        if conditions(job).any(|condition| condition.on == Awaited::Singleton) {
            let singletons = &mut self.owners.of(job).singletons;
            *singletons = counts(*singletons, 1);
        }
        if depth >= IndexScope::Holdings && job.run.is_some() {
            self.tallies.count_holdings(job, &self.nodes, amounts);
            count_seats(&mut self.used_seats, &job.request.shape, counts);
            if adds {
                self.nodes.occupy(job);
            } else {
                self.nodes.vacate(job);
                self.queue.wake(&job.owner.user, job.family());
            }
        }
        if depth >= IndexScope::Tasks {
            self.tallies.count_submissions(job, amounts);
            self.owners.set_live(job, adds);
        }
    }

    pub(crate) fn set_alarm(&mut self, id: JobId, due: Option<Timestamp>) {
        let due = due.filter(|&due| due != Timestamp::NEVER);
        let old = match due {
            Some(due) => self.alarm_of.insert(id, due),
            None => self.alarm_of.remove(&id),
        };
        old.map(|old| self.alarms.remove(&(old, id)));
        self.alarms.extend(due.map(|due| (due, id)));
    }

    /// A job stands in the queue while only resources and limits keep it from starting. A heterogeneous job stands there once.
    pub(crate) fn take_place_in_queue(&mut self, job: &Job) {
        let leader = job.component.map_or(job.id, |component| component.leader);
        self.has_queue_moved |= self.queue.remove(leader);
        let components = self.starting_together(leader);
        let Some(first) = components.first().filter(|first| first.id == leader) else { return };
        if components.iter().all(|job| self.is_ready(job)) {
            let line = JobClass {
                wants: Arc::new(components.iter().map(|job| self.want_of(job)).collect()),
                payer: AssociationKey::of(&first.owner, &first.request),
                nice: first.request.nice,
                throttle: throttle(first).map(|most| (first.family(), most)),
            };
            self.has_queue_moved |= self.queue.insert(QueueKey::of(first), line);
        }
    }

    /// What the job asked for, less the nodes that it must keep off.
    pub(crate) fn want_of(&self, job: &Job) -> ResourceRequest {
        let mut want = ResourceRequest::of(&job.request);
        want.shape.excluded_nodes.extend(nodes_to_avoid(job).cloned().chain(self.barred_nodes(job)));
        want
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
    pub fn stuck(&self, job: &Job) -> Option<PendingReason> {
        let approval = || self.awaited_approval(job).map(|(_, free)| PendingReason::Approval(free));
        self.lasting_breach(&job.owner, &job.request, &job.terms).map(PendingReason::Limit).or_else(approval)
    }

    /// What keeps a job out of the queue, other than what its own record shows.
    pub(crate) fn hindrance(&self, job: &Job) -> Option<PendingReason> {
        let approval = self.awaited_approval(job).map(|(_, free)| PendingReason::Approval(free));
        approval.or_else(|| self.has_lost_qos(job).then_some(PendingReason::QosWithdrawn))
    }
}

/// If it uses all its time. One that is ending is as good as gone.
fn expected_end(job: &Job) -> Timestamp {
    if job.is_running() { job.expires() } else { Timestamp(0) }
}

fn conditions(job: &Job) -> impl Iterator<Item = &Condition> {
    job.dependency.iter().filter(|_| job.is_pending()).flat_map(|dependency| &dependency.conditions)
}
