//! `muster backup` and `muster migrate`.

use std::path::Path;

use anyhow::{Context, Result};
use muster_client::{Client, console};
use muster_proto::request;
use muster_server::backup;

use crate::daemon::server::StateOptions;

pub(super) fn back_up(file: &Path) -> Result<()> {
    let location = Client::find()?.call(request::BackUp)?;
    let jobs = backup::back_up(&location, file).with_context(|| format!("cannot back up to {}", file.display()))?;
    console::inform(format_args!(
        "saved {jobs} jobs, the configuration and the cluster's keys in {}; keep it private",
        file.display()
    ));
    Ok(())
}

pub(super) fn migrate(place: &StateOptions) -> Result<()> {
    let jobs = backup::migrate(&place.state_dir, &place.read_config()?).context("cannot move the state")?;
    console::inform(format_args!(
        "moved {jobs} jobs and the cluster's keys to PostgreSQL; now start the server"
    ));
    Ok(())
}
