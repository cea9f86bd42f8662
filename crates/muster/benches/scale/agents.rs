//! Stand-ins for agents, which enrol, join, relay launches and answer `srun` as real ones do, over TLS on loopback.
//!
//! They start no process. They check each launch's digest, but do not decode it, which real ones do side by side.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_host::Backoff;

use muster_model::{Capability, Exit, Hardware, Inventory, NodeRegistration};
use muster_net::{Incoming, Network, Relay, Servers, Stream, Token, framed};
use muster_proto::PROTOCOL;
use muster_proto::channel::Packet;
use muster_proto::hosts::{Call, FromAgent, Hello, ToAgent, Welcome};
use muster_proto::tasks::{FromNode, ToNode};
use tokio::io::BufReader;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;

use crate::workload::Size;
use crate::{Head, print};

#[derive(Clone)]
struct StandIn {
    network: Network,
    relay: Relay,
    to_server: UnboundedSender<FromAgent>,
    /// Told whenever this one has joined, or has all that it needs to start a step.
    progress: UnboundedSender<()>,
}

async fn join(servers: &Servers, port: u16) -> io::Result<Stream> {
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
async fn enrol(head: &Head, count: usize) -> Vec<Network> {
    let shared = Arc::new((head.run("token").parse::<Token>().unwrap(), head.addresses()));
    let mut networks = Vec::new();
    for numbers in Vec::from_iter(1..=count).chunks(250) {
        let mut enrolments = JoinSet::new();
        for name in numbers.iter().map(|number| format!("n{number}")) {
            let (dir, shared) = (head.path(&name), shared.clone());
            enrolments.spawn(async move {
                let credentials = muster_node::enrol(&dir, &name, &shared.1, Some(&shared.0)).await;
                Network::tls(&credentials.unwrap()).unwrap()
            });
        }
        networks.extend(enrolments.join_all().await);
    }
    networks
}

/// These only keep in touch with the server, and have no port of their own.
pub(crate) fn rejoin(size: Size) {
    let count = size.nodes() as usize;
    println!("{count} stand-in agents");
    muster_host::limits::allow_many_files();
    let mut head = Head::new(&size.config());
    head.start();
    let (joined, mut heard) = mpsc::unbounded_channel();
    let keep_in_touch = async |servers: Servers, joined: UnboundedSender<()>| {
        loop {
            let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(600));
            let mut stream = loop {
                match join(&servers, 1).await {
                    Ok(stream) => break stream,
                    Err(_) => tokio::time::sleep(backoff.next_pause()).await,
                }
            };
            let _ = joined.send(());
            while let Ok(order) = framed::receive(&mut stream).await {
                if matches!(order, ToAgent::Heartbeat) {
                    let _ = framed::send(&mut stream, &FromAgent::Heartbeat).await;
                }
            }
        }
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for network in enrol(&head, count).await {
            tokio::spawn(keep_in_touch(Servers::new(network, head.addresses()), joined.clone()));
        }
        for _ in 0..count {
            heard.recv().await;
        }
        head.kill();
        let began = Instant::now();
        head.start();
        for _ in 0..count {
            heard.recv().await;
        }
        let took = began.elapsed();
        assert_eq!(head.run("sinfo -h -o %T/%D").trim(), format!("idle/{count}"));
        print("from a restart until all have joined again", took, "");
    });
}

impl StandIn {
    async fn run(network: Network, servers: Vec<String>, progress: UnboundedSender<()>) -> io::Result<()> {
        let (to_server, mut unsent) = mpsc::unbounded_channel();
        let agent = Self {
            network: network.clone(),
            relay: Relay::default(),
            to_server,
            progress,
        };
        let host = agent.clone();
        let port = network.listen(0, move |Incoming { stream, .. }| {
            drop(tokio::spawn(host.clone().answer(stream)))
        });
        let stream = join(&Servers::new(network.clone(), servers), port.await.unwrap()).await?;
        agent.progress.send(()).unwrap();
        let (orders, mut to_server) = tokio::io::split(stream);
        tokio::spawn(async move {
            while let Some(message) = unsent.recv().await
                && framed::send(&mut to_server, &message).await.is_ok()
            {}
        });
        let mut orders = BufReader::new(orders);
        loop {
            match framed::receive(&mut orders).await? {
                ToAgent::LaunchRelayed(order) => {
                    agent.relay.fetch(&agent.network, &order).await.unwrap();
                    agent.progress.send(()).unwrap();
                }
                ToAgent::Heartbeat => agent.to_server.send(FromAgent::Heartbeat).unwrap(),
                _ => {}
            }
        }
    }

    async fn answer(self, mut stream: Stream) -> io::Result<()> {
        let visit = match framed::receive(&mut stream).await? {
            Call::Fetch(step, ticket) => return self.relay.serve(step, &ticket, stream).await,
            Call::Visit(visit) => visit,
            other => panic!("{other:?}"),
        };
        framed::send(&mut stream, &Packet::<()>::Resume { received: 0 }).await?;
        framed::send(&mut stream, &Packet::Message(FromNode::Finished(Exit::SUCCESS))).await?;
        while !matches!(
            framed::receive::<Packet<ToNode>>(&mut stream).await?,
            Packet::Handled { .. }
        ) {}
        self.to_server
            .send(FromAgent::Ended(visit.step, Box::default()))
            .map_err(io::Error::other)
    }
}

pub(crate) fn run(size: Size) {
    let count = size.nodes() as usize / 10;
    println!("{count} stand-in agents");
    muster_host::limits::allow_many_files();
    let mut head = Head::new("");
    head.start();
    let (progress, mut heard) = mpsc::unbounded_channel();
    let mut all_heard = async || {
        for _ in 0..count {
            heard.recv().await;
        }
    };
    // Real agents do not wait for each other, so the stand-ins get every core.
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let began = Instant::now();
        let enrolled = enrol(&head, count).await;
        print("all enrol", began.elapsed(), "");

        let began = Instant::now();
        for network in enrolled {
            tokio::spawn(StandIn::run(network, head.addresses(), progress.clone()));
        }
        all_heard().await;
        print("all join", began.elapsed(), "");

        for what in ["the first step", "the next step"] {
            let began = Instant::now();
            let mut srun = tokio::process::Command::from(head.command(&format!("srun -N{count} true")))
                .spawn()
                .unwrap();
            all_heard().await;
            let started = began.elapsed();
            assert!(srun.wait().await.unwrap().success());
            print(
                &format!("{what} starts on all"),
                started,
                &format!("srun has ended after {:.1?}", began.elapsed()),
            );
        }
    });
}
