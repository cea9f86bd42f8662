//! The counts that `sdiag` shows.

use muster_model::Statistics;
use muster_model::{JobId, Private, Refusal, Role, Timestamp};
use muster_proto::request;

use super::Handle;
use super::peer::PeerCredentials;
use crate::engine::EngineState;
use crate::request_counts::RequestCounts;
use crate::server::Server;

impl Handle<request::Statistics> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::Statistics { reset }: request::Statistics,
    ) -> Result<Statistics, Refusal> {
        let started = self.started;
        let (mut statistics, only_user) = self
            .engine
            .ask(move |state| state.statistics(&peer, reset, started))
            .await?;
        let mut from = Some(JobId(0));
        while let Some(first) = from {
            let count = move |state: &mut EngineState| {
                let (mut pending, mut running) = (0, 0);
                let rest = state.cluster.visit_jobs(first, |job| {
                    pending += u64::from(job.is_pending()) * u64::from(job.count());
                    running += u64::from(job.is_running());
                });
                Ok((pending, running, rest))
            };
            let (pending, running, rest) = self.engine.ask(count).await?;
            statistics.pending += pending;
            statistics.running += running;
            from = rest;
        }
        let mut counts = self.request_counts.lock();
        let RequestCounts { by_name, by_user } = if reset {
            std::mem::take(&mut *counts)
        } else {
            counts.clone()
        };
        statistics.requests = by_name
            .into_iter()
            .map(|(name, timing)| (name.into(), timing))
            .collect();
        statistics.users = by_user
            .into_iter()
            .filter(|(uid, _)| only_user.is_none_or(|own| own == *uid))
            .collect();
        Ok(statistics)
    }
}

impl EngineState {
    /// Also returns the asker's uid, if they are not to know of other users.
    fn statistics(
        &mut self,
        peer: &PeerCredentials,
        reset: bool,
        started: Timestamp,
    ) -> Result<(Statistics, Option<u32>), Refusal> {
        let caller = peer.caller(self);
        let backfilled = self.cluster.backfilled_jobs();
        let counted = &mut self.counters.statistics;
        if reset {
            caller.must_be(Role::Administrator, "reset the statistics")?;
            *counted = Statistics {
                since: self.cluster.now(),
                backfilled_before: backfilled,
                ..Statistics::default()
            };
        }
        let statistics = Statistics {
            since: counted.since.max(started),
            backfilled,
            ..counted.clone()
        };
        let is_private = self.cluster.is_private(Private::Users) || self.cluster.is_private(Private::Jobs);
        Ok((
            statistics,
            (is_private && !caller.sees_all()).then_some(caller.identity.uid),
        ))
    }
}
