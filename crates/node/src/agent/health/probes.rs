//! The single checks of a node. Each blocks, and its error is the reason for a drain.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use muster_host::files;
use muster_host::machine::gpu_health;
use muster_host::machine::gpus::Gpu;
use muster_model::{Identity, IndexSet};
use muster_proto::health::DeclaredGpus;
use muster_proto::launch::SCRATCH_PREFIX;
use nix::sys::statvfs::{FsFlags, statvfs};
use procfs_core::FromRead;
use procfs_core::process::MountInfos;

use crate::cgroup::{Cgroups, Limits};

/// A disk with less than this for users is full.
const LEAST_SCRATCH_BYTES: u64 = 64 << 10;

/// Writes so many bytes in the directory of the steps.
pub(super) fn check_state_dir(steps: &Path, bytes: usize) -> Result<()> {
    let probe = steps.join("probe");
    let written = fs::write(&probe, vec![0; bytes]);
    let _ = fs::remove_file(&probe);
    match written {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            bail!("The disk of its state folder is full")
        }
        written => written.with_context(|| format!("Its agent cannot write in {}", steps.display()))?,
    }
    ensure!(
        !statvfs(steps)?.flags().contains(FsFlags::ST_NOEXEC),
        "Its state directory is mounted noexec, so no script can run; remount {} or give the agent another --state-dir",
        steps.parent().unwrap_or(steps).display()
    );
    Ok(())
}

pub(super) fn check_scratch_dir(dir: &Path, node: &str, owner: Option<&Identity>) -> Result<()> {
    let probe = dir.join(format!("{SCRATCH_PREFIX}probe.{node}.{:x}", fastrand::u64(..)));
    let check = || {
        files::make_dir(dir, 0o755)?;
        fs::create_dir(&probe)?;
        fs::remove_dir(&probe)?;
        check_room(dir)?;
        owner.map_or(Ok(()), |owner| check_passable(dir, owner))
    };
    check().with_context(|| format!("Its scratch_dir {} is unusable", dir.display()))
}

/// Asking for a file system's size reaches its server, where a directory's own details may come from a cache.
pub(super) fn check_mount(dir: &Path) -> Result<()> {
    // The dot makes an automounter mount it.
    let reached = statvfs(&dir.join("."))
        .map_err(io::Error::from)
        .and_then(|_| dir.canonicalize());
    let real = reached.with_context(|| format!("Its mount {} is unusable", dir.display()))?;
    let mounts = MountInfos::from_file("/proc/self/mountinfo")?;
    ensure!(
        mounts.iter().any(|mount| mount.mount_point == real),
        "Nothing is mounted on {}",
        dir.display()
    );
    Ok(())
}

pub(super) fn check_gpus(found: &[Gpu], declared: &DeclaredGpus) -> Result<()> {
    if let Some(file) = declared.files.iter().find(|file| !file.exists()) {
        bail!("Its GPU {} is missing", file.display());
    }
    ensure!(
        !declared.files.is_empty() || found.len() >= declared.count as usize,
        "It has {} of the {} GPU(s) that muster.toml declares; check the driver, or name their gpu_files",
        found.len(),
        declared.count
    );
    gpu_health::check(found).map_err(anyhow::Error::msg)
}

/// Root can still make a directory on a disk that is full for everyone else.
pub(in crate::agent) fn check_room(dir: &Path) -> Result<()> {
    let disk = statvfs(dir)?;
    // A file system with no size of its own says zero.
    ensure!(
        disk.blocks() == 0 || disk.blocks_available() * disk.fragment_size() >= LEAST_SCRATCH_BYTES,
        "its disk is full"
    );
    Ok(())
}

/// A directory that only some users may enter is no fault of the node's.
pub(super) fn check_passable(dir: &Path, owner: &Identity) -> Result<()> {
    for above in dir.canonicalize()?.ancestors().filter(|_| owner.uid != 0) {
        let found = above.metadata()?;
        let is_roots_alone =
            found.uid() == 0 && found.mode() & 0o001 == 0 && (found.gid() == 0 || found.mode() & 0o010 == 0);
        ensure!(
            !is_roots_alone,
            "users cannot pass through {0}; run chmod o+x {0}",
            above.display()
        );
    }
    Ok(())
}

pub(super) fn check_cgroups(cgroups: &Cgroups, cpus: IndexSet) -> Result<()> {
    let made = cgroups.create(&Limits {
        cpus,
        job_mb: 1024,
        step_mb: None,
    });
    cgroups.remove();
    cgroups.clone().remove_job();
    made
}
