//! New jobs: what is checked and stored before the cluster sees one.

use std::collections::BTreeSet;
use std::time::Duration;

use muster_model::{IdempotencyKey, JobId, Refusal, Script, StoredScript, Submission};
use muster_proto::client::Submitted;
use muster_proto::request;
use muster_store::Blob;

use super::Handle;
use super::past_jobs::targets;
use super::peer::PeerCredentials;
use crate::engine::{EngineState, mail};
use crate::server::Server;
use crate::storage::unavailable;

/// Allows for the time that a retry spent on its way, and for the clocks of two servers.
const RETRY_SLACK_SECONDS: i64 = 600;

pub(crate) fn awaited_by(submission: &Submission) -> BTreeSet<JobId> {
    targets(
        submission
            .components
            .iter()
            .filter_map(|request| request.dependency.as_ref()),
    )
}

impl EngineState {
    /// The job that a submission made when it was first sent, so long `ago`, if that has ended since.
    fn ended_submission(&self, uid: u32, key: IdempotencyKey, ago: Duration) -> Result<Option<JobId>, Refusal> {
        let since = self
            .cluster
            .now()
            .plus_seconds(-RETRY_SLACK_SECONDS.saturating_add_unsigned(ago.as_secs()));
        self.store.ended_submission(uid, key, since).map_err(unavailable)
    }

    fn submitted(&self, id: JobId, missing_mailer: Option<String>) -> Submitted {
        let job = self.cluster.job(id);
        let notes = job.and_then(|job| job.request.filter_notes.as_ref());
        Submitted {
            id,
            missing_mailer,
            stuck: job.and_then(|job| self.cluster.stuck(job)),
            messages: notes.map(|notes| notes.messages.clone()).unwrap_or_default(),
            short_budget: job.and_then(|job| self.cluster.short_budget(job)),
        }
    }
}

impl Server {
    pub(crate) async fn submit(
        &self,
        peer: PeerCredentials,
        mut submission: Submission,
        mut script: Script,
        first_sent: Option<Duration>,
    ) -> Result<Submitted, Refusal> {
        let (uid, key) = (peer.identity.uid, submission.key);
        if let Some(ago) = first_sent
            && let Some(id) = self
                .engine
                .ask(move |state| state.ended_submission(uid, key, ago))
                .await?
        {
            return Ok(Submitted {
                id,
                missing_mailer: None,
                stuck: None,
                messages: Vec::new(),
                short_budget: None,
            });
        }
        self.filter_submission(&peer, &mut submission, Some(&mut script))
            .await?;
        script.check_size()?;
        let blobs = Blob::of_script(&script).map_err(unavailable)?;
        let awaited = awaited_by(&submission);
        let [text, arguments, context] = blobs.each_ref().map(|blob| blob.digest.clone());
        let mut mails = submission.components.iter().filter_map(|request| request.mail.as_ref());
        let mailer = mail::program(&self.config.borrow()).to_owned();
        let lacks_mailer = mails.any(|mail| !mail.when.is_empty()) && !mailer.exists();
        let missing_mailer = lacks_mailer.then(|| mailer.display().to_string());
        let submit = move |state: &mut EngineState| {
            // The first try's job may have left the memory even while the filter ran.
            if let Some(ago) = first_sent
                && let Some(id) = state.ended_submission(uid, key, ago)?
            {
                return Ok(state.submitted(id, missing_mailer));
            }
            let id = state.submit(
                &peer.caller(state),
                submission,
                Some(StoredScript {
                    text,
                    arguments,
                    context,
                }),
            )?;
            state.commit.blobs.extend(blobs.map(|blob| (id, blob)));
            Ok(state.submitted(id, missing_mailer))
        };
        self.call_knowing(awaited, submit).await
    }

    /// Queues a job that has no script.
    pub(crate) async fn allocate(&self, peer: PeerCredentials, mut submission: Submission) -> Result<JobId, Refusal> {
        self.filter_submission(&peer, &mut submission, None).await?;
        let awaited = awaited_by(&submission);
        self.call_knowing(awaited, move |state| {
            state.submit(&peer.caller(state), submission, None)
        })
        .await
    }
}

impl Handle<request::Submit> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::Submit(submission, script): request::Submit,
    ) -> Result<Submitted, Refusal> {
        self.submit(peer, submission, script, None).await
    }
}

impl Handle<request::SubmitAgain> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::SubmitAgain(submission, script, ago): request::SubmitAgain,
    ) -> Result<Submitted, Refusal> {
        self.submit(peer, submission, script, Some(ago)).await
    }
}

impl Handle<request::Script> for Server {
    async fn handle(&self, peer: PeerCredentials, request::Script(id): request::Script) -> Result<Script, Refusal> {
        let reader = peer.clone();
        let job = match self
            .engine
            .ask(move |state| state.cluster.job_to_enter(&reader.caller(state), id))
            .await
        {
            Err(Refusal::UnknownJob(_)) => self.forgotten_job(&peer, id).await?,
            job => job?,
        };
        let stored = job.script.clone().ok_or(Refusal::NoScript(id))?;
        self.readers.look_up(move |store| store.script(&stored)).await
    }
}
