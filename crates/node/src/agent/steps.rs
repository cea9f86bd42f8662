//! Starts supervisors, finds them again after a restart, and keeps their reports until the server has stored them.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_model::*;
use muster_wire::client::Visit;
use muster_wire::hosts::{Launch, Notice};
use muster_wire::{PROTOCOL, Stream, files, frame, splice};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::{Agent, State};
use crate::briefing::{Briefing, Greeting, StepFiles, bytes};
use crate::machine::gpus;

/// A client can get here before the server's order does.
const VISITOR_PATIENCE: Duration = Duration::from_secs(2);

pub(super) enum Slot {
    Live { controls: mpsc::UnboundedSender<Control>, has_supervisor: bool },
    Ended(Box<Report>),
}

impl State {
    pub(super) fn inventory(&self) -> Inventory {
        let mut inventory = Inventory { hosted: self.guests.keys().copied().collect(), ..Inventory::default() };
        for (&step, slot) in &self.steps {
            match slot {
                Slot::Live { .. } => inventory.running.push(step),
                Slot::Ended(report) => inventory.ended.push((step, Report::clone(report))),
            }
        }
        inventory
    }
}

fn connect(files: &StepFiles) -> io::Result<UnixStream> {
    let socket = files::connect(&files.socket())?;
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

impl Agent {
    fn files(&self, step: StepKey) -> StepFiles {
        StepFiles::new(&self.steps_dir(), step)
    }

    /// An order that comes twice starts one step.
    pub(super) fn launch(self: &Arc<Self>, launch: Launch) {
        let (step, (controls, unsent)) = (launch.key(), mpsc::unbounded_channel());
        match self.state().steps.entry(step) {
            std::collections::hash_map::Entry::Occupied(_) => return,
            vacant => vacant.insert_entry(Slot::Live { controls, has_supervisor: false }),
        };
        let agent = self.clone();
        tokio::spawn(async move {
            let report = match agent.start_supervisor(launch).await {
                Ok(supervisor) => agent.tend(step, supervisor, unsent).await.unwrap_or_else(|| agent.lost()),
                Err(report) => *report,
            };
            agent.ended(step, report);
        });
    }

    async fn start_supervisor(&self, launch: Launch) -> Result<UnixStream, Box<Report>> {
        let (step, site) = (launch.key(), &launch.site);
        let failed = |stop, failure: String| {
            tracing::warn!("cannot start {step}: {failure}");
            Box::new(Report { exit: Exit::Code(1), stop, failure: Some(failure), ..Report::default() })
        };
        let account = self.account(&launch.job.owner).await.map_err(|error| failed(None, format!("{error:#}")))?;
        let [scratch, host_file] =
            self.host(&launch, &account).await.map_err(|error| failed(None, format!("{error:#}")))?;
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
        self.brief(briefing).await.map_err(|error| failed(self.lost().stop, format!("{error:#}")))
    }

    /// The agent listens and connects before the supervisor exists, so that the first connection is its own.
    async fn brief(&self, briefing: Briefing) -> Result<UnixStream> {
        let path = briefing.files.socket();
        let listener = files::bind(&path).with_context(|| format!("cannot make {}", path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let mut supervisor = connect(&briefing.files)?;
        self.state().zygote.fork_supervisor(&listener).context("cannot reach the zygote")?;
        drop(listener);
        frame::send(&mut supervisor, &Greeting::Start(Box::new(briefing)))
            .await
            .context("the supervisor did not start")?;
        Ok(supervisor)
    }

    /// Passes controls on until the supervisor ends. None if it never started its tasks.
    async fn tend(
        &self,
        step: StepKey,
        mut supervisor: UnixStream,
        mut unsent: mpsc::UnboundedReceiver<Control>,
    ) -> Option<Report> {
        if let Some(Slot::Live { has_supervisor, .. }) = self.state().steps.get_mut(&step) {
            *has_supervisor = true;
        }
        self.step_settled.notify_waiters();
        let (mut reports, mut controls) = supervisor.split();
        let pass_on = async {
            while let Some(control) = unsent.recv().await {
                let _ = frame::send(&mut controls, &control).await;
            }
            std::future::pending().await
        };
        let report = tokio::select! { report = frame::receive(&mut reports) => report.ok(), never = pass_on => never, };
        report.or_else(|| self.tidy_after(step))
    }

    /// Kills whatever a supervisor that has gone has left running, and returns its report.
    fn tidy_after(&self, step: StepKey) -> Option<Report> {
        self.cgroups.of_step(step, &Enforced::ALL).destroy();

        let mut file = File::open(self.files(step).report()).ok()?;
        Some(frame::read(&mut file).unwrap_or_else(|_| self.lost()))
    }

    fn lost(&self) -> Report {
        let failure = Some("its supervisor died".into());
        Report { failure, ..Report::stopped(Stop::NodeFailure { node: self.settings.name.clone() }) }
    }

    fn ended(&self, step: StepKey, report: Report) {
        let (mut state, report) = (self.state(), Box::new(report));
        state.steps.insert(step, Slot::Ended(report.clone()));
        state.notify(Notice::Ended(step, report));
        self.step_settled.notify_waiters();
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
                self.settle_adopted(step, self.tidy_after(step));
                continue;
            };
            let (agent, (controls, unsent)) = (self.clone(), mpsc::unbounded_channel());
            self.state().steps.insert(step, Slot::Live { controls, has_supervisor: true });
            tokio::spawn(async move {
                let _ = frame::send(&mut supervisor, &Greeting::Adopt).await;
                agent.settle_adopted(step, agent.tend(step, supervisor, unsent).await);
            });
        }
        Ok(())
    }

    fn settle_adopted(&self, step: StepKey, report: Option<Report>) {
        if let Some(report) = report {
            return self.ended(step, report);
        }
        // It never started. Joining again without it has the server send it once more.
        self.files(step).remove();
        let mut state = self.state();
        state.steps.remove(&step);
        state.notices = None;
    }

    pub(super) fn control(&self, step: StepKey, control: Control) {
        if let Some(Slot::Live { controls, .. }) = self.state().steps.get(&step) {
            let _ = controls.send(control);
        }
    }

    pub(super) fn forget(&self, step: StepKey) {
        let mut state = self.state();
        if matches!(state.steps.get(&step), Some(Slot::Ended(_))) {
            state.steps.remove(&step);
            self.files(step).remove();
        }
    }

    /// Connects a client to a supervisor, which checks its ticket.
    pub(super) async fn admit(&self, visit: Visit, stream: Stream) -> io::Result<()> {
        let settled = async {
            loop {
                let changed = self.step_settled.notified();
                if matches!(
                    self.state().steps.get(&visit.step),
                    Some(Slot::Live { has_supervisor: true, .. } | Slot::Ended(_))
                ) {
                    return;
                }
                changed.await;
            }
        };
        tokio::time::timeout(VISITOR_PATIENCE, settled).await?;
        let mut supervisor = connect(&self.files(visit.step))?;
        frame::send(&mut supervisor, &Greeting::Visit(visit)).await?;
        splice(stream, supervisor).await;
        Ok(())
    }
}
