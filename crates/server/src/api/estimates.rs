//! Requests for start times.

use std::time::Duration;

use muster_core::Forecast;
use muster_model::{Estimate, Job, Refusal, StoredScript};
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
        request::Rehearse { submission, is_batch }: request::Rehearse,
    ) -> Result<(Job, Option<Estimate>), Refusal> {
        let _turn = self.forecasts.rehearsals.take(peer.identity.uid, 1).await;
        let awaited = awaited_by(&submission);
        let runtime = tokio::runtime::Handle::current();
        let submit = move |state: &mut EngineState| {
            let mut copy = state.cluster.clone();
            let id = copy.submit(&peer.caller(state), submission, is_batch.then(StoredScript::default))?;
            let job = copy.job(id).ok_or(Refusal::UnknownJob(id))?;
            Ok((
                Job {
                    blocked: copy.stuck(job),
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
        _: PeerCredentials,
        request::Estimates(names, ms): request::Estimates,
    ) -> Result<Vec<Option<Estimate>>, Refusal> {
        self.forecasts
            .estimates(&self.engine, names, Duration::from_millis(ms.into()))
            .await
    }
}
