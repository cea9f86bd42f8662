//! A server before it leads: it has its state directory, knows its store, and stands by while another server has that.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_host::files;
use muster_model::{Config, Identity, StoreLocation};
use muster_net::{Gateway, Network, Servers};
use muster_store::{Error, Follower, Lease, Store};

use crate::engine::{Engine, EngineState, ended_since};
use crate::settings::Settings;
use crate::storage::identity::StoreIdentity;
use crate::storage::keys::{self, Keys, SharedKeys};
use crate::storage::lease::LeaderLease;
use crate::storage::vacancy::is_vacant;
use crate::storage::{self, now};

const BETWEEN_LOOKS: Duration = Duration::from_millis(125);

pub struct Candidate {
    pub(crate) settings: Settings,
    /// The configuration with which the server started.
    config: Config,
    pub(crate) location: StoreLocation,
    _lock: File,
}

/// The right to serve, with the state recovered.
pub struct Leadership {
    pub(crate) candidate: Arc<Candidate>,
    pub(crate) config: Config,
    pub(crate) lease: LeaderLease,
    pub(crate) keys: SharedKeys,
    pub(crate) engine: Engine,
}

/// What a standby keeps between two looks at the lease.
#[derive(Default)]
struct StandbyState {
    seen: Option<(Lease, Instant)>,
    /// Through which this host's commands reach the leader.
    servers: Option<Arc<Servers>>,
    /// Why the store cannot be reached.
    fault: Option<String>,
}

impl Candidate {
    pub fn claim(settings: Settings) -> Result<Arc<Self>> {
        let config = (settings.read_config)()?;
        ensure!(
            !settings.personal || config.store.is_none(),
            "a personal cluster keeps its state in its own directory; take `store` out of muster.toml"
        );
        let lock = files::claim_state_dir(&settings.state_dir, "server")?;
        let location = storage::location(&settings.state_dir, &config);
        Ok(Arc::new(Self {
            settings,
            config,
            location,
            _lock: lock,
        }))
    }

    /// Returns when this server leads. Until then it passes the commands that come to `socket` on to the one that does.
    pub async fn await_lead(self: &Arc<Self>, socket: &Path) -> Result<Leadership> {
        let candidate = self.clone();
        let socket = socket.to_owned();
        let persist = move || {
            let mut watch = StandbyState::default();
            loop {
                match candidate.stand_by(&socket, &mut watch) {
                    Err(error) if error.downcast_ref().is_some_and(Error::ends_lead) => watch.note_fault(&error),
                    led => return led,
                }
                std::thread::sleep(BETWEEN_LOOKS);
            }
        };
        let led = tokio::task::spawn_blocking(persist).await?;
        led.with_context(|| format!("cannot open the state in {}", muster_store::describe(&self.location)))
    }

    fn stand_by(self: &Arc<Self>, socket: &Path, watch: &mut StandbyState) -> Result<Leadership> {
        let store_identity = StoreIdentity::of(&self.settings.state_dir)?;
        store_identity.check_file(&self.location)?;
        let mut store = Store::open(&self.location)?;
        store_identity.check(&store)?;
        if self.location.is_shared() {
            store.announce(&self.address())?;
        }
        watch.seen = None;
        watch.fault = None;
        let mut follower = Follower::default();
        loop {
            let lease = store.lease()?;
            let asked = Instant::now();
            // This process has the state directory, so whichever took the lease from there has let go of it.
            let is_free = !self.location.is_shared() || [0, store_identity.epoch()].contains(&lease.epoch);
            let others = Vec::from_iter(store.servers()?.into_iter().filter(|other| *other != self.address()));
            if (is_free || is_vacant(watch.silence(lease), &others))
                && let Some(epoch) = store.take_lead(lease, now())?
            {
                return self.lead(store, follower, LeaderLease::begin(&self.location, epoch, asked)?);
            }
            self.pass_commands_on(&store, others, socket, watch)?;
            store.follow(&mut follower, ended_since(&self.config))?;
            std::thread::sleep(BETWEEN_LOOKS);
        }
    }

    fn lead(self: &Arc<Self>, store: Store, follower: Follower, lease: LeaderLease) -> Result<Leadership> {
        let Settings {
            state_dir, owner, host, ..
        } = &self.settings;
        store.upgrade()?;
        let keys = Keys::load_or_make(&store, state_dir)?;
        StoreIdentity::record(state_dir, &keys.authority, lease.epoch)?;
        let config = self.latest_config();
        let identity = Identity {
            uid: *owner,
            user: "muster".into(),
            host: host.clone(),
            ..Identity::default()
        };
        let keys = SharedKeys::new(keys);
        let engine = Engine::start(EngineState::new(
            config.clone(),
            identity,
            store,
            follower,
            keys.clone(),
            lease.clone(),
        )?)?;
        Ok(Leadership {
            candidate: self.clone(),
            config,
            lease,
            keys,
            engine,
        })
    }

    /// A standby may have waited for months.
    fn latest_config(&self) -> Config {
        let read = (self.settings.read_config)();
        let read = read
            .inspect_err(|error| tracing::error!("keeping the configuration with which the server started: {error:#}"));
        let Config {
            port, store, metrics, ..
        } = self.config.clone();
        Config {
            port,
            store,
            metrics,
            ..read.unwrap_or_else(|_| self.config.clone())
        }
    }

    fn address(&self) -> String {
        muster_net::with_port(&self.settings.address, self.config.port)
    }

    fn pass_commands_on(
        &self,
        store: &Store,
        others: Vec<String>,
        socket: &Path,
        watch: &mut StandbyState,
    ) -> Result<()> {
        if others.is_empty() {
            return Ok(());
        }
        if let Some(servers) = &watch.servers {
            *servers.addresses() = others;
        } else if let Some(authority) = keys::authority(store)? {
            let network = Network::tls(&authority.server_credentials()?)?;
            let servers = watch.servers.insert(Arc::new(Servers::new(network.clone(), others)));
            Gateway::new(self.settings.host.clone(), servers.clone(), network).listen(socket)?;
            tracing::info!("standing by, since another server leads");
        }
        Ok(())
    }
}

impl StandbyState {
    /// How long the lease is known to have gone without renewal.
    fn silence(&mut self, lease: Lease) -> Duration {
        if let Some((old, _)) = self.seen.take_if(|(old, _)| *old != lease)
            && let Some(servers) = self.servers.as_ref().filter(|_| old.epoch != lease.epoch)
        {
            servers.abandon_leader();
        }
        self.seen.get_or_insert((lease, Instant::now())).1.elapsed()
    }

    fn note_fault(&mut self, error: &anyhow::Error) {
        if self.fault.replace(error.to_string()) != self.fault {
            tracing::warn!("{error}; trying again");
        }
    }
}
