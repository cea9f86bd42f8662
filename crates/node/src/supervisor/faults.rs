//! What a supervisor does when it is the node that fails the step.

use std::time::{Duration, Instant, SystemTime};

use muster_model::{Exit, Fault, FaultKind, StepReport};
use nix::unistd::{Pid, getpid};

use super::clients::Clients;
use super::clock::Alarm;
use super::family::ProcessTable;
use super::{Stage, Supervisor};

/// How long a process has to die of SIGKILL.
const TIME_TO_DIE: Duration = Duration::from_secs(60);

impl Supervisor<'_> {
    /// The agent will find out whether other jobs would fare the same.
    pub(super) fn cannot_start(&mut self, reason: String) {
        if self.stage != Stage::Running {
            return;
        }
        let fault = Fault {
            kind: FaultKind::Unsuitable,
            reason,
            is_before_start: true,
        };
        let StepReport {
            stop, failure, fault, ..
        } = StepReport::faulted(&self.spec.launch.part.node, fault);
        self.report.stop = stop;
        self.report.failure = failure;
        self.report.fault = fault;
        // The client is to hear of it from the server. Otherwise its script could fail before the job was requeued.
        self.clients = Clients::default();
        self.kill();
    }

    /// Call with the processes that have just been sent SIGKILL.
    pub(super) fn await_deaths(&mut self, killed: Vec<Pid>) {
        if self.killed.is_empty() && !killed.is_empty() {
            self.killed = killed;
            self.clock.ring_at(Alarm::Unkillable, Instant::now() + TIME_TO_DIE);
        }
    }

    /// Ends the step without the processes that are stuck in the kernel, if there are any.
    pub(super) fn give_up_on_survivors(&mut self) {
        let killed = std::mem::take(&mut self.killed);
        let alive = ProcessTable::take().descendants(getpid(), &self.helpers);
        let Some(stuck) = alive
            .iter()
            .find(|pid| killed.contains(pid))
            .filter(|_| self.stage == Stage::Killing)
        else {
            return self.await_deaths(alive);
        };
        let name = std::fs::read_to_string(format!("/proc/{stuck}/comm")).unwrap_or_default();
        let reason = format!(
            "Process {stuck} ({}) of job {} cannot be killed; look for a hung file system or device, or reboot",
            muster_slurm::printable(name.trim_end()),
            self.spec.launch.job.id
        );
        self.tell(reason.clone());
        self.report.fault = Some(
            Fault {
                kind: FaultKind::Unkillable,
                reason,
                is_before_start: false,
            }
            .into(),
        );
        if !self.tasks.is_empty() {
            self.report.exit = self.report.exit.max(Exit::Signal(libc::SIGKILL as u8));
        }
        self.report.ended = Some(SystemTime::now().into());
        self.stage = Stage::Draining;
    }
}
