//! Lets a job into the queue, or refuses it with the reason.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use muster_model::{
    Accrual, ArrayMembership, ArrayRequest, Component, CpuTime, EffectiveLimits, Exit, Hold, IdempotencyKey, Identity,
    IndexSet, Job, JobId, JobRequest, PartitionState, Phase, Principal, Refusal, Role, Shape, StoredScript, Submission,
    TimeLimit, Timestamp, USUAL_MAX_JOBS_PER_USER, Unsatisfiable,
};

use crate::cluster::Cluster;
use crate::index::by_user::UserJobs;
use crate::index::queue::ResourceRequest;
use crate::index::usage::{AssociationKey, ResourceUse};
use crate::nodes::partition::Partition;
use crate::nodes::shards;
use crate::placement::select::NodeSelector;

/// The most tasks in one job or step.
pub(crate) const MAX_TASKS: u32 = 1 << 22;
pub(crate) const MAX_COMPONENTS: usize = 128;

impl Cluster {
    /// A job without a script is attended: it lasts until its client releases it.
    pub fn submit(
        &mut self,
        caller: &Principal,
        submission: Submission,
        script: Option<StoredScript>,
    ) -> Result<JobId, Refusal> {
        if let Some(id) = self.submitted_with(caller.identity.uid, submission.key) {
            return Ok(id);
        }
        self.nodes.regroup_if_changed(&self.config);
        let jobs = self.admit(caller, submission, script)?;
        let id = jobs[0].id;
        for mut job in jobs {
            self.interner.intern(&mut job);
            self.create(Job {
                priority: self.priority(&job).priority(),
                ..job
            });
        }
        Ok(id)
    }

    pub fn submitted_with(&self, uid: u32, key: IdempotencyKey) -> Option<JobId> {
        self.owners.get(uid)?.by_key.get(&key).copied()
    }

    /// Makes at least one job, and queues none.
    fn admit(
        &self,
        caller: &Principal,
        submission: Submission,
        script: Option<StoredScript>,
    ) -> Result<Vec<Job>, Refusal> {
        let Submission {
            key,
            components,
            array_tasks,
            protocol: _,
        } = submission;
        self.check_open()?;
        if !(1..=MAX_COMPONENTS).contains(&components.len()) {
            return Err(Refusal::Invalid(format!(
                "a job must have from 1 to {MAX_COMPONENTS} components"
            )));
        }
        if let Some(tasks) = &array_tasks {
            self.check_array(tasks, script.is_some() && components.len() == 1)?;
        }
        let count = components.len() as u32;
        self.check_job_count(&caller.identity, count)?;
        let leader = self.fresh_ids(count)?;
        let owner = Arc::new(caller.identity.clone());
        let script = script.map(Arc::new);
        let job = |(mut request, offset): (JobRequest, u32)| {
            let throttle = request.array.as_ref().and_then(|array| array.throttle);
            request.array = array_tasks.as_ref().map(|tasks| ArrayRequest::over(tasks, throttle));
            if request.nice < 0 && !is_set_by_filter(&request, "nice") {
                caller.must_be(Role::Operator, "raise a job's priority")?;
            }
            if request.priority.is_some() {
                caller.must_be(Role::Operator, "set a job's priority")?;
            }
            if request.recurrence.is_some() && (count > 1 || array_tasks.is_some() || script.is_none()) {
                return Err(Refusal::Invalid(
                    "only a plain batch job can recur, and no array or heterogeneous job".into(),
                ));
            }
            if count > 1 && request.retry.as_ref().is_some_and(|retry| !retry.is_off()) {
                return Err(Refusal::Invalid(
                    "a heterogeneous job cannot be retried; drop --retry-mem and --retry-time".into(),
                ));
            }
            self.await_turn(&mut request)?;
            let limits = self.check_request(&owner, &mut request, script.is_some())?;
            self.check_groups(caller, &request)?;
            self.check_submissions(
                &AssociationKey::of(&owner, &request),
                array_tasks.as_ref().map_or(count, IndexSet::len),
            )?;
            let id = JobId(leader.0 + offset);
            Ok(Job {
                id,
                key,
                owner: owner.clone(),
                script: script.clone(),
                limits,
                array: array_tasks.clone().map(|tasks| ArrayMembership {
                    id,
                    tasks,
                    is_remainder: true,
                }),
                component: (count > 1).then_some(Component { leader, offset, count }),
                attended: script.is_none(),
                submitted: self.now,
                freed: self.now,
                approved: None,
                priority: 0,
                estimate: None,
                phase: Phase::Pending,
                hold: request.hold.then_some(Hold::User),
                is_held_by_owner: false,
                dependency: self.resolve_dependency(None, request.dependency.clone())?,
                request: Arc::new(request),
                blocked: None,
                attempt: 0,
                node_failures: 0,
                run: None,
                ended: None,
                steps: Vec::new(),
                next_step: 0,
                exit: Exit::SUCCESS,
                worst_step_exit: Exit::SUCCESS,
                cpu_time: CpuTime::default(),
                failure: None,
                fault_history: None,
                is_from_untrusted_host: caller.is_on_untrusted_host,
                accrual: Accrual::Free,
            })
        };
        let jobs = components
            .into_iter()
            .zip(0..)
            .map(job)
            .collect::<Result<Vec<_>, _>>()?;
        jobs.iter().try_for_each(|job| self.check_not_barred(job))?;
        let first = &jobs[0];
        let requests = jobs.iter().map(|job| ResourceRequest::of(&job.request));
        if jobs
            .iter()
            .any(|job| (&job.request.account, job.request.qos()) != (&first.request.account, first.request.qos()))
        {
            return Err(Refusal::Invalid(
                "a job's components must have one account and one quality of service".into(),
            ));
        }
        if count > 1 && !self.could_ever_place(&Vec::from_iter(requests)) {
            let partition = first.limits.partition.to_string();
            return Err(Refusal::Unsatisfiable {
                partition,
                unsatisfiable: Unsatisfiable::Together,
                elsewhere: Vec::new(),
            });
        }
        Ok(jobs)
    }

