//! Carries out the cluster's effects, once the changes behind them are committed.

use std::net::IpAddr;

use anyhow::Result;
use muster_core::Effect;
use muster_model::{Capability, Job};
use muster_proto::hosts::ToAgent;
use muster_slurm::environment;
use tokio::sync::mpsc;

use super::EngineState;

/// An agent's long-lived connection.
pub(crate) struct AgentSession {
    pub orders: mpsc::Sender<ToAgent>,
    /// None within a process.
    pub ip: Option<IpAddr>,
    pub missing: Vec<Capability>,
}

impl AgentSession {
    pub(crate) fn relays(&self) -> bool {
        !self.missing.contains(&Capability::Relays)
    }
}

impl EngineState {
    pub(crate) fn dispatch(&mut self, effect: &Effect) -> Result<()> {
        let (node, order) = match effect.clone() {
            Effect::Launch { parts, job, step } => return self.launch(&job, step, parts),
            Effect::Control { node, step, control } => (node, ToAgent::Control(step, control)),
            Effect::Forget { node, step } => (node, ToAgent::Forget(step)),
            Effect::Epilog { nodes, job } => {
                self.order_epilogs(&nodes, &job);
                return Ok(());
            }
            Effect::Vacate {
                node,
                job,
                attempt,
                failed,
            } => {
                let keep = self
                    .cluster
                    .config()
                    .keep_failed_scratch
                    .filter(|_| failed)
                    .map(|time| time.0);
                (node, ToAgent::Vacate { job, attempt, keep })
            }
            Effect::Mail {
                job,
                mail_type,
                failed_tasks,
            } => {
                self.mailer.send(&job, mail_type, failed_tasks.as_ref());
                return Ok(());
            }
        };
        self.order(&node, order);
        Ok(())
    }

    /// An effect cannot be carried out. What its job would otherwise wait for is reported as having failed.
    pub(crate) fn give_up_on(&mut self, effect: &Effect, why: &str) {
        match effect {
            Effect::Launch { parts, job, step } => self.fail_launch(job, *step, parts.clone(), why),
            Effect::Epilog { nodes, job } => {
                tracing::error!("cannot order the epilogs of job {}: {why}", job.id);
                for node in nodes.iter() {
                    self.cluster.epilog_ended(node, job.id, job.attempt, None);
                }
            }
            _ => tracing::error!("a message to an agent, or a mail, was not sent: {why}"),
        }
    }

    fn order_epilogs(&mut self, nodes: &[String], job: &Job) {
        let config = self.cluster.config().clone();
        let bare = Job {
            run: None,
            ..without_steps(job)
        };
        let variables = environment::for_hook("epilog", &config.name, job);
        for node in nodes {
            let Some(session) = self.sessions.get(node) else {
                continue;
            };
            let job = Box::new(if session.relays() {
                bare.clone()
            } else {
                without_steps(job)
            });
            let order = ToAgent::Epilog {
                program: config.epilog.clone(),
                job,
                cluster: config.name.clone(),
                variables: variables.clone(),
                timeout_seconds: config.prolog_epilog_timeout_seconds,
            };
            self.order(node, order);
        }
    }

    /// An agent that is absent, or too far behind to keep, is told everything again when it next joins.
    pub(crate) fn order(&mut self, node: &str, order: ToAgent) {
        if self
            .sessions
            .get(node)
            .is_some_and(|session| session.orders.try_send(order).is_err())
        {
            self.sessions.remove(node);
            self.cluster.node_left(node);
        }
    }
}

pub(crate) fn without_steps(job: &Job) -> Job {
    Job {
        steps: Vec::new(),
        ..job.clone()
    }
}
