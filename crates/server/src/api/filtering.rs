//! Shows submissions and changes to the filter, and applies its verdicts.

use std::pin::pin;
use std::sync::Arc;

use muster_model::{
    Change, Filter, FilterNotes, IdempotencyKey, Identity, Job, JobId, JobRef, JobRequest, Memory, Refusal, Script,
    Submission, WrittenTime,
};
use muster_slurm::job_desc::{self, Field, Fields, NewJob, records};
use muster_slurm::values::states;

use tokio::sync::mpsc;

use super::peer::PeerCredentials;
use crate::engine::EngineState;
use crate::filter::lua::{Call, Verdict};
use crate::filter::{CallKey, JobFilter};
use crate::server::Server;

/// What the script is told beside the job.
#[derive(Clone)]
struct Setting {
    partitions: Fields,
    default_account: Option<String>,
    default_qos: Option<String>,
}

impl EngineState {
    fn setting_for(&self, owner: &Identity, account: Option<&String>) -> Setting {
        let tree = self.cluster.account_tree();
        let default_account = tree
            .users
            .get(&owner.user)
            .map(|user| &user.default_account)
            .filter(|_| tree.lists_users());
        let terms = account
            .or(default_account)
            .map(|account| tree.terms(Some(&owner.user), account));
        Setting {
            partitions: self
                .cluster
                .partitions()
                .map(|(view, cpus)| (view.name.clone(), records::partition(view, cpus)))
                .collect(),
            default_account: default_account.cloned(),
            default_qos: terms.and_then(|terms| terms.default_qos().cloned()),
        }
    }
}

/// The request as its last retry could be, if it asks for retries.
fn with_retry_ceilings(request: &JobRequest) -> Option<JobRequest> {
    let retry = request.retry.as_deref().filter(|retry| !retry.is_off())?;
    let mut largest = request.clone();
    largest.shape.memory = retry.max_memory_mb.map(Memory::PerNode).or(request.shape.memory);
    largest.time_limit = retry.max_time.map(|time| time.0).or(request.time_limit);
    Some(largest)
}

fn lower_retry_ceilings(request: &mut JobRequest, allowed: &JobRequest) {
    let Some(retry) = &mut request.retry else { return };
    let asked = **retry;
    if let Some(Memory::PerNode(mb)) = allowed.shape.memory {
        retry.max_memory_mb = retry.max_memory_mb.map(|most| most.min(mb));
    }
    if let Some(limit) = allowed.time_limit {
        retry.max_time = retry.max_time.map(|most| WrittenTime(most.0.min(limit)));
    }
    if **retry != asked {
        let notes = request.filter_notes.get_or_insert_default();
        notes.messages.push(
            "The site's filter allows less than --retry-mem or --retry-time, so retries stop at its limit.".into(),
        );
    }
}

fn about_retries(mut refusal: Refusal) -> Refusal {
    if let Refusal::Filtered { messages, .. } = &mut refusal {
        messages.push("That is for the job at its --retry-mem and --retry-time; lower those.".into());
    }
    refusal
}

impl Server {
    fn job_filter(&self) -> Option<Arc<JobFilter>> {
        self.job_filter.lock().clone()
    }

