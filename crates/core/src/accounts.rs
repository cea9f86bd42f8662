//! Holds jobs to the directory of accounts and qualities of service.

use muster_model::*;

use crate::Cluster;

impl Cluster {
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Takes a changed copy of the directory, unless it has been changed since the copy was made.
    pub fn replace_directory(&mut self, caller: &Caller, changed: Directory) -> Result<(), Refusal> {
        if !caller.admin {
            return Err(Refusal::NotAdmin("change accounts".into()));
        }
        let changed = Directory { revision: changed.revision.saturating_add(1), ..changed };
        if changed == self.directory {
            return Ok(());
        }
        if changed.revision != self.directory.revision + 1 {
            return Err(Refusal::Invalid("someone else has just changed the accounts; try again".into()));
        }
        let was_allowed = |job: &&Job| {
            !job.has_ended() && entitle(&self.directory, &job.owner, &mut JobRequest::clone(&job.request)).is_ok()
        };
        let is_stranded = |job: &&Job| entitle(&changed, &job.owner, &mut JobRequest::clone(&job.request)).is_err();
        if !self.directory.users.is_empty()
            && let Some(job) = self.jobs.values().map(|job| &**job).filter(was_allowed).find(is_stranded)
        {
            return Err(Refusal::Invalid(format!(
                "job {} still uses what would be taken away; cancel it or wait for it",
                job.id
            )));
        }
        self.changes.directory = Some(changed.clone());
        self.directory = changed;
        self.to_review.extend(self.jobs.keys());
        Ok(())
    }

    pub(crate) fn qos_of(&self, request: &JobRequest) -> Option<&Qos> {
        self.directory.qos.get(request.qos.as_deref().unwrap_or(DEFAULT_QOS))
    }

    /// The limit of its quality of service that keeps a job waiting, if there is one.
    pub fn exceeded_time_limit(&self, job: &Job) -> Option<TimeLimit> {
        self.qos_of(&job.request)?.max_time.filter(|&max| job.terms.time_limit > max)
    }

    pub(crate) fn check_jobs_queued(&self, owner: &Identity, request: &JobRequest, more: u32) -> Result<(), Refusal> {
        let Some(max) = self.qos_of(request).and_then(|qos| qos.max_jobs_queued_per_user) else { return Ok(()) };
        let own = self
            .jobs
            .values()
            .filter(|job| job.owner.uid == owner.uid && job.request.qos == request.qos && !job.has_ended());
        let queued: u32 = own.map(|job| job.array.as_ref().map_or(1, |array| array.tasks.len())).sum();
        match queued.saturating_add(more) > max {
            true => Err(Refusal::TooManyJobs { qos: request.qos.clone().unwrap_or(DEFAULT_QOS.into()), queued, max }),
            false => Ok(()),
        }
    }
}

/// Fills in the owner's default account and quality of service, and checks that both are theirs to use.
pub(crate) fn entitle(directory: &Directory, owner: &Identity, request: &mut JobRequest) -> Result<(), Refusal> {
    let (allowed, usual) = match directory.users.get(&owner.user) {
        None if directory.users.is_empty() || owner.uid == 0 => (directory.qos.keys().cloned().collect(), None),
        user => {
            let user = user.cloned().unwrap_or_default();
            let account = request.account.get_or_insert(user.default_account);
            let not_theirs =
                || Refusal::NotTheirAccount { asked: account.clone(), theirs: user.accounts.keys().cloned().collect() };
            let membership = user.accounts.get(account).ok_or_else(not_theirs)?;
            let only = if let [only] = membership.qos.as_slice() { Some(only.clone()) } else { None };
            (membership.qos.clone(), membership.default_qos.clone().or(only))
        }
    };
    let qos = request.qos.get_or_insert(usual.unwrap_or(DEFAULT_QOS.into()));
    if allowed.contains(qos) { Ok(()) } else { Err(Refusal::NotTheirQos { asked: qos.clone(), theirs: allowed }) }
}
