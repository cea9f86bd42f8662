//! Finds and starts the user's personal cluster, which is one background process with its state in their home
//! directory.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use muster_host::config::xdg_dir;
use muster_host::systemd::{self, Manager, Unit};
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
        // A cluster within a job is to stay part of that job.
        let wants_scope = systemd::is_present() && std::env::var_os("SLURM_JOB_ID").is_none();
        let mut news = if wants_scope {
            start_in_scope(&log).unwrap_or_default()
        } else {
            String::new()
        };
        let has_scope = !news.is_empty();
        if !has_scope {
            news = await_news(Command::new(std::env::current_exe()?).stdin(Stdio::null()), &log)?;
        }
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
        if wants_scope && let Some(warning) = logout_warning(has_scope) {
            console::warn(warning);
        }
        Ok(())
    }

    /// Returns when the process of a cluster that has been told to stop has ended.
    pub fn await_exit(&self) -> io::Result<()> {
        File::open(self.dir.join("server.lock"))?.lock_shared()
    }
}

/// Starts the cluster's process, and returns what it says of how that went.
fn await_news(daemon: &mut Command, log: &Path) -> Result<String> {
    let log = OpenOptions::new().append(true).create(true).open(log)?;
    let mut news = String::new();
    let output = daemon.arg(COMMAND).stdout(Stdio::piped()).stderr(log).spawn()?.stdout;
    output
        .context("the cluster's process has no output")?
        .read_to_string(&mut news)?;
    Ok(news)
}

/// In a scope of its own the cluster outlives its terminal, and may limit its jobs. There is no news if systemd refuses.
fn start_in_scope(log: &Path) -> Result<String> {
    let settings = ["--description=Muster's personal cluster".to_owned()];
    let mut daemon = Manager::of_this_user().in_delegated_scope("muster-personal", &settings, std::env::current_exe()?);
    // A user's manager stops, with its scopes, when their last session has no process left. So one stays behind in
    // this session, and waits for the cluster to close the other end of its input.
    let (reader, writer) = io::pipe()?;
    Command::new("setsid")
        .args(["--fork", "cat"])
        .current_dir("/")
        .stdin(reader)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()?;
    await_news(daemon.stdin(writer), log)
}

/// Says when systemd will end a cluster that has just been started from here, if it will.
fn logout_warning(has_scope: bool) -> Option<String> {
    let unit = Unit::own()?;
    let session_stays = unit.is_login_session() && !systemd::kills_at_logout();
    if session_stays || (has_scope && (Manager::of_this_user() == Manager::System || systemd::lingers())) {
        None
    } else if has_scope {
        Some(
            "logind will end the cluster and its jobs when you log out; to keep them, run `loginctl enable-linger`"
                .into(),
        )
    } else {
        Some(format!(
            "systemd gave the cluster no scope of its own, so it and its jobs will end with {}",
            unit.name
        ))
    }
}
