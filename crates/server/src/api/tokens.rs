//! Requests that let hosts in, and shut them out.

use muster_model::{Audited, Refusal, Role, is_host_name};
use muster_proto::request;

use super::Handle;
use super::peer::PeerCredentials;
use crate::engine::EngineState;
use crate::server::Server;
use crate::storage::keys::HostKey;
use crate::storage::unavailable;

impl Server {
    /// Root on another host could be anyone who has had the token.
    pub(crate) fn must_hold_keys(&self, peer: &PeerCredentials, deed: &str) -> Result<(), Refusal> {
        if peer.is_privileged && peer.is_on_server {
            Ok(())
        } else {
            Err(Refusal::NeedsRole(
                Role::Root,
                format!("{deed}, and only on {}", self.settings().host),
            ))
        }
    }

    fn must_manage_hosts(&self, peer: &PeerCredentials, deed: &str) -> Result<(), Refusal> {
        const ALONE: &str = "a personal cluster takes no other hosts; start one that does with `muster server`";
        if !self.settings().takes_hosts {
            Err(Refusal::Invalid(ALONE.into()))
        } else {
            self.must_hold_keys(peer, deed)
        }
    }
}

impl Handle<request::HostToken> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::HostToken(host): request::HostToken,
    ) -> Result<String, Refusal> {
        self.must_manage_hosts(&peer, "get a token")?;
        if !is_host_name(&host) {
            return Err(Refusal::Invalid(format!(
                "{host:?} is not a host name; each host needs a token of its own"
            )));
        }
        let new_host_token = move |state: &mut EngineState| {
            state.cluster.audit(&peer.caller(state), Audited::TokenShown);
            let mut keys = state.keys.lock();
            let secret = keys.new_host_token(&host, &mut state.commit).map_err(unavailable)?;
            Ok(keys.authority.token(&secret).to_string())
        };
        self.engine.call(new_host_token).await
    }
}

impl Handle<request::Revoke> for Server {
    /// The token goes too, since the hosts have had it.
    async fn handle(&self, peer: PeerCredentials, request::Revoke(names): request::Revoke) -> Result<(), Refusal> {
        self.must_manage_hosts(&peer, "revoke a host")?;
        let revoke = move |state: &mut EngineState| {
            let caller = peer.caller(state);
            let mut keys = state.keys.lock();
            if let Some(name) = names
                .iter()
                .find(|name| keys.host(name).is_none() && state.cluster.node(name).is_none())
            {
                return Err(Refusal::Invalid(format!(
                    "no host has joined as {name:?}; `sinfo -N` lists the nodes"
                )));
            }
            keys.rotate(&mut state.commit).map_err(unavailable)?;
            for name in &names {
                keys.set_host(name, HostKey::Revoked, &mut state.commit)
                    .map_err(unavailable)?;
                state.sessions.remove(name);
                state.cluster.node_revoked(name);
            }
            state.cluster.audit(&caller, Audited::HostsRevoked(names));
            Ok(())
        };
        self.engine.call(revoke).await
    }
}

impl Handle<request::Token> for Server {
    async fn handle(&self, peer: PeerCredentials, _: request::Token) -> Result<String, Refusal> {
        self.must_manage_hosts(&peer, "get the token")?;
        let show = move |state: &mut EngineState| {
            state.cluster.audit(&peer.caller(state), Audited::TokenShown);
            Ok(state.keys.lock().reusable_token())
        };
        self.engine.call(show).await
    }
}

impl Handle<request::RotateToken> for Server {
    async fn handle(&self, peer: PeerCredentials, _: request::RotateToken) -> Result<String, Refusal> {
        self.must_manage_hosts(&peer, "get the token")?;
        let rotate = move |state: &mut EngineState| {
            state.cluster.audit(&peer.caller(state), Audited::TokenRotated);
            let mut keys = state.keys.lock();
            keys.rotate(&mut state.commit).map_err(unavailable)?;
            Ok(keys.reusable_token())
        };
        self.engine.call(rotate).await
    }
}
