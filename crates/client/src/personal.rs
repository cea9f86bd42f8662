//! Finds and starts the user's personal cluster, which is one background process with its state in their home
//! directory.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use muster_host::config::xdg_dir;
use muster_host::{files, os, sockets};

use crate::console;

/// The hidden command that is the cluster's process.
pub const COMMAND: &str = "personal-daemon";
/// What that process prints when it takes jobs.
pub const READY: &str = "ready";

#[derive(Clone)]
pub struct PersonalCluster {
    pub dir: PathBuf,
}

impl PersonalCluster {
    pub fn locate() -> Result<Self> {
        Ok(Self {
            dir: xdg_dir("XDG_STATE_HOME", ".local/state")?,
        })
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("socket")
    }

    /// The personal cluster's configuration, which need not exist.
    pub fn config_file() -> Result<PathBuf> {
        Ok(xdg_dir("XDG_CONFIG_HOME", ".config")?.join("muster.toml"))
    }

    /// The directory in which Slurm's command names lead to this program, made on demand.
    pub fn commands(&self) -> Result<PathBuf> {
        let dir = self.dir.join("bin");
        files::make_dir(&self.dir, 0o700)
            .and_then(|()| muster_host::links::make(&dir))
            .with_context(|| format!("cannot make {}", dir.display()))?;
        Ok(dir)
    }

    pub fn is_running(&self) -> bool {
        sockets::connect(&self.socket()).is_ok()
    }

    /// A home directory may be shared by many hosts, and only one of them may use the state in it.
    pub fn check_host(&self) -> Result<()> {
        let mark = self.dir.join("host");
        match fs::read_to_string(&mark) {
            Ok(owner) if owner != os::host_name()? => bail!(
                "your personal cluster belongs to the host {owner}\n\
                 Use it there, or stop it there with `muster down`. For another one here, set XDG_STATE_HOME.\n\
                 If {owner} is gone, or is this host's old name, remove {}.",
                mark.display()
            ),
            _ => Ok(()),
        }
    }

    /// Returns when the cluster takes jobs. Of several commands that race to start it, one does.
    pub fn start(&self) -> Result<()> {
        self.start_after(|| Ok(()))
    }

    /// As [`start`](Self::start). `prepare` is called just before, and only if it is this command that starts it.
    pub fn start_after(&self, prepare: impl FnOnce() -> Result<()>) -> Result<()> {
        let turn = files::make_dir(&self.dir, 0o700).and_then(|()| File::create(self.dir.join("start.lock")));
        let turn = turn.with_context(|| {
            format!(
                "cannot keep a cluster's state in {}; set XDG_STATE_HOME to a directory of yours",
                self.dir.display()
            )
        })?;
        turn.lock()?;
        if self.is_running() {
            return Ok(());
        }
        self.check_host()?;
        fs::write(self.dir.join("host"), os::host_name()?)?;
        prepare()?;

        let log = self.dir.join("log");
        let mut daemon = Command::new(std::env::current_exe()?);
        daemon
            .arg(COMMAND)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(OpenOptions::new().append(true).create(true).open(&log)?);
        let mut news = String::new();
        daemon
            .spawn()?
            .stdout
            .context("the cluster's process has no output")?
            .read_to_string(&mut news)?;
        ensure!(
            news == READY,
            "cannot start a personal cluster: {}",
            if news.is_empty() {
                format!("see {}", log.display())
            } else {
                news
            }
        );
        console::inform(format_args!(
            "started a personal cluster, with its state in {}; `muster down` stops it",
            self.dir.display()
        ));
        Ok(())
    }

    /// Returns when the process of a cluster that has been told to stop has ended.
    pub fn await_exit(&self) -> io::Result<()> {
        File::open(self.dir.join("server.lock"))?.lock_shared()
    }
}
