//! Who may join: tokens, hosts' certificates, and taking those back.

use std::net::IpAddr;
use std::time::Duration;

use bstr::BString;
use muster_model::*;
use muster_net::fingerprint;
use muster_proto::hosts::ToAgent;

use crate::Server;
use crate::asker::PeerCredentials;
use crate::engine::{EngineState, unavailable};
use crate::keys::HostKey;

/// A host that has rebooted resets its old connection as soon as something is sent on it.
const TIME_TO_RESET: Duration = Duration::from_secs(2);

impl Server {
    /// The outer error is one that may pass. A name that is taken goes only to an agent at the same address, and only
    /// if the one that had it has gone: that is a host that has lost its state folder.
    pub(crate) async fn enrol(
        &self,
        secret: BString,
        name: String,
        public_key: BString,
        ip: IpAddr,
    ) -> Result<Result<BString, String>, Refusal> {
        const WRONG_TOKEN: &str = "the token is wrong, or has been replaced or used, or is for another host; \
            get one with `muster token --host NAME`";
        if !self.keys.lock().admits(&secret, &name, &public_key) {
            return Ok(Err(WRONG_TOKEN.into()));
        }
        // A personal cluster's nodes are allocations, each on whatever host it gets.
        let (holder, may_move) = (name.clone(), self.settings().personal);
        let session = self.engine.call(move |state| Ok(state.sessions.get(&holder).map(|own| own.orders.clone())));
        if let Some(orders) = session.await? {
            let _ = orders.try_send(ToAgent::Pulse);
            let _ = tokio::time::timeout(TIME_TO_RESET, orders.closed()).await;
        }
        let enrol = move |state: &mut EngineState| {
            let mut keys = state.keys.lock();
            let certificate = match keys.authority.enrol(&name, &public_key) {
                _ if !keys.admits(&secret, &name, &public_key) => return Ok(Err(WRONG_TOKEN.into())),
                Err(error) => return Ok(Err(format!("{error:#}"))),
                Ok(certificate) => certificate,
            };
            let is_elsewhere =
                matches!(keys.host(&name), Some(HostKey::Valid { ip: old, .. }) if *old != ip && !may_move);
            if is_elsewhere || state.sessions.get(&name).is_some_and(|session| !session.orders.is_closed()) {
                return Ok(Err(format!(
                    "another host has the name {name}; give this one its own with --name, or if it takes that \
                     host's place, first run `muster revoke {name}` on the server"
                )));
            }
            keys.use_up_invitation(&name, public_key, &mut state.commit).map_err(unavailable)?;
            let key = HostKey::Valid { fingerprint: fingerprint(&certificate), ip };
            keys.set_host(&name, key, &mut state.commit).map_err(unavailable).map(|()| Ok(certificate))
        };
        self.engine.call(enrol).await
    }

    /// Root on another host could be anyone who has had the token.
    pub(crate) fn must_hold_keys(&self, asker: &PeerCredentials, deed: &str) -> Result<(), Refusal> {
        match asker.is_privileged && asker.is_on_server {
            true => Ok(()),
            false => Err(Refusal::NeedsRole(Role::Root, format!("{deed}, and only on {}", self.settings().host))),
        }
    }

    fn must_manage_hosts(&self, asker: &PeerCredentials, deed: &str) -> Result<(), Refusal> {
        const ALONE: &str = "a personal cluster takes no other hosts; start one that does with `muster server`";
        if !self.settings().takes_hosts {
            Err(Refusal::Invalid(ALONE.into()))
        } else {
            self.must_hold_keys(asker, deed)
        }
    }

    pub(crate) async fn token(&self, asker: PeerCredentials, rotate: bool) -> Result<String, Refusal> {
        self.must_manage_hosts(&asker, "get the token")?;
        let show = move |state: &mut EngineState| {
            state.cluster.audit(&asker.caller(state), if rotate { Audited::TokenRotated } else { Audited::TokenShown });
            let mut keys = state.keys.lock();
            if rotate {
                keys.rotate(&mut state.commit).map_err(unavailable)?;
            }
            Ok(keys.authority.token(&keys.join_secret).to_string())
        };
        self.engine.call(show).await
    }

    pub(crate) async fn host_token(&self, asker: PeerCredentials, host: String) -> Result<String, Refusal> {
        self.must_manage_hosts(&asker, "get a token")?;
        if !is_host_name(&host) {
            return Err(Refusal::Invalid(format!("{host:?} is not a host name; each host needs a token of its own")));
        }
        let invite = move |state: &mut EngineState| {
            state.cluster.audit(&asker.caller(state), Audited::TokenShown);
            let mut keys = state.keys.lock();
            let secret = keys.invite(&host, &mut state.commit).map_err(unavailable)?;
            Ok(keys.authority.token(&secret).to_string())
        };
        self.engine.call(invite).await
    }

    /// The token goes too, since the hosts have had it.
    pub(crate) async fn revoke(&self, asker: PeerCredentials, names: Vec<String>) -> Result<(), Refusal> {
        self.must_manage_hosts(&asker, "revoke a host")?;
        let revoke = move |state: &mut EngineState| {
            let caller = asker.caller(state);
            let mut keys = state.keys.lock();
            if let Some(name) =
                names.iter().find(|name| keys.host(name).is_none() && state.cluster.node(name).is_none())
            {
                return Err(Refusal::Invalid(format!("no host has joined as {name:?}; `sinfo -N` lists the nodes")));
            }
            keys.rotate(&mut state.commit).map_err(unavailable)?;
            for name in &names {
                keys.set_host(name, HostKey::Revoked, &mut state.commit).map_err(unavailable)?;
                state.sessions.remove(name);
                state.cluster.node_revoked(name);
            }
            state.cluster.audit(&caller, Audited::HostsRevoked(names));
            Ok(())
        };
        self.engine.call(revoke).await
    }
}
