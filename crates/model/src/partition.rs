//! Partitions: as they are configured, as an administrator has changed them, and as commands see them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::{BillingWeights, Hosts, Memory, Preemption, TimeLimit, WrittenTime};

pub const MAX_JOBS_PER_CPU: u32 = 64;
/// The scheduler keeps a count on each node for so many partitions that have `max_cpus_per_node`.
pub const CAP_SLOTS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartitionConfig {
    pub name: String,
    /// None means every node.
    pub nodes: Option<Hosts>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub default: bool,
    pub state: Option<PartitionState>,
    pub default_time: Option<WrittenTime>,
    pub max_time: Option<WrittenTime>,
    pub max_nodes: Option<u32>,
    pub default_memory_per_cpu_mb: Option<u64>,
    pub default_memory_per_node_mb: Option<u64>,
    pub priority_tier: Option<u16>,
    pub priority: Option<u32>,
    pub max_memory_per_cpu_mb: Option<u64>,
    pub whole_nodes: Option<bool>,
    pub batch_only: Option<bool>,
    pub approval_above: Option<WrittenTime>,
    pub preemptible: Option<bool>,
    /// Replaces the one in `[power]`. A node in several partitions has the longest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspend_after_seconds: Option<u32>,
    /// Its nodes are never switched off for being idle.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_on: bool,

    // The rest are its `PartitionRules`. They stand here so that a mistake in one has its line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_groups: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_accounts: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny_accounts: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_qos: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny_qos: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qos: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_nodes: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_cpus_per_node: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jobs_per_cpu: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_cpus_per_gpu: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_memory_per_gpu_mb: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over_time_minutes: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub billing: Option<BillingWeights>,
}

/// Who may use a partition, and on what terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionRules {
    /// Each list that is empty restricts nothing.
    pub allow_groups: Vec<String>,
    pub allow_accounts: Vec<String>,
    pub deny_accounts: Vec<String>,
    pub allow_qos: Vec<String>,
    pub deny_qos: Vec<String>,
    /// Its limits hold for every job here, beside those of the job's own.
    pub qos: Option<String>,
    pub hidden: bool,
    pub min_nodes: Option<u32>,
    /// For all of its jobs together.
    pub max_cpus_per_node: Option<u32>,
    pub jobs_per_cpu: Option<u32>,
    pub default_cpus_per_gpu: Option<u32>,
    pub default_memory_per_gpu_mb: Option<u64>,
    /// How long a job may go on after its time limit.
    pub over_time_minutes: Option<u32>,
    pub billing: Option<BillingWeights>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartitionState {
    #[default]
    Up,
    /// Accepts jobs, and starts none.
    Down,
    /// Starts the jobs that it has, and accepts no more.
    Drain,
    Inactive,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionView {
    pub name: String,
    pub nodes: Vec<String>,
    pub is_default: bool,
    pub state: PartitionState,
    pub default_time: Option<TimeLimit>,
    pub max_time: TimeLimit,
    pub max_nodes: Option<u32>,
    pub default_memory: Option<Memory>,
    /// Jobs in a higher tier are considered first.
    pub tier: u16,
    pub priority: u32,
    pub max_memory_per_cpu_mb: Option<u64>,
    pub whole_nodes: bool,
    pub batch_only: bool,
    pub approval_above: TimeLimit,
    /// What becomes of its jobs when one from a higher tier needs their room.
    pub preemption: Option<Preemption>,
    /// Stands in for that, since commands of the first release could not read [`Preemption::Suspend`].
    #[serde(default)]
    pub suspends: bool,
    #[serde(default)]
    pub rules: PartitionRules,
    /// Listings leave it out for the user who asked, unless they ask for all.
    #[serde(default)]
    pub is_unlisted: bool,
}

/// What an administrator has changed in a partition, which holds until its configuration changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionChange {
    pub state: Option<PartitionState>,
    pub is_default: Option<bool>,
    pub default_time: Option<TimeLimit>,
    pub max_time: Option<TimeLimit>,
    pub max_nodes: Option<u32>,
    pub tier: Option<u16>,
    pub nodes: Option<Vec<String>>,
    pub rules: Option<Box<PartitionRules>>,
    pub default_memory: Option<Memory>,
    /// Zero is no limit.
    pub max_memory_per_cpu_mb: Option<u64>,
    pub priority: Option<u32>,
    /// The inner None keeps its jobs from being preempted.
    #[serde(with = "serde_with::rust::double_option", skip_serializing_if = "Option::is_none")]
    pub preemption: Option<Option<Preemption>>,
}

