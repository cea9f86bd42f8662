//! What a job has on a node from its first step there until its end: a scratch folder and a host file.
//!
//! A lease in the state folder says where the scratch folder is, so that a restarted agent still removes it.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use muster_host::files;
use muster_model::{Enforced, JobId, StepId, StepKey, TimeLimit, Timestamp};
use muster_proto::frame;
use muster_proto::hosts::Launch;
use muster_slurm::environment;
use serde::{Deserialize, Serialize};

use super::health::check_room;
use super::{Agent, PATH};
use crate::briefing::LocalUser;

const MAX_SHARED_TASKS: u32 = 256;

/// A job's id and attempt.
pub(super) type JobAttempt = (JobId, u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ScratchDir {
    dir: PathBuf,
    uid: u32,
    gid: u32,
    /// Set once the job has ended, if its folder is being kept.
    until: Option<Timestamp>,
}

/// Whose file this is, if it has this extension.
pub(super) fn guest_of(file_name: &str, extension: &str) -> Option<JobAttempt> {
    let (job, attempt) = file_name.strip_suffix(extension)?.strip_suffix('.')?.split_once('.')?;
    Some((JobId(job.parse().ok()?), attempt.parse().ok()?))
}

impl Agent {
    pub(super) fn guest_file(&self, (job, attempt): JobAttempt, extension: &str) -> PathBuf {
        self.steps_dir().join(format!("{job}.{attempt}.{extension}"))
    }

    fn save_lease(&self, guest: JobAttempt, lease: &ScratchDir) -> io::Result<()> {
        let file = self.guest_file(guest, "lease");
        frame::write(&mut files::create_private(&file)?, lease)
    }

    /// Returns the job's scratch folder and its host file.
    pub(super) async fn host(&self, Launch { job, site, .. }: &Launch, account: &LocalUser) -> Result<[PathBuf; 2]> {
        let mut dir = site.scratch.clone();
        if self.settings.is_virtual {
            dir.as_mut_os_string().push(format!(".{}", self.settings.name));
        }
        let guest = (job.id, job.attempt);
        // Jobs with so many tasks on this node alone all have the same host file, which stays.
        let is_shared = job.shares().len() == 1 && job.tasks_on_nodes()[0] <= MAX_SHARED_TASKS;
        let shared = || self.steps_dir().join(format!("only.{}.{}.hosts", self.settings.name, job.tasks_on_nodes()[0]));
        let hosts = if is_shared { shared() } else { self.guest_file(guest, "hosts") };
        let known = self.state().guests.get(&guest).cloned();
        let lease = known.clone().unwrap_or(ScratchDir { dir, uid: account.uid, gid: account.gid, until: None });
        if known.is_none() {
            let write = || {
                let text = environment::host_file(job);
                if !hosts.metadata().is_ok_and(|file| file.len() == text.len() as u64 && file.mode() & 0o004 != 0) {
                    fs::write(&hosts, text)?;
                    fs::set_permissions(&hosts, Permissions::from_mode(0o644))?;
                }
                self.save_lease(guest, &lease)
            };
            write().with_context(|| format!("cannot write in {}", self.steps_dir().display()))?;
            self.state().guests.insert(guest, lease.clone());
        }
        let dir = lease.dir.clone();
        // A job that is under way may have filled the disk itself, and its next step may be what empties it.
        let needs_room = known.is_none();
        let make = move || lease.make().and_then(|()| if needs_room { check_room(&lease.dir) } else { Ok(()) });
        let made = tokio::task::spawn_blocking(make).await?;
        made.with_context(|| format!("cannot make the job's scratch folder {}", dir.display()))?;
        Ok([dir, hosts])
    }

    pub(super) fn vacate(self: &Arc<Self>, guest: JobAttempt, keep: Option<TimeLimit>) {
        self.forget_hooks(guest);
        self.state().records.forget_job(guest);
        let Some(mut lease) = self.state().guests.remove(&guest) else { return };
        let script = StepKey { job: guest.0, attempt: guest.1, step: StepId::Batch };
        let (cgroups, hosts) = (self.cgroups.of_step(script, &Enforced::ALL), self.guest_file(guest, "hosts"));
        self.do_soon(move || {
            cgroups.remove_job();
            let _ = fs::remove_file(hosts);
        });
        lease.until = keep.map(|time| time.after(SystemTime::now().into()));
        if lease.until.is_some() {
            let _ = self.save_lease(guest, &lease);
        }
        self.end_lease(guest, lease);
    }

    fn end_lease(self: &Arc<Self>, guest: JobAttempt, lease: ScratchDir) {
        let (agent, file) = (self.clone(), self.guest_file(guest, "lease"));
        tokio::spawn(async move {
            match lease.until {
                Some(Timestamp::NEVER) => return drop(fs::remove_file(file)),
                Some(until) => tokio::time::sleep(until.since(SystemTime::now().into())).await,
                None => {}
            }
            agent.do_soon(move || match lease.remove_if_empty() {
                Ok(()) => drop(fs::remove_file(file)),
                // Emptying it can take any time, so it has a thread of its own.
                Err(_) => drop(tokio::task::spawn_blocking(move || match lease.remove() {
                    Ok(()) => drop(fs::remove_file(file)),
                    Err(error) => tracing::warn!("cannot remove {}: {error}", lease.dir.display()),
                })),
            });
        });
    }

    /// Takes over a file in the steps' folder, if it is a lease.
    pub(super) fn adopt_lease(self: &Arc<Self>, name: &str) -> Option<()> {
        let guest = guest_of(name, "lease")?;
        match frame::read(&mut File::open(self.guest_file(guest, "lease")).ok()?).ok()? {
            lease @ ScratchDir { until: Some(_), .. } => self.end_lease(guest, lease),
            lease => drop(self.state().guests.insert(guest, lease)),
        }
        Some(())
    }
}

impl ScratchDir {
    fn make(&self) -> Result<()> {
        self.dir.parent().map(|parent| files::make_dir(parent, 0o755)).transpose()?;
        let open = || OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(&self.dir);
        match DirBuilder::new().mode(0o700).create(&self.dir) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => return Ok(made.and_then(|()| fchown(open()?, Some(self.uid), Some(self.gid)))?),
        }
        // Another step, or another node on a shared disk, may have made it and not yet given it away.
        for _ in 0..200 {
            if fs::symlink_metadata(&self.dir)?.uid() == self.uid {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("someone else has taken its name")
    }

    /// What is in the folder is the user's, so it is they who remove it.
    fn remove(&self) -> io::Result<()> {
        const EMPTY_IT: &str = r#"find "$0" -xdev -type d ! -perm -u=rwx -exec chmod u=rwx {} ';'
            exec rm -rf --one-file-system "$0""#;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", EMPTY_IT]).arg(&self.dir).env_clear().env("PATH", PATH).current_dir("/");
        shell.stdin(Stdio::null()).stderr(Stdio::null()).uid(self.uid).gid(self.gid).status()?;
        self.remove_if_empty()
    }

    fn remove_if_empty(&self) -> io::Result<()> {
        fs::remove_dir(&self.dir).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }
}
