//! Jobs that last only while their `srun` or `salloc` does.
//!
//! A client that is known to have gone takes its job with it at once. One that is merely out of touch, because a
//! daemon is restarting or a cable is out, has some time in which to come back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use muster_model::{Filter, Job, JobId, JobState, Refusal};
use muster_proto::request;
use parking_lot::MutexGuard;

use super::peer::PeerCredentials;
use super::{Handle, HandleStream};
use crate::engine::{EngineState, Progress};
use crate::server::Server;

const TIME_TO_RETURN: Duration = Duration::from_secs(600);

/// Why a client no longer attends its job.
pub(crate) enum Departure {
    JobEnded,
    /// The client's own host says that the client has ended.
    Gone,
    OutOfTouch,
}

impl Server {
    fn arrivals(&self) -> MutexGuard<'_, HashMap<JobId, u64>> {
        self.attendance.lock()
    }

    /// Checks that a client whose connection broke may attend this job again.
    pub(crate) async fn check_may_attend(&self, peer: &PeerCredentials, id: JobId) -> Result<(), Refusal> {
        let owner = peer.clone();
        match self
            .engine
            .ask(move |state| state.cluster.owned_job(&owner.caller(state), id))
            .await
        {
            Ok(job) if job.array.is_some() => Err(Refusal::Invalid("an array must be a batch job".into())),
            // Its owner is checked when it is read from the database.
            Ok(_) | Err(Refusal::UnknownJob(_)) => Ok(()),
            Err(refusal) => Err(refusal),
        }
    }

    /// Returns a number by which to tell this arrival from later ones.
    pub(crate) fn client_arrived(&self, id: JobId) -> u64 {
        *self.arrivals().entry(id).and_modify(|count| *count += 1).or_insert(1)
    }

    pub(crate) async fn client_left(self: &Arc<Self>, id: JobId, arrival: u64, departure: Departure) {
        match departure {
            Departure::OutOfTouch => return self.expect_return(id, arrival),
            Departure::Gone => self.abandon(id).await,
            Departure::JobEnded => {}
        }
        self.arrivals().remove(&id);
    }

    /// Returns the job's components, once its state is not the one that the client was `told`.
    async fn next_state(&self, peer: &PeerCredentials, id: JobId, told: Option<JobState>) -> Result<Vec<Job>, Refusal> {
        let check = move |state: &mut EngineState| {
            let components = state.cluster.jobs(&Filter::job(id));
            let now = components.first().ok_or(Refusal::UnknownJob(id))?.state();
            Ok(if told == Some(now) {
                Progress::WaitFor(id)
            } else {
                Progress::Done(components)
            })
        };
        loop {
            match self.engine.until(check).await {
                // Its round was undone, and the job is as it was before.
                Err(Refusal::Unavailable(_)) => {}
                Err(Refusal::UnknownJob(_)) => return Ok(vec![Job::clone(&*self.forgotten_job(peer, id).await?)]),
                components => return components,
            }
        }
    }

    /// No one else would say it again, so this does if its round is undone.
    async fn abandon(&self, id: JobId) {
        let abandon = move |state: &mut EngineState| {
            state.cluster.abandon(id);
            Ok(())
        };
        while let Err(Refusal::Unavailable(_)) = self.engine.insist(abandon).await {}
    }

    /// Call at the start.
    pub(crate) async fn expect_clients(self: Arc<Self>) {
        for job in self
            .engine
            .ask(|state| Ok(state.cluster.attended_jobs()))
            .await
            .unwrap_or_default()
        {
            self.expect_return(job, 0);
        }
    }

    /// Ends the job unless its client has arrived again, since its `last_arrival`, before the time is up.
    pub(crate) fn expect_return(self: &Arc<Self>, id: JobId, last_arrival: u64) {
        self.arrivals().entry(id).or_insert(last_arrival);
        let server = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(TIME_TO_RETURN).await;
            if server.arrivals().get(&id) == Some(&last_arrival) {
                server.arrivals().remove(&id);
                server.abandon(id).await;
            }
        });
    }
}

impl Handle<request::Release> for Server {
    /// Returns when the job has ended; or at once if its end cannot be saved, so that the client is free to go.
    async fn handle(&self, peer: PeerCredentials, request::Release(id, exit): request::Release) -> Result<(), Refusal> {
        let owner = peer.clone();
        match self
            .engine
            .insist(move |state| state.cluster.release(&owner.caller(state), id, exit))
            .await
        {
            Ok(((), None)) => self.handle(peer, request::AwaitEnd(id)).await,
            Ok(((), Some(_))) => Ok(()),
            Err(Refusal::UnknownJob(_)) => self.forgotten_job(&peer, id).await.map(drop),
            Err(refusal) => Err(refusal),
        }
    }
}

impl Handle<request::Detach> for Server {
    async fn handle(&self, peer: PeerCredentials, request::Detach(id): request::Detach) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| cluster.detach(caller, id))
            .await
    }
}

impl Handle<request::AwaitEnd> for Server {
    async fn handle(&self, _: PeerCredentials, request::AwaitEnd(id): request::AwaitEnd) -> Result<(), Refusal> {
        let check = move |state: &mut EngineState| {
            if state.cluster.is_alive(id) {
                Ok(Progress::WaitFor(id))
            } else {
                Ok(Progress::Done(()))
            }
        };
        self.engine.until(check).await
    }
}

impl HandleStream<request::Attend> for Server {
    fn stream(
        &self,
        peer: PeerCredentials,
        request::Attend(id): request::Attend,
    ) -> impl Stream<Item = Result<Vec<Job>, Refusal>> {
        stream::try_unfold((peer, None), move |(peer, told): (_, Option<Job>)| async move {
            if told.as_ref().is_some_and(Job::has_ended) {
                return Ok(None);
            }
            let components = self.next_state(&peer, id, told.as_ref().map(Job::state)).await?;
            let leader = components.first().cloned();
            Ok(Some((components, (peer, leader))))
        })
    }
}
