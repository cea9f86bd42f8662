//! An agent's part in a [relayed launch](muster_proto::relay): it fetches the launch from its parent, and serves its
//! children.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use muster_model::StepKey;
use muster_mux::Stream;
use muster_proto::client::Ticket;
use muster_proto::hosts::Call;
use muster_proto::relay::{RelayedLaunch, Source};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use crate::authority::fingerprint;
use crate::framed::{self, within};
use crate::network::Network;
use crate::peer::Peer;

/// How long a node waits for its parent, and a parent keeps what its children may want.
const PATIENCE: Duration = Duration::from_secs(5);

/// What a node has for its children.
#[derive(Clone)]
pub struct Relay {
    held: watch::Sender<HashMap<StepKey, (Ticket, Arc<BString>)>>,
    patience: Duration,
}

impl Default for Relay {
    fn default() -> Self {
        Self::with_patience(PATIENCE)
    }
}

impl Relay {
    /// For benchmarks, in which thousands of nodes share a machine and so answer late.
    pub fn with_patience(patience: Duration) -> Self {
        Self {
            held: watch::Sender::default(),
            patience,
        }
    }

    /// Returns the frame with the [`SharedLaunch`].
    pub async fn fetch(&self, network: &Network, order: &RelayedLaunch) -> io::Result<Arc<BString>> {
        let step = order.step;
        let ticket = order.ticket.clone();
        let common = match &order.source {
            Source::Here(common) => common.clone(),
            Source::Parent { node, address, digest } => {
                let ask = async {
                    let mut parent = network.open(&Peer::Agent(node.clone()), address).await?;
                    framed::send(&mut parent, &Call::Fetch(step, ticket.clone())).await?;
                    framed::receive_whole(&mut parent).await
                };
                let common = within(Some(self.patience), ask).await?;
                if fingerprint(&common) != *digest {
                    return Err(io::Error::other(format!(
                        "{node} sent something that the server did not"
                    )));
                }
                Arc::new(common.into())
            }
        };
        if order.has_children {
            let Self { held, patience } = self.clone();
            held.send_modify(|held| _ = held.insert(step, (ticket, common.clone())));
            tokio::spawn(async move {
                tokio::time::sleep(patience).await;
                held.send_modify(|held| _ = held.remove(&step));
            });
        }
        Ok(common)
    }

    /// Answers a [`Call::Fetch`]. A child can ask before this node has had its own order.
    pub async fn serve(&self, step: StepKey, shown: &Ticket, mut child: Stream) -> io::Result<()> {
        let mut held = self.held.subscribe();
        let answer = async {
            let (ticket, common) = held
                .wait_for(|held| held.contains_key(&step))
                .await
                .map_err(io::Error::other)?[&step]
                .clone();
            if !ticket.admits(shown) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            child.write_all(&common).await?;
            child.shutdown().await
        };
        within(Some(self.patience), answer).await
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::frame;
    use muster_proto::launch::NodeSettings;

    use super::*;
    use crate::network::{InProcessNetwork, Incoming};

    #[tokio::test]
    async fn a_child_needs_the_ticket_and_takes_only_what_the_server_sent() {
        let network = Network::in_memory(Peer::Agent("parent".into()), &InProcessNetwork::default());
        let relay = Relay::default();
        let parents = relay.clone();
        let answer = move |Incoming { mut stream, .. }| {
            let relay = parents.clone();
            tokio::spawn(async move {
                let Call::Fetch(step, ticket) = framed::receive(&mut stream).await? else {
                    unreachable!()
                };
                relay.serve(step, &ticket, stream).await
            });
        };
        network.listen(0, answer).await.unwrap();
        let step = StepKey::parse("1.0.0").unwrap();
        let sent = Arc::new(BString::from(frame::encode(&"sent").unwrap()));
        let order = |ticket: &str, source| RelayedLaunch {
            step,
            place: 0,
            site: NodeSettings::default(),
            ticket: Ticket(ticket.into()),
            has_children: true,
            source,
        };
        let child = async |ticket, expected: &[u8]| {
            let source = Source::Parent {
                node: "parent".into(),
                address: String::new(),
                digest: fingerprint(expected),
            };
            Relay::default().fetch(&network, &order(ticket, source)).await.ok()
        };
        let from_server = order("right", Source::Here(sent.clone()));
        let (early, _) = tokio::join!(child("right", &sent), async {
            tokio::task::yield_now().await;
            relay.fetch(&network, &from_server).await
        });
        assert_eq!(early, Some(sent.clone()));
        assert_eq!(child("wrong", &sent).await, None);
        assert_eq!(child("right", b"another").await, None);
    }
}