    pub(crate) async fn filter_submission(
        &self,
        peer: &PeerCredentials,
        submission: &mut Submission,
        mut script: Option<&mut Script>,
    ) -> Result<(), Refusal> {
        for request in submission
            .components
            .iter_mut()
            .filter(|request| request.filter_notes.is_some())
        {
            request.filter_notes = None;
        }
        let Some(filter) = self.job_filter() else { return Ok(()) };
        let (owner, key) = (&peer.identity, submission.key);
        let is_heterogeneous = submission.components.len() > 1;
        for (place, request) in submission.components.iter_mut().enumerate() {
            let (asker, account) = (owner.clone(), request.account.clone());
            let ask = move |state: &mut EngineState| {
                let is_new = state.cluster.submitted_with(asker.uid, key).is_none();
                Ok(is_new.then(|| state.setting_for(&asker, account.as_ref())))
            };
            let Some(setting) = self.engine.ask(ask).await? else {
                return Ok(());
            };
            let at_ceilings = with_retry_ceilings(request);
            let offset = is_heterogeneous.then_some(place);
            let job = NewJob {
                request,
                array_tasks: &mut submission.array_tasks,
                script: script.as_deref_mut(),
            };
            let call_key = Some((owner.uid, key, place));
            self.filter_job(&filter, call_key, owner, offset, &setting, job).await?;
            // A retry is not to get what the filter would have refused.
            if let Some(mut largest) = at_ceilings {
                let mut spare_script = script.as_deref().cloned();
                let job = NewJob {
                    request: &mut largest,
                    array_tasks: &mut submission.array_tasks.clone(),
                    script: spare_script.as_mut(),
                };
                let verdict = self.filter_job(&filter, None, owner, offset, &setting, job).await;
                verdict.map_err(about_retries)?;
                lower_retry_ceilings(request, &largest);
            }
        }
        Ok(())
    }

    async fn filter_job(
        &self,
        filter: &JobFilter,
        key: Option<CallKey>,
        owner: &Identity,
        offset: Option<usize>,
        setting: &Setting,
        mut job: NewJob<'_>,
    ) -> Result<(), Refusal> {
        let mut before = job.describe(owner);
        let Setting {
            partitions,
            default_account,
            default_qos,
        } = setting.clone();
        job_desc::add_context(&mut before, offset, default_account, default_qos);
        let call = Call {
            description: before.clone(),
            record: None,
            partitions,
            uid: owner.uid,
        };
        let verdict = self.judge(filter, key, call).await?;
        let (after, mut notes) = outcome(&before, verdict);
        for [name, _, became] in &mut notes.changes {
            if !job.take(name, &after).map_err(|why| unusable(name, &why))? {
                mark_ignored(name, became);
            }
        }
        job.request.filter_notes = (notes != FilterNotes::default()).then(|| notes.into());
        Ok(())
    }

    /// Each name in the filter gets the changes that the script makes of these for the first job of that name. None
    /// if there is no script.
    pub(crate) async fn filter_changes(
        &self,
        peer: &PeerCredentials,
        key: Option<IdempotencyKey>,
        picked: &Filter,
        changes: &[Change],
    ) -> Result<Option<Vec<Result<(JobRef, Vec<Change>), Refusal>>>, Refusal> {
        let Some(filter) = self.job_filter() else {
            return Ok(None);
        };
        if picked.jobs.is_empty() {
            return Err(Refusal::Invalid(
                "name the jobs that are to be changed by their ids".into(),
            ));
        }
        let mut each = Vec::new();
        for (place, name) in picked.jobs.iter().enumerate() {
            let (asker, named) = (
                peer.clone(),
                Filter {
                    states: states::LIVE.into(),
                    ..Filter::job(name.clone())
                },
            );
            let ask = move |state: &mut EngineState| {
                let caller = asker.caller(state);
                let is_theirs =
                    |job: &Job| caller.may_act_for(&job.owner) || caller.manages(job.request.account.as_ref());
                let job = state.cluster.jobs(&named).into_iter().find(is_theirs);
                Ok(job.map(|job| (state.setting_for(&job.owner, job.request.account.as_ref()), job)))
            };
            let key = key.map(|key| (peer.identity.uid, key, place));
            let filtered = match self.engine.ask(ask).await? {
                Some((setting, job)) => {
                    self.filter_change(&filter, key, &peer.identity, setting, &job, changes)
                        .await
                }
                // The cluster says what is wrong with the name, and changes nothing even if the job comes meanwhile.
                None => Ok(Vec::new()),
            };
            each.push(filtered.map(|changes| (name.clone(), changes)));
        }
        Ok(Some(each))
    }

