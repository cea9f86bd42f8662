//! Starts supervisors, finds them again after a restart, and keeps their reports until the server has stored them.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_model::*;
use muster_wire::client::Visit;
use muster_wire::hosts::{Launch, Notice};
use muster_wire::relay::{Common, RelayedLaunch};
use muster_wire::{PROTOCOL, Stream, files, frame, splice};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::Agent;
use super::ledger::{Ledger, Remains};
use super::spares::Tenant;
use crate::briefing::{self, Briefing, Greeting, StepFiles, bytes};
use crate::machine::gpus;

/// A client can get here before the server's order does.
const VISITOR_PATIENCE: Duration = Duration::from_secs(2);

const TIME_TO_BE_KILLED: Duration = Duration::from_secs(2);
const TIME_TO_DIE: Duration = Duration::from_secs(10);
/// How often a node whose disk is full looks for room.
const BETWEEN_PROBES: Duration = Duration::from_secs(2);

pub(super) struct Supervisor {
    controls: mpsc::UnboundedSender<Control>,
    has_started: bool,
}

fn is_out_of_room(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(briefing::is_out_of_room)
}

fn connect(files: &StepFiles) -> io::Result<UnixStream> {
    unblocked(files::connect(&files.socket())?)
}

fn unblocked(socket: net::UnixStream) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

impl Agent {
    pub(super) fn files(&self, step: StepKey) -> StepFiles {
        StepFiles::new(&self.steps_dir(), step)
    }

    pub(super) async fn fetch(self: Arc<Self>, order: RelayedLaunch) -> io::Result<Launch> {
        let common = self.relay.fetch(&self.settings.network, &order).await?;
        frame::read::<Common>(&mut common.as_slice())?.for_part(order.place, order.site)
    }

    pub(super) fn launch(
        self: &Arc<Self>,
        step: StepKey,
        launch: impl Future<Output = io::Result<Launch>> + Send + 'static,
    ) {
        let (controls, unsent) = mpsc::unbounded_channel();
        if !self.state().ledger.open(step, Supervisor { controls, has_started: false }) {
            return;
        }
        let agent = self.clone();
        tokio::spawn(async move {
            let launch = launch
                .await
                .inspect_err(|error| tracing::warn!("asking the server for {step}, since its parent failed: {error}"));
            let Ok(launch) = launch else { return agent.settle(step, Remains::NeverStarted) };
            let tenant = Tenant::of(&launch);
            let remains = match agent.start_supervisor(launch).await {
                Ok(mut supervisor) => match agent.tend(step, &mut supervisor, unsent).await {
                    Some(report) => {
                        // When an allocation ends, a task can be killed a moment before its agent, and that is no fault of the job's.
                        let was_killed = [libc::SIGTERM, libc::SIGKILL]
                            .map(|signal| Exit::Signal(signal as u8).status())
                            .contains(&report.exit.status());
                        if agent.settings.grant.is_some() && was_killed && report.stop.is_none() {
                            tokio::time::sleep(TIME_TO_BE_KILLED).await;
                        }
                        agent.keep_spare(tenant, &report, supervisor);
                        Remains::Ended(report)
                    }
                    None => agent.tidy_after(step),
                },
                Err(report) => Remains::Ended(report),
            };
            // Trying again here would only fail again, so another node is to have the job.
            agent.settle(step, if let Remains::NeverStarted = remains { Remains::Died } else { remains });
        });
    }

    async fn start_supervisor(&self, launch: Launch) -> Result<UnixStream, Box<Report>> {
        let (step, site) = (launch.key(), &launch.site);
        let failed = |stop, failure: String| {
            tracing::warn!("cannot start {step}: {failure}");
            Box::new(Report { exit: Exit::Code(1), stop, failure: Some(failure), ..Report::default() })
        };
        let node_failed = |error: anyhow::Error| {
            let report = failed(Some(Stop::NodeFailure { node: self.settings.name.clone() }), format!("{error:#}"));
            Box::new(Report { is_out_of_room: is_out_of_room(&error), ..*report })
        };
        let account = self.account(&launch.job.owner).await.map_err(|error| failed(None, format!("{error:#}")))?;
        let [scratch, host_file] = self.host(&launch, &account).await.map_err(|error| {
            if is_out_of_room(&error) { node_failed(error) } else { failed(None, format!("{error:#}")) }
        })?;
        self.prolog(&launch)
            .await
            .map_err(|failure| failed(Some(Stop::Prolog { node: self.settings.name.clone() }), failure))?;
        let briefing = Briefing {
            protocol: PROTOCOL,
            account,
            cpus: launch
                .part
                .cpus
                .iter()
                .filter(|_| site.binds)
                .filter_map(|place| self.machine.cpus.get(place as usize).copied())
                .collect(),
            cgroups: self.cgroups.of_step(step, &site.enforce),
            gpus: gpus::as_numbered(&self.machine.gpus, site.gpus, &site.gpu_files),
            scratch,
            host_file: bytes(&host_file),
            files: self.files(step),
            commands: bytes(&self.commands_dir()),
            socket: bytes(&self.settings.socket),
            is_virtual: self.settings.is_virtual,
            launch,
        };
        self.brief(briefing).await.map_err(node_failed)
    }

