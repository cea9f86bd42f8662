//! New jobs: what is checked and stored before the cluster sees one.

use std::collections::BTreeSet;
use std::time::Duration;

use muster_model::*;
use muster_proto::client::Submitted;
use muster_store::Blob;

use crate::asker::PeerCredentials;
use crate::engine::{EngineState, unavailable};
use crate::record::targets;
use crate::{Server, mail};

/// Allows for the time that a retry spent on its way, and for the clocks of two servers.
const RETRY_SLACK_SECONDS: i64 = 600;

pub(crate) fn awaited_by(submission: &Submission) -> BTreeSet<JobId> {
    targets(submission.components.iter().filter_map(|request| request.dependency.as_ref()))
}

impl Server {
    pub(crate) async fn submit(
        &self,
        asker: PeerCredentials,
        submission: Submission,
        script: Script,
        first_sent: Option<Duration>,
    ) -> Result<Submitted, Refusal> {
        let (blobs, awaited) = (Blob::of_script(&script).map_err(unavailable)?, awaited_by(&submission));
        let [text, arguments, context] = blobs.each_ref().map(|blob| blob.digest.clone());
        let mut mails = submission.components.iter().filter_map(|request| request.mail.as_ref());
        let mailer = mail::program(&self.config.borrow()).to_owned();
        let lacks_mailer = mails.any(|mail| !mail.when.is_empty()) && !mailer.exists();
        let missing_mailer = lacks_mailer.then(|| mailer.display().to_string());
        let submit = move |state: &mut EngineState| {
            // The first try may have made a job that has ended, and left the memory, since.
            if let Some(ago) = first_sent {
                let since =
                    state.cluster.now().plus_seconds(-RETRY_SLACK_SECONDS.saturating_add_unsigned(ago.as_secs()));
                if let Some(id) =
                    state.store.ended_submission(asker.identity.uid, submission.key, since).map_err(unavailable)?
                {
                    return Ok(Submitted { id, missing_mailer, stuck: None });
                }
            }
            let id = state.submit(&asker.caller(state), submission, Some(StoredScript { text, arguments, context }))?;
            state.commit.blobs.extend(blobs.map(|blob| (id, blob)));
            Ok(Submitted { id, missing_mailer, stuck: state.cluster.job(id).and_then(|job| state.cluster.stuck(job)) })
        };
        self.call_knowing(awaited, submit).await
    }

    /// Queues a job that has no script.
    pub(crate) async fn allocate(&self, asker: PeerCredentials, submission: Submission) -> Result<JobId, Refusal> {
        let awaited = awaited_by(&submission);
        self.call_knowing(awaited, move |state| state.submit(&asker.caller(state), submission, None)).await
    }

    pub(crate) async fn script(&self, asker: PeerCredentials, id: JobId) -> Result<Script, Refusal> {
        let reader = asker.clone();
        let job = match self.engine.ask(move |state| state.cluster.job_to_enter(&reader.caller(state), id)).await {
            Err(Refusal::UnknownJob(_)) => self.forgotten_job(&asker, id).await?,
            job => job?,
        };
        let stored = job.script.clone().ok_or(Refusal::NoScript(id))?;
        self.readers.look_up(move |store| store.script(&stored)).await
    }
}
