//! Long replies, which go out in pages. The engine does other work between them.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use muster_core::Cluster;
use muster_model::{
    Attempt, AuditEntry, Filter, HistoryQuery, Job, JobId, JobPriority, JobState, Principal, Private, Refusal, Role,
    TaskSummary,
};
use muster_proto::client::Page;
use muster_proto::listing::{Entry, Packer};
use muster_proto::request;
use muster_store::Store;
use tokio::sync::mpsc;

use super::HandleStream;
use super::peer::PeerCredentials;
use crate::engine::EngineState;
use crate::server::Server;

const PAGE_ITEMS: usize = 500;
/// Others wait their turn.
pub(crate) const MAX_LISTINGS_PER_USER: u32 = 16;
/// A search of the record counts as so many, since it has a thread and a connection to the database.
const HISTORY_WEIGHT: u32 = 4;

/// Command lines, in which `--wrap` and `--export` put scripts and variables, are only for the owner and root.
fn as_seen_by(reader: &Principal, job: Job) -> Job {
    if reader.may_act_for(&job.owner) {
        job
    } else {
        job.redacted()
    }
}

type Paged<T> = Result<Page<T>, Refusal>;

/// Cuts a part of a list into pages. `whole.is_last` says whether it is the last part.
pub(super) fn paginate<T>(whole: Page<T>) -> impl Stream<Item = Paged<T>> {
    let page_count = whole.items.len().div_ceil(PAGE_ITEMS).max(1);
    let mut items = whole.items.into_iter();
    stream::iter(1..=page_count).map(move |number| {
        Ok(Page {
            items: items.by_ref().take(PAGE_ITEMS).collect(),
            is_last: whole.is_last && number == page_count,
        })
    })
}

fn map_items<T, U>(page: Page<T>, show: impl FnMut(T) -> U) -> Page<U> {
    Page {
        items: page.items.into_iter().map(show).collect(),
        is_last: page.is_last,
    }
}

impl HandleStream<request::Jobs> for Server {
    fn stream(&self, peer: PeerCredentials, request::Jobs(filter): request::Jobs) -> impl Stream<Item = Paged<Job>> {
        self.list_jobs(peer, filter, |_, _| ())
            .map_ok(|page| map_items(page, |(job, ())| job))
    }
}

impl HandleStream<request::Listing> for Server {
    fn stream(
        &self,
        peer: PeerCredentials,
        request::Listing(filter): request::Listing,
    ) -> impl Stream<Item = Paged<Entry>> {
        let mut packer = Packer::default();
        self.list_jobs(peer, filter, |_, _| ())
            .map_ok(move |page| map_items(page, |(job, ())| packer.pack(job)))
    }
}

impl HandleStream<request::Priorities> for Server {
    fn stream(
        &self,
        peer: PeerCredentials,
        request::Priorities(filter): request::Priorities,
    ) -> impl Stream<Item = Paged<(Job, JobPriority)>> {
        self.list_jobs(
            peer,
            Filter {
                states: vec![JobState::Pending],
                ..filter
            },
            Cluster::priority,
        )
    }
}

impl HandleStream<request::Audit> for Server {
    fn stream(
        &self,
        peer: PeerCredentials,
        request::Audit(from, to): request::Audit,
    ) -> impl Stream<Item = Paged<AuditEntry>> {
        self.stream(peer, request::AuditLog(from, to)).map_ok(|mut page| {
            page.items.retain(|entry| entry.what.is_in_first_release());
            page
        })
    }
}

impl HandleStream<request::AuditLog> for Server {
    fn stream(
        &self,
        peer: PeerCredentials,
        request::AuditLog(from, to): request::AuditLog,
    ) -> impl Stream<Item = Paged<AuditEntry>> {
        let read = async move {
            peer.look_up(&self.engine)
                .await?
                .must_be(Role::Operator, "read the audit log")?;
            let items = self.readers.search(move |store| store.audit(from, to)).await?;
            Ok(paginate(Page { items, is_last: true }))
        };
        read.try_flatten_stream()
    }
}

impl HandleStream<request::History> for Server {
    /// Reads on a connection and a thread of its own, so that no submission waits for a long query.
    fn stream(
        &self,
        peer: PeerCredentials,
        request::History(query): request::History,
    ) -> impl Stream<Item = Paged<Attempt>> {
        let (pages, mut ready) = mpsc::channel(2);
        let read = async move {
            let _permit = self.listings.take(peer.identity.uid, HISTORY_WEIGHT).await;
            let last = self.read_history(peer, query, pages.clone()).await;
            let _ = pages.send(last).await;
        };
        // The reading yields nothing itself, but goes on only while it is polled.
        let reading = read.into_stream().filter_map(|()| async { None });
        stream::select(stream::poll_fn(move |context| ready.poll_recv(context)), reading)
    }
}

