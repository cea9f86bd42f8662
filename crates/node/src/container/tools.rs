//! Finds and runs the programs that containers need, and takes turns with other tasks.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use muster_host::os::{on_path, path, search_path};
use nix::sys::signal::{SigSet, Signal};

use super::ContainerTask;

const BETWEEN_LOOKS: Duration = Duration::from_millis(10);
const BETWEEN_REPORTS: Duration = Duration::from_secs(10);

impl ContainerTask<'_> {
    pub(super) fn variable(&self, name: &str) -> Option<&Path> {
        let value = self.environment.get(name.as_bytes().as_bstr());
        value.filter(|value| !value.is_empty()).map(|value| path(value))
    }

    /// With the task's variables. The job's `PATH` is searched, and then the agent's.
    pub(super) fn tool(&self, name: &str) -> Result<Command> {
        let own = self.variable("PATH").unwrap_or("".as_ref()).display();
        let dirs = format!("{own}:{}", search_path());
        let program = on_path(name, &dirs).with_context(|| {
            format!("a container needs {name}, which is not on this node's PATH; install it, or load its module")
        })?;
        let mut command = Command::new(&program);
        command.env_clear();
        command.envs(self.environment.iter().map(|(name, value)| (path(name), path(value))));
        command.env("PATH", dirs).env("APPTAINER_TMPDIR", self.work_area()?);
        Ok(command)
    }
}

/// Runs a tool to its end, and now and then lets `report` say how far it has come. Returns what it wrote.
pub(super) fn run(command: &mut Command, report: impl Fn()) -> Result<String> {
    let mut log = File::from(nix::sys::memfd::memfd_create(
        c"log",
        nix::sys::memfd::MFdFlags::MFD_CLOEXEC,
    )?);
    let mut child = (command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?))
    .spawn()?;
    let mut last_report = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if last_report.elapsed() >= BETWEEN_REPORTS {
            report();
            last_report = Instant::now();
        }
        std::thread::sleep(BETWEEN_LOOKS);
    };
    let mut said = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut said)?;
    let cause = match said.rsplit_once_str("FATAL:") {
        Some((_, cause)) => cause.trim_ascii(),
        None => said
            .trim_ascii()
            .lines()
            .next_back()
            .unwrap_or(b"it failed, and said nothing"),
    };
    let cause = Vec::from_iter(cause.to_str_lossy().split_whitespace().map(muster_slurm::printable));
    ensure!(status.success(), cause.join(" "));
    Ok(said.to_str_lossy().into())
}

/// A file beside `thing`, to lock while that is made or used.
pub(super) fn lock_file(thing: &Path) -> io::Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(beside(thing, ".lock"))
}

pub(super) fn beside(thing: &Path, suffix: &str) -> PathBuf {
    let mut name = thing.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn remove(thing: &Path) {
    let _ = fs::remove_dir_all(thing).or_else(|_| fs::remove_file(thing));
}

/// Has `make` write to another name, so that `thing` is whole or is as it was. A cancelled job still tidies up: the
/// tool dies of its SIGTERM, while this process's own waits.
pub(super) fn make_whole(thing: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let part = beside(thing, ".part");
    let endings = Signal::SIGTERM | Signal::SIGINT;
    endings.thread_block()?;
    remove(&part);
    let made = make(&part).and_then(|()| {
        if part.is_dir() {
            remove(thing);
        }
        Ok(fs::rename(&part, thing)?)
    });
    remove(&part);
    SigSet::thread_unblock(&endings)?;
    made
}

pub(super) fn bytes_in(dir: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(dir).into_iter().flatten();
    entries
        .filter_map(|entry| entry.metadata().ok())
        .map(|found| found.len())
        .sum()
}
