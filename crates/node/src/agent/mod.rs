//! The agent: this host's link to the server, and to its own supervisors.

mod accounts;
mod chores;
mod enrolment;
mod health;
mod hooks;
mod hosting;
mod idle_supervisors;
mod ledger;
mod records;
mod session;
#[cfg(test)]
mod simulation;
mod starting;
mod steps;

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use muster_host::files;
use muster_host::machine::{Machine, Scan};
use muster_model::{Grant, NodeRegistration};
use muster_net::{Gateway, Network, Relay, Servers};
use muster_proto::VERSION;
use muster_proto::hosts::FromAgent;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, mpsc};

pub use self::enrolment::enrol;
use self::ledger::Ledger;
use crate::cgroup::CgroupRoots;
use crate::zygote::Zygote;

/// The `PATH` of programs that the agent runs itself.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Settings {
    pub name: String,
    /// An absolute path.
    pub state_dir: PathBuf,
    pub network: Network,
    /// None within a process. The agent adds those that a leader tells it of.
    pub servers: Vec<String>,
    /// Where other agents reach this one.
    pub port: u16,
    /// Where this host's commands reach the cluster.
    pub socket: PathBuf,
    /// The node is one of several nodes on this machine.
    pub is_virtual: bool,
    /// For an agent in another scheduler's job: what it may use, and the ordinals of those GPUs.
    pub grant: Option<(Grant, Vec<u32>)>,
}

pub struct Agent {
    settings: Settings,
    servers: Arc<Servers>,
    registration: NodeRegistration,
    machine: Machine,
    cgroups: CgroupRoots,
    relay: Relay,
    state: Mutex<AgentState>,
    /// Tells visitors that some step's supervisor has started, or never will.
    step_settled: Notify,
    /// Held while the node is being checked.
    checking: Arc<tokio::sync::Mutex<()>>,
    _lock: File,
}

struct AgentState {
    ledger: Ledger<steps::Supervisor>,
    health: health::Health,
    records: records::Records,
    /// The present session's. Without one, notices are dropped, since the next session opens with an inventory.
    to_server: Option<mpsc::UnboundedSender<FromAgent>>,
    hosted_jobs: HashMap<hosting::JobAttempt, hosting::ScratchDir>,
    zygote: Zygote,
    idle_supervisors: Vec<idle_supervisors::IdleSupervisor>,
    chores: Vec<chores::Chore>,
    accounts: accounts::Cache,
    hooks: hooks::Hooks,
}

impl Agent {
    /// Finds the supervisors that an earlier agent left running.
    pub fn start(settings: Settings) -> Result<Arc<Self>> {
        let dir = settings.state_dir.clone();
        let lock = files::claim_state_dir(&dir, "agent")?;
        let scan = if settings.is_virtual {
            Scan::WithoutGpus
        } else {
            Scan::WithGpus
        };
        let mut machine = Machine::find(scan).context("cannot find this host's CPUs")?;
        for (_, gpus) in settings.grant.iter() {
            machine.put_gpus_first(gpus);
        }
        let directory = directory_id(&dir)?;
        let cgroups = CgroupRoots::find(&format!("{:08x}", directory as u32));
        let registration = NodeRegistration {
            found: machine.hardware()?,
            topology: machine.topology(),
            cannot_enforce: cgroups.cannot_enforce(),
            address: String::new(),
            host: nix::unistd::gethostname()?
                .to_string_lossy()
                .split('.')
                .next()
                .unwrap_or_default()
                .into(),
            incarnation: incarnation(directory)?,
            uptime_ms: 0,
            missing_capabilities: Vec::new(),
            version: VERSION.into(),
            is_virtual: settings.is_virtual,
            grant: settings.grant.as_ref().map(|(grant, _)| *grant),
        };
        let servers = Arc::new(Servers::new(settings.network.clone(), Vec::new()));
        let (to_server, hosted_jobs, zygote, idle_supervisors, chores, accounts, hooks) = Default::default();
        let state = AgentState {
            ledger: Ledger::new(&settings.name),
            health: health::Health::default(),
            records: records::Records::load(&dir)?,
            to_server,
            hosted_jobs,
            zygote,
            idle_supervisors,
            chores,
            accounts,
            hooks,
        };
        let agent = Arc::new(Self {
            settings,
            servers,
            registration,
            machine,
            cgroups,
            relay: Relay::default(),
            state: Mutex::new(state),
            step_settled: Notify::new(),
            checking: Arc::default(),
            _lock: lock,
        });
        agent.try_servers(files::load_secret(&agent.servers_file())?.unwrap_or_default());
        let prepare = || {
            files::make_dir(&agent.steps_dir(), 0o711)?;
            muster_host::links::make(&agent.commands_dir())?;
            agent.adopt_steps()
        };
        prepare().with_context(|| format!("cannot use {} as the state directory", dir.display()))?;
        Ok(agent)
    }

    /// Starts to serve this host's commands.
    pub fn serve_commands(&self) -> Result<()> {
        let Settings {
            name, network, socket, ..
        } = &self.settings;
        Gateway::new(name.clone(), self.servers.clone(), network.clone()).listen(socket)
    }

    /// Whether it has a server to take orders from, or a step that is running.
    pub fn is_of_use(&self) -> bool {
        let state = self.state();
        state.to_server.as_ref().is_some_and(|session| !session.is_closed())
            || !state.ledger.inventory().running.is_empty()
    }

    fn state(&self) -> MutexGuard<'_, AgentState> {
        self.state.lock()
    }

    fn steps_dir(&self) -> PathBuf {
        self.settings.state_dir.join("steps")
    }

    fn commands_dir(&self) -> PathBuf {
        self.settings.state_dir.join("bin")
    }
}

impl AgentState {
    /// Ends the present session.
    fn join_again(&mut self) {
        self.to_server = None;
    }

    fn notify(&self, message: FromAgent) {
        if let Some(to_server) = &self.to_server {
            let _ = to_server.send(message);
        }
    }
}

/// The files that keep a step from starting twice are not synced, so they can be trusted only within one boot of
/// the host and one life of the state directory.
fn incarnation(directory: u64) -> Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the kernel's boot id")?;
    Ok(format!("{}/{directory:x}", boot.trim()))
}

/// A random number that lasts as long as the state directory.
fn directory_id(state_dir: &Path) -> Result<u64> {
    let path = state_dir.join("incarnation");
    if let Some(id) = files::load_secret(&path)? {
        return Ok(id);
    }
    let id = u64::from_ne_bytes(muster_host::random()?);
    files::save_secret(&path, &id).map(|()| id)
}
