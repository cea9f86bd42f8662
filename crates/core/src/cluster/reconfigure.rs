//! Changes the configuration of a running cluster.

use std::collections::BTreeSet;

use muster_model::{Audited, Config, Fact, JobId, Principal, Refusal, Role};

use super::Cluster;

impl Cluster {
    /// No job is disturbed, so a configuration that would strand one is refused.
    pub fn reconfigure(&mut self, caller: &Principal, config: Config) -> Result<(), Refusal> {
        caller.must_be(Role::Administrator, "reconfigure the cluster")?;
        if (config.port, &config.store, config.metrics) != (self.config.port, &self.config.store, self.config.metrics) {
            return Err(Refusal::Invalid(
                "port, store or metrics changes only when the server is restarted, which disturbs no job".into(),
            ));
        }
        let running = Vec::from_iter(self.endings.keys().map(|(_, id)| self.jobs[id].clone()));
        let mut nodes = self.nodes.clone();
        for job in running.iter() {
            nodes.vacate(job);
        }
        nodes.declare(&config, self.nodes.partition_records(), self.now);
        let current = BTreeSet::from_iter(nodes.current(&config));
        let keeps_partitions = self
            .nodes
            .partitions
            .iter()
            .all(|partition| nodes.partition(&partition.view.name).is_some());
        let waiting = (!keeps_partitions).then(|| self.jobs.values().filter(|job| job.is_pending()));
        for job in running.iter().chain(waiting.into_iter().flatten()) {
            let is_gone = |name: &&str| nodes.find(name).is_none_or(|node| !current.contains(&node));
            let node = job
                .held_allocations()
                .map(|allocation| allocation.node.as_str())
                .find(is_gone)
                .map(|name| format!("the node {name}"));
            let partition = nodes
                .partition(&job.limits.partition)
                .is_none()
                .then(|| format!("the partition {}", job.limits.partition));
            node.or(partition)
                .map_or(Ok(()), |what| Err(Refusal::InUse { what, job: job.id }))?;
            nodes.occupy(job);
        }

        self.last_job = self.last_job.max(JobId(config.first_job_id.saturating_sub(1)));
        self.nodes = nodes;
        self.claim_afresh();
        self.config = config.into();
        self.reservations = self
            .all_reservations()
            .into_iter()
            .map(|reservation| self.book(reservation))
            .collect();
        self.changes
            .facts
            .push(Fact::Partitions(self.nodes.partition_records()));
        self.note_configuration(caller);
        self.find_trusted_nodes();
        self.plan_usage_reset();
        self.show_reconfiguration_to_triggers();
        self.review_everything();
        Ok(())
    }

    /// Puts the configuration in the audit log, if it is not the last one that was used.
    pub fn note_configuration(&mut self, caller: &Principal) {
        let new = self.config.to_toml().unwrap_or_default();
        let old = std::mem::replace(&mut self.noted_configuration, new.clone());
        if old != new {
            self.changes.facts.push(Fact::Configuration(new.clone()));
            self.audit(caller, Audited::Configuration([old, new]));
        }
    }
}
