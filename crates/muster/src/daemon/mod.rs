//! The long-running processes: the server, the agent, a personal cluster, and an agent inside one of Slurm's jobs.

pub(crate) mod agent;
pub(crate) mod personal;
pub(crate) mod pilot;
pub(crate) mod server;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_host::sockets::SOCKET_VARIABLE;
use muster_net::Token;
use tracing::Level;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    /// Also each request, and each start and end of a job or step
    Debug,
    /// Also each commit to the database
    Trace,
}

#[derive(clap::Args)]
pub(crate) struct LogOptions {
    /// How much to log
    #[arg(
        long,
        value_name = "LEVEL",
        env = "MUSTER_LOG",
        ignore_case = true,
        value_enum,
        default_value_t
    )]
    log_level: LogLevel,
}

/// A daemon needs no orderly shutdown: it is built to be killed at any moment.
pub(crate) fn as_daemon(log: &LogOptions, daemon: impl FnOnce() -> Result<()>) -> Result<()> {
    let level = match log.log_level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    muster_host::limits::allow_many_files();
    daemon()
}

/// Where a daemon serves this host's commands.
pub(crate) fn socket(usual: &str) -> Result<PathBuf> {
    Ok(std::path::absolute(
        std::env::var_os(SOCKET_VARIABLE).unwrap_or_else(|| usual.into()),
    )?)
}

pub(crate) fn read_token(path: &Path) -> Result<Token> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    text.parse()
        .with_context(|| format!("{} does not hold the output of `muster token`", path.display()))
}
