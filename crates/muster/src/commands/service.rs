//! `muster service`, which starts and stops a host's daemons: by systemd, or else in the background.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_client::console;
use muster_host::sockets::{self, AGENT_SOCKET, SERVER_SOCKET, SOCKET_VARIABLE};
use muster_host::{files, systemd};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Pid;

pub(super) const STATE_DIR: &str = "/var/lib/muster";
pub(super) const AGENT_SETTINGS: &str = "/etc/muster/agent.env";
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Daemon {
    Server,
    Agent,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Verb {
    Status,
    Start,
    Stop,
    /// Only those that are running
    Restart,
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    verb: Verb,
    /// [default: all that this host has]
    daemon: Option<Daemon>,
}

pub(super) fn must_be_root() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "this needs root; for a cluster of your own on this machine, use `muster up`"
    );
    ensure!(
        std::env::var_os(SOCKET_VARIABLE).is_none(),
        "{SOCKET_VARIABLE} names another cluster; unset it"
    );
    Ok(())
}

/// The server that `muster init` or `muster join` named for this host's agent.
pub(super) fn saved_server() -> Option<String> {
    let settings = fs::read_to_string(AGENT_SETTINGS).ok()?;
    settings
        .lines()
        .find_map(|line| Some(line.trim().strip_prefix("MUSTER_SERVER=")?.to_owned()))
}

/// Returns whether it came true in time.
pub(super) fn await_that(is_true: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !is_true() && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(50));
    }
    is_true()
}

pub(super) fn run(&Arguments { verb, daemon }: &Arguments) -> Result<u8> {
    let mut daemons = vec![Daemon::Server, Daemon::Agent];
    daemons.retain(|&each| daemon.is_none_or(|named| named == each) && (each.is_set_up() || each.is_running()));
    ensure!(
        !daemons.is_empty(),
        "this host has no {}; `muster init` makes a cluster, and `muster join` joins one",
        daemon.map_or("daemon", Daemon::name)
    );
    if verb != Verb::Status {
        must_be_root()?;
    }
    for daemon in &daemons {
        match verb {
            Verb::Start => daemon.start()?,
            Verb::Stop => daemon.stop()?,
            Verb::Restart if daemon.is_running() => daemon.restart()?,
            Verb::Restart | Verb::Status => {}
        }
        let state = daemon
            .process()
            .map_or("is stopped".into(), |pid| format!("runs as process {pid}"));
        console::print(format!("the {} {state}\n", daemon.name()))?;
    }
    Ok((verb == Verb::Status && !daemons.iter().all(|daemon| daemon.is_running())).into())
}

impl Daemon {
    fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Agent => "agent",
        }
    }

    fn unit(self) -> String {
        format!("muster-{}.service", self.name())
    }

    fn process(self) -> Option<Pid> {
        let socket = if self == Self::Server {
            SERVER_SOCKET
        } else {
            AGENT_SOCKET
        };
        let peer = getsockopt(&sockets::connect(socket.as_ref()).ok()?, sockopt::PeerCredentials).ok()?;
        Some(Pid::from_raw(peer.pid()))
    }

    pub(super) fn is_running(self) -> bool {
        self.process().is_some()
    }

    fn is_set_up(self) -> bool {
        match self {
            Self::Server => self.lock_file().exists(),
            Self::Agent => saved_server().is_some(),
        }
    }

    fn lock_file(self) -> PathBuf {
        Path::new(STATE_DIR).join(format!("{}.lock", self.name()))
    }

    /// The arguments with which it is started where there is no systemd.
    fn arguments(self) -> Vec<String> {
        let mut words = Vec::from([self.name(), "--state-dir", STATE_DIR].map(String::from));
        if self == Self::Agent {
            words.extend(["--join".into(), saved_server().unwrap_or_default()]);
        }
        words
    }

    /// Returns when it serves commands.
    pub(super) fn start(self) -> Result<()> {
        if self.is_running() {
            return Ok(());
        }
        let program = std::env::current_exe()?;
        let log = if systemd::is_present() {
            self.install_unit(&program)?;
            self.systemctl(&["enable", "--now"])?;
            format!("journalctl -u {}", self.unit())
        } else {
            self.start_in_background(&program)?
        };
        ensure!(
            await_that(|| self.is_running()),
            "the {} has not started; see {log}",
            self.name()
        );
        Ok(())
    }

    /// Returns the log's path.
    fn start_in_background(self, program: &Path) -> Result<String> {
        let name = self.name();
        let log = format!("{STATE_DIR}/{name}.log");
        files::make_dir(STATE_DIR.as_ref(), 0o711)?;
        let file = OpenOptions::new().append(true).create(true).open(&log)?;
        let mut daemon = Command::new("setsid");
        daemon
            .arg("--fork")
            .arg(program)
            .args(self.arguments())
            .current_dir("/");
        daemon
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(file)
            .status()
            .context("cannot run setsid")?;
        console::inform(format_args!(
            "there is no systemd, so after a boot run `muster service start`; the {name}'s log is {log}"
        ));
        Ok(log)
    }

    /// Jobs go on without it.
    fn stop(self) -> Result<()> {
        if self.is_active_unit() {
            return self.systemctl(&["stop"]);
        }
        let Some(pid) = self.process() else { return Ok(()) };
        ensure!(
            pid.as_raw() > 0,
            "the {} runs in another container; stop it there",
            self.name()
        );
        kill(pid, Signal::SIGTERM)?;
        // A daemon lets go of its state directory last.
        let has_let_go = || !self.lock_file().exists() || matches!(files::try_lock(&self.lock_file()), Ok(Some(_)));
        ensure!(
            await_that(|| !self.is_running() && has_let_go()),
            "the {} has not stopped; `kill -KILL {pid}` is safe",
            self.name()
        );
        Ok(())
    }

    fn restart(self) -> Result<()> {
        let line = self
            .process()
            .and_then(|pid| fs::read(format!("/proc/{pid}/cmdline")).ok())
            .unwrap_or_default();
        let words = line.split(|&byte| byte == 0).skip(1).filter(|word| !word.is_empty());
        ensure!(
            self.is_active_unit() || words.eq(self.arguments().iter().map(String::as_bytes)),
            "the {} was started by hand; restart it in the same way, after `muster service stop`",
            self.name()
        );
        self.stop()?;
        self.start()
    }

    fn is_active_unit(self) -> bool {
        systemd::is_present() && self.systemctl(&["is-active", "--quiet"]).is_ok()
    }

    fn systemctl(self, words: &[&str]) -> Result<()> {
        let status = Command::new("systemctl").args(words).arg(self.unit()).status()?;
        ensure!(status.success(), "systemctl {} {} failed", words.join(" "), self.unit());
        Ok(())
    }

    /// A program that did not come in a package brings its unit with it.
    fn install_unit(self, program: &Path) -> Result<()> {
        let unit = self.unit();
        if ["/etc", "/lib"]
            .iter()
            .any(|top| Path::new(&format!("{top}/systemd/system/{unit}")).exists())
        {
            return Ok(());
        }
        let text = match self {
            Self::Server => include_str!("../../packaging/muster-server.service"),
            Self::Agent => include_str!("../../packaging/muster-agent.service"),
        };
        let text = text.replace("/usr/bin/muster", &format!("\"{}\"", program.display()));
        fs::write(format!("/etc/systemd/system/{unit}"), text).with_context(|| format!("cannot install {unit}"))
    }
}
