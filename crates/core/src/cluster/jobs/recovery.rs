//! Starting from a backup, which is behind what the nodes have done.
//!
//! Every node is marked as ahead of the record. When it next joins, it describes the steps that the record lacks, and
//! those are adopted with their jobs. A step that the record has and the node does not has ended unrecorded. Jobs that
//! were waiting are held, since they may have run, and nothing starts while the nodes are still coming in.

use std::collections::BTreeSet;

use muster_model::{
    ArrayMembership, ArrayRequest, Control, Event, Exit, Fact, HoldCause, Inventory, Job, JobId, JobRef,
    NodeAllocation, NodeRecord, Outcome, Phase, Step, StepId, StepKey, StepReport, StopMode, StopReason, Timestamp,
    UNRECORDED_END,
};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;
use crate::nodes::node::NodeIndex;

/// A restored cluster passes over this many ids, so that no new job overwrites the output of one that it has lost.
const SKIPPED_IDS: u32 = 1_000_000;
/// A node that is later than this may find that its room has been given to another job.
const LONGEST_WAIT_SECONDS: i64 = 30;

/// What follows a run that is written off.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NextRun {
    IfAllowed,
    /// A node has it, so the job has not ended, and the jobs that depend on it still wait.
    HasBegun,
}

/// A step as its node was told of it.
#[derive(Clone, Debug)]
pub struct AdoptableStep {
    pub job: Job,
    /// All the components, if the job is heterogeneous.
    pub components: Vec<Job>,
    pub step: Step,
}

impl Cluster {
    pub(crate) fn restore(&mut self) {
        let Some(backup) = self.backup.as_mut() else { return };
        if let Some(skipped) = backup.restored_up_to {
            self.last_job = self.last_job.max(skipped);
        } else {
            backup.restored = Some(self.now);
            let replaced = JobId(backup.last_replaced.0.saturating_add(SKIPPED_IDS / 10));
            self.skip_ids_up_to(replaced.max(far_beyond(self.last_job)));
            for index in 0..self.nodes.all.len() {
                self.mark_as_ahead(index);
            }
            let will_wait = |job: &Job| job.is_pending() || (!job.has_ended() && self.is_being_requeued(job));
            let waiting = self.jobs.values().filter(|job| will_wait(job) && job.hold.is_none());
            for id in Vec::from_iter(waiting.map(|job| job.id)) {
                self.record(id, Event::HeldFor(HoldCause::Restore));
            }
        }
        self.awaits_nodes_until = self
            .backup
            .and_then(|backup| backup.restored)
            .map(|at| at.plus_seconds(LONGEST_WAIT_SECONDS));
        self.check_for_awaited_nodes();
    }

    fn is_being_requeued(&self, job: &Job) -> bool {
        job.stopped().is_some_and(|why| self.restarts(job, why))
    }

    /// The server that was replaced may have heard this report, and run the job again since.
    pub(crate) fn hold_if_report_requeues(&mut self, node: &str, key: StepKey, report: &StepReport) {
        let may_requeue = report.fault.is_some() || (key.step == StepId::Batch && report.stop.is_some());
        if may_requeue && self.expects(node, key) && self.jobs[&key.job].hold.is_none() {
            self.record(key.job, Event::HeldFor(HoldCause::Restore));
        }
    }

    fn mark_as_ahead(&mut self, index: NodeIndex) {
        self.nodes.all[index].record.is_ahead_of_record = true;
        self.save_node(index);
    }

    fn skip_ids_up_to(&mut self, skipped: JobId) {
        if let Some(backup) = self
            .backup
            .as_mut()
            .filter(|backup| backup.restored_up_to < Some(skipped))
        {
            backup.restored_up_to = Some(skipped);
            self.last_job = self.last_job.max(skipped);
            self.changes.facts.push(Fact::Backup(*backup));
        }
    }

    /// Until when the record may still learn of jobs that it lacks, and so starts none.
    pub fn awaits_nodes_until(&self) -> Option<Timestamp> {
        self.awaits_nodes_until
    }

