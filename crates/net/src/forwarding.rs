//! Carries a client's stream to a supervisor by way of other agents, so that no host needs a connection to each node
//! of a wide step.
//!
//! An agent on the way only passes bytes on. One that does not answer is left out, and one that falls silent is cut off.
//! The client then opens its stream again, and the [step channel](muster_proto::channel) resends what was lost.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use muster_mux::{Stream, splice};
use muster_proto::client::AgentAddress;
use muster_proto::hosts::Call;
use muster_proto::relay::Route;
use parking_lot::Mutex;

use crate::framed::{self, within};
use crate::network::{HANDSHAKE, Network};
use crate::peer::Peer;

const BETWEEN_PINGS: Duration = Duration::from_secs(5);
/// More than a tree of any cluster has.
const MAX_HOPS: usize = 8;

#[derive(Clone)]
pub struct Forwarder {
    network: Network,
    /// The agents that are being pinged. Each stream through one holds its token.
    watched: Arc<Mutex<HashMap<AgentAddress, Weak<()>>>>,
}

/// A stream to a supervisor.
pub(crate) struct Onward {
    pub stream: Stream,
    _watch: Option<Arc<()>>,
}

enum Attempt {
    Reached(Onward),
    /// The agent works, but has not reached the supervisor's.
    Unreached,
}

impl Forwarder {
    pub fn new(network: Network) -> Self {
        Self {
            network,
            watched: Arc::default(),
        }
    }

    /// For the client's own host, which may reach an address that the other nodes cannot.
    pub(crate) async fn open(&self, route: &Route) -> io::Result<Onward> {
        match self.through_first_that_answers(route).await {
            Some(Attempt::Reached(onward)) => Ok(onward),
            Some(Attempt::Unreached) | None => self.directly(route).await,
        }
    }

    /// Answers a [`Call::Forward`].
    pub async fn serve(&self, route: &Route, mut caller: Stream) -> io::Result<()> {
        framed::send(&mut caller, &()).await?;
        let onward = match self.through_first_that_answers(route).await {
            Some(Attempt::Reached(onward)) => Some(onward),
            Some(Attempt::Unreached) => None,
            None => self.directly(route).await.ok(),
        };
        framed::send(&mut caller, &onward.is_some()).await?;
        if let Some(mut onward) = onward {
            splice(caller, &mut onward.stream).await;
        }
        Ok(())
    }

    async fn through_first_that_answers(&self, route: &Route) -> Option<Attempt> {
        let hops = &route.via[..route.via.len().min(MAX_HOPS)];
        for (place, agent) in hops.iter().enumerate() {
            let rest = Route {
                via: hops[place + 1..].into(),
                ..route.clone()
            };
            match self.through(agent, rest).await {
                Ok(attempt) => return Some(attempt),
                Err(error) => tracing::debug!("going around {} to reach {}: {error}", agent.node, route.to.node),
            }
        }
        None
    }

    async fn through(&self, agent: &AgentAddress, rest: Route) -> io::Result<Attempt> {
        let mut stream = call_and_await_answer(&self.network, agent, &Call::Forward(rest.into())).await?;
        let watch = self.watch(agent);
        if !framed::receive::<bool>(&mut stream).await? {
            return Ok(Attempt::Unreached);
        }
        Ok(Attempt::Reached(Onward {
            stream,
            _watch: Some(watch),
        }))
    }

    async fn directly(&self, route: &Route) -> io::Result<Onward> {
        let stream = call(&self.network, &route.to, &Call::Visit(route.visit.clone())).await?;
        Ok(Onward { stream, _watch: None })
    }

    /// Pings the agent for as long as the token is held. The kernel of a frozen one keeps its connections up.
    fn watch(&self, agent: &AgentAddress) -> Arc<()> {
        let mut watched = self.watched.lock();
        if let Some(token) = watched.get(agent).and_then(Weak::upgrade) {
            return token;
        }
        let token = Arc::new(());
        watched.retain(|_, token| token.strong_count() > 0);
        watched.insert(agent.clone(), Arc::downgrade(&token));
        tokio::spawn(ping(self.network.clone(), agent.clone(), Arc::downgrade(&token)));
        token
    }
}

async fn ping(network: Network, agent: AgentAddress, token: Weak<()>) {
    loop {
        tokio::time::sleep(BETWEEN_PINGS).await;
        if token.strong_count() == 0 {
            return;
        }
        if let Err(error) = call_and_await_answer(&network, &agent, &Call::Ping).await {
            tracing::warn!("no longer passing steps' streams through {}: {error}", agent.node);
            network.disconnect(&Peer::Agent(agent.node.clone()), &agent.address);
        }
    }
}

async fn call(network: &Network, agent: &AgentAddress, call: &Call) -> io::Result<Stream> {
    let mut stream = network.open(&Peer::Agent(agent.node.clone()), &agent.address).await?;
    framed::send(&mut stream, call).await?;
    Ok(stream)
}

/// An agent of an earlier release closes the stream instead.
async fn call_and_await_answer(network: &Network, agent: &AgentAddress, message: &Call) -> io::Result<Stream> {
    let answered = async {
        let mut stream = call(network, agent, message).await?;
        framed::receive::<()>(&mut stream).await?;
        Ok(stream)
    };
    within(Some(HANDSHAKE), answered).await
}
