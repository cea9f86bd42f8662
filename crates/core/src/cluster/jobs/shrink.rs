//! A running job gives some of its nodes back.

use std::sync::Arc;

use muster_model::{Change, Event, Job, JobId, JobRequest, NodeCount, Refusal, StopReason};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;

/// The nodes that a change of a running job's number or list of nodes leaves out.
pub(super) fn nodes_to_release(job: &Job, change: &Change) -> Result<Vec<String>, Refusal> {
    if job.is_configuring() {
        return Err(job.wrong_state());
    }
    let held = Vec::from_iter(job.nodes().map(str::to_owned));
    let cannot_grow = || {
        Refusal::Invalid(format!(
            "job {} runs, so it can give nodes back but get no others",
            job.id
        ))
    };
    let kept = match change {
        Change::Nodes(count) if count.min as usize > held.len() => return Err(cannot_grow()),
        Change::Nodes(count) => &held[..held.len().min(count.max as usize)],
        Change::RequiredNodes(names) if names.iter().all(|name| held.contains(name)) => names,
        _ => return Err(cannot_grow()),
    };
    if kept.is_empty() || (job.script.is_some() && !kept.contains(&held[0])) {
        return Err(Refusal::Invalid(format!(
            "job {} must keep {}; to give all of its nodes back, cancel it",
            job.id, held[0]
        )));
    }
    Ok(held.iter().filter(|name| !kept.contains(name)).cloned().collect())
}

impl Cluster {
    /// Steps that use those nodes end.
    pub(super) fn shrink(&mut self, id: JobId, by: u32, released: &[String]) {
        let before = self.jobs[&id].clone();
        let unclean = Vec::from_iter(released.iter().filter(|node| self.owes_epilog(&before, node)).cloned());
        if !unclean.is_empty() {
            self.effects.push(Effect::Epilog {
                nodes: unclean,
                job: before.clone(),
            });
        }
        for index in Vec::from_iter(released.iter().filter_map(|name| self.nodes.find(name))) {
            self.drop_node(id, index, &StopReason::Cancelled { by });
        }

        let job = self.jobs[&id].clone();
        let mut request = JobRequest::clone(&job.request);
        let shape = &mut request.shape;
        shape.nodes = Some(NodeCount::exactly(job.allocations().len() as u32));
        shape.node_counts.clear();
        shape.required_nodes.retain(|name| !released.contains(name));
        shape.tasks_on_required = None;
        let tasks = before.nodes().zip(before.tasks_on_nodes());
        let kept_tasks = tasks
            .filter(|(node, _)| job.allocation_on(node).is_some())
            .map(|(_, tasks)| tasks);
        shape.tasks = shape.tasks.and(Some(kept_tasks.sum::<u32>().max(1)));
        let limits = self.priced(job.limits.clone(), request.qos(), || {
            request.shape.holdings(job.allocations()).collect()
        });
        self.record(
            id,
            Event::Changed {
                by,
                request: Arc::new(request),
                limits,
            },
        );
        self.charge(&job);
        self.scheduler.request_pass();
    }
}
