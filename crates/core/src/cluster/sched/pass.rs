//! One scheduling pass: walks the queue in order of rank, and starts every job that fits without delaying one ahead.
//!
//! The pass visits [job classes](crate::index::queue), not jobs. For each class it tries only the first job:
//!
//! 1. If a limit or an array's throttle holds the job back, the class sleeps until a relevant job ends.
//! 2. If the job fits now, around the [backfill reservations](super::backfill), it starts. The class is then ranked
//!    again.
//! 3. Otherwise the job may [preempt](super::preemption) others.
//! 4. Failing that, the first such job in each partition gets a backfill reservation, and the others wait.
//!
//! A pass has a bounded cost. The *head* of the queue ends after [`HEAD_CLASSES`] classes have found no room, and every
//! pass covers it. In the *tail* behind that, a pass covers only the classes that are due (new or protected ones) and
//! the next stretch of a [`Sweep`], which goes on over as many rounds as it needs.
//!
//! Invariants, which the tests check after every round:
//!
//! - No job starts if that would delay the first waiting job of one of its partitions.
//! - Once no work is left over, every job that fits now and delays no one has started.

use std::sync::Arc;

use muster_model::{Event, JobId, PartitionState, PendingReason};

use super::backfill::BackfillPlan;
use super::place::offer_everything;
use super::start_time::BackfillReservation;
use crate::cluster::Cluster;
use crate::cluster::nodes::licences::{LicenceCounts, licences_wanted};
use crate::index::queue::{JobClass, QueueKey, Rank, ResourceRequest, ResourceRequests, WakeCondition};
use crate::nodes::node::NodeIndex;
use crate::nodes::resources::NodeResources;
use crate::placement::Placement;

const HEAD_CLASSES: usize = 1000;
const SWEPT_CLASSES_PER_PASS: usize = 2000;
/// Beyond this many waiting classes, the reason why a class waits is not worked out afresh in each pass, but only with
/// its rank.
const EXPLAINED_CLASSES: usize = 100;

/// A walk through the tail of the queue, over many rounds, which begins when room or rules have changed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sweep {
    /// The last class that it has looked at.
    reached: Option<Rank>,
    /// Something has changed since it began, so another is to follow.
    is_outdated: bool,
}

/// How far a pass has come.
#[derive(Default)]
struct PassProgress {
    reached: Option<Rank>,
    stuck: usize,
    swept: usize,
}

impl Cluster {
    pub(crate) fn schedule(&mut self, work_left: &mut usize) {
        let mut plan = BackfillPlan::after(std::mem::take(&mut self.scheduler.backfill_reservations), self.now);
        if std::mem::take(&mut self.scheduler.may_schedule) {
            self.scheduler.sweep = Some(self.scheduler.sweep.map_or(Sweep::default(), |sweep| Sweep {
                is_outdated: true,
                ..sweep
            }));
        }
        self.scheduler.has_queue_moved = false;
        let is_whole = self.pass(&mut plan, work_left);
        self.scheduler.has_queue_moved |= !is_whole;
        self.scheduler.backfill_reservations = plan.into_reservations();
    }

    /// Returns false if the pass must begin again.
    fn pass(&mut self, plan: &mut BackfillPlan, work_left: &mut usize) -> bool {
        let mut progress = PassProgress::default();
        loop {
            // What this pass has done can put a class ahead of those that it has been through.
            if self.rank_classes().is_some_and(|best| Some(best) <= progress.reached) || *work_left == 0 {
                return false;
            }
            let next = self
                .next_in_head(plan, &mut progress)
                .or_else(|| self.next_in_tail(plan, &mut progress));
            let Some(rank) = next else { return true };
            progress.reached = Some(rank);
            let work = self.visit(plan, rank, &mut progress);
            *work_left = work_left.saturating_sub(work);
            self.review_waiting_jobs(work_left);
        }
    }

    fn next_in_head(&self, plan: &mut BackfillPlan, progress: &mut PassProgress) -> Option<Rank> {
        for (rank, class, was_visited) in self.scheduler.queue.behind(progress.reached) {
            if progress.stuck >= HEAD_CLASSES {
                break;
            }
            if progress.stuck < EXPLAINED_CLASSES || !was_visited || !self.can_only_wait(plan, class) {
                return Some(rank);
            }
            progress.stuck += 1;
            progress.reached = Some(rank);
        }
        None
    }

