//! The nodes, what is in use on them, and the partitions that group them.

pub(crate) mod free_index;
pub(crate) mod node;
pub(crate) mod partition;
pub(crate) mod resources;
pub(crate) mod shards;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use muster_model::{
    Config, Hosts, Job, Memory, NodeAllocation, NodeConfig, NodeRecord, NodeRegistration, PartitionConfig,
    PartitionRecord, PartitionView, Power, TimeLimit, Timestamp, hostlist,
};

use self::free_index::{FreeIndex, NodeSummary};
use self::node::{Node, NodeIndex};
use self::partition::{ONLY_PARTITION, Partition};
use self::resources::{Claim, Claims, NodeResources, Tenancy};
use crate::collections::List;
use muster_model::{CpuTenure, PartitionOrigin, Preemption, SwitchTree, cap_slots};

#[derive(Clone, Default)]
pub(crate) struct Nodes {
    pub all: List<Node>,
    pub partitions: Vec<Partition>,
    pub switches: Arc<SwitchTree>,
    /// Those that are configured, and that an administrator has deleted.
    deleted_partitions: Vec<PartitionRecord>,
    /// What they have free now.
    pub free_index: FreeIndex,
    /// What they would have with no job running, and all in service.
    pub capacities: FreeIndex,
    /// Whether each takes jobs, in a form that is quick to go through.
    in_service: Vec<bool>,
    /// Some node's hardware has changed since the nodes were last grouped.
    has_changed: bool,
    by_name: Arc<HashMap<CompactString, NodeIndex>>,
    /// Nodes that are out of touch and not yet given up, since when.
    silences: BTreeSet<(Timestamp, NodeIndex)>,
    /// Nodes that may be due for a reboot, a change of power or an entry in their history.
    pub to_tend: BTreeSet<NodeIndex>,
    alarms: BTreeSet<(Timestamp, NodeIndex)>,
    /// For each node, how long it may be idle before it is powered down.
    suspend_after_seconds: Arc<Vec<Option<u32>>>,
}

impl Nodes {
    /// What was `changed` in a partition holds as long as its configuration is the same.
    pub(crate) fn declare(&mut self, config: &Config, changed: Vec<PartitionRecord>, now: Timestamp) {
        // The configuration has been checked.
        self.switches = Arc::new(SwitchTree::new(&config.switches).unwrap_or_default());
        for node in self.all.iter_mut() {
            node.declared = None;
        }
        for declared in &config.nodes {
            let each = NodeConfig {
                names: Hosts::default(),
                ..declared.clone()
            };
            for name in &declared.names.0 {
                let index = self.find_or_add(name, now);
                self.all[index].declared = Some(each.clone());
            }
        }
        for index in 0..self.all.len() {
            self.all[index].settle_hardware();
            self.settle_power(index, config, now);
        }
        let implied = [PartitionConfig {
            name: ONLY_PARTITION.into(),
            ..PartitionConfig::default()
        }];
        let configured = if config.partitions.is_empty() {
            &implied[..]
        } else {
            &config.partitions
        };
        let record = |partition: &PartitionConfig| {
            let is_same =
                |record: &&PartitionRecord| record.config == *partition && record.origin != PartitionOrigin::Created;
            changed
                .iter()
                .find(is_same)
                .cloned()
                .unwrap_or(PartitionRecord::of(partition))
        };
        let is_only_created = |record: &&PartitionRecord| {
            record.origin == PartitionOrigin::Created
                && configured.iter().all(|partition| partition.name != record.config.name)
        };
        let created = changed.iter().filter(is_only_created).cloned();
        self.regroup(config, configured.iter().map(record).chain(created).collect());
    }

    /// A cloud's node begins powered down, and no node is that without the programs to power it up.
    fn settle_power(&mut self, index: NodeIndex, config: &Config, now: Timestamp) {
        let node = &mut self.all[index];
        let before = node.record.power;
        if !config.power.has_programs() {
            node.record.power = Power::On;
            node.record.is_to_power_down = false;
        } else if node.is_cloud() && node.record.registration.is_none() && before.is_on() {
            node.record.power = Power::Off;
        }
        if node.record.power != before {
            self.restart_silence(index, now);
        }
    }

    pub(crate) fn suspend_after_seconds(&self, index: NodeIndex) -> Option<u32> {
        *self.suspend_after_seconds.get(index)?
    }

