//! The agent: this host's link to the server, and to its own supervisors.

mod accounts;
mod chores;
mod enrolment;
mod hardware;
mod health;
mod hooks;
mod hosting;
mod idle_supervisors;
mod ledger;
mod logins;
mod records;
mod session;
mod shutdown;
#[cfg(test)]
mod simulation;
mod starting;
mod steps;

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_host::files;
use muster_host::machine::Machine;
use muster_host::site::{Commands, SiteProgram};
use muster_model::{Grant, NodeRegistration};
use muster_net::{Forwarder, Gateway, Network, Relay, Servers};
use muster_proto::VERSION;
use muster_proto::hosts::FromAgent;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, mpsc};

pub use self::enrolment::enrol;
use self::ledger::Ledger;
use crate::cgroup::{CgroupRoots, Home};
use crate::zygote::Zygote;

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
    /// For an agent in another scheduler's job: what it may use, and what that scheduler calls those GPUs.
    pub grant: Option<(Grant, Vec<String>)>,
}

const STEPS_DIR: &str = "steps";

pub struct Agent {
    settings: Settings,
    servers: Arc<Servers>,
    registration: NodeRegistration,
    machine: Mutex<Arc<Machine>>,
    home: Home,
    cgroups: CgroupRoots,
    relay: Relay,
    forwarder: Forwarder,
    state: Mutex<AgentState>,
    /// Tells visitors that some step's supervisor has started, or never will.
    step_settled: Notify,
    monitor: health::Monitor,
    _lock: File,
}

struct AgentState {
    ledger: Ledger<steps::Supervisor>,
    health: health::Health,
    records: records::Records,
    /// The present session's. Without one, notices are dropped, since the next session opens with an inventory.
    to_server: Option<mpsc::UnboundedSender<FromAgent>>,
    hosted_jobs: HashMap<hosting::JobAttempt, hosting::ScratchDir>,
    /// The latest to have ended here.
    ended_jobs: VecDeque<hosting::JobAttempt>,
    is_running_reboot: bool,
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
        let directory = directory_id(&dir)?;
        let incarnation = incarnation(directory)?;
        let machine = hardware::find(&settings, &incarnation)?;
        let home = Home::find();
        let mut cgroups = CgroupRoots::find(&format!("{:08x}", directory as u32), &home);
        if hosting::has_hosted_jobs(&dir.join(STEPS_DIR)) {
            cgroups.find_earlier_jobs();
        }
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
            incarnation,
            uptime_ms: 0,
            missing_capabilities: Vec::new(),
            version: VERSION.into(),
            is_virtual: settings.is_virtual,
            grant: settings.grant.as_ref().map(|(grant, _)| *grant),
        };
        let servers = Arc::new(Servers::new(settings.network.clone(), Vec::new()));
        let (to_server, hosted_jobs, idle_supervisors, chores, accounts, hooks) = Default::default();
        let state = AgentState {
            ledger: Ledger::new(&settings.name),
            health: health::Health::default(),
            records: records::Records::load(&dir)?,
            to_server,
            hosted_jobs,
            ended_jobs: VecDeque::new(),
            is_running_reboot: false,
            zygote: Zygote::beside(home.scope_keeper()),
            idle_supervisors,
            chores,
            accounts,
            hooks,
        };
        let agent = Arc::new(Self {
            forwarder: Forwarder::new(settings.network.clone()),
            settings,
            servers,
            registration,
            machine: Mutex::new(machine.into()),
            home,
            cgroups,
            relay: Relay::default(),
            state: Mutex::new(state),
            step_settled: Notify::new(),
            monitor: health::Monitor::default(),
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
    pub fn serve_commands(self: &Arc<Self>) -> Result<()> {
        let Settings {
            name, network, socket, ..
        } = &self.settings;
        Gateway::new(name.clone(), self.servers.clone(), network.clone()).listen(socket)?;
        if nix::unistd::geteuid().is_root() {
            self.serve_logins()?;
        }
        Ok(())
    }

    /// Whether it has a server to take orders from, or a step that is running.
    pub fn is_of_use(&self) -> bool {
        let state = self.state();
        state.is_connected() || !state.ledger.inventory().running.is_empty()
    }

    fn state(&self) -> MutexGuard<'_, AgentState> {
        self.state.lock()
    }

    fn steps_dir(&self) -> PathBuf {
        self.settings.state_dir.join(STEPS_DIR)
    }

    fn commands_dir(&self) -> PathBuf {
        self.settings.state_dir.join("bin")
    }

    fn site_program(&self, file: &Path, limit: Duration) -> SiteProgram {
        let commands = Commands {
            dir: self.commands_dir(),
            socket: self.settings.socket.clone(),
        };
        SiteProgram::new(file, &commands, limit).variable("SLURMD_NODENAME", &self.settings.name)
    }
}

impl AgentState {
    fn is_connected(&self) -> bool {
        self.to_server.as_ref().is_some_and(|session| !session.is_closed())
    }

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
