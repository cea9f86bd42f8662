//! Jobs that last only while their `srun` or `salloc` does.
//!
//! A client that is known to have gone takes its job with it at once. One that is merely out of touch, because a
//! daemon is restarting or a cable is out, has some time in which to come back.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use muster_model::*;
use muster_proto::frame;

use crate::Server;
use crate::asker::PeerCredentials;
use crate::clients::ClientConnection;
use crate::engine::Progress;

const TIME_TO_RETURN: Duration = Duration::from_secs(600);

impl Server {
    fn arrivals(&self) -> MutexGuard<'_, HashMap<JobId, u64>> {
        self.attendance.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a client whose connection broke.
    pub(crate) async fn attend_again(
        self: &Arc<Self>,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        id: JobId,
    ) -> io::Result<()> {
        let owner = asker.clone();
        match self.engine.ask(move |state| state.cluster.owned_job(&owner.caller(state), id)).await {
            Ok(job) if job.array.is_none() => self.attend(client, asker, id).await,
            Ok(_) => client.reply::<()>(&Err(Refusal::Invalid("an array has no client to attend it".into()))).await,
            Err(Refusal::UnknownJob(_)) => client.reply(&self.forgotten_job(&asker, id).await.map(|job| [job])).await,
            refused => client.reply(&refused).await,
        }
    }

    /// Returns when the job has ended; or at once if its end cannot be saved, so that the client is free to go.
    pub(crate) async fn release(&self, asker: PeerCredentials, id: JobId, exit: Option<Exit>) -> Result<(), Refusal> {
        let owner = asker.clone();
        match self.engine.insist(move |state| state.cluster.release(&owner.caller(state), id, exit)).await {
            Ok(((), None)) => self.await_end(id).await,
            Ok(((), Some(_))) => Ok(()),
            Err(Refusal::UnknownJob(_)) => self.forgotten_job(&asker, id).await.map(drop),
            Err(refusal) => Err(refusal),
        }
    }

    /// No one else would say it again, so this does if its round is undone.
    async fn abandon(&self, id: JobId) {
        let abandon = move |state: &mut crate::engine::EngineState| {
            state.cluster.abandon(id);
            Ok(())
        };
        while let Err(Refusal::Unavailable(_)) = self.engine.insist(abandon).await {}
    }

    /// Tells the client of each change in its job's state, until the job ends or the client goes.
    pub(crate) async fn attend(
        self: &Arc<Self>,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        id: JobId,
    ) -> io::Result<()> {
        let arrival = *self.arrivals().entry(id).and_modify(|count| *count += 1).or_insert(1);
        let result = self.follow(client, &asker, id).await;
        match &result {
            Err(error) if frame::is_hang_up(error) => self.abandon(id).await,
            Err(_) => {
                self.expect_return(id, arrival);
                return result;
            }
            Ok(()) => {}
        }
        self.arrivals().remove(&id);
        result
    }

    async fn follow(&self, client: &mut ClientConnection, asker: &PeerCredentials, id: JobId) -> io::Result<()> {
        let mut told: Option<JobState> = None;
        loop {
            let change = self.engine.until(move |state| {
                let components = state.cluster.jobs(&Filter::job(id));
                let now = components.first().ok_or(Refusal::UnknownJob(id))?.state();
                Ok(if told == Some(now) { Progress::WaitFor(id) } else { Progress::Done(components) })
            });
            let components = match client.unless_gone(change).await? {
                // Its round was undone, and the job is as it was before.
                Err(Refusal::Unavailable(_)) => continue,
                Err(Refusal::UnknownJob(_)) => self.forgotten_job(asker, id).await.map(|job| vec![Job::clone(&job)]),
                components => components,
            };
            if let Err(error) = client.reply(&components).await {
                // If the client has hung up, that is still there to be read.
                return client.unless_gone(std::future::pending::<()>()).await.and(Err::<(), _>(error));
            }
            match components.ok().and_then(|components| components.into_iter().next()) {
                Some(job) if !job.has_ended() => told = Some(job.state()),
                _ => return Ok(()),
            }
        }
    }

    /// Call at the start.
    pub(crate) async fn expect_clients(self: Arc<Self>) {
        for job in self.engine.ask(|state| Ok(state.cluster.attended_jobs())).await.unwrap_or_default() {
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
