//! How a cluster differs from an earlier copy of itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_model::{Job, JobId};

use super::Cluster;

impl Cluster {
    /// The jobs that have come, changed or left memory. Copies share what is unchanged, so little else is looked at.
    pub fn jobs_changed_since(&self, earlier: &Self) -> BTreeSet<JobId> {
        self.jobs.differing_from(&earlier.jobs).collect()
    }

    /// A job's reason for waiting can change with no change to the job, so this looks at every one.
    pub fn reasons_changed_since(&self, earlier: &Self) -> Vec<JobId> {
        let differs = |job: &&Arc<Job>| {
            let before = earlier.jobs.get(&job.id).filter(|before| before.is_pending());
            job.is_pending() && before.is_some_and(|before| earlier.listed_reason(before) != self.listed_reason(job))
        };
        self.jobs.values().filter(differs).map(|job| job.id).collect()
    }

    /// Whether anything has changed that decides who may do what.
    pub fn rules_changed_since(&self, earlier: &Self) -> bool {
        let partition_rules = |cluster: &Self| Vec::from_iter(cluster.partitions().map(|(view, _)| view.rules.clone()));
        !Arc::ptr_eq(&self.config, &earlier.config)
            || !Arc::ptr_eq(&self.account_tree, &earlier.account_tree)
            || partition_rules(self) != partition_rules(earlier)
    }
}
