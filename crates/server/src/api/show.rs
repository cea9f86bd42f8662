//! Requests that show the cluster as a whole.

use muster_model::{AccountTree, ClusterView, Config, FairShare, Refusal};
use muster_proto::client::About;
use muster_proto::{VERSION, request};

use super::Handle;
use super::peer::PeerCredentials;
use crate::server::Server;

impl Handle<request::Cluster> for Server {
    async fn handle(&self, _: PeerCredentials, _: request::Cluster) -> Result<ClusterView, Refusal> {
        self.engine.ask(|state| Ok(state.cluster.view())).await
    }
}

impl Handle<request::Directory> for Server {
    async fn handle(&self, _: PeerCredentials, _: request::Directory) -> Result<AccountTree, Refusal> {
        self.engine.ask(|state| Ok(state.cluster.account_tree().clone())).await
    }
}

impl Handle<request::FairShares> for Server {
    async fn handle(&self, _: PeerCredentials, _: request::FairShares) -> Result<Vec<FairShare>, Refusal> {
        self.engine.ask(|state| Ok(state.cluster.fair_shares())).await
    }
}

impl Handle<request::About> for Server {
    async fn handle(&self, _: PeerCredentials, _: request::About) -> Result<About, Refusal> {
        let mut config = Config::clone(&self.config.borrow());
        let newer_settings = config.take_newer_settings();
        Ok(About {
            config,
            newer_settings,
            host: self.settings().host.clone(),
            version: VERSION.into(),
            started: self.started,
        })
    }
}
