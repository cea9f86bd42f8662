//! An administrator's changes to partitions. They last until the partition's entry in the configuration changes.

use muster_model::{
    Audited, Fact, Job, PartitionChange, PartitionConfig, PartitionOrigin, PartitionRecord, Principal, Refusal, Role,
    cap_slots,
};

use crate::cluster::Cluster;

impl Cluster {
    pub fn change_partition(&mut self, caller: &Principal, name: &str, new: PartitionChange) -> Result<(), Refusal> {
        caller.must_be(Role::Administrator, "change a partition")?;
        self.known_partition(name)?;
        self.apply_to_partition(self.nodes.partition_records(), name, new.clone())?;
        self.audit(caller, Audited::Partition(name.into(), new));
        Ok(())
    }

    pub fn create_partition(&mut self, caller: &Principal, name: &str, new: PartitionChange) -> Result<(), Refusal> {
        caller.must_be(Role::Administrator, "create a partition")?;
        if self.nodes.partition(name).is_some() {
            return Err(Refusal::Invalid(format!(
                "there is already a partition {name}; change it with scontrol update"
            )));
        }
        let config = PartitionConfig {
            name: name.into(),
            ..PartitionConfig::default()
        };
        config.check(&Default::default()).map_err(Refusal::Invalid)?;
        let mut records = self.nodes.partition_records();
        match records.iter_mut().find(|record| record.config.name == name) {
            Some(deleted) => *deleted = PartitionRecord::of(&deleted.config),
            None => records.push(PartitionRecord {
                origin: PartitionOrigin::Created,
                ..PartitionRecord::of(&config)
            }),
        }
        let new = PartitionChange {
            nodes: Some(new.nodes.unwrap_or_default()),
            ..new
        };
        self.apply_to_partition(records, name, new.clone())?;
        self.audit(
            caller,
            Audited::Other(["Create Partition".into(), name.into(), String::new()]),
        );
        self.audit(caller, Audited::Partition(name.into(), new));
        Ok(())
    }

    pub fn delete_partition(&mut self, caller: &Principal, name: &str) -> Result<(), Refusal> {
        caller.must_be(Role::Administrator, "delete a partition")?;
        self.known_partition(name)?;
        let is_in_it = |job: &Job| job.limits.partition == name || job.request.partitions.iter().any(|own| own == name);
        if let Some(id) = self
            .jobs
            .values()
            .find(|job| !job.has_ended() && is_in_it(job))
            .map(|job| job.id)
        {
            return Err(Refusal::PartitionInUse(id));
        }
        let mut records = self.nodes.partition_records();
        records.retain(|record| record.config.name != name || record.origin != PartitionOrigin::Created);
        for record in records.iter_mut().filter(|record| record.config.name == name) {
            *record = PartitionRecord {
                origin: PartitionOrigin::Deleted,
                ..PartitionRecord::of(&record.config)
            };
        }
        self.audit(
            caller,
            Audited::Other(["Delete Partition".into(), name.into(), String::new()]),
        );
        self.set_partitions(records);
        Ok(())
    }

    fn known_partition(&self, name: &str) -> Result<(), Refusal> {
        self.named_partitions(&[name.into()]).map(drop)
    }

    fn apply_to_partition(
        &mut self,
        mut records: Vec<PartitionRecord>,
        name: &str,
        new: PartitionChange,
    ) -> Result<(), Refusal> {
        self.known_nodes(new.nodes.as_deref().unwrap_or_default())?;
        for record in &mut records {
            let old = std::mem::take(&mut record.change);
            let new = new.clone();
            if record.config.name != name {
                let is_default = if new.is_default == Some(true) {
                    Some(false)
                } else {
                    old.is_default
                };
                record.change = PartitionChange { is_default, ..old };
                continue;
            }
            record.change = PartitionChange {
                state: new.state.or(old.state),
                is_default: new.is_default.or(old.is_default),
                default_time: new.default_time.or(old.default_time),
                max_time: new.max_time.or(old.max_time),
                max_nodes: new.max_nodes.or(old.max_nodes),
                tier: new.tier.or(old.tier),
                nodes: new.nodes.or(old.nodes),
                rules: new.rules.or(old.rules),
                default_memory: new.default_memory.or(old.default_memory),
                max_memory_per_cpu_mb: new.max_memory_per_cpu_mb.or(old.max_memory_per_cpu_mb),
                priority: new.priority.or(old.priority),
                preemption: new.preemption.or(old.preemption),
            };
            let checked = record
                .rules()
                .check(record.change.max_nodes.or(record.config.max_nodes));
            checked.map_err(|why| Refusal::Invalid(format!("partition {name} {why}")))?;
        }
        cap_slots(&records).map_err(Refusal::Invalid)?;
        self.set_partitions(records);
        Ok(())
    }

    fn set_partitions(&mut self, records: Vec<PartitionRecord>) {
        self.changes.facts.push(Fact::Partitions(records.clone()));
        // A partition's jobs may now count in another of a node's slots.
        let running = Vec::from_iter(self.running_jobs().iter().map(|id| self.jobs[id].clone()));
        running.iter().for_each(|job| self.nodes.vacate(job));
        self.nodes.regroup(&self.config, records);
        running.iter().for_each(|job| self.nodes.occupy(job));
        self.claim_afresh();
        self.review_everything();
    }
}
