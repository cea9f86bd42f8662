//! Licences, which are counted across the cluster, and beyond it where a licence server is read.

use std::collections::BTreeMap;

use muster_model::{ExternalLicenceUse, Fact, JobRequest, Licence, LicenceReading, Refusal, Shape};

use crate::cluster::Cluster;
use crate::index::Direction;
use crate::index::queue::ResourceRequest;

/// A number of seats for each licence.
pub(crate) type LicenceCounts = BTreeMap<String, u32>;

pub(crate) fn licences_wanted(requests: &[ResourceRequest]) -> LicenceCounts {
    let mut seats = LicenceCounts::new();
    for request in requests.iter() {
        count_licences(&mut seats, &request.shape, Direction::Add);
    }
    seats
}

pub(crate) fn count_licences(seats: &mut LicenceCounts, shape: &Shape, direction: Direction) {
    for (name, count) in &shape.licences {
        let sum = seats.entry(name.clone()).or_default();
        *sum = direction.apply(*sum, *count);
    }
}

/// Who has the seats of each licence.
#[derive(Clone, Default)]
pub(crate) struct LicenceUse {
    pub used: LicenceCounts,
    pub outside: Vec<ExternalLicenceUse>,
    fault: Option<String>,
}

impl Cluster {
    pub(crate) fn check_licences(&self, request: &JobRequest) -> Result<(), Refusal> {
        let total = |name| self.config.licenses.get(name).copied().unwrap_or(0);
        match request.shape.licences.iter().find(|(name, count)| *count > total(name)) {
            Some((name, asked)) => Err(Refusal::Licences {
                name: name.clone(),
                asked: *asked,
                total: total(name),
            }),
            None => Ok(()),
        }
    }

    fn outside(&self, name: &str) -> Option<&ExternalLicenceUse> {
        self.licences
            .outside
            .iter()
            .find(|seats| seats.licence == name)
            .filter(|_| self.config.license_command.is_some())
    }

    /// How many more jobs could have, if they held `used`.
    pub(crate) fn free_licences(&self, name: &str, used: &LicenceCounts) -> u32 {
        let left = self
            .outside(name)
            .map_or(u32::MAX, |seats| seats.issued.saturating_sub(seats.taken));
        let total = self.config.licenses.get(name).copied().unwrap_or(0);
        total.min(left).saturating_sub(used.get(name).copied().unwrap_or(0))
    }

    pub(crate) fn has_licences(&self, wanted: &LicenceCounts, used: &LicenceCounts) -> bool {
        wanted
            .iter()
            .all(|(name, &count)| count <= self.free_licences(name, used))
    }

    pub(crate) fn licences(&self) -> Vec<Licence> {
        let licence = |(name, &total): (&String, _)| Licence {
            name: name.clone(),
            total,
            used: self.licences.used.get(name).copied().unwrap_or(0),
            free: self.free_licences(name, &self.licences.used),
            outside: self.outside(name).cloned(),
            fault: self
                .licences
                .fault
                .clone()
                .filter(|_| self.config.license_command.is_some()),
        };
        self.config.licenses.iter().map(licence).collect()
    }

    /// Takes what the licence server says, or why it could not be read. A licence that it leaves out keeps its count.
    pub fn licences_read(&mut self, readings: Result<Vec<LicenceReading>, String>) {
        let mut all = self.licences.outside.clone();
        all.retain(|seats| self.config.licenses.contains_key(&seats.licence));
        for name in self.config.licenses.keys() {
            let feature = name.split('@').next().unwrap_or(name);
            let of_licence: Vec<_> = readings
                .iter()
                .flatten()
                .filter(|read| read.feature.eq_ignore_ascii_case(feature))
                .collect();
            if !of_licence.is_empty() {
                all.retain(|seats| seats.licence != *name);
                all.push(self.count_outside(name, &of_licence));
            }
        }
        all.sort_by(|a, b| a.licence.cmp(&b.licence));
        self.licences.fault = readings
            .err()
            .or_else(|| match all.iter().find(|seats| seats.at < self.now) {
                Some(seats) => Some(format!("it no longer counts {}", seats.licence)),
                None => all
                    .is_empty()
                    .then(|| "it counts none of the cluster's licences".into()),
            });
        let counts =
            |all: &[ExternalLicenceUse]| all.iter().map(|seats| (seats.issued, seats.taken)).collect::<Vec<_>>();
        if counts(&all) != counts(&self.licences.outside) {
            self.changes.facts.push(Fact::Seats(all.clone()));
            self.scheduler.request_pass();
        }
        self.licences.outside = all;
    }

    /// A seat that a job has already checked out must not be counted again.
    fn count_outside(&self, name: &str, readings: &[&LicenceReading]) -> ExternalLicenceUse {
        let sum =
            |part: fn(&LicenceReading) -> u32| readings.iter().fold(0u32, |sum, read| sum.saturating_add(part(read)));
        let in_use = sum(|read| read.in_use);
        let held = self.licences.used.get(name).copied().unwrap_or(0);
        let is_holder = |host: &str| {
            let node = self
                .nodes
                .find(host)
                .or_else(|| self.nodes.find(host.split('.').next()?));
            let mut jobs = node
                .iter()
                .flat_map(|&node| &self.nodes.all[node].jobs)
                .map(|id| &self.jobs[id]);
            jobs.any(|job| job.request.shape.licences.iter().any(|(wanted, _)| wanted == name))
        };
        let mut checkouts = readings.iter().flat_map(|read| &read.checkouts).peekable();
        let ours = match checkouts.peek() {
            Some(_) => checkouts
                .filter(|(host, _)| is_holder(host))
                .fold(0u32, |sum, (_, seats)| sum.saturating_add(*seats)),
            // With only totals, those that were outside before are taken to be so still.
            None => in_use.saturating_sub(self.outside(name).map_or(0, |seats| seats.taken)),
        };
        ExternalLicenceUse {
            licence: name.into(),
            issued: sum(|read| read.issued),
            taken: in_use.saturating_sub(ours.min(held)),
            at: self.now,
        }
    }
}
