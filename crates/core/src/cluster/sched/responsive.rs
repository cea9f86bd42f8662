//! The responsive policy: jobs that their owners' past says will be short go first, until one has waited too long.
//!
//! Predictions decide only the order. Plans are made, and jobs are ended, by time limits alone.

use muster_model::{Fact, Job, PriorityPolicy, RuntimeHistory, StopReason};

use crate::cluster::Cluster;

const REMEMBERED_RUNS: usize = 32;
/// Below this run time, how long a job runs makes no difference to whoever waits for it.
const SHORTEST_SECONDS: u32 = 10;
/// Half the run time is worth about 3,500, beside the 10,000 of the best quality of service by default.
const POINTS_PER_NATURAL_LOG: f64 = 5000.0;
const TOP_POINTS: f64 = 150_000.0;
/// A bonus that is above any priority of a job that is not overdue.
const OVERDUE: i64 = 1 << 31;

impl Cluster {
    pub(crate) fn learn_from(&mut self, job: &Job) {
        let is_telling = matches!(
            job.stopped(),
            None | Some(StopReason::TimeLimit | StopReason::Cancelled { .. })
        );
        if self.config.priority.policy == PriorityPolicy::Responsive && is_telling {
            let uid = job.owner.uid;
            let seconds = u32::try_from(job.elapsed_seconds(self.now)).unwrap_or(u32::MAX);
            let history = self.runtime_histories.entry(uid).or_insert(RuntimeHistory {
                uid,
                ..RuntimeHistory::default()
            });
            history.runs.push_front((job.limits.time_limit, seconds));
            history.runs.truncate(REMEMBERED_RUNS);
            self.changes.facts.push(Fact::RuntimeHistory(history.clone()));
        }
    }

    /// The geometric mean of the owner's last two runs with this time limit, or else with any.
    fn predicted_seconds(&self, job: &Job) -> f64 {
        let runs = self
            .runtime_histories
            .get(&job.owner.uid)
            .into_iter()
            .flat_map(|history| &history.runs);
        let has_alike = runs.clone().any(|&(limit, _)| limit == job.limits.time_limit);
        let telling = runs.filter(|&&(limit, _)| !has_alike || limit == job.limits.time_limit);
        let mut latest = telling.map(|&(_, seconds)| f64::from(seconds.max(SHORTEST_SECONDS)));
        let limit = job
            .limits
            .time_limit
            .seconds()
            .map_or(f64::from(u32::MAX), |seconds| seconds as f64);
        latest
            .next()
            .map_or(limit, |last| (last * latest.next().unwrap_or(last)).sqrt().min(limit))
    }

    /// A wait hurts in inverse proportion to the run, and a run costs others its length times its width. So the order
    /// that hurts least in all is that of length squared times width.
    pub(crate) fn responsive_priority(&self, job: &Job, usual: i64, waited_seconds: u64) -> i64 {
        if self
            .config
            .priority
            .patience
            .0
            .seconds()
            .is_some_and(|most| waited_seconds >= most as u64)
        {
            return OVERDUE + waited_seconds as i64;
        }
        let cost = self.predicted_seconds(job) * f64::from(job.request.shape.least_cpus()).sqrt();
        (usual + (TOP_POINTS - POINTS_PER_NATURAL_LOG * cost.ln()) as i64).min(OVERDUE - 1)
    }
}
