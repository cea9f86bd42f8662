//! Who a request is from, and what they may see.

use std::net::SocketAddr;

use muster_model::*;
use muster_proto::client::StepCredential;

use crate::dispatch::AgentSession;
use crate::engine::{Engine, EngineState};

/// A caller whose rights have yet to be looked up.
#[derive(Clone)]
pub(crate) struct PeerCredentials {
    pub(crate) identity: Identity,
    pub(crate) is_privileged: bool,
    pub(crate) is_on_server: bool,
    /// For an asker on another host, which cannot reach an agent beside the server by its loopback address.
    pub(crate) server_host: Option<String>,
    /// Where the nodes can reach its host.
    pub(crate) address: String,
}

impl PeerCredentials {
    pub(crate) fn caller(&self, state: &EngineState) -> Principal {
        let is_trusted_host = self.is_on_server || state.cluster.accepts_administration_from(&self.identity.host);
        let identity = self.identity.clone();
        match (is_trusted_host, self.is_privileged) {
            (true, true) => Principal { identity, role: Role::Root, ..Principal::default() },
            (true, false) => state.cluster.trusted_caller(identity),
            // Root there could pass for any operator.
            (false, _) => Principal { identity, is_on_untrusted_host: true, ..Principal::default() },
        }
    }

    pub(crate) fn admission(&self, state: &EngineState, key: StepKey, step: Step) -> StepCredential {
        let address = |name: &str| {
            let seen = state.cluster.address_of(name).unwrap_or_default();
            match (seen.parse::<SocketAddr>(), &self.server_host) {
                (Ok(seen), Some(host)) if seen.ip().is_loopback() => format!("{host}:{}", seen.port()),
                _ => seen.to_owned(),
            }
        };
        let addresses = step.nodes().map(address).collect();
        let relays = step.nodes().all(|node| state.sessions.get(node).is_some_and(AgentSession::relays));
        StepCredential { key, ticket: state.keys.lock().authority.ticket(key, step.key), addresses, relays, step }
    }

    pub(crate) async fn look_up(self, engine: &Engine) -> Result<Principal, Refusal> {
        engine.ask(move |state| Ok(self.caller(state))).await
    }
}
