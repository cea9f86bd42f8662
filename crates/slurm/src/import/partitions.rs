//! The `PartitionName` lines of `slurm.conf`.

use muster_model::{Hardware, Hosts, Memory, PartitionConfig, PartitionState, ROOT, WrittenTime};

use super::Reader;
use super::cluster::{memory, suspend_time};
use super::file::{Settings, is, unused};
use super::losses::Place;
use crate::partition_rules;
use crate::values::{Parsed, billing, count, hosts, list, number, one_of, preempt_mode, states, time_limit, yes_or_no};

impl Reader {
    pub(super) fn add_partition(&mut self, name: String, settings: Settings) -> Parsed<()> {
        let place = Place::Partition(name.clone());
        let mut partition = PartitionConfig {
            name,
            nodes: Some(Hosts::default()),
            ..PartitionConfig::default()
        };
        let mut left = Vec::new();
        let not_taken = unused(settings, |key, value| match key {
            "nodes" => self.members(value).map(|nodes| partition.nodes = nodes).map(|()| true),
            "tresbillingweights" => {
                let is_known = |item: &String| billing::parse(item).is_ok();
                let (known, unknown): (Vec<_>, Vec<_>) = list(value).into_iter().partition(is_known);
                left.extend(unknown.into_iter().map(|item| ("TRESBillingWeights".into(), item)));
                partition_setting(&mut partition, key, &known.join(","))
            }
            "preemptmode" if preempt_mode(value) == Ok(Some(self.config.preempted_jobs)) => Ok(true),
            _ => partition_setting(&mut partition, key, value),
        })?;
        left.extend(not_taken);
        left.extend(self.settle(&mut partition));
        self.leave_out(left, &place);
        for earlier in &mut self.config.partitions {
            earlier.default &= !partition.default;
        }
        self.config.partitions.push(partition);
        Ok(())
    }

    /// None is every node.
    fn members(&self, text: &str) -> Parsed<Option<Hosts>> {
        let expand = |name| self.node_sets.get(&name).cloned().unwrap_or(vec![name]);
        match text {
            _ if is(text, "ALL") => Ok(None),
            "" => Ok(Some(Hosts::default())),
            _ => Hosts::checked(hosts(text)?.into_iter().flat_map(expand).collect()).map(Some),
        }
    }

    /// Decides as Slurm does between settings that disagree, which Muster would refuse. Returns those that give way.
    fn settle(&self, partition: &mut PartitionConfig) -> Settings {
        if !partition.allow_accounts.is_empty() {
            partition.deny_accounts.clear();
        }
        if !partition.allow_qos.is_empty() {
            partition.deny_qos.clear();
        }
        if let Some((usual, most)) = partition.default_time.as_mut().zip(partition.max_time) {
            usual.0 = usual.0.min(most.0);
        }
        let is_member = |name: &String| partition.nodes.as_ref().is_none_or(|nodes| nodes.0.contains(name));
        let members = self
            .config
            .nodes
            .iter()
            .filter(|node| node.names.0.iter().any(is_member));
        let largest = members.map(|node| node.hardware(Hardware::default()).cpus()).max();
        // Only a few partitions on a node can have this, so none is spent on a cap that no node reaches.
        partition
            .max_cpus_per_node
            .take_if(|most| largest.is_some_and(|cpus| (1..=*most).contains(&cpus)));
        match (
            self.config.default_memory(partition),
            self.config.max_memory_per_cpu(partition),
        ) {
            (Some(Memory::PerCpu(usual)), Some(most)) if usual > most => {
                partition.default_memory_per_cpu_mb = Some(most);
                vec![("DefMemPerCPU".into(), usual.to_string())]
            }
            _ => Vec::new(),
        }
    }
}

pub(crate) fn partition_setting(partition: &mut PartitionConfig, key: &str, value: &str) -> Parsed<bool> {
    match key {
        "default" => partition.default = yes_or_no(value)?,
        "state" => {
            partition.state =
                Some(one_of(value, &states::PARTITION_STATES)?).filter(|&state| state != PartitionState::Up)
        }
        "defaulttime" if is(value, "NONE") => partition.default_time = None,
        "defaulttime" => partition.default_time = Some(WrittenTime(time_limit(value)?)),
        "maxtime" => partition.max_time = Some(WrittenTime(time_limit(value)?)),
        "maxnodes" if is(value, "UNLIMITED") || is(value, "INFINITE") => partition.max_nodes = None,
        "maxnodes" => partition.max_nodes = Some(count(value)?),
        "defmempercpu" => {
            partition.default_memory_per_cpu_mb = Some(memory(value)?).filter(|&mb| mb > 0);
            partition.default_memory_per_node_mb = None;
        }
        "defmempernode" => {
            partition.default_memory_per_node_mb = Some(memory(value)?);
            partition.default_memory_per_cpu_mb = None;
        }
        "maxmempercpu" => partition.max_memory_per_cpu_mb = Some(memory(value)?),
        "priorityjobfactor" => partition.priority = Some(number(value)?),
        "prioritytier" => partition.priority_tier = Some(number(value)?),
        "priority" => {
            partition.priority = Some(number(value)?);
            partition.priority_tier = Some(number(value)?);
        }
        "oversubscribe" | "shared" if is(value, "EXCLUSIVE") => partition.whole_nodes = Some(true),
        "preemptmode" if is(value, "OFF") => partition.preemptible = Some(false),
        "suspendtime" => {
            partition.suspend_after_seconds = suspend_time(value)?;
            partition.keep_on = partition.suspend_after_seconds.is_none();
        }
        "rootonly" if yes_or_no(value)? => {
            partition.allow_groups = vec![ROOT.into()];
            return Ok(false);
        }
        _ => {
            let mut rules = partition.rules();
            let is_taken = partition_rules::set(&mut rules, key, value)?;
            partition.set_rules(rules);
            return Ok(is_taken);
        }
    }
    Ok(true)
}