    pub(crate) fn check_for_awaited_nodes(&mut self) {
        let is_awaited =
            |record: &NodeRecord| record.is_ahead_of_record && record.registration.is_some() && record.down.is_none();
        self.awaits_nodes_until
            .take_if(|until| *until <= self.now || !self.nodes.all.iter().any(|node| is_awaited(&node.record)));
    }

    /// Whether the node may have steps that the store lacks. A node that the backup does not know may have joined
    /// since.
    pub(crate) fn is_ahead_of_record(&self, node: &str) -> bool {
        let record = self.nodes.find(node).map(|index| &self.nodes.all[index].record);
        self.backup.is_some() && record.is_none_or(|record| record.is_ahead_of_record || record.registration.is_none())
    }

    /// The steps that a node is to describe, for [`adopt`](Self::adopt), before it joins.
    pub fn steps_to_adopt(&self, node: &str, inventory: &Inventory) -> Vec<StepKey> {
        if !self.is_ahead_of_record(node) {
            return Vec::new();
        }
        let steps = inventory
            .running
            .iter()
            .chain(inventory.ended.iter().map(|(step, _)| step));
        steps.copied().filter(|&step| !self.expects(node, step)).collect()
    }

    /// Call just before the node joins. Any of these jobs that is in the store must be in memory.
    pub fn adopt(&mut self, node: &str, inventory: &Inventory, mut steps: Vec<AdoptableStep>) {
        let Some(backup) = self.backup.filter(|_| self.is_ahead_of_record(node)) else {
            return;
        };
        self.skip_ids_up_to(far_beyond(inventory.recent_job));
        steps.retain(|held| held.step.part(node).is_some() && held.job.allocation_on(node).is_some());
        // The latest first, since of two that claim the same CPUs it is the one that has them.
        steps.sort_by_key(|held| std::cmp::Reverse((held.job.started(), held.job.attempt)));
        let jobs = steps.iter().flat_map(|held| held.components.iter().chain([&held.job]));
        let others = jobs.flat_map(Job::nodes).filter(|name| *name != node);
        let others = BTreeSet::from_iter(others.filter_map(|name| self.nodes.find(name)));
        for AdoptableStep {
            job,
            mut components,
            step,
        } in steps
        {
            let key = job.step_key(step.id);
            // Its end is in the backup, and only the node's copy had yet to be dropped. A script's job shows that
            // itself.
            let is_recorded = step.started < backup.taken.plus_seconds(-1) && !inventory.running.contains(&key);
            if is_recorded && step.id != StepId::Batch {
                continue;
            }
            let started = job.started();
            if components.is_empty() {
                components.push(job);
            }
            for component in components {
                self.adopt_job(node, component);
            }
            let is_same_run = |job: &Job| job.attempt == key.attempt && job.run.is_some() && !job.has_ended();
            if self
                .jobs
                .get(&key.job)
                .is_some_and(|job| is_same_run(job) && !self.began_since_restore(job, started))
            {
                self.adopt_step(node, key.job, step);
            }
        }
        // An adopted job may also have had a node that has since been given up.
        for index in others {
            if self.nodes.all[index].silent_since.is_some() && !self.nodes.is_awaited(index) {
                self.fail_jobs_on(index);
            }
        }
        for key in inventory.last_steps.iter().filter(|key| !key.step.is_internal()) {
            let next = if let StepId::Numbered(last) = key.step {
                last.saturating_add(1)
            } else {
                0
            };
            if self
                .jobs
                .get(&key.job)
                .is_some_and(|job| job.is_running() && job.attempt == key.attempt && job.next_step < next)
            {
                self.record(key.job, Event::StepsNumbered { next });
            }
        }
    }

    /// Whether the job was released and started again, before a late node came with its first run.
    fn began_since_restore(&self, job: &Job, as_node_has_it: Option<Timestamp>) -> bool {
        job.started() != as_node_has_it && job.started() >= self.backup.and_then(|backup| backup.restored)
    }

