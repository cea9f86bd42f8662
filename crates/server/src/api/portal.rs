//! What the portal needs to know of its users.

use muster_model::{Audited, Identity, Refusal, Rights, Role};
use muster_proto::request;

use super::Handle;
use super::peer::PeerCredentials;
use crate::server::Server;
use crate::storage::{now, unavailable};

impl Handle<request::RightsOf> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::RightsOf(user): request::RightsOf,
    ) -> Result<Rights, Refusal> {
        let peer = match user.filter(|user| user.uid != peer.identity.uid) {
            None => peer,
            // Root could ask as that user anyway.
            Some(user) if peer.identity.uid == 0 => {
                let host = peer.identity.host.clone();
                self.in_place_of(peer, Identity { host, ..user }).await
            }
            Some(_) => return Err(Refusal::NeedsRole(Role::Root, "ask for another user's rights".into())),
        };
        self.show(peer, |cluster, caller| {
            Ok(Rights {
                principal: caller.clone(),
                private: cluster.config().private.clone(),
                unlisted_partitions: cluster.unlisted_partitions(caller),
            })
        })
        .await
    }
}

impl Handle<request::SignInCode> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::SignInCode(user): request::SignInCode,
    ) -> Result<String, Refusal> {
        let owner = self.named_user(&peer, user, "get another user's link").await?;
        let asked_for = owner.clone();
        self.change(peer, move |cluster, caller| {
            // The link would carry an operator's rights from a host on which they have none.
            let elsewhere = cluster.trusted_caller(asked_for.clone());
            if caller.is_on_untrusted_host && (elsewhere.role > Role::User || !elsewhere.coordinates.is_empty()) {
                return Err(Refusal::Invalid(
                    "those who manage the cluster or an account get their links on one of admin_hosts".into(),
                ));
            }
            if caller.identity.uid != asked_for.uid {
                cluster.audit(
                    caller,
                    Audited::Other(["Give Link".into(), asked_for.user, String::new()]),
                );
            }
            Ok(())
        })
        .await?;
        let code = muster_host::secret().map_err(unavailable)?;
        self.sign_ins.lock().add(&code, owner, now());
        Ok(code)
    }
}

impl Handle<request::RedeemSignIn> for Server {
    async fn handle(
        &self,
        _: PeerCredentials,
        request::RedeemSignIn(code): request::RedeemSignIn,
    ) -> Result<Identity, Refusal> {
        let owner = self.sign_ins.lock().redeem(&code, now());
        owner.ok_or(Refusal::Invalid(
            "that link has been used, or is too old; `muster portal link` prints a new one".into(),
        ))
    }
}

impl Handle<request::SignOut> for Server {
    async fn handle(&self, peer: PeerCredentials, request::SignOut(user): request::SignOut) -> Result<(), Refusal> {
        let owner = self.named_user(&peer, user, "end another user's sessions").await?;
        self.sign_ins.lock().sign_out(owner.uid, now());
        Ok(())
    }
}
