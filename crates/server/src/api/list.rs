//! Long replies, which go out in pages. They are made from a snapshot or from the store, away from the engine.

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
use crate::engine::snapshot::{FRESH, RECENT};
use crate::server::Server;

const PAGE_ITEMS: usize = 500;
const FEW_JOBS: usize = 16;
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

impl HandleStream<request::Jobs> for Server {
    fn stream(&self, peer: PeerCredentials, request::Jobs(filter): request::Jobs) -> impl Stream<Item = Paged<Job>> {
        self.list_jobs(peer, filter, |_, job| job)
    }
}

impl HandleStream<request::Listing> for Server {
    fn stream(
        &self,
        peer: PeerCredentials,
        request::Listing(filter): request::Listing,
    ) -> impl Stream<Item = Paged<Entry>> {
        let mut packer = Packer::default();
        self.list_jobs(peer, filter, move |_, job| packer.pack(job))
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
            |cluster, job| {
                let priority = cluster.priority(&job);
                (job, priority)
            },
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

type Snapshot = (Arc<Cluster>, Principal);

/// A listing that is under way.
struct Lister<F> {
    filter: Filter,
    show: F,
    /// Where the next slice begins. None after the last.
    from: Option<JobId>,
}

impl<T, F: FnMut(&Cluster, Job) -> T> Lister<F> {
    fn slice(&mut self, cluster: &Cluster, reader: &Principal) -> Page<T> {
        let jobs;
        (jobs, self.from) = cluster.jobs_from(self.from.unwrap_or_default(), &self.filter);
        let unlisted = match self.filter.only_listed {
            true => cluster.unlisted_partitions(reader),
            false => Vec::new(),
        };
        let is_shown =
            |job: &Job| cluster.shows_job(reader, job) && !unlisted.iter().any(|name| *name == job.limits.partition);
        let shown = jobs.into_iter().filter(is_shown);
        Page {
            items: shown.map(|job| (self.show)(cluster, as_seen_by(reader, job))).collect(),
            is_last: self.from.is_none(),
        }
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

    /// Lists jobs a slice at a time, each as `show` gives it.
    fn list_jobs<T: Send + 'static>(
        &self,
        peer: PeerCredentials,
        filter: Filter,
        show: impl FnMut(&Cluster, Job) -> T + Send + 'static,
    ) -> impl Stream<Item = Paged<T>> {
        let uid = peer.identity.uid;
        let lister = Lister {
            filter,
            show,
            from: Some(JobId(0)),
        };
        let slices = stream::try_unfold((lister, None), move |(lister, snapshot)| {
            self.next_slice(peer.clone(), lister, snapshot)
        });
        let list = async move {
            let permit = self.listings.take(uid, 1).await;
            // The closure is there only to keep the permit.
            slices.map_ok(paginate).try_flatten().inspect(move |_| _ = &permit)
        };
        list.flatten_stream()
    }

    async fn next_slice<T: Send + 'static, F: FnMut(&Cluster, Job) -> T + Send + 'static>(
        &self,
        peer: PeerCredentials,
        mut lister: Lister<F>,
        snapshot: Option<Snapshot>,
    ) -> Result<Option<(Page<T>, (Lister<F>, Option<Snapshot>))>, Refusal> {
        if lister.from.is_none() {
            return Ok(None);
        }
        // The engine finds a few named jobs sooner than it makes a snapshot. The rest of a large array comes from one.
        if lister.from == Some(JobId(0)) && (1..=FEW_JOBS).contains(&lister.filter.jobs.len()) {
            let read = move |cluster: &Cluster, reader: &Principal| Ok((lister.slice(cluster, reader), (lister, None)));
            return self.show(peer, read).await.map(Some);
        }
        let (cluster, reader) = match snapshot {
            Some(snapshot) => snapshot,
            None => self.snapshot(peer, FRESH).await?,
        };
        let read = move || {
            let page = lister.slice(&cluster, &reader);
            // The last to have a snapshot frees it, which is work too.
            let snapshot = (!page.is_last).then_some((cluster, reader));
            Some((page, (lister, snapshot)))
        };
        self.aside(read).await
    }

    /// Sends every page but the last, which it returns.
    async fn read_history(
        &self,
        peer: PeerCredentials,
        query: HistoryQuery,
        pages: mpsc::Sender<Paged<Attempt>>,
    ) -> Paged<Attempt> {
        let queue = match query.may_skip_waiting {
            true => self.snapshot(peer.clone(), RECENT).await?.0,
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
