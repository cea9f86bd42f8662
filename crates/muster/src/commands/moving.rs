//! `muster move`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_client::{Client, console};
use muster_host::config::{SYSTEM_CONFIG, read_config};
use muster_host::files;
use muster_model::{Config, Timestamp};
use muster_proto::request;
use muster_slurm::values::dates::{self, Looking};
use muster_tools::backend::slurm::Slurm;
use muster_tools::moving::Site;

use super::service::{Daemon, must_be_root};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Only report what would change, replay the last month, and check its scripts
    #[arg(long)]
    dry_run: bool,
    /// The directory with Slurm's commands [default: found on the PATH]
    #[arg(long, value_name = "DIR")]
    slurm: Option<PathBuf>,
    /// Slurm's configuration [default: where its controller says that it is]
    #[arg(long, value_name = "FILE")]
    slurm_conf: Option<PathBuf>,
    /// How far back to take the history from
    #[arg(long, value_name = "TIME", default_value = "2000-01-01",
        value_parser = |text: &str| dates::parse(text, Looking::Back))]
    since: Timestamp,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    if !arguments.dry_run {
        must_be_root()?;
    }
    let slurm = arguments.slurm.clone().map(|dir| Slurm { dir }).or_else(Slurm::find);
    let slurm = slurm.context("Slurm's commands are not on the PATH; name their directory with --slurm")?;
    let mut site = Site::survey(slurm, arguments.slurm_conf.clone(), arguments.since)?;
    if arguments.dry_run {
        return site.bring_over(None);
    }
    site.config = install(site.config)?;
    Daemon::Server.start()?;
    let cluster = Client::find()?;
    cluster.call(request::Reconfigure)?;
    site.bring_over(Some(&cluster))
}

/// Writes muster.toml, unless someone has made or changed it. Returns what it then says.
fn install(mut config: Config) -> Result<Config> {
    let path = Path::new(SYSTEM_CONFIG);
    let copy = path.with_file_name("from-slurm.toml");
    let is_ours = !path.exists() || fs::read(&copy).ok() == Some(fs::read(path)?);
    if let Ok(earlier) = read_config(&copy) {
        // Muster may have given out ids since.
        config.first_job_id = earlier.first_job_id;
    }
    let text = config.to_toml()?;
    files::make_dir(&path.with_file_name(""), 0o755)?;
    if is_ours {
        files::replace(path, text.as_bytes(), 0o644)?;
    }
    files::replace(&copy, text.as_bytes(), 0o644)?;
    let nodes: usize = config.nodes.iter().map(|entry| entry.names.0.len()).sum();
    console::print(match is_ours {
        true => format!(
            "Configuration: {nodes} node(s) and {} partition(s), in {SYSTEM_CONFIG}. Job ids start at {}.\n",
            config.partitions.len(),
            config.first_job_id
        ),
        false => format!(
            "Configuration: {SYSTEM_CONFIG} has your changes, and stays. Slurm's is in {}.\n",
            copy.display()
        ),
    })?;
    read_config(path)
}
