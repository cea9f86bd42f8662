//! An agent's standing connection: orders go out, and notices come in.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use muster_model::{Contact, Digest, Report};
use muster_wire::hosts::{Hello, Notice, Order, PULSES_PER_SILENCE, PULSES_SINCE, REVOKED, SILENCE, Welcome, within};
use muster_wire::{PROTOCOL, Stream, frame};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::mpsc;

use crate::Server;
use crate::dispatch::Session;
use crate::engine::{State, now, unavailable};
use crate::keys::HostKey;
use crate::tenure::VALIDITY;

/// An agent with this many orders unread is dropped, and catches up when it joins again.
const MAX_UNREAD_ORDERS: usize = 1 << 16;

/// Puts the report's time on the server's clock.
fn correct_clock(report: &mut Report) {
    if let Some((sent, ended)) = report.sent.take().zip(report.ended) {
        report.ended = Some(now().plus_ms(ended.0.saturating_sub(sent.0)));
    }
}

impl Server {
    /// An agent in another process has an address, and a certificate's fingerprint.
    pub(crate) async fn serve_agent(
        &self,
        name: String,
        origin: Option<(IpAddr, Digest)>,
        hello: Hello,
        mut stream: Stream,
    ) -> io::Result<()> {
        let Hello { protocol, mut contact, port, mut inventory } = hello;
        let ip = origin.as_ref().map(|(ip, _)| *ip);
        contact.address = ip.map(|ip| SocketAddr::new(ip, port).to_string()).unwrap_or_default();
        inventory.ended.iter_mut().for_each(|(_, report)| correct_clock(report));
        let (orders, unsent) = mpsc::channel(MAX_UNREAD_ORDERS);
        let (own, node) = (orders.downgrade(), name.clone());
        let joined = self.engine.call(move |state| {
            if let Some(why) = state.objection_to(&node, protocol, &contact, origin.as_ref()) {
                return Ok(Err(why));
            }
            if let Some((ip, fingerprint)) = origin {
                let key = HostKey::Valid { fingerprint, ip };
                state.keys.lock().set_host(&node, key, &mut state.commit).map_err(unavailable)?;
            }
            state.sessions.insert(node.clone(), Session { orders, ip, protocol });
            Ok(Ok(state.cluster.node_joined(&node, contact, inventory)))
        });
        let is_node = match joined.await {
            Ok(Ok(is_node)) => is_node,
            Ok(Err(why)) => return frame::send(&mut stream, &Err::<Welcome, _>(why)).await,
            // That could not be saved, so the connection just closes, and the agent tries again.
            Err(_) => return Ok(()),
        };
        tracing::info!("{name} joined as a {}", if is_node { "node" } else { "submit host" });

        let has_pulse = ip.is_some() && protocol >= PULSES_SINCE;
        let patience = has_pulse.then_some(if self.seat.location.is_shared() { VALIDITY } else { SILENCE });
        let (epoch, servers) = (self.tenure.epoch, self.tenure.servers());
        let welcome = Welcome { protocol: PROTOCOL, epoch, servers, is_node, patience };
        let (from_agent, to_agent) = tokio::io::split(stream);
        let ended = tokio::select! {
            ended = self.send_orders(to_agent, welcome, unsent) => ended,
            ended = self.take_notices(&name, from_agent, has_pulse.then_some(SILENCE)) => ended,
        };
        tracing::info!("{name} left: {}", ended.err().map_or("the server let it go".into(), |error| error.to_string()));
        self.engine.tell(move |state| {
            // A newer connection from the same agent may have taken this one's place.
            let both = state.sessions.get(&name).zip(own.upgrade());
            if both.is_some_and(|(session, own)| session.orders.same_channel(&own)) {
                state.sessions.remove(&name);
                state.cluster.node_left(&name);
            }
        });
        Ok(())
    }

    async fn take_notices(
        &self,
        name: &str,
        from_agent: impl AsyncRead + Unpin,
        patience: Option<Duration>,
    ) -> io::Result<()> {
        let mut from_agent = BufReader::new(from_agent);
        loop {
            let (notice, name) = (within(patience, frame::receive(&mut from_agent)).await?, name.to_owned());
            match notice {
                Notice::Pulse => {}
                Notice::Ended(step, mut report) => {
                    correct_clock(&mut report);
                    self.engine.tell(move |state| state.cluster.step_reported(&name, step, *report));
                }
                Notice::EpilogEnded { job, attempt, failure } => {
                    self.engine.tell(move |state| state.cluster.epilog_ended(&name, job, attempt, failure));
                }
            }
        }
    }

    async fn send_orders(
        &self,
        to_agent: impl AsyncWrite + Unpin,
        welcome: Welcome,
        mut unsent: mpsc::Receiver<Order>,
    ) -> io::Result<()> {
        let mut to_agent = BufWriter::with_capacity(64 << 10, to_agent);
        let (mut servers, pause) = (welcome.servers.clone(), welcome.patience.map(|time| time / PULSES_PER_SILENCE));
        frame::send(&mut to_agent, &Ok::<_, String>(welcome)).await?;
        loop {
            let order = match within(pause, async { Ok(unsent.recv().await) }).await {
                Ok(None) => return Ok(()),
                // A leader that was paused may have orders left from before.
                _ if !self.tenure.holds() => return Err(io::Error::other("the lease has run out")),
                Ok(Some(Order::Pulse)) if pause.is_none() => continue,
                Ok(Some(order)) => order,
                Err(_) => Order::Pulse,
            };
            to_agent.write_all(&frame::encode(&order)?).await?;
            if unsent.is_empty() {
                if pause.is_some() && std::mem::replace(&mut servers, self.tenure.servers()) != servers {
                    to_agent.write_all(&frame::encode(&Order::Servers(servers.clone()))?).await?;
                }
                to_agent.flush().await?;
            }
        }
    }
}

impl State {
    fn objection_to(
        &self,
        name: &str,
        protocol: u32,
        contact: &Contact,
        origin: Option<&(IpAddr, Digest)>,
    ) -> Option<String> {
        let twin = self.sessions.get(name).and_then(|session| session.ip);
        match (origin, twin) {
            _ if protocol > PROTOCOL => Some("the agent is newer than the server; upgrade the server first".into()),
            _ if self.is_resting() => Some("it cannot save its state; its log says why".into()),
            _ if self.cluster.has_later_contact(name, contact) => Some("it has had a later request to join".into()),
            (Some((_, fingerprint)), _) if !self.keys.lock().accepts(name, fingerprint) => Some(REVOKED.into()),
            (Some((ip, _)), Some(twin)) if *ip != twin => Some(format!("{name} is connected already, from {twin}")),
            _ => None,
        }
    }
}
