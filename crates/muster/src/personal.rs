//! The personal cluster: a server and its agents in one unprivileged process, which the first job starts.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use muster_host::config::{read_config, xdg_dir};
use muster_host::{files, os, sockets};
use muster_model::{Config, Hosts, NodeConfig, is_host_name};
use muster_net::{InProcessNetwork, Network, Peer};
use muster_node::Agent;
use muster_server::{Candidate, Ending, Server};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::pilots::{self, Fleet};
use crate::{console, own};

/// The hidden command that is the cluster's process.
pub(crate) const COMMAND: &str = "personal-daemon";
const READY: &str = "ready";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Size {
    pub nodes: Option<u32>,
    pub cpus: Option<u32>,
    /// Its nodes are allocations on a Slurm cluster.
    #[serde(default)]
    pub on_slurm: Option<pilots::AllocationPlan>,
}

#[derive(Clone)]
pub(crate) struct PersonalCluster {
    pub dir: PathBuf,
}

impl PersonalCluster {
    pub(crate) fn locate() -> Result<Self> {
        Ok(Self { dir: xdg_dir("XDG_STATE_HOME", ".local/state")? })
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.dir.join("socket")
    }

    /// It need not exist.
    pub(crate) fn config_file() -> Result<PathBuf> {
        Ok(xdg_dir("XDG_CONFIG_HOME", ".config")?.join("muster.toml"))
    }

    /// The folder in which Slurm's command names lead to this program, made on demand.
    pub(crate) fn commands(&self) -> Result<PathBuf> {
        let dir = self.dir.join("bin");
        files::make_dir(&self.dir, 0o700)
            .and_then(|()| muster_host::links::make(&dir))
            .with_context(|| format!("cannot make {}", dir.display()))?;
        Ok(dir)
    }

    pub(crate) fn is_running(&self) -> bool {
        sockets::connect(&self.socket()).is_ok()
    }

    /// The size that it was last given.
    pub(crate) fn size(&self) -> Result<Size> {
        Ok(files::load_secret(&self.dir.join("size"))?.unwrap_or_default())
    }

