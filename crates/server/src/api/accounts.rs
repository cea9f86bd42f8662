//! Requests about accounts, and what they have used.

use muster_model::{AccountTree, Budget, FairShare, Refusal, UsageRow};
use muster_proto::request;

use super::Handle;
use super::peer::PeerCredentials;
use crate::server::Server;

impl Handle<request::Accounts> for Server {
    async fn handle(&self, peer: PeerCredentials, _: request::Accounts) -> Result<AccountTree, Refusal> {
        self.show(peer, move |cluster, caller| Ok(cluster.account_tree_for(caller)))
            .await
    }
}

impl Handle<request::Directory> for Server {
    async fn handle(&self, peer: PeerCredentials, _: request::Directory) -> Result<AccountTree, Refusal> {
        self.show(peer, move |cluster, caller| {
            Ok(cluster.account_tree_for(caller).for_first_release())
        })
        .await
    }
}

impl Handle<request::FairShares> for Server {
    async fn handle(&self, peer: PeerCredentials, _: request::FairShares) -> Result<Vec<FairShare>, Refusal> {
        self.show(peer, move |cluster, caller| Ok(cluster.fair_shares_for(caller)))
            .await
    }
}

impl Handle<request::Budgets> for Server {
    async fn handle(&self, peer: PeerCredentials, _: request::Budgets) -> Result<Vec<Budget>, Refusal> {
        self.show(peer, move |cluster, caller| Ok(cluster.budgets(caller)))
            .await
    }
}

impl Handle<request::Usage> for Server {
    async fn handle(&self, peer: PeerCredentials, _: request::Usage) -> Result<Vec<UsageRow>, Refusal> {
        self.show(peer, move |cluster, caller| Ok(cluster.usage_rows(caller)))
            .await
    }
}

impl Handle<request::EditAccountTree> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::EditAccountTree(changed): request::EditAccountTree,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| cluster.edit_account_tree(caller, changed))
            .await
    }
}

impl Handle<request::ReplaceAccountTree> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::ReplaceAccountTree(changed): request::ReplaceAccountTree,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| {
            cluster.edit_older_account_tree(caller, changed)
        })
        .await
    }
}

impl Handle<request::ResetUsage> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::ResetUsage(members): request::ResetUsage,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| cluster.reset_usage(caller, members))
            .await
    }
}

impl Handle<request::ResetQosUsage> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::ResetQosUsage(names): request::ResetQosUsage,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| cluster.reset_qos_usage(caller, &names))
            .await
    }
}
