//! How long a leader may act. It stops before a standby can take over, although each uses only its own clock.

use std::time::{Duration, Instant};

use muster_model::StoreLocation;
use muster_store::Store;
use tokio::sync::watch;

pub(super) const BETWEEN_RENEWALS: Duration = Duration::from_millis(250);
/// Counted from before a renewal is sent.
pub(crate) const VALIDITY: Duration = Duration::from_secs(4);
/// Counted from after a standby has seen that renewal.
pub(super) const TAKEOVER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct LeaderLease {
    pub epoch: u64,
    /// None where no other server can have the store.
    renewed: Option<watch::Receiver<Renewal>>,
}

struct Renewal {
    sent: Instant,
    servers: Vec<String>,
}

impl LeaderLease {
    /// Renews the lease, on a thread and a connection of its own, for as long as any clone lasts.
    pub(crate) fn begin(location: &StoreLocation, epoch: u64, asked: Instant) -> muster_store::Result<Self> {
        if !location.is_shared() {
            return Ok(Self { epoch, renewed: None });
        }
        let store = Store::open_beside(location)?;
        let (renewals, renewed) = watch::channel(Renewal {
            sent: asked,
            servers: store.servers()?,
        });
        let renew = move || loop {
            let sent = Instant::now();
            match store.renew(epoch).and_then(|()| store.servers()) {
                Ok(servers) if !renewals.is_closed() => drop(renewals.send(Renewal { sent, servers })),
                Ok(_) => return,
                Err(error) => return tracing::error!("cannot renew the lease: {error}"),
            }
            std::thread::sleep(BETWEEN_RENEWALS);
        };
        std::thread::Builder::new().name("lease".into()).spawn(renew)?;
        Ok(Self {
            epoch,
            renewed: Some(renewed),
        })
    }

    fn left(&self) -> Duration {
        self.renewed.as_ref().map_or(Duration::MAX, |renewed| {
            VALIDITY.saturating_sub(renewed.borrow().sent.elapsed())
        })
    }

    pub(crate) fn holds(&self) -> bool {
        !self.left().is_zero()
    }

    /// Returns when the lease has run out, or will not be renewed.
    pub(crate) async fn lapse(&self) {
        let Some(mut renewed) = self.renewed.clone() else {
            return std::future::pending().await;
        };
        while let Ok(Ok(())) = tokio::time::timeout(self.left(), renewed.changed()).await {}
    }

    /// All the servers that have said that they may lead.
    pub(crate) fn servers(&self) -> Vec<String> {
        self.renewed
            .as_ref()
            .map(|renewed| renewed.borrow().servers.clone())
            .unwrap_or_default()
    }
}
