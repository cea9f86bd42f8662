//! `muster up`.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::value_parser;
use muster_client::console;
use muster_client::personal::PersonalCluster;
use muster_host::sockets::{AGENT_SOCKET, SERVER_SOCKET, SOCKET_VARIABLE};
use muster_tools::pilots;

use crate::daemon;
use crate::daemon::personal::Size;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Make this many virtual nodes, which share this machine; 1 is the machine itself [default: as last time]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    nodes: Option<u32>,
    /// Declare this many CPUs on each node [default: as many as the machine has]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536))]
    cpus: Option<u32>,
    /// Take the nodes from this scheduler, as allocations, when jobs wait for them
    #[arg(long, value_parser = ["slurm"], conflicts_with_all = ["nodes", "cpus"])]
    on: Option<String>,
    #[command(flatten)]
    fleet: pilots::Arguments,
}

pub(super) fn run(
    &Arguments {
        nodes,
        cpus,
        ref on,
        ref fleet,
    }: &Arguments,
) -> Result<()> {
    let personal = PersonalCluster::locate()?;
    let on_slurm = on
        .as_ref()
        .map(|_| fleet.plan(daemon::personal::size(&personal)?.on_slurm))
        .transpose()?;
    let size = Some(Size { nodes, cpus, on_slurm }).filter(|size| *size != Size::default());
    if personal.is_running() {
        let running = daemon::personal::size(&personal)?;
        ensure!(
            size.as_ref().is_none_or(|size| *size == running),
            "the personal cluster is running with another size; stop it first with `muster down`"
        );
        console::inform("the personal cluster is already running");
    }
    daemon::personal::start(&personal, size)?;
    for plan in daemon::personal::size(&personal)?.on_slurm.iter() {
        console::inform(plan.describe());
    }
    let goes_elsewhere = match std::env::var_os(SOCKET_VARIABLE) {
        Some(socket) => socket != personal.socket(),
        None => [SERVER_SOCKET, AGENT_SOCKET]
            .iter()
            .any(|socket| Path::new(socket).exists()),
    };
    if goes_elsewhere {
        console::inform(format_args!(
            "commands here go to another cluster; to use this one, export {SOCKET_VARIABLE}={}",
            personal.socket().display()
        ));
    }
    Ok(())
}
