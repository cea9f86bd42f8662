//! Changes to a job that is already queued or running. They are all made, or none is.

use std::sync::Arc;

use muster_model::{
    Change, EffectiveLimits, Event, JobId, JobRequest, MailRequest, Principal, Refusal, Role, TimeLimit,
};

use crate::cluster::Cluster;
use crate::index::Direction;
use crate::index::usage::AssociationKey;

impl Cluster {
    pub(crate) fn change(&mut self, caller: &Principal, id: JobId, changes: &[Change]) -> Result<(), Refusal> {
        let job = if caller.is_on_untrusted_host {
            self.job_to_enter(caller, id)?
        } else {
            self.jobs[&id].clone()
        };
        let mut request = JobRequest::clone(&job.request);
        let mut dependency = None;
        for change in changes {
            if !job.is_pending() && !suits_running_job(change) {
                return Err(job.wrong_state());
            }
            match change {
                Change::Nice(nice) if *nice < request.nice.min(0) => {
                    caller.must_be(Role::Operator, "raise a job's priority")?
                }
                // These would have the job read or write, as its owner, what someone else chose.
                Change::WorkDir(_) | Change::Input(_) | Change::Output(_) | Change::Error(_) | Change::Name(_) => {
                    drop(self.owned_job(caller, id)?)
                }
                Change::Dependency(new) => dependency = Some(self.resolve_dependency(Some(&job), new.clone())?),
                _ => {}
            }
            apply(&mut request, change.clone(), job.limits.time_limit);
        }
        let limits = if job.is_pending() {
            let limits = self.check_request(&job.owner, &mut request, job.script.is_some())?;
            if AssociationKey::of(&job.owner, &request) != AssociationKey::of(&job.owner, &job.request) {
                if job.component.is_some() {
                    return Err(Refusal::Invalid(
                        "the account and quality of service of a heterogeneous job cannot be changed".into(),
                    ));
                }
                self.usage.count_submissions(&job, Direction::Remove);
                let checked = self.check_submissions(&AssociationKey::of(&job.owner, &request), job.count());
                self.usage.count_submissions(&job, Direction::Add);
                checked?;
            }
            limits
        } else {
            let time_limit = request.time_limit.unwrap_or(job.limits.time_limit);
            if time_limit > job.limits.time_limit {
                caller.must_be(Role::Operator, "give a running job more time")?;
            }
            EffectiveLimits {
                time_limit,
                ..job.limits.clone()
            }
        };
        self.change_clock(
            id,
            Event::Changed {
                by: caller.identity.uid,
                request: Arc::new(request),
                limits,
            },
        );
        if let Some(dependency) = dependency {
            self.record(id, Event::DependencyChanged(dependency));
        }
        self.to_review.insert(id);
        self.wake_next_namesake(&job);
        Ok(())
    }

    /// Records an event that moves a job's time limit, and tells its steps.
    pub(crate) fn change_clock(&mut self, id: JobId, event: Event) {
        self.record(id, event);
        let job = self.jobs[&id].clone();
        for step in job.steps.iter().filter(|_| job.is_running()) {
            self.control(id, step.id, job.clock(self.now));
        }
    }
}

fn suits_running_job(change: &Change) -> bool {
    matches!(
        change,
        Change::Name(_)
            | Change::Comment(_)
            | Change::TimeLimit(_)
            | Change::TimeLimitBy(_)
            | Change::Requeue(_)
            | Change::Throttle(_)
            | Change::MailTo(_)
            | Change::MailWhen(..)
            | Change::Nice(_)
    )
}

fn apply(request: &mut JobRequest, change: Change, limit: TimeLimit) {
    let no_mail = || MailRequest {
        to: None,
        when: Vec::new(),
        each_task: false,
    };
    let shape = &mut request.shape;
    match change {
        Change::Name(name) => request.name = name,
        Change::Comment(comment) => request.comment = comment,
        Change::Account(account) => request.account = account,
        Change::Qos(qos) => request.qos = qos,
        Change::Reservation(name) => request.reservation = name,
        Change::Wckey(wckey) => request.wckey = wckey,
        Change::Partitions(partitions) => request.partitions = partitions,
        Change::TimeLimit(limit) => request.time_limit = Some(limit),
        Change::TimeLimitBy(more) => {
            if let TimeLimit::Minutes(minutes) = limit {
                let minutes = i64::from(minutes).saturating_add(more).clamp(1, u32::MAX.into());
                request.time_limit = Some(TimeLimit::Minutes(minutes as u32));
            }
        }
        Change::Begin(begin) => request.begin = Some(begin),
        Change::Deadline(deadline) => request.deadline = Some(deadline),
        Change::Dependency(dependency) => request.dependency = dependency,
        Change::Nice(nice) => request.nice = nice,
        Change::Requeue(requeue) => request.requeue = requeue,
        Change::Throttle(throttle) => {
            for array in request.array.iter_mut() {
                array.throttle = throttle;
            }
        }
        Change::Nodes(nodes) => shape.nodes = Some(nodes),
        Change::Tasks(tasks) => shape.tasks = Some(tasks),
        Change::TasksPerNode(tasks) => shape.tasks_per_node = Some(tasks),
        Change::CpusPerTask(cpus) => shape.cpus_per_task = Some(cpus),
        Change::MinCpusPerNode(cpus) => shape.min_cpus_per_node = Some(cpus),
        Change::Memory(memory) => shape.memory = Some(memory),
        Change::Constraint(constraint) => shape.constraint = constraint,
        Change::RequiredNodes(nodes) => {
            shape.required_nodes = nodes;
            shape.only_nodes = None;
            shape.tasks_on_required = None;
        }
        Change::ExcludedNodes(nodes) => shape.excluded_nodes = nodes,
        Change::MailTo(address) => request.mail.get_or_insert_with(no_mail).to = Some(address),
        Change::MailWhen(when, each_task) => {
            let mail = request.mail.get_or_insert_with(no_mail);
            mail.when = when;
            mail.each_task = each_task;
        }
        Change::WorkDir(path) => request.work_dir = path,
        Change::Input(pattern) => request.input = Some(pattern),
        Change::Output(pattern) => request.output = Some(pattern),
        Change::Error(pattern) => request.error = Some(pattern),
    }
}
