//! Jobs that have no script, and last as long as their `srun` or `salloc`.

use muster_model::{Event, Exit, JobId, Outcome, Principal, Refusal, StopReason};

use crate::cluster::Cluster;

impl Cluster {
    /// A job's client is done with it. `exit` is None if the client gave up, or has gone.
    pub fn release(&mut self, caller: &Principal, id: JobId, exit: Option<Exit>) -> Result<(), Refusal> {
        let job = self.owned_job(caller, id)?;
        match exit {
            _ if job.script.is_some() => {
                return Err(Refusal::Invalid("a batch job has no client to release it".into()));
            }
            Some(exit) if job.is_running() => self.end(id, Outcome::Finished, exit, self.now),
            _ => self.stop(
                id,
                StopReason::Cancelled {
                    by: caller.identity.uid,
                },
            ),
        }
        Ok(())
    }

    /// The job's client has gone without a word.
    pub fn abandon(&mut self, id: JobId) {
        if self.jobs.get(&id).is_some_and(|job| job.attended) {
            self.stop(id, StopReason::Abandoned);
        }
    }

    /// Leaves an allocation standing without its client.
    pub fn detach(&mut self, caller: &Principal, id: JobId) -> Result<(), Refusal> {
        self.owned_job(caller, id)?;
        for member in self.members(id) {
            self.record(member, Event::Detached);
        }
        Ok(())
    }
}
