//! What each user is shown of the cluster.

use muster_model::{AccountTree, ClusterView, FairShare, Job, JobId, Principal, Private};

use super::Cluster;

impl Cluster {
    pub fn is_private(&self, what: Private) -> bool {
        self.config.private.contains(&what)
    }

    pub fn shows_job(&self, reader: &Principal, job: &Job) -> bool {
        !self.is_private(Private::Jobs) || reader.sees_job(&job.owner, job.request.account.as_ref())
    }

    /// Of a job, or of the array that has its id.
    pub fn shows_family(&self, reader: &Principal, id: JobId) -> bool {
        let member = self
            .arrays
            .get(&id)
            .and_then(|array| array.members.first())
            .unwrap_or(&id);
        self.jobs.get(member).is_some_and(|job| self.shows_job(reader, job))
    }

    /// The name by which a refusal calls a job's owner.
    pub fn name_owner(&self, user: &str) -> String {
        if self.is_private(Private::Jobs) {
            "another user"
        } else {
            user
        }
        .into()
    }

    /// The partitions that listings leave out for the reader, unless they ask for all.
    pub fn unlisted_partitions(&self, reader: &Principal) -> Vec<String> {
        let groups = reader.groups.as_deref().unwrap_or_default();
        let unlisted = self
            .nodes
            .partitions
            .iter()
            .filter(|partition| !reader.sees_all() && !partition.is_listed_for(groups));
        unlisted.map(|partition| partition.view.name.clone()).collect()
    }

    pub fn view_for(&self, reader: &Principal) -> ClusterView {
        let mut view = self.view();
        let unlisted = self.unlisted_partitions(reader);
        for partition in &mut view.partitions {
            partition.is_unlisted = unlisted.contains(&partition.name);
        }
        if self.is_private(Private::Reservations) && !reader.sees_all() {
            let user = &reader.identity.user;
            let is_in = |account: &String| self.account_tree.membership(user, account).is_some();
            view.reservations
                .retain(|reservation| reservation.users.contains(user) || reservation.accounts.iter().any(is_in));
            let is_shown = |name: &String| view.reservations.iter().any(|reservation| reservation.name == *name);
            for (name, _) in view
                .nodes
                .iter_mut()
                .flat_map(|node| &mut node.reservation)
                .filter(|(name, _)| !is_shown(name))
            {
                *name = "(private)".into();
            }
        }
        view
    }

    pub fn account_tree_for(&self, reader: &Principal) -> AccountTree {
        self.account_tree.as_seen_by(reader, &self.config.private)
    }

    pub fn fair_shares_for(&self, reader: &Principal) -> Vec<FairShare> {
        let seen = self.account_tree_for(reader);
        let mut rows = self.fair_shares();
        rows.retain(|row| {
            let is_known = row.user.as_ref().is_none_or(|user| seen.users.contains_key(user))
                && seen.accounts.contains_key(&row.account);
            is_known && (!self.is_private(Private::Usage) || reader.sees_association(row.user.as_deref(), &row.account))
        });
        rows
    }
}
