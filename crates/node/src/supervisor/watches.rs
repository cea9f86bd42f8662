//! Ends a step so that its job can start again: when it has hung, or when its node's lease has run out.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use muster_host::os::path;
use muster_model::{Fault, FaultKind, Lapse, StepId, StopMode, StopReason};
use nix::fcntl::OFlag;
use nix::unistd::{self, Pid};

use super::clients::Clients;
use super::clock::Alarm;
use super::{Stage, Supervisor};
use crate::{lease, sys};

const PAUSE: Duration = Duration::from_secs(1);
/// A job that has hung so often is held, since it would most likely hang again.
const MAX_HANGS: u32 = 5;
/// A directory may be on a shared file system, so only so much of it is looked at.
const MAX_WATCHED_FILES: usize = 1000;

/// The user's files can hang too, so it is a child that looks at them. It writes a byte whenever they have changed.
pub(super) struct ProgressWatch {
    watcher: Pid,
    changes: PipeReader,
    last_change: Instant,
    seconds: u32,
}

fn fingerprint(paths: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for top in paths {
        let entries = walkdir::WalkDir::new(top)
            .max_depth(2)
            .into_iter()
            .flatten()
            .take(MAX_WATCHED_FILES);
        for entry in entries {
            // To open a file is what makes NFS ask its server afresh.
            let opened = Some(&entry).filter(|entry| entry.file_type().is_file() || entry.file_type().is_dir());
            let found = opened.and_then(|entry| std::fs::File::open(entry.path()).ok()?.metadata().ok());
            found
                .map(|found| (found.len(), found.modified().ok()))
                .hash(&mut hasher);
        }
    }
    hasher.finish()
}

impl Supervisor<'_> {
    pub(super) fn start_watches(&mut self) -> io::Result<()> {
        let launch = &self.spec.launch;
        let request = &launch.job.request;
        if let Some(asked) = request.hang_watch.as_ref().filter(|_| launch.step.id == StepId::Batch) {
            let named = asked.paths.iter().map(|pattern| self.starter.file_name(pattern, 0));
            let paths = Vec::from_iter(self.starter.logs().chain(named));
            let (changes, writer) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
            let pause = (Duration::from_secs(asked.seconds.into()) / 10).min(10 * PAUSE);
            let watcher = self.starter.as_user(&[writer.as_raw_fd()], || {
                let mut writer = io::PipeWriter::from(writer);
                let mut last = None;
                loop {
                    let now = Some(fingerprint(&paths));
                    if std::mem::replace(&mut last, now) != now {
                        let _ = writer.write(b".");
                    }
                    std::thread::sleep(pause);
                }
            })?;
            self.helpers.push(watcher);
            self.progress = Some(ProgressWatch {
                watcher,
                changes: changes.into(),
                last_change: Instant::now(),
                seconds: asked.seconds,
            });
        }
        self.plan_watch();
        Ok(())
    }

    fn plan_watch(&mut self) {
        if self.progress.is_some() || self.spec.launch.site.lease_seconds.is_some() {
            self.clock.ring_at(Alarm::Watch, Instant::now() + PAUSE);
        }
    }

    pub(super) fn stop_watching_progress(&mut self) {
        if let Some(watch) = self
            .progress
            .take()
            .filter(|watch| self.helpers.contains(&watch.watcher))
        {
            sys::kill(watch.watcher, libc::SIGKILL);
        }
    }

    pub(super) fn look_at_watches(&mut self) {
        let lease_seconds = self.spec.launch.site.lease_seconds;
        if self.stage >= Stage::Killing {
            return;
        }
        if lease_seconds.is_some_and(|seconds| lease::has_run_out(path(&self.spec.lease), seconds)) {
            return self.give_up_lease();
        }
        if let Some(seconds) = self.time_hung().filter(|_| self.stage == Stage::Running) {
            let job = &self.spec.launch.job;
            self.report.lapse = Some(Lapse::Hung { seconds });
            let (by, hold) = (job.owner.uid, job.hangs() + 1 >= MAX_HANGS);
            self.stop(StopReason::Requeued { by, hold }, StopMode::Graceful);
        }
        self.plan_watch();
    }

    fn time_hung(&mut self) -> Option<u32> {
        let watch = self.progress.as_mut()?;
        // With the watcher gone, nothing is known.
        let has_changed = watch.changes.read(&mut [0; 4096]).is_ok();
        if has_changed || self.clock.is_suspended() {
            watch.last_change = Instant::now();
        }
        Some(watch.seconds).filter(|&seconds| watch.last_change.elapsed().as_secs() >= seconds.into())
    }

    fn give_up_lease(&mut self) {
        if self.stage == Stage::Running {
            let fault = Fault {
                kind: FaultKind::FailedCheck,
                reason: "It lost touch with the server, and ended its jobs".into(),
                is_before_start: false,
            };
            self.report.fault = Some(fault.into());
            // As in `cannot_start`.
            self.clients = Clients::default();
        }
        let node = self.spec.launch.part.node.to_string();
        self.stop(StopReason::NodeFailure { node }, StopMode::Immediate);
    }
}
