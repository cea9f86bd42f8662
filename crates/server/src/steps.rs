//! Starts steps, and lets their owners reach them.

use std::io;
use std::sync::Arc;

use muster_model::*;
use muster_proto::client::StepCredential;

use crate::Server;
use crate::asker::PeerCredentials;
use crate::clients::ClientConnection;
use crate::engine::{EngineState, Progress};

impl Server {
    pub(crate) async fn start_step(
        &self,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        key: IdempotencyKey,
        steps: Vec<(JobId, StepRequest, Tasks)>,
    ) -> io::Result<()> {
        let (requests, tasks): (Vec<_>, Vec<_>) = steps
            .into_iter()
            .map(|(job, request, tasks)| ((job, request), Tasks { client_address: asker.address.clone(), ..tasks }))
            .unzip();
        let starter = asker.clone();
        let try_once = Arc::new(move |state: &mut EngineState| {
            let &(first, _) = requests.first().ok_or(Refusal::Invalid("a step needs a job".into()))?;
            let Some(started) = state.cluster.start_steps(&starter.caller(state), key, &requests)? else {
                let component = state.cluster.job(first).and_then(|job| job.component);
                return Ok(Progress::WaitFor(component.map_or(first, |component| component.leader)));
            };
            let kept = started.iter().zip(&tasks).map(|((key, _), tasks)| (key.job, key.step, Some(tasks.clone())));
            state.commit.step_tasks.extend(kept);
            let admissions = started.into_iter().map(|(key, step)| starter.admission(state, key, step));
            Ok(Progress::Done(Some(Vec::from_iter(admissions))))
        });
        let first_try = try_once.clone();
        let started = match self.engine.call(move |state| first_try(state)).await {
            Ok(Progress::Done(started)) => Ok(started),
            Ok(Progress::WaitFor(_)) => {
                client.reply(&Ok(None::<()>)).await?;
                client.unless_gone(self.engine.until(move |state| try_once(state))).await?
            }
            Err(refusal) => Err(refusal),
        };
        let started = match started {
            Err(Refusal::UnknownJob(id)) => self
                .forgotten_job(&asker, id)
                .await
                .and_then(|job| Err(Refusal::WrongState { job: id, state: job.state() })),
            started => started,
        };
        client.reply(&started).await
    }

    pub(crate) async fn admit(
        &self,
        asker: PeerCredentials,
        id: JobId,
        step: StepId,
    ) -> Result<StepCredential, Refusal> {
        let visitor = asker.clone();
        let admit = move |state: &mut EngineState| {
            let job = state.cluster.job_to_enter(&visitor.caller(state), id)?;
            let running = job.step(step).ok_or(Refusal::UnknownStep(id, step))?;
            Ok(visitor.admission(state, job.step_key(step), running.clone()))
        };
        match self.engine.ask(admit).await {
            Err(Refusal::UnknownJob(_)) => {
                self.forgotten_job(&asker, id).await.and(Err(Refusal::UnknownStep(id, step)))
            }
            admission => admission,
        }
    }
}
