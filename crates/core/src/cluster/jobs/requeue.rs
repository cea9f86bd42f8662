//! Sends a job back to the queue, as a new attempt.

use muster_model::{Event, Hold, Job, JobId, JobRequest, MailType, Recovery, Refusal, StopReason};

use crate::cluster::Cluster;
use crate::index::usage::AssociationKey;

/// A job that has lost this many nodes is not requeued again, in case it is what brings them down.
const MAX_NODE_FAILURES: u32 = 5;

impl Cluster {
    /// A hold that the job already has stays as it is.
    pub(crate) fn requeue_ended(&mut self, id: JobId, is_to_be_held: bool) {
        let hold = self.jobs[&id].hold.or(is_to_be_held.then_some(Hold::User));
        self.record(id, Event::Requeued { hold });
        self.wake_dependents(&self.jobs[&id].clone());
        self.mail(id, MailType::Requeue);
    }

    /// A job that has hung, or a wide one that has lost a node, is not to lose its turn too.
    /// `ended` is the attempt that has just been requeued.
    pub(crate) fn keep_place(&mut self, ended: &Job, why: &StopReason) {
        let is_wide = ended.allocations().len() > 1 || ended.component.is_some();
        let lost = match why {
            StopReason::NodeFailure { node } if is_wide => Some(node),
            StopReason::Requeued { .. } if ended.lapse().is_some() => None,
            _ => return,
        };
        if self.jobs[&ended.id].hold.is_some() {
            return;
        }
        let mut kept = ended.allocations().to_vec();
        kept.retain(|allocation| lost.is_none_or(|lost| allocation.node != lost));
        let until = self.now.plus_seconds(self.config.recovery.hold_seconds.into());
        self.record(ended.id, Event::Recovering(Recovery { kept, until }));
    }

    /// Whether a job that stops for this reason goes back to the queue.
    pub(crate) fn restarts(&self, job: &Job, why: &StopReason) -> bool {
        match why {
            StopReason::Requeued { .. } | StopReason::Preempted { requeues: true, .. } => true,
            StopReason::NodeFailure { .. } | StopReason::Prolog { .. } if job.script.is_some() => {
                match self.fault_behind(job, why) {
                    Some(fault) => fault.is_before_script || job.request.requeue,
                    None => job.request.requeue && job.node_failures < MAX_NODE_FAILURES,
                }
            }
            _ => false,
        }
    }

    /// An ended job goes back into the queue only if it could be submitted now.
    pub(crate) fn readmit(&self, job: &Job) -> Result<(), Refusal> {
        self.check_open()?;
        self.check_job_count(&job.owner, 1)?;
        let mut request = JobRequest::clone(&job.request);
        self.check_request(&job.owner, &mut request, job.script.is_some())?;
        self.check_submissions(&AssociationKey::of(&job.owner, &request), job.count())
    }
}
