//! Keeps the agent joined to the server, and lets other agents' clients visit its supervisors.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use muster_host::{files, systemd};
use muster_model::{Capability, Inventory, NodeRegistration, StepReport};
use muster_net::framed::{self, within};
use muster_net::{Incoming, Stream};
use muster_proto::hosts::{Call, FromAgent, HEARTBEATS_PER_SILENCE, Hello, JoinRefusal, SILENCE, ToAgent, Welcome};
use muster_proto::{PROTOCOL, frame};
use nix::sys::wait::waitpid;
use nix::time::ClockId;
use tokio::io::{AsyncRead, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

use super::{Agent, enrolment};
use crate::lease::Lease;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(600);

/// Waits longer after each failure, and logs only when the cause changes.
pub(super) struct Retries {
    backoff: muster_host::Backoff,
    last_cause: String,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            backoff: muster_host::Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
            last_cause: String::new(),
        }
    }
}

impl Retries {
    pub(super) async fn wait(&mut self, servers: &[String], cause: &io::Error) {
        if self.last_cause != cause.to_string() {
            self.last_cause = cause.to_string();
            tracing::warn!(
                "no contact with the server {}: {cause}; trying again",
                servers.join(" or ")
            );
        }
        tokio::time::sleep(self.backoff.next_pause()).await;
    }
}

/// Lets the server tell how far this host's clock is from its own.
fn stamp(report: &mut StepReport) {
    report.sent = Some(SystemTime::now().into());
}

impl Agent {
    /// Runs for ever, unless the port cannot be had, the host is revoked or the jobs' scope is stopped. `ready` is sent
    /// when the node has first joined and been checked.
    pub async fn run(self: Arc<Self>, ready: Option<oneshot::Sender<()>>) -> Result<Infallible> {
        tokio::spawn(self.clone().monitor_health(ready));
        let Some(keeper) = self.home.scope_keeper() else {
            return self.stay_joined().await;
        };
        tokio::select! {
            ended = self.stay_joined() => ended,
            _ = spawn_blocking(move || waitpid(keeper, None)) => bail!("the scope of this agent's jobs has been stopped"),
        }
    }

    async fn stay_joined(self: &Arc<Self>) -> Result<Infallible> {
        let agent = self.clone();
        let port = self
            .settings
            .network
            .listen(self.settings.port, move |incoming| {
                drop(tokio::spawn(agent.clone().answer(incoming)))
            })
            .await?;
        let mut retries = Retries::default();
        loop {
            let Err(cause) = self.session(port, &mut retries).await;
            if cause.get_ref().and_then(|inner| inner.downcast_ref()) == Some(&JoinRefusal::Revoked) {
                // The server has given up this host's jobs, and may be running them elsewhere.
                self.stop_every_step().await;
                enrolment::discard_key(&self.settings.state_dir)?;
                return Err(JoinRefusal::Revoked.into());
            }
            if cause.kind() == io::ErrorKind::TimedOut {
                self.servers.abandon_leader();
            }
            let servers = self.servers.addresses().clone();
            retries.wait(&servers, &cause).await;
        }
    }

    async fn session(self: &Arc<Self>, port: u16, retries: &mut Retries) -> io::Result<Infallible> {
        let mut stream = self.servers.open().await?;
        let (to_server, mut unsent) = mpsc::unbounded_channel();
        let mut inventory = {
            let mut state = self.state();
            state.to_server = Some(to_server);
            Inventory {
                hosted: Vec::from_iter(BTreeSet::from_iter(
                    state.hosted_jobs.keys().chain(state.hooks.keys()).copied(),
                )),
                reports_health: true,
                last_steps: state.records.last_steps(),
                recent_job: state.records.recent_job,
                ..state.ledger.inventory()
            }
        };
        for (_, report) in inventory.ended.iter_mut() {
            stamp(report);
        }
        let uptime_ms = Duration::from(ClockId::CLOCK_BOOTTIME.now()?).as_millis() as u64;
        let hello = Hello {
            protocol: PROTOCOL,
            capabilities: Capability::ALL.into(),
            registration: NodeRegistration {
                uptime_ms,
                topology: self.machine().topology(),
                ..self.registration.clone()
            },
            port,
            inventory,
        };
        let Welcome {
            epoch,
            servers,
            is_node,
            patience,
            last_job,
            checks,
            ..
        } = self.greet(&mut stream, hello).await?;
        self.note_job_id(last_job);
        if !self.state().ledger.follows(epoch) {
            self.servers.abandon_leader();
            return Err(io::Error::other(
                "this server has been replaced by a newer leader; if that is wrong, restart this agent",
            ));
        }
        self.learn_of_servers(servers);
        *retries = Retries::default();
        if let Some(settings) = checks {
            self.keep_shared_memory();
            self.begin_checks(*settings);
        }
        tracing::info!(
            "{} joined as a {}",
            self.settings.name,
            if is_node { "node" } else { "submit host" }
        );

        let (from_server, mut to_server) = tokio::io::split(stream);
        let report = async {
            let pause = patience.map(|_| SILENCE / HEARTBEATS_PER_SILENCE);
            while let Some(mut message) = within(pause, async { Ok(unsent.recv().await) })
                .await
                .unwrap_or(Some(FromAgent::Heartbeat))
            {
                if let FromAgent::Ended(_, report) = &mut message {
                    stamp(report);
                }
                framed::send(&mut to_server, &message).await?;
            }
            Err(io::Error::other("the inventory has changed"))
        };
        tokio::select! {
            ended = self.obey(from_server, patience) => ended,
            ended = report => ended,
        }
    }

