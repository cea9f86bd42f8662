//! Keeps the record small: folds events into pages, and forgets old jobs as `keep_records_days` says.
//!
//! One task does both, since a fold must not overlap a purge.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_model::Refusal;
use muster_store::Store;

use crate::engine::EngineState;
use crate::server::Server;
use crate::storage::unavailable;

const PURGE_PAUSE: Duration = Duration::from_secs(3600);
/// So few that no submission waits long behind them.
const PURGED_AT_ONCE: usize = 500;
const FREED_AT_ONCE: usize = 100;
const FOLDED_AT_ONCE: usize = 8;
/// A page is folded once none of its jobs has changed for this long.
const QUIET: Duration = Duration::from_secs(5);
/// How many pages from before this server's start are folded between two such pauses.
const OLD_PAGES_AT_ONCE: usize = 400;

/// The pages that are still to be folded.
struct Backlog {
    changed: BTreeSet<u32>,
    /// Those from this one on may have events from before this server's start.
    old_from: Option<u32>,
}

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

    async fn fold(&self, backlog: &mut Backlog) -> Result<(), Refusal> {
        let changed = self.engine.call(|state| Ok(state.store.take_changed_pages())).await?;
        let mut due = Vec::from_iter(backlog.changed.difference(&changed).copied());
        backlog.changed = changed;
        if let Some(from) = backlog.old_from {
            let find = move |store: &Store| store.unfolded_pages(from, OLD_PAGES_AT_ONCE);
            let old = self.readers.search(find).await?;
            backlog.old_from = old.last().map(|last| last + 1);
            due.extend(old);
        }
        // Two plans for one page would each leave out what the other has folded.
        due.sort_unstable();
        due.dedup();
        for pages in due.chunks(FOLDED_AT_ONCE).map(Vec::from) {
            let plan = move |store: &Store| {
                pages
                    .iter()
                    .flat_map(|&page| store.plan_fold(page).transpose())
                    .collect()
            };
            let folds: Vec<_> = self.readers.search(plan).await?;
            if !folds.is_empty() {
                self.engine
                    .call(|state| state.store.write_folds(folds).map_err(unavailable))
                    .await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn keep_record_up(self: Arc<Self>) {
        let mut configs = self.config.subscribe();
        let mut backlog = Backlog {
            changed: BTreeSet::new(),
            old_from: Some(0),
        };
        let mut next_purge = Instant::now();
        loop {
            let days = configs.borrow_and_update().keep_records_days;
            if let Some(days) = days.filter(|_| Instant::now() >= next_purge) {
                next_purge = Instant::now() + PURGE_PAUSE;
                if let Err(why) = self.purge(days).await {
                    tracing::error!("cannot delete the records of old jobs: {why:?}");
                }
            }
            tokio::select! {
                _ = configs.changed() => next_purge = Instant::now(),
                () = tokio::time::sleep(QUIET) => {
                    // The events stay, and the next start tries them again.
                    if let Err(why) = self.fold(&mut backlog).await {
                        tracing::debug!("cannot fold events into pages: {why:?}");
                    }
                }
            }
        }
    }
}
