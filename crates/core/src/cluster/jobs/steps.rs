//! Starts and stops steps, and takes in the nodes' reports on them.

use std::borrow::Cow;

use muster_model::{
    Capability, Control, Distribution, Event, Exit, FaultKind, IdempotencyKey, Job, JobId, Memory, NodeAllocation,
    Outcome, Principal, Refusal, Step, StepId, StepKey, StepNode, StepReport, StepRequest, StopMode, StopReason,
    TimeLimit,
};

use super::submit::{MAX_COMPONENTS, MAX_TASKS};
use crate::cluster::Cluster;
use crate::cluster::effect::Effect;
use crate::placement::steps::lay_out;

impl Cluster {
    /// Starts one step, or several with their ranks numbered as one world. Those in one job get different nodes.
    /// Returns None while they must wait for other steps.
    pub fn start_steps(
        &mut self,
        caller: &Principal,
        key: IdempotencyKey,
        requests: &[(JobId, StepRequest)],
    ) -> Result<Option<Vec<(StepKey, Step)>>, Refusal> {
        let mut steps: Vec<(StepKey, Step)> = Vec::new();
        let mut is_retry = false;
        if requests.len() > MAX_COMPONENTS {
            return Err(Refusal::Invalid(format!(
                "a step may have at most {MAX_COMPONENTS} components"
            )));
        }
        for (id, request) in requests {
            let job = self.job_to_enter(caller, *id)?;
            let earlier = Vec::from_iter(
                steps
                    .iter()
                    .filter(|(earlier, _)| earlier.job == *id)
                    .map(|(_, step)| step),
            );
            let mut started = job
                .steps
                .iter()
                .filter(|step| step.key == key && step.id != StepId::Batch);
            let step = match started.nth(earlier.len()) {
                Some(step) => {
                    is_retry = true;
                    step.clone()
                }
                None if is_retry => return Err(Refusal::Invalid("a component of the step has already ended".into())),
                None => match self.plan_step(&job, key, request, &earlier)? {
                    Some(step) => step,
                    None => return Ok(None),
                },
            };
            steps.push((job.step_key(step.id), step));
        }
        if !is_retry {
            join_worlds(&mut steps);
            for (key, step) in &steps {
                self.launch(key.job, step.clone());
            }
        }
        Ok(Some(steps))
    }

    /// `earlier` are the other components that are to start with it in this job.
    fn plan_step(
        &self,
        job: &Job,
        key: IdempotencyKey,
        request: &StepRequest,
        earlier: &[&Step],
    ) -> Result<Option<Step>, Refusal> {
        if !job.is_running() {
            return Err(job.wrong_state());
        }
        let most = request.tasks.unwrap_or(
            request
                .tasks_per_node
                .unwrap_or(1)
                .saturating_mul(job.allocations().len() as u32),
        );
        if !(1..=MAX_TASKS).contains(&most) || request.distribution == Distribution::Arbitrary(Vec::new()) {
            return Err(Refusal::Invalid(format!(
                "a step must have from 1 to {MAX_TASKS} tasks"
            )));
        }
        let mut request = Cow::Borrowed(request);
        for step in earlier {
            request.to_mut().excluded_nodes.extend(step.nodes().map(str::to_owned));
        }
        let id = step_id(job, key, &request, earlier.len() as u32);
        let parts = lay_out(&self.nodes, job, &request)
            .map_err(Refusal::StepUnsatisfiable)?
            .filter(|_| !job.is_suspended() && !job.is_configuring());
        Ok(parts.map(|parts| Step {
            name: shortened(&request.name),
            submit_line: Some(shortened(&request.submit_line)),
            cpus_per_task: request.cpus_per_task.unwrap_or(1),
            holds_cpus: !request.overlap,
            holds_memory: !request.overlap && matches!(request.memory, Some(Memory::PerNode(_) | Memory::PerCpu(_))),
            caps_memory: request.memory.is_some(),
            holds_gpus: !request.overlap && request.gpus.is_some(),
            time_limit: request.time_limit,
            outlives_nodes: request.outlives_nodes,
            ..Step::plain(id, key, self.now, parts)
        }))
    }

