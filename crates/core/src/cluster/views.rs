//! Answers to questions. Nothing here changes anything.

use std::collections::BTreeSet;
use std::iter::successors;
use std::sync::Arc;

use muster_model::{
    ClusterView, Config, Enforced, Filter, Job, JobId, JobState, NodeConfig, NodeView, PartitionView, PendingReason,
    Principal, Refusal, Timestamp, Unenforced,
};

use super::{Cluster, WORK_PER_ROUND, weight};
use crate::nodes::node::{Node, NodeIndex};
use crate::nodes::resources::numbers;

/// Listing a job is quicker than doing anything with it, and holding it against a filter is quicker still.
const LISTED_PER_ROUND: usize = 3 * WORK_PER_ROUND;
const LOOKS_PER_ROUND: usize = 60 * WORK_PER_ROUND;

impl Cluster {
    /// The switches above a node, the highest first.
    pub fn switches_above(&self, node: &str) -> Vec<String> {
        self.nodes.switches.path_to(node)
    }

    /// The matching jobs, in order of id.
    pub fn jobs(&self, filter: &Filter) -> Vec<Job> {
        let slices = successors(Some(self.jobs_from(JobId(0), filter)), |(_, rest)| {
            Some(self.jobs_from((*rest)?, filter))
        });
        slices.flat_map(|(jobs, _)| jobs).collect()
    }

    /// One round's worth of the matching jobs, and where to resume.
    pub fn jobs_from(&self, from: JobId, filter: &Filter) -> (Vec<Job>, Option<JobId>) {
        let shown = |job: &Job| filter.matches_if_named(job).then(|| self.as_listed(job));
        if filter.jobs.is_empty() {
            return self.slice(from, LISTED_PER_ROUND, shown);
        }
        let mut named = BTreeSet::new();
        let mut rest = None::<JobId>;
        for name in &filter.jobs {
            let (found, unseen) = self.named_from(name, from, LISTED_PER_ROUND);
            named.extend(found);
            rest = rest.into_iter().chain(unseen).min();
        }
        let mut named = named.into_iter().take_while(|&id| rest.is_none_or(|rest| id < rest));
        let jobs = named
            .by_ref()
            .take(LISTED_PER_ROUND)
            .filter_map(|id| shown(&self.jobs[&id]))
            .collect();
        (jobs, named.next().or(rest))
    }

    /// Shows a round's worth of the jobs, and returns where to resume.
    pub fn visit_jobs(&self, from: JobId, mut visit: impl FnMut(&Job)) -> Option<JobId> {
        self.slice(from, LISTED_PER_ROUND, |job| {
            visit(job);
            None::<()>
        })
        .1
    }

    /// Picks from the jobs for as long as a round may. Also returns the next that it would look at.
    pub(crate) fn slice<T>(
        &self,
        from: JobId,
        most: usize,
        mut pick: impl FnMut(&Job) -> Option<T>,
    ) -> (Vec<T>, Option<JobId>) {
        let mut picked = Vec::new();
        let mut work = 0;
        for (looks, job) in self.jobs.values_from(from).enumerate() {
            if looks == LOOKS_PER_ROUND || work >= most {
                return (picked, Some(job.id));
            }
            if let Some(item) = pick(job) {
                picked.push(item);
                work += weight(job);
            }
        }
        (picked, None)
    }

    /// With the reason and the priority that it has now.
    pub fn as_listed(&self, job: &Job) -> Job {
        if !job.is_pending() {
            return job.clone();
        }
        Job {
            blocked: self.listed_reason(job),
            priority: self.priority(job).priority(),
            ..job.clone()
        }
    }

    /// The scheduler looks only at the first job of each class, so the others take their reason from it.
    pub(super) fn listed_reason(&self, job: &Job) -> Option<PendingReason> {
        let leader = job.component.map_or(job.id, |component| component.leader);
        match self
            .scheduler
            .head_of_class(leader)
            .and_then(|head| self.jobs.get(&head))
        {
            Some(_) if self.room_under_throttle(job) == 0 => Some(PendingReason::Throttle),
            Some(head) if head.id == leader => head.blocked.clone(),
            Some(head) => head
                .blocked
                .clone()
                .filter(|blocked| !matches!(blocked, PendingReason::Resources | PendingReason::Preempting)),
            None => self.blocking_reason(job),
        }
    }

    /// How many jobs have started ahead of one that had to wait, since the server did.
    pub fn backfilled_jobs(&self) -> u64 {
        self.scheduler.backfilled()
    }

    pub fn knows(&self, id: JobId) -> bool {
        self.jobs.contains_key(&id) || self.arrays.contains_key(&id)
    }

    /// Whether any of a job, array or heterogeneous job has yet to end.
    pub fn is_alive(&self, id: JobId) -> bool {
        match self.arrays.get(&id) {
            Some(array) => !array.live.is_empty(),
            None => self.members(id).iter().any(|member| !self.jobs[member].has_ended()),
        }
    }

    /// The jobs that hold any node.
    pub fn running_jobs(&self) -> BTreeSet<JobId> {
        self.endings.keys().map(|&(_, id)| id).collect()
    }

    pub fn attended_jobs(&self) -> Vec<JobId> {
        self.jobs
            .values()
            .filter(|job| job.attended && !job.has_ended() && job.id == job.family())
            .map(|job| job.id)
            .collect()
    }

