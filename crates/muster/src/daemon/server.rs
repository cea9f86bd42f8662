//! `muster server`, and the commands that move its state.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use muster_client::{block_on, console};
use muster_host::config::{SYSTEM_CONFIG, read_config};
use muster_host::os;
use muster_host::sockets::SERVER_SOCKET;
use muster_model::Config;
use muster_net::InProcessNetwork;
use muster_server::{Candidate, Ending, Server, Settings, backup, terminated};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    place: StateOptions,
    /// Where other hosts reach this one, if it is to take over from another server [default: its host name]
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct StateOptions {
    /// The configuration [default: /etc/muster/muster.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The server's own directory, which has the jobs and the cluster's keys unless the configuration names a `store`
    #[arg(long, value_name = "DIR")]
    pub state_dir: PathBuf,
}

impl StateOptions {
    pub(crate) fn read_config(&self) -> Result<Config> {
        let path = self
            .config
            .as_deref()
            .or(Some(SYSTEM_CONFIG.as_ref()).filter(|usual: &&Path| usual.exists()));
        let Some(path) = path else { return Ok(Config::default()) };
        let config = read_config(path)?;
        if config.store.as_deref().is_some_and(backup::has_password) && path.metadata()?.mode() & 0o004 != 0 {
            console::warn(format_args!(
                "everyone can read {}, and the password in it is as good as root's; make it private, or use PGPASSWORD",
                path.display()
            ));
        }
        Ok(config)
    }
}

pub(crate) fn run(Arguments { place, address }: Arguments) -> Result<()> {
    let socket = super::socket(SERVER_SOCKET)?;
    let host = os::host_name()?;
    let candidate = Candidate::claim(Settings {
        state_dir: std::path::absolute(&place.state_dir)?,
        config_file: place.config.clone().unwrap_or(SYSTEM_CONFIG.into()),
        read_config: Box::new(move || place.read_config()),
        address: address.unwrap_or_else(|| host.clone()),
        host,
        personal: false,
        takes_hosts: true,
        owner: nix::unistd::geteuid().as_raw(),
    })?;
    // Each has a runtime of its own, whose end closes every port and connection that it had.
    loop {
        let stand_by = async {
            tokio::select! {
                lead = candidate.await_lead(&socket) => lead.map(Some),
                signalled = terminated() => Ok(signalled.map(|()| None)?),
            }
        };
        let Some(lead) = block_on(stand_by)? else { return Ok(()) };
        let serve = async {
            let server = Server::start(lead, &InProcessNetwork::default()).await?;
            server.serve_commands(&socket)?;
            tracing::info!("serving commands on {}", socket.display());
            server.wait().await
        };
        match block_on(serve)? {
            Ending::Stopped | Ending::Terminated => return Ok(()),
            Ending::LostLead => tracing::warn!("this server has lost the lead"),
        }
    }
}
