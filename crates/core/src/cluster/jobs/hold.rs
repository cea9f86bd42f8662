//! Holds, releases and approves a job.

use muster_model::{Event, Hold, Job, JobId, PartitionView, Principal, Role, TimeLimit};

use crate::cluster::Cluster;

impl Cluster {
    /// Someone who manages the job chooses the kind of hold. Its owner cannot weaken one that it has.
    pub(crate) fn hold(&mut self, caller: &Principal, id: JobId, kind: Option<Hold>) {
        let job = &self.jobs[&id];
        let hold = if caller.manages(job.request.account.as_ref()) {
            kind.unwrap_or(Hold::Admin)
        } else {
            job.hold.unwrap_or(Hold::User)
        };
        self.record(
            id,
            Event::Held {
                hold,
                by: caller.identity.uid,
            },
        );
    }

    /// Releases a hold. If an operator does so, that approves the job too.
    pub(crate) fn release_hold(&mut self, caller: &Principal, id: JobId) {
        if self.jobs[&id].hold.is_some() {
            self.record(
                id,
                Event::Released {
                    by: caller.identity.uid,
                },
            );
        }
        self.approve(caller, id);
    }

    pub(crate) fn approve(&mut self, caller: &Principal, id: JobId) {
        let job = &self.jobs[&id];
        if job.is_pending()
            && caller.role >= Role::Operator
            && let Some((up_to, _)) = self.awaited_approval(job)
        {
            self.record(
                id,
                Event::Approved {
                    by: caller.identity.uid,
                    up_to,
                },
            );
        }
    }

    /// If the job needs approval: the longest time limit that it could get, and the longest that needs none.
    pub(crate) fn awaited_approval(&self, job: &Job) -> Option<(TimeLimit, TimeLimit)> {
        let limit = |partition: &PartitionView| {
            job.request
                .time_limit
                .or(partition.default_time)
                .unwrap_or(partition.max_time)
        };
        let each = self
            .partitions_of(&job.request)
            .map(|partition| (limit(&partition.view), partition.view.approval_above));
        each.filter(|&(limit, free)| limit > free && Some(limit) > job.approved)
            .max()
    }
}
