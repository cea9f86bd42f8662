//! Jobs from a crontab. Each run is a job of its own, which queues the next when it ends.

use std::sync::Arc;

use muster_model::{Event, Fact, IdempotencyKey, Job, JobRequest, Principal, Refusal, Role, StopReason};

use crate::cluster::Cluster;

const MAX_CRONTAB_BYTES: usize = 1 << 16;

impl Cluster {
    /// Sets a recurring job's begin time to its next turn.
    pub(crate) fn await_turn(&self, request: &mut JobRequest) -> Result<(), Refusal> {
        if let Some(recurrence) = &request.recurrence {
            request.begin = Some(recurrence.next_after(self.now).map_err(Refusal::Invalid)?);
        }
        Ok(())
    }

    /// Call when a job has ended for good. To cancel it, or to forbid its requeueing, ends the series.
    pub(crate) fn queue_next_run(&mut self, job: &Job) {
        let is_over = !job.request.requeue || matches!(job.stopped(), Some(StopReason::Cancelled { .. }));
        if job.request.recurrence.is_none() || is_over || self.is_played_back {
            return;
        }
        let mut request = JobRequest::clone(&job.request);
        let (Ok(()), Ok(id)) = (self.await_turn(&mut request), self.fresh_ids(1)) else {
            return;
        };
        let mut next = job.clone();
        next.apply(self.now, Event::Requeued { hold: job.hold });
        self.create(Job {
            id,
            key: IdempotencyKey(job.key.0.wrapping_add(1)),
            request: Arc::new(request),
            attempt: 0,
            node_failures: 0,
            fault_history: None,
            ..next
        });
    }

    pub fn crontab(&self, caller: &Principal, uid: u32) -> Result<String, Refusal> {
        may_have_crontab(caller, uid)?;
        Ok(self.crontabs.get(&uid).cloned().unwrap_or_default())
    }

    /// Keeps only the text. The command queues and cancels the jobs.
    pub fn set_crontab(&mut self, caller: &Principal, uid: u32, text: String) -> Result<(), Refusal> {
        may_have_crontab(caller, uid)?;
        if text.len() > MAX_CRONTAB_BYTES {
            return Err(Refusal::Invalid(format!(
                "a crontab may have at most {MAX_CRONTAB_BYTES} bytes"
            )));
        }
        self.crontabs.insert(uid, text.clone());
        self.changes.facts.push(Fact::Crontab { uid, text });
        Ok(())
    }
}

fn may_have_crontab(caller: &Principal, uid: u32) -> Result<(), Refusal> {
    if caller.identity.uid == uid {
        Ok(())
    } else {
        caller.must_be(Role::Root, "see or change another user's crontab")
    }
}
