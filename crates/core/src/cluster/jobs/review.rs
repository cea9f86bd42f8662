//! Looks again at pending jobs whose circumstances have changed, and queues those that are ready to start.

use std::sync::Arc;

use muster_model::{Job, JobId, PendingReason, StopReason, Timestamp, USUAL_SWITCH_WAIT_SECONDS};

use super::submit::latest_start;
use crate::cluster::nodes::faults::nodes_to_avoid;
use crate::cluster::{Cluster, weight};
use crate::index::arrays::throttle;
use crate::index::queue::{JobClass, QueueKey, ResourceRequest};
use crate::index::usage::AssociationKey;

impl Cluster {
    /// Leaves `work_left` above zero only if every job has been reviewed, so no job starts under outdated rules.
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
        let Some(job) = self.jobs.get(&id).filter(|job| job.is_pending()) else {
            return;
        };
        if latest_start(&job.request, job.limits.time_limit).is_some_and(|latest| latest < self.now) {
            return self.stop(id, StopReason::Deadline);
        }
        if job.dependency.is_some() {
            self.review_dependency(id);
        }
        self.hold_if_stranded(id);
        self.review_accrual(id);
        let job = self.jobs[&id].clone();
        self.alarms.set(id, self.alarm_for(&job));
        self.take_place_in_queue(&job);
    }

    /// A job is in the queue while only resources and limits keep it from starting. A heterogeneous job is there once.
    pub(crate) fn take_place_in_queue(&mut self, job: &Job) {
        let leader = job.component.map_or(job.id, |component| component.leader);
        self.scheduler.dequeue(leader);
        let components = self.starting_together(leader);
        let Some(first) = components.first().filter(|first| first.id == leader) else {
            return;
        };
        if components.iter().all(|job| self.is_ready(job)) {
            let class = JobClass {
                requests: Arc::new(components.iter().map(|job| self.resource_request(job)).collect()),
                association_key: AssociationKey::of(&first.owner, &first.request),
                nice: first.request.nice,
                recovering: first.recovery().map(|_| first.id),
                set_priority: first.request.priority,
                throttle: throttle(first).map(|most| (first.family(), most)),
            };
            self.scheduler.enqueue(QueueKey::of(first), class);
        }
    }

    /// What the job asked for, less the nodes that it must keep off.
    pub(crate) fn resource_request(&self, job: &Job) -> ResourceRequest {
        let mut request = ResourceRequest::of(&job.request);
        request.shape.excluded_nodes.extend(nodes_to_avoid(job).cloned());
        request.shape.excluded_nodes.extend(self.barred_nodes(job));
        request.shape.excluded_nodes.extend(self.nodes_too_old_for(job));
        request.magnets = self.magnets_for(job);
        if self.switch_wait_end(job).is_some_and(|end| self.now < end) {
            request.most_switches = job.request.switches.map(|limit| limit.most);
            // To wait for what no partition has would gain nothing.
            if !self.could_ever_place(std::slice::from_ref(&request)) {
                request.most_switches = None;
            }
        }
        request
    }

    /// When the job ceases to wait for the number of switches that it asks for.
    pub(crate) fn switch_wait_end(&self, job: &Job) -> Option<Timestamp> {
        let longest = self.config.max_switch_wait_seconds.unwrap_or(USUAL_SWITCH_WAIT_SECONDS);
        let wait = job
            .request
            .switches?
            .wait_seconds
            .map_or(longest, |asked| asked.min(longest));
        Some(job.eligible().plus_seconds(wait.into()))
    }

    pub(crate) fn starting_together(&self, leader: JobId) -> Vec<Arc<Job>> {
        match self.jobs.get(&leader) {
            Some(job) => match job.component {
                Some(component) => component
                    .ids()
                    .filter_map(|id| self.jobs.get(&id))
                    .filter(|job| !job.has_ended())
                    .cloned()
                    .collect(),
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
            && self.blocking_reason(job).is_none()
    }

    /// What a job will wait for until someone acts.
    pub fn stuck(&self, job: &Job) -> Option<PendingReason> {
        let approval = || {
            self.awaited_approval(job)
                .map(|(_, free)| PendingReason::Approval(free))
        };
        self.lasting_violation(&job.owner, &job.request)
            .map(PendingReason::Limit)
            .or_else(approval)
    }

    /// What keeps a job out of the queue, other than what its own record shows.
    pub(crate) fn blocking_reason(&self, job: &Job) -> Option<PendingReason> {
        let approval = self
            .awaited_approval(job)
            .map(|(_, free)| PendingReason::Approval(free));
        approval.or_else(|| self.has_lost_qos(job).then_some(PendingReason::QosWithdrawn))
    }
}
