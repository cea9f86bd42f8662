//! Requests that show the cluster as a whole.

use muster_model::{ClusterView, Refusal};
use muster_proto::client::About;
use muster_proto::{VERSION, request};

use super::Handle;
use super::peer::PeerCredentials;
use crate::engine::snapshot::FRESH;
use crate::server::Server;

impl Handle<request::Cluster> for Server {
    async fn handle(&self, peer: PeerCredentials, _: request::Cluster) -> Result<ClusterView, Refusal> {
        let (cluster, reader) = self.snapshot(peer, FRESH).await?;
        self.aside(move || cluster.view_for(&reader)).await
    }
}

impl Handle<request::About> for Server {
    async fn handle(&self, _: PeerCredentials, _: request::About) -> Result<About, Refusal> {
        let whole = self.config.borrow().clone();
        let config = whole.for_first_release();
        Ok(About {
            whole_config: whole.to_toml().ok().filter(|_| config != *whole),
            config,
            is_database_exposed: self.engine.ask(|state| Ok(state.store.is_exposed())).await?,
            host: self.settings().host.clone(),
            version: VERSION.into(),
            started: self.started,
        })
    }
}
