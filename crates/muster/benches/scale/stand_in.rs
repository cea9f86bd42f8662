//! Stand-ins for agents, which enrol, join, relay launches and answer `srun` as real ones do, over TLS on loopback.
//!
//! They start no process. They check each launch's digest, but do not decode it, which real ones do side by side. Each
//! has one task, which waits at an MPI fence and then prints how many bytes all nodes brought to it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use muster_model::{Capability, Exit, Hardware, Inventory, NodeRegistration, StepKey};
use muster_net::{Forwarder, Incoming, Network, Peer, Relay, Servers, Stream, Token, framed};
use muster_proto::PROTOCOL;
use muster_proto::channel::Packet;
use muster_proto::client::{Endpoint, Purpose};
use muster_proto::hosts::{Call, FromAgent, Hello, ToAgent, Welcome};
use muster_proto::relay::RelayedLaunch;
use muster_proto::tasks::{Descriptor, Dialect, Fence, FromNode, MpiOut, ToNode};
use tokio::io::BufReader;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

/// What each node brings to the fence.
pub(crate) const FENCE_BYTES: usize = 32;
/// As a real agent has, for a step whose launch has yet to come.
const VISITOR_PATIENCE: Duration = Duration::from_secs(2);
/// Thousands of nodes share a few cores here, and a real one has its own.
const RELAY_PATIENCE: Duration = Duration::from_secs(120);
/// They also share the memory, and a wide step's launch and fence are large.
static TRANSFERS: Semaphore = Semaphore::const_new(32);

#[derive(Clone, Default)]
struct Step {
    key: Option<StepKey>,
    rank: u32,
    has_children: bool,
    fence: Option<Arc<BString>>,
}

#[derive(Clone)]
struct StandIn {
    network: Network,
    relay: Relay,
    forwarder: Forwarder,
    to_server: UnboundedSender<FromAgent>,
    step: watch::Sender<Step>,
}

pub(crate) async fn join(servers: &Servers, port: u16) -> io::Result<Stream> {
    let found = Hardware {
        sockets: 2,
        cores_per_socket: 64,
        threads_per_core: 1,
        memory_mb: 512_000,
        disk_mb: 0,
    };
    let hello = Hello {
        protocol: PROTOCOL,
        registration: NodeRegistration {
            found,
            ..NodeRegistration::default()
        },
        port,
        inventory: Inventory::default(),
        capabilities: Capability::ALL.into(),
    };
    let mut stream = servers.open().await?;
    framed::send(&mut stream, &Call::Join(hello.into())).await?;
    framed::receive::<Result<Welcome, String>>(&mut stream).await?.unwrap();
    Ok(stream)
}

/// Each stand-in's side of TLS. A few hundred enrol at a time, as when a site's nodes boot.
pub(crate) async fn enrol(dir: &Path, server: &str, token: &str, numbers: impl Iterator<Item = usize>) -> Vec<Network> {
    let shared = Arc::new((token.parse::<Token>().unwrap(), [server.to_owned()]));
    let mut networks = Vec::new();
    for numbers in Vec::from_iter(numbers).chunks(250) {
        let mut enrolments = JoinSet::new();
        for name in numbers.iter().map(|number| format!("n{number}")) {
            let (dir, shared) = (dir.join(&name), shared.clone());
            enrolments.spawn(async move {
                let credentials = muster_node::enrol(&dir, &name, &shared.1, Some(&shared.0)).await;
                Network::tls(&credentials.unwrap()).unwrap()
            });
        }
        networks.extend(enrolments.join_all().await);
    }
    networks
}

/// A process of stand-ins, which prints a line whenever one has joined or has had a launch.
pub(crate) fn main(arguments: &[String]) {
    let [server, token, first, last, stride] = arguments else {
        panic!("{arguments:?}")
    };
    // The benchmark takes any other line for a failure.
    std::panic::set_hook(Box::new(|panic| println!("{panic}")));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.unwrap().block_on(async {
        let numbers = (first.parse().unwrap()..=last.parse().unwrap()).step_by(stride.parse().unwrap());
        let mut stand_ins = JoinSet::new();
        for network in enrol(Path::new("."), server, token, numbers).await {
            stand_ins.spawn(StandIn::run(network, server.clone()));
        }
        let lost = stand_ins.join_next().await;
        println!("a stand-in has lost the server: {lost:?}");
    });
}

