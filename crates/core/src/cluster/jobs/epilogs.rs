//! How an ending job gives its nodes back: after the site's epilog, and usually all at once.
//!
//! A job that lingers on some nodes, with a process or an epilog that is slow to end, gives the others back early.

use std::collections::BTreeSet;

use muster_model::{Event, Hook, HookProgress, Job, JobId, Phase, Run, ServiceEvent, Step, Timestamp};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;

/// How often an ending job is looked at for nodes that it no longer needs.
const LINGER_SECONDS: i64 = 3;

impl Cluster {
    /// Once a job's last step has ended, at `at`, runs its epilogs or ends it.
    pub(crate) fn finish_if_quiet(&mut self, id: JobId, at: Timestamp) {
        let Some(job) = self.jobs.get(&id) else { return };
        if !matches!(job.phase, Phase::Ending(_)) || !job.steps.is_empty() {
            return;
        }
        let nodes = Vec::from_iter(
            job.nodes()
                .filter(|node| self.owes_epilog(job, node))
                .map(str::to_owned),
        );
        self.start_epilogs(id, nodes);
        let owes_server_epilog =
            |run: &Run| run.server_epilog == HookProgress::Unstarted && run.server_hook().is_none();
        if self.config.server_epilog.is_some() && self.jobs[&id].run.as_deref().is_some_and(owes_server_epilog) {
            self.start_server_hook(id, Hook::Epilog);
        }
        let is_quiet = |run: &Run| run.awaited_epilogs.is_empty() && run.server_hook().is_none();
        if self.jobs[&id].run.as_deref().is_none_or(is_quiet) {
            self.finish(id, at);
        }
    }

    /// A node that ran a prolog must hear of the job's end too, even if there is no epilog to run.
    pub(crate) fn owes_epilog(&self, job: &Job, node: &str) -> bool {
        let is_due = |run: &Run| {
            ![&run.awaited_epilogs, &run.ended_epilogs, &run.freed_nodes]
                .iter()
                .any(|set| set.contains(node))
        };
        (self.config.prolog.is_some() || self.config.epilog.is_some())
            && job.run.as_deref().is_some_and(is_due)
            && self
                .nodes
                .find(node)
                .map(|index| &self.nodes.all[index].record)
                .is_some_and(|record| record.down.is_none() && record.power.is_on())
    }

    fn start_epilogs(&mut self, id: JobId, nodes: Vec<String>) {
        if !nodes.is_empty() {
            self.effects.push(Effect::Epilog {
                nodes: nodes.clone(),
                job: self.jobs[&id].clone(),
            });
            self.record(id, Event::EpilogsStarted(nodes));
        }
    }

    /// A failed epilog drains its node.
    pub fn epilog_ended(&mut self, node: &str, id: JobId, attempt: u32, failure: Option<String>) {
        let Some(job) = self
            .jobs
            .get(&id)
            .filter(|job| job.attempt == attempt && !job.has_ended())
        else {
            return;
        };
        let Some(run) = job.run.as_ref().filter(|run| run.awaited_epilogs.contains(node)) else {
            return;
        };
        let is_last = run.awaited_epilogs.len() == 1 && job.steps.is_empty();
        if let Some((index, failure)) = self.nodes.find(node).zip(failure) {
            self.change_service(index, ServiceEvent::Fault(failure));
        }
        self.record(id, Event::EpilogEnded { node: node.to_owned() });
        if is_last {
            self.finish_if_quiet(id, self.now);
        }
    }

    pub(crate) fn linger_alarm(&self, job: &Job) -> Option<Timestamp> {
        let has_several = job.held_allocations().nth(1).is_some();
        (has_several && !self.is_played_back).then(|| self.now.plus_seconds(LINGER_SECONDS))
    }

    pub(crate) fn free_quiet_nodes(&mut self, job: &Job) {
        let Some(run) = &job.run else { return };
        let busy = BTreeSet::from_iter(
            job.steps
                .iter()
                .flat_map(Step::live_parts)
                .map(|part| part.node.as_str()),
        );
        let quiet = job.held_allocations().map(|allocation| allocation.node.to_string());
        let quiet = quiet.filter(|node| !busy.contains(node.as_str()) && !run.awaited_epilogs.contains(node));
        let (unclean, clean): (Vec<_>, Vec<_>) = quiet.partition(|node| self.owes_epilog(job, node));
        self.start_epilogs(job.id, unclean);
        if !clean.is_empty() {
            self.record(job.id, Event::NodesFreed(clean));
        }
        self.alarms.set(job.id, self.linger_alarm(&self.jobs[&job.id]));
    }
}