    async fn filter_change(
        &self,
        filter: &JobFilter,
        key: Option<CallKey>,
        asker: &Identity,
        setting: Setting,
        job: &Job,
        changes: &[Change],
    ) -> Result<Vec<Change>, Refusal> {
        let mut before = job_desc::describe_changes(changes, job, asker);
        job_desc::add_context(&mut before, None, setting.default_account, setting.default_qos);
        let call = Call {
            description: before.clone(),
            record: Some(records::job(job)),
            partitions: setting.partitions,
            uid: asker.uid,
        };
        let (after, mut notes) = outcome(&before, self.judge(filter, key, call).await?);
        let mut changes = changes.to_vec();
        for [name, _, became] in &mut notes.changes {
            if !job_desc::take_change(&mut changes, name, &after).map_err(|why| unusable(name, &why))? {
                mark_ignored(name, became);
            }
        }
        changes.extend((notes != FilterNotes::default()).then_some(Change::Filtered(notes)));
        Ok(changes)
    }

    /// A script that fails lets nothing in, since it may be what guards the site's rules.
    async fn judge(&self, filter: &JobFilter, key: Option<CallKey>, call: Call) -> Result<Verdict, Refusal> {
        let (look_up, mut questions) = mpsc::unbounded_channel();
        let mut judging = pin!(filter.judge(key, call, look_up));
        let verdict = loop {
            tokio::select! {
                verdict = &mut judging => break verdict,
                Some((name, reply)) = questions.recv() => drop(reply.send(self.table_named(&name).await)),
            }
        };
        match verdict {
            Ok(verdict) if verdict.code == 0 => Ok(verdict),
            Ok(Verdict { code, messages, .. }) => Err(Refusal::Filtered { code, messages }),
            Err(why) => Err(failure(&format!("{why:#}"))),
        }
    }

    async fn table_named(&self, name: &str) -> Option<Fields> {
        if name == "reservations" {
            let all = self
                .engine
                .ask(|state| Ok(state.cluster.view().reservations))
                .await
                .ok()?;
            return Some(
                all.iter()
                    .map(|reservation| (reservation.name.clone(), records::reservation(reservation)))
                    .collect(),
            );
        }
        let (mut all, mut from) = (Fields::new(), Some(JobId(0)));
        while let Some(first) = from {
            let slice = self
                .engine
                .ask(move |state| Ok(state.cluster.jobs_from(first, &Filter::default())));
            let (jobs, rest) = slice.await.ok()?;
            all.extend(
                jobs.iter()
                    .map(|job| (job.id.to_string(), Field::Table(records::job(job)))),
            );
            from = rest;
        }
        Some(all)
    }
}

fn failure(why: &str) -> Refusal {
    tracing::error!("the job filter failed: {why:?}");
    Refusal::Invalid(format!("the site's job filter failed: {why}\nTell an administrator."))
}

fn unusable(name: &str, why: &str) -> Refusal {
    failure(&format!("it set {name} to something that cannot be used: {why}"))
}

fn mark_ignored(name: &str, became: &mut String) {
    tracing::warn!("the job filter set {name:?}, which has no effect in Muster");
    *became += ", which has no effect in Muster";
}

/// The description as the script has left it, and what is to be recorded of that.
fn outcome(before: &Fields, verdict: Verdict) -> (Fields, FilterNotes) {
    let mut after = before.clone();
    let mut notes = FilterNotes {
        messages: verdict.messages,
        ..FilterNotes::default()
    };
    for (name, value) in verdict.changed {
        let [was, became] = [before.get(&name), value.as_ref()].map(|value| job_desc::show(&name, value));
        match value {
            Some(value) if name == "admin_comment" => {
                notes.admin_comment = Some(value.text());
                continue;
            }
            Some(value) => after.insert(name.clone(), value),
            None => after.remove(&name),
        };
        notes.changes.push([name, was, became]);
    }
    (after, notes)
}