    fn adopt_job(&mut self, node: &str, mut theirs: Job) {
        let id = theirs.id;
        let is_news =
            |ours: &Job| ours.attempt < theirs.attempt || (ours.attempt == theirs.attempt && ours.is_pending());
        if !theirs.is_running() || self.jobs.get(&id).is_some_and(|ours| !is_news(ours)) {
            return;
        }
        // A node's word is no reason to run anything on a trusted host.
        if !self.is_trusted_node(node) && !theirs.is_from_untrusted_host {
            theirs.is_from_untrusted_host = true;
            theirs.is_from_untrusted_host = !self.barred_nodes(&theirs).is_empty();
        }
        if self
            .barred_nodes(&theirs)
            .iter()
            .any(|barred| theirs.allocation_on(barred).is_some())
        {
            return;
        }
        let rivals = self.jobs_in_the_place_of(&theirs);
        if rivals.iter().any(|rival| self.jobs[rival].started() > theirs.started()) || !self.claim_task(&theirs) {
            return;
        }
        for rival in rivals {
            self.write_off(rival, NextRun::IfAllowed);
        }
        self.write_off(id, NextRun::HasBegun);
        for name in theirs.nodes() {
            if self.nodes.find(name).is_none() {
                let index = self.nodes.find_or_add(name, self.now);
                self.mark_as_ahead(index);
            }
        }
        theirs.steps.clear();
        match self.jobs.get(&id) {
            None => self.create(theirs),
            Some(ours) => {
                if ours.has_ended() {
                    self.record(id, Event::Requeued { hold: None });
                }
                self.record(id, Event::Adopted(theirs.into()));
            }
        }
        let job = self.jobs[&id].clone();
        self.charge(&job);
        self.wake_dependents(&job);
        if let Some(script) = self
            .script_step(&job)
            .filter(|_| job.component.is_none_or(|part| part.offset == 0))
        {
            self.adopt_step(
                node,
                id,
                Step {
                    started: job.started().unwrap_or(self.now),
                    ..script
                },
            );
        }
    }

    /// Others that the record has on the job's own CPUs or GPUs.
    fn jobs_in_the_place_of(&self, job: &Job) -> Vec<JobId> {
        let mut found = Vec::new();
        for allocation in job.allocations() {
            let Some(index) = self.nodes.find(&allocation.node) else {
                continue;
            };
            let overlaps = |other: &NodeAllocation| {
                other.held_cpus().intersects(&allocation.held_cpus()) || other.gpus.intersects(&allocation.gpus)
            };
            let others = self.nodes.all[index].jobs.iter().filter(|&&other| other != job.id);
            found.extend(others.filter(|other| self.jobs[other].allocation_on(&allocation.node).is_some_and(overlaps)));
        }
        found
    }

    /// Leaves an array's task to the job that a node has for it, and that job with no other. False if it cannot.
    fn claim_task(&mut self, theirs: &Job) -> bool {
        let Some(ArrayMembership {
            id: array, tasks: task, ..
        }) = &theirs.array
        else {
            return true;
        };
        if !self.knows(*array) {
            self.rebuild_array(theirs);
        }
        if let Some(ours) = self.jobs.get(&theirs.id) {
            let Some(place) = ours
                .array
                .as_ref()
                .filter(|place| place.id == *array && place.tasks.intersects(task))
            else {
                return false;
            };
            let others = place.tasks.minus(task);
            return others.is_empty() || self.split_off(theirs.id, &others).is_ok();
        }
        let name = JobRef {
            id: *array,
            tasks: Some(task.clone()),
            component: None,
        };
        let Some(&holder) = self.named_by(&name).first() else {
            return true;
        };
        if !self.jobs[&holder].is_pending() || self.jobs[&holder].attempt > theirs.attempt {
            return false;
        }
        self.record(holder, Event::TasksSplitOff(task.clone()));
        if self.jobs[&holder].count() == 0 {
            self.record(
                holder,
                Event::Ending {
                    outcome: Outcome::Finished,
                    exit: Exit::SUCCESS,
                },
            );
            self.record(holder, Event::Ended { at: self.now });
            self.forget(holder);
        }
        true
    }

