//! The server: joins the scheduler to the store and to the network.
//!
//! This crate is internal to Muster and has no stable interface.

mod agents;
mod asker;
mod attendance;
mod clients;
mod dispatch;
mod engine;
mod forecasts;
mod licences;
mod listings;
mod mail;
mod submissions;
mod upkeep;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use muster_model::{Caller, Config, Identity, JobId, Timestamp};
use muster_store::Store;
use muster_wire::hosts::Call;
use muster_wire::{Authority, Exchange, Gateway, Incoming, Network, Peer, files, frame};
use tokio::sync::{Notify, watch};

use crate::engine::Engine;
use crate::forecasts::Forecasts;

pub struct Settings {
    /// Called at the start, and at each `scontrol reconfigure`.
    pub read_config: Box<dyn Fn() -> Result<Config> + Send + Sync>,
    pub state_dir: PathBuf,
    /// The name of the server's own host.
    pub host: String,
    /// Its agents are in this process, so it opens no port; and its owner may stop it with a command.
    pub personal: bool,
    /// The user that the server runs as, who administers it beside root.
    pub owner: u32,
}

pub struct Server {
    settings: Settings,
    config: watch::Sender<Arc<Config>>,
    engine: Engine,
    forecasts: Forecasts,
    authority: Arc<Authority>,
    epoch: u64,
    started: Timestamp,
    gateway_networks: (Network, Network),
    /// How many times a client has come to attend each job.
    attendance: Mutex<HashMap<JobId, u64>>,
    stopped: Notify,
    _lock: File,
}

impl Server {
    /// Recovers the state and starts to serve agents: those on `exchange`, and unless it is personal, other hosts.
    pub async fn start(settings: Settings, exchange: &Exchange) -> Result<Arc<Self>> {
        let config = (settings.read_config)()?;
        let identity =
            Identity { uid: settings.owner, user: "muster".into(), host: settings.host.clone(), ..Identity::default() };
        let starter = Caller { identity, ..Caller::default() };
        let lock = files::claim_state_dir(&settings.state_dir, "server")?;
        let authority = Arc::new(Authority::load_or_create(&settings.state_dir.join("authority"))?);
        let database = database(&settings.state_dir);
        let recover = || {
            let store = Store::open(&database)?;
            anyhow::Ok((store.next_epoch()?, Engine::start(config.clone(), &starter, store, authority.clone())?))
        };
        let (epoch, engine) = recover().with_context(|| format!("cannot open the state in {}", database.display()))?;
        let local = Network::in_memory(Peer::Server, exchange);
        let remote = (!settings.personal).then(|| Network::tls(&authority.server_credentials()?)).transpose()?;
        let server = Arc::new(Self {
            gateway_networks: (local.clone(), remote.clone().unwrap_or(local.clone())),
            settings,
            config: watch::Sender::new(Arc::new(config)),
            engine,
            forecasts: Forecasts::default(),
            authority,
            epoch,
            started: engine::now(),
            attendance: Mutex::default(),
            stopped: Notify::new(),
            _lock: lock,
        });
        let port = server.config.borrow().port;
        tokio::spawn(server.clone().poll_licences());
        tokio::spawn(server.clone().purge_records());
        for network in [local].into_iter().chain(remote) {
            let handler = server.clone();
            let answer = move |incoming| drop(tokio::spawn(handler.clone().answer(incoming)));
            if let port @ 1.. = network.listen(port, answer).await? {
                tracing::info!("serving agents on port {port}");
            }
        }
        for job in server.engine.call(|state| Ok(state.cluster.attended_jobs())).await.unwrap_or_default() {
            server.expect_return(job, 0);
        }
        Ok(server)
    }

    /// Starts to serve this host's commands.
    pub fn serve_commands(&self, socket: &Path) -> Result<()> {
        let (to_server, to_agents) = self.gateway_networks.clone();
        Gateway::new(to_server, String::new(), to_agents).listen(socket)
    }

    /// Returns when the server has been told to stop, or with an error when it cannot go on.
    pub async fn wait(&self) -> Result<()> {
        tokio::select! {
            () = self.stopped.notified() => Ok(()),
            () = self.engine.died() => anyhow::bail!("the scheduler has stopped; the log above says why"),
        }
    }

    async fn answer(self: Arc<Self>, Incoming { peer, ip, mut stream }: Incoming) -> std::io::Result<()> {
        let limit = if peer == Peer::Stranger { frame::MAX_GREETING_BYTES } else { frame::MAX_FRAME_BYTES };
        match (frame::receive_up_to(&mut stream, limit).await?, peer) {
            (Call::Enrol { secret, name, public_key }, _) => {
                let certificate =
                    self.authority.enrol(&secret, &name, &public_key).map_err(|error| format!("{error:#}"));
                match &certificate {
                    Ok(_) => tracing::info!("enrolled {name}"),
                    Err(why) => tracing::warn!("refused to enrol {name:?}: {why}"),
                }
                frame::send(&mut stream, &certificate).await
            }
            (Call::Join(hello), Peer::Agent(name)) => self.serve_agent(name, ip, *hello, stream).await,
            (Call::Client(identity), Peer::Agent(host)) => self.serve_client(identity, Some(host), ip, stream).await,
            (Call::Client(identity), Peer::Server) => self.serve_client(identity, None, ip, stream).await,
            (_, peer) => {
                tracing::warn!("{peer:?} made a call that it may not make");
                Ok(())
            }
        }
    }
}

fn database(state_dir: &Path) -> PathBuf {
    state_dir.join("muster.db")
}