    /// logind would otherwise take a job's shared memory away when its user logs out of the node.
    fn keep_shared_memory(&self) {
        static ONCE: Once = Once::new();
        let keep = || {
            if systemd::removes_ipc()
                && let Err(error) = systemd::keep_ipc()
            {
                tracing::warn!("cannot turn logind's RemoveIPC off: {error}");
            }
        };
        if self.home.scope_keeper().is_some() {
            ONCE.call_once(|| drop(spawn_blocking(keep)));
        }
    }

    /// A server that has been restored first asks about the steps that it lacks.
    async fn greet(&self, server: &mut Stream, hello: Hello) -> io::Result<Welcome> {
        within(Some(SILENCE), framed::send(server, &Call::Join(Box::new(hello)))).await?;
        loop {
            let answer: Result<Welcome, JoinRefusal> = within(Some(SILENCE), framed::receive(server)).await?;
            let welcome = answer.map_err(io::Error::other)?;
            if welcome.unknown_steps.is_empty() {
                return Ok(welcome);
            }
            for step in welcome.unknown_steps {
                within(Some(SILENCE), framed::send(server, &self.launch_of(step))).await?;
            }
        }
    }

    pub(super) fn servers_file(&self) -> PathBuf {
        self.settings.state_dir.join("servers")
    }

    /// Returns whether the list has changed.
    pub(super) fn try_servers(&self, told: Vec<String>) -> bool {
        let configured = &self.settings.servers;
        let all = Vec::from_iter(
            configured
                .iter()
                .cloned()
                .chain(told.into_iter().filter(|told| !configured.contains(told))),
        );
        std::mem::replace(&mut *self.servers.addresses(), all.clone()) != all
    }

    /// Saves the servers' addresses, so that this host finds a leader even if it restarts after the one that it was
    /// given has gone.
    fn learn_of_servers(&self, told: Vec<String>) {
        if self.try_servers(told.clone())
            && let Err(error) = files::save_secret(&self.servers_file(), &told)
        {
            tracing::warn!("{error:#}");
        }
    }

    async fn obey(
        self: &Arc<Self>,
        from_server: impl AsyncRead + Unpin,
        patience: Option<Duration>,
    ) -> io::Result<Infallible> {
        let mut from_server = BufReader::with_capacity(64 << 10, from_server);
        // A node whose disk is full must still hear the server. Its checks will report the disk.
        let mut lease = Lease::take(&self.settings.state_dir, patience.is_some()).ok();
        loop {
            let order = within(patience, framed::receive(&mut from_server)).await?;
            lease.iter_mut().for_each(Lease::renew);
            match order {
                ToAgent::Heartbeat => {}
                ToAgent::Servers(told) => self.learn_of_servers(told),
                ToAgent::Launch(launch) => self.launch(launch.key(), async { Ok(*launch) }),
                ToAgent::LaunchRelayed(order) => self.launch(order.step, self.clone().fetch(*order)),
                ToAgent::Control(step, control) => self.control(step, control),
                ToAgent::Checks(settings) => self.change_checks(*settings),
                ToAgent::Reboot(line) => self.reboot(line),
                ToAgent::Forget(step) => self.forget(step),
                ToAgent::Vacate { job, attempt, keep } => self.vacate((job, attempt), keep),
                ToAgent::Epilog {
                    program,
                    job,
                    variables,
                    timeout_seconds,
                    ..
                } => self.epilog(program, (job.id, job.attempt), &variables, timeout_seconds),
            }
        }
    }

    async fn answer(self: Arc<Self>, Incoming { mut stream, .. }: Incoming) -> io::Result<()> {
        match framed::receive_up_to(&mut stream, frame::MAX_GREETING_BYTES).await? {
            Call::Visit(visit) => self.admit(visit, stream).await,
            Call::Fetch(step, ticket) => self.relay.serve(step, &ticket, stream).await,
            Call::Forward(route) => self.forwarder.serve(&route, stream).await,
            Call::Ping => framed::send(&mut stream, &()).await,
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}
