//! Tells a client what changes in the cluster. The work is done on copies, away from the engine.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use muster_core::Cluster;
use muster_model::{ClusterView, JobId, NodeView, Principal, Refusal, Timestamp};
use muster_proto::listing::Packer;
use muster_proto::news::{HEARTBEAT, News};
use muster_proto::request;

use super::HandleStream;
use super::peer::PeerCredentials;
use crate::engine::snapshot::RECENT;
use crate::server::Server;

pub(crate) const MAX_FOLLOWERS_PER_USER: u32 = 16;
const LOOK_EVERY: Duration = Duration::from_millis(200);
const JOBS_PER_MESSAGE: usize = 200;
const NODES_PER_MESSAGE: usize = 200;
/// Going through every waiting job takes no more than one part in so many of a thread's time.
const REST_AFTER_SWEEP: u32 = 30;

/// What a client has been told.
#[derive(Default)]
struct Follower {
    reader: Principal,
    told: Option<Arc<Cluster>>,
    /// The copy whose reasons for waiting were last gone through, and when that may next be done.
    swept: Option<(Arc<Cluster>, Instant)>,
    nodes: HashMap<String, NodeView>,
    outline: Option<ClusterView>,
    signed_out: Vec<(u32, Timestamp)>,
    last_sent: Option<Instant>,
}

impl HandleStream<request::Follow> for Server {
    fn stream(&self, peer: PeerCredentials, _: request::Follow) -> impl Stream<Item = Result<News, Refusal>> {
        let uid = peer.identity.uid;
        let batches = stream::try_unfold(Follower::default(), move |follower| {
            self.next_news(peer.clone(), follower).map(|next| next.map(Some))
        });
        let follow = async move {
            let permit = self.followers.take(uid, 1).await;
            let messages = batches.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten();
            // The closure is there only to keep the permit.
            messages.inspect(move |_| _ = &permit)
        };
        follow.flatten_stream()
    }
}

impl Server {
    async fn next_news(&self, peer: PeerCredentials, mut follower: Follower) -> Result<(Vec<News>, Follower), Refusal> {
        if follower.told.is_some() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        let (cluster, reader) = self.snapshot(peer, RECENT).await?;
        let signed_out = self.sign_ins.lock().signed_out_as_seen_by(&reader);
        let compare = move || (follower.catch_up(cluster, reader, signed_out), follower);
        self.aside(compare).await
    }
}

impl Follower {
    fn catch_up(&mut self, cluster: Arc<Cluster>, reader: Principal, signed_out: Vec<(u32, Timestamp)>) -> Vec<News> {
        let are_rights_new = self.told.as_ref().is_none_or(|told| cluster.rules_changed_since(told));
        let sees_otherwise = |told: &Arc<Cluster>| told.config().private != cluster.config().private;
        if self.reader != reader || self.told.as_ref().is_some_and(sees_otherwise) {
            *self = Self::default();
        }
        self.reader = reader;
        let mut first = News {
            starts_afresh: self.told.is_none(),
            are_rights_new,
            ended_job_seconds: Some(cluster.config().ended_job_seconds),
            ..News::default()
        };
        if signed_out != self.signed_out {
            first.signed_out.clone_from(&signed_out);
            self.signed_out = signed_out;
        }
        let mut rest = self.job_news(&cluster);
        if self.told.as_ref().is_none_or(|told| !Arc::ptr_eq(told, &cluster)) {
            rest.extend(self.node_news(&cluster, &mut first));
        }
        self.told = Some(cluster);

        let has_news = !rest.is_empty()
            || are_rights_new
            || first.outline.is_some()
            || !first.gone_nodes.is_empty()
            || !first.signed_out.is_empty();
        if !has_news && self.last_sent.is_some_and(|sent| sent.elapsed() < HEARTBEAT) {
            return Vec::new();
        }
        self.last_sent = Some(Instant::now());
        let mut all = Vec::from_iter([first].into_iter().chain(rest));
        for news in all.iter_mut().rev().skip(1) {
            news.has_more = true;
        }
        all
    }

    fn changed_jobs(&mut self, cluster: &Arc<Cluster>) -> BTreeSet<JobId> {
        let (Some(told), Some((swept, next_sweep))) = (&self.told, &self.swept) else {
            self.swept = Some((cluster.clone(), Instant::now()));
            return cluster.jobs_changed_since(&Cluster::default());
        };
        let mut changed = cluster.jobs_changed_since(told);
        let began = Instant::now();
        if began >= *next_sweep && !Arc::ptr_eq(swept, cluster) {
            // A job that was sent between two sweeps had a reason that neither of them saw.
            changed.extend(told.jobs_changed_since(swept));
            changed.extend(cluster.reasons_changed_since(swept));
            self.swept = Some((cluster.clone(), began + began.elapsed() * REST_AFTER_SWEEP));
        }
        changed
    }

    fn job_news(&mut self, cluster: &Arc<Cluster>) -> Vec<News> {
        let changed = Vec::from_iter(self.changed_jobs(cluster));
        let message = |ids: &[JobId]| {
            let mut packer = Packer::default();
            let mut news = News::default();
            for &id in ids {
                match cluster.job(id).filter(|job| cluster.shows_job(&self.reader, job)) {
                    Some(job) => news.jobs.push(packer.pack(cluster.as_listed(job).redacted())),
                    None => news.gone_jobs.push(id),
                }
            }
            news
        };
        changed.chunks(JOBS_PER_MESSAGE).map(message).collect()
    }

    fn node_news(&mut self, cluster: &Cluster, first: &mut News) -> Vec<News> {
        let mut outline = cluster.view_for(&self.reader);
        let mut before = std::mem::take(&mut self.nodes);
        let mut changed = Vec::new();
        for mut node in outline.nodes.drain(..) {
            node.load = None;
            if before.remove(&node.record.name).as_ref() != Some(&node) {
                changed.push(node.clone());
            }
            self.nodes.insert(node.record.name.clone(), node);
        }
        first.gone_nodes = before.into_keys().collect();
        if self.outline.as_ref() != Some(&outline) {
            first.outline = Some(self.outline.insert(outline).clone());
        }
        let message = |nodes: &[NodeView]| News {
            nodes: nodes.to_vec(),
            ..News::default()
        };
        changed.chunks(NODES_PER_MESSAGE).map(message).collect()
    }
}
