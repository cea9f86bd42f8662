//! Jobs that last only while their `srun` or `salloc` does.
//!
//! A client that is known to have gone takes its job with it at once. One that is merely out of touch, because a
//! daemon is restarting or a cable is out, has some time in which to come back.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use muster_model::*;
use muster_wire::frame;

use crate::Server;
use crate::clients::Client;
use crate::engine::Progress;

const TIME_TO_RETURN: Duration = Duration::from_secs(600);

impl Server {
    fn arrivals(&self) -> MutexGuard<'_, HashMap<JobId, u64>> {
        self.attendance.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells the client of each change in its job's state, until the job ends or the client goes.
    pub(crate) async fn attend(self: &Arc<Self>, client: &mut Client, id: JobId) -> io::Result<()> {
        let arrival = *self.arrivals().entry(id).and_modify(|count| *count += 1).or_insert(1);
        let result = self.follow(client, id).await;
        match &result {
            Err(error) if frame::is_hang_up(error) => self.engine.tell(move |state| state.cluster.abandon(id)),
            Err(_) => {
                self.expect_return(id, arrival);
                return result;
            }
            Ok(()) => {}
        }
        self.arrivals().remove(&id);
        result
    }

    async fn follow(&self, client: &mut Client, id: JobId) -> io::Result<()> {
        let mut told: Option<State> = None;
        loop {
            let change = self.engine.until(move |state| {
                state.recall(id)?;
                let components = state.cluster.jobs(&Filter::job(id));
                let now = components.first().ok_or(Refusal::UnknownJob(id))?.state();
                Ok(if told == Some(now) { Progress::WaitFor(id) } else { Progress::Done(components) })
            });
            let components = client.unless_gone(change).await?;
            if let Err(Refusal::Unavailable(why)) = components {
                return Err(io::Error::other(why));
            }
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
        for job in self.engine.call(|state| Ok(state.cluster.attended_jobs())).await.unwrap_or_default() {
            self.expect_return(job, 0);
        }
    }

    /// Ends the job unless its client has arrived again, since its `last_arrival`, before the time is up.
    fn expect_return(self: &Arc<Self>, id: JobId, last_arrival: u64) {
        self.arrivals().entry(id).or_insert(last_arrival);
        let server = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(TIME_TO_RETURN).await;
            let mut arrivals = server.arrivals();
            if arrivals.get(&id) == Some(&last_arrival) {
                arrivals.remove(&id);
                server.engine.tell(move |state| state.cluster.abandon(id));
            }
        });
    }
}
