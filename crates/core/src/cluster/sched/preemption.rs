//! Ends or suspends running jobs to make room for one that outranks them, by its quality of service or its partition.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::repeat_n;

use muster_model::{Event, Job, JobId, JobState, PendingReason, Preemption, SignalTarget, StopReason};

use super::backfill::BackfillPlan;
use super::start_time::{BackfillReservation, Projection};
use crate::cluster::nodes::licences::licences_wanted;
use crate::cluster::{Cluster, WORK_PER_ROUND};
use crate::index::queue::JobClass;
use crate::index::usage::ResourceUse;
use crate::nodes::node::NodeIndex;
use crate::nodes::resources::NodeResources;
use crate::placement::Placement;

const SIGTERM: i32 = 15;
/// For one job, other nodes are tried so many times in order to spare a victim.
const MAX_VICTIM_RETRIES: usize = 64;

/// The jobs that could be preempted, in the order in which they are to go.
type Candidates<'a> = Box<dyn Iterator<Item = &'a Job> + 'a>;

/// Finds room for one class's jobs, one after another.
struct VictimSearch<'a> {
    cluster: &'a Cluster,
    plan: &'a BackfillPlan,
    class: &'a JobClass,
    job: &'a Job,
    soon: Projection,
    candidates: Candidates<'a>,
    /// Candidates that an earlier job could do without. They go before the rest, from the end.
    spared: Vec<&'a Job>,
    /// What the jobs that have been found room will count for.
    reserved: ResourceUse,
}

impl Cluster {
    /// What would become of `victim`, if `job` may preempt it.
    fn fate(&self, job: &Job, victim: &Job) -> Option<Preemption> {
        let ours = self.qos_of(&job.request)?;
        let theirs = self.qos_of(&victim.request)?;
        let partition = &self.nodes.partition(&victim.limits.partition)?.view;
        let tier = self
            .partitions_of(&job.request)
            .map(|partition| partition.view.tier)
            .min()?;
        // Two jobs that each outranked the other in one way would take turns for ever.
        match partition.preempt_mode().filter(|_| tier > partition.tier) {
            None if ours.preempts.contains(victim.request.qos())
                && (partition.tier <= tier || !self.has_preemptible_partition(job)) =>
            {
                Some(theirs.preemption.unwrap_or(self.config.preempted_jobs))
            }
            by_partition => by_partition,
        }
    }

    fn has_preemptible_partition(&self, job: &Job) -> bool {
        self.partitions_of(&job.request)
            .any(|partition| partition.view.preemption.is_some())
    }

    pub(crate) fn may_preempt(&self, class: &JobClass) -> bool {
        let partitions = || self.nodes.partitions.iter().map(|partition| &partition.view);
        let outranks = |tier| {
            partitions()
                .any(|partition| partition.tier > tier && class.requests[0].partitions.contains(&partition.name))
        };
        self.account_tree
            .qos
            .get(&*class.association_key.qos)
            .is_some_and(|qos| !qos.preempts.is_empty())
            || partitions().any(|other| other.preemption.is_some() && outranks(other.tier))
    }

    pub(crate) fn has_preemption(&self) -> bool {
        self.account_tree.qos.values().any(|qos| !qos.preempts.is_empty())
            || self
                .nodes
                .partitions
                .iter()
                .any(|partition| partition.view.preemption.is_some())
    }

    /// Makes room for as many of the class's jobs as it can, so that they all wait out one grace period together.
    /// Returns whether room is being made for the first, by this pass or an earlier one.
    pub(crate) fn make_room(&mut self, plan: &mut BackfillPlan, class: &JobClass, first: JobId) -> bool {
        if !self.may_preempt(class) {
            return false;
        }
        plan.reserve_ahead(self);
        let job = self.jobs[&first].clone();
        let ending = Vec::from_iter(self.running.leaving.iter().map(|id| &*self.jobs[id]));
        let is_under_way = ending.iter().any(|other| {
            matches!(other.stopped(), Some(StopReason::Preempted { .. })) || other.preemption_notice().is_some()
        });
        let soon = plan.soon.take().unwrap_or_else(|| {
            let mut soon = Projection::from_now(self);
            for other in ending.iter() {
                soon.end(self, other);
            }
            soon
        });
        let candidates = self.victims_in_order(&job);
        let mut search = VictimSearch {
            cluster: self,
            plan,
            class,
            job: &job,
            soon,
            candidates,
            spared: Vec::new(),
            reserved: ResourceUse::default(),
        };

        let mut places = Vec::new();
        let mut stops = Vec::new();
        let waiting = self
            .scheduler
            .queue
            .class_of(first)
            .flat_map(|id| repeat_n(id, self.jobs[&id].count() as usize));
        for by in waiting.take(self.room_under_throttle(&job) as usize) {
            let Some((victims, placed)) = search.next_place() else {
                break;
            };
            places.extend(placed);
            for victim in victims {
                stops.extend(self.fate(&job, victim).map(|fate| (victim.id, fate, by)));
            }
            // These stops call for another pass, which goes on from here.
            if stops.len() >= WORK_PER_ROUND {
                break;
            }
        }
        let soon = search.into_projection();
        let is_preempting = !stops.is_empty()
            || (!places.is_empty() && (is_under_way || job.blocked == Some(PendingReason::Preempting)));
        if is_preempting {
            plan.keep_free(BackfillReservation::of_all_that_is_left(
                self,
                &soon,
                &class.requests,
                &places,
            ));
        }
        plan.soon = Some(soon);
        plan.preempted = stops.len();
        for (victim, fate, by) in stops {
            match fate {
                Preemption::Suspend => self.change_clock(victim, Event::SuspendedFor(first)),
                _ => self.preempt(victim, fate, by),
            }
        }
        is_preempting
    }

