//! `muster restore`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_client::console;
use muster_client::personal::PersonalCluster;
use muster_host::config::{SYSTEM_CONFIG, read_config};
use muster_model::Config;
use muster_server::backup::Restore;

use crate::daemon::server::StateOptions;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[arg(required_unless_present = "salvage")]
    file: Option<PathBuf>,
    /// With no backup: go on from what is left of a database that has lost its last commits
    #[arg(long, conflicts_with = "file")]
    salvage: bool,
    #[command(flatten)]
    place: StateOptions,
}

pub(super) fn run(Arguments { file, place, .. }: &Arguments) -> Result<()> {
    let put_in_place = || {
        let restore = match file {
            Some(file) => Restore::of_backup(file, &place.state_dir)?,
            None => Restore::of_damaged_store(&place.state_dir)?,
        };
        let advice = restore
            .config_text()?
            .map(|text| bring_back_config(&text, place))
            .transpose()?
            .flatten();
        anyhow::Ok((restore.put_in_place(&place.read_config()?)?, advice))
    };
    let source = file.as_ref().unwrap_or(&place.state_dir);
    let (jobs, advice) = put_in_place().with_context(|| format!("cannot restore {}", source.display()))?;
    if let Some(line) = advice {
        console::inform(line);
    }
    console::inform(format_args!(
        "restored {jobs} jobs; now start the server\n\
         Jobs that are running carry on. Others that may have run since will be held, for their owners to release or cancel."
    ));
    Ok(())
}

/// Overwrites no configuration, and writes the system's only if it was named. Returns what there is to say.
fn bring_back_config(text: &str, place: &StateOptions) -> Result<Option<String>> {
    let personal = PersonalCluster::locate()
        .ok()
        .filter(|personal| personal.dir.canonicalize().ok() == place.state_dir.canonicalize().ok());
    let named = place
        .config
        .clone()
        .or(personal.map(|_| PersonalCluster::config_file()).transpose()?);
    if let Some(path) = named.as_ref().filter(|path| !path.exists()) {
        write_privately(path, text)?;
        return Ok(Some(format!(
            "put the backup's muster.toml back, as {}",
            path.display()
        )));
    }
    let path = named.unwrap_or(SYSTEM_CONFIG.into());
    let present = if path.exists() {
        read_config(&path).ok()
    } else {
        Some(Config::default())
    };
    if present == Config::parse(text).ok() {
        return Ok(None);
    }
    let aside = place.state_dir.join("muster.toml.from-backup");
    write_privately(&aside, text)?;
    Ok(Some(format!(
        "warning: the backup has a muster.toml that is not the one in use here\n\
         To use it, run this before you start the server: install -D -m 600 {} {}",
        aside.display(),
        path.display()
    )))
}

/// The configuration may have a database's password in it.
fn write_privately(path: &Path, text: &str) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        muster_host::files::replace(path, text.as_bytes(), muster_host::files::PRIVATE)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
