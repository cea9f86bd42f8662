//! Jobs that have ended and left memory, when a request names them.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_model::{Awaited, Condition, Dependency, Identity, Job, JobId, Refusal};

use super::peer::PeerCredentials;
use crate::engine::EngineState;
use crate::server::Server;

impl Server {
    /// A job that has left memory. Its events are read only if it is the asker's to look into.
    pub(crate) async fn forgotten_job(&self, peer: &PeerCredentials, id: JobId) -> Result<Arc<Job>, Refusal> {
        let caller = peer.clone().look_up(&self.engine).await?;
        let uid = self
            .readers
            .look_up(move |store| store.owner_of(id))
            .await?
            .ok_or(Refusal::UnknownJob(id))?;
        if !caller.may_act_for(&Identity {
            uid,
            ..Identity::default()
        }) {
            let name = self
                .user_names
                .find(uid)
                .await
                .ok()
                .flatten()
                .unwrap_or_else(|| uid.to_string());
            return Err(Refusal::NotOwner {
                job: id,
                owner: self
                    .engine
                    .ask(move |state| Ok(state.cluster.name_owner(&name)))
                    .await?,
            });
        }
        self.readers
            .look_up(move |store| store.job(id))
            .await?
            .ok_or(Refusal::UnknownJob(id))
    }

    /// Runs a task that needs the cluster to know how these jobs ended, even if that was long ago.
    pub(crate) async fn call_knowing<T, F>(&self, targets: BTreeSet<JobId>, mut task: F) -> Result<T, Refusal>
    where
        T: Send + 'static,
        F: FnOnce(&mut EngineState) -> Result<T, Refusal> + Send + 'static,
    {
        let mut unread = targets;
        let mut past = Vec::new();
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
    let target = |condition: &Condition| {
        if let Awaited::Job(_, target) = condition.on {
            Some(target.id())
        } else {
            None
        }
    };
    conditions.filter_map(target).collect()
}