impl StandIn {
    async fn run(network: Network, server: String) -> io::Result<()> {
        let (to_server, mut unsent) = mpsc::unbounded_channel();
        let agent = Self {
            network: network.clone(),
            relay: Relay::with_patience(RELAY_PATIENCE),
            forwarder: Forwarder::new(network.clone()),
            to_server,
            step: watch::Sender::default(),
        };
        let host = agent.clone();
        let port = network.listen(0, move |Incoming { stream, .. }| {
            drop(tokio::spawn(host.clone().answer(stream)))
        });
        let stream = join(&Servers::new(network.clone(), vec![server]), port.await.unwrap()).await?;
        println!("joined");
        let (orders, mut to_server) = tokio::io::split(stream);
        tokio::spawn(async move {
            while let Some(message) = unsent.recv().await
                && framed::send(&mut to_server, &message).await.is_ok()
            {}
        });
        let mut orders = BufReader::new(orders);
        loop {
            match framed::receive(&mut orders).await? {
                ToAgent::LaunchRelayed(order) => drop(tokio::spawn(agent.clone().launch(order))),
                ToAgent::Heartbeat => agent.to_server.send(FromAgent::Heartbeat).unwrap(),
                _ => {}
            }
        }
    }

    async fn launch(self, order: Box<RelayedLaunch>) {
        let _turn = turn_unless(order.has_children).await;
        self.relay.fetch(&self.network, &order).await.unwrap();
        self.step.send_replace(Step {
            key: Some(order.step),
            rank: order.place as u32,
            has_children: order.has_children,
            fence: None,
        });
        println!("launched");
    }

    async fn answer(self, mut stream: Stream) -> io::Result<()> {
        let visit = match framed::receive(&mut stream).await? {
            Call::Fetch(step, ticket) => return self.relay.serve(step, &ticket, stream).await,
            Call::Forward(route) => return self.forwarder.serve(&route, stream).await,
            Call::Ping => return framed::send(&mut stream, &()).await,
            Call::Visit(visit) => visit,
            other => panic!("{other:?}"),
        };
        let mut steps = self.step.subscribe();
        if let Purpose::Fence(_) = visit.purpose {
            let fence = steps.wait_for(|step| step.fence.is_some()).await.unwrap().fence.clone();
            return framed::send(&mut stream, &fence.unwrap()).await;
        }
        let launched = steps.wait_for(|step| step.key == Some(visit.step));
        let rank = tokio::time::timeout(VISITOR_PATIENCE, launched).await?.unwrap().rank;
        self.run_task(rank, &mut stream).await.unwrap();
        self.to_server
            .send(FromAgent::Ended(visit.step, Box::default()))
            .map_err(io::Error::other)
    }

    async fn run_task(&self, rank: u32, srun: &mut Stream) -> io::Result<()> {
        framed::send(srun, &Packet::<()>::Resume { received: 0 }).await?;
        let brought = format!("{rank:FENCE_BYTES$}");
        tell(srun, FromNode::Mpi(MpiOut::Fence(Dialect::Pmix, brought.into()))).await?;
        let fence = loop {
            if let Packet::Message(ToNode::Fence(_, _, fence)) = framed::receive(srun).await? {
                break fence;
            }
        };
        let Step { has_children, .. } = *self.step.borrow();
        let fence = match fence {
            Fence::Here(fence) => fence,
            Fence::AtParent(parent) => {
                let _turn = turn_unless(has_children).await;
                let fence = self.fetch_fence(parent).await?;
                tell(
                    srun,
                    FromNode::Relayed {
                        number: 0,
                        has_it: true,
                    },
                )
                .await?;
                fence
            }
        };
        let output = FromNode::Output {
            rank,
            descriptor: Descriptor::Output,
            bytes: format!("{rank} {}\n", fence.len()).into(),
        };
        if has_children {
            self.step.send_modify(|step| step.fence = Some(fence.into()));
        } else {
            drop(fence);
        }
        tell(srun, output).await?;
        tell(
            srun,
            FromNode::Exited {
                rank,
                exit: Exit::SUCCESS,
                left_mpi: true,
            },
        )
        .await?;
        tell(srun, FromNode::Finished(Exit::SUCCESS)).await?;
        // If srun ends first, its host hangs up instead.
        while let Ok(Packet::<ToNode>::Message(_) | Packet::Resume { .. }) = framed::receive(srun).await {}
        Ok(())
    }

    async fn fetch_fence(&self, parent: Endpoint) -> io::Result<BString> {
        let Endpoint::Supervisor {
            node, address, visit, ..
        } = parent
        else {
            panic!("{parent:?}")
        };
        let mut parent = self.network.open(&Peer::Agent(node), &address).await?;
        framed::send(&mut parent, &Call::Visit(visit)).await?;
        framed::receive(&mut parent).await
    }
}

/// A parent takes no turn, since its children may have them all.
async fn turn_unless(has_children: bool) -> Option<impl Sized> {
    match has_children {
        true => None,
        false => TRANSFERS.acquire().await.ok(),
    }
}

async fn tell(srun: &mut Stream, message: FromNode) -> io::Result<()> {
    framed::send(srun, &Packet::Message(message)).await
}
