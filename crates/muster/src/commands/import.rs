//! `muster import`.

use std::path::Path;

use anyhow::{Error, Result};
use muster_client::console;
use muster_slurm::{import, printable};

pub(super) fn run(slurm_conf: &Path) -> Result<()> {
    let import = import::read(slurm_conf).map_err(Error::msg)?;
    if !import.losses.is_empty() {
        console::warn(format_args!(
            "not all of it means the same in Muster\n{}",
            import::report(&import.losses)
        ));
    }
    if !import.not_needed.is_empty() {
        console::inform(format_args!(
            "left out these, which only Slurm's own daemons need:\n{}",
            printable(&Vec::from_iter(import.not_needed).join(" "))
        ));
    }
    Ok(console::print(import.config.to_toml()?)?)
}