    pub(crate) fn check_open(&self) -> Result<(), Refusal> {
        if self.closing {
            Err(Refusal::Unavailable("the cluster is being stopped".into()))
        } else {
            Ok(())
        }
    }

    pub(crate) fn check_job_count(&self, owner: &Identity, more: u32) -> Result<(), Refusal> {
        let most = self.config.max_jobs_per_user.unwrap_or(USUAL_MAX_JOBS_PER_USER);
        let live = self.owners.get(owner.uid).map_or(0, UserJobs::live_jobs);
        if live.saturating_add(more) > most {
            Err(Refusal::TooManyJobs(most))
        } else {
            Ok(())
        }
    }

    /// The first of `count` unused ids.
    pub(crate) fn fresh_ids(&self, count: u32) -> Result<JobId, Refusal> {
        match self.last_job.0.checked_add(count) {
            Some(_) => Ok(JobId(self.last_job.0 + 1)),
            None => Err(Refusal::Unavailable("every job id has been used".into())),
        }
    }

    fn check_array(&self, tasks: &IndexSet, is_one_script: bool) -> Result<(), Refusal> {
        match tasks.last() {
            Some(last) if last >= self.config.max_array_size => Err(Refusal::ArrayTooLarge {
                last,
                max_size: self.config.max_array_size,
            }),
            Some(_) if is_one_script => Ok(()),
            _ => Err(Refusal::Invalid(
                "an array must have at least one task, and be a batch job of one component".into(),
            )),
        }
    }