    pub fn node(&self, name: &str) -> Option<NodeView> {
        self.nodes.find(name).map(|index| self.node_view(index))
    }

    pub fn takes_jobs(&self, node: &str) -> bool {
        self.nodes.find(node).is_some_and(|index| self.nodes.takes_jobs(index))
    }

    /// Where other agents reach it.
    pub fn address_of(&self, node: &str) -> Option<&str> {
        Some(
            &self.nodes.all[self.nodes.find(node)?]
                .record
                .registration
                .as_ref()?
                .address,
        )
    }

    /// The user's latest job that is running on the node.
    pub fn newest_job_on(&self, node: &str, uid: u32) -> Option<&Arc<Job>> {
        let jobs = self.nodes.all[self.nodes.find(node)?]
            .jobs
            .iter()
            .map(|id| &self.jobs[id]);
        jobs.filter(|job| job.owner.uid == uid && job.state() == JobState::Running)
            .max_by_key(|job| (job.started(), job.id))
    }

    /// As the configuration lists it.
    pub fn declared_node(&self, name: &str) -> Option<&NodeConfig> {
        self.nodes.all[self.nodes.find(name)?].declared.as_ref()
    }

    /// Each with its count of CPUs.
    pub fn partitions(&self) -> impl Iterator<Item = (&PartitionView, u32)> {
        self.nodes
            .partitions
            .iter()
            .map(|partition| (&partition.view, partition.cpus))
    }

    pub fn is_node(&self, name: &str) -> bool {
        self.config.nodes.is_empty()
            || self
                .nodes
                .find(name)
                .is_some_and(|index| self.nodes.all[index].declared.is_some())
    }

    pub fn view(&self) -> ClusterView {
        ClusterView {
            name: self.config.name.clone(),
            licences: self.licences(),
            reservations: self.all_reservations(),
            nodes: self
                .nodes
                .current(&self.config)
                .into_iter()
                .map(|index| self.node_view(index))
                .collect(),
            partitions: self
                .nodes
                .partitions
                .iter()
                .map(|partition| partition.view.clone())
                .collect(),
        }
    }
}

/// What the node's jobs are not held to, and why.
fn unenforced(config: &Config, node: &Node) -> Vec<(Enforced, Unenforced)> {
    let has_gpu_files = node
        .declared
        .as_ref()
        .is_some_and(|declared| !declared.gpu_files.is_empty());
    let why = |limit| match limit {
        _ if !config.enforce.contains(&limit) => Some(Unenforced::SwitchedOff),
        Enforced::Cpus if !node.binds() => Some(Unenforced::Declared),
        Enforced::Gpus if !has_gpu_files && node.found_gpus().is_empty() => Some(Unenforced::Declared),
        _ => {
            let mut unable = node
                .record
                .registration
                .iter()
                .flat_map(|registration| &registration.cannot_enforce);
            unable
                .find(|(unenforced, _)| *unenforced == limit)
                .map(|(_, why)| Unenforced::Unable(why.clone()))
        }
    };
    Enforced::ALL
        .into_iter()
        .filter_map(|limit| Some((limit, why(limit)?)))
        .collect()
}

impl Cluster {
    fn node_view(&self, index: NodeIndex) -> NodeView {
        let config = &self.config;
        let node = &self.nodes.all[index];
        let active = self
            .reservations
            .iter()
            .filter(|booking| booking.reservation.is_active(self.now) && booking.nodes.get(&index) == Some(&None));
        let reservation = active
            .map(|booking| &booking.reservation)
            .max_by_key(|reservation| reservation.is_maintenance);
        NodeView {
            reservation: reservation.map(|reservation| (reservation.name.clone(), reservation.is_maintenance)),
            record: node.record.clone(),
            hardware: node.hardware,
            features: node.features().to_vec(),
            responding: node.is_responding(),
            load: node.load.filter(|_| node.is_responding()),
            weight: Some(node.weight()),
            reserved_memory_mb: node.hardware.memory_mb - node.whole.memory_mb,
            binds: node.binds(),
            used_cpus: node.used_cpus.len() + node.jobs_on_cpus.iter().filter(|&&jobs| jobs > 0).count() as u32,
            used_memory_mb: node.used.memory_mb,
            gpus: node.gpus.clone(),
            used_gpus: numbers(node.used.gpus),
            gpu_files: node
                .declared
                .as_ref()
                .map(|declared| declared.gpu_files.clone())
                .unwrap_or_default(),
            resources: node
                .resources()
                .zip(node.used.counted)
                .map(|((name, &all), used)| (name.clone(), all, used))
                .collect(),
            unenforced: unenforced(config, node),
        }
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn last_job(&self) -> JobId {
        self.last_job
    }

    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(&id)
    }

    /// The job, if the caller is its owner or root.
    pub fn owned_job(&self, caller: &Principal, id: JobId) -> Result<Arc<Job>, Refusal> {
        let job = self.jobs.get(&id).ok_or(Refusal::UnknownJob(id))?;
        if caller.may_act_for(&job.owner) {
            Ok(job.clone())
        } else {
            Err(Refusal::NotOwner {
                job: id,
                owner: self.name_owner(&job.owner.user),
            })
        }
    }
}
