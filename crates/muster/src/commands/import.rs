//! `muster import`.

use std::path::Path;

use anyhow::{Error, Result};
use muster_client::console;
use muster_slurm::import;

pub(super) fn run(slurm_conf: &Path) -> Result<()> {
    let import = import::read(slurm_conf).map_err(Error::msg)?;
    for (file, settings) in import.left_out {
        console::warn(format_args!(
            "left out these settings of {file}, which Muster cannot follow:\n{}",
            Vec::from_iter(settings).join("\n")
        ));
    }
    if !import.not_needed.is_empty() {
        console::inform(format_args!(
            "left out these, which only Slurm's own daemons need:\n{}",
            Vec::from_iter(import.not_needed).join(" ")
        ));
    }
    Ok(console::print(import.config.to_toml()?)?)
}
