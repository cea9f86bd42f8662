//! Licences, which are counted across the cluster.

use std::collections::BTreeSet;

use muster_model::*;

use crate::Cluster;
use crate::queue::Want;

impl Cluster {
    pub(crate) fn check_licences(&self, request: &JobRequest) -> Result<(), Refusal> {
        let total = |name| self.config.licenses.get(name).copied().unwrap_or(0);
        match request.shape.licences.iter().find(|(name, count)| *count > total(name)) {
            Some((name, asked)) => Err(Refusal::Licences { name: name.clone(), asked: *asked, total: total(name) }),
            None => Ok(()),
        }
    }

    /// Whether the job can have its licences now. Those for which it waits are `promised` to it, and then no job
    /// behind it may take them.
    pub(crate) fn has_licences(&self, wants: &[Want], promised: &mut BTreeSet<String>) -> bool {
        let wanted = || wants.iter().flat_map(|want| &want.shape.licences);
        let is_short = |name: &&String| {
            let needed =
                wanted().filter(|(own, _)| own == *name).fold(0u32, |sum, (_, count)| sum.saturating_add(*count));
            let free = self
                .config
                .licenses
                .get(*name)
                .unwrap_or(&0)
                .saturating_sub(*self.used_licences.get(*name).unwrap_or(&0));
            needed > free || promised.contains(*name)
        };
        let short: Vec<_> = wanted().map(|(name, _)| name).filter(is_short).cloned().collect();
        let has_all = short.is_empty();
        promised.extend(short);
        has_all
    }

    /// `count` adds a job's licences to those in use, or takes them away.
    pub(crate) fn count_licences(&mut self, job: &Job, count: fn(u32, u32) -> u32) {
        for (name, held) in job.request.shape.licences.iter().filter(|_| job.run.is_some()) {
            let used = self.used_licences.entry(name.clone()).or_default();
            *used = count(*used, *held);
        }
    }
}
