//! The scheduler: which pending job starts next, and where.
//!
//! | Module | Its job |
//! |---|---|
//! | [`priority`], [`responsive`] | Put the queue in order |
//! | [`pass`] | Goes through the queue, and starts jobs |
//! | [`limited`] | Keeps a class within its limits |
//! | [`place`] | Tries one job in each of its partitions |
//! | [`access`] | Says what reservations leave to it |
//! | [`backfill`] | Keeps later jobs from delaying the first that must wait |
//! | [`start_time`] | Finds when that first job will fit |
//! | [`preemption`] | Ends running jobs to make room for one that outranks them |

pub(crate) mod access;
pub(crate) mod backfill;
pub(crate) mod limited;
pub(crate) mod pass;
pub(crate) mod place;
pub(crate) mod preemption;
pub(crate) mod priority;
pub(crate) mod responsive;
pub(crate) mod start_time;

use std::sync::Arc;

use muster_model::{Job, JobId, Timestamp};

use self::pass::Sweep;
use self::priority::PriorityScales;
use self::start_time::BackfillReservation;
use super::Cluster;
use crate::index::queue::{JobClass, Queue, QueueKey};

/// The scheduler's own state. The rest of the cluster only tells it what has changed.
#[derive(Clone, Default)]
pub(crate) struct Scheduler {
    queue: Queue,
    scales: Arc<PriorityScales>,
    /// Backfill reservations that took so long to make that they serve for more than one pass.
    backfill_reservations: Vec<BackfillReservation>,
    /// Resources or rules have changed, so any pending job may now be able to start.
    may_schedule: bool,
    /// Only the queue has changed, so classes that found no room before would find none now.
    has_queue_moved: bool,
    sweep: Option<Sweep>,
    /// When time alone may have made room under a limit that holds some class back.
    recheck_limits_at: Option<Timestamp>,
    backfilled: u64,
}

impl Scheduler {
    /// Call when any pending job may now be able to start.
    pub(crate) fn request_pass(&mut self) {
        self.may_schedule = true;
    }

    pub(crate) fn enqueue(&mut self, key: QueueKey, class: JobClass) {
        self.has_queue_moved |= self.queue.insert(key, class);
    }

    pub(crate) fn dequeue(&mut self, job: JobId) {
        self.has_queue_moved |= self.queue.remove(job);
    }

    /// Call when a job has given back what it held, which may have kept others at a limit.
    pub(crate) fn note_release(&mut self, job: &Job) {
        self.queue.wake(&job.owner.user, job.family());
    }

    /// The first job in this job's class, if it is in the queue.
    pub(crate) fn head_of_class(&self, job: JobId) -> Option<JobId> {
        self.queue.head_of_class(job)
    }

    /// Call when the clock has been set, since these have dates.
    pub(crate) fn drop_backfill_reservations(&mut self) {
        self.backfill_reservations.clear();
    }

    pub(crate) fn recheck_limits_at(&self) -> Option<Timestamp> {
        self.recheck_limits_at
    }

    pub(crate) fn backfilled(&self) -> u64 {
        self.backfilled
    }

    fn needs_pass(&self) -> bool {
        self.may_schedule || self.has_queue_moved
    }
}

impl Cluster {
    /// Starts what can start, until the round's work is used up.
    pub(crate) fn run_scheduler(&mut self, work_left: &mut usize) {
        self.rank_afresh_if_due();
        self.scheduler.has_queue_moved |= self.scheduler.sweep.is_some();
        while *work_left > 0 && self.scheduler.needs_pass() && self.may_start_jobs() {
            self.resume_jobs_with_cpus();
            self.replace_lost_nodes();
            self.schedule(work_left);
            if !self.scheduler.needs_pass() {
                self.resume_preempted_jobs();
            }
        }
    }

    pub(crate) fn has_scheduling_left(&self) -> bool {
        let scheduler = &self.scheduler;
        let has_pass_to_make = scheduler.needs_pass() || scheduler.sweep.is_some();
        (has_pass_to_make && self.may_start_jobs()) || scheduler.queue.has_stale_ranks()
    }

    fn may_start_jobs(&self) -> bool {
        !self.closing && !self.is_frozen && self.paused_until.is_none() && self.awaits_nodes_until.is_none()
    }
}
