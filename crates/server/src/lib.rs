//! The server: joins the scheduler to the store and to the network.
//!
//! This crate is internal to Muster and has no stable interface.

mod actions;
mod adoption;
mod agents;
mod asker;
mod attendance;
mod clients;
pub mod database;
mod dispatch;
mod engine;
mod enrolment;
mod forecasts;
mod keys;
mod launches;
mod licences;
mod lineage;
mod listings;
mod mail;
mod metrics;
mod record;
mod seat;
mod shares;
mod steps;
mod submissions;
mod tenure;
mod upkeep;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use muster_model::{Config, JobId, Timestamp};
use muster_net::names::Names;
use muster_net::{Gateway, InProcessNetwork, Incoming, Network, Peer, Servers, framed};
use muster_proto::frame;
use muster_proto::hosts::{Call, REVOKED};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};

use crate::engine::Engine;
use crate::forecasts::Forecasts;
use crate::keys::SharedKeys;
use crate::record::Readers;
pub use crate::seat::{Candidate, Leadership};
use crate::shares::UserQuota;
use crate::tenure::LeaderLease;

/// How long a server that is stopping waits for its store.
const TIME_TO_CLOSE: Duration = Duration::from_secs(20);

pub struct Settings {
    /// Called at the start, and at each `scontrol reconfigure`.
    pub read_config: Box<dyn Fn() -> Result<Config> + Send + Sync>,
    /// Where that reads it from, if the file exists. Its text goes into backups.
    pub config_file: PathBuf,
    pub state_dir: PathBuf,
    /// The name of the server's own host.
    pub host: String,
    /// Where other hosts reach it.
    pub address: String,
    /// Its owner is its only user, and may stop it with a command.
    pub personal: bool,
    /// Otherwise its agents are in this process, and it opens no port.
    pub takes_hosts: bool,
    /// The user that the server runs as, who administers it beside root.
    pub owner: u32,
}

/// A leader. Its tasks run until their runtime is dropped, which is how it steps down.
pub struct Server {
    seat: Arc<Candidate>,
    config: watch::Sender<Arc<Config>>,
    engine: Engine,
    forecasts: Forecasts,
    readers: Readers,
    user_names: Names,
    keys: SharedKeys,
    tenure: LeaderLease,
    started: Timestamp,
    gateway_networks: (Network, Network),
    /// How many times a client has come to attend each job.
    attendance: Mutex<HashMap<JobId, u64>>,
    request_bytes: UserQuota,
    listings: UserQuota,
    stopped: Notify,
}

/// Returns when the process has been asked to end, by SIGTERM or SIGINT.
pub async fn terminated() -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

pub enum Ending {
    /// By its owner's command, with no job running.
    Stopped,
    /// By a signal. Its jobs run on.
    Terminated,
    /// Another server may lead by now.
    LostLead,
}

impl Server {
    /// Starts to serve agents: those on `exchange`, and if it takes them, other hosts.
    pub async fn start(lead: Leadership, exchange: &InProcessNetwork) -> Result<Arc<Self>> {
        let Leadership { seat, config, tenure, keys, engine } = lead;
        let local = Network::in_memory(Peer::Server, exchange);
        let remote = || Network::tls(&keys.lock().authority.server_credentials()?);
        let (remote, port) = (seat.settings.takes_hosts.then(remote).transpose()?, config.port);
        let server = Arc::new(Self {
            gateway_networks: (local.clone(), remote.clone().unwrap_or(local.clone())),
            readers: Readers::new(seat.location.clone()),
            user_names: Names::of_users(),
            seat,
            config: watch::Sender::new(Arc::new(config)),
            engine,
            forecasts: Forecasts::new(),
            keys,
            tenure,
            started: engine::now(),
            attendance: Mutex::default(),
            request_bytes: UserQuota::of(clients::MAX_REQUEST_BYTES_PER_USER),
            listings: UserQuota::of(listings::MAX_LISTINGS_PER_USER),
            stopped: Notify::new(),
        });
        server.keep_config_text();
        server.clone().serve_metrics().await?;
        tokio::spawn(server.clone().poll_licences());
        tokio::spawn(server.clone().purge_records());
        tokio::spawn(server.clone().expect_clients());
        for network in [local].into_iter().chain(remote) {
            let handler = Arc::downgrade(&server);
            let answer = move |incoming| drop(handler.upgrade().map(|server| tokio::spawn(server.answer(incoming))));
            if let port @ 1.. = network.listen(port, answer).await? {
                tracing::info!("serving agents on port {port}");
            }
        }
        Ok(server)
    }

    fn settings(&self) -> &Settings {
        &self.seat.settings
    }

    /// Starts to serve this host's commands.
    pub fn serve_commands(&self, socket: &Path) -> Result<()> {
        let (to_self, to_agents) = self.gateway_networks.clone();
        Gateway::new(self.settings().host.clone(), Servers::new(to_self, Vec::new()).into(), to_agents).listen(socket)
    }

    pub async fn wait(&self) -> Result<Ending> {
        let ending = tokio::select! {
            () = self.stopped.notified() => Ending::Stopped,
            signalled = terminated() => signalled.map(|()| Ending::Terminated)?,
            () = self.tenure.lapse() => return Ok(Ending::LostLead),
            () = self.engine.died() => match self.seat.location.is_shared() {
                true => return Ok(Ending::LostLead),
                false => anyhow::bail!("the scheduler has stopped; the log above says why"),
            },
        };
        // All that was promised is on the disk in any case.
        let _ = tokio::time::timeout(TIME_TO_CLOSE, self.engine.close()).await;
        Ok(ending)
    }

    async fn answer(self: Arc<Self>, Incoming { peer, ip, fingerprint, mut stream }: Incoming) -> io::Result<()> {
        let is_revoked =
            matches!((&peer, &fingerprint), (Peer::Agent(name), Some(shown)) if !self.keys.lock().accepts(name, shown));
        let limit = if peer == Peer::Stranger { frame::MAX_GREETING_BYTES } else { frame::MAX_FRAME_BYTES };
        match (framed::receive_up_to(&mut stream, limit).await?, peer) {
            (Call::Enrol { secret, name, public_key }, _) => {
                let ip = ip.ok_or(io::ErrorKind::PermissionDenied)?;
                let Ok(certificate) = self.enrol(secret, name.clone(), public_key, ip).await else { return Ok(()) };
                match &certificate {
                    Ok(_) => tracing::info!("enrolled {name}"),
                    Err(why) => tracing::warn!("refused to enrol {name:?} at {ip}: {why}"),
                }
                framed::send(&mut stream, &certificate).await
            }
            (Call::Client(_), _) if is_revoked => clients::turn_away(stream, REVOKED.into()).await,
            (Call::Join(hello), Peer::Agent(name)) => self.serve_agent(name, ip.zip(fingerprint), *hello, stream).await,
            (Call::Client(identity), Peer::Agent(host)) => self.serve_client(identity, Some(host), ip, stream).await,
            (Call::Client(identity), Peer::Server) => self.serve_client(identity, None, ip, stream).await,
            (_, peer) => {
                tracing::warn!("{peer:?} made a call that it may not make");
                Ok(())
            }
        }
    }
}
