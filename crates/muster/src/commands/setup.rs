//! `muster init` and `muster join`, which start a host's daemons for good: by systemd, or else in the background.

use std::fs::{self, OpenOptions};
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use muster_client::{Client, block_on, console};
use muster_host::sockets::{self, AGENT_SOCKET, SERVER_SOCKET, SOCKET_VARIABLE};
use muster_host::{files, os};
use muster_model::SERVER_PORT;
use muster_net::{Token, with_port};
use muster_proto::request;

const STATE_DIR: &str = "/var/lib/muster";
const AGENT_SETTINGS: &str = "/etc/muster/agent.env";
const PATIENCE: Duration = Duration::from_secs(20);

struct Daemon {
    name: &'static str,
    unit: &'static str,
    socket: &'static str,
}

const SERVER: Daemon = Daemon {
    name: "server",
    unit: include_str!("../../packaging/muster-server.service"),
    socket: SERVER_SOCKET,
};
const AGENT: Daemon = Daemon {
    name: "agent",
    unit: include_str!("../../packaging/muster-agent.service"),
    socket: AGENT_SOCKET,
};

#[derive(clap::Args)]
pub(super) struct Init {
    /// Run no jobs on this host
    #[arg(long)]
    no_jobs: bool,
}

#[derive(clap::Args)]
pub(super) struct Join {
    /// The host on which `muster init` was run
    #[arg(value_name = "HOST[:PORT]")]
    server: String,
}

fn must_be_root() -> Result<()> {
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

impl Init {
    pub(super) fn run(&self) -> Result<()> {
        must_be_root()?;
        ensure!(
            SERVER.is_running() || !AGENT.is_running(),
            "this host has already joined a cluster"
        );
        SERVER.start(&[])?;
        let cluster = Client::find()?;
        let host = os::host_name()?;
        let port = cluster.about()?.config.port;
        let server = if port == SERVER_PORT {
            host.clone()
        } else {
            format!("{host}:{port}")
        };
        if !self.no_jobs {
            join(&server, &cluster.call(request::HostToken(host.clone()))?.parse()?)?;
        }
        console::inform(format_args!(
            "the cluster is up. On each other host, as root:\n  ssh {host} muster token --host $(hostname -s) | muster join {server}\n\
             Or run `muster join {server}` there, and paste what `muster token --host NAME` prints here."
        ));
        Ok(())
    }
}

impl Join {
    pub(super) fn run(&self) -> Result<()> {
        must_be_root()?;
        ensure!(
            !self
                .server
                .contains(|c: char| c.is_whitespace() || "\"'\\$".contains(c)),
            "{:?} is no host's name",
            self.server
        );
        // On the command line, every user could read it.
        if io::stdin().is_terminal() {
            console::inform(format_args!(
                "paste what `muster token --host NAME` prints on {}",
                self.server
            ));
        }
        let line = io::stdin()
            .lines()
            .find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
            .transpose()?;
        join(
            &self.server,
            &line
                .unwrap_or_default()
                .parse()
                .context("the input is not what `muster token` prints")?,
        )?;
        console::inform("this host has joined; `muster sinfo` lists the nodes, and `muster doctor` tries them");
        Ok(())
    }
}

fn join(server: &str, token: &Token) -> Result<()> {
    let settings = format!("MUSTER_SERVER={server}\n");
    if AGENT.is_running() {
        ensure!(
            fs::read_to_string(AGENT_SETTINGS).is_ok_and(|saved| saved == settings),
            "an agent already runs here, for another server; stop it first"
        );
        return Ok(());
    }
    let name = os::host_name()?;
    let servers = Vec::from_iter(server.split(',').map(|address| with_port(address, SERVER_PORT)));
    block_on(async {
        let enrolled = tokio::time::timeout(
            PATIENCE,
            muster_node::enrol(STATE_DIR.as_ref(), &name, &servers, Some(token)),
        )
        .await;
        enrolled.with_context(|| {
            format!(
                "nothing answers at {}; check that the server is running, and that no firewall blocks it",
                servers.join(" or ")
            )
        })?
    })?;
    files::make_dir("/etc/muster".as_ref(), 0o755)
        .and_then(|()| fs::write(AGENT_SETTINGS, settings))
        .with_context(|| format!("cannot write {AGENT_SETTINGS}"))?;
    AGENT.start(&["--join", server])?;
    await_that(|| {
        Client::find().and_then(|cluster| cluster.view()).is_ok_and(|view| {
            view.nodes
                .iter()
                .all(|node| node.record.name != name || node.responding)
        })
    });
    Ok(())
}

/// Returns whether it came true in time.
fn await_that(is_true: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !is_true() && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(50));
    }
    is_true()
}

impl Daemon {
    fn is_running(&self) -> bool {
        sockets::connect(self.socket.as_ref()).is_ok()
    }

    /// Returns when it serves commands.
    fn start(&self, options: &[&str]) -> Result<()> {
        if self.is_running() {
            return Ok(());
        }
        let name = self.name;
        let program = std::env::current_exe()?;
        let log = if Path::new("/run/systemd/system").exists() {
            self.enable(&program)?;
            format!("journalctl -u muster-{name}")
        } else {
            let log = format!("{STATE_DIR}/{name}.log");
            files::make_dir(STATE_DIR.as_ref(), 0o711)?;
            let file = OpenOptions::new().append(true).create(true).open(&log)?;
            let mut daemon = Command::new("setsid");
            daemon
                .arg("--fork")
                .arg(program)
                .args([name, "--state-dir", STATE_DIR])
                .args(options)
                .current_dir("/");
            daemon
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(file)
                .status()
                .context("cannot run setsid")?;
            console::inform(format_args!(
                "there is no systemd, so the {name} runs only until the next boot; its log is {log}"
            ));
            log
        };
        if await_that(|| self.is_running()) {
            Ok(())
        } else {
            bail!("the {name} has not started; see {log}")
        }
    }

    /// A program that did not come in a package brings its unit with it.
    fn enable(&self, program: &Path) -> Result<()> {
        let unit = format!("muster-{}.service", self.name);
        if !["/etc", "/lib"]
            .iter()
            .any(|top| Path::new(&format!("{top}/systemd/system/{unit}")).exists())
        {
            let text = self
                .unit
                .replace("/usr/bin/muster", &format!("\"{}\"", program.display()));
            fs::write(format!("/etc/systemd/system/{unit}"), text).with_context(|| format!("cannot install {unit}"))?;
        }
        ensure!(
            Command::new("systemctl")
                .args(["enable", "--now", &unit])
                .status()?
                .success(),
            "systemctl cannot start {unit}"
        );
        Ok(())
    }
}
