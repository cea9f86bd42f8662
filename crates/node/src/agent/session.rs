//! Keeps the agent joined to the server, and lets other agents' clients visit its supervisors.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use muster_wire::hosts::{Call, Hello, Order, Welcome};
use muster_wire::{Incoming, PROTOCOL, Peer, frame};
use tokio::io::{AsyncRead, BufReader};
use tokio::sync::{mpsc, oneshot};

use super::Agent;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Waits longer after each failure, and logs only when the cause changes.
#[derive(Default)]
pub(super) struct Backoff {
    pause: Duration,
    last_cause: String,
}

impl Backoff {
    pub(super) async fn wait(&mut self, server: &str, cause: &io::Error) {
        if self.last_cause != cause.to_string() {
            self.last_cause = cause.to_string();
            tracing::warn!("no contact with the server {server}: {cause}; trying again");
        }
        self.pause = (self.pause * 2).clamp(Duration::from_millis(20), LONGEST_PAUSE);
        tokio::time::sleep(self.pause).await;
    }
}

impl Agent {
    /// Runs for ever, unless the port cannot be had. `joined` is sent when the server has first welcomed this host.
    pub async fn run(self: Arc<Self>, joined: Option<oneshot::Sender<()>>) -> Result<Infallible> {
        let agent = self.clone();
        let port = self
            .settings
            .network
            .listen(self.settings.port, move |incoming| drop(tokio::spawn(agent.clone().answer(incoming))))
            .await?;
        let mut standing = Standing { joined, epoch: 0, backoff: Backoff::default() };
        loop {
            let Err(cause) = self.session(port, &mut standing).await;
            standing.backoff.wait(&self.settings.server_address, &cause).await;
        }
    }

    async fn session(self: &Arc<Self>, port: u16, standing: &mut Standing) -> io::Result<Infallible> {
        let mut stream = self.settings.network.open(&Peer::Server, &self.settings.server_address).await?;
        let (notices, mut unsent) = mpsc::unbounded_channel();
        let inventory = {
            let mut state = self.state();
            state.notices = Some(notices);
            state.inventory()
        };
        frame::send(
            &mut stream,
            &Call::Join(Box::new(Hello { protocol: PROTOCOL, contact: self.contact.clone(), port, inventory })),
        )
        .await?;
        let welcome = frame::receive::<Result<Welcome, String>>(&mut stream).await?.map_err(io::Error::other)?;
        if welcome.epoch < standing.epoch {
            return Err(io::Error::other(
                "its state is older than it was; if it was restored on purpose, restart this agent",
            ));
        }
        (standing.epoch, standing.backoff) = (welcome.epoch, Backoff::default());
        standing.joined.take().map(|joined| joined.send(()));
        tracing::info!("{} joined as a {}", self.settings.name, if welcome.is_node { "node" } else { "submit host" });

        let (from_server, mut to_server) = tokio::io::split(stream);
        let report = async {
            while let Some(notice) = unsent.recv().await {
                frame::send(&mut to_server, &notice).await?;
            }
            Err(io::Error::other("the inventory has changed"))
        };
        tokio::select! {
            ended = self.obey(from_server) => ended,
            ended = report => ended,
        }
    }

    async fn obey(self: &Arc<Self>, from_server: impl AsyncRead + Unpin) -> io::Result<Infallible> {
        let mut from_server = BufReader::with_capacity(64 << 10, from_server);
        loop {
            match frame::receive(&mut from_server).await? {
                Order::Launch(launch) => self.launch(*launch),
                Order::Control(step, control) => self.control(step, control),
                Order::Forget(step) => self.forget(step),
                Order::Vacate { job, attempt, keep } => self.vacate((job, attempt), keep),
                Order::Epilog { program, job, cluster } => self.epilog(program, *job, cluster),
            }
        }
    }

    async fn answer(self: Arc<Self>, Incoming { mut stream, .. }: Incoming) -> io::Result<()> {
        match frame::receive_up_to(&mut stream, frame::MAX_GREETING_BYTES).await? {
            Call::Visit(visit) => self.admit(visit, stream).await,
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

/// What lasts from one session to the next.
struct Standing {
    joined: Option<oneshot::Sender<()>>,
    epoch: u64,
    backoff: Backoff,
}
