//! Builds a cluster from what the store has.

use std::sync::Arc;

use muster_model::{Config, Fact, Job, JobId, Snapshot, Timestamp};

use super::{Cluster, RESTART_GRACE_SECONDS};

impl Cluster {
    pub fn new(config: Config, mut snapshot: Snapshot, now: Timestamp) -> Self {
        let mut cluster = Self {
            last_job: snapshot.last_job.max(JobId(config.first_job_id.saturating_sub(1))),
            config: config.into(),
            now,
            no_timeouts_before: now.plus_seconds(RESTART_GRACE_SECONDS),
            ..Self::default()
        };
        let (mut partitions, mut reservations) = Default::default();
        for fact in snapshot.facts {
            match fact {
                Fact::Node(record) => {
                    let index = cluster.nodes.find_or_add(&record.name, now);
                    cluster.nodes.all[index].record = *record;
                    cluster.nodes.restart_silence(index, now);
                }
                Fact::Partitions(kept) => partitions = kept,
                Fact::Directory(kept) => cluster.account_tree = kept.into(),
                Fact::Reservations(kept) => reservations = kept,
                Fact::Seats(kept) => cluster.licences.outside = kept,
                Fact::Charge(kept) => drop(
                    cluster
                        .charges
                        .entry(kept.user.clone())
                        .or_default()
                        .insert(kept.account.clone(), kept),
                ),
                Fact::RuntimeHistory(kept) => drop(cluster.runtime_histories.insert(kept.uid, kept)),
                Fact::Configuration(kept) => cluster.noted_configuration = kept,
                Fact::Spending(spender, kept) => drop(cluster.ledger.spendings.insert(spender, kept)),
                Fact::UsagePeriod(began) => cluster.ledger.period_began = began,
                Fact::Triggers { last_id, all } => (cluster.triggers.last_id, cluster.triggers.all) = (last_id, all),
                Fact::Crontab { uid, text } => drop(cluster.crontabs.insert(uid, text)),
                Fact::Backup(kept) => cluster.backup = Some(kept),
            }
        }
        cluster.nodes.declare(&cluster.config, partitions, now);
        cluster.reservations = reservations
            .into_iter()
            .map(|reservation| cluster.book(reservation))
            .collect();
        cluster.recall_past(snapshot.past);
        snapshot.jobs.retain(|job| job.count() > 0);
        // One user's indexes fit in the processor's cache, and everyone's do not.
        snapshot.jobs.sort_by_cached_key(|job| job.owner.uid);
        for job in snapshot.jobs {
            cluster.load(job);
            // All are reviewed below.
            cluster.to_review.clear();
        }
        for index in 0..cluster.nodes.all.len() {
            cluster.nodes.forget_grant(index);
        }
        cluster.sum_up_accounts();
        cluster.plan_usage_reset();
        cluster.repeat_power_orders();
        cluster.repeat_server_hooks();
        cluster.restore();
        cluster.find_trusted_nodes();
        cluster.review_everything();
        cluster
    }

    /// Takes in a whole family of jobs from the store. Those that ended long ago soon leave again.
    pub fn recall(&mut self, jobs: Vec<Arc<Job>>) {
        for job in jobs {
            if !self.jobs.contains_key(&job.id) && job.count() > 0 {
                self.load(job);
            }
        }
    }
}
