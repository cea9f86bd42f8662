//! For each job, the next time at which the clock alone changes something for it.

use imbl::OrdSet;
use muster_model::{JobId, Timestamp};

use crate::collections::Table;

#[derive(Clone, Default)]
pub(crate) struct Alarms {
    by_time: OrdSet<(Timestamp, JobId)>,
    by_job: Table<Timestamp>,
}

impl Alarms {
    /// Replaces the job's alarm, if it had one.
    pub(crate) fn set(&mut self, id: JobId, due: Option<Timestamp>) {
        let due = due.filter(|&due| due != Timestamp::NEVER);
        let old = match due {
            Some(due) => self.by_job.insert(id, due),
            None => self.by_job.remove(&id),
        };
        if let Some(old) = old {
            self.by_time.remove(&(old, id));
        }
        if let Some(due) = due {
            self.by_time.insert((due, id));
        }
    }

    pub(crate) fn next(&self) -> Option<Timestamp> {
        self.by_time.get_min().map(|&(due, _)| due)
    }

    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<(Timestamp, JobId)> {
        let &(due, id) = self.by_time.get_min().filter(|&&(due, _)| due <= now)?;
        self.set(id, None);
        Some((due, id))
    }
}
