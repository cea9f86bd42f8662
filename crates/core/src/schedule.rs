//! One pass over the queue, in order of rank, starting every job that fits without delaying one ahead of it.

use std::sync::Arc;

use muster_model::*;

use crate::Cluster;
use crate::amount::Free;
use crate::backfill::Plan;
use crate::licences::{Seats, seats_wanted};
use crate::limits::is_own_limit;
use crate::nodes::{Group, NodeIndex};
use crate::placement::{Claim, Fitting};
use crate::queue::{Line, Turn, Want, Wants};
use crate::tallies::Demand;
use crate::vacancies::Vacancies;

/// A pass ends after this many lines that found no room, so that its cost has a bound.
const MAX_STUCK_LINES: usize = 1000;
/// Beyond this many, the reason why a line waits is not worked out afresh in each pass, but only with its rank.
const EXPLAINED_LINES: usize = 100;

/// Where a job, or one component of it, would run.
pub(crate) struct Placed {
    pub terms: Terms,
    pub claims: Vec<Claim>,
}

/// What a node offers, of all that it has free, to a job with a given time limit.
pub(crate) type Offer<'a> = &'a dyn Fn(NodeIndex, TimeLimit, Free) -> Free;

pub(crate) fn all_of_it(_: NodeIndex, _: TimeLimit, free: Free) -> Free {
    free
}

impl Cluster {
    pub(crate) fn schedule(&mut self, work_left: &mut usize) {
        let mut plan = Plan::after(std::mem::take(&mut self.promises), self.now);
        self.may_schedule = false;
        let is_whole = self.pass(&mut plan, work_left);
        self.may_schedule |= !is_whole;
        self.promises = plan.into_promises();
    }

    /// Returns false if it must begin again.
    fn pass(&mut self, plan: &mut Plan, work_left: &mut usize) -> bool {
        let (mut cursor, mut stuck) = (None, 0);
        while stuck < MAX_STUCK_LINES {
            // What this pass has done can put a line ahead of those that it has been through.
            if self.rank_lines().is_some_and(|best| Some(best) <= cursor) || *work_left == 0 {
                return false;
            }
            let must_visit = |&(_, line, was_visited): &(_, &Line, bool)| {
                let waits = (EXPLAINED_LINES..MAX_STUCK_LINES).contains(&stuck)
                    && was_visited
                    && self.can_only_wait(plan, line);
                stuck += usize::from(waits);
                !waits
            };
            let Some((rank, ..)) = self.queue.behind(cursor).find(must_visit).filter(|_| stuck < MAX_STUCK_LINES)
            else {
                break;
            };
            let (line, first) = (self.queue.visit(rank), rank.turn.job);
            cursor = Some(rank);
            if let Some(breach) = self.least_breach(&line, first) {
                self.queue.put_to_sleep(rank, is_own_limit(&breach));
                self.set_blocked(first, Some(Blocked::Limit(breach)));
            } else {
                match self.find_room(plan, &line, rank.turn) {
                    Ok(placed) => {
                        *work_left = work_left.saturating_sub(placed.iter().map(|own| 1 + own.claims.len()).sum());
                        plan.take(self.now, &line.wants, &placed);
                        // A start makes no room, so all that another pass could change is why the lines ahead wait.
                        let may_schedule = self.may_schedule || (1..EXPLAINED_LINES).contains(&stuck);
                        self.start(first, placed);
                        self.may_schedule = may_schedule;
                    }
                    Err(blocked) => {
                        stuck += usize::from(!matches!(blocked, Some(Blocked::Limit(_))));
                        self.set_blocked(first, blocked);
                    }
                }
            }
            self.review_waiting_jobs(work_left);
        }
        true
    }

    fn can_only_wait(&self, plan: &mut Plan, line: &Line) -> bool {
        plan.protects_one_like(&line.wants[0]) && !self.may_preempt(line) && self.place_now(plan, &line.wants).is_none()
    }

    /// Regardless of promises.
    fn place_now(&self, plan: &mut Plan, wants: &Wants) -> Option<Vec<Placed>> {
        plan.unless_hopeless(wants, || self.place(wants, Some(self.now), &self.nodes.vacancies, &all_of_it))
    }

    /// A limit that the line's first job would go over wherever it was placed.
    fn least_breach(&self, line: &Line, first: JobId) -> Option<Box<Breach>> {
        let add = |demand: Demand, job: &Arc<Job>| demand.with_request(&job.request.shape, &job.terms);
        let least = || self.starting_together(first).iter().fold(Demand::default(), add);
        self.breach(&line.payer, least).map(|(breach, _)| breach)
    }

    fn set_blocked(&mut self, id: JobId, blocked: Option<Blocked>) {
        let old = &self.jobs[&id].blocked;
        if *old != blocked {
            self.to_review.extend([old, &blocked].contains(&&Some(Blocked::Preempting)).then_some(id));
            self.record(id, Event::Blocked(blocked));
        }
    }

