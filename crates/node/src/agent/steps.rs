//! Follows each step from launch to end, finds its supervisor again after a restart, and keeps its report until the
//! server has stored it.

use std::fs::{self, File};
use std::io;
use std::os::unix::net;
use std::sync::Arc;
use std::time::Duration;

use muster_host::sockets;
use muster_model::{Control, Enforced, Exit, FaultKind, StepKey, StepReport, StopMode, StopReason};
use muster_net::{Stream, framed, splice};
use muster_proto::client::SupervisorRequest;
use muster_proto::frame;
use muster_proto::hosts::FromAgent;
use muster_proto::launch::Launch;
use muster_proto::relay::{RelayedLaunch, SharedLaunch};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::Agent;
use super::health::LaunchNeeds;
use super::idle_supervisors::StepOwner;
use super::ledger::{Ledger, SupervisorExit};
use crate::spec::{Greeting, StepFiles};

/// A client can get here before the server's order does.
const VISITOR_PATIENCE: Duration = Duration::from_secs(2);

const TIME_TO_BE_KILLED: Duration = Duration::from_secs(2);
const TIME_TO_DIE: Duration = Duration::from_secs(10);

pub(super) struct Supervisor {
    controls: mpsc::UnboundedSender<Control>,
    has_started: bool,
}

fn connect(files: &StepFiles) -> io::Result<UnixStream> {
    unblocked(sockets::connect(&files.socket())?)
}

pub(super) fn unblocked(socket: net::UnixStream) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

impl Agent {
    pub(super) fn files(&self, step: StepKey) -> StepFiles {
        StepFiles::new(&self.steps_dir(), step)
    }

    pub(super) async fn fetch(self: Arc<Self>, order: RelayedLaunch) -> io::Result<Launch> {
        let common = self.relay.fetch(&self.settings.network, &order).await?;
        frame::read::<SharedLaunch>(&mut common.as_slice())?.for_part(order.place, order.site)
    }

    pub(super) fn launch(
        self: &Arc<Self>,
        step: StepKey,
        launch: impl Future<Output = io::Result<Launch>> + Send + 'static,
    ) {
        tracing::debug!(
            "told to start step {} of job {}, attempt {}",
            step.step,
            step.job,
            step.attempt
        );
        let (controls, unsent) = mpsc::unbounded_channel();
        if !self.state().ledger.open(
            step,
            Supervisor {
                controls,
                has_started: false,
            },
        ) {
            return;
        }
        let agent = self.clone();
        tokio::spawn(async move {
            let launch = launch
                .await
                .inspect_err(|error| tracing::warn!("asking the server for {step}, since its parent failed: {error}"));
            let Ok(launch) = launch else {
                return agent.settle(step, SupervisorExit::NeverStarted);
            };
            agent.keep_record(&launch);
            let needs = LaunchNeeds::of(&launch);
            let mut report = agent.run_step(launch, unsent).await;
            agent.diagnose(step, Some(needs), &mut report).await;
            agent.settle(step, SupervisorExit::Ended(report));
        });
    }

    async fn run_step(
        self: &Arc<Self>,
        launch: Launch,
        mut controls: mpsc::UnboundedReceiver<Control>,
    ) -> Box<StepReport> {
        let step = launch.key();
        let tenant = StepOwner::of(&launch);
        let mut supervisor = match self.start_supervisor(launch, &mut controls).await {
            Ok(supervisor) => supervisor,
            Err(report) => return report,
        };
        let Some(report) = self.tend(step, &mut supervisor, controls).await else {
            return self.tidy_after(step).into_report(&self.settings.name);
        };
        // When an allocation ends, a task can be killed a moment before its agent, and that is no fault of the job's.
        let kills = [libc::SIGTERM, libc::SIGKILL].map(|signal| Exit::Signal(signal as u8).status());
        if self.settings.grant.is_some() && kills.contains(&report.exit.status()) && report.stop.is_none() {
            tokio::time::sleep(TIME_TO_BE_KILLED).await;
        }
        if report.fault.is_none() {
            self.keep_idle_supervisor(tenant, &report, supervisor);
        }
        report
    }

    /// Passes controls on until the supervisor reports, or has gone.
    async fn tend(
        &self,
        step: StepKey,
        supervisor: &mut UnixStream,
        mut unsent: mpsc::UnboundedReceiver<Control>,
    ) -> Option<Box<StepReport>> {
        if let Some(supervisor) = self.state().ledger.supervisor(step) {
            supervisor.has_started = true;
        }
        self.step_settled.notify_waiters();
        let (mut reports, mut controls) = supervisor.split();
        let pass_on = async {
            while let Some(control) = unsent.recv().await {
                let _ = framed::send(&mut controls, &control).await;
            }
            std::future::pending().await
        };
        tokio::select! { report = framed::receive(&mut reports) => report.ok(), never = pass_on => never,
        }
    }

