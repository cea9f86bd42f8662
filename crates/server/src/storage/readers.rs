//! Reads the store away from the engine, on a bounded number of connections.

use std::sync::Arc;

use muster_model::{Refusal, StoreLocation};
use muster_store::Store;
use tokio::sync::Semaphore;

use super::unavailable;

/// Together with the engine's and the lease's, far fewer than PostgreSQL allows by default.
const MAX_SEARCHES: usize = 8;
const MAX_LOOK_UPS: usize = 4;

/// A search lasts as long as its client takes to read it, so look-ups have connections of their own.
pub(crate) struct Readers {
    searches: Arc<Semaphore>,
    look_ups: Arc<Semaphore>,
    location: StoreLocation,
}

impl Readers {
    pub(crate) fn new(location: StoreLocation) -> Self {
        Self {
            searches: Semaphore::new(MAX_SEARCHES).into(),
            look_ups: Semaphore::new(MAX_LOOK_UPS).into(),
            location,
        }
    }

    pub(crate) async fn search<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> muster_store::Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.read(self.searches.clone(), read).await
    }

    pub(crate) async fn look_up<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> muster_store::Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.read(self.look_ups.clone(), read).await
    }

    async fn read<T: Send + 'static>(
        &self,
        connections: Arc<Semaphore>,
        read: impl FnOnce(&Store) -> muster_store::Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = connections.acquire_owned().await;
        let location = self.location.clone();
        let reading = tokio::task::spawn_blocking(move || {
            // The turn lasts as long as the connection, even if the client has gone.
            let _turn = turn;
            read(&Store::open_beside(&location)?)
        });
        reading.await.map_err(unavailable)?.map_err(unavailable)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use muster_model::JobId;

    use super::*;

    #[tokio::test]
    async fn searches_past_the_bound_wait_and_hold_up_no_look_up() {
        let dir = tempfile::tempdir().unwrap();
        let location = StoreLocation::File(dir.path().join("muster.db"));
        Store::open(&location).unwrap().upgrade().unwrap();
        let readers = Arc::new(Readers::new(location));
        let gate = Arc::new(Barrier::new(MAX_SEARCHES + 1));
        let (opened, mut connections) = tokio::sync::mpsc::unbounded_channel();
        for _ in 0..2 * MAX_SEARCHES {
            let readers = readers.clone();
            let gate = gate.clone();
            let opened = opened.clone();
            let search = move |_: &Store| Ok((opened.send(()), gate.wait()));
            tokio::spawn(async move { readers.search(search).await });
        }
        for _ in 0..2 {
            for _ in 0..MAX_SEARCHES {
                connections.recv().await.unwrap();
            }
            assert_eq!(readers.look_up(|store| store.owner_of(JobId(1))).await, Ok(None));
            assert!(connections.is_empty());
            gate.wait();
        }
    }
}
