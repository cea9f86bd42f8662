//! What becomes of jobs that lose a node.

use muster_model::{Event, Fault, FaultKind, HoldCause, Job, JobId, StepId, StepReport, StopMode, StopReason};

use crate::cluster::Cluster;
use crate::nodes::node::NodeIndex;

impl Cluster {
    /// Ends or requeues a node's jobs without waiting to hear from it.
    pub(crate) fn fail_jobs_on(&mut self, index: NodeIndex) {
        for id in self.nodes.all[index].jobs.clone() {
            self.fail_job_on(id, index);
        }
    }

    pub(crate) fn fail_job_on(&mut self, id: JobId, index: NodeIndex) {
        let attempt = self.jobs[&id].attempt;
        self.take_node_from(id, index, None);
        let node = self.nodes.all[index].name().to_owned();
        self.write_off_parts(id, index, &StopReason::NodeFailure { node });
        let node = &self.nodes.all[index];
        if node.record.down.is_some() || !node.record.power.is_on() {
            let name = node.name().to_owned();
            self.epilog_ended(&name, id, attempt, None);
        }
    }

    /// Stops a running job, or lets it go on without the node. With an `excuse`, the job cannot be what brought the
    /// node down, and so keeps all its tries.
    pub(crate) fn take_node_from(&mut self, id: JobId, index: NodeIndex, excuse: Option<&str>) {
        let job = self.jobs[&id].clone();
        let record = &self.nodes.all[index].record;
        let name = record.name.clone();
        if !job.is_running() {
            return;
        }
        if can_go_on_without(&job, &name) {
            self.drop_node(id, index, &StopReason::NodeFailure { node: name.clone() });
            return self.notify(
                id,
                &format!("{name} has failed, and the job goes on without it, as --no-kill asks"),
            );
        }
        let unready = job
            .is_configuring()
            .then(|| record.down.as_ref().map_or("It has gone", |down| &down.reason));
        if let Some(reason) = excuse.or(unready) {
            let fault = Fault {
                kind: FaultKind::FailedCheck,
                reason: reason.into(),
                is_before_start: job.is_configuring(),
            };
            self.record(
                id,
                Event::FaultMet {
                    node: name.clone(),
                    fault,
                },
            );
        }
        // It may have come to its end since the backup, so it is not to run again unasked.
        if self.is_ahead_of_record(&name) && job.hold.is_none() {
            self.record(id, Event::HeldFor(HoldCause::Restore));
        }
        if let Some(since) = self.nodes.all[index]
            .silent_since
            .filter(|&since| Some(since) > job.started())
        {
            self.record(id, Event::Stalled(since));
        }
        self.stop(id, StopReason::NodeFailure { node: name });
    }

    /// The job keeps its other nodes. The steps that used this one end, unless they have asked to go on.
    pub(crate) fn drop_node(&mut self, id: JobId, index: NodeIndex, why: &StopReason) {
        let job = self.jobs[&id].clone();
        let name = self.nodes.all[index].name().to_owned();
        let is_failure = matches!(why, StopReason::NodeFailure { .. });
        for step in job.steps.iter().filter(|step| !(step.outlives_nodes && is_failure)) {
            if self.expects(&name, job.step_key(step.id)) {
                self.stop_step(id, step.id, why.clone(), StopMode::Immediate);
            }
        }
        self.write_off_parts(id, index, why);
        self.record(id, Event::NodeLost(name.clone()));
        self.charge(&job);
        self.vacate(&name, id, job.attempt);
    }

    /// The node may still be running them, so they are strays there.
    fn write_off_parts(&mut self, id: JobId, index: NodeIndex, why: &StopReason) {
        let name = self.nodes.all[index].name().to_owned();
        let job = self.jobs[&id].clone();
        for key in job.steps.iter().map(|step| job.step_key(step.id)) {
            if self.expects(&name, key) {
                self.nodes.all[index].strays.insert(key);
                self.nodes.refresh(index);
                self.take_report(&name, key, StepReport::stopped(why.clone()));
            }
        }
    }
}

fn can_go_on_without(job: &Job, node: &str) -> bool {
    let has_script = job
        .step(StepId::Batch)
        .is_some_and(|script| script.part(node).is_some());
    job.request.outlives_nodes && !job.is_configuring() && job.allocations().len() > 1 && !has_script
}
