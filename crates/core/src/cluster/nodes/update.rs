//! Administrators' changes to nodes and partitions.

use muster_model::{Audited, Fact, NodeChange, PartitionChange, Principal, Refusal, Role, ServiceEvent};

use crate::cluster::Cluster;

impl Cluster {
    pub fn change_nodes(&mut self, caller: &Principal, names: &[String], change: &NodeChange) -> Result<(), Refusal> {
        caller.must_be(Role::Administrator, "change a node")?;
        let nodes = self.known_nodes(names)?;
        self.audit(caller, Audited::Nodes(names.into(), change.clone()));
        for index in nodes {
            self.change_service(
                index,
                ServiceEvent::Changed {
                    change: change.clone(),
                    by: caller.identity.user.clone(),
                },
            );
            if matches!(change, NodeChange::Undrain | NodeChange::Resume) {
                self.fault_evidence.clear_suspects();
            }
            match change {
                NodeChange::Down(_) => self.fail_jobs_on(index),
                NodeChange::Resume if self.nodes.all[index].silent_since.is_some() => {
                    self.nodes.set_silent(index, Some(self.now))
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn change_partition(&mut self, caller: &Principal, name: &str, new: PartitionChange) -> Result<(), Refusal> {
        caller.must_be(Role::Administrator, "change a partition")?;
        self.known_nodes(new.nodes.as_deref().unwrap_or_default())?;
        let mut records = self.nodes.partition_records();
        let Some(position) = records.iter().position(|record| record.config.name == name) else {
            let known = records.into_iter().map(|record| record.config.name).collect();
            return Err(Refusal::UnknownPartition {
                name: name.to_owned(),
                known,
            });
        };
        self.audit(caller, Audited::Partition(name.into(), new.clone()));
        if new.is_default == Some(true) {
            for record in records.iter_mut() {
                record.change.is_default = Some(false);
            }
        }
        let old = std::mem::take(&mut records[position].change);
        records[position].change = PartitionChange {
            state: new.state.or(old.state),
            is_default: new.is_default.or(old.is_default),
            default_time: new.default_time.or(old.default_time),
            max_time: new.max_time.or(old.max_time),
            max_nodes: new.max_nodes.or(old.max_nodes),
            tier: new.tier.or(old.tier),
            nodes: new.nodes.or(old.nodes),
        };
        self.changes.facts.push(Fact::Partitions(records.clone()));
        self.nodes.regroup(&self.config, records);
        self.review_everything();
        Ok(())
    }
}