    /// The error is None if all that is in the way is a job further up the queue.
    fn find_room(&mut self, plan: &mut Plan, line: &Arc<Line>, first: Turn) -> Result<Vec<Placed>, Option<Blocked>> {
        let seats = seats_wanted(&line.wants);
        if let Some(placed) =
            self.has_seats(&seats, &self.used_seats).then(|| self.place_around(plan, &line.wants)).flatten()
        {
            return self.within_limits(line, placed).map_err(Some);
        }
        if self.make_room(plan, line, first.job) {
            return Err(Some(Blocked::Preempting));
        }
        let is_first = !plan.protects_one_like(&line.wants[0]);
        if let Some(blocked) = self.lasting_obstacle(&line.wants, &seats, is_first) {
            return Err(Some(blocked));
        }
        if is_first {
            plan.protect(first, line.clone());
        }
        Err(if self.has_seats(&seats, &self.used_seats) {
            is_first.then_some(Blocked::Resources)
        } else {
            Some(Blocked::Licences)
        })
    }

    /// Whole nodes and whole cores can come to more than the job asked for.
    pub(crate) fn within_limits(&self, line: &Line, placed: Vec<Placed>) -> Result<Vec<Placed>, Blocked> {
        let add = |demand: Demand, (want, placed): (&Want, &Placed)| {
            // Which CPUs they are counts for nothing here.
            let share = |&Claim { node, amount }: &Claim| {
                self.nodes.all[node].share_of(IndexSet::below(amount.cpus), amount, &want.shape)
            };
            let demand = demand.on_nodes(placed.claims.iter().map(|claim| claim.node));
            demand.with_shares(&want.shape, &placed.terms, &Vec::from_iter(placed.claims.iter().map(share)))
        };
        match self.breach(&line.payer, || line.wants.iter().zip(&placed).fold(Demand::default(), add)) {
            Some((breach, _)) => Err(Blocked::Limit(breach)),
            None => Ok(placed),
        }
    }

    pub(crate) fn shares(&self, shape: &Shape, claims: &[Claim]) -> Vec<Share> {
        claims.iter().map(|claim| self.nodes.all[claim.node].share(claim.amount, shape)).collect()
    }

    fn place_around(&self, plan: &mut Plan, wants: &Wants) -> Option<Vec<Placed>> {
        let placed = self.place_now(plan, wants)?;
        if plan.is_empty() {
            return Some(placed);
        }
        plan.make_promises(self);
        plan.place(self, wants, &self.nodes.vacancies)
    }

    /// What would keep the job from starting even if no other were running. The nodes are looked into only for a job
    /// that `is_first`, or where there are reservations.
    fn lasting_obstacle(&self, wants: &[Want], seats: &Seats, is_first: bool) -> Option<Blocked> {
        if let Some(want) = wants.iter().find(|want| self.open_partitions(want).next().is_none()) {
            let first = want.partitions.first().and_then(|name| self.nodes.partition(name));
            return Some(match first.map(|first| first.view.state) {
                Some(PartitionState::Down) => Blocked::PartitionDown,
                Some(PartitionState::Inactive) | None => Blocked::PartitionInactive,
                Some(PartitionState::Up | PartitionState::Drain) => Blocked::PartitionLimit,
            });
        }
        if !self.has_seats(seats, &Seats::new()) {
            return Some(Blocked::Licences);
        }
        let in_service =
            |node: NodeIndex, _, whole| if self.nodes.all[node].takes_jobs() { whole } else { Free::default() };
        let when_empty = |at| self.place(wants, at, &self.nodes.capacities, &in_service);
        let is_behind = !is_first && self.reservations.is_empty() && wants[0].reservation.is_none();
        if is_behind || when_empty(Some(self.now)).is_some() {
            return None;
        }
        let but_for_reservations = when_empty(None);
        self.reservation_in_the_way(wants, but_for_reservations.as_deref()).or(Some(Blocked::NodesUnavailable))
    }

    pub(crate) fn open_partitions(&self, want: &Want) -> impl Iterator<Item = &Group> {
        want.partitions.iter().filter_map(|name| self.nodes.partition(name)).filter(|partition| {
            matches!(partition.view.state, PartitionState::Up | PartitionState::Drain)
                && want.time_limit.is_none_or(|limit| limit <= partition.view.max_time)
        })
    }

    pub(crate) fn could_ever_place(&self, wants: &[Want]) -> bool {
        self.place(wants, None, &self.nodes.capacities, &all_of_it).is_some()
    }

    /// Places all the components or none, for a start `at` some time; or at none, which meets no reservation.
    pub(crate) fn place(
        &self,
        wants: &[Want],
        at: Option<Timestamp>,
        vacancies: &Vacancies,
        offer: Offer,
    ) -> Option<Vec<Placed>> {
        let mut placed: Vec<Placed> = Vec::new();
        for want in wants {
            let next = self.open_partitions(want).find_map(|partition| {
                let mut terms = partition.terms(&want.shape, want.time_limit);
                let access = self.access(want.reservation.as_deref(), at, &mut terms.time_limit)?;
                let left = |node: NodeIndex| {
                    let lasts = at.is_none_or(|at| self.nodes.all[node].lasts_until(terms.time_limit.after(at)));
                    let offered = if lasts && access.admits(node) {
                        offer(node, terms.time_limit, vacancies.of(node))
                    } else {
                        Free::default()
                    };
                    let taken = placed.iter().flat_map(|earlier| &earlier.claims).filter(|claim| claim.node == node);
                    taken.fold(offered, |free, claim| free.minus(claim.amount))
                };
                let claims = Fitting::new(&self.nodes, partition, &want.shape, &terms).place(vacancies, &left)?;
                Some(Placed { terms, claims })
            })?;
            placed.push(next);
        }
        Some(placed)
    }
}
