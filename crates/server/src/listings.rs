//! Long answers, which go out in pages and are encoded away from the engine.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use muster_model::*;
use muster_store::Store;
use muster_wire::client::Page;
use muster_wire::frame;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::Server;
use crate::asker::Asker;
use crate::clients::Client;
use crate::engine::unavailable;

const PAGE_ITEMS: usize = 500;
/// Others wait their turn.
pub(crate) const MAX_LISTINGS_PER_USER: u32 = 16;
/// A search of the record counts as so many, since it has a thread and a connection to the database.
const HISTORY_WEIGHT: u32 = 4;

/// Command lines, in which `--wrap` and `--export` put scripts and variables, are only for the owner and root.
fn as_seen_by(reader: &Caller, job: Arc<Job>) -> Arc<Job> {
    if reader.may_act_for(&job.owner) { job } else { job.redacted().into() }
}

impl Client {
    async fn send_list<T, U: Serialize>(&mut self, list: Vec<T>, show: impl Fn(T) -> U) -> io::Result<()> {
        let mut list = list.into_iter();
        loop {
            let page: Vec<_> = list.by_ref().take(PAGE_ITEMS).map(&show).collect();
            self.send_pages(&page, list.len() == 0).await?;
            if list.len() == 0 {
                return Ok(());
            }
            tokio::task::yield_now().await;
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
    pub(crate) async fn list_standings(&self, client: &mut Client, asker: Asker, filter: Filter) -> io::Result<()> {
        let _turn = self.listings.take(asker.identity.uid, 1).await;
        let standings = self.engine.call(move |state| {
            let (reader, cluster) = (asker.caller(state), &state.cluster);
            let waiting = cluster.jobs(&Filter { states: vec![muster_model::State::Pending], ..filter });
            Ok((reader, Vec::from_iter(waiting.into_iter().map(|job| (cluster.standing(&job), job)))))
        });
        match standings.await {
            Ok((reader, all)) => client.send_list(all, |(standing, job)| (as_seen_by(&reader, job), standing)).await,
            refused => client.reply(&refused.map(drop)).await,
        }
    }

    pub(crate) async fn list_audit(
        &self,
        client: &mut Client,
        asker: Asker,
        from: Timestamp,
        to: Timestamp,
    ) -> io::Result<()> {
        let allowed = |caller: Caller| caller.must_be(Role::Operator, "read the audit log");
        if let refused @ Err(_) = asker.look_up(&self.engine).await.and_then(allowed) {
            return client.reply(&refused).await;
        }
        let location = self.seat.location.clone();
        match tokio::task::spawn_blocking(move || Store::open_beside(&location)?.audit(from, to)).await? {
            Ok(entries) => client.send_list(entries, |entry| entry).await,
            Err(error) => client.reply::<()>(&Err(unavailable(error))).await,
        }
    }

    pub(crate) async fn list_jobs(&self, client: &mut Client, asker: Asker, filter: Filter) -> io::Result<()> {
        let _turn = self.listings.take(asker.identity.uid, 1).await;
        match self.engine.call(move |state| Ok((asker.caller(state), state.cluster.jobs(&filter)))).await {
            Ok((reader, jobs)) => client.send_list(jobs, |job| as_seen_by(&reader, job)).await,
            refused => client.reply(&refused.map(drop)).await,
        }
    }

    /// Reads on a connection and a thread of its own, so that no submission waits for a long query.
    pub(crate) async fn list_history(&self, client: &mut Client, asker: Asker, query: HistoryQuery) -> io::Result<()> {
        let _turn = self.listings.take(asker.identity.uid, HISTORY_WEIGHT).await;
        let reader = match asker.look_up(&self.engine).await {
            Ok(reader) => reader,
            refused => return client.reply(&refused.map(drop)).await,
        };
        let ((batches, mut ready), location) = (mpsc::channel(2), self.seat.location.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let mut batch = Vec::new();
            Store::open_beside(&location)?.history(&query, |mut attempt| {
                if !reader.may_act_for(&attempt.job.owner) {
                    attempt.job = attempt.job.redacted();
                    attempt.steps.iter_mut().for_each(Step::redact);
                }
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
