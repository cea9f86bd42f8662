//! Changes the configuration, allows backups, and forgets old jobs.

use std::sync::Arc;
use std::time::Duration;

use muster_model::*;

use crate::Server;
use crate::asker::Asker;
use crate::engine::{State, unavailable};
use crate::mail::Mailer;

const PURGE_PAUSE: Duration = Duration::from_secs(3600);
/// So few that no submission waits long behind them.
const PURGED_AT_ONCE: usize = 500;

impl Server {
    pub(crate) async fn reconfigure(&self, asker: Asker) -> Result<(), Refusal> {
        // The file's mistakes quote it, so they are only for those who may read it.
        let caller = asker.look_up(&self.engine).await?;
        caller.must_be(Role::Administrator, "reconfigure the cluster")?;
        let refusal = |error| {
            Refusal::Invalid(format!("the configuration stays as it was, since there is a mistake in {error:#}"))
        };
        let config = (self.settings().read_config)().map_err(refusal)?;
        let apply = move |state: &mut State| {
            let before: Vec<_> = state.sessions.keys().filter(|name| state.cluster.is_node(name)).cloned().collect();
            state.cluster.reconfigure(&caller, config)?;
            // A submit host that is now a node becomes one by joining again.
            state.sessions.retain(|name, _| before.contains(name) || !state.cluster.is_node(name));
            state.mailer = Mailer::new(state.cluster.config());
            Ok(state.cluster.config().clone())
        };
        self.config.send_replace(self.engine.call(apply).await?);
        Ok(())
    }

    /// The command makes the copy, so that the server never writes where a client says.
    pub(crate) async fn locate_for_backup(&self, asker: Asker) -> Result<StoreLocation, Refusal> {
        self.must_hold_keys(&asker, "make a backup")?;
        let note = move |state: &mut State| {
            state.cluster.audit(&asker.caller(state), Audited::BackedUp);
            Ok(())
        };
        // A full disk is a good reason for a backup.
        let _ = self.engine.call(note).await;
        Ok(self.seat.location.clone())
    }

    pub(crate) async fn purge_records(self: Arc<Self>) {
        let mut configs = self.config.subscribe();
        loop {
            let days = configs.borrow_and_update().keep_records_days;
            if let Some(days) = days {
                let purge = move |state: &mut State| {
                    let before = state.cluster.now().plus_seconds(-i64::from(days) * 86_400);
                    state.store.purge(before, PURGED_AT_ONCE).map_err(unavailable)
                };
                while self
                    .engine
                    .call(purge)
                    .await
                    .inspect_err(|why| tracing::error!("cannot forget old jobs: {why:?}"))
                    == Ok(PURGED_AT_ONCE)
                {}
            }
            tokio::select! {
                _ = configs.changed() => {}
                () = tokio::time::sleep(PURGE_PAUSE), if days.is_some() => {}
            }
        }
    }
}
