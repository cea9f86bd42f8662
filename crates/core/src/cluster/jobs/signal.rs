//! Signals a job, or shows its user a message.

use muster_model::{Control, JobId, Reach, SignalTarget, StepId};

use crate::cluster::Cluster;

impl Cluster {
    pub(crate) fn signal(&mut self, id: JobId, signal: i32, target: SignalTarget) {
        for step in &self.jobs[&id].clone().steps {
            if let Some(reach) = reach(signal, target, step.id) {
                self.control(id, step.id, Control::Signal(signal, reach));
            }
        }
    }

    /// A step's client writes to the script's log anyway, so one step is enough.
    pub(crate) fn notify(&mut self, id: JobId, text: &str) {
        if let Some(step) = self.jobs[&id].steps.first() {
            self.control(id, step.id, Control::Tell(text.to_owned()));
        }
    }
}

fn reach(signal: i32, target: SignalTarget, step: StepId) -> Option<Reach> {
    match (target, step) {
        (SignalTarget::Script, StepId::Batch) => Some(Reach::Tasks),
        (SignalTarget::Everything, StepId::Batch) => Some(Reach::Descendants),
        (SignalTarget::Steps | SignalTarget::Everything, StepId::Numbered(_)) => Some(Reach::of(signal)),
        (SignalTarget::Step(named), _) if named == step => Some(Reach::of(signal)),
        _ => None,
    }
}
