//! Long answers, which go out in pages and are encoded away from the engine.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use muster_core::Cluster;
use muster_model::*;
use muster_proto::client::Page;
use muster_proto::frame;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::Server;
use crate::asker::PeerCredentials;
use crate::clients::ClientConnection;

const PAGE_ITEMS: usize = 500;
/// Others wait their turn.
pub(crate) const MAX_LISTINGS_PER_USER: u32 = 16;
/// A search of the record counts as so many, since it has a thread and a connection to the database.
const HISTORY_WEIGHT: u32 = 4;

/// Command lines, in which `--wrap` and `--export` put scripts and variables, are only for the owner and root.
fn as_seen_by(reader: &Principal, job: Job) -> Job {
    if reader.may_act_for(&job.owner) { job } else { job.redacted() }
}

fn encode_page<T: Serialize>(items: &[T], is_last: bool) -> io::Result<Vec<u8>> {
    match frame::encode(&Ok::<_, Refusal>(Page { items: items.iter().collect(), is_last })) {
        // Jobs with very many options or steps do not fit so many to a frame.
        Err(_) if items.len() > 1 => {
            let (first, second) = items.split_at(items.len() / 2);
            Ok([encode_page(first, false)?, encode_page(second, is_last)?].concat())
        }
        frame => frame,
    }
}

impl ClientConnection {
    async fn send_list<T, U: Serialize>(
        &mut self,
        list: Vec<T>,
        is_last: bool,
        mut show: impl FnMut(T) -> U,
    ) -> io::Result<()> {
        let mut list = list.into_iter();
        loop {
            let page: Vec<_> = list.by_ref().take(PAGE_ITEMS).map(&mut show).collect();
            self.send_frame(&encode_page(&page, is_last && list.len() == 0)?).await?;
            if list.len() == 0 {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }
}

impl Server {
    pub(crate) async fn list_jobs<U: Serialize>(
        &self,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        filter: Filter,
        mut show: impl FnMut(Job) -> U,
    ) -> io::Result<()> {
        self.list_in_slices(client, asker, filter, |_, _| (), |job, ()| show(job)).await
    }

    pub(crate) async fn list_standings(
        &self,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        filter: Filter,
    ) -> io::Result<()> {
        let waiting = Filter { states: vec![JobState::Pending], ..filter };
        self.list_in_slices(client, asker, waiting, Cluster::standing, |job, standing| (job, standing)).await
    }

    /// The engine does other work between the slices. A job that is there throughout is listed once.
    async fn list_in_slices<T: Send + 'static, U: Serialize>(
        &self,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        filter: Filter,
        about: fn(&Cluster, &Job) -> T,
        mut show: impl FnMut(Job, T) -> U,
    ) -> io::Result<()> {
        let _turn = self.listings.take(asker.identity.uid, 1).await;
        let (question, mut rest) = (Arc::new((asker, filter)), Some(JobId(0)));
        while let Some(from) = rest {
            let question = question.clone();
            let slice = self.engine.ask(move |state| {
                let (jobs, rest) = state.cluster.jobs_from(from, &question.1);
                let more = Vec::from_iter(jobs.iter().map(|job| about(&state.cluster, job)));
                Ok((question.0.caller(state), jobs, more, rest))
            });
            let (reader, jobs, more);
            (reader, jobs, more, rest) = match slice.await {
                Ok(slice) => slice,
                refused => return client.reply(&refused.map(drop)).await,
            };
            let list = jobs.into_iter().zip(more).collect();
            client.send_list(list, rest.is_none(), |(job, more)| show(as_seen_by(&reader, job), more)).await?;
        }
        Ok(())
    }

    pub(crate) async fn list_audit(
        &self,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        from: Timestamp,
        to: Timestamp,
    ) -> io::Result<()> {
        let allowed = |caller: Principal| caller.must_be(Role::Operator, "read the audit log");
        if let refused @ Err(_) = asker.look_up(&self.engine).await.and_then(allowed) {
            return client.reply(&refused).await;
        }
        match self.readers.search(move |store| store.audit(from, to)).await {
            Ok(entries) => client.send_list(entries, true, |entry| entry).await,
            refused => client.reply(&refused).await,
        }
    }

    /// Reads on a connection and a thread of its own, so that no submission waits for a long query.
    pub(crate) async fn list_history(
        &self,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        query: HistoryQuery,
    ) -> io::Result<()> {
        let _turn = self.listings.take(asker.identity.uid, HISTORY_WEIGHT).await;
        let reader = self.engine.ask(move |state| {
            state.retry_commit_now();
            Ok(asker.caller(state))
        });
        let reader = match reader.await {
            Ok(reader) => reader,
            refused => return client.reply(&refused.map(drop)).await,
        };
        let (batches, mut ready) = mpsc::channel(2);
        let reading = self.readers.search(move |store| {
            let mut batch = Vec::new();
            store.history(&query, |mut attempt| {
                if !reader.may_act_for(&attempt.job.owner) {
                    attempt.job = attempt.job.redacted();
                    attempt.steps.iter_mut().for_each(Step::redact);
                }
                batch.push(attempt);
                let is_unwanted = batch.len() == PAGE_ITEMS
                    && batches.blocking_send(encode_page(&std::mem::take(&mut batch), false)).is_err();
                if is_unwanted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            Ok(batch)
        });
        let sending = async {
            while let Some(batch) = ready.recv().await {
                client.send_frame(&batch?).await?;
            }
            io::Result::Ok(())
        };
        match tokio::try_join!(async { Ok(reading.await) }, sending)?.0 {
            Ok(last) => client.send_frame(&encode_page(&last, true)?).await,
            refused => client.reply(&refused).await,
        }
    }
}
