//! Starts steps, and lets their owners reach them.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use muster_model::{Capability, IdempotencyKey, JobId, Refusal, StepRequest, Tasks, WaitingStep};
use muster_proto::client::StepCredential;
use muster_proto::request;

use super::peer::PeerCredentials;
use super::{Handle, HandleStream};
use crate::engine::{EngineState, Progress};
use crate::server::Server;

impl Handle<request::Admit> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::Admit(id, step): request::Admit,
    ) -> Result<StepCredential, Refusal> {
        let visitor = peer.clone();
        let admit = move |state: &mut EngineState| {
            let job = state.cluster.job_to_enter(&visitor.caller(state), id)?;
            let running = job.step(step).ok_or(Refusal::UnknownStep(id, step))?;
            Ok(visitor.step_credential(state, job.step_key(step), running.clone()))
        };
        match self.engine.ask(admit).await {
            Err(Refusal::UnknownJob(_)) => self
                .forgotten_job(&peer, id)
                .await
                .and(Err(Refusal::UnknownStep(id, step))),
            step_credential => step_credential,
        }
    }
}

impl Handle<request::WaitingSteps> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::WaitingSteps(id): request::WaitingSteps,
    ) -> Result<Vec<WaitingStep>, Refusal> {
        self.engine
            .ask(move |state| state.cluster.job_to_enter(&peer.caller(state), id))
            .await?;
        Ok(self.waiting_steps.of(id))
    }
}

type Started = Option<Vec<StepCredential>>;

impl HandleStream<request::StartStep> for Server {
    fn stream(
        &self,
        peer: PeerCredentials,
        request: request::StartStep,
    ) -> impl Stream<Item = Result<Started, Refusal>> {
        let start = Arc::new(StepStart::new(peer, request));
        let first_try = self.try_to_start(start.clone());
        stream::once(first_try).flat_map(move |first| {
            let wait = matches!(first, Ok(None)).then(|| self.wait_to_start(start.clone()));
            stream::iter([first]).chain(stream::iter(wait).then(|started| started))
        })
    }
}

impl Server {
    async fn try_to_start(&self, start: Arc<StepStart>) -> Result<Started, Refusal> {
        let peer = start.peer.clone();
        match self.engine.call(move |state| start.attempt(state)).await {
            Ok(Progress::Done(credentials)) => Ok(Some(credentials)),
            Ok(Progress::WaitFor(_)) => Ok(None),
            Err(refusal) => Err(self.refusal_of_step(&peer, refusal).await),
        }
    }

    async fn wait_to_start(&self, start: Arc<StepStart>) -> Result<Started, Refusal> {
        let peer = start.peer.clone();
        let _listed = start.requests.first().map(|(job, request)| {
            let step = WaitingStep {
                name: request.name.clone(),
                since: muster_slurm::values::dates::now(),
            };
            self.waiting_steps.add(*job, start.key, step)
        });
        match self.engine.until(move |state| start.attempt(state)).await {
            Ok(credentials) => Ok(Some(credentials)),
            Err(refusal) => Err(self.refusal_of_step(&peer, refusal).await),
        }
    }

    /// A job that is not in memory may only have ended long ago.
    async fn refusal_of_step(&self, peer: &PeerCredentials, refusal: Refusal) -> Refusal {
        let Refusal::UnknownJob(id) = refusal else {
            return refusal;
        };
        match self.forgotten_job(peer, id).await {
            Ok(job) => Refusal::WrongState {
                job: id,
                state: job.state(),
            },
            Err(refusal) => refusal,
        }
    }
}

/// A step that may have to be tried several times, with a request for each component that it spans.
struct StepStart {
    peer: PeerCredentials,
    key: IdempotencyKey,
    requests: Vec<(JobId, StepRequest)>,
    tasks: Vec<Tasks>,
}

impl StepStart {
    fn new(peer: PeerCredentials, request::StartStep(key, steps): request::StartStep) -> Self {
        let mut start = Self {
            peer,
            key,
            requests: Vec::new(),
            tasks: Vec::new(),
        };
        for (job, request, tasks) in steps {
            start.requests.push((job, request));
            start.tasks.push(Tasks {
                client_address: start.peer.address.clone(),
                ..tasks
            });
        }
        start
    }

    fn attempt(&self, state: &mut EngineState) -> Result<Progress<Vec<StepCredential>>, Refusal> {
        let &(first, _) = self
            .requests
            .first()
            .ok_or(Refusal::Invalid("a step needs a job".into()))?;
        if self.tasks.iter().any(|tasks| tasks.x11_cookie.is_some()) {
            self.requests.iter().try_for_each(|(job, _)| {
                state
                    .cluster
                    .check_capability(*job, Capability::StepServices, "forward X11")
            })?;
        }
        for ((job, _), _) in self
            .requests
            .iter()
            .zip(&self.tasks)
            .filter(|(_, tasks)| tasks.container.is_some())
        {
            state
                .cluster
                .check_capability(*job, Capability::Training, "run a container")?;
        }
        let Some(started) = state
            .cluster
            .start_steps(&self.peer.caller(state), self.key, &self.requests)?
        else {
            let component = state.cluster.job(first).and_then(|job| job.component);
            return Ok(Progress::WaitFor(component.map_or(first, |component| component.leader)));
        };
        let mut credentials = Vec::new();
        for ((key, step), tasks) in started.into_iter().zip(&self.tasks) {
            state.commit.step_tasks.push((key.job, key.step, Some(tasks.clone())));
            credentials.push(self.peer.step_credential(state, key, step));
        }
        Ok(Progress::Done(credentials))
    }
}
