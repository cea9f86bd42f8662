//! Checks the node when the agent starts, now and then, and after a step fails, and tells the server how it is.
//!
//! The server drains a node that fails a check, and gives it work again when it passes.

mod blame;
mod examination;
mod gpu_use;
pub(super) mod probes;
mod site_program;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_host::machine::gpu_health;
use muster_host::machine::gpus::{self, Source};
use muster_model::{HealthReport, JobId};
use muster_proto::health::CheckSettings;
use muster_proto::hosts::FromAgent;
use tokio::sync::{Mutex, Notify, oneshot, watch};

pub(super) use self::blame::LaunchNeeds;
use super::{Agent, AgentState};

const PAUSE_WHILE_SICK: Duration = Duration::from_secs(2);
/// How many of the users whom this node has known are kept, to notice when it knows none of them any more.
const KEPT_USERS: usize = 4;

/// What the tasks that check the node share.
#[derive(Default)]
pub(super) struct Monitor {
    /// None until a server has welcomed this host as a node.
    settings: watch::Sender<Option<Arc<CheckSettings>>>,
    wake: Notify,
    /// Held during an examination. Each check's own lock is held until it returns, which may be never.
    turn: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

#[derive(Default)]
pub(super) struct Health {
    last: Option<Findings>,
    /// A launch that failed through the node's fault. What it needed is checked too, until all is well.
    failed_launch: Option<Arc<LaunchNeeds>>,
    /// It is kept only until a server has been told.
    gpu_error: Option<(String, Vec<u32>)>,
    gpu_use: gpu_use::GpuUse,
    known_users: VecDeque<u32>,
    deaths: VecDeque<(JobId, Instant)>,
    pub is_shutting_down: bool,
}

#[derive(Clone)]
struct Findings {
    report: HealthReport,
    unknown_users: Vec<u32>,
    at: Instant,
}

impl Health {
    pub(super) fn note_user(&mut self, uid: u32) {
        if uid != 0 && !self.known_users.contains(&uid) {
            self.known_users.push_front(uid);
            self.known_users.truncate(KEPT_USERS);
        }
    }

    fn is_sick(&self) -> bool {
        let is_bad = |last: &Findings| last.report.failure.is_some() || !last.unknown_users.is_empty();
        self.last.as_ref().is_some_and(is_bad)
    }
}

impl AgentState {
    fn report_health(&mut self) {
        if self.health.is_shutting_down {
            return self.notify(FromAgent::ShuttingDown);
        }
        let Some(Findings {
            mut report,
            unknown_users,
            ..
        }) = self.health.last.clone()
        else {
            return;
        };
        report.idle_gpus = self.health.gpu_use.idle_seconds();
        let is_connected = self.is_connected();
        if let Some((error, gpus)) = self.health.gpu_error.take_if(|_| is_connected) {
            report.gpu_error = Some(error);
            report.failed_gpus.extend(gpus);
        }
        self.notify(FromAgent::Checked {
            report: report.into(),
            unknown_users,
        });
    }
}

impl Agent {
    /// A server has welcomed this host as a node, and awaits a report.
    pub(super) fn begin_checks(&self, settings: CheckSettings) {
        self.state().report_health();
        if self.monitor.settings.send_replace(Some(settings.into())).is_some() {
            self.check_soon();
        }
    }

    /// An administrator has resumed the node, or changed what it should have.
    pub(super) fn change_checks(&self, settings: CheckSettings) {
        let health = &mut self.state().health;
        health.failed_launch = None;
        health.known_users.clear();
        self.monitor.settings.send_replace(Some(settings.into()));
        self.check_soon();
    }

    pub(super) fn check_soon(&self) {
        self.monitor.wake.notify_one();
    }

    /// Runs for as long as the agent does. `ready` is sent once the node has first been reported on.
    pub(super) async fn monitor_health(self: Arc<Self>, mut ready: Option<oneshot::Sender<()>>) {
        let _ = self.monitor.settings.subscribe().wait_for(Option::is_some).await;
        self.watch_gpus();
        self.start_site_program().await;

        loop {
            self.watch_gpu_use();
            self.check_and_report().await;
            if let Some(ready) = ready.take() {
                let _ = ready.send(());
            }
            let usual = self.check_settings().map_or(0, |settings| settings.check_seconds);
            let usual = Duration::from_secs(usual.into());
            let pause = if self.state().health.is_sick() {
                PAUSE_WHILE_SICK.min(usual)
            } else {
                usual
            };
            let _ = tokio::time::timeout(pause, self.monitor.wake.notified()).await;
        }
    }

    fn check_settings(&self) -> Option<Arc<CheckSettings>> {
        self.monitor.settings.borrow().clone()
    }

    /// Returns the check that the node fails.
    async fn check_and_report(self: &Arc<Self>) -> Option<String> {
        let settings = self.check_settings()?;
        let mut locks = self.monitor.turn.lock().await;
        let needs = self.state().health.failed_launch.clone();
        let findings = self.examine(&settings, needs.clone(), &mut locks).await;
        let failure = findings.report.failure.clone();
        let mut state = self.state();
        let before = state.health.last.replace(findings).and_then(|last| last.report.failure);
        match &failure {
            Some(reason) if failure != before => {
                tracing::error!("this node leaves service until it passes its checks: {reason}")
            }
            None if before.is_some() => tracing::info!("this node is well again"),
            _ => {}
        }
        // Another launch may have failed meanwhile, and has yet to be looked into.
        let was_checked =
            |latest: &mut Arc<LaunchNeeds>| needs.as_ref().is_some_and(|needs| Arc::ptr_eq(needs, latest));
        state
            .health
            .failed_launch
            .take_if(|latest| failure.is_none() && was_checked(latest));
        state.report_health();
        failure
    }

    fn watch_gpus(self: &Arc<Self>) {
        let gpus = self.own_gpus();
        if gpus.is_empty() {
            return;
        }
        let agent = self.clone();
        let tell = move |error: String, source: Option<Source>| {
            tracing::error!("{error}");
            if let Some(declared) = agent.check_settings().and_then(|settings| settings.gpus.clone()) {
                let all = gpus::as_numbered(&agent.machine().gpus, declared.count, &declared.files);
                let failed = all
                    .iter()
                    .zip(0..)
                    .filter(|(gpu, _)| Some(&gpu.source) == source.as_ref());
                let failed = failed.map(|(_, number)| number).collect();
                agent.state().health.gpu_error.get_or_insert((error, failed));
                agent.check_soon();
            }
        };
        std::thread::spawn(move || {
            if let Err(error) = gpu_health::watch_xids(&gpus, tell) {
                tracing::debug!("Xid errors are not watched: {error}");
            }
        });
    }
}