    /// Kills whatever a supervisor that has gone has left running.
    fn tidy_after(&self, step: StepKey) -> SupervisorExit {
        self.cgroups.of_step(step, &Enforced::ALL).destroy();
        match File::open(self.files(step).report()) {
            Ok(mut file) => frame::read(&mut file).map_or(SupervisorExit::Died, SupervisorExit::Ended),
            Err(_) => SupervisorExit::NeverStarted,
        }
    }

    fn settle(self: &Arc<Self>, step: StepKey, supervisor_exit: SupervisorExit) {
        let mut state = self.state();
        if let Some(report) = state.ledger.settle(step, supervisor_exit) {
            tracing::debug!("step {} of job {} has ended: {:?}", step.step, step.job, report.exit);
            // The server drains the node for such a report, until it next hears that the node is well.
            if report
                .fault
                .as_ref()
                .is_some_and(|fault| fault.kind == FaultKind::FailedCheck)
            {
                self.check_soon();
            }
            state.notify(FromAgent::Ended(step, report));
        } else {
            self.files(step).remove();
            state.records.forget_step(step);
            state.join_again();
        }
        self.step_settled.notify_waiters();
    }

    pub(super) fn adopt_steps(self: &Arc<Self>) -> io::Result<()> {
        for entry in fs::read_dir(self.steps_dir())? {
            let name = entry?.file_name();
            let name = name.to_string_lossy();
            let Some(step) = name.strip_suffix(".socket").and_then(StepKey::parse) else {
                self.adopt_scratch(&name);
                self.adopt_hook(&name);
                // Its step was in its prolog, and will be launched again.
                let launched = name
                    .strip_suffix(".launch")
                    .and_then(StepKey::parse)
                    .map(|step| self.files(step));
                for files in launched.iter().filter(|files| !files.socket().exists()) {
                    files.remove();
                }
                continue;
            };
            let Ok(mut supervisor) = connect(&self.files(step)) else {
                self.settle(step, self.tidy_after(step));
                continue;
            };
            let agent = self.clone();
            let (controls, unsent) = mpsc::unbounded_channel();
            self.state().ledger.open(
                step,
                Supervisor {
                    controls,
                    has_started: true,
                },
            );
            tokio::spawn(async move {
                let _ = framed::send(&mut supervisor, &Greeting::Adopt).await;
                let report = agent.tend(step, &mut supervisor, unsent).await;
                let mut supervisor_exit = report.map_or_else(|| agent.tidy_after(step), SupervisorExit::Ended);
                if let SupervisorExit::Died = supervisor_exit {
                    let mut report = supervisor_exit.into_report(&agent.settings.name);
                    agent.diagnose(step, None, &mut report).await;
                    supervisor_exit = SupervisorExit::Ended(report);
                }
                agent.settle(step, supervisor_exit);
            });
        }
        Ok(())
    }

    pub(super) fn control(&self, step: StepKey, control: Control) {
        if let Some(supervisor) = self.state().ledger.supervisor(step) {
            let _ = supervisor.controls.send(control);
        }
    }

    /// Returns when they have ended, or have had their time in which to.
    pub(super) async fn stop_every_step(&self) {
        let running = self.state().ledger.inventory().running;
        let stop = Control::Stop {
            why: StopReason::NodeFailure {
                node: self.settings.name.clone(),
            },
            mode: StopMode::Immediate,
        };
        for step in running {
            self.control(step, stop.clone());
        }
        self.until(TIME_TO_DIE, |ledger| ledger.inventory().running.is_empty())
            .await
            .ok();
    }

    async fn until(&self, patience: Duration, holds: impl Fn(&mut Ledger<Supervisor>) -> bool) -> io::Result<()> {
        let settled = async {
            loop {
                let changed = self.step_settled.notified();
                if holds(&mut self.state().ledger) {
                    return;
                }
                changed.await;
            }
        };
        Ok(tokio::time::timeout(patience, settled).await?)
    }

    pub(super) fn forget(self: &Arc<Self>, step: StepKey) {
        if self.state().ledger.forget(step) {
            self.state().records.forget_step(step);
            let files = self.files(step);
            self.do_soon(move || files.remove());
        }
    }

    /// Connects a client to a supervisor, which checks its ticket.
    pub(super) async fn admit(&self, visit: SupervisorRequest, stream: Stream) -> io::Result<()> {
        let is_settled = |ledger: &mut Ledger<Supervisor>| {
            ledger.has_ended(visit.step)
                || ledger
                    .supervisor(visit.step)
                    .is_some_and(|supervisor| supervisor.has_started)
        };
        self.until(VISITOR_PATIENCE, is_settled).await?;
        // Its supervisor may be a spare by now, which answers no one.
        if self.state().ledger.has_ended(visit.step) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let mut supervisor = connect(&self.files(visit.step))?;
        framed::send(&mut supervisor, &Greeting::Visit(visit)).await?;
        splice(stream, supervisor).await;
        Ok(())
    }
}
