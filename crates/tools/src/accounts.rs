//! Reads a file of accounts that `sacctmgr dump` wrote.

use anyhow::{Context, Error, Result};
use muster_client::console;
use muster_model::AccountTree;
use muster_slurm::accounts::dump;
use muster_slurm::printable;

pub fn load(file: &str, mut account_tree: AccountTree) -> Result<AccountTree> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let warnings = dump::load(&text, &mut account_tree)
        .map_err(Error::msg)
        .with_context(|| format!("nothing was loaded from {file}"))?;
    for warning in warnings.iter() {
        console::warn(printable(warning));
    }
    Ok(account_tree)
}