    /// A home folder may be shared by many hosts, and only one of them may use the state in it.
    pub(crate) fn check_host(&self) -> Result<()> {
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
    pub(crate) fn start(&self, size: Option<Size>) -> Result<()> {
        let turn = files::make_dir(&self.dir, 0o700).and_then(|()| File::create(self.dir.join("start.lock")));
        let turn = turn.with_context(|| {
            format!("cannot keep a cluster's state in {}; set XDG_STATE_HOME to a folder of yours", self.dir.display())
        })?;
        turn.lock()?;
        if self.is_running() {
            return Ok(());
        }
        self.check_host()?;
        fs::write(self.dir.join("host"), os::host_name()?)?;
        size.map_or(Ok(()), |size| files::save_secret(&self.dir.join("size"), &size))?;

        let log = self.dir.join("log");
        let mut daemon = Command::new(std::env::current_exe()?);
        daemon
            .arg(COMMAND)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(OpenOptions::new().append(true).create(true).open(&log)?);
        let mut news = String::new();
        daemon.spawn()?.stdout.context("the cluster's process has no output")?.read_to_string(&mut news)?;
        ensure!(
            news == READY,
            "cannot start a personal cluster: {}",
            if news.is_empty() { format!("see {}", log.display()) } else { news }
        );
        console::inform(format_args!(
            "started a personal cluster, with its state in {}; `muster down` stops it",
            self.dir.display()
        ));
        Ok(())
    }

    /// Returns when the process of a cluster that has been told to stop has ended.
    pub(crate) fn await_exit(&self) -> io::Result<()> {
        File::open(self.dir.join("server.lock"))?.lock_shared()
    }

    /// Is the cluster's process. It tells [`start`](Self::start) how that went on its standard output.
    pub(crate) fn serve(&self) -> Result<()> {
        detach()?;
        let serve = async {
            let started = self.assemble().await;
            console::print(started.as_ref().map_or_else(|error| format!("{error:#}"), |_| READY.into()))?;
            nix::unistd::dup2_stdout(File::create("/dev/null")?)?;
            let server = started?;
            let fleet = self.size()?.on_slurm.map(|plan| Fleet::launch(plan, self.clone()));
            // Its jobs run on, and the socket shows the commands in them that it is meant to come back.
            if let Ending::Terminated = server.wait().await? {
                return Ok(());
            }
            if let Some(fleet) = fleet {
                tokio::task::spawn_blocking(|| fleet.disband()).await?;
            }
            Ok([self.socket(), self.dir.join("host")].iter().try_for_each(fs::remove_file)?)
        };
        own::as_daemon(|| crate::step::block_on(serve))
    }

    async fn assemble(&self) -> Result<Arc<Server>> {
        let host = Some(os::host_name()?).filter(|name| is_host_name(name)).unwrap_or_else(|| "localhost".into());
        let (config, is_virtual) = self.config(&host)?;
        std::env::set_current_dir("/")?;
        let takes_hosts = self.size()?.on_slurm.is_some();
        let names: Vec<_> =
            config.nodes.iter().filter(|_| !takes_hosts).flat_map(|node| node.names.0.clone()).collect();
        let exchange = InProcessNetwork::default();
        let (personal, own_host) = (self.clone(), host.clone());
        let settings = muster_server::Settings {
            read_config: Box::new(move || Ok(personal.config(&own_host)?.0)),
            config_file: Self::config_file()?,
            state_dir: self.dir.clone(),
            address: host.clone(),
            host,
            personal: true,
            takes_hosts,
            owner: nix::unistd::geteuid().as_raw(),
        };
        let server = Server::start(Candidate::claim(settings)?.await_lead(&self.socket()).await?, &exchange).await?;
        for name in names {
            let agent = Agent::start(muster_node::Settings {
                state_dir: self.dir.join("nodes").join(&name),
                network: Network::in_memory(Peer::Agent(name.clone()), &exchange),
                name,
                servers: Vec::new(),
                port: 0,
                socket: self.socket(),
                is_virtual,
                grant: None,
            })?;
            let (tell, joined) = oneshot::channel();
            tokio::spawn(agent.run(Some(tell)));
            joined.await?;
        }
        server.serve_commands(&self.socket())?;
        Ok(server)
    }

    /// The user's `muster.toml`, if they have one, with nodes; and whether those are virtual.
    fn config(&self, host: &str) -> Result<(Config, bool)> {
        let path = Self::config_file()?;
        let mut config = if path.exists() { read_config(&path)? } else { Config::default() };
        let Size { nodes, cpus, on_slurm } = self.size()?;
        if let Some(plan) = on_slurm {
            return Ok((plan.configure(config).with_context(|| path.display().to_string())?, false));
        }
        let is_virtual = nodes.map_or(!config.nodes.is_empty(), |count| count > 1);
        if nodes.is_some() || cpus.is_some() || config.nodes.is_empty() {
            let names = match nodes {
                Some(count @ 2..) => (1..=count).map(|number| format!("node{number}")).collect(),
                _ => vec![host.to_owned()],
            };
            config.nodes = vec![NodeConfig { names: Hosts(names), cpus, ..NodeConfig::default() }];
            config.check().map_err(anyhow::Error::msg).with_context(|| path.display().to_string())?;
        }
        Ok((config, is_virtual))
    }
}

/// Leaves the terminal, and lets go of whatever the user's shell had open, which might be waiting for its end.
fn detach() -> Result<()> {
    nix::unistd::setsid()?;
    let names = fs::read_dir(Path::new("/proc/self/fd"))?.flatten();
    let inherited: Vec<i32> =
        names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&fd| fd > 2).collect();
    for fd in inherited {
        // One of them was the listing's own, and is closed already.
        let _ = nix::unistd::close(fd);
    }
    Ok(())
}
