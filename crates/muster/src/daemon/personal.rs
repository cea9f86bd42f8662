//! A personal cluster's process: a server and its agents together, with no privileges.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use muster_client::personal::{PersonalCluster, READY};
use muster_client::{block_on, console};
use muster_host::config::read_config;
use muster_host::{files, os};
use muster_model::{Config, Hosts, NodeConfig, is_host_name};
use muster_net::{InProcessNetwork, Network, Peer};
use muster_node::Agent;
use muster_server::{Candidate, Ending, Server};
use muster_tools::pilots::{self, Fleet};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::as_daemon;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Size {
    pub nodes: Option<u32>,
    pub cpus: Option<u32>,
    /// The cluster's nodes are allocations on a Slurm cluster.
    #[serde(default)]
    pub on_slurm: Option<pilots::AllocationPlan>,
}

/// The size that it was last given.
pub(crate) fn size(personal: &PersonalCluster) -> Result<Size> {
    Ok(files::load_secret(&size_file(personal))?.unwrap_or_default())
}

/// Is the cluster's process. It tells [`PersonalCluster::start`] how that went on its standard output.
pub(crate) fn serve(personal: &PersonalCluster, log: &super::LogOptions) -> Result<()> {
    detach()?;
    let serve = async {
        let started = assemble(personal).await;
        console::print(
            started
                .as_ref()
                .map_or_else(|error| format!("{error:#}"), |_| READY.into()),
        )?;
        nix::unistd::dup2_stdout(File::create("/dev/null")?)?;
        let server = started?;
        let fleet = size(personal)?
            .on_slurm
            .map(|plan| Fleet::launch(plan, personal.clone()));
        // Its jobs run on, and the socket shows the commands in them that it is meant to come back.
        if let Ending::Terminated = server.wait().await? {
            return Ok(());
        }
        if let Some(fleet) = fleet {
            tokio::task::spawn_blocking(|| fleet.disband()).await?;
        }
        Ok([personal.socket(), personal.dir.join("host")]
            .iter()
            .try_for_each(fs::remove_file)?)
    };
    as_daemon(log, || block_on(serve))
}

async fn assemble(personal: &PersonalCluster) -> Result<Arc<Server>> {
    let host = Some(os::host_name()?)
        .filter(|name| is_host_name(name))
        .unwrap_or_else(|| "localhost".into());
    let (config, is_virtual) = config(personal, &host)?;
    std::env::set_current_dir("/")?;
    let takes_hosts = size(personal)?.on_slurm.is_some();
    let names: Vec<_> = config
        .nodes
        .iter()
        .filter(|_| !takes_hosts)
        .flat_map(|node| node.names.0.clone())
        .collect();
    let exchange = InProcessNetwork::default();
    let reread = personal.clone();
    let own_host = host.clone();
    let settings = muster_server::Settings {
        read_config: Box::new(move || Ok(self::config(&reread, &own_host)?.0)),
        config_file: PersonalCluster::config_file()?,
        state_dir: personal.dir.clone(),
        address: host.clone(),
        host,
        personal: true,
        takes_hosts,
        owner: nix::unistd::geteuid().as_raw(),
    };
    let server = Server::start(
        Candidate::claim(settings)?.await_lead(&personal.socket()).await?,
        &exchange,
    )
    .await?;
    for name in names {
        let agent = Agent::start(muster_node::Settings {
            state_dir: personal.dir.join("nodes").join(&name),
            network: Network::in_memory(Peer::Agent(name.clone()), &exchange),
            name,
            servers: Vec::new(),
            port: 0,
            socket: personal.socket(),
            is_virtual,
            grant: None,
        })?;
        let (tell, joined) = oneshot::channel();
        tokio::spawn(agent.run(Some(tell)));
        joined.await?;
    }
    server.serve_commands(&personal.socket())?;
    Ok(server)
}

/// The user's `muster.toml`, if they have one, with nodes; and whether those are virtual.
fn config(personal: &PersonalCluster, host: &str) -> Result<(Config, bool)> {
    let path = PersonalCluster::config_file()?;
    let mut config = if path.exists() {
        read_config(&path)?
    } else {
        Config::default()
    };
    let Size { nodes, cpus, on_slurm } = size(personal)?;
    if let Some(plan) = on_slurm {
        return Ok((
            plan.configure(config).with_context(|| path.display().to_string())?,
            false,
        ));
    }
    let is_virtual = nodes.map_or(!config.nodes.is_empty(), |count| count > 1);
    if nodes.is_some() || cpus.is_some() || config.nodes.is_empty() {
        let names = match nodes {
            Some(count @ 2..) => (1..=count).map(|number| format!("node{number}")).collect(),
            _ => vec![host.to_owned()],
        };
        config.nodes = vec![NodeConfig {
            names: Hosts(names),
            cpus,
            ..NodeConfig::default()
        }];
        config
            .check()
            .map_err(anyhow::Error::msg)
            .with_context(|| path.display().to_string())?;
    }
    Ok((config, is_virtual))
}

/// Starts it, and keeps a new size for the next time too.
pub(crate) fn start(personal: &PersonalCluster, size: Option<Size>) -> Result<()> {
    personal.start_after(|| match size {
        Some(size) => files::save_secret(&size_file(personal), &size),
        None => Ok(()),
    })
}

fn size_file(personal: &PersonalCluster) -> PathBuf {
    personal.dir.join("size")
}

/// Leaves the terminal, and lets go of whatever the user's shell had open, which might be waiting for its end.
fn detach() -> Result<()> {
    nix::unistd::setsid()?;
    let names = fs::read_dir(Path::new("/proc/self/fd"))?.flatten();
    let inherited: Vec<i32> = names
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&fd| fd > 2)
        .collect();
    for fd in inherited {
        // One of them was the listing's own, and is closed already.
        let _ = nix::unistd::close(fd);
    }
    Ok(())
}
