//! New jobs: what is checked and stored before the cluster sees one.

use std::sync::Arc;
use std::time::Duration;

use muster_model::*;
use muster_store::Blob;
use muster_wire::client::Submitted;

use crate::asker::Asker;
use crate::engine::{State, unavailable};
use crate::{Server, mail};

/// Allows for the time that a retry spent on its way, and for the clocks of two servers.
const RETRY_SLACK_SECONDS: i64 = 600;

/// Call before the cluster is given a submission, whose dependencies may name jobs that ended long ago.
pub(crate) fn prepare(state: &mut State, submission: &Submission) -> Result<(), Refusal> {
    let mut dependencies = submission.components.iter().filter_map(|request| request.dependency.as_ref());
    dependencies.try_for_each(|dependency| state.recall_awaited(dependency))
}

impl State {
    pub(crate) fn recall_awaited(&mut self, dependency: &Dependency) -> Result<(), Refusal> {
        dependency.conditions.iter().try_for_each(|condition| match condition.on {
            Awaited::Job(_, target) => self.recall(target.id()),
            Awaited::Singleton => Ok(()),
        })
    }
}

impl Server {
    pub(crate) async fn submit(
        &self,
        asker: Asker,
        submission: Submission,
        script: Script,
        first_sent: Option<Duration>,
    ) -> Result<Submitted, Refusal> {
        let blobs = || Ok([Blob::new(&script.text)?, Blob::new(&script.arguments)?, Blob::new(&script.context)?]);
        let blobs = blobs().map_err(|error: muster_store::Error| unavailable(error))?;
        let [text, arguments, context] = blobs.each_ref().map(|blob| blob.digest.clone());
        let mut mails = submission.components.iter().filter_map(|request| request.mail.as_ref());
        let mailer = mail::program(&self.config.borrow()).to_owned();
        let lacks_mailer = mails.any(|mail| !mail.when.is_empty()) && !mailer.exists();
        let missing_mailer = lacks_mailer.then(|| mailer.display().to_string());
        let submit = move |state: &mut State| {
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
            prepare(state, &submission)?;
            let id = state.cluster.submit(
                &asker.caller(state),
                submission,
                Some(StoredScript { text, arguments, context }),
            )?;
            state.commit.blobs.extend(blobs.map(|blob| (id, blob)));
            Ok(Submitted { id, missing_mailer, stuck: state.cluster.job(id).and_then(|job| state.cluster.stuck(job)) })
        };
        self.engine.call(submit).await
    }

    pub(crate) async fn act(&self, asker: Asker, filter: Filter, action: Action) -> Result<Acted, Refusal> {
        let (order, mut acted, mut rest) = (Arc::new((asker, filter, action)), Acted::default(), Some(JobId(0)));
        while let Some(from) = rest {
            let order = order.clone();
            let act = move |state: &mut State| {
                let (asker, filter, action) = &*order;
                let changes = if let Action::Change(changes) = action { changes.as_slice() } else { &[] };
                for change in changes {
                    if let Change::Dependency(Some(dependency)) = change {
                        state.recall_awaited(dependency)?;
                    }
                }
                Ok((state.cluster.act_from(from, &asker.caller(state), filter, action, &mut acted), acted))
            };
            (rest, acted) = self.engine.call(act).await?;
        }
        Ok(acted)
    }
}
