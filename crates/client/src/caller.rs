//! What a job inherits from the command that asks for it.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use bstr::BString;
use muster_host::os::bytes;
use muster_model::{Environment, IdempotencyKey, Identity, ProcessContext};
use muster_slurm::Command;
use muster_slurm::options::{JobOptions, ParseContext};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{User, getgid, getuid};

pub fn work_dir() -> Result<BString> {
    Ok(bytes(std::env::current_dir().context(
        "cannot tell what the working directory is; cd to one that exists",
    )?))
}

/// For the options of a job, which cannot do without a working directory.
pub fn parse_context() -> Result<Arc<ParseContext>> {
    Ok(context_in(work_dir()?))
}

/// For the options of a command that works even in a directory that has been removed.
pub fn query_context() -> Arc<ParseContext> {
    context_in(work_dir().unwrap_or_default())
}

fn context_in(work_dir: BString) -> Arc<ParseContext> {
    Arc::new(ParseContext {
        uid: getuid().as_raw(),
        environment: environment(),
        work_dir,
        time_zone: None,
    })
}

pub fn identity() -> Identity {
    let uid = getuid();
    let gid = getgid().as_raw();
    let user = User::from_uid(uid)
        .ok()
        .flatten()
        .map_or(uid.to_string(), |user| user.name);
    Identity {
        uid: uid.as_raw(),
        gid,
        user,
        ..Identity::default()
    }
}

/// For `--uid` and `--gid`. From here on the cluster sees that user, and so does everything else.
pub fn become_user(uid: Option<u32>, gid: Option<u32>) -> Result<()> {
    let (uid, gid) = (
        uid.filter(|&uid| uid != getuid().as_raw()),
        gid.filter(|&gid| uid.is_some() || gid != getgid().as_raw()),
    );
    if uid.is_none() && gid.is_none() {
        return Ok(());
    }
    anyhow::ensure!(
        getuid().is_root(),
        "only root can act as another user or group\nFor one of your own groups, use sg or newgrp."
    );
    let user = User::from_uid(uid.unwrap_or(0).into())?.context("this host knows no such user")?;
    let gid = gid.map_or(user.gid, Into::into);
    nix::unistd::initgroups(&std::ffi::CString::new(user.name)?, gid)?;
    nix::unistd::setgid(gid)?;
    Ok(nix::unistd::setuid(user.uid)?)
}

/// Only a directory that is in a repository pays for starting git.
pub fn git_commit(dir: &Path) -> Option<String> {
    dir.ancestors().find(|dir| dir.join(".git").exists())?;
    let output = std::process::Command::new("git")
        .args(["rev-parse", "--verify", "HEAD"])
        .current_dir(dir)
        .output()
        .ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub fn environment() -> Environment {
    std::env::vars_os()
        .map(|(name, value)| (bytes(name), bytes(value)))
        .collect()
}

pub fn is_in_a_job() -> bool {
    std::env::var_os("SLURM_JOB_ID").is_some() && std::env::var_os(muster_host::sockets::SOCKET_VARIABLE).is_some()
}

pub fn context(options: &JobOptions, environment: Environment) -> ProcessContext {
    let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
    umask(mask);
    let chosen = std::env::var("SLURM_UMASK")
        .ok()
        .and_then(|digits| u32::from_str_radix(&digits, 8).ok());
    let limits = muster_host::limits::current().filter(|(name, _)| options.propagates(name));
    ProcessContext {
        environment,
        login: false,
        git_commit: None,
        umask: chosen.unwrap_or(mask.bits()),
        limits: limits.map(|(name, soft)| (name.to_owned(), soft)).collect(),
    }
}

/// Cut short where it is too long to be of use in a listing.
pub fn command_line(command: Command, words: &[OsString]) -> String {
    let words: Vec<_> = [command.name().into()]
        .into_iter()
        .chain(words.iter().map(|word| word.to_string_lossy()))
        .collect();
    words.join(" ").chars().take(4096).collect()
}

pub fn retry_key() -> Result<IdempotencyKey> {
    Ok(IdempotencyKey(u64::from_ne_bytes(muster_host::random()?)))
}

/// The status with which `sbatch`, `srun` or `salloc` ends for this kind of reason, unless the variable names another.
pub fn exit_status(variable: &str) -> Option<u8> {
    std::env::var(variable).ok()?.parse().ok()
}
