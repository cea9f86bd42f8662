//! Takes in the history and the usage of the scheduler that a site is moving from.

use std::collections::HashSet;

use muster_model::{Attempt, CpuTime, Event, EventRecord, Job, JobId, Phase, Refusal, Role, Step, Timestamp};
use muster_proto::request;

use super::Handle;
use super::peer::PeerCredentials;
use crate::engine::EngineState;
use crate::server::Server;
use crate::storage::unavailable;

impl Handle<request::CarryUsageOver> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::CarryUsageOver(all): request::CarryUsageOver,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| cluster.carry_usage_over(caller, all))
            .await
    }
}

impl Handle<request::ImportJobs> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::ImportJobs(jobs): request::ImportJobs,
    ) -> Result<u32, Refusal> {
        let histories: Option<Vec<_>> = jobs.into_iter().map(events_of).collect();
        let histories =
            histories.ok_or_else(|| Refusal::Invalid("only jobs that have ended can be imported".into()))?;
        self.engine
            .call(move |state| {
                peer.caller(state).must_be(Role::Root, "import jobs")?;
                state.import(histories)
            })
            .await
    }
}

impl EngineState {
    /// They go only into the store. Returns how many it did not have yet.
    fn import(&mut self, mut histories: Vec<Vec<EventRecord>>) -> Result<u32, Refusal> {
        let first = self.cluster.config().first_job_id;
        let mut known = HashSet::<JobId>::from_iter(self.commit.changes.records.iter().map(|record| record.job));
        let mut new = HashSet::new();
        for id in histories.iter().map(|events| events[0].job) {
            if id.0 >= first {
                return Err(Refusal::Invalid(format!(
                    "job {id} has an id that this cluster gives out itself; raise first_job_id in muster.toml above it"
                )));
            }
            if known.insert(id) && !self.cluster.knows(id) && self.store.owner_of(id).map_err(unavailable)?.is_none() {
                new.insert(id);
            }
        }
        histories.retain(|events| new.remove(&events[0].job));
        let count = histories.len() as u32;
        self.commit.changes.records.extend(histories.into_iter().flatten());
        Ok(count)
    }
}

/// The events that replay to these attempts of one job. None unless there are some, and all have ended.
fn events_of(attempts: Vec<Attempt>) -> Option<Vec<EventRecord>> {
    let id = attempts.first()?.job.id;
    let mut events: Vec<(Timestamp, Event)> = Vec::new();
    for Attempt { job, steps } in attempts {
        let (Phase::Ended(outcome), Some(ended)) = (job.phase.clone(), job.ended) else {
            return None;
        };
        let (exit, submitted) = (job.exit, job.submitted);
        let begun = Box::new(Job {
            id,
            phase: Phase::Running,
            ended: None,
            script: None,
            cpu_time: CpuTime::default(),
            ..job
        });
        if events.is_empty() {
            events.push((submitted, Event::Created(begun)));
        } else {
            events.extend([
                (submitted, Event::Requeued { hold: None }),
                (submitted, Event::Adopted(begun)),
            ]);
        }
        for step in steps {
            events.extend(events_of_step(step, ended));
        }
        events.extend([
            (ended, Event::Ending { outcome, exit }),
            (ended, Event::Ended { at: ended }),
        ]);
    }
    Some(
        events
            .into_iter()
            .map(|(at, event)| EventRecord { job: id, at, event })
            .collect(),
    )
}

fn events_of_step(mut step: Step, job_ended: Timestamp) -> Vec<(Timestamp, Event)> {
    let (id, ended) = (step.id, step.ended.take().unwrap_or(job_ended));
    let reports = Vec::from_iter(step.parts.iter_mut().map(|part| {
        let report = part.report.take().unwrap_or_default();
        (
            ended,
            Event::StepReported {
                step: id,
                node: part.node.to_string(),
                report,
            },
        )
    }));
    [(step.started, Event::StepStarted(step))]
        .into_iter()
        .chain(reports)
        .collect()
}
