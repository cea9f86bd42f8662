//! Finds and reads `muster.toml`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_model::Config;

pub const SYSTEM_CONFIG: &str = "/etc/muster/muster.toml";

pub fn xdg_dir(variable: &str, under_home: &str) -> Result<PathBuf> {
    let named = std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute());
    let dir = named.or_else(|| Some(std::env::home_dir()?.join(under_home)));
    Ok(
        std::path::absolute(dir.with_context(|| format!("there is no home directory; set HOME or {variable}"))?)?
            .join("muster"),
    )
}

pub fn read_config(path: &Path) -> Result<Config> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Config::parse(&text).with_context(|| path.display().to_string())
}
