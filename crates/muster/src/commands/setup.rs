//! `muster init` and `muster join`, which make a host part of a cluster, and start its daemons.

use std::fs;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use muster_client::{Client, block_on, console};
use muster_host::{files, os};
use muster_model::SERVER_PORT;
use muster_net::{Token, with_port};
use muster_proto::request;
use muster_slurm::fields::nodes::remark;
use muster_slurm::printable;

use super::service::{AGENT_SETTINGS, Daemon, PATIENCE, STATE_DIR, await_that, must_be_root, saved_server};

#[derive(clap::Args)]
pub(super) struct Init {
    /// Run no jobs on this host
    #[arg(long)]
    no_jobs: bool,
}

#[derive(clap::Args)]
pub(super) struct Join {
    /// The host on which `muster init` was run
    #[arg(value_name = "HOST[:PORT]")]
    server: String,
}

impl Init {
    pub(super) fn run(&self) -> Result<()> {
        must_be_root()?;
        ensure!(
            Daemon::Server.is_running() || !Daemon::Agent.is_running(),
            "this host has already joined a cluster"
        );
        Daemon::Server.start()?;
        let cluster = Client::find()?;
        let host = os::host_name()?;
        let port = cluster.about()?.config.port;
        let server = if port == SERVER_PORT {
            host.clone()
        } else {
            format!("{host}:{port}")
        };
        if !self.no_jobs {
            join(&server, &cluster.call(request::HostToken(host.clone()))?.parse()?)?;
            console::inform(standing(&cluster)?);
        }
        console::inform(format_args!(
            "the cluster is up. On each other host, as root:\n  ssh {host} muster token --host $(hostname -s) | muster join {server}\n\
             Or run `muster join {server}` there, and paste what `muster token --host NAME` prints here."
        ));
        Ok(())
    }
}

impl Join {
    pub(super) fn run(&self) -> Result<()> {
        must_be_root()?;
        ensure!(
            !self
                .server
                .contains(|c: char| c.is_whitespace() || "\"'\\$".contains(c)),
            "{:?} is no host's name",
            self.server
        );
        // On the command line, every user could read it.
        if io::stdin().is_terminal() {
            console::inform(format_args!(
                "paste what `muster token --host NAME` prints on {}",
                self.server
            ));
        }
        let line = io::stdin()
            .lines()
            .find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
            .transpose()?;
        join(
            &self.server,
            &line
                .unwrap_or_default()
                .parse()
                .context("the input is not what `muster token` prints")?,
        )?;
        console::inform(standing(&Client::find()?)?);
        Ok(())
    }
}

/// What this host has become, once the server has heard from it.
fn standing(cluster: &Client) -> Result<String> {
    let name = os::host_name()?;
    let listed = cluster.about()?.config.nodes;
    if !listed.is_empty() && !listed.iter().any(|entry| entry.names.0.contains(&name)) {
        return Ok(format!(
            "{name} has joined as a submit host, and runs no jobs, since the server's muster.toml does not list it\n\
             To make it a node, add it to a [[node]] entry there, and run `scontrol reconfigure`."
        ));
    }
    let find = || {
        let nodes = cluster.view().ok()?.nodes;
        nodes
            .into_iter()
            .find(|node| node.record.name == name && node.responding)
    };
    await_that(|| find().is_some());
    let node = find().with_context(|| format!("{name} has joined, but has not become a node; see its agent's log"))?;
    Ok(match remark(&node) {
        Some(remark) => format!(
            "{name} has joined as a node, but takes no jobs: {}",
            printable(&remark.reason)
        ),
        None => format!(
            "{name} has joined as a node, with {} CPU(s), {} MB and {} GPU(s); `muster doctor` tries it",
            node.hardware.cpus(),
            node.hardware.memory_mb,
            node.gpu_count()
        ),
    })
}

fn join(server: &str, token: &Token) -> Result<()> {
    if Daemon::Agent.is_running() {
        ensure!(
            saved_server().as_deref() == Some(server),
            "an agent already runs here, for another server; stop it first with `muster service stop agent`"
        );
        return Ok(());
    }
    let name = os::host_name()?;
    let servers = Vec::from_iter(server.split(',').map(|address| with_port(address, SERVER_PORT)));
    block_on(async {
        let enrolled = tokio::time::timeout(
            PATIENCE,
            muster_node::enrol(STATE_DIR.as_ref(), &name, &servers, Some(token)),
        )
        .await;
        enrolled.with_context(|| {
            format!(
                "nothing answers at {}; check that the server is running, and that no firewall blocks it",
                servers.join(" or ")
            )
        })?
    })?;
    files::make_dir("/etc/muster".as_ref(), 0o755)
        .and_then(|()| fs::write(AGENT_SETTINGS, format!("MUSTER_SERVER={server}\n")))
        .with_context(|| format!("cannot write {AGENT_SETTINGS}"))?;
    Daemon::Agent.start()
}
