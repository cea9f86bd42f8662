//! Looks up the owners of jobs on this node.

use std::collections::HashMap;
use std::ffi::CString;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_host::os::bytes;
use muster_model::{Identity, Job};
use muster_proto::health::cannot_look_up;
use muster_proto::launch::NodeSettings;
use nix::unistd::{User, geteuid, getgrouplist};

use super::Agent;
use crate::spec::LocalUser;

/// Long enough to spare a directory server an array's worth of questions, and short enough to notice a new group.
const LASTS: Duration = Duration::from_secs(10);

pub(super) type Cache = HashMap<(u32, u32), (LocalUser, Instant)>;

impl Agent {
    pub(super) async fn account(&self, job: &Job, site: &NodeSettings) -> Result<LocalUser> {
        let owner = &job.owner;
        let account = self.look_up(&job.owner).await?;
        ensure!(
            !site.checks_owner || (account.name == owner.user && account.groups.contains(&owner.gid)),
            "{} says that user {} is {} in group {}, which this host does not confirm",
            owner.host,
            owner.uid,
            owner.user,
            owner.gid
        );
        Ok(account)
    }

    async fn look_up(&self, owner: &Identity) -> Result<LocalUser> {
        let key = (owner.uid, owner.gid);
        if let Some((account, _)) = self
            .state()
            .accounts
            .get(&key)
            .filter(|(_, since)| since.elapsed() < LASTS)
        {
            return Ok(account.clone());
        }
        let owner = owner.clone();
        let account = tokio::task::spawn_blocking(move || look_up(&owner)).await??;
        let mut state = self.state();
        state.accounts.insert(key, (account.clone(), Instant::now()));
        // An agent's own user needs no entry.
        if account.uid != geteuid().as_raw() {
            state.health.note_user(account.uid);
        }
        Ok(account)
    }
}

/// One unknown user is no fault of the node's. It is when no one else is known either.
pub(super) fn check_directory(owner: &Identity, others: &[String]) -> Result<()> {
    let is_known = |name: &str| matches!(User::from_name(name), Ok(Some(_)));
    let is_well = match User::from_uid(owner.uid.into()) {
        Ok(Some(_)) => true,
        _ if owner.uid == geteuid().as_raw() || others.iter().any(|name| is_known(name)) => true,
        Ok(None) => others.is_empty() && is_known(muster_model::ROOT),
        Err(_) => false,
    };
    ensure!(is_well, cannot_look_up(&owner.user));
    Ok(())
}

fn look_up(owner: &Identity) -> Result<LocalUser> {
    let &Identity {
        uid,
        gid,
        user: ref name,
        ..
    } = owner;
    let is_own = geteuid().as_raw() == uid;
    ensure!(
        is_own || geteuid().is_root(),
        "the node's agent does not run as root, so it cannot run {name}'s jobs"
    );
    let user = User::from_uid(uid.into()).with_context(|| format!("cannot look up user {name}"))?;
    let Some(user) = user else {
        // Containers often run under a uid that has no name.
        ensure!(
            is_own,
            "the node has no user with {name}'s id, {uid}; give users the same ids on every host"
        );
        let home = std::env::home_dir().unwrap_or_else(|| "/".into());
        return Ok(LocalUser {
            name: name.clone(),
            uid,
            gid,
            groups: vec![gid],
            home: bytes(&home),
            shell: "/bin/sh".into(),
        });
    };
    let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)
        .with_context(|| format!("cannot look up {name}'s groups"))?;
    let groups = groups.into_iter().map(u32::from).collect();
    Ok(LocalUser {
        name: user.name,
        uid,
        gid,
        groups,
        home: bytes(&user.dir),
        shell: bytes(&user.shell),
    })
}
