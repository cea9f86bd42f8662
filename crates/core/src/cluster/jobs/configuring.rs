//! A job that has been given nodes, and waits for them to come up or for the site's prolog on the server.

use muster_model::{Event, Fault, FaultKind, Hook, HookProgress, Job, JobId, StopReason, THE_SERVER};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;
use crate::nodes::node::NodeIndex;

impl Cluster {
    /// Starts the script of a job that has just been given nodes, or leaves all its components configuring.
    pub(crate) fn configure(&mut self, leader: JobId) {
        let has_prolog = self.config.server_prolog.is_some();
        if self.is_played_back || !(has_prolog || self.config.power.has_programs()) {
            return self.start_script(leader);
        }
        let components = self.starting_together(leader);
        if !has_prolog && components.iter().all(|job| self.are_nodes_ready(job)) {
            return self.start_script(leader);
        }
        for job in components {
            self.record(job.id, Event::Configuring);
            self.charge(&job);
            let nodes = Vec::from_iter(job.nodes().filter_map(|name| self.nodes.find(name)));
            self.nodes.to_tend.extend(nodes);
            if has_prolog {
                self.start_server_hook(job.id, Hook::Prolog);
            }
        }
    }

    fn are_nodes_ready(&self, job: &Job) -> bool {
        let is_ready = |index: NodeIndex| self.nodes.all[index].is_ready();
        job.nodes().all(|name| self.nodes.find(name).is_some_and(is_ready))
    }

    /// Call when a node has come up.
    pub(crate) fn start_jobs_that_awaited(&mut self, index: NodeIndex) {
        for id in self.nodes.all[index].jobs.clone() {
            self.start_if_configured(id);
        }
    }

    /// Call when a node has come up sick.
    pub(crate) fn turn_away_configuring_jobs(&mut self, index: NodeIndex, reason: &str) {
        for id in self.nodes.all[index].jobs.clone() {
            if self.jobs[&id].is_configuring() {
                self.take_node_from(id, index, Some(reason));
            }
        }
    }

    pub(crate) fn start_if_configured(&mut self, id: JobId) {
        let leader = self.jobs[&id].component.map_or(id, |component| component.leader);
        if !self.jobs.get(&leader).is_some_and(|job| job.is_configuring()) {
            return;
        }
        let mut components = self.starting_together(leader);
        components.retain(|job| job.is_configuring());
        let has_prolog_ended = |job: &Job| job.run.as_ref().is_some_and(|run| run.server_hook().is_none());
        if components
            .iter()
            .all(|job| has_prolog_ended(job) && self.are_nodes_ready(job))
        {
            for job in components {
                self.record(job.id, Event::Configured);
                self.charge(&job);
            }
            self.start_script(leader);
        }
    }

    pub(crate) fn start_server_hook(&mut self, id: JobId, hook: Hook) {
        self.record(id, Event::ServerHookStarted(hook));
        let job = self.jobs[&id].clone();
        self.effects.push(Effect::ServerHook { hook, job });
    }

    /// Call at the start, since the programs ended with the last server.
    pub(crate) fn repeat_server_hooks(&mut self) {
        for id in self.running_jobs() {
            let job = self.jobs[&id].clone();
            if let Some(hook) = job.run.as_ref().and_then(|run| run.server_hook()) {
                self.effects.push(Effect::ServerHook { hook, job });
            }
        }
    }

    /// Call when a job has begun to end.
    pub(crate) fn cancel_server_prolog(&mut self, job: &Job) {
        if job
            .run
            .as_ref()
            .is_some_and(|run| run.server_prolog == HookProgress::Running)
        {
            self.effects.push(Effect::CancelServerProlog(job.id));
        }
    }

    /// A failed prolog sends its job back to the queue. A failed epilog changes nothing.
    pub fn server_hook_ended(&mut self, id: JobId, attempt: u32, hook: Hook, failure: Option<String>) {
        let is_awaited =
            |job: &Job| job.attempt == attempt && job.run.as_ref().and_then(|run| run.server_hook()) == Some(hook);
        if !self.jobs.get(&id).is_some_and(|job| is_awaited(job)) {
            return;
        }
        self.record(id, Event::ServerHookEnded(hook));
        match failure {
            _ if !self.jobs[&id].is_running() => self.finish_if_quiet(id, self.now),
            None => self.start_if_configured(id),
            Some(reason) => {
                let fault = Fault {
                    kind: FaultKind::Prolog,
                    reason,
                    is_before_start: true,
                };
                self.record(
                    id,
                    Event::FaultMet {
                        node: THE_SERVER.into(),
                        fault,
                    },
                );
                self.stop(
                    id,
                    StopReason::Prolog {
                        node: THE_SERVER.into(),
                    },
                );
            }
        }
    }
}