    /// Makes a held job of all the tasks of an array that was submitted since the backup, given one of them.
    fn rebuild_array(&mut self, task: &Job) {
        let Some(tasks) = task
            .request
            .array
            .as_ref()
            .filter(|all| all.last < self.config.max_array_size)
            .and_then(ArrayRequest::tasks)
        else {
            return;
        };
        let id = task.family();
        let array = Some(ArrayMembership {
            id,
            tasks,
            is_remainder: true,
        });
        self.create(Job {
            id,
            array,
            phase: Phase::Pending,
            run: None,
            attempt: 0,
            next_step: 0,
            steps: Vec::new(),
            fault_history: None,
            ..task.clone()
        });
        self.record(id, Event::HeldFor(HoldCause::Restore));
    }

    fn adopt_step(&mut self, joining: &str, id: JobId, mut step: Step) {
        let job = &self.jobs[&id];
        if job.step(step.id).is_some() || !job.is_running() {
            return;
        }
        let key = job.step_key(step.id);
        for part in step.parts.iter_mut() {
            part.report = None;
        }
        // A node that has already joined, or been given up, would never speak of its part.
        let is_to_come = |name: &str| {
            name == joining
                || self
                    .nodes
                    .find(name)
                    .is_some_and(|index| self.is_ahead_of_record(name) && self.nodes.is_awaited(index))
        };
        let gone = Vec::from_iter(step.nodes().filter(|name| !is_to_come(name)).map(str::to_owned));
        self.record(id, Event::StepStarted(step));
        for node in gone {
            self.end_unrecorded(&node, key);
        }
    }

    /// Ends a part that ended after the backup was taken, in a way that no one knows any more.
    pub(crate) fn end_unrecorded(&mut self, node: &str, key: StepKey) {
        match key.step {
            StepId::Batch => {
                // The node does not have it, so it is no stray there.
                self.record(
                    key.job,
                    Event::StepReported {
                        step: key.step,
                        node: node.into(),
                        report: unrecorded_end().into(),
                    },
                );
                self.write_off(key.job, NextRun::IfAllowed);
            }
            StepId::Numbered(_) => self.take_report(node, key, unrecorded_end()),
        }
    }

    /// Ends a run that is known to be over, though not how. Its epilogs have been, and are not run again.
    fn write_off(&mut self, id: JobId, next: NextRun) {
        let Some(job) = self.jobs.get(&id) else { return };
        for member in job
            .component
            .map_or(vec![id], |component| self.members(component.leader))
        {
            let job = self.jobs[&member].clone();
            if job.run.is_none() || job.has_ended() {
                continue;
            }
            let may_requeue = job.script.is_some() && (job.request.requeue || next == NextRun::HasBegun);
            let why = if may_requeue {
                StopReason::Requeued { by: 0, hold: false }
            } else {
                StopReason::JobEnded
            };
            if job.is_running() {
                self.record(
                    member,
                    Event::Ending {
                        outcome: Outcome::Stopped(why.clone()),
                        exit: Exit::SUCCESS,
                    },
                );
            }
            for step in &job.steps {
                for part in step.live_parts() {
                    let node = part.node.to_string();
                    self.disown(&node, job.step_key(step.id));
                    self.record(
                        member,
                        Event::StepReported {
                            step: step.id,
                            node,
                            report: unrecorded_end().into(),
                        },
                    );
                }
            }
            self.finish(member, self.now);
            if self.jobs[&member].is_pending() && self.jobs[&member].hold.is_none() {
                self.record(member, Event::HeldFor(HoldCause::Restore));
            }
        }
    }

    /// A node that has joined has said that it runs the step, so it is to end it before it gets more work.
    fn disown(&mut self, node: &str, step: StepKey) {
        if let Some(index) = self.nodes.find(node).filter(|_| !self.is_ahead_of_record(node)) {
            self.nodes.all[index].strays.insert(step);
            self.nodes.refresh(index);
            let control = Control::Stop {
                why: StopReason::JobEnded,
                mode: StopMode::Immediate,
            };
            self.effects.push(Effect::Control {
                node: node.to_owned(),
                step,
                control,
            });
        }
    }
}

fn far_beyond(used: JobId) -> JobId {
    JobId(used.0.saturating_add(SKIPPED_IDS))
}

fn unrecorded_end() -> StepReport {
    StepReport {
        failure: Some(UNRECORDED_END.into()),
        ..StepReport::stopped(StopReason::JobEnded)
    }
}
