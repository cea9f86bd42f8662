//! What the server does for each request.
//!
//! A handler takes a typed request and the peer who sent it, and returns its reply or a stream of them. Only
//! [`connection`] knows how those travel.

pub(crate) mod accounts;
pub(crate) mod act;
pub(crate) mod administer;
pub(crate) mod attend;
pub(crate) mod automation;
pub(crate) mod connection;
pub(crate) mod estimates;
pub(crate) mod filtering;
pub(crate) mod follow;
pub(crate) mod list;
pub(crate) mod moving;
pub(crate) mod nodes;
pub(crate) mod past_jobs;
pub(crate) mod peer;
mod portal;
pub(crate) mod show;
mod statistics;
pub(crate) mod steps;
pub(crate) mod submit;
pub(crate) mod tokens;
mod user_tokens;

use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use muster_core::Cluster;
use muster_model::{Principal, Refusal};
use muster_proto::request::Request;

use self::peer::PeerCredentials;
use crate::server::Server;
use crate::storage::unavailable;

pub(crate) trait Handle<R: Request> {
    fn handle(&self, peer: PeerCredentials, request: R) -> impl Future<Output = Result<R::Reply, Refusal>> + Send;
}

/// The handler of a request with several replies. The first refusal is the last of them.
pub(crate) trait HandleStream<R: Request> {
    fn stream(&self, peer: PeerCredentials, request: R) -> impl Stream<Item = Result<R::Reply, Refusal>> + Send;
}

/// Puts a refusal into words if the commands of the first release could not read it.
fn for_any_release(refusal: Refusal) -> Refusal {
    if refusal.is_in_first_release() {
        refusal
    } else {
        Refusal::Invalid(muster_slurm::wording::refusal(&refusal))
    }
}

impl Server {
    /// Handles a request that is one look at the cluster.
    async fn show<T: Send + 'static>(
        &self,
        peer: PeerCredentials,
        look: impl FnOnce(&Cluster, &Principal) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.engine
            .ask(move |state| look(&state.cluster, &peer.caller(state)))
            .await
    }

    /// A copy of the cluster that has every change which was committed before this call, and the caller's rights in it.
    async fn snapshot(&self, peer: PeerCredentials, max_age: Duration) -> Result<(Arc<Cluster>, Principal), Refusal> {
        self.engine
            .ask(move |state| Ok((state.snapshot(max_age), peer.caller(state))))
            .await
    }

    async fn aside<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
        self.aside.run(work).await.map_err(unavailable)
    }

    /// Handles a request that is one change to the cluster.
    async fn change<T: Send + 'static>(
        &self,
        peer: PeerCredentials,
        change: impl FnOnce(&mut Cluster, &Principal) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.engine
            .call(move |state| {
                let caller = peer.caller(state);
                change(&mut state.cluster, &caller)
            })
            .await
    }
}
