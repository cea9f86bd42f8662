//! New jobs: what is checked and stored before the cluster sees one.

use std::collections::BTreeSet;
use std::time::Duration;

use muster_model::{JobId, Refusal, Script, StoredScript, Submission};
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

impl Server {
    pub(crate) async fn submit(
        &self,
        peer: PeerCredentials,
        submission: Submission,
        script: Script,
        first_sent: Option<Duration>,
    ) -> Result<Submitted, Refusal> {
        let blobs = Blob::of_script(&script).map_err(unavailable)?;
        let awaited = awaited_by(&submission);
        let [text, arguments, context] = blobs.each_ref().map(|blob| blob.digest.clone());
        let mut mails = submission.components.iter().filter_map(|request| request.mail.as_ref());
        let mailer = mail::program(&self.config.borrow()).to_owned();
        let lacks_mailer = mails.any(|mail| !mail.when.is_empty()) && !mailer.exists();
        let missing_mailer = lacks_mailer.then(|| mailer.display().to_string());
        let submit = move |state: &mut EngineState| {
            // The first try may have made a job that has ended, and left the memory, since.
            if let Some(ago) = first_sent {
                let since = state
                    .cluster
                    .now()
                    .plus_seconds(-RETRY_SLACK_SECONDS.saturating_add_unsigned(ago.as_secs()));
                if let Some(id) = state
                    .store
                    .ended_submission(peer.identity.uid, submission.key, since)
                    .map_err(unavailable)?
                {
                    return Ok(Submitted {
                        id,
                        missing_mailer,
                        stuck: None,
                    });
                }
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
            Ok(Submitted {
                id,
                missing_mailer,
                stuck: state.cluster.job(id).and_then(|job| state.cluster.stuck(job)),
            })
        };
        self.call_knowing(awaited, submit).await
    }

    /// Queues a job that has no script.
    pub(crate) async fn allocate(&self, peer: PeerCredentials, submission: Submission) -> Result<JobId, Refusal> {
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
