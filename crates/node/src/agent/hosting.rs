//! What a job has on a node from its first step there until its end: a scratch directory and a host file.
//!
//! A file in the state directory says where the scratch directory is, so that a restarted agent still removes it.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use muster_host::files;
use muster_host::site::PATH;
use muster_model::{Enforced, Job, JobId, StepId, StepKey, TimeLimit, Timestamp};
use muster_proto::frame;
use muster_proto::launch::NodeSettings;
use muster_slurm::environment;
use serde::{Deserialize, Serialize};

use super::Agent;
use super::health::probes::check_room;
use crate::spec::LocalUser;

const MAX_SHARED_TASKS: u32 = 256;

/// A job's id and attempt.
pub(super) type JobAttempt = (JobId, u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ScratchDir {
    dir: PathBuf,
    uid: u32,
    gid: u32,
    /// Set once the job has ended, if its directory is being kept.
    until: Option<Timestamp>,
    /// Sessions have joined the job, and are to end with it.
    #[serde(default)]
    pub has_logins: bool,
}

/// Whether an earlier agent has left any.
pub(super) fn has_hosted_jobs(steps_dir: &Path) -> bool {
    let mut files = fs::read_dir(steps_dir).into_iter().flatten().flatten();
    files.any(|file| attempt_of(&file.file_name().to_string_lossy(), "lease").is_some())
}

/// Whose file this is, if it has this extension.
pub(super) fn attempt_of(file_name: &str, extension: &str) -> Option<JobAttempt> {
    let (job, attempt) = file_name.strip_suffix(extension)?.strip_suffix('.')?.split_once('.')?;
    Some((JobId(job.parse().ok()?), attempt.parse().ok()?))
}

impl Agent {
    pub(super) fn attempt_file(&self, (job, attempt): JobAttempt, extension: &str) -> PathBuf {
        self.steps_dir().join(format!("{job}.{attempt}.{extension}"))
    }

    fn save_scratch_record(&self, job_attempt: JobAttempt, scratch_dir: &ScratchDir) -> io::Result<()> {
        let file = self.attempt_file(job_attempt, "lease");
        frame::write(&mut files::create_private(&file)?, scratch_dir)
    }

    /// Returns the job's scratch directory and its host file.
    pub(super) async fn host(&self, job: &Job, site: &NodeSettings, account: &LocalUser) -> Result<[PathBuf; 2]> {
        let mut dir = site.scratch.clone();
        if self.settings.is_virtual {
            dir.as_mut_os_string().push(format!(".{}", self.settings.name));
        }
        let job_attempt = (job.id, job.attempt);
        // Jobs with so many tasks on this node alone all have the same host file, which stays.
        let is_shared = job.allocations().len() == 1 && job.tasks_on_nodes()[0] <= MAX_SHARED_TASKS;
        let shared = || {
            self.steps_dir()
                .join(format!("only.{}.{}.hosts", self.settings.name, job.tasks_on_nodes()[0]))
        };
        let hosts = if is_shared {
            shared()
        } else {
            self.attempt_file(job_attempt, "hosts")
        };
        let known = self.state().hosted_jobs.get(&job_attempt).cloned();
        let scratch_dir = known.clone().unwrap_or(ScratchDir {
            dir,
            uid: account.uid,
            gid: account.gid,
            until: None,
            has_logins: false,
        });
        if known.is_none() {
            let write = || {
                let text = environment::host_file(job);
                if !hosts
                    .metadata()
                    .is_ok_and(|file| file.len() == text.len() as u64 && file.mode() & 0o004 != 0)
                {
                    fs::write(&hosts, text)?;
                    fs::set_permissions(&hosts, Permissions::from_mode(0o644))?;
                }
                self.save_scratch_record(job_attempt, &scratch_dir)
            };
            write().with_context(|| format!("cannot write in {}", self.steps_dir().display()))?;
            self.state().hosted_jobs.insert(job_attempt, scratch_dir.clone());
        }
        let dir = scratch_dir.dir.clone();
        // A job that is under way may have filled the disk itself, and its next step may be what empties it.
        let needs_room = known.is_none();
        let make = move || {
            scratch_dir.make().and_then(|()| {
                if needs_room {
                    check_room(&scratch_dir.dir)
                } else {
                    Ok(())
                }
            })
        };
        let made = tokio::task::spawn_blocking(make).await?;
        made.with_context(|| format!("cannot make the job's scratch directory {}", dir.display()))?;
        Ok([dir, hosts])
    }

    pub(super) fn note_login(&self, job_attempt: JobAttempt) -> io::Result<()> {
        match self.state().hosted_jobs.get_mut(&job_attempt) {
            Some(hosted) if !hosted.has_logins => {
                hosted.has_logins = true;
                self.save_scratch_record(job_attempt, hosted)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn vacate(self: &Arc<Self>, job_attempt: JobAttempt, keep: Option<TimeLimit>) {
        self.end_logins(job_attempt);
        self.forget_hooks(job_attempt);
        self.state().records.forget_job(job_attempt);
        let Some(mut scratch_dir) = self.state().hosted_jobs.remove(&job_attempt) else {
            return;
        };
        let script = StepKey {
            job: job_attempt.0,
            attempt: job_attempt.1,
            step: StepId::Batch,
        };
        let cgroups = self.cgroups.of_step(script, &Enforced::ALL);
        let hosts = self.attempt_file(job_attempt, "hosts");
        self.do_soon(move || {
            cgroups.remove_job();
            let _ = fs::remove_file(hosts);
        });
        scratch_dir.until = keep.map(|time| time.after(SystemTime::now().into()));
        if scratch_dir.until.is_some() {
            let _ = self.save_scratch_record(job_attempt, &scratch_dir);
        }
        self.remove_scratch(job_attempt, scratch_dir);
    }

    fn remove_scratch(self: &Arc<Self>, job_attempt: JobAttempt, scratch_dir: ScratchDir) {
        let agent = self.clone();
        let file = self.attempt_file(job_attempt, "lease");
        tokio::spawn(async move {
            match scratch_dir.until {
                Some(Timestamp::NEVER) => return drop(fs::remove_file(file)),
                Some(until) => tokio::time::sleep(until.since(SystemTime::now().into())).await,
                None => {}
            }
            agent.do_soon(move || match scratch_dir.remove_if_empty() {
                Ok(()) => drop(fs::remove_file(file)),
                // Emptying it can take any time, so it has a thread of its own.
                Err(_) => drop(tokio::task::spawn_blocking(move || match scratch_dir.remove() {
                    Ok(()) => drop(fs::remove_file(file)),
                    Err(error) => tracing::warn!("cannot remove {}: {error}", scratch_dir.dir.display()),
                })),
            });
        });
    }

    /// Takes over a file in the steps' directory, if it is a lease.
    pub(super) fn adopt_scratch(self: &Arc<Self>, name: &str) -> Option<()> {
        let job_attempt = attempt_of(name, "lease")?;
        match frame::read(&mut File::open(self.attempt_file(job_attempt, "lease")).ok()?).ok()? {
            scratch_dir @ ScratchDir { until: Some(_), .. } => self.remove_scratch(job_attempt, scratch_dir),
            scratch_dir => drop(self.state().hosted_jobs.insert(job_attempt, scratch_dir)),
        }
        Some(())
    }
}

impl ScratchDir {
    fn make(&self) -> Result<()> {
        self.dir
            .parent()
            .map(|parent| files::make_dir(parent, 0o755))
            .transpose()?;
        let open = || {
            OpenOptions::new()
                .read(true)
                .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
                .open(&self.dir)
        };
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
        bail!("another user already has a directory of that name")
    }

    /// What is in the directory is the user's, so it is they who remove it.
    fn remove(&self) -> io::Result<()> {
        const EMPTY_IT: &str = r#"find "$0" -xdev -type d ! -perm -u=rwx -exec chmod u=rwx {} ';'
            exec rm -rf --one-file-system "$0""#;
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", EMPTY_IT])
            .arg(&self.dir)
            .env_clear()
            .env("PATH", PATH)
            .current_dir("/");
        shell
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .uid(self.uid)
            .gid(self.gid)
            .status()?;
        self.remove_if_empty()
    }

    fn remove_if_empty(&self) -> io::Result<()> {
        fs::remove_dir(&self.dir).or_else(|error| {
            if error.kind() == ErrorKind::NotFound {
                Ok(())
            } else {
                Err(error)
            }
        })
    }
}