    fn preempt(&mut self, id: JobId, fate: Preemption, by: JobId) {
        let victim = self.jobs[&id].clone();
        let requeues = victim.script.is_some() && victim.request.requeue && fate == Preemption::Requeue;
        let why = StopReason::Preempted { by, requeues };
        let grace = self.qos_of(&victim.request).and_then(|qos| qos.grace_seconds);
        let grace = grace.or(self.config.preempt_grace_seconds).unwrap_or(0);
        // A job that is not at work has nothing to save.
        if grace == 0 || victim.state() != JobState::Running {
            return self.stop(id, why);
        }
        let until = self.now.plus_seconds(grace.into());
        self.record(id, Event::PreemptionAnnounced { until, why });
        self.notify(
            id,
            &format!("job {id} is being preempted by job {by}, and has {grace} s to save its work"),
        );
        self.signal(id, SIGTERM, SignalTarget::Steps);
    }

    /// The least important go first, and of those the youngest, which have least to lose. Few are usually needed, so
    /// each is found only when it is asked for.
    fn victims_in_order<'a>(&'a self, job: &Job) -> Candidates<'a> {
        let kinds = self.running.kinds().filter_map(|ids| {
            let mut alike = ids.map(|id| &*self.jobs[&id]).peekable();
            let example = *alike.peek()?;
            let is_suspension = self.fate(job, example)? == Preemption::Suspend;
            let may_go = move |other: &&Job| {
                other.preemptible_from() <= Some(self.now)
                    && (!is_suspension || (other.state() == JobState::Running && !other.limits.shares_cpus))
            };
            Some((self.qos_of(&example.request)?.priority, alike.filter(may_go).peekable()))
        });
        let mut kinds = Vec::from_iter(kinds);
        Box::new(std::iter::from_fn(move || {
            let next_of_each = kinds.iter_mut().filter_map(|(priority, alike)| {
                let next = alike.peek()?;
                Some(((*priority, Reverse((next.started(), next.id))), alike))
            });
            next_of_each.min_by_key(|(order, _)| *order)?.1.next()
        }))
    }
}

impl<'a> VictimSearch<'a> {
    /// Ends candidates in their order until one more job fits, and then spares each that it can do without.
    fn next_place(&mut self) -> Option<(Vec<&'a Job>, Vec<Placement>)> {
        let mut ended = Vec::new();
        let mut placed = loop {
            if let Some(placed) = self.place() {
                break placed;
            }
            // In growing strides, since a wide job is costly to place.
            let next = std::iter::from_fn(|| self.spared.pop().or_else(|| self.candidates.next()));
            let stride = Vec::from_iter(next.take(1 + ended.len() / 4));
            if stride.is_empty() {
                for spared in ended {
                    self.spare(spared);
                }
                return None;
            }
            for victim in stride {
                self.evict(victim);
                ended.push(victim);
            }
        };

        let mut victims = Vec::new();
        let mut needs = needs_by_node(&placed);
        for victim in ended.into_iter().rev() {
            self.spare(victim);
            if self.is_in_the_way(victim, &needs) {
                let Some(elsewhere) = (victims.len() < MAX_VICTIM_RETRIES).then(|| self.place()).flatten() else {
                    self.evict(victim);
                    victims.push(victim);
                    continue;
                };
                needs = needs_by_node(&elsewhere);
                placed = elsewhere;
            }
            self.spared.push(victim);
        }
        self.soon.take(&self.class.requests, &placed);
        self.reserved = self
            .cluster
            .with_placed(std::mem::take(&mut self.reserved), self.class, &placed);
        Some((victims, placed))
    }

    fn into_projection(self) -> Projection {
        self.soon
    }

    fn evict(&mut self, victim: &Job) {
        match self.cluster.fate(self.job, victim) {
            Some(Preemption::Suspend) => self.soon.change_cpus(self.cluster, victim, NodeResources::plus),
            _ => self.soon.end(self.cluster, victim),
        }
    }

    fn spare(&mut self, victim: &Job) {
        match self.cluster.fate(self.job, victim) {
            Some(Preemption::Suspend) => self.soon.change_cpus(self.cluster, victim, NodeResources::minus),
            _ => self.soon.keep(self.cluster, victim),
        }
    }

    fn has_licences(&self) -> bool {
        self.cluster
            .has_licences(&licences_wanted(&self.class.requests), &self.soon.used_licences)
    }

    fn place(&self) -> Option<Vec<Placement>> {
        let Self { cluster, class, .. } = *self;
        let placed = self
            .has_licences()
            .then(|| self.plan.place_soon(cluster, &class.requests, &self.soon))??;
        cluster
            .violation_if_placed(class, &placed, &self.reserved)
            .is_none()
            .then_some(placed)
    }

    /// Of a job that has just been put back.
    fn is_in_the_way(&self, job: &Job, needs: &BTreeMap<NodeIndex, NodeResources>) -> bool {
        let lacks = |node: NodeIndex| {
            needs
                .get(&node)
                .is_some_and(|&need| self.soon.free_index.of(node).min(need) != need)
        };
        !self.has_licences() || self.cluster.nodes.claims_of(job).iter().any(|claim| lacks(claim.node))
    }
}

fn needs_by_node(placed: &[Placement]) -> BTreeMap<NodeIndex, NodeResources> {
    let mut needs = BTreeMap::<_, NodeResources>::new();
    for claim in placed.iter().flat_map(|component| &component.claims) {
        let need = needs.entry(claim.node).or_default();
        *need = need.plus(claim.amount);
    }
    needs
}
