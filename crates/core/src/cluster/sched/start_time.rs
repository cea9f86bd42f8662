//! Looks ahead to when a waiting job would fit, if the running jobs use all their time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};

use muster_model::{Job, JobId, Reservation, Timestamp};

use super::place::offer_everything;
use crate::cluster::Cluster;
use crate::cluster::nodes::licences::{LicenceCounts, count_licences, licences_wanted};
use crate::index::Direction;
use crate::index::queue::{QueueKey, ResourceRequest};
use crate::nodes::free_index::FreeIndex;
use crate::nodes::node::NodeIndex;
use crate::nodes::resources::{Claim, Claims, NodeResources};
use crate::placement::Placement;

/// A backfill reservation serves later passes for a millisecond for each so many jobs that were looked at to make it.
/// So making backfill reservations takes a small share of the time on any cluster, and on most each is made afresh.
const JOBS_PER_MS: usize = 100;

/// The cluster as it would be once some jobs had ended.
#[derive(Clone)]
pub(crate) struct Projection {
    pub at: Timestamp,
    pub free_index: FreeIndex,
    pub used_licences: LicenceCounts,
}

impl Projection {
    pub(crate) fn from_now(cluster: &Cluster) -> Self {
        Self {
            at: cluster.now,
            free_index: cluster.nodes.free_index.clone(),
            used_licences: cluster.licences.used.clone(),
        }
    }

    pub(crate) fn end(&mut self, cluster: &Cluster, job: &Job) {
        count_licences(&mut self.used_licences, &job.request.shape, Direction::Remove);
        self.change(cluster, &cluster.nodes.claims_of(job), NodeResources::plus);
    }

    /// Undoes [`end`](Self::end).
    pub(crate) fn keep(&mut self, cluster: &Cluster, job: &Job) {
        count_licences(&mut self.used_licences, &job.request.shape, Direction::Add);
        self.change(cluster, &cluster.nodes.claims_of(job), NodeResources::minus);
    }

    /// Suspends a job, or undoes that.
    pub(crate) fn change_cpus(
        &mut self,
        cluster: &Cluster,
        job: &Job,
        how: fn(NodeResources, NodeResources) -> NodeResources,
    ) {
        let mut claims = cluster.nodes.claims_of(job);
        for claim in &mut claims {
            claim.amount = claim.amount.only_cpus();
        }
        self.change(cluster, &claims, how);
    }

    /// Starts a job.
    pub(crate) fn take(&mut self, requests: &[ResourceRequest], placed: &[Placement]) {
        for request in requests.iter() {
            count_licences(&mut self.used_licences, &request.shape, Direction::Add);
        }
        for &Claim { node, amount } in placed.iter().flat_map(|component| &component.claims) {
            self.free_index.set(node, self.free_index.of(node).minus(amount));
        }
    }

    fn change(&mut self, cluster: &Cluster, claims: &[Claim], how: fn(NodeResources, NodeResources) -> NodeResources) {
        for &Claim { node, amount } in claims.iter().filter(|claim| cluster.nodes.takes_jobs(claim.node)) {
            self.free_index.set(node, how(self.free_index.of(node), amount));
        }
    }
}

/// What will be left, at its start, of the nodes and licences that a waiting job needs.
#[derive(Clone)]
pub(crate) struct BackfillReservation {
    pub start: Timestamp,
    pub nodes: BTreeMap<NodeIndex, NodeResources>,
    pub licences: LicenceCounts,
    /// The job that this is for, and until when later passes may use it.
    pub serves: Option<(QueueKey, Timestamp)>,
}

impl BackfillReservation {
    fn new(cluster: &Cluster, future: &Projection, requests: &[ResourceRequest], placed: &[Placement]) -> Self {
        let mut reservation = Self::of_all_that_is_left(cluster, future, requests, placed);
        for (request, placed) in requests.iter().zip(placed) {
            reservation.take(request, placed);
        }
        reservation
    }

    /// A reservation for jobs that have already been started in `future`.
    pub(crate) fn of_all_that_is_left(
        cluster: &Cluster,
        future: &Projection,
        requests: &[ResourceRequest],
        placed: &[Placement],
    ) -> Self {
        let claims = placed.iter().flat_map(|component| &component.claims);
        let mut licences = licences_wanted(requests);
        for (name, licences) in licences.iter_mut() {
            *licences = cluster.free_licences(name, &future.used_licences);
        }
        let nodes = claims
            .map(|claim| (claim.node, future.free_index.of(claim.node)))
            .collect();
        Self {
            start: future.at,
            nodes,
            licences,
            serves: None,
        }
    }

    /// Keeps what a job had of its healthy nodes, for as long as it may.
    pub(crate) fn for_recovery(cluster: &Cluster, job: &Job) -> Option<Self> {
        let recovery = job.recovery().filter(|recovery| cluster.now < recovery.until)?;
        let spare = |claim: Claim| (claim.node, cluster.nodes.free_index.of(claim.node).minus(claim.amount));
        Some(Self {
            start: cluster.now,
            nodes: cluster.nodes.claims_for(job, &recovery.kept).map(spare).collect(),
            licences: LicenceCounts::new(),
            serves: None,
        })
    }

