//! Changes the configuration, allows backups, and forgets old jobs.

use std::sync::Arc;
use std::time::Duration;

use muster_model::*;
use muster_store::Store;

use crate::Server;
use crate::asker::PeerCredentials;
use crate::database::CONFIG_TEXT;
use crate::engine::{EngineState, unavailable};
use crate::mail::Mailer;

const PURGE_PAUSE: Duration = Duration::from_secs(3600);
/// So few that no submission waits long behind them.
const PURGED_AT_ONCE: usize = 500;
const FREED_AT_ONCE: usize = 100;

impl Server {
    pub(crate) async fn reconfigure(&self, asker: PeerCredentials) -> Result<(), Refusal> {
        // The file's mistakes quote it, so they are only for those who may read it.
        let caller = asker.look_up(&self.engine).await?;
        caller.must_be(Role::Administrator, "reconfigure the cluster")?;
        let refusal = |error| {
            Refusal::Invalid(format!("the configuration stays as it was, since there is a mistake in {error:#}"))
        };
        let config = (self.settings().read_config)().map_err(refusal)?;
        let configs = self.config.clone();
        let apply = move |state: &mut EngineState| {
            let before: Vec<_> = state.sessions.keys().filter(|name| state.cluster.is_node(name)).cloned().collect();
            state.cluster.reconfigure(&caller, config)?;
            // A submit host that is now a node becomes one by joining again.
            state.sessions.retain(|name, _| before.contains(name) || !state.cluster.is_node(name));
            state.mailer = Mailer::new(state.cluster.config());
            configs.send_replace(state.cluster.config().clone());
            Ok(())
        };
        self.engine.call(apply).await?;
        self.keep_config_text();
        Ok(())
    }

    /// Puts `muster.toml` in the store as it was written, for a restore to bring back. It may have a password in it.
    pub(crate) fn keep_config_text(&self) {
        let text = std::fs::read_to_string(&self.settings().config_file).ok();
        if text.as_deref().is_none_or(|text| Config::parse(text).is_ok()) {
            self.engine.tell(move |state| drop(state.commit.set_secret(CONFIG_TEXT, &text)));
        }
    }

    /// The command makes the copy, so that the server never writes where a client says.
    pub(crate) async fn locate_for_backup(&self, asker: PeerCredentials) -> Result<StoreLocation, Refusal> {
        self.must_hold_keys(&asker, "make a backup")?;
        let note = move |state: &mut EngineState| {
            state.cluster.audit(&asker.caller(state), Audited::BackedUp);
            Ok(())
        };
        // A full disk is a good reason for a backup.
        let _ = self.engine.insist(note).await;
        Ok(self.seat.location.clone())
    }

    async fn purge(&self, days: u32) -> Result<(), Refusal> {
        let purge = move |state: &mut EngineState| {
            let before = state.cluster.now().plus_seconds(-i64::from(days) * 86_400);
            state.store.purge(before, PURGED_AT_ONCE).map_err(unavailable)
        };
        while self.engine.call(purge).await? == PURGED_AT_ONCE {}
        for blobs in self.readers.search(Store::unused_blobs).await?.chunks(FREED_AT_ONCE).map(Vec::from) {
            self.engine.call(move |state| state.store.free_blobs(&blobs).map_err(unavailable)).await?;
        }
        Ok(())
    }

    pub(crate) async fn purge_records(self: Arc<Self>) {
        let mut configs = self.config.subscribe();
        loop {
            let days = configs.borrow_and_update().keep_records_days;
            if let Some(days) = days
                && let Err(why) = self.purge(days).await
            {
                tracing::error!("cannot forget old jobs: {why:?}");
            }
            tokio::select! {
                _ = configs.changed() => {}
                () = tokio::time::sleep(PURGE_PAUSE), if days.is_some() => {}
            }
        }
    }
}
