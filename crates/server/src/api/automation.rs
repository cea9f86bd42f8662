//! Requests about triggers and crontabs.

use muster_model::{Refusal, Trigger};
use muster_proto::request;

use super::Handle;
use super::peer::PeerCredentials;
use crate::server::Server;

impl Handle<request::Triggers> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::Triggers(filter): request::Triggers,
    ) -> Result<Vec<Trigger>, Refusal> {
        self.show(peer, move |cluster, caller| Ok(cluster.triggers(caller, &filter)))
            .await
    }
}

impl Handle<request::SetTrigger> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::SetTrigger(trigger): request::SetTrigger,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| cluster.set_trigger(caller, trigger))
            .await
    }
}

impl Handle<request::ClearTriggers> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::ClearTriggers(filter): request::ClearTriggers,
    ) -> Result<u32, Refusal> {
        self.change(peer, move |cluster, caller| cluster.clear_triggers(caller, &filter))
            .await
    }
}

impl Handle<request::Crontab> for Server {
    async fn handle(&self, peer: PeerCredentials, request::Crontab(uid): request::Crontab) -> Result<String, Refusal> {
        self.show(peer, move |cluster, caller| cluster.crontab(caller, uid))
            .await
    }
}

impl Handle<request::SetCrontab> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::SetCrontab(uid, text): request::SetCrontab,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| cluster.set_crontab(caller, uid, text))
            .await
    }
}
