//! Remembers which database this state directory last used, so that an empty, older or foreign one is refused.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use muster_host::files;
use muster_model::{Digest, StoreLocation};
use muster_net::Authority;
use muster_store::Store;
use serde::{Deserialize, Serialize};

use super::keys;

const FILE: &str = "lineage";

pub(crate) struct StoreIdentity {
    state_dir: PathBuf,
    last: Option<Term>,
}

#[derive(Serialize, Deserialize)]
struct Term {
    cluster: Digest,
    epoch: u64,
}

impl StoreIdentity {
    pub(crate) fn of(state_dir: &Path) -> Result<Self> {
        Ok(Self {
            state_dir: state_dir.into(),
            last: files::load_secret(&state_dir.join(FILE))?,
        })
    }

    pub(crate) fn record(state_dir: &Path, authority: &Authority, epoch: u64) -> Result<()> {
        files::save_secret(
            &state_dir.join(FILE),
            &Term {
                cluster: authority.fingerprint(),
                epoch,
            },
        )
    }

    pub(crate) fn forget(state_dir: &Path) {
        let _ = std::fs::remove_file(state_dir.join(FILE));
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.last.as_ref().map_or(0, |last| last.epoch)
    }

    fn has_past(&self) -> bool {
        self.last.is_some() || self.state_dir.join(keys::FORMAT_1_FILE).exists()
    }

    /// Call before the store is opened, which would make the file afresh.
    pub(crate) fn check_file(&self, location: &StoreLocation) -> Result<()> {
        match location {
            StoreLocation::File(path) if self.has_past() && path.metadata().is_ok_and(|file| file.len() > 0) => Ok(()),
            StoreLocation::File(_) if self.has_past() => self.refuse("is missing or empty"),
            _ => Ok(()),
        }
    }

    pub(crate) fn check(&self, store: &Store) -> Result<()> {
        let epoch = store.lease()?.epoch;
        let cluster = keys::authority(store)?.map(|keys| keys.fingerprint());
        match &self.last {
            _ if epoch == 0 && self.has_past() => self.refuse("is empty"),
            Some(last) if Some(&last.cluster) != cluster.as_ref() => self.refuse("is another cluster's"),
            Some(last) if epoch < last.epoch => self.refuse("is an old copy"),
            _ => Ok(()),
        }
    }

    fn refuse(&self, fault: &str) -> Result<()> {
        bail!(
            "it {fault}, though a cluster has been served from {}\n\
             Check `store` in muster.toml; or put a backup in place with `muster restore`; or, to move the state to \
             PostgreSQL, run `muster migrate`.\n\
             To start a new cluster, name another state directory or remove this one.",
            self.state_dir.display()
        )
    }
}
