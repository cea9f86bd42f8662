//! What reservations leave to a job, or give it, over some stretch of time.

use muster_model::{Job, Reservation, Shape, TimeLimit, Timestamp};

use crate::cluster::Cluster;
use crate::cluster::nodes::licences::LicenceCounts;
use crate::cluster::nodes::reservations::ReservedNodes;
use crate::index::queue::ResourceRequest;
use crate::nodes::node::NodeIndex;
use crate::nodes::resources::NodeResources;

/// How a job could stand to a reservation.
#[derive(Clone, Copy)]
enum Way<'a> {
    Outside,
    Inside(&'a ReservedNodes),
    /// The job names none, and a magnetic one takes it in.
    Drawn(&'a ReservedNodes),
    /// A flexible one's job uses other nodes or times too.
    Beyond(&'a ReservedNodes),
}

pub(crate) struct Access<'a> {
    cluster: &'a Cluster,
    way: Way<'a>,
    /// None meets no other reservation, and no running job.
    at: Option<Timestamp>,
    pub time_limit: TimeLimit,
    /// The other reservations whose nodes the job must leave alone.
    pub barred: Vec<&'a ReservedNodes>,
}

impl<'a> Way<'a> {
    fn own(self) -> Option<&'a ReservedNodes> {
        match self {
            Self::Outside => None,
            Self::Inside(own) | Self::Drawn(own) | Self::Beyond(own) => Some(own),
        }
    }

    /// The reservation, if the job is to have no more than that has.
    fn bound(self) -> Option<&'a ReservedNodes> {
        self.own().filter(|_| !matches!(self, Self::Beyond(_)))
    }
}

impl Cluster {
    /// Offers `attempt` each way in which the job may start `at` some time, the best first, until it takes one.
    pub(crate) fn find_access<T>(
        &self,
        request: &ResourceRequest,
        at: Option<Timestamp>,
        time_limit: TimeLimit,
        mut attempt: impl FnMut(&Access) -> Option<T>,
    ) -> Option<T> {
        let ways = match &request.reservation {
            None if self.reservations.is_empty() => return attempt(&self.access(Way::Outside, at, time_limit)?),
            None => {
                let magnets = request.magnets.iter().filter_map(|name| self.booking(name));
                Vec::from_iter(magnets.map(Way::Drawn).chain([Way::Outside]))
            }
            Some(name) => match self.booking(name)? {
                own if own.reservation.is_flexible => vec![Way::Inside(own), Way::Beyond(own)],
                own => vec![Way::Inside(own)],
            },
        };
        let shorter = at.map_or_else(Vec::new, |at| {
            let starts = self
                .reservations
                .iter()
                .map(|other| other.reservation.start_seen_from(at));
            request.limits_that_end_by(starts, at, time_limit)
        });
        [time_limit]
            .into_iter()
            .chain(shorter)
            .find_map(|limit| ways.iter().find_map(|&way| attempt(&self.access(way, at, limit)?)))
    }

    /// None while the job's own reservation is not open. A job in one gets no more time than that has left.
    fn access<'a>(&'a self, way: Way<'a>, at: Option<Timestamp>, time_limit: TimeLimit) -> Option<Access<'a>> {
        let mut access = Access {
            cluster: self,
            way,
            at,
            time_limit,
            barred: Vec::new(),
        };
        let Some(at) = at else { return Some(access) };
        let mut end = time_limit.after(at);
        if let Some(ReservedNodes { reservation, .. }) = way.bound() {
            if !reservation.is_active(at) || (matches!(way, Way::Drawn(_)) && end > reservation.end) {
                return None;
            }
            if !reservation.is_flexible {
                access.time_limit = time_limit.min(TimeLimit::covering(reservation.end.since(at)));
                end = end.min(reservation.end);
            }
        }
        let gives_way = |other: &Reservation| match way.own().map(|own| &own.reservation) {
            None => true,
            Some(own) if own.is_flexible || own.admits_any_nodes => other.name != own.name,
            Some(own) => other.is_maintenance && !own.is_maintenance,
        };
        let bars = |other: &&ReservedNodes| gives_way(&other.reservation) && other.reservation.overlaps(at, end);
        access.barred = self.reservations.iter().filter(bars).collect();
        Some(access)
    }
}

impl Access<'_> {
    /// The magnetic reservation that the job would run in.
    pub(crate) fn magnet(&self) -> Option<&String> {
        match self.way {
            Way::Drawn(own) => Some(&own.reservation.name),
            _ => None,
        }
    }

    /// What the job may have of a node that has so much free.
    pub(crate) fn share(&self, node: NodeIndex, mut free: NodeResources) -> NodeResources {
        if let Some(own) = self.way.bound().filter(|own| !own.reservation.admits_any_nodes) {
            match own.nodes.get(&node) {
                None => return NodeResources::default(),
                Some(None) => {}
                Some(&Some(cores)) => free.cpus = free.cpus.min(self.unused_cpus(own, node, cores)),
            }
        }
        for other in &self.barred {
            match other.nodes.get(&node) {
                None => {}
                Some(None) => return NodeResources::default(),
                Some(&Some(cores)) => free.cpus = free.cpus.saturating_sub(self.unused_cpus(other, node, cores)),
            }
        }
        free
    }

    fn is_there_then(&self, job: &Job) -> bool {
        self.at.is_some_and(|at| at == self.cluster.now || job.expires() > at)
    }

    fn unused_cpus(&self, booking: &ReservedNodes, node: NodeIndex, cores: u32) -> u32 {
        let node = &self.cluster.nodes.all[node];
        let used: u32 = (node.jobs.iter().map(|id| &self.cluster.jobs[id]))
            .filter(|job| job.reservation() == Some(&booking.reservation.name) && self.is_there_then(job))
            .filter_map(|job| Some(job.allocation_on(node.name())?.held_cpus().len()))
            .sum();
        cores.saturating_mul(node.threads(None).0).saturating_sub(used)
    }

    /// The seats of a licence that are held by the jobs that pass the test.
    fn held_seats(&self, licence: &str, test: impl Fn(&Job) -> bool) -> u32 {
        let jobs = self.cluster.endings.keys().map(|(_, id)| &self.cluster.jobs[id]);
        jobs.filter(|job| self.is_there_then(job) && test(job))
            .map(|job| job.request.shape.seats(licence))
            .sum()
    }

    pub(crate) fn has_licences_for(&self, shape: &Shape) -> bool {
        shape
            .licences
            .iter()
            .all(|(name, wanted)| self.has_seats(name, *wanted))
    }

    fn has_seats(&self, licence: &str, wanted: u32) -> bool {
        let unused = |reservation: &Reservation| {
            let reserved = reservation.licences.get(licence)?;
            Some(reserved.saturating_sub(self.held_seats(licence, |job| job.reservation() == Some(&reservation.name))))
        };
        if let Some(left) = self.way.bound().and_then(|own| unused(&own.reservation)) {
            return wanted <= left;
        }
        let Some(at) = self.at else { return true };
        let own_name = self.way.own().map(|own| &own.reservation.name);
        let kept: u32 = (self.cluster.reservations.iter().map(|other| &other.reservation))
            .filter(|other| Some(&other.name) != own_name && other.overlaps(at, self.time_limit.after(at)))
            .filter_map(unused)
            .sum();
        if kept == 0 {
            return true;
        }
        let used = LicenceCounts::from([(licence.into(), self.held_seats(licence, |_| true) + kept)]);
        wanted <= self.cluster.free_licences(licence, &used)
    }
}
