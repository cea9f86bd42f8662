//! The server's use of its database: the lease, the keys, reads away from the engine, and backups.

pub mod backup;
pub(crate) mod identity;
pub(crate) mod keys;
pub(crate) mod lease;
pub(crate) mod readers;
pub(crate) mod vacancy;

use std::path::Path;
use std::time::SystemTime;

use muster_model::{Config, Refusal, StoreLocation, Timestamp};

const FILE: &str = "muster.db";
/// The name of the secret that has the text of `muster.toml`, or None if there is no such file.
pub(crate) const CONFIG_TEXT: &str = "muster.toml";

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

pub(crate) fn unavailable(error: impl std::fmt::Display) -> Refusal {
    Refusal::Unavailable(format!("the server cannot use its state: {error}"))
}

pub(crate) fn location(state_dir: &Path, config: &Config) -> StoreLocation {
    config
        .store
        .clone()
        .map_or_else(|| StoreLocation::File(state_dir.join(FILE)), StoreLocation::Postgres)
}
