//! What a server is started with.

use std::path::PathBuf;

use anyhow::Result;
use muster_model::Config;

pub struct Settings {
    /// Called at the start, and at each `scontrol reconfigure`.
    pub read_config: Box<dyn Fn() -> Result<Config> + Send + Sync>,
    /// Where that reads it from, if the file exists. Its text goes into backups.
    pub config_file: PathBuf,
    pub state_dir: PathBuf,
    /// The name of the server's own host.
    pub host: String,
    /// Where other hosts reach it.
    pub address: String,
    /// The cluster's owner is its only user, and may stop it with a command.
    pub personal: bool,
    /// Otherwise its agents are in this process, and it opens no port.
    pub takes_hosts: bool,
    /// The user that the server runs as, who administers it beside root.
    pub owner: u32,
}
