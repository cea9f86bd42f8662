//! What a supervisor does when it is the node that fails the step.

use std::time::{Duration, Instant, SystemTime};

use muster_model::{Exit, Fault, FaultKind, StepReport, StopMode, StopReason};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid};

use super::clients::Clients;
use super::clock::Alarm;
use super::family::ProcessTable;
use super::link::Poll;
use super::{Stage, Supervisor};

/// How long a process has to die of SIGKILL.
const TIME_TO_DIE: Duration = Duration::from_secs(60);

const SHUTDOWN_LAG: Duration = Duration::from_millis(200);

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

    /// A shutdown sends every process SIGTERM. The step's end is then the node's doing, whatever its tasks make of it.
    pub(super) fn hear_signals(&mut self) -> nix::Result<()> {
        while let Some(signal) = self.signals.read_signal()? {
            if signal.ssi_signo == libc::SIGTERM as u32 && self.stage == Stage::Running {
                self.give_way_to_shutdown();
            }
        }
        Ok(())
    }

    /// A task has died of a SIGTERM that did not come from here. In a shutdown, this process's own is a moment behind.
    pub(super) fn await_shutdown(&mut self) {
        if std::mem::replace(&mut self.has_awaited_shutdown, true) {
            return;
        }
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let Ok(termination) = SignalFd::with_flags(&Signal::SIGTERM.into(), flags) else {
            return;
        };
        let mut poll = Poll::default();
        poll.read(&termination);
        let _ = poll.wait(Some(Instant::now() + SHUTDOWN_LAG));
        if matches!(termination.read_signal(), Ok(Some(_))) {
            self.give_way_to_shutdown();
        }
    }

    fn give_way_to_shutdown(&mut self) {
        let fault = Fault {
            kind: FaultKind::FailedCheck,
            reason: "Its jobs were told to end, as in a shutdown".into(),
            is_before_start: false,
        };
        self.report.fault = Some(fault.into());
        // As in `cannot_start`.
        self.clients = Clients::default();
        let node = self.spec.launch.part.node.to_string();
        self.stop(StopReason::NodeFailure { node }, StopMode::Graceful);
    }

    /// If so, no client is to learn from here that the step has ended.
    pub(super) fn has_lost_its_node(&self) -> bool {
        self.report
            .fault
            .as_ref()
            .is_some_and(|fault| fault.kind != FaultKind::Unkillable)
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