    /// A node in several partitions has the longest of their times.
    fn plan_suspensions(&mut self, config: &Config) {
        const NEVER: u32 = u32::MAX;
        let usual = config.power.suspend_after_seconds.unwrap_or(NEVER);
        let mut times = vec![None; self.all.len()];
        for partition in &self.partitions {
            let configured = &partition.record.config;
            let time = if configured.keep_on {
                Some(NEVER)
            } else {
                configured.suspend_after_seconds
            };
            for &index in &partition.members {
                times[index] = times[index].max(time);
            }
        }
        for index in config
            .power
            .keep_on
            .iter()
            .flat_map(|hosts| &hosts.0)
            .filter_map(|name| self.find(name))
        {
            times[index] = Some(NEVER);
        }
        let finite = |time: Option<u32>| Some(time.unwrap_or(usual)).filter(|&time| time != NEVER);
        self.suspend_after_seconds = Arc::new(times.into_iter().map(finite).collect());
        self.to_tend.extend(self.current(config));
    }

    pub(crate) fn set_alarm(&mut self, index: NodeIndex, due: Option<Timestamp>) {
        let old = self.all[index].alarm;
        if old != due {
            self.all[index].alarm = due;
            if let Some(old) = old {
                self.alarms.remove(&(old, index));
            }
            self.alarms.extend(due.map(|due| (due, index)));
        }
    }