    fn next_in_tail(&mut self, plan: &mut BackfillPlan, progress: &mut PassProgress) -> Option<Rank> {
        let due = self.scheduler.queue.next_due(progress.reached);
        let could_start_any = self.nodes.free_index.has_a_free_cpu() || self.has_preemption();
        let Some(mut sweep) = self.scheduler.sweep.take().filter(|_| could_start_any) else {
            return due;
        };
        for (rank, class, _) in self.scheduler.queue.behind(sweep.reached.max(progress.reached)) {
            if progress.swept == SWEPT_CLASSES_PER_PASS || due.is_some_and(|due| due < rank) {
                self.scheduler.sweep = Some(sweep);
                return due;
            }
            progress.swept += 1;
            sweep.reached = Some(rank);
            if Some(rank) == due || !self.can_only_wait(plan, class) {
                self.scheduler.sweep = Some(sweep);
                return Some(rank);
            }
        }
        let has_tail = progress.stuck >= HEAD_CLASSES;
        self.scheduler.sweep = (sweep.is_outdated && has_tail).then(Sweep::default);
        due
    }

    /// Starts the class's first job, or records why not. Returns the work that no later pass will have to repeat.
    fn visit(&mut self, plan: &mut BackfillPlan, rank: Rank, progress: &mut PassProgress) -> usize {
        let (class, was_visited) = self.scheduler.queue.visit(rank);
        let first = rank.key.job;
        if let Some((array, _)) = class
            .throttle
            .filter(|_| self.room_under_throttle(&self.jobs[&first]) == 0)
        {
            self.scheduler.queue.put_to_sleep(rank, WakeCondition::Array(array));
            return 1;
        }
        let class = match self.within_partitions_that_allow(class, first) {
            Ok(class) => class,
            Err(violation) => {
                self.sleep_at_limit(rank, &violation);
                self.set_blocked(first, Some(PendingReason::Limit(violation)));
                return 1;
            }
        };
        let is_in_tail = progress.stuck >= HEAD_CLASSES;
        match self.find_room(plan, &class, rank.key) {
            Ok(placed) => {
                let work = placed.iter().map(|component| 1 + component.claims.len()).sum();
                plan.take(self.now, &class.requests, &placed);
                // A start makes no room, so all that another pass could change is why the classes ahead wait.
                let may_schedule = self.scheduler.may_schedule;
                self.start(first, placed);
                self.scheduler.may_schedule = may_schedule;
                self.scheduler.backfilled += u64::from(progress.stuck > 0);
                self.scheduler.has_queue_moved |= (1..EXPLAINED_CLASSES).contains(&progress.stuck);
                // The class that is now first in its partition must be found before one behind it takes its room.
                if is_in_tail && was_visited {
                    let sweep = self.scheduler.sweep.get_or_insert(Sweep {
                        reached: Some(rank),
                        is_outdated: false,
                    });
                    sweep.reached = sweep.reached.min(Some(rank));
                }
                work
            }
            Err(blocked) => {
                progress.stuck += 1;
                if let Some(kept) = class
                    .recovering
                    .and_then(|id| BackfillReservation::for_recovery(self, &self.jobs[&id]))
                {
                    plan.keep_free(kept);
                }
                if plan.protects(rank.key) || class.recovering.is_some() || blocked == Some(PendingReason::Preempting) {
                    self.scheduler.queue.keep_due(rank);
                }
                self.set_blocked(first, blocked);
                usize::from(is_in_tail && !was_visited) + std::mem::take(&mut plan.preempted)
            }
        }
    }

    fn can_only_wait(&self, plan: &mut BackfillPlan, class: &JobClass) -> bool {
        plan.protects_one_like(&class.requests[0])
            && !self.may_preempt(class)
            && self.place_now(plan, &class.requests).is_none()
    }

    /// Places a job on what is free now, ignoring backfill reservations.
    fn place_now(&self, plan: &mut BackfillPlan, requests: &ResourceRequests) -> Option<Vec<Placement>> {
        plan.unless_hopeless(requests, || {
            self.place(requests, Some(self.now), &self.nodes.free_index, &offer_everything)
        })
    }

