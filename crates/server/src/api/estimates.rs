//! Requests for start times.

use std::time::Duration;

use muster_core::Forecast;
use muster_model::{Estimate, Job, JobId, Private, Refusal, Script, StoredScript};
use muster_proto::request;

use super::Handle;
use super::peer::PeerCredentials;
use super::submit::awaited_by;
use crate::engine::EngineState;
use crate::forecasts::{LONGEST_LOOK, make_shared};
use crate::server::Server;

impl Handle<request::Rehearse> for Server {
    /// The job that a submission would make, and when it would start.
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::Rehearse {
            mut submission,
            is_batch,
            script,
        }: request::Rehearse,
    ) -> Result<(Job, Option<Estimate>), Refusal> {
        let _turn = self.forecasts.rehearsals.take(peer.identity.uid, 1).await;
        // A filter tells a batch job by its having a script.
        let empty = || Script {
            text: "#!/bin/sh\n".into(),
            ..Script::default()
        };
        let mut script = is_batch.then(|| script.unwrap_or_else(empty));
        self.filter_submission(&peer, &mut submission, script.as_mut()).await?;
        let awaited = awaited_by(&submission);
        let runtime = tokio::runtime::Handle::current();
        let submit = move |state: &mut EngineState| {
            let mut copy = state.cluster.clone();
            let id = copy.submit(&peer.caller(state), submission, is_batch.then(StoredScript::default))?;
            let job = copy.job(id).ok_or(Refusal::UnknownJob(id))?;
            Ok((
                Job {
                    blocked: copy.stuck(job).or_else(|| Some(copy.short_budget(job)?.1)),
                    ..Job::clone(job)
                },
                make_shared(Forecast::new(copy), runtime),
            ))
        };
        let (job, copy) = self.call_knowing(awaited, submit).await?;
        let estimate = self
            .forecasts
            .look(copy, vec![job.lasting_name()], LONGEST_LOOK)
            .await
            .pop()
            .flatten();
        Ok((job, estimate))
    }
}

impl Handle<request::Estimates> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::Estimates(mut names, ms): request::Estimates,
    ) -> Result<Vec<Option<Estimate>>, Refusal> {
        if self.config.borrow().private.contains(&Private::Jobs) {
            names = self
                .show(peer, move |cluster, caller| {
                    // No job has the id 0.
                    for (id, _) in names.iter_mut().filter(|(id, _)| !cluster.shows_family(caller, *id)) {
                        *id = JobId(0);
                    }
                    Ok(names)
                })
                .await?;
        }
        self.forecasts
            .estimates(&self.engine, names, Duration::from_millis(ms.into()))
            .await
    }
}
