//! Forgets old jobs, as `keep_records_days` says.

use std::sync::Arc;
use std::time::Duration;

use muster_model::Refusal;
use muster_store::Store;

use crate::engine::EngineState;
use crate::server::Server;
use crate::storage::unavailable;

const PURGE_PAUSE: Duration = Duration::from_secs(3600);
/// So few that no submission waits long behind them.
const PURGED_AT_ONCE: usize = 500;
const FREED_AT_ONCE: usize = 100;

impl Server {
    async fn purge(&self, days: u32) -> Result<(), Refusal> {
        let purge = move |state: &mut EngineState| {
            let before = state.cluster.now().plus_seconds(-i64::from(days) * 86_400);
            state.store.purge_outages(before).map_err(unavailable)?;
            state.store.purge(before, PURGED_AT_ONCE).map_err(unavailable)
        };
        while self.engine.call(purge).await? == PURGED_AT_ONCE {}
        for blobs in self
            .readers
            .search(Store::unused_blobs)
            .await?
            .chunks(FREED_AT_ONCE)
            .map(Vec::from)
        {
            self.engine
                .call(move |state| state.store.free_blobs(&blobs).map_err(unavailable))
                .await?;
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
                tracing::error!("cannot delete the records of old jobs: {why:?}");
            }
            tokio::select! {
                _ = configs.changed() => {}
                () = tokio::time::sleep(PURGE_PAUSE), if days.is_some() => {}
            }
        }
    }
}