    /// The agent listens and connects before the supervisor exists, so that the first connection is its own.
    fn fork_supervisor(&self, step: &StepFiles) -> Result<net::UnixStream> {
        let path = step.socket();
        let listener = files::bind(&path).with_context(|| format!("cannot make {}", path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let supervisor = files::connect(&path)?;
        self.state().zygote.fork_supervisor(&listener).context("cannot reach the zygote")?;
        Ok(supervisor)
    }

    async fn brief(&self, briefing: Briefing) -> Result<UnixStream> {
        let supervisor = self.reuse_supervisor(&briefing).map_or_else(|| self.fork_supervisor(&briefing.files), Ok)?;
        let mut supervisor = unblocked(supervisor)?;
        frame::send(&mut supervisor, &Greeting::Start(Box::new(briefing)))
            .await
            .context("the supervisor did not start")?;
        Ok(supervisor)
    }

    /// Passes controls on until the supervisor reports, or has gone.
    async fn tend(
        &self,
        step: StepKey,
        supervisor: &mut UnixStream,
        mut unsent: mpsc::UnboundedReceiver<Control>,
    ) -> Option<Box<Report>> {
        if let Some(supervisor) = self.state().ledger.supervisor(step) {
            supervisor.has_started = true;
        }
        self.step_settled.notify_waiters();
        let (mut reports, mut controls) = supervisor.split();
        let pass_on = async {
            while let Some(control) = unsent.recv().await {
                let _ = frame::send(&mut controls, &control).await;
            }
            std::future::pending().await
        };
        tokio::select! { report = frame::receive(&mut reports) => report.ok(), never = pass_on => never,
        }
    }

    /// Kills whatever a supervisor that has gone has left running.
    fn tidy_after(&self, step: StepKey) -> Remains {
        self.cgroups.of_step(step, &Enforced::ALL).destroy();
        match File::open(self.files(step).report()) {
            Ok(mut file) => frame::read(&mut file).map_or(Remains::Died, Remains::Ended),
            Err(_) => Remains::NeverStarted,
        }
    }

    fn settle(self: &Arc<Self>, step: StepKey, remains: Remains) {
        let mut state = self.state();
        if let Some(report) = state.ledger.settle(step, remains) {
            if report.is_out_of_room && !std::mem::replace(&mut state.awaits_room, true) {
                tokio::spawn(self.clone().await_room());
            }
            state.notify(Notice::Ended(step, report));
        } else {
            self.files(step).remove();
            state.join_again();
        }
        self.step_settled.notify_waiters();
    }

    /// The server has drained this node, and gives it work again when it next joins.
    async fn await_room(self: Arc<Self>) {
        let probe = self.steps_dir().join("probe");
        loop {
            tokio::time::sleep(BETWEEN_PROBES).await;
            let has_room = fs::write(&probe, vec![0; MAX_SCRIPT_BYTES]).is_ok();
            let _ = fs::remove_file(&probe);
            if has_room {
                let mut state = self.state();
                state.awaits_room = false;
                return state.join_again();
            }
        }
    }

    pub(super) fn adopt_steps(self: &Arc<Self>) -> io::Result<()> {
        for entry in fs::read_dir(self.steps_dir())? {
            let name = entry?.file_name();
            let name = name.to_string_lossy();
            let Some(step) = name.strip_suffix(".socket").and_then(StepKey::parse) else {
                self.adopt_lease(&name);
                continue;
            };
            let Ok(mut supervisor) = connect(&self.files(step)) else {
                self.settle(step, self.tidy_after(step));
                continue;
            };
            let (agent, (controls, unsent)) = (self.clone(), mpsc::unbounded_channel());
            self.state().ledger.open(step, Supervisor { controls, has_started: true });
            tokio::spawn(async move {
                let _ = frame::send(&mut supervisor, &Greeting::Adopt).await;
                let report = agent.tend(step, &mut supervisor, unsent).await;
                agent.settle(step, report.map_or_else(|| agent.tidy_after(step), Remains::Ended));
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
        let stop = Control::Stop { why: Stop::NodeFailure { node: self.settings.name.clone() }, gently: false };
        running.into_iter().for_each(|step| self.control(step, stop.clone()));
        self.until(TIME_TO_DIE, |ledger| ledger.inventory().running.is_empty()).await.ok();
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
            let files = self.files(step);
            self.do_soon(move || files.remove());
        }
    }

    /// Connects a client to a supervisor, which checks its ticket.
    pub(super) async fn admit(&self, visit: Visit, stream: Stream) -> io::Result<()> {
        let is_settled = |ledger: &mut Ledger<Supervisor>| {
            ledger.has_ended(visit.step) || ledger.supervisor(visit.step).is_some_and(|own| own.has_started)
        };
        self.until(VISITOR_PATIENCE, is_settled).await?;
        // Its supervisor may be a spare by now, which answers no one.
        if self.state().ledger.has_ended(visit.step) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let mut supervisor = connect(&self.files(visit.step))?;
        frame::send(&mut supervisor, &Greeting::Visit(visit)).await?;
        splice(stream, supervisor).await;
        Ok(())
    }
}
