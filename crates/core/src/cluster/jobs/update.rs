//! Changes to a job that is already queued or running. They are all made, or none is.

use std::sync::Arc;

use muster_model::{Change, EffectiveLimits, Event, JobId, JobRequest, Memory, Principal, Refusal, Role, Tres};

use super::shrink::nodes_to_release;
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
        let mut released = Vec::new();
        for change in changes {
            if job.is_running() && matches!(change, Change::Nodes(_) | Change::RequiredNodes(_)) {
                released = nodes_to_release(&job, change)?;
                continue;
            }
            if !job.is_pending() && !suits_running_job(change) {
                return Err(job.wrong_state());
            }
            match change {
                Change::Nice(nice) if *nice < request.nice.min(0) => {
                    caller.must_be(Role::Operator, "raise a job's priority")?
                }
                Change::Priority(_) => caller.must_be(Role::Operator, "set a job's priority")?,
                Change::AdminComment(_) => caller.must_be(Role::Operator, "write a job's AdminComment")?,
                Change::CpusPerGpu(_) | Change::Memory(Memory::PerGpu(_)) if request.shape.gpus.is_none() => {
                    return Err(Refusal::Invalid(
                        "the job has no GPUs; give it some with Gres= first".into(),
                    ));
                }
                // These would have the job read or write, as its owner, what someone else chose.
                Change::WorkDir(_) | Change::Input(_) | Change::Output(_) | Change::Error(_) | Change::Name(_) => {
                    drop(self.owned_job(caller, id)?)
                }

                Change::Dependency(new) => dependency = Some(self.resolve_dependency(Some(&job), new.clone())?),
                _ => {}
            }
            change.clone().apply(&mut request, job.limits.time_limit);
        }
        let limits = if job.is_pending() {
            let limits = self.check_request(&job.owner, &mut request, job.script.is_some())?;
            if request.partitions != job.request.partitions && caller.role < Role::Operator {
                self.check_groups(caller, &request)?;
            }
            if AssociationKey::of(&job.owner, &request) != AssociationKey::of(&job.owner, &job.request) {
                if job.component.is_some()
                    && (&request.account, request.qos()) != (&job.request.account, job.request.qos())
                {
                    return Err(Refusal::Invalid(
                        "the account and quality of service of a heterogeneous job cannot be changed".into(),
                    ));
                }
                self.count_queued(&job, Tres::Submissions, job.count(), Direction::Remove);
                let checked = self.check_submissions(&AssociationKey::of(&job.owner, &request), job.count());
                self.count_queued(&job, Tres::Submissions, job.count(), Direction::Add);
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
        if !released.is_empty() {
            self.shrink(id, caller.identity.uid, &released);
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
            self.control(id, step.id, job.clock(step, self.now));
        }
    }
}

fn suits_running_job(change: &Change) -> bool {
    matches!(
        change,
        Change::Name(_)
            | Change::Comment(_)
            | Change::Extra(_)
            | Change::AdminComment(_)
            | Change::Priority(_)
            | Change::TimeLimit(_)
            | Change::TimeLimitBy(_)
            | Change::Requeue(_)
            | Change::Throttle(_)
            | Change::MailTo(_)
            | Change::MailWhen(..)
            | Change::Nice(_)
            | Change::Filtered(_)
    )
}
