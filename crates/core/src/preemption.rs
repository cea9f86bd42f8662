//! Ends running jobs to make room for one that outranks them, by its quality of service or its partition.

use std::cmp::Reverse;

use muster_model::*;

use crate::Cluster;
use crate::backfill::Plan;
use crate::licences::seats_wanted;
use crate::outlook::{Future, Promise};
use crate::queue::Line;

impl Cluster {
    /// What would become of `victim`, if `job` may preempt it.
    fn fate(&self, job: &Job, victim: &Job) -> Option<Preemption> {
        let (own, theirs) = (self.qos_of(&job.request)?, self.qos_of(&victim.request)?);
        let partition = &self.nodes.partition(&victim.terms.partition)?.view;
        let tier = self.partitions_of(&job.request).map(|own| own.view.tier).min()?;
        // Two jobs that each outranked the other in one way would take turns for ever.
        match partition.preemption.filter(|_| tier > partition.tier) {
            None if own.preempts.contains(victim.request.qos())
                && (partition.tier <= tier || !self.has_preemptible_partition(job)) =>
            {
                Some(theirs.preemption.unwrap_or(self.config.preempted_jobs))
            }
            by_partition => by_partition,
        }
    }

    fn has_preemptible_partition(&self, job: &Job) -> bool {
        self.partitions_of(&job.request).any(|partition| partition.view.preemption.is_some())
    }

    pub(crate) fn may_preempt(&self, line: &Line) -> bool {
        let partitions = || self.nodes.partitions.iter().map(|partition| &partition.view);
        let outranks = |tier| partitions().any(|own| own.tier > tier && line.wants[0].partitions.contains(&own.name));
        self.directory.qos.get(&*line.payer.qos).is_some_and(|qos| !qos.preempts.is_empty())
            || partitions().any(|other| other.preemption.is_some() && outranks(other.tier))
    }

    /// Returns whether room is being made for the job, by this pass or an earlier one.
    pub(crate) fn make_room(&mut self, plan: &mut Plan, line: &Line, id: JobId) -> bool {
        if !self.may_preempt(line) {
            return false;
        }
        let job = self.jobs[&id].clone();
        let (mut soon, mut candidates) = (Future::from_now(self), Vec::new());
        for other in self.running_jobs().iter().map(|id| &*self.jobs[id]) {
            match other.is_running() {
                true => candidates.extend(self.fate(&job, other).map(|_| other)),
                false => soon.end(self, other),
            }
        }
        // The least important go first, and of those the youngest, which have least to lose.
        candidates.sort_by_key(|victim| {
            (self.qos_of(&victim.request).map(|qos| qos.priority), Reverse((victim.started(), victim.id)))
        });
        plan.make_promises(self);
        let seats = seats_wanted(&line.wants);
        let without = |victims: &[&Job]| {
            let mut future = soon.clone();
            victims.iter().for_each(|victim| future.end(self, victim));
            let placed =
                self.has_seats(&seats, &future.used_seats).then(|| plan.place(self, &line.wants, &future.vacancies));
            Some((self.within_limits(line, placed.flatten()?).ok()?, future))
        };
        let Some((victims, (placed, future))) = fewest(candidates, without) else { return false };
        if victims.is_empty() && job.blocked != Some(Blocked::Preempting) {
            return false;
        }
        let why = |victim: &Job| {
            let requeues = self.fate(&job, victim) == Some(Preemption::Requeue)
                && victim.script.is_some()
                && victim.request.requeue;
            (victim.id, Stop::Preempted { by: id, requeues })
        };
        let stops: Vec<_> = victims.into_iter().map(why).collect();
        plan.keep(Promise::new(self, &future, &line.wants, &placed));
        stops.into_iter().for_each(|(victim, why)| self.stop(victim, why));
        true
    }
}

/// Takes candidates in their order until the job fits, and then spares each that it can do without.
fn fewest<Fit>(mut victims: Vec<&Job>, without: impl Fn(&[&Job]) -> Option<Fit>) -> Option<(Vec<&Job>, Fit)> {
    let counts = Vec::from_iter(0..victims.len());
    victims.truncate(counts.partition_point(|&count| without(&victims[..count]).is_none()));
    let mut outcome = without(&victims)?;
    for place in (0..victims.len()).rev() {
        let spared = victims.remove(place);
        match without(&victims) {
            Some(better) => outcome = better,
            None => victims.insert(place, spared),
        }
    }
    Some((victims, outcome))
}