impl PartitionConfig {
    pub fn rules(&self) -> PartitionRules {
        PartitionRules {
            allow_groups: self.allow_groups.clone(),
            allow_accounts: self.allow_accounts.clone(),
            deny_accounts: self.deny_accounts.clone(),
            allow_qos: self.allow_qos.clone(),
            deny_qos: self.deny_qos.clone(),
            qos: self.qos.clone(),
            hidden: self.hidden,
            min_nodes: self.min_nodes,
            max_cpus_per_node: self.max_cpus_per_node,
            jobs_per_cpu: self.jobs_per_cpu,
            default_cpus_per_gpu: self.default_cpus_per_gpu,
            default_memory_per_gpu_mb: self.default_memory_per_gpu_mb,
            over_time_minutes: self.over_time_minutes,
            billing: self.billing.clone(),
        }
    }

    pub fn set_rules(&mut self, rules: PartitionRules) {
        PartitionRules {
            allow_groups: self.allow_groups,
            allow_accounts: self.allow_accounts,
            deny_accounts: self.deny_accounts,
            allow_qos: self.allow_qos,
            deny_qos: self.deny_qos,
            qos: self.qos,
            hidden: self.hidden,
            min_nodes: self.min_nodes,
            max_cpus_per_node: self.max_cpus_per_node,
            jobs_per_cpu: self.jobs_per_cpu,
            default_cpus_per_gpu: self.default_cpus_per_gpu,
            default_memory_per_gpu_mb: self.default_memory_per_gpu_mb,
            over_time_minutes: self.over_time_minutes,
            billing: self.billing,
        } = rules;
    }

    pub fn check(&self, listed: &HashSet<&String>) -> Result<(), String> {
        let name = &self.name;
        if name.is_empty() || name.contains(|c: char| c == ',' || c.is_whitespace()) {
            return Err(format!(
                "partition name {name:?} must not be empty or have commas or spaces"
            ));
        }
        one_default_memory(name, self.default_memory_per_cpu_mb, self.default_memory_per_node_mb)?;
        self.rules()
            .check(self.max_nodes)
            .map_err(|why| format!("partition {name} {why}"))?;
        let mut members = self.nodes.iter().flat_map(|nodes| &nodes.0);
        if let Some(node) = members.find(|node| !listed.is_empty() && !listed.contains(node)) {
            return Err(format!(
                "partition {name} has node {node}, which no [[node]] entry lists"
            ));
        }
        match self.default_time.zip(self.max_time) {
            Some((default, max)) if default.0 > max.0 => Err(format!(
                "partition {name} has a default_time of {}, above its max_time of {}",
                default.0, max.0
            )),
            _ => Ok(()),
        }
    }
}

pub(crate) fn one_default_memory(owner: &str, per_cpu: Option<u64>, per_node: Option<u64>) -> Result<(), String> {
    match per_cpu.and(per_node) {
        Some(_) => Err(format!(
            "{owner} has both default_memory_per_cpu_mb and default_memory_per_node_mb; keep one"
        )),
        None => Ok(()),
    }
}

/// Why a partition does not take a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Barrier {
    /// The groups that it is for.
    Groups(Vec<String>),
    Account(String),
    Qos(String),
}