    /// `what` follows "too old to".
    pub fn check_capability(&self, id: JobId, needed: Capability, what: &str) -> Result<(), Refusal> {
        let is_too_old = |name: &&str| {
            let node = self.nodes.find(name).map(|index| &self.nodes.all[index]);
            node.is_some_and(|node| node.record.missing_capabilities().contains(&needed))
        };
        match self.jobs.get(&id).and_then(|job| job.nodes().find(is_too_old)) {
            Some(name) => Err(Refusal::Invalid(format!(
                "the agent on {name} is too old to {what}; upgrade Muster there"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn limit_step(&mut self, id: JobId, step: StepId, limit: TimeLimit) -> Result<(), Refusal> {
        if step == StepId::Batch {
            return Err(Refusal::Invalid(
                "a script has its job's time limit; change that".into(),
            ));
        }
        self.check_capability(id, muster_model::Capability::StepServices, "change a step's time limit")?;
        self.change_clock(id, Event::StepLimited { step, limit });
        Ok(())
    }

    pub(crate) fn start_script(&mut self, id: JobId) {
        if let Some(step) = self.script_step(&self.jobs[&id]) {
            self.launch(id, step);
        }
    }

    pub(crate) fn script_step(&self, job: &Job) -> Option<Step> {
        let NodeAllocation {
            node,
            cpus,
            gpus,
            memory_mb,
            ..
        } = job.allocations().first().filter(|_| job.script.is_some())?.clone();
        let part = StepNode {
            node,
            ranks: vec![0],
            cpus,
            gpus,
            memory_mb,
            report: None,
        };
        Some(Step::plain(StepId::Batch, job.key, self.now, vec![part]))
    }

    fn launch(&mut self, id: JobId, step: Step) {
        let step_id = step.id;
        let parts = 0..step.parts.len();
        self.record(id, Event::StepStarted(step));
        self.effects.push(Effect::Launch {
            parts,
            job: self.jobs[&id].clone(),
            step: step_id,
        });
    }

    pub(crate) fn stop_step(&mut self, id: JobId, step: StepId, why: StopReason, mode: StopMode) {
        if self
            .jobs
            .get(&id)
            .and_then(|job| job.step(step))
            .is_some_and(|step| step.stop.is_none())
        {
            self.record(id, Event::StepStopping { step, why: why.clone() });
        }
        self.control(id, step, Control::Stop { why, mode });
    }

    pub(crate) fn control(&mut self, id: JobId, step: StepId, control: Control) {
        let Some(job) = self.jobs.get(&id) else { return };
        let to = |part: &StepNode| Effect::Control {
            node: part.node.to_string(),
            step: job.step_key(step),
            control: control.clone(),
        };
        self.effects
            .extend(job.step(step).into_iter().flat_map(Step::live_parts).map(to));
    }

    /// Whether a node is meant to be running its part of this step.
    pub fn expects(&self, node: &str, key: StepKey) -> bool {
        let step = self
            .jobs
            .get(&key.job)
            .filter(|job| job.attempt == key.attempt)
            .and_then(|job| job.step(key.step));
        step.and_then(|step| step.part(node))
            .is_some_and(|part| part.report.is_none())
    }

    /// A node says that its part of a step has ended. It may say so more than once, or too late.
    pub fn step_reported(&mut self, node: &str, key: StepKey, mut report: StepReport) {
        self.effects.push(Effect::Forget {
            node: node.to_owned(),
            step: key,
        });
        let Some(index) = self.nodes.find(node) else { return };
        let was_stray = self.nodes.all[index].strays.remove(&key);
        if was_stray {
            self.nodes.refresh(index);
            self.scheduler.request_pass();
        }
        report.infer_fault();
        // A node speaks only of itself.
        if let Some(fault) = report
            .fault
            .as_deref()
            .filter(|fault| fault.kind != FaultKind::Unkillable)
        {
            report.stop = StepReport::faulted(node, fault.clone()).stop;
        }
        if was_stray || self.expects(node, key) {
            let owner = self.jobs.get(&key.job).map(|job| job.owner.clone()).unwrap_or_default();
            self.weigh_report(index, &owner, &report);
        }
        self.take_report(node, key, report);
    }

    pub(crate) fn take_report(&mut self, node: &str, key: StepKey, report: StepReport) {
        if !self.expects(node, key) {
            return;
        }
        let id = key.job;
        let is_script = key.step == StepId::Batch;
        let stop = report.stop.clone();
        let exit = report.exit;
        let is_nodes_fault = report
            .fault
            .as_ref()
            .is_some_and(|fault| fault.kind != FaultKind::Unkillable);
        let step = self.record(
            id,
            Event::StepReported {
                step: key.step,
                node: node.to_owned(),
                report: Box::new(report),
            },
        );
        let job = &self.jobs[&id];
        let fate = match stop {
            // Any other reason for a step's end may be only its client's word.
            stop if is_script || is_nodes_fault => Some(stop.map_or(Outcome::Finished, Outcome::Stopped)),
            // A node's clock can reach the job's limit a moment before the server's does.
            Some(StopReason::TimeLimit) if job.cutoff() <= self.now.plus_seconds(1) => {
                Some(Outcome::Stopped(StopReason::TimeLimit))
            }
            _ => None,
        };
        let at = step.and_then(|step| step.ended).unwrap_or(self.now);
        match fate {
            // The report was held up past the time limit, but the script had ended before it.
            Some(outcome @ Outcome::Finished) if job.stopped() == Some(&StopReason::TimeLimit) => {
                self.record(id, Event::Ending { outcome, exit });
            }
            Some(outcome @ Outcome::Finished) => self.end(id, outcome, exit, at),
            Some(Outcome::Stopped(why)) => {
                let exit = Exit::SUCCESS.after(Some(&why));
                self.end(id, Outcome::Stopped(why), exit, at);
            }
            None => {}
        }
        self.finish_if_quiet(id, at);
    }
}

fn step_id(job: &Job, key: IdempotencyKey, request: &StepRequest, earlier: u32) -> StepId {
    if !request.is_internal {
        return StepId::Numbered(job.next_step + earlier);
    }
    // Nothing counts these, and a node starts no id twice. The key is random.
    let mut id = StepId::FIRST_INTERNAL + (key.0 >> 34) as u32 + (earlier << 20);
    while job.step(StepId::Numbered(id)).is_some() {
        id += 1;
    }
    StepId::Numbered(id)
}

/// A job carries all of its live steps wherever it is listed.
fn shortened(text: &str) -> String {
    text.chars().take(1024).collect()
}

/// Numbers the ranks of several steps on from each other, and tells each about all.
fn join_worlds(steps: &mut [(StepKey, Step)]) {
    if steps.len() < 2 {
        return;
    }
    let mut offset = 0;
    for (_, step) in steps.iter_mut() {
        for rank in step.parts.iter_mut().flat_map(|part| &mut part.ranks) {
            *rank += offset;
        }
        offset += step.tasks();
    }
    let world: Vec<_> = steps.iter().flat_map(|(_, step)| step.world()).collect();
    for (_, step) in steps.iter_mut() {
        step.world = Some(world.clone());
    }
}
