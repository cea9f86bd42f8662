//! Gives a new host its certificate, if it has a token.

use std::net::IpAddr;
use std::time::Duration;

use bstr::BString;
use muster_model::Refusal;
use muster_net::fingerprint;
use muster_proto::hosts::ToAgent;

use crate::engine::EngineState;
use crate::server::Server;
use crate::storage::keys::HostKey;
use crate::storage::unavailable;

/// A host that has rebooted resets its old connection as soon as something is sent on it.
const TIME_TO_RESET: Duration = Duration::from_secs(2);

impl Server {
    /// The outer error is one that may pass. A name that is taken goes only to an agent at the same address, and only
    /// if the one that had it has gone: that is a host that has lost its state directory. The exception is a
    /// node that is powered down, whose name goes to any machine with a token for that name alone.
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
        let holder = name.clone();
        let may_move = self.settings().personal;
        let session = self
            .engine
            .call(move |state| Ok(state.sessions.get(&holder).map(|session| session.orders.clone())));
        if let Some(orders) = session.await? {
            let _ = orders.try_send(ToAgent::Heartbeat);
            let _ = tokio::time::timeout(TIME_TO_RESET, orders.closed()).await;
        }
        let enrol = move |state: &mut EngineState| {
            let mut keys = state.keys.lock();
            let certificate = match keys.authority.enrol(&name, &public_key) {
                _ if !keys.admits(&secret, &name, &public_key) => return Ok(Err(WRONG_TOKEN.into())),
                Err(error) => return Ok(Err(format!("{error:#}"))),
                Ok(certificate) => certificate,
            };
            let is_replacement = state.cluster.is_asleep(&name) && keys.has_host_token(&secret, &name, &public_key);
            if is_replacement {
                state.sessions.remove(&name);
                state.cluster.node_left(&name);
            }
            let may_move = may_move || is_replacement;
            let is_elsewhere =
                matches!(keys.host(&name), Some(HostKey::Valid { ip: old, .. }) if *old != ip && !may_move);
            if is_elsewhere
                || state
                    .sessions
                    .get(&name)
                    .is_some_and(|session| !session.orders.is_closed())
            {
                return Ok(Err(format!(
                    "another host has the name {name}; give this one its own with --name, or if it takes that \
                     host's place, first run `muster revoke {name}` on the server"
                )));
            }
            keys.use_up_host_token(&name, public_key, &mut state.commit)
                .map_err(unavailable)?;
            let key = HostKey::Valid {
                fingerprint: fingerprint(&certificate),
                ip,
            };
            keys.set_host(&name, key, &mut state.commit)
                .map_err(unavailable)
                .map(|()| Ok(certificate))
        };
        self.engine.call(enrol).await
    }
}