impl PartitionRules {
    /// The error follows the partition's name.
    pub fn check(&self, max_nodes: Option<u32>) -> Result<(), String> {
        let lists = [
            ("accounts", &self.allow_accounts, &self.deny_accounts),
            ("qos", &self.allow_qos, &self.deny_qos),
        ];
        if let Some((what, ..)) = lists
            .iter()
            .find(|(_, allowed, denied)| !allowed.is_empty() && !denied.is_empty())
        {
            return Err(format!("has both allow_{what} and deny_{what}; keep one"));
        }
        let mut names = lists
            .iter()
            .flat_map(|(_, allowed, denied)| allowed.iter().chain(*denied))
            .chain(&self.qos);
        if let Some(name) = names.find(|name| name.contains(|c: char| c == ',' || c.is_uppercase())) {
            return Err(format!(
                "names {name:?}; write each account or qos by itself, in small letters"
            ));
        }
        if self.min_nodes.zip(max_nodes).is_some_and(|(least, most)| least > most) {
            return Err("has a min_nodes that is above its max_nodes".into());
        }
        if self
            .jobs_per_cpu
            .is_some_and(|jobs| !(1..=MAX_JOBS_PER_CPU).contains(&jobs))
        {
            return Err(format!("must have a jobs_per_cpu from 1 to {MAX_JOBS_PER_CPU}"));
        }
        if [self.max_cpus_per_node, self.default_cpus_per_gpu].contains(&Some(0))
            || self.default_memory_per_gpu_mb == Some(0)
        {
            return Err("has a zero for max_cpus_per_node or a default for each GPU; leave it out".into());
        }
        Ok(())
    }

    pub fn admits_groups(&self, groups: &[String]) -> bool {
        self.allow_groups.is_empty() || self.allow_groups.iter().any(|group| groups.contains(group))
    }

    /// `is_within` says whether the job's account is the one that is named, or is below it.
    pub fn admits_account(&self, is_within: impl Fn(&String) -> bool) -> bool {
        (self.allow_accounts.is_empty() || self.allow_accounts.iter().any(&is_within))
            && !self.deny_accounts.iter().any(is_within)
    }

    pub fn admits_qos(&self, qos: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|name| name == qos);
        (self.allow_qos.is_empty() || has(&self.allow_qos)) && !has(&self.deny_qos)
    }
}

/// A partition's configuration, and an administrator's changes to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionRecord {
    pub config: PartitionConfig,
    pub change: PartitionChange,
    #[serde(default)]
    pub origin: PartitionOrigin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionOrigin {
    #[default]
    Configured,
    /// It is configured, but an administrator has deleted it.
    Deleted,
    /// An administrator has made it, and the configuration does not have it.
    Created,
}

impl PartitionRecord {
    pub fn of(config: &PartitionConfig) -> Self {
        Self {
            config: config.clone(),
            ..Self::default()
        }
    }

    pub fn rules(&self) -> PartitionRules {
        self.change
            .rules
            .as_deref()
            .cloned()
            .unwrap_or_else(|| self.config.rules())
    }

    /// None means every node.
    pub fn nodes(&self) -> Option<&Vec<String>> {
        self.change
            .nodes
            .as_ref()
            .or(self.config.nodes.as_ref().map(|hosts| &hosts.0))
    }

    fn shares_a_node_with(&self, other: &Self) -> bool {
        let Some((own, others)) = self.nodes().zip(other.nodes()) else {
            return true;
        };
        let own: HashSet<_> = own.iter().collect();
        others.iter().any(|node| own.contains(node))
    }
}

/// Gives each partition that has `max_cpus_per_node` a slot which no other on any of its nodes has.
pub fn cap_slots(records: &[PartitionRecord]) -> Result<Vec<Option<usize>>, String> {
    let mut slots = Vec::new();
    for record in records {
        if record.rules().max_cpus_per_node.is_none() {
            slots.push(None);
            continue;
        }
        let is_taken = |slot: &usize| {
            let mut earlier = records.iter().zip(&slots);
            earlier.any(|(other, taken)| *taken == Some(*slot) && record.shares_a_node_with(other))
        };
        let free = (0..CAP_SLOTS).find(|slot| !is_taken(slot));
        slots.push(Some(free.ok_or_else(|| {
            format!(
                "partition {} has max_cpus_per_node, as do {CAP_SLOTS} others on its nodes, which is the most; leave one out",
                record.config.name
            )
        })?));
    }
    Ok(slots)
}

impl PartitionView {
    /// What becomes of its jobs, if one in a higher tier may preempt them.
    pub fn preempt_mode(&self) -> Option<Preemption> {
        self.preemption
            .map(|mode| if self.suspends { Preemption::Suspend } else { mode })
    }
}