    /// A waiting job that would fit now is held up by another's backfill reservation, and so cannot start until
    /// something changes. Until then, shorter jobs may have its room.
    pub(crate) fn not_before_a_change(mut self, cluster: &Cluster) -> Self {
        let first_end = cluster.endings.get_min().map(|((end, _), _)| *end);
        if let Some(change) = first_end.into_iter().chain(cluster.reservation_changes()).min() {
            self.start = self.start.max(change);
        }
        self
    }

    /// A job with no time limit outlasts even a backfill reservation that has no date.
    pub(crate) fn overlaps(&self, end: Timestamp) -> bool {
        end > self.start || end == Timestamp::NEVER
    }

    pub(crate) fn take(&mut self, request: &ResourceRequest, placed: &Placement) {
        for claim in &placed.claims {
            self.nodes
                .entry(claim.node)
                .and_modify(|spare| *spare = spare.minus(claim.amount));
        }
        for (name, count) in &request.shape.licences {
            if let Some(spare) = self.licences.get_mut(name) {
                *spare = spare.saturating_sub(*count);
            }
        }
    }
}

/// A future that can be moved to any time, for one waiting job.
struct StartTimeSearch<'a> {
    cluster: &'a Cluster,
    requests: &'a [ResourceRequest],
    licences: LicenceCounts,
    future: Projection,
    /// How many jobs it has ended, or brought back.
    moved: usize,
}

impl StartTimeSearch<'_> {
    fn place_at(&mut self, at: Timestamp) -> Option<Vec<Placement>> {
        let cluster = self.cluster;
        let future = &mut self.future;
        let is_later = at > future.at;
        for (&(_, id), claims) in cluster.endings_between(at.min(future.at), at.max(future.at)) {
            future.change(
                cluster,
                claims,
                if is_later {
                    NodeResources::plus
                } else {
                    NodeResources::minus
                },
            );
            if !self.licences.is_empty() {
                let how = if is_later { Direction::Remove } else { Direction::Add };
                count_licences(&mut future.used_licences, &cluster.jobs[&id].request.shape, how);
            }
            self.moved += 1;
        }
        future.at = at;
        let has_licences = cluster.has_licences(&self.licences, &future.used_licences);
        has_licences.then(|| cluster.place(self.requests, Some(at), &future.free_index, &offer_everything))?
    }
}

impl Cluster {
    /// Between two turning points a job that fits at one time fits at any later one, so this takes ever longer
    /// strides until it does, and then halves the last of them.
    pub(crate) fn look_ahead(&self, first: QueueKey, requests: &[ResourceRequest]) -> Option<BackfillReservation> {
        let future = Projection {
            at: Timestamp(i64::MIN),
            ..Projection::from_now(self)
        };
        let mut outlook = StartTimeSearch {
            cluster: self,
            requests,
            licences: licences_wanted(requests),
            future,
            moved: 0,
        };
        let turning_points = self.turning_points(requests);
        let mut too_soon = self.now;
        let mut at = self.now;
        while outlook.place_at(at).is_none() {
            let stride = self
                .endings_between(at, Timestamp::NEVER)
                .take(1 + outlook.moved / 4)
                .last();
            let turning_point = turning_points.iter().copied().find(|&point| point > at);
            too_soon = at;
            at = stride
                .map(|(&(end, _), _)| end)
                .into_iter()
                .chain(turning_point)
                .min()?;
        }
        let mut ends = Vec::from_iter(self.endings_between(too_soon, at).map(|(&(end, _), _)| end));
        ends.dedup();
        let soonest = ends.get(ends.partition_point(|&end| outlook.place_at(end).is_none()));
        let placed = outlook.place_at(soonest.copied().unwrap_or(at))?;
        let serves = Some((first, self.now.plus_ms((outlook.moved / JOBS_PER_MS) as i64)));
        Some(BackfillReservation {
            serves,
            ..BackfillReservation::new(self, &outlook.future, requests, &placed)
        })
    }

    fn endings_between(
        &self,
        after: Timestamp,
        up_to: Timestamp,
    ) -> impl Iterator<Item = (&(Timestamp, JobId), &Claims)> {
        self.endings
            .range((Excluded((after, JobId(u32::MAX))), Included((up_to, JobId(u32::MAX)))))
    }

    /// The first and last moments at which reservations leave a node to the job.
    fn turning_points(&self, requests: &[ResourceRequest]) -> BTreeSet<Timestamp> {
        let mut points = BTreeSet::new();
        for Reservation { start, end, .. } in self.fixed_reservations() {
            points.extend(
                [*start]
                    .into_iter()
                    .chain([end.plus_ms(-1), *end].into_iter().filter(|_| *end != Timestamp::NEVER)),
            );
            for request in requests {
                let limits = self
                    .open_partitions(request)
                    .map(|partition| partition.limits(&request.shape, request.time_limit).time_limit);
                points.extend(
                    limits
                        .chain(request.least_time)
                        .filter_map(|limit| Some(start.plus_seconds(-limit.seconds()?))),
                );
            }
        }
        points
    }
}
