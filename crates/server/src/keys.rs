//! The cluster's keys, and which key each host has. They are kept in the store, so that every server has them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use muster_model::Digest;
use muster_store::{Commit, Store};
use muster_wire::{Authority, JoinSecret, files};
use serde::{Deserialize, Serialize};

/// In format 1 the keys were in this file of the state folder.
pub(crate) const FORMAT_1_FILE: &str = "authority";
const AUTHORITY: &str = "authority";
const JOIN_SECRET: &str = "join secret";
const HOST: &str = "host ";

pub(crate) struct Keys {
    pub authority: Authority,
    pub join_secret: JoinSecret,
    hosts: HashMap<String, HostKey>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum HostKey {
    Valid { fingerprint: Digest, ip: IpAddr },
    Revoked,
}

/// Only the engine changes them, and it reads them afresh if it cannot commit the change.
#[derive(Clone)]
pub(crate) struct SharedKeys(Arc<Mutex<Keys>>);

impl SharedKeys {
    pub(crate) fn new(keys: Keys) -> Self {
        Self(Arc::new(Mutex::new(keys)))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Keys> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn authority(store: &Store) -> muster_store::Result<Option<Authority>> {
    Ok(store.secrets(AUTHORITY)?.pop().map(|(_, authority)| authority))
}

impl Keys {
    pub(crate) fn load(store: &Store) -> Result<Self> {
        let (authority, join_secret) =
            authority(store)?.zip(store.secrets(JOIN_SECRET)?.pop()).context("the cluster's keys are missing")?;
        Ok(Self { authority, join_secret: join_secret.1, hosts: store.secrets(HOST)?.into_iter().collect() })
    }

    pub(crate) fn load_or_make(store: &Store, state_dir: &Path) -> Result<Self> {
        let file = state_dir.join(FORMAT_1_FILE);
        if authority(store)?.is_none() {
            let mut commit = Commit::default();
            commit.set_secret(AUTHORITY, &files::load_secret(&file)?.map_or_else(Authority::new, Ok)?)?;
            commit.set_secret(JOIN_SECRET, &files::load_secret(&file)?.map_or_else(JoinSecret::new, Ok)?)?;
            store.commit(&commit)?;
        }
        let _ = std::fs::remove_file(file);
        Self::load(store)
    }

    pub(crate) fn host(&self, name: &str) -> Option<&HostKey> {
        self.hosts.get(name)
    }

    /// A host that enrolled under format 1 has no record until it next joins.
    pub(crate) fn accepts(&self, name: &str, shown: &Digest) -> bool {
        self.host(name).is_none_or(|key| matches!(key, HostKey::Valid { fingerprint, .. } if fingerprint == shown))
    }

    pub(crate) fn set_host(&mut self, name: &str, key: HostKey, commit: &mut Commit) -> muster_store::Result<()> {
        if self.host(name) != Some(&key) {
            commit.set_secret(&format!("{HOST}{name}"), &key)?;
            self.hosts.insert(name.into(), key);
        }
        Ok(())
    }

    pub(crate) fn rotate(&mut self, commit: &mut Commit) -> Result<()> {
        self.join_secret = JoinSecret::new()?;
        Ok(commit.set_secret(JOIN_SECRET, &self.join_secret)?)
    }
}
