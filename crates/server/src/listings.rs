//! Long answers, which go out in pages and are encoded away from the engine.

use std::io;
use std::ops::ControlFlow;

use muster_model::*;
use muster_store::Store;
use muster_wire::client::Page;
use muster_wire::frame;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::asker::Asker;
use crate::clients::Client;
use crate::engine::{State, unavailable};
use crate::{Server, database};

const PAGE_ITEMS: usize = 500;

impl Client {
    async fn send_list<T: Serialize>(&mut self, list: Result<Vec<T>, Refusal>) -> io::Result<()> {
        match list {
            Ok(items) => self.send_pages(&items, true).await,
            refused => self.reply(&refused).await,
        }
    }

    async fn send_pages<T: Serialize>(&mut self, mut items: &[T], ends_list: bool) -> io::Result<()> {
        let mut size = PAGE_ITEMS;
        loop {
            let (page, rest) = items.split_at(size.min(items.len()));
            match frame::encode(&Ok::<_, Refusal>(Page {
                items: page.iter().collect(),
                is_last: ends_list && rest.is_empty(),
            })) {
                // Jobs with very many options or steps do not fit so many to a frame.
                Err(_) if size > 1 => size /= 2,
                frame => {
                    self.send_frame(&frame?).await?;
                    items = rest;
                }
            }
            if items.is_empty() {
                return Ok(());
            }
        }
    }
}

impl Server {
    pub(crate) async fn list_standings(&self, client: &mut Client, filter: Filter) -> io::Result<()> {
        let standings = self.engine.call(move |State { cluster, .. }| {
            let waiting = cluster.jobs(&Filter { states: vec![muster_model::State::Pending], ..filter });
            Ok(waiting.into_iter().map(|job| (job.clone(), cluster.standing(&job))).collect())
        });
        client.send_list(standings.await).await
    }

    pub(crate) async fn list_audit(
        &self,
        client: &mut Client,
        asker: Asker,
        from: Timestamp,
        to: Timestamp,
    ) -> io::Result<()> {
        let path = database(&self.settings.state_dir);
        let entries = match self
            .engine
            .call(move |state| asker.caller(state).must_be(Role::Operator, "read the audit log"))
            .await
        {
            Ok(()) => tokio::task::spawn_blocking(move || Store::open_to_read(&path)?.audit(from, to))
                .await?
                .map_err(unavailable),
            Err(refusal) => Err(refusal),
        };
        client.send_list(entries).await
    }

    pub(crate) async fn list_jobs(&self, client: &mut Client, filter: Filter) -> io::Result<()> {
        client.send_list(self.engine.call(move |state| Ok(state.cluster.jobs(&filter))).await).await
    }

    /// Reads on a connection and a thread of its own, so that no submission waits for a long query.
    pub(crate) async fn list_history(&self, client: &mut Client, query: HistoryQuery) -> io::Result<()> {
        let (batches, mut ready) = mpsc::channel(2);
        let path = database(&self.settings.state_dir);
        let reading = tokio::task::spawn_blocking(move || {
            let mut batch = Vec::new();
            Store::open_to_read(&path)?.history(&query, |attempt| {
                batch.push(attempt);
                let is_unwanted =
                    batch.len() == PAGE_ITEMS && batches.blocking_send(std::mem::take(&mut batch)).is_err();
                if is_unwanted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            muster_store::Result::Ok(batch)
        });
        while let Some(batch) = ready.recv().await {
            client.send_pages(&batch, false).await?;
        }
        match reading.await? {
            Ok(last) => client.send_pages(&last, true).await,
            Err(error) => client.reply::<()>(&Err(unavailable(error))).await,
        }
    }
}
