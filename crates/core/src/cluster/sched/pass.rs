//! One pass over the queue, in order of rank, starting every job that fits without delaying one ahead of it.
//!
//! A pass looks at every line in the head of the queue, which ends after [`HEAD_LINES`] that found no room. In the
//! tail behind that it looks only at the lines that are due, and at the next stretch of a [`Sweep`]. So a pass has a
//! bounded cost, and yet every line is come to.

use std::sync::Arc;

use muster_model::*;

use super::backfill::BackfillPlan;
use super::place::all_of_it;
use crate::cluster::Cluster;
use crate::cluster::accounts::limits::is_own_limit;
use crate::cluster::nodes::licences::{LicenceCounts, seats_wanted};
use crate::index::queue::{JobClass, QueueKey, Rank, ResourceRequest, ResourceRequests, WakeCondition};
use crate::index::usage::ResourceUse;
use crate::nodes::node::NodeIndex;
use crate::nodes::resources::NodeResources;
use crate::placement::Placement;

const HEAD_LINES: usize = 1000;
const SWEPT_LINES_PER_PASS: usize = 2000;
/// Beyond this many, the reason why a line waits is not worked out afresh in each pass, but only with its rank.
const EXPLAINED_LINES: usize = 100;

/// A walk through the tail of the queue, over many rounds, which begins when room or rules have changed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sweep {
    /// The last line that it has looked at.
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
        let mut plan = BackfillPlan::after(std::mem::take(&mut self.scheduler.promises), self.now);
        if std::mem::take(&mut self.scheduler.may_schedule) {
            self.scheduler.sweep =
                Some(self.scheduler.sweep.map_or(Sweep::default(), |sweep| Sweep { is_outdated: true, ..sweep }));
        }
        self.scheduler.has_queue_moved = false;
        let is_whole = self.pass(&mut plan, work_left);
        self.scheduler.has_queue_moved |= !is_whole;
        self.scheduler.promises = plan.into_promises();
    }

    /// Returns false if it must begin again.
    fn pass(&mut self, plan: &mut BackfillPlan, work_left: &mut usize) -> bool {
        let mut progress = PassProgress::default();
        loop {
            // What this pass has done can put a line ahead of those that it has been through.
            if self.rank_lines().is_some_and(|best| Some(best) <= progress.reached) || *work_left == 0 {
                return false;
            }
            let next = self.next_in_head(plan, &mut progress).or_else(|| self.next_in_tail(plan, &mut progress));
            let Some(rank) = next else { return true };
            progress.reached = Some(rank);
            let work = self.visit(plan, rank, &mut progress);
            *work_left = work_left.saturating_sub(work);
            self.review_waiting_jobs(work_left);
        }
    }

    fn next_in_head(&self, plan: &mut BackfillPlan, progress: &mut PassProgress) -> Option<Rank> {
        for (rank, line, was_visited) in self.scheduler.queue.behind(progress.reached) {
            if progress.stuck >= HEAD_LINES {
                break;
            }
            if progress.stuck < EXPLAINED_LINES || !was_visited || !self.can_only_wait(plan, line) {
                return Some(rank);
            }
            progress.stuck += 1;
            progress.reached = Some(rank);
        }
        None
    }

    fn next_in_tail(&mut self, plan: &mut BackfillPlan, progress: &mut PassProgress) -> Option<Rank> {
        let due = self.scheduler.queue.next_due(progress.reached);
        let could_start_any = self.nodes.vacancies.has_a_free_cpu() || self.has_preemption();
        let Some(mut sweep) = self.scheduler.sweep.take().filter(|_| could_start_any) else { return due };
        for (rank, line, _) in self.scheduler.queue.behind(sweep.reached.max(progress.reached)) {
            if progress.swept == SWEPT_LINES_PER_PASS || due.is_some_and(|due| due < rank) {
                self.scheduler.sweep = Some(sweep);
                return due;
            }
            progress.swept += 1;
            sweep.reached = Some(rank);
            if Some(rank) == due || !self.can_only_wait(plan, line) {
                self.scheduler.sweep = Some(sweep);
                return Some(rank);
            }
        }
        let has_tail = progress.stuck >= HEAD_LINES;
        self.scheduler.sweep = (sweep.is_outdated && has_tail).then(Sweep::default);
        due
    }

    /// Starts the line's first job, or records why not. Returns the work that no later pass will have to repeat.
    fn visit(&mut self, plan: &mut BackfillPlan, rank: Rank, progress: &mut PassProgress) -> usize {
        let (line, was_visited) = self.scheduler.queue.visit(rank);
        let first = rank.turn.job;
        if let Some((array, _)) = line.throttle.filter(|_| self.room_under_throttle(&self.jobs[&first]) == 0) {
            self.scheduler.queue.put_to_sleep(rank, WakeCondition::Array(array));
            return 1;
        }
        if let Some(breach) = self.least_breach(&line, first) {
            let waker = if is_own_limit(&breach) {
                WakeCondition::User(line.payer.user.clone())
            } else {
                WakeCondition::Anyone
            };
            self.scheduler.queue.put_to_sleep(rank, waker);
            self.set_blocked(first, Some(PendingReason::Limit(breach)));
            return 1;
        }
        let is_in_tail = progress.stuck >= HEAD_LINES;
        match self.find_room(plan, &line, rank.turn) {
            Ok(placed) => {
                let work = placed.iter().map(|component| 1 + component.claims.len()).sum();
                plan.take(self.now, &line.wants, &placed);
                // A start makes no room, so all that another pass could change is why the lines ahead wait.
                let may_schedule = self.scheduler.may_schedule;
                self.start(first, placed);
                self.scheduler.may_schedule = may_schedule;
                self.scheduler.has_queue_moved |= (1..EXPLAINED_LINES).contains(&progress.stuck);
                // The line that is now first in its partition must be found before one behind it takes its room.
                if is_in_tail && was_visited {
                    let sweep = self.scheduler.sweep.get_or_insert(Sweep { reached: Some(rank), is_outdated: false });
                    sweep.reached = sweep.reached.min(Some(rank));
                }
                work
            }
            Err(blocked) => {
                progress.stuck += 1;
                if plan.protects(rank.turn) || blocked == Some(PendingReason::Preempting) {
                    self.scheduler.queue.keep_due(rank);
                }
                self.set_blocked(first, blocked);
                usize::from(is_in_tail && !was_visited) + std::mem::take(&mut plan.preempted)
            }
        }
    }

    fn can_only_wait(&self, plan: &mut BackfillPlan, line: &JobClass) -> bool {
        plan.protects_one_like(&line.wants[0]) && !self.may_preempt(line) && self.place_now(plan, &line.wants).is_none()
    }

    /// Regardless of promises.
    fn place_now(&self, plan: &mut BackfillPlan, wants: &ResourceRequests) -> Option<Vec<Placement>> {
        plan.unless_hopeless(wants, || self.place(wants, Some(self.now), &self.nodes.vacancies, &all_of_it))
    }

    /// A limit that the line's first job would go over wherever it was placed.
    fn least_breach(&self, line: &JobClass, first: JobId) -> Option<Box<LimitViolation>> {
        let add = |demand: ResourceUse, job: &Arc<Job>| demand.with_request(&job.request.shape, &job.terms);
        let least = || self.starting_together(first).iter().fold(ResourceUse::default(), add);
        self.breach(&line.payer, least).map(|(breach, _)| breach)
    }

    fn set_blocked(&mut self, id: JobId, blocked: Option<PendingReason>) {
        let old = &self.jobs[&id].blocked;
        if *old != blocked {
            self.to_review.extend([old, &blocked].contains(&&Some(PendingReason::Preempting)).then_some(id));
            self.record(id, Event::Blocked(blocked));
        }
    }

    /// The error is None if all that is in the way is a job further up the queue.
    fn find_room(
        &mut self,
        plan: &mut BackfillPlan,
        line: &Arc<JobClass>,
        first: QueueKey,
    ) -> Result<Vec<Placement>, Option<PendingReason>> {
        let seats = seats_wanted(&line.wants);
        if let Some(placed) =
            self.has_seats(&seats, &self.licences.used).then(|| self.place_around(plan, &line.wants)).flatten()
        {
            return self.within_limits(line, placed).map_err(Some);
        }
        if self.make_room(plan, line, first.job) {
            return Err(Some(PendingReason::Preempting));
        }
        let is_first = !plan.protects_one_like(&line.wants[0]);
        if let Some(blocked) = self.lasting_obstacle(&line.wants, &seats, is_first) {
            return Err(Some(blocked));
        }
        if is_first {
            plan.protect(first, line.clone());
        }
        Err(if self.has_seats(&seats, &self.licences.used) {
            is_first.then_some(PendingReason::Resources)
        } else {
            Some(PendingReason::Licences)
        })
    }

    /// Whole nodes and whole cores can come to more than the job asked for.
    fn within_limits(&self, line: &JobClass, placed: Vec<Placement>) -> Result<Vec<Placement>, PendingReason> {
        match self.breach(&line.payer, || self.with_placed(ResourceUse::default(), line, &placed)) {
            Some((breach, _)) => Err(PendingReason::Limit(breach)),
            None => Ok(placed),
        }
    }

    fn place_around(&self, plan: &mut BackfillPlan, wants: &ResourceRequests) -> Option<Vec<Placement>> {
        let placed = self.place_now(plan, wants)?;
        if plan.is_empty() {
            return Some(placed);
        }
        plan.make_promises(self);
        plan.place_now(self, wants)
    }

    /// What would keep the job from starting even if no other were running. The nodes are looked into only for a job
    /// that `is_first`, or where there are reservations.
    fn lasting_obstacle(
        &self,
        wants: &[ResourceRequest],
        seats: &LicenceCounts,
        is_first: bool,
    ) -> Option<PendingReason> {
        if let Some(want) = wants.iter().find(|want| self.open_partitions(want).next().is_none()) {
            let first = want.partitions.first().and_then(|name| self.nodes.partition(name));
            return Some(match first.map(|first| first.view.state) {
                Some(PartitionState::Down) => PendingReason::PartitionDown,
                Some(PartitionState::Inactive) | None => PendingReason::PartitionInactive,
                Some(PartitionState::Up | PartitionState::Drain) => PendingReason::PartitionLimit,
            });
        }
        if !self.has_seats(seats, &LicenceCounts::new()) {
            return Some(PendingReason::Licences);
        }
        let in_service = |node: NodeIndex, _, whole| {
            if self.nodes.all[node].takes_jobs() { whole } else { NodeResources::default() }
        };
        let when_empty = |at| self.place(wants, at, &self.nodes.capacities, &in_service);
        let is_behind = !is_first && self.reservations.is_empty() && wants[0].reservation.is_none();
        if is_behind || when_empty(Some(self.now)).is_some() {
            return None;
        }
        let but_for_reservations = when_empty(None);
        self.reservation_in_the_way(wants, but_for_reservations.as_deref()).or(Some(PendingReason::NodesUnavailable))
    }
}
