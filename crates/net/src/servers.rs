//! A host's connection to whichever server leads. Only the leader listens, so it is the one that answers.

use std::io;
use std::time::Duration;

use muster_mux::{Stream, StreamOpener};
use parking_lot::{Mutex, MutexGuard};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::network::{HANDSHAKE, Network};
use crate::peer::Peer;

const BETWEEN_TRIES: Duration = Duration::from_millis(200);

/// Adds the usual port to an address that has none.
pub fn with_port(address: &str, usual: u16) -> String {
    match address.parse::<std::net::Ipv6Addr>() {
        Ok(ip) => format!("[{ip}]:{usual}"),
        Err(_)
            if address
                .rsplit_once(':')
                .is_some_and(|(_, port)| port.parse::<u16>().is_ok()) =>
        {
            address.into()
        }
        Err(_) => format!("{address}:{usual}"),
    }
}

pub struct Servers {
    network: Network,
    addresses: Mutex<Vec<String>>,
    leader: tokio::sync::Mutex<Option<StreamOpener>>,
}

impl Servers {
    /// Within one process there are no addresses.
    pub fn new(network: Network, addresses: Vec<String>) -> Self {
        Self {
            network,
            addresses: Mutex::new(addresses),
            leader: Default::default(),
        }
    }

    pub fn addresses(&self) -> MutexGuard<'_, Vec<String>> {
        self.addresses.lock()
    }

    pub async fn open(&self) -> io::Result<Stream> {
        if self.addresses().is_empty() {
            return self.network.open(&Peer::Server, "").await;
        }
        let opener = async {
            let mut leader = self.leader.lock().await;
            match leader.as_ref().filter(|opener| !opener.is_closed()) {
                Some(opener) => io::Result::Ok(opener.clone()),
                None => Ok(leader.insert(self.find_leader().await?).clone()),
            }
        };
        timeout(HANDSHAKE, opener).await??.open().await
    }

    /// Breaks every stream to a leader that has fallen silent, so that their users try again.
    pub fn abandon_leader(&self) {
        self.leader
            .try_lock()
            .ok()
            .and_then(|mut leader| leader.take())
            .inspect(StreamOpener::close);
    }

    /// A server that is cut off neither answers nor refuses, so the others are tried again while it is awaited.
    async fn find_leader(&self) -> io::Result<StreamOpener> {
        let mut tries = JoinSet::new();
        let start = |tries: &mut JoinSet<_>, address: String, pause| {
            let network = self.network.clone();
            tries.spawn(async move {
                sleep(pause).await;
                (network.dial(&Peer::Server, &address).await, address)
            });
        };
        let addresses = self.addresses().clone();
        for address in addresses.iter() {
            start(&mut tries, address.clone(), Duration::ZERO);
        }
        let mut unheard = addresses;
        while let Some(tried) = tries.join_next().await {
            let (dialled, address) = tried?;
            unheard.retain(|other| *other != address);
            if dialled.is_ok() || unheard.is_empty() {
                return dialled;
            }
            start(&mut tries, address, BETWEEN_TRIES);
        }
        Err(io::ErrorKind::NotFound.into())
    }
}
