//! `muster down`.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use muster_client::personal::PersonalCluster;
use muster_client::{Client, console};
use muster_model::{IndexSet, JobId};
use muster_proto::request;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Cancel running jobs without asking
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let personal = PersonalCluster::locate()?;
    if !personal.is_running() {
        personal.check_host()?;
        if !personal.socket().exists() {
            console::inform("no personal cluster is running");
            return Ok(());
        }
        // It crashed, and its jobs may have run on without it.
        personal.start()?;
    }
    let cluster = Client::personal(personal.clone());
    let running: Vec<JobId> = cluster.call(request::Stop {
        cancel_running: arguments.yes,
    })?;
    if !running.is_empty() {
        let running = format!(
            "{} job(s) are running ({})",
            running.len(),
            running.iter().map(|job| job.0).collect::<IndexSet>()
        );
        ensure!(
            io::stdin().is_terminal(),
            "{running}, so the cluster stays up; `muster down --yes` cancels them"
        );
        ensure!(
            console::confirm(format_args!("{running}. Cancel them and stop?"))?,
            "the cluster stays up"
        );
        cluster.call(request::Stop { cancel_running: true })?;
    }
    personal.await_exit()?;
    console::inform("stopped the personal cluster; any waiting batch jobs will run when it next starts");
    Ok(())
}
