//! Carries out the cluster's effects, once the changes behind them are committed.

use std::net::IpAddr;

use anyhow::{Context, Result};
use muster_core::Effect;
use muster_model::*;
use muster_wire::hosts::{Launch, Order, Site, Work};
use tokio::sync::mpsc;

use crate::engine::State;

/// An agent's standing connection.
pub(crate) struct Session {
    pub orders: mpsc::Sender<Order>,
    /// None within a process.
    pub ip: Option<IpAddr>,
}

impl State {
    pub(crate) fn dispatch(&mut self, effect: Effect) -> Result<()> {
        let (node, order) = match effect {
            Effect::Launch { node, job, step } => match self.launch(&node, &job, step) {
                Ok(launch) => (node, Order::Launch(Box::new(launch))),
                // That is no fault of the job, which the next leader launches.
                Err(error) if error.downcast_ref().is_some_and(muster_store::Error::ends_lead) => return Err(error),
                Err(error) => {
                    tracing::error!("cannot launch {}: {error:#}", job.step_key(step));
                    let report =
                        Report { exit: Exit::Code(1), failure: Some(format!("{error:#}")), ..Report::default() };
                    self.failed_launches.push((node, job.step_key(step), report));
                    return Ok(());
                }
            },
            Effect::Control { node, step, control } => (node, Order::Control(step, control)),
            Effect::Forget { node, step } => (node, Order::Forget(step)),
            Effect::Epilog { node, job } => {
                let config = self.cluster.config();
                let (program, cluster) = (config.epilog.clone(), config.name.clone());
                (node, Order::Epilog { program, job: Box::new(without_steps(&job)), cluster })
            }
            Effect::Vacate { node, job, attempt, failed } => {
                let keep = self.cluster.config().keep_failed_scratch.filter(|_| failed).map(|time| time.0);
                (node, Order::Vacate { job, attempt, keep })
            }
            Effect::Mail { job, occasion, failed_tasks } => {
                self.mailer.send(&job, occasion, failed_tasks.as_ref());
                return Ok(());
            }
        };
        // An agent that is absent, or too far behind to keep, is told everything again when it next joins.
        if self.sessions.get(&node).is_some_and(|session| session.orders.try_send(order).is_err()) {
            self.sessions.remove(&node);
            self.cluster.node_left(&node);
        }
        Ok(())
    }

    fn launch(&self, node: &str, job: &Job, id: StepId) -> Result<Launch> {
        let step = job.step(id).context("the job has no such step")?;
        let work = match job.script.as_ref().filter(|_| id == StepId::Batch) {
            Some(stored) => Work::Script(self.store.script(stored).context("cannot read the stored script")?),
            None => Work::Tasks(Box::new(self.store.step_tasks(job.id, id)?.context("the step has already ended")?)),
        };
        let config = self.cluster.config();
        let components = job.component.into_iter().flat_map(Component::ids).filter_map(|id| self.cluster.job(id));
        let view = self.cluster.node(node).context("there is no such node")?;
        let is_enforced = |limit: &Enforced| {
            view.unenforced.iter().all(|(other, _)| other != limit)
                && (*limit != Enforced::Gpus || !view.gpus.is_empty())
        };
        let scratch_dir = config.scratch_dir.as_deref().unwrap_or("/tmp".as_ref());
        let authority = &self.keys.lock().authority;
        Ok(Launch {
            job: without_steps(job),
            components: components.map(|component| without_steps(component)).collect(),
            part: step.part(node).context("the step has no part on that node")?.clone(),
            step: step.clone(),
            work,
            ticket: authority.ticket(job.step_key(id), step.key),
            clock: job.clock(self.cluster.now()),
            site: Site {
                cluster: config.name.clone(),
                kill_wait_seconds: config.kill_wait_seconds,
                binds: view.binds,
                enforce: Enforced::ALL.into_iter().filter(is_enforced).collect(),
                gpus: view.gpus.iter().map(|gpus| gpus.count).sum(),
                gpu_files: view.gpu_files,
                scratch: scratch_dir.join(authority.scratch_name(job.id, job.attempt)),
                prolog: config.prolog.clone(),
                task_prolog: config.task_prolog.clone(),
                task_epilog: config.task_epilog.clone(),
            },
        })
    }
}

fn without_steps(job: &Job) -> Job {
    Job { steps: Vec::new(), ..job.clone() }
}
