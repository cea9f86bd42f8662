//! Who a request is from, and what they may see.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use std::sync::atomic::Ordering;

use muster_model::{Identity, Principal, Refusal, Role, Step, StepKey};
use muster_proto::client::StepCredential;

use crate::engine::dispatch::AgentSession;
use crate::engine::{Engine, EngineState};
use crate::server::Server;

/// A caller whose rights have yet to be looked up.
#[derive(Clone)]
pub(crate) struct PeerCredentials {
    pub(crate) identity: Identity,
    /// Empty unless some partition asks for them.
    pub(crate) groups: Vec<String>,
    pub(crate) is_privileged: bool,
    pub(crate) is_on_server: bool,
    /// The server's host name, for a client on another host, which cannot reach an agent beside the server by its
    /// loopback address.
    pub(crate) server_host: Option<String>,
    /// Where the nodes can reach its host.
    pub(crate) address: String,
}

impl PeerCredentials {
    pub(crate) fn caller(&self, state: &EngineState) -> Principal {
        let is_trusted_host = self.is_on_server || state.cluster.accepts_administration_from(&self.identity.host);
        let identity = self.identity.clone();
        let caller = match (is_trusted_host, self.is_privileged) {
            (true, true) => Principal {
                identity,
                role: Role::Root,
                ..Principal::default()
            },
            (true, false) => state.cluster.trusted_caller(identity),
            // Root there could pass for any operator.
            (false, _) => Principal {
                identity,
                is_on_untrusted_host: true,
                ..Principal::default()
            },
        };
        Principal {
            groups: Some(self.groups.clone()),
            ..caller
        }
    }

    pub(crate) fn step_credential(&self, state: &EngineState, key: StepKey, step: Step) -> StepCredential {
        let address = |name: &str| {
            let seen = state.cluster.address_of(name).unwrap_or_default();
            match (seen.parse::<SocketAddr>(), &self.server_host) {
                (Ok(seen), Some(host)) if seen.ip().is_loopback() => format!("{host}:{}", seen.port()),
                _ => seen.to_owned(),
            }
        };
        let addresses = step.nodes().map(address).collect();
        let relays = step
            .nodes()
            .all(|node| state.sessions.get(node).is_some_and(AgentSession::relays));
        StepCredential {
            key,
            ticket: state.keys.lock().authority.ticket(key, step.key),
            addresses,
            relays,
            step,
        }
    }

    pub(crate) async fn look_up(self, engine: &Engine) -> Result<Principal, Refusal> {
        engine.ask(move |state| Ok(self.caller(state))).await
    }
}

impl Server {
    /// `host` is that of the agent which vouches for the identity, and None if a server does.
    pub(crate) async fn peer_credentials(
        &self,
        identity: Identity,
        host: Option<String>,
        ip: Option<IpAddr>,
    ) -> PeerCredentials {
        let identity = self.with_name(identity).await;
        let settings = self.settings();
        let remote_ip = ip.filter(|ip| !ip.is_loopback());
        let address = match remote_ip {
            Some(ip) => ip.to_string(),
            None if settings.takes_hosts => settings.host.clone(),
            None => Ipv4Addr::LOCALHOST.to_string(),
        };
        PeerCredentials {
            groups: self.groups_of(&identity).await,
            address,
            is_privileged: [0, settings.owner].contains(&identity.uid),
            is_on_server: host.is_none(),
            server_host: remote_ip.map(|_| settings.host.clone()),
            identity: Identity {
                host: host.unwrap_or(identity.host),
                ..identity
            },
        }
    }

    /// As the server's own host has them, as in Slurm.
    pub(super) async fn groups_of(&self, identity: &Identity) -> Vec<String> {
        if !self.asks_for_groups.load(Ordering::Relaxed) {
            return Vec::new();
        }
        let names = self
            .memberships
            .find(identity.uid)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        names
            .split_terminator(',')
            .chain([&*identity.group])
            .map(Into::into)
            .collect()
    }

    /// Call when partitions may have changed.
    pub(crate) async fn note_partitions(&self) {
        let asks = self.engine.ask(|state| Ok(state.cluster.asks_for_groups())).await;
        self.asks_for_groups.store(asks.unwrap_or(true), Ordering::Relaxed);
    }

    /// A host whose directory service is down may know a user only by number, which would be no name in the accounts.
    async fn with_name(&self, mut identity: Identity) -> Identity {
        if identity.user.parse() == Ok(identity.uid)
            && let Ok(Some(name)) = self.user_names.find(identity.uid).await
        {
            identity.user = name;
        }
        identity
    }
}
