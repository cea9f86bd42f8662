//! Limits on how many waiting jobs gain priority by age. The others stand in a line for each limit.

use muster_model::{Accrual, Event, Job, JobId, Tres};

use crate::cluster::Cluster;
use crate::index::usage::{AssociationKey, Tally};

impl Cluster {
    /// Each limit on the job's accrual, with whether it has room for one more.
    fn accrual_limits(&self, job: &Job) -> Vec<(Tally, bool)> {
        let key = AssociationKey::of(&job.owner, &job.request);
        let rules = self
            .rules(&key)
            .into_iter()
            .filter(|rule| *rule.measure == Tres::Accruing);
        let limits = rules.filter_map(|rule| {
            let tally = self.tally(&key, rule.holder, rule.scope)?;
            let accruing = self
                .usage
                .total(&tally)
                .map_or(0, |total| total.amount(&Tres::Accruing));
            Some((tally, accruing < rule.most))
        });
        limits.collect()
    }

    pub(crate) fn review_accrual(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if !job.is_pending() || (!self.limit_kinds.on_accrual && job.accrual == Accrual::Free) {
            return;
        }
        let job = job.clone();
        let limits = self.accrual_limits(&job);
        let accrual = match limits.iter().find(|(_, has_room)| !has_room) {
            _ if limits.is_empty() => Accrual::Free,
            _ if !self.is_ready(&job) => Accrual::Waiting,
            _ if matches!(job.accrual, Accrual::Since(_)) => job.accrual,
            Some((full, _)) => {
                self.accrual_lines.entry(full.clone()).or_default().insert(id);
                Accrual::Waiting
            }
            None => Accrual::Since(self.now),
        };
        if accrual != job.accrual {
            self.record(id, Event::AccrualChanged(accrual));
        }
        // It may have been offered a place that it has not taken.
        self.offer_accrual(&job);
    }

    /// Has the first job looked at again, in each of this job's lines that has room.
    pub(crate) fn offer_accrual(&mut self, job: &Job) {
        for (tally, _) in self.accrual_limits(job).into_iter().filter(|&(_, has_room)| has_room) {
            let Some(line) = self.accrual_lines.get_mut(&tally) else {
                continue;
            };
            let waits = |id: &JobId| {
                self.jobs
                    .get(id)
                    .is_some_and(|job| job.is_pending() && job.accrual == Accrual::Waiting)
            };
            self.to_review
                .extend(std::iter::from_fn(|| line.remove_min()).find(waits));
        }
    }
}
