//! Carries out the cluster's effects, once the changes behind them are committed.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use muster_core::Effect;
use muster_model::{Capability, Hook, Job, JobId};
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

/// Work for the site's programs on the server.
pub(crate) enum ProgramOrder {
    Hook(Hook, Arc<Job>),
    CancelProlog(JobId),
    PowerDown(Vec<String>),
    PowerUp(Vec<String>, Vec<Arc<Job>>),
    PowerUpFailed(Vec<String>),
    Trigger(PathBuf, Vec<String>),
}

impl AgentSession {
    pub(crate) fn relays(&self) -> bool {
        !self.missing.contains(&Capability::Relays)
    }
}

impl EngineState {
    pub(crate) fn dispatch(&mut self, effect: &Effect) -> Result<()> {
        match effect.clone() {
            Effect::Launch { parts, job, step } => self.launch(&job, step, parts)?,
            Effect::Control { node, step, control } => self.order(&node, ToAgent::Control(step, control)),
            Effect::Forget { node, step } => self.order(&node, ToAgent::Forget(step)),
            Effect::Epilog { nodes, job } => self.order_epilogs(&nodes, &job),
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
                self.order(&node, ToAgent::Vacate { job, attempt, keep });
            }
            Effect::Mail {
                job,
                mail_type,
                failed_tasks,
            } => self.mailer.send(&job, mail_type, failed_tasks.as_ref()),
            Effect::Trigger { program, arguments } => self.run_program(ProgramOrder::Trigger(program, arguments)),
            Effect::Recheck(node) => self.order_checks(&node),
            Effect::Reboot(node) => match self.cluster.config().reboot_command.clone() {
                Some(command) => self.order(&node, ToAgent::Reboot(command)),
                None => self
                    .cluster
                    .reboot_failed(&node, "It was not rebooted, since reboot_command has been removed"),
            },
            Effect::ServerHook { hook, job } => self.run_program(ProgramOrder::Hook(hook, job)),
            Effect::CancelServerProlog(job) => self.run_program(ProgramOrder::CancelProlog(job)),
            Effect::PowerDown(nodes) => self.run_program(ProgramOrder::PowerDown(nodes)),
            Effect::PowerUp { nodes, jobs } => {
                // A machine that lost its power may have left a connection open. One that is still there joins again.
                for node in &nodes {
                    self.sessions.remove(node);
                    self.cluster.node_left(node);
                }
                self.run_program(ProgramOrder::PowerUp(nodes, jobs));
            }
            Effect::PowerUpFailed(nodes) => self.run_program(ProgramOrder::PowerUpFailed(nodes)),
        }
        Ok(())
    }

    /// It can fail only when the server is stopping, and the next orders it again.
    fn run_program(&self, order: ProgramOrder) {
        let _ = self.to_programs.send(order);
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
        let common = environment::for_node_hook(Hook::Epilog, &config.name, job);
        let gpus = HashMap::<_, _>::from_iter(job.allocations().iter().map(|own| (own.node.as_str(), &own.gpus)));
        for node in nodes {
            let Some(session) = self.sessions.get(node) else {
                continue;
            };
            let job = Box::new(if session.relays() {
                bare.clone()
            } else {
                without_steps(job)
            });
            let mut variables = common.clone();
            if let Some(gpus) = gpus.get(node.as_str()) {
                environment::show_gpus_to_hook(&mut variables, gpus);
            }
            let order = ToAgent::Epilog {
                program: config.epilog.clone(),
                job,
                cluster: config.name.clone(),
                variables,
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
