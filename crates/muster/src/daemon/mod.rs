//! The long-running processes: the server, the agent, a personal cluster, and an agent inside one of Slurm's jobs.

pub(crate) mod agent;
pub(crate) mod personal;
pub(crate) mod pilot;
pub(crate) mod server;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_host::sockets::SOCKET_VARIABLE;
use muster_net::Token;

/// A daemon needs no orderly shutdown: it is built to be killed at any moment.
pub(crate) fn as_daemon(daemon: impl FnOnce() -> Result<()>) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
    muster_host::limits::allow_many_files();
    daemon()
}

/// Where a daemon serves this host's commands.
fn socket(usual: &str) -> Result<PathBuf> {
    Ok(std::path::absolute(std::env::var_os(SOCKET_VARIABLE).unwrap_or_else(|| usual.into()))?)
}

pub(crate) fn read_token(path: &Path) -> Result<Token> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    text.parse().with_context(|| format!("{} does not hold the output of `muster token`", path.display()))
}
