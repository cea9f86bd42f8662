//! Reads the store away from the engine, on a bounded number of connections.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_model::*;
use muster_store::Store;
use tokio::sync::Semaphore;

use crate::Server;
use crate::asker::PeerCredentials;
use crate::engine::{EngineState, unavailable};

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
        Self { searches: Semaphore::new(MAX_SEARCHES).into(), look_ups: Semaphore::new(MAX_LOOK_UPS).into(), location }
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
        let (turn, location) = (connections.acquire_owned().await, self.location.clone());
        let reading = tokio::task::spawn_blocking(move || {
            // The turn lasts as long as the connection, even if the client has gone.
            let _turn = turn;
            read(&Store::open_beside(&location)?)
        });
        reading.await.map_err(unavailable)?.map_err(unavailable)
    }
}

impl Server {
    /// A job that has left memory. Its events are read only if it is the asker's to look into.
    pub(crate) async fn forgotten_job(&self, asker: &PeerCredentials, id: JobId) -> Result<Arc<Job>, Refusal> {
        let caller = asker.clone().look_up(&self.engine).await?;
        let uid = self.readers.look_up(move |store| store.owner_of(id)).await?.ok_or(Refusal::UnknownJob(id))?;
        if !caller.may_act_for(&Identity { uid, ..Identity::default() }) {
            let name = self.user_names.find(uid).await.ok().flatten();
            return Err(Refusal::NotOwner { job: id, owner: name.unwrap_or_else(|| uid.to_string()) });
        }
        self.readers.look_up(move |store| store.job(id)).await?.ok_or(Refusal::UnknownJob(id))
    }

    /// Runs a task that needs the cluster to know how these jobs ended, even if that was long ago.
    pub(crate) async fn call_knowing<T, F>(&self, targets: BTreeSet<JobId>, mut task: F) -> Result<T, Refusal>
    where
        T: Send + 'static,
        F: FnOnce(&mut EngineState) -> Result<T, Refusal> + Send + 'static,
    {
        let (mut unread, mut past) = (targets, Vec::new());
        // More of them can leave memory while the store is being read.
        loop {
            let attempt = move |state: &mut EngineState| {
                let missing = Vec::from_iter(unread.iter().copied().filter(|&id| !state.cluster.knows(id)));
                if missing.is_empty() {
                    state.cluster.recall_past(past);
                    return task(state).map(Ok);
                }
                Ok(Err((missing, unread, past, task)))
            };
            let missing;
            (missing, unread, past, task) = match self.engine.call(attempt).await? {
                Ok(answer) => return Ok(answer),
                Err(unfinished) => unfinished,
            };
            missing.iter().for_each(|id| _ = unread.remove(id));
            past.extend(self.readers.look_up(move |store| store.past_jobs(&missing)).await?);
        }
    }
}

/// The jobs that some dependencies name.
pub(crate) fn targets<'a>(dependencies: impl Iterator<Item = &'a Dependency>) -> BTreeSet<JobId> {
    let conditions = dependencies.flat_map(|dependency| &dependency.conditions);
    let target =
        |condition: &Condition| if let Awaited::Job(_, target) = condition.on { Some(target.id()) } else { None };
    conditions.filter_map(target).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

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
            let (readers, gate, opened) = (readers.clone(), gate.clone(), opened.clone());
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
