//! `muster agent`.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_model::{AGENT_PORT, SERVER_PORT};
use muster_node::{Agent, Settings};
use muster_wire::files::AGENT_SOCKET;
use muster_wire::{Network, Token};

use crate::caller;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The server
    #[arg(long, value_name = "HOST[:PORT]")]
    join: String,
    /// A file with the output of `muster token`; needed only the first time
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Where this host's key and its running jobs' files are kept; users must be able to pass through it
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// This host's name in the cluster [default: its host name, without the domain]
    #[arg(long)]
    name: Option<String>,
    /// Where other hosts reach this one; 0 takes any that is free
    #[arg(long, default_value_t = AGENT_PORT)]
    port: u16,
}

pub(super) async fn run(Arguments { join, token_file, state_dir, name, port }: Arguments) -> Result<()> {
    let server_address = match join.parse::<Ipv6Addr>() {
        Ok(address) => format!("[{address}]:{SERVER_PORT}"),
        Err(_) if join.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) => join,
        Err(_) => format!("{join}:{SERVER_PORT}"),
    };
    let (name, state_dir) = (name.map_or_else(caller::host_name, Ok)?, std::path::absolute(state_dir)?);
    let token = token_file.as_deref().map(read_token).transpose()?;
    let network = Network::tls(&muster_node::enrol(&state_dir, &name, &server_address, token).await?)?;
    let socket = super::socket(AGENT_SOCKET)?;
    let agent = Agent::start(Settings { name, state_dir, network, server_address, port, socket, is_virtual: false })?;
    agent.serve_commands()?;
    match agent.run(None).await? {}
}

fn read_token(path: &Path) -> Result<Token> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    text.parse().with_context(|| format!("{} does not hold the output of `muster token`", path.display()))
}
