//! The cluster's keys, and which key each host has. They are kept in the store, so that every server has them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bstr::BString;
use muster_host::files;
use muster_model::Digest;
use muster_net::{Authority, JoinSecret};
use muster_store::{Commit, Store};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

/// In format 1 the keys were in this file of the state directory.
pub(crate) const FORMAT_1_FILE: &str = "authority";
const AUTHORITY: &str = "authority";
const JOIN_SECRET: &str = "join secret";
const HOST: &str = "host ";
const HOST_TOKEN: &str = "invitation ";

const USER_KEY: &str = "user key ";

pub(crate) struct Keys {
    pub authority: Authority,
    pub join_secret: JoinSecret,
    hosts: HashMap<String, HostKey>,
    /// Each host's token, by its name. None for one that has been taken back.
    host_tokens: HashMap<String, Option<HostToken>>,
    /// What each user's tokens are signed with, by uid. A new key ends them all.
    user_keys: HashMap<String, [u8; 32]>,
}

/// The secret of a token that admits one host once.
#[derive(Serialize, Deserialize)]
struct HostToken {
    secret: JoinSecret,
    /// The public key that it has admitted, which may ask again if the answer is lost.
    used_by: Option<BString>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum HostKey {
    Valid { fingerprint: Digest, ip: IpAddr },
    Revoked,
}

/// The keys. Only the engine changes them, and it reads them afresh if it cannot commit the change.
#[derive(Clone)]
pub(crate) struct SharedKeys(Arc<Mutex<Keys>>);

impl SharedKeys {
    pub(crate) fn new(keys: Keys) -> Self {
        Self(Arc::new(Mutex::new(keys)))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Keys> {
        self.0.lock()
    }
}

pub(crate) fn authority(store: &Store) -> muster_store::Result<Option<Authority>> {
    Ok(store.secrets(AUTHORITY)?.pop().map(|(_, authority)| authority))
}

impl Keys {
    pub(crate) fn load(store: &Store) -> Result<Self> {
        let (authority, join_secret) = authority(store)?
            .zip(store.secrets(JOIN_SECRET)?.pop())
            .context("the cluster's keys are missing")?;
        Ok(Self {
            authority,
            join_secret: join_secret.1,
            hosts: store.secrets(HOST)?.into_iter().collect(),
            host_tokens: store.secrets(HOST_TOKEN)?.into_iter().collect(),
            user_keys: store.secrets(USER_KEY)?.into_iter().collect(),
        })
    }

    pub(crate) fn load_or_make(store: &Store, state_dir: &Path) -> Result<Self> {
        let file = state_dir.join(FORMAT_1_FILE);
        if authority(store)?.is_none() {
            let mut commit = Commit::default();
            commit.set_secret(AUTHORITY, &files::load_secret(&file)?.map_or_else(Authority::new, Ok)?)?;
            commit.set_secret(
                JOIN_SECRET,
                &files::load_secret(&file)?.map_or_else(JoinSecret::new, Ok)?,
            )?;
            store.commit(&commit)?;
        }
        let _ = std::fs::remove_file(file);
        Self::load(store)
    }

    pub(crate) fn reusable_token(&self) -> String {
        self.authority.token(&self.join_secret).to_string()
    }

    pub(crate) fn user_key(&self, uid: u32) -> Option<[u8; 32]> {
        self.user_keys.get(&uid.to_string()).copied()
    }

    pub(crate) fn new_user_key(&mut self, uid: u32, commit: &mut Commit) -> Result<[u8; 32]> {
        let key = muster_host::random()?;
        commit.set_secret(&format!("{USER_KEY}{uid}"), &key)?;
        self.user_keys.insert(uid.to_string(), key);
        Ok(key)
    }

    pub(crate) fn host(&self, name: &str) -> Option<&HostKey> {
        self.hosts.get(name)
    }

    /// A host that enrolled under format 1 has no record until it next joins.
    pub(crate) fn accepts(&self, name: &str, shown: &Digest) -> bool {
        self.host(name)
            .is_none_or(|key| matches!(key, HostKey::Valid { fingerprint, .. } if fingerprint == shown))
    }

    pub(crate) fn set_host(&mut self, name: &str, key: HostKey, commit: &mut Commit) -> muster_store::Result<()> {
        if self.host(name) != Some(&key) {
            commit.set_secret(&format!("{HOST}{name}"), &key)?;
            self.hosts.insert(name.into(), key);
        }
        Ok(())
    }

    /// Whether a token's secret lets a host enrol under this name, with this key.
    pub(crate) fn admits(&self, secret: &[u8], name: &str, public_key: &BString) -> bool {
        self.join_secret.admits(secret) || self.has_host_token(secret, name, public_key)
    }

    /// Whether the secret is that of a token for this name alone.
    pub(crate) fn has_host_token(&self, secret: &[u8], name: &str, public_key: &BString) -> bool {
        let is_open = |host_token: &HostToken| {
            host_token.secret.admits(secret) && host_token.used_by.as_ref().is_none_or(|key| key == public_key)
        };
        self.host_tokens.get(name).and_then(Option::as_ref).is_some_and(is_open)
    }

    /// Replaces any earlier invitation of that host.
    pub(crate) fn new_host_token(&mut self, name: &str, commit: &mut Commit) -> Result<JoinSecret> {
        let secret = JoinSecret::new()?;
        self.set_host_token(
            name,
            Some(HostToken {
                secret: secret.clone(),
                used_by: None,
            }),
            commit,
        )?;
        Ok(secret)
    }

    pub(crate) fn use_up_host_token(&mut self, name: &str, public_key: BString, commit: &mut Commit) -> Result<()> {
        match self.host_tokens.remove(name).flatten() {
            Some(open) => self.set_host_token(
                name,
                Some(HostToken {
                    used_by: Some(public_key),
                    ..open
                }),
                commit,
            ),
            None => Ok(()),
        }
    }

    fn set_host_token(&mut self, name: &str, host_token: Option<HostToken>, commit: &mut Commit) -> Result<()> {
        commit.set_secret(&format!("{HOST_TOKEN}{name}"), &host_token)?;
        self.host_tokens.insert(name.into(), host_token);
        Ok(())
    }

    /// No earlier token works after this.
    pub(crate) fn rotate(&mut self, commit: &mut Commit) -> Result<()> {
        for name in std::mem::take(&mut self.host_tokens).into_keys() {
            commit.set_secret(&format!("{HOST_TOKEN}{name}"), &None::<HostToken>)?;
        }
        self.join_secret = JoinSecret::new()?;
        Ok(commit.set_secret(JOIN_SECRET, &self.join_secret)?)
    }
}
