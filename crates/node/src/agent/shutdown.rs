//! Reboots the host when the server says so, and gives up its jobs when it goes down.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use muster_host::program::{Cause, Program};
use muster_host::{site, systemd};
use muster_proto::hosts::FromAgent;
use tokio::task::spawn_blocking;

use super::Agent;

const TIME_TO_ASK_FOR_REBOOT: Duration = Duration::from_secs(600);
/// Less than the 90 s that systemd gives a service to stop.
const TIME_TO_GIVE_UP_JOBS: Duration = Duration::from_secs(75);
const LOOK_EVERY: Duration = Duration::from_millis(50);

impl Agent {
    /// The order comes again each time that the agent joins, until the host has booted.
    pub(super) fn reboot(self: &Arc<Self>, line: String) {
        if std::mem::replace(&mut self.state().is_running_reboot, true) {
            return;
        }
        tracing::info!("rebooting, with: {line}");
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &line])
            .env_clear()
            .env("PATH", site::PATH)
            .current_dir("/");
        let agent = self.clone();
        spawn_blocking(move || {
            let ran = Program::new(shell, TIME_TO_ASK_FOR_REBOOT).run();
            let mut state = agent.state();
            state.is_running_reboot = false;
            // The shutdown itself may be what ended it.
            let is_own_failure = |cause: &Cause| !matches!(cause, Cause::Failed(status) if status.code().is_none());
            if let Some(failure) = ran.err().filter(|failure| is_own_failure(&failure.cause)) {
                tracing::error!("reboot_command {failure}");
                state.notify(FromAgent::RebootFailed(format!("Its reboot_command {failure}")));
            }
        });
    }

    /// Call when the agent has been asked to end, while it still runs. Its jobs go on without it, unless the whole
    /// host is going down. They are then requeued at once, and get their warning while the file systems are mounted.
    pub async fn prepare_to_end(&self) {
        if !spawn_blocking(systemd::is_stopping).await.unwrap_or(false) {
            return;
        }
        tracing::info!("the host is shutting down");
        {
            let mut state = self.state();
            state.health.is_shutting_down = true;
            state.notify(FromAgent::ShuttingDown);
        }
        // With no server, the supervisors see to it themselves when they are told to end.
        let given_up = async {
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                let state = self.state();
                if !state.is_connected()
                    || (state.hosted_jobs.is_empty() && state.ledger.inventory().running.is_empty())
                {
                    break;
                }
            }
        };
        let _ = tokio::time::timeout(TIME_TO_GIVE_UP_JOBS, given_up).await;
    }
}
