//! `muster agent`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use muster_client::block_on;
use muster_host::os;
use muster_host::sockets::AGENT_SOCKET;
use muster_model::{AGENT_PORT, SERVER_PORT};
use muster_net::Network;
use muster_node::{Agent, Settings};
use muster_proto::hosts::JoinRefusal;

use super::read_token;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The server; or several, with commas, where there are standbys
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', required = true)]
    join: Vec<String>,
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

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    match block_on(serve(arguments)) {
        // The key has been thrown away, and the token may be a new one.
        Err(error) if error.downcast_ref() == Some(&JoinRefusal::Revoked) && arguments.token_file.is_some() => {
            block_on(serve(arguments)).context("this host's key has been revoked")
        }
        ended => ended,
    }
}

async fn serve(
    &Arguments {
        ref join,
        ref token_file,
        ref state_dir,
        ref name,
        port,
    }: &Arguments,
) -> Result<()> {
    let servers: Vec<_> = join
        .iter()
        .map(|server| muster_net::with_port(server.trim(), SERVER_PORT))
        .collect();
    let name = name.clone().map_or_else(os::host_name, Ok)?;
    let state_dir = std::path::absolute(state_dir)?;
    let token = token_file.as_deref().map(read_token).transpose()?;
    let network = Network::tls(&muster_node::enrol(&state_dir, &name, &servers, token.as_ref()).await?)?;
    let socket = super::socket(AGENT_SOCKET)?;
    let agent = Agent::start(Settings {
        name,
        state_dir,
        network,
        servers,
        port,
        socket,
        is_virtual: false,
        grant: None,
    })?;
    agent.serve_commands()?;
    let asked_to_end = async {
        muster_server::terminated().await?;
        agent.prepare_to_end().await;
        Ok(())
    };
    tokio::select! {
        ended = agent.clone().run(None) => match ended? {},
        ended = asked_to_end => ended,
    }
}
