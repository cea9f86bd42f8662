//! A leader's life: it starts its services, sorts the streams that come in, and stops.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use muster_host::site::Commands;
use muster_net::names::Names;
use muster_net::{Gateway, InProcessNetwork, Incoming, Network, Peer, Servers, framed};
use muster_proto::frame;
use muster_proto::hosts::{Call, JoinRefusal};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};

use crate::api::connection::{MAX_REQUEST_BYTES_PER_USER, turn_away};
use crate::api::list::MAX_LISTINGS_PER_USER;
use crate::election::Leadership;
use crate::filter::JobFilter;
use crate::forecasts::Forecasts;
use crate::quota::UserQuota;
use crate::server::Server;
use crate::storage::now;
use crate::storage::readers::Readers;

/// How long a server that is stopping waits for its store.
const TIME_TO_CLOSE: Duration = Duration::from_secs(20);

pub enum Ending {
    /// Stopped by its owner's command, with no job running.
    Stopped,
    /// Stopped by a signal. The jobs run on.
    Terminated,
    /// Another server may lead by now.
    LostLead,
}

impl Server {
    /// Starts to serve agents: those on `exchange`, and if it takes them, other hosts.
    pub async fn start(lead: Leadership, exchange: &InProcessNetwork) -> Result<Arc<Self>> {
        let Leadership {
            candidate,
            config,
            lease,
            keys,
            engine,
        } = lead;
        let local = Network::in_memory(Peer::Server, exchange);
        let remote = || Network::tls(&keys.lock().authority.server_credentials()?);
        let remote = candidate.settings.takes_hosts.then(remote).transpose()?;
        let port = config.port;
        let job_filter = match &config.job_filter {
            // Running jobs need the server more than new ones need the filter.
            Some(path) => Some(JobFilter::load(path).await.unwrap_or_else(|error| {
                tracing::error!("no job is accepted until the job filter is mended and reconfigured: {error:#}");
                JobFilter::broken(path)
            })),
            None => None,
        };
        let server = Arc::new(Self {
            job_filter: Mutex::new(job_filter.map(Arc::new)),
            memberships: Names::of_memberships(),
            followers: UserQuota::of(crate::api::follow::MAX_FOLLOWERS_PER_USER),
            sign_ins: Mutex::default(),
            aside: Default::default(),
            asks_for_groups: true.into(),
            request_counts: Mutex::default(),
            gateway_networks: (local.clone(), remote.clone().unwrap_or(local.clone())),
            readers: Readers::new(candidate.location.clone()),
            user_names: Names::of_users(),
            candidate,
            config: watch::Sender::new(Arc::new(config)),
            engine,
            forecasts: Forecasts::new(),
            keys,
            lease,
            started: now(),
            attendance: Mutex::default(),
            waiting_steps: Default::default(),
            request_bytes: UserQuota::of(MAX_REQUEST_BYTES_PER_USER),
            listings: UserQuota::of(MAX_LISTINGS_PER_USER),
            stopped: Notify::new(),
        });
        server.keep_config_text();
        let noting = server.clone();
        tokio::spawn(async move { noting.note_partitions().await });
        server.clone().serve_metrics().await?;
        tokio::spawn(server.clone().poll_licences());
        tokio::spawn(server.clone().keep_record_up());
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

    /// Starts to serve this host's commands.
    pub fn serve_commands(self: &Arc<Self>, socket: &Path) -> Result<()> {
        let (to_self, to_agents) = self.gateway_networks.clone();
        Gateway::new(
            self.settings().host.clone(),
            Servers::new(to_self, Vec::new()).into(),
            to_agents,
        )
        .listen(socket)?;
        // The site's programs may give commands themselves.
        tokio::spawn(self.clone().run_programs(Commands {
            dir: self.settings().state_dir.join("bin"),
            socket: socket.into(),
        }));
        Ok(())
    }

    pub async fn wait(&self) -> Result<Ending> {
        let ending = tokio::select! {
            () = self.stopped.notified() => Ending::Stopped,
            signalled = terminated() => signalled.map(|()| Ending::Terminated)?,
            () = self.lease.lapse() => return Ok(Ending::LostLead),
            () = self.engine.died() => match self.candidate.location.is_shared() {
                true => return Ok(Ending::LostLead),
                false => anyhow::bail!("the scheduler has stopped; the log above says why"),
            },
        };
        // All that was promised is on the disk in any case.
        let _ = tokio::time::timeout(TIME_TO_CLOSE, self.engine.close()).await;
        Ok(ending)
    }

    async fn answer(
        self: Arc<Self>,
        Incoming {
            peer,
            ip,
            fingerprint,
            mut stream,
        }: Incoming,
    ) -> io::Result<()> {
        let is_revoked =
            matches!((&peer, &fingerprint), (Peer::Agent(name), Some(shown)) if !self.keys.lock().accepts(name, shown));
        let limit = if peer == Peer::Stranger {
            frame::MAX_GREETING_BYTES
        } else {
            frame::MAX_FRAME_BYTES
        };
        match (framed::receive_up_to(&mut stream, limit).await?, peer) {
            (
                Call::Enrol {
                    secret,
                    name,
                    public_key,
                },
                _,
            ) => {
                let ip = ip.ok_or(io::ErrorKind::PermissionDenied)?;
                let Ok(certificate) = self.enrol(secret, name.clone(), public_key, ip).await else {
                    return Ok(());
                };
                match &certificate {
                    Ok(_) => tracing::info!("enrolled {name}"),
                    Err(why) => tracing::warn!("refused to enrol {name:?} at {ip}: {why}"),
                }
                framed::send(&mut stream, &certificate).await
            }
            (Call::Client(_), _) if is_revoked => turn_away(stream, JoinRefusal::Revoked.into()).await,
            (Call::Join(hello), Peer::Agent(name)) => self.serve_agent(name, ip.zip(fingerprint), *hello, stream).await,
            (Call::Client(identity), Peer::Agent(host)) => {
                let peer = self.peer_credentials(identity, Some(host), ip).await;
                self.serve_client(peer, stream).await
            }
            (Call::Client(identity), Peer::Server) => {
                let peer = self.peer_credentials(identity, None, ip).await;
                self.serve_client(peer, stream).await
            }
            (_, peer) => {
                tracing::warn!("{peer:?} made a call that it may not make");
                Ok(())
            }
        }
    }
}

/// Returns when the process has been asked to end, by SIGTERM or SIGINT.
pub async fn terminated() -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