    /// Fills in the partitions, best tier first, and returns the limits of the first.
    pub(crate) fn check_request(
        &self,
        owner: &Identity,
        request: &mut JobRequest,
        is_batch: bool,
    ) -> Result<EffectiveLimits, Refusal> {
        self.check_shape(&request.shape)?;
        self.check_licences(request)?;
        let mut partitions = self.named_partitions(&request.partitions)?;
        partitions.sort_by_key(|partition| Reverse(partition.view.tier));
        request.partitions = partitions.iter().map(|partition| partition.view.name.clone()).collect();
        self.entitle(owner, request)?;
        self.apply_qos_flags(request)?;
        self.check_reservation(owner, request)?;
        let first = partitions[0];
        if request.shape.cpus_per_task.is_none()
            && let Some(usual) = first.view.rules.default_cpus_per_gpu
            && let Some(gpus) = &mut request.shape.gpus
        {
            gpus.cpus_per_gpu.get_or_insert(usual);
        }
        for partition in &partitions {
            self.check_partition(partition, owner, request, is_batch)?;
        }
        let takes = |partition: &&Partition| self.unsatisfiable_in(partition, request).is_none();
        if let Some(unsatisfiable) = self
            .unsatisfiable_in(first, request)
            .filter(|_| !partitions[1..].iter().any(takes))
        {
            return Err(Refusal::Unsatisfiable {
                partition: first.view.name.clone(),
                unsatisfiable,
                elsewhere: self.open_to(owner, request, &|_| true),
            });
        }
        let key = AssociationKey::of(owner, request);
        if request.time_limit.is_none() && self.limit_kinds.any {
            // A job that names no time gets no more than its limits allow.
            let usual = partitions
                .iter()
                .map(|partition| partition.limits(&request.shape, None).time_limit);
            let least = ResourceUse::default().with_request(&request.shape, &self.limits_in(first, request));
            let cap = self
                .longest_time(&key, &least)
                .filter(|&most| Some(most) < usual.clone().max());
            request.time_limit = cap.and_then(|cap| usual.chain([cap]).min());
        }
        let limits = self.limits_in(first, request);
        if let Some(least) = request.least_time.filter(|&least| least > limits.time_limit) {
            return Err(Refusal::Invalid(format!(
                "--time-min={least} is above the job's time limit of {}; lower it, or raise --time",
                limits.time_limit
            )));
        }
        if self.refuses_over_limit(&key)
            && let Some(violation) = self.lasting_violation(owner, request)
        {
            return Err(Refusal::OverLimit(violation, 0));
        }
        if let Some(name) = &request.reservation
            && !self.could_ever_place(&[ResourceRequest::of(request)])
        {
            return Err(Refusal::Unsatisfiable {
                partition: limits.partition.into(),
                unsatisfiable: Unsatisfiable::Reservation(name.clone()),
                elsewhere: Vec::new(),
            });
        }
        match latest_start(request, limits.time_limit) {
            Some(latest) if latest < self.now.max(request.begin.unwrap_or_default()) => Err(Refusal::Deadline),
            _ => Ok(limits),
        }
    }

    fn check_partition(
        &self,
        partition: &Partition,
        owner: &Identity,
        request: &JobRequest,
        is_batch: bool,
    ) -> Result<(), Refusal> {
        let name = || partition.view.name.clone();
        if matches!(partition.view.state, PartitionState::Drain | PartitionState::Inactive) {
            return Err(Refusal::PartitionClosed(name()));
        }
        self.check_entry(partition, owner, request)?;
        if partition.view.batch_only && !is_batch {
            let elsewhere = self.open_to(owner, request, &|other| !other.view.batch_only);
            return Err(Refusal::BatchOnly {
                partition: name(),
                elsewhere,
            });
        }
        match request
            .time_limit
            .filter(|_| !partition.allows_time(&request.shape, request.time_limit))
        {
            Some(asked) => Err(Refusal::TooLong {
                asked,
                partition: name(),
                max: partition.view.max_time,
                longer: self.open_to(owner, request, &|other| other.view.max_time >= asked),
            }),
            None => Ok(()),
        }
    }