impl HandleStream<request::TaskSummaries> for Server {
    fn stream(
        &self,
        peer: PeerCredentials,
        request::TaskSummaries(name): request::TaskSummaries,
    ) -> impl Stream<Item = Paged<TaskSummary>> {
        let read = async move {
            let _permit = self.listings.take(peer.identity.uid, HISTORY_WEIGHT).await;
            let reader = self.record_reader(peer).await?;
            let search = move |store: &Store| store.task_summaries(&name, |job| reader.sees(job));
            let items = self.readers.search(search).await?;
            Ok(paginate(Page { items, is_last: true }))
        };
        read.try_flatten_stream()
    }
}

/// Someone who reads the record of jobs.
struct RecordReader {
    principal: Principal,
    are_jobs_private: bool,
}

impl RecordReader {
    fn sees(&self, job: &Job) -> bool {
        !self.are_jobs_private || self.principal.sees_job(&job.owner, job.request.account.as_ref())
    }
}

impl Server {
    async fn record_reader(&self, peer: PeerCredentials) -> Result<RecordReader, Refusal> {
        let look_up = move |state: &mut EngineState| {
            state.retry_commit_now();
            Ok(peer.caller(state))
        };
        let principal = self.engine.ask(look_up).await?;
        Ok(RecordReader {
            principal,
            are_jobs_private: self.config.borrow().private.contains(&Private::Jobs),
        })
    }

    /// Lists jobs a slice at a time, each with something more `about` it. A job that is there throughout is listed
    /// once.
    fn list_jobs<T: Send + 'static>(
        &self,
        peer: PeerCredentials,
        filter: Filter,
        about: fn(&Cluster, &Job) -> T,
    ) -> impl Stream<Item = Paged<(Job, T)>> {
        let uid = peer.identity.uid;
        let query = Arc::new((peer, filter));
        let slices = stream::try_unfold(Some(JobId(0)), move |from| {
            let query = query.clone();
            async move {
                let Some(from) = from else { return Ok(None) };
                self.read_slice(query, from, about).await.map(Some)
            }
        });
        let list = async move {
            let permit = self.listings.take(uid, 1).await;
            // The closure is there only to keep the permit.
            slices.map_ok(paginate).try_flatten().inspect(move |_| _ = &permit)
        };
        list.flatten_stream()
    }

    /// Reads one slice of a listing, and returns where the next slice begins.
    async fn read_slice<T: Send + 'static>(
        &self,
        query: Arc<(PeerCredentials, Filter)>,
        from: JobId,
        about: fn(&Cluster, &Job) -> T,
    ) -> Result<(Page<(Job, T)>, Option<JobId>), Refusal> {
        let read = move |state: &mut EngineState| {
            let (peer, filter) = &*query;
            let reader = peer.caller(state);
            let (mut jobs, rest) = state.cluster.jobs_from(from, filter);
            let unlisted = if filter.only_listed {
                state.cluster.unlisted_partitions(&reader)
            } else {
                Vec::new()
            };
            jobs.retain(|job| {
                state.cluster.shows_job(&reader, job) && !unlisted.iter().any(|name| *name == job.limits.partition)
            });
            let more: Vec<T> = jobs.iter().map(|job| about(&state.cluster, job)).collect();
            Ok((reader, jobs, more, rest))
        };
        let (reader, jobs, more, rest) = self.engine.ask(read).await?;
        let items = jobs.into_iter().map(|job| as_seen_by(&reader, job)).zip(more).collect();
        Ok((
            Page {
                items,
                is_last: rest.is_none(),
            },
            rest,
        ))
    }

    /// Sends every page but the last, which it returns.
    async fn read_history(
        &self,
        peer: PeerCredentials,
        query: HistoryQuery,
        pages: mpsc::Sender<Paged<Attempt>>,
    ) -> Paged<Attempt> {
        let queue = match query.may_skip_waiting {
            true => self.snapshot(peer.clone()).await?.0,
            false => Arc::default(),
        };
        let reader = self.record_reader(peer).await?;
        let search = move |store: &Store| {
            let mut items = Vec::new();
            let is_wanted = |id| queue.job(id).is_none_or(|job| !job.is_pending() || job.attempt > 0);
            store.history_among(&query, is_wanted, |mut attempt| {
                if !reader.sees(&attempt.job) {
                    return ControlFlow::Continue(());
                }
                if !reader.principal.may_act_for(&attempt.job.owner) {
                    attempt.job = attempt.job.redacted();
                    for step in attempt.steps.iter_mut() {
                        step.redact();
                    }
                }
                items.push(attempt);
                if items.len() < PAGE_ITEMS {
                    return ControlFlow::Continue(());
                }
                match pages.blocking_send(Ok(Page {
                    items: std::mem::take(&mut items),
                    is_last: false,
                })) {
                    Ok(()) => ControlFlow::Continue(()),
                    Err(_) => ControlFlow::Break(()),
                }
            })?;
            Ok(Page { items, is_last: true })
        };
        self.readers.search(search).await
    }
}