    pub(crate) fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|&(due, _)| due)
    }

    pub(crate) fn ring_alarms(&mut self, now: Timestamp) {
        while let Some(&(_, index)) = self.alarms.first().filter(|&&(due, _)| due <= now) {
            self.set_alarm(index, None);
            self.to_tend.insert(index);
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<NodeIndex> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn find_or_add(&mut self, name: &str, now: Timestamp) -> NodeIndex {
        self.find(name).unwrap_or_else(|| {
            let index = self.all.len();
            let record = NodeRecord {
                name: name.to_owned(),
                ..NodeRecord::default()
            };
            self.all.push(Node {
                record,
                ..Node::default()
            });
            self.in_service.push(false);
            Arc::make_mut(&mut self.by_name).insert(name.into(), index);
            self.has_changed = true;
            self.set_silent(index, Some(now));
            index
        })
    }

    pub(crate) fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.view.name == name)
    }

    pub(crate) fn partition_records(&self) -> Vec<PartitionRecord> {
        self.partitions
            .iter()
            .map(|partition| partition.record.clone())
            .chain(self.deleted_partitions.clone())
            .collect()
    }

    /// The next allocation under this name may be quite another, so one that is out of touch is as declared again.
    pub(crate) fn forget_grant(&mut self, index: NodeIndex) {
        let node = &self.all[index];
        if node.jobs.is_empty()
            && node
                .record
                .registration
                .as_ref()
                .is_some_and(|registration| registration.grant.is_some())
        {
            self.set_registration(index, None);
        }
    }

    pub(crate) fn set_registration(&mut self, index: NodeIndex, registration: Option<NodeRegistration>) {
        let node = &mut self.all[index];
        let before = (node.hardware, node.whole);
        node.record.registration = registration;
        node.settle_hardware();
        self.has_changed |= (node.hardware, node.whole) != before;
    }

    pub(crate) fn set_weight(&mut self, index: NodeIndex, weight: u32) {
        let node = &mut self.all[index];
        node.record.changed_weight = Some((node.configured_weight(), weight));
        self.has_changed = true;
    }

    pub(crate) fn set_features(&mut self, index: NodeIndex, features: Vec<String>) {
        let node = &mut self.all[index];
        node.record.changed_features = Some([node.configured_features().into(), features]);
    }

    /// Call when what a node has free may have changed.
    pub(crate) fn refresh(&mut self, index: NodeIndex) {
        self.free_index.set(index, self.all[index].free());
        self.in_service[index] = self.all[index].takes_jobs();
    }

    pub(crate) fn takes_jobs(&self, index: NodeIndex) -> bool {
        self.in_service[index]
    }

    /// Nodes join by the thousand, so this is done once for all of a round's.
    pub(crate) fn regroup_if_changed(&mut self, config: &Config) {
        if self.has_changed {
            self.regroup(config, self.partition_records());
        }
    }

    pub(crate) fn set_silent(&mut self, index: NodeIndex, since: Option<Timestamp>) {
        self.stop_waiting_for(index);
        self.all[index].silent_since = since;
        if let Some(since) = since.filter(|_| self.all[index].record.should_respond()) {
            self.silences.insert((since, index));
        }
        self.refresh(index);
    }

    /// Gives a silent node its whole time again, if it should be responding, and otherwise stops waiting for it.
    pub(crate) fn restart_silence(&mut self, index: NodeIndex, now: Timestamp) {
        if self.all[index].silent_since.is_some() {
            self.set_silent(index, Some(now));
        }
    }

    pub(crate) fn move_silences(&mut self, by_ms: i64) {
        for (since, index) in std::mem::take(&mut self.silences) {
            self.set_silent(index, Some(since.plus_ms(by_ms)));
        }
    }

    pub(crate) fn stop_waiting_for(&mut self, index: NodeIndex) {
        if let Some(since) = self.all[index].silent_since {
            self.silences.remove(&(since, index));
        }
    }

    /// Out of touch, and not yet given up.
    pub(crate) fn is_awaited(&self, index: NodeIndex) -> bool {
        self.all[index]
            .silent_since
            .is_some_and(|since| self.silences.contains(&(since, index)))
    }

    pub(crate) fn longest_silence(&self) -> Option<(Timestamp, NodeIndex)> {
        self.silences.first().copied()
    }

    /// The nodes that belong to the cluster now, in the order of their names.
    pub(crate) fn current(&self, config: &Config) -> Vec<NodeIndex> {
        let belongs = |&index: &NodeIndex| config.nodes.is_empty() || self.all[index].declared.is_some();
        let mut current: Vec<_> = (0..self.all.len()).filter(belongs).collect();
        current.sort_by_cached_key(|&index| hostlist::natural_order(self.all[index].name()));
        current
    }

    pub(crate) fn regroup(&mut self, config: &Config, mut records: Vec<PartitionRecord>) {
        let current = self.current(config);
        self.deleted_partitions = records
            .extract_if(.., |record| record.origin == PartitionOrigin::Deleted)
            .collect();
        // Only a new configuration, beside partitions that were changed by hand, can need too many. All then share one.
        let slots = cap_slots(&records).unwrap_or_else(|_| {
            records
                .iter()
                .map(|record| record.rules().max_cpus_per_node.map(|_| 0))
                .collect()
        });
        let group = |(number, record): (usize, PartitionRecord)| {
            let (configured, change) = (&record.config, &record.change);
            let is_alone = config.partitions.len() <= 1 && record.origin == PartitionOrigin::Configured;
            let named: Option<HashSet<&str>> = record.nodes().map(|names| names.iter().map(String::as_str).collect());
            let is_member = |&index: &NodeIndex| {
                named
                    .as_ref()
                    .is_none_or(|named| named.contains(self.all[index].name()))
            };
            let members: Vec<_> = current.iter().copied().filter(is_member).collect();
            let even_share = |&index: &NodeIndex| {
                let whole = self.all[index].whole();
                whole.memory_mb.checked_div(whole.cpus.into())
            };
            let view = PartitionView {
                name: configured.name.clone(),
                nodes: members.iter().map(|&index| self.all[index].name().to_owned()).collect(),
                is_default: change.is_default.unwrap_or(configured.default || is_alone),
                state: change.state.or(configured.state).unwrap_or_default(),
                default_time: change.default_time.or(configured.default_time.map(|time| time.0)),
                max_time: change
                    .max_time
                    .or(configured.max_time.map(|time| time.0))
                    .unwrap_or(TimeLimit::Unlimited),
                max_nodes: change.max_nodes.or(configured.max_nodes).filter(|&max| max != u32::MAX),
                default_memory: change.default_memory.or(config.default_memory(configured)),
                tier: change.tier.or(configured.priority_tier).unwrap_or(1),
                priority: change.priority.or(configured.priority).unwrap_or(0),
                max_memory_per_cpu_mb: change
                    .max_memory_per_cpu_mb
                    .or(config.max_memory_per_cpu(configured))
                    .filter(|&mb| mb > 0),
                whole_nodes: configured.whole_nodes.unwrap_or(false),
                batch_only: configured.batch_only.unwrap_or(config.batch_only),
                approval_above: configured
                    .approval_above
                    .or(config.approval_above)
                    .map_or(TimeLimit::Unlimited, |time| time.0),
                rules: record.rules(),
                is_unlisted: false,
                preemption: change.preemption.unwrap_or(
                    (configured.preemptible == Some(true)).then_some(config.preempted_jobs.for_first_release()),
                ),
                suspends: change.preemption.is_none() && config.preempted_jobs == Preemption::Suspend,
            };
            let even = Memory::PerCpu(
                members
                    .iter()
                    .filter_map(even_share)
                    .chain(view.max_memory_per_cpu_mb)
                    .min()
                    .unwrap_or(0),
            );
            let wholes = members
                .iter()
                .map(|&index| self.all[index].whole())
                .filter(|whole| whole.cpus > 0);
            let NodeResources { cpus, memory_mb, .. } = wholes.reduce(NodeResources::min).unwrap_or_default();
            let leanest = NodeSummary {
                cpus,
                gpus: 0,
                memory_mb,
            };
            let mut name_order = Vec::from_iter(0..members.len());
            name_order.sort_by_cached_key(|&place| self.all[members[place]].preference());
            let members = Vec::from_iter(name_order.iter().map(|&place| members[place]));
            let preference = |place: usize| self.all[members[place]].preference();
            let leaf_of = |&index: &NodeIndex| self.switches.leaf_of(self.all[index].name());
            let leaves = Vec::from_iter(members.iter().filter(|_| !config.switches.is_empty()).map(leaf_of));
            Partition {
                switch_widths: partition::switch_widths(&self.switches, &leaves),
                leaves,
                grades: (1..members.len())
                    .filter(|&place| preference(place) != preference(place - 1))
                    .collect(),
                name_order,
                cap_slot: slots[number],
                most_cpus: members
                    .iter()
                    .map(|&index| self.all[index].whole.cpus)
                    .max()
                    .unwrap_or(0),
                cpus: members
                    .iter()
                    .fold(0, |sum, &index| sum.saturating_add(self.all[index].whole.cpus)),
                default_memory: view.default_memory.unwrap_or(even),
                record,
                view,
                number,
                leanest,
                members,
            }
        };
        self.partitions = records.into_iter().enumerate().map(group).collect();
        self.free_index = FreeIndex::new(&self.partitions, self.all.iter().map(Node::free).collect());
        self.in_service = self.all.iter().map(Node::takes_jobs).collect();
        self.capacities = FreeIndex::new(&self.partitions, self.all.iter().map(Node::whole).collect());
        self.plan_suspensions(config);
        self.has_changed = false;
    }

    fn tenancy(&self, job: &Job) -> Tenancy {
        let mut capped = self.partitions.iter().filter(|partition| partition.cap_slot.is_some());
        Tenancy {
            shares_cpus: job.limits.shares_cpus,
            cap_slot: capped
                .find(|partition| partition.view.name == job.limits.partition)
                .and_then(|partition| partition.cap_slot),
        }
    }

    /// What the job will give back when it ends.
    pub(crate) fn claims_of(&self, job: &Job) -> Claims {
        let mut claims = Claims::from_iter(self.claims_for(job, job.held_allocations()));
        for claim in claims.iter_mut() {
            claim.amount = less_lent_cpus(claim.amount, job);
        }
        claims
    }

    pub(crate) fn claims_for<'a>(
        &self,
        job: &Job,
        allocations: impl IntoIterator<Item = &'a NodeAllocation>,
    ) -> impl Iterator<Item = Claim> {
        let tenancy = self.tenancy(job);
        allocations.into_iter().filter_map(move |allocation| {
            let node = self.find(&allocation.node)?;
            let amount = self.all[node].amount_of(allocation, tenancy);
            Some(Claim { node, amount })
        })
    }

    /// Whether a job that has lent its CPUs would be within its partition's share of each node with them.
    pub(crate) fn has_room_under_cap(&self, job: &Job) -> bool {
        let partition = self.partition(&job.limits.partition);
        let cap = partition.and_then(|partition| partition.cap_slot.zip(partition.view.rules.max_cpus_per_node));
        cap.is_none_or(|(slot, most)| {
            self.claims_for(job, job.held_allocations())
                .all(|Claim { node, amount }| {
                    let used = self.all[node].used.capped_cpus[slot];
                    used == 0 || used + amount.cpus <= most
                })
        })
    }

    pub(crate) fn occupy(&mut self, job: &Job) {
        let tenancy = self.tenancy(job);
        self.change_each(job, |node, allocation| {
            match job.cpu_tenure() {
                CpuTenure::Held => {
                    node.take_cpus(&allocation.cpus, tenancy);
                    node.take_cpus(&allocation.idle_cpus, tenancy);
                }
                CpuTenure::Reclaimed => drop(node.reclaimed_cpus.insert(job.id, allocation.held_cpus())),
                CpuTenure::Lent | CpuTenure::LentTo(_) => {}
            }
            node.used = node.used.plus(less_lent_cpus(node.amount_of(allocation, tenancy), job));
            node.jobs.insert(job.id);
            node.idle_since = None;
        });
    }

    pub(crate) fn vacate(&mut self, job: &Job) {
        let tenancy = self.tenancy(job);
        self.change_each(job, |node, allocation| {
            if job.cpu_tenure().is_held() {
                node.give_back_cpus(&allocation.cpus, tenancy);
                node.give_back_cpus(&allocation.idle_cpus, tenancy);
            }
            node.reclaimed_cpus.remove(&job.id);
            node.used = node
                .used
                .minus(less_lent_cpus(node.amount_of(allocation, tenancy), job));
            node.jobs.remove(&job.id);
        });
    }

    fn change_each(&mut self, job: &Job, change: impl Fn(&mut Node, &NodeAllocation)) {
        for allocation in job.held_allocations() {
            if let Some(index) = self.find(&allocation.node) {
                change(&mut self.all[index], allocation);
                self.refresh(index);
                if self.all[index].jobs.is_empty() {
                    self.to_tend.insert(index);
                }
            }
        }
    }
}

fn less_lent_cpus(amount: NodeResources, job: &Job) -> NodeResources {
    if job.cpu_tenure().is_held() {
        amount
    } else {
        amount.minus(amount.only_cpus())
    }
}