    fn set_blocked(&mut self, id: JobId, blocked: Option<PendingReason>) {
        let old = &self.jobs[&id].blocked;
        if *old != blocked {
            if [old, &blocked].contains(&&Some(PendingReason::Preempting)) {
                self.to_review.insert(id);
            }
            self.record(id, Event::Blocked(blocked));
        }
    }

    /// The error is None if all that is in the way is a job further up the queue.
    fn find_room(
        &mut self,
        plan: &mut BackfillPlan,
        class: &Arc<JobClass>,
        first: QueueKey,
    ) -> Result<Vec<Placement>, Option<PendingReason>> {
        let licences = licences_wanted(&class.requests);
        if let Some(placed) = self
            .has_licences(&licences, &self.licences.used)
            .then(|| self.place_around(plan, &class.requests))
            .flatten()
        {
            return self
                .within_limits(plan, class, placed)
                .map_err(|violation| Some(PendingReason::Limit(violation)));
        }
        if self.make_room(plan, class, first.job) {
            return Err(Some(PendingReason::Preempting));
        }
        let is_first = !plan.protects_one_like(&class.requests[0]);
        if let Some(blocked) = self.lasting_obstacle(&class.requests, &licences, is_first) {
            return Err(Some(blocked));
        }
        if is_first {
            plan.protect(first, class.clone());
        }
        Err(if self.has_licences(&licences, &self.licences.used) {
            is_first.then_some(PendingReason::Resources)
        } else {
            Some(PendingReason::Licences)
        })
    }

    pub(super) fn place_around(&self, plan: &mut BackfillPlan, requests: &ResourceRequests) -> Option<Vec<Placement>> {
        let placed = self.place_now(plan, requests)?;
        if plan.is_empty() {
            return Some(placed);
        }
        plan.reserve_ahead(self);
        plan.place_now(self, requests)
    }

    /// What would keep the job from starting even if no other were running. The nodes are looked into only for a job
    /// that `is_first`, or where there are reservations.
    fn lasting_obstacle(
        &self,
        requests: &[ResourceRequest],
        licences: &LicenceCounts,
        is_first: bool,
    ) -> Option<PendingReason> {
        if let Some(request) = requests
            .iter()
            .find(|request| self.open_partitions(request).next().is_none())
        {
            let first = request.partitions.first().and_then(|name| self.nodes.partition(name));
            return Some(match first.map(|first| first.view.state) {
                Some(PartitionState::Down) => PendingReason::PartitionDown,
                Some(PartitionState::Inactive) | None => PendingReason::PartitionInactive,
                Some(PartitionState::Up | PartitionState::Drain) => PendingReason::PartitionLimit,
            });
        }
        let are_reserved = |request: &ResourceRequest| {
            self.open_partitions(request).all(|partition| {
                let limit = partition.limits(&request.shape, request.time_limit).time_limit;
                self.find_access(request, Some(self.now), limit, |access| {
                    Some(access.has_licences_for(&request.shape))
                }) == Some(false)
            })
        };
        if !licences.is_empty()
            && (!self.has_licences(licences, &LicenceCounts::new()) || requests.iter().any(are_reserved))
        {
            return Some(PendingReason::Licences);
        }
        let in_service = |node: NodeIndex, _, whole| {
            if self.nodes.all[node].takes_jobs() {
                whole
            } else {
                NodeResources::default()
            }
        };
        let when_empty = |at| self.place(requests, at, &self.nodes.capacities, &in_service);
        let is_behind = !is_first && self.reservations.is_empty() && requests[0].reservation.is_none();
        if is_behind || when_empty(Some(self.now)).is_some() {
            return None;
        }
        let but_for_reservations = when_empty(None);
        self.reservation_in_the_way(requests, but_for_reservations.as_deref())
            .or_else(|| {
                // A reservation's cores count as taken by its running jobs, even on an empty cluster.
                let own = requests[0].reservation.as_ref().and_then(|name| self.booking(name));
                let awaits_cores =
                    but_for_reservations.is_some() && own.is_some_and(|own| !own.reservation.cores.is_empty());
                (!awaits_cores).then_some(PendingReason::NodesUnavailable)
            })
    }
}