    fn check_shape(&self, shape: &Shape) -> Result<(), Refusal> {
        let counts = [
            shape.tasks,
            shape.tasks_per_node,
            shape.cpus_per_task,
            shape.threads_per_core,
            shape.nodes.map(|nodes| nodes.min),
            shape.gpus.as_ref().map(|gpus| gpus.gpus.count),
        ];
        let placed = shape.tasks_on_required.iter().flatten();
        if counts.iter().flatten().chain(placed).any(|&count| count == 0) || shape.least_tasks() > MAX_TASKS {
            return Err(Refusal::Invalid(format!(
                "a job must have from 1 to {MAX_TASKS} tasks, each with a CPU and a node"
            )));
        }
        let mut named = shape
            .required_nodes
            .iter()
            .chain(&shape.excluded_nodes)
            .chain(shape.only_nodes.iter().flatten());
        if let Some(name) = named.find(|name| self.nodes.find(name).is_none()) {
            return Err(Refusal::UnknownNode(name.clone()));
        }
        if shape.gpus.is_some() && shards::asked(&shape.resources) > 0 {
            return Err(Refusal::Invalid(
                "a job has whole GPUs or shards of one, and not both; drop one of them".into(),
            ));
        }
        if let Some(preference) = &shape.preference {
            let counted = preference.counted.iter().map(|(test, _)| test);
            let mut tests = preference.every.iter().chain(&preference.alike).chain(counted);
            if !tests.any(|test| self.nodes.all.iter().any(|node| test.passes(node.features()))) {
                return Err(Refusal::Invalid(format!(
                    "Invalid feature specification\nNo node has what --prefer={} names; sinfo -o %f lists the features.",
                    preference.text
                )));
            }
        }
        let known = || self.config.nodes.iter().flat_map(|node| node.resources.keys());
        if let Some((name, _)) = shape
            .resources
            .iter()
            .find(|(name, _)| !known().any(|known_name| known_name == name))
        {
            let known = BTreeSet::from_iter(known().cloned()).into_iter().collect();
            return Err(Refusal::UnknownResource {
                name: name.clone(),
                known,
            });
        }
        let mut features = shape.constraint.iter().flat_map(|constraint| constraint.features());
        match features.find(|name| !self.nodes.all.iter().any(|node| node.features().contains(name))) {
            Some(name) => {
                let known: BTreeSet<_> = self.nodes.all.iter().flat_map(|node| node.features()).collect();
                Err(Refusal::UnknownFeature {
                    name: name.clone(),
                    known: known.into_iter().cloned().collect(),
                })
            }
            None => Ok(()),
        }
    }

    /// The named partitions, or else the default one.
    pub(crate) fn named_partitions(&self, names: &[String]) -> Result<Vec<&Partition>, Refusal> {
        let known = || {
            self.nodes
                .partitions
                .iter()
                .filter(|partition| !partition.view.rules.hidden)
                .map(|partition| partition.view.name.clone())
                .collect()
        };
        if names.is_empty() {
            let default = self.nodes.partitions.iter().find(|partition| partition.view.is_default);
            return default
                .map(|default| vec![default])
                .ok_or_else(|| Refusal::NoDefaultPartition { known: known() });
        }
        let unknown = |name: &String| Refusal::UnknownPartition {
            name: name.clone(),
            known: known(),
        };
        names
            .iter()
            .map(|name| self.nodes.partition(name).ok_or_else(|| unknown(name)))
            .collect()
    }

    pub(crate) fn unsatisfiable_in(&self, partition: &Partition, request: &JobRequest) -> Option<Unsatisfiable> {
        NodeSelector::new(
            &self.nodes,
            partition,
            &request.shape,
            &partition.limits(&request.shape, request.time_limit),
        )
        .unsatisfiable()
    }

    pub(crate) fn partitions_of<'a>(&'a self, request: &'a JobRequest) -> impl Iterator<Item = &'a Partition> {
        request.partitions.iter().filter_map(|name| self.nodes.partition(name))
    }
}

fn is_set_by_filter(request: &JobRequest, field: &str) -> bool {
    request
        .filter_notes
        .iter()
        .flat_map(|notes| &notes.changes)
        .any(|[name, ..]| name == field)
}

/// The last moment at which a job with a deadline can start.
pub(crate) fn latest_start(request: &JobRequest, limit: TimeLimit) -> Option<Timestamp> {
    let needed = request.least_time.unwrap_or(limit);
    Some(request.deadline?.plus_seconds(-needed.seconds().unwrap_or(0)))
}

/// A job that names the least time that it needs gets only as much as fits before its deadline.
pub(crate) fn limit_from(now: Timestamp, request: &JobRequest, limit: TimeLimit) -> TimeLimit {
    let Some((deadline, least)) = request.deadline.zip(request.least_time) else {
        return limit;
    };
    let minutes = u32::try_from(deadline.since(now).as_secs() / 60).unwrap_or(u32::MAX);
    TimeLimit::Minutes(minutes).max(least).min(limit)
}
