//! `muster server`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use muster_model::Config;
use muster_server::{Server, Settings};
use muster_wire::Exchange;
use muster_wire::files::SERVER_SOCKET;

use crate::caller;
use crate::cluster::SYSTEM_CONFIG;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The configuration [default: /etc/muster/muster.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the jobs and the cluster's keys are kept
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
}

pub(super) async fn run(Arguments { config, state_dir }: Arguments) -> Result<()> {
    let read_config = Box::new(move || {
        let path = config.as_deref().or(Some(SYSTEM_CONFIG.as_ref()).filter(|usual: &&Path| usual.exists()));
        path.map_or_else(|| Ok(Config::default()), super::read_config)
    });
    let socket = super::socket(SERVER_SOCKET)?;
    let owner = nix::unistd::geteuid().as_raw();
    let settings = Settings {
        read_config,
        state_dir: std::path::absolute(state_dir)?,
        host: caller::host_name()?,
        personal: false,
        owner,
    };
    let server = Server::start(settings, &Exchange::default()).await?;
    server.serve_commands(&socket)?;
    tracing::info!("serving commands on {}", socket.display());
    server.wait().await
}
