//! An agent's standing connection: orders go out, and notices come in.

use std::io;
use std::net::{IpAddr, SocketAddr};

use muster_wire::hosts::{Hello, Notice, Order, Welcome};
use muster_wire::{PROTOCOL, Stream, frame};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::mpsc;

use crate::Server;
use crate::dispatch::Session;

/// An agent with this many orders unread is dropped, and catches up when it joins again.
const MAX_UNREAD_ORDERS: usize = 1 << 16;

impl Server {
    pub(crate) async fn serve_agent(
        &self,
        name: String,
        ip: Option<IpAddr>,
        hello: Hello,
        mut stream: Stream,
    ) -> io::Result<()> {
        let Hello { protocol, mut contact, port, inventory } = hello;
        if protocol > PROTOCOL {
            return frame::send(
                &mut stream,
                &Err::<Welcome, _>("the agent is newer than the server; upgrade the server first"),
            )
            .await;
        }
        contact.address = ip.map(|ip| SocketAddr::new(ip, port).to_string()).unwrap_or_default();
        let (orders, unsent) = mpsc::channel(MAX_UNREAD_ORDERS);
        let (own, node) = (orders.downgrade(), name.clone());
        let joined = self.engine.call(move |state| {
            state.sessions.insert(node.clone(), Session { orders });
            Ok(state.cluster.node_joined(&node, contact, inventory))
        });
        // If that could not be saved, the connection just closes, and the agent tries again.
        let Ok(is_node) = joined.await else { return Ok(()) };
        tracing::info!("{name} joined as a {}", if is_node { "node" } else { "submit host" });

        let welcome = Welcome { protocol: PROTOCOL, epoch: self.epoch, servers: Vec::new(), is_node };
        let (from_agent, to_agent) = tokio::io::split(stream);
        let ended = tokio::select! {
            ended = send_orders(to_agent, welcome, unsent) => ended,
            ended = self.take_notices(&name, from_agent) => ended,
        };
        tracing::info!(
            "{name} left: {}",
            ended.err().map_or("its connection was replaced".into(), |error| error.to_string())
        );
        self.engine.tell(move |state| {
            // A newer connection from the same agent may have taken this one's place.
            if state
                .sessions
                .get(&name)
                .zip(own.upgrade())
                .is_some_and(|(session, own)| session.orders.same_channel(&own))
            {
                state.sessions.remove(&name);
                state.cluster.node_left(&name);
            }
        });
        Ok(())
    }

    async fn take_notices(&self, name: &str, from_agent: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut from_agent = BufReader::new(from_agent);
        loop {
            let (notice, name) = (frame::receive(&mut from_agent).await?, name.to_owned());
            self.engine.tell(move |state| match notice {
                Notice::Ended(step, report) => state.cluster.step_reported(&name, step, *report),
                Notice::EpilogEnded { job, attempt, failure } => {
                    state.cluster.epilog_ended(&name, job, attempt, failure)
                }
            });
        }
    }
}

async fn send_orders(
    to_agent: impl AsyncWrite + Unpin,
    welcome: Welcome,
    mut unsent: mpsc::Receiver<Order>,
) -> io::Result<()> {
    let mut to_agent = BufWriter::with_capacity(64 << 10, to_agent);
    frame::send(&mut to_agent, &Ok::<_, String>(welcome)).await?;
    while let Some(order) = unsent.recv().await {
        to_agent.write_all(&frame::encode(&order)?).await?;
        if unsent.is_empty() {
            to_agent.flush().await?;
        }
    }
    Ok(())
}
