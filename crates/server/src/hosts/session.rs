//! An agent's long-lived connection: orders go out, and reports come in.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use muster_model::{Capability, Digest, JobId, NodeRegistration, StepReport};
use muster_net::Stream;
use muster_net::framed::{self, within};
use muster_proto::hosts::{FromAgent, HEARTBEATS_PER_SILENCE, Hello, JoinRefusal, SILENCE, ToAgent, Welcome};
use muster_proto::{PROTOCOL, frame, health};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::mpsc;

use super::adoption::ask_for_launches;
use crate::engine::EngineState;
use crate::engine::dispatch::AgentSession;
use crate::server::Server;
use crate::storage::keys::HostKey;
use crate::storage::lease::VALIDITY;
use crate::storage::{now, unavailable};

/// An agent with this many orders unread is dropped, and catches up when it joins again.
const MAX_UNREAD_ORDERS: usize = 1 << 16;

/// The node's other messages wait meanwhile.
const TIME_TO_LOOK_UP: Duration = Duration::from_secs(2);

/// Puts the report's time on the server's clock.
fn correct_clock(report: &mut StepReport) {
    if let Some((sent, ended)) = report.sent.take().zip(report.ended) {
        report.ended = Some(now().plus_ms(ended.0.saturating_sub(sent.0)));
    }
}

impl Server {
    /// An agent in another process has an address, and a certificate's fingerprint.
    pub(crate) async fn serve_agent(
        self: &Arc<Self>,
        name: String,
        origin: Option<(IpAddr, Digest)>,
        hello: Hello,
        mut stream: Stream,
    ) -> io::Result<()> {
        let missing = hello.missing_capabilities();
        let Hello {
            protocol,
            mut registration,
            port,
            mut inventory,
            ..
        } = hello;
        registration.missing_capabilities = missing.clone();
        let ip = origin.as_ref().map(|(ip, _)| *ip);
        registration.address = ip.map(|ip| SocketAddr::new(ip, port).to_string()).unwrap_or_default();
        for (_, report) in inventory.ended.iter_mut() {
            correct_clock(report);
        }
        let has_heartbeat = ip.is_some() && !missing.contains(&Capability::Heartbeats);
        let mut welcome = Welcome {
            protocol: PROTOCOL,
            epoch: self.lease.epoch,
            servers: self.lease.servers(),
            is_node: false,
            patience: has_heartbeat.then_some(if self.candidate.location.is_shared() {
                VALIDITY
            } else {
                SILENCE
            }),
            unknown_steps: Vec::new(),
            last_job: JobId(0),
            checks: None,
        };

        let mut launches = Vec::new();
        let has_steps = !inventory.running.is_empty() || !inventory.ended.is_empty();
        if has_steps && !missing.contains(&Capability::Adoption) {
            let node = name.clone();
            let unknown = self
                .engine
                .ask(move |state| Ok((state.cluster.steps_to_adopt(&node, &inventory), inventory)));
            let Ok(answer) = unknown.await else { return Ok(()) };
            (welcome.unknown_steps, inventory) = answer;
            if !welcome.unknown_steps.is_empty() {
                launches = ask_for_launches(&mut stream, &welcome).await?;
                welcome.unknown_steps.clear();
            }
        }

        let (orders, unsent) = mpsc::channel(MAX_UNREAD_ORDERS);
        let weak_orders = orders.downgrade();
        let node = name.clone();
        let joined = self.engine.insist(move |state| {
            if let Some(why) = state.objection_to(&node, protocol, &registration, origin.as_ref()) {
                return Ok(Err(why));
            }
            if let Some((ip, fingerprint)) = origin {
                let key = HostKey::Valid { fingerprint, ip };
                state
                    .keys
                    .lock()
                    .set_host(&node, key, &mut state.commit)
                    .map_err(unavailable)?;
            }
            state.note_server_hosts();
            let attended = state.adopt(&node, &inventory, launches).map_err(unavailable)?;
            state
                .sessions
                .insert(node.clone(), AgentSession { orders, ip, missing });
            let is_node = state.cluster.node_joined(&node, registration, inventory);
            Ok(Ok((
                is_node,
                state.cluster.last_job(),
                state.check_settings(&node).filter(|_| is_node),
                attended,
            )))
        });
        let attended;
        (welcome.is_node, welcome.last_job, welcome.checks, attended) = match joined.await {
            Ok((Ok(joined), _)) => joined,
            Ok((Err(why), _)) => return framed::send(&mut stream, &Err::<Welcome, _>(why)).await,
            // That was undone, so the connection just closes, and the agent tries again.
            Err(_) => return Ok(()),
        };
        tracing::info!(
            "{name} joined as a {}",
            if welcome.is_node { "node" } else { "submit host" }
        );
        for job in attended {
            self.expect_return(job, 0);
        }

        let (from_agent, to_agent) = tokio::io::split(stream);
        let ended = tokio::select! {
            ended = self.send_orders(to_agent, welcome, unsent) => ended,
            ended = self.take_messages(&name, from_agent, has_heartbeat.then_some(SILENCE)) => ended,
        };
        tracing::info!(
            "{name} left: {}",
            ended
                .err()
                .map_or("the server closed the connection".into(), |error| error.to_string())
        );
        self.engine.tell(move |state| {
            // A newer connection from the same agent may have taken this one's place.
            let both = state.sessions.get(&name).zip(weak_orders.upgrade());
            if both.is_some_and(|(session, sender)| session.orders.same_channel(&sender)) {
                state.sessions.remove(&name);
                state.cluster.node_left(&name);
            }
        });
        Ok(())
    }

    async fn take_messages(
        &self,
        name: &str,
        from_agent: impl AsyncRead + Unpin,
        patience: Option<Duration>,
    ) -> io::Result<()> {
        let mut from_agent = BufReader::new(from_agent);
        loop {
            let message = within(patience, framed::receive(&mut from_agent)).await?;
            let name = name.to_owned();
            match message {
                FromAgent::Heartbeat => {}
                FromAgent::Ended(step, mut report) => {
                    correct_clock(&mut report);
                    self.engine
                        .tell(move |state| state.cluster.step_reported(&name, step, *report));
                }
                FromAgent::EpilogEnded { job, attempt, failure } => {
                    self.engine
                        .tell(move |state| state.cluster.epilog_ended(&name, job, attempt, failure));
                }
                FromAgent::Checked {
                    mut report,
                    unknown_users,
                } => {
                    if report.failure.is_none() {
                        report.failure = self.confirm_unknown(&unknown_users).await;
                    }
                    self.engine
                        .tell(move |state| state.cluster.node_checked(&name, *report));
                }
                FromAgent::ShuttingDown => self.engine.tell(move |state| state.cluster.node_shutting_down(&name)),
                FromAgent::RebootFailed(why) => self.engine.tell(move |state| state.cluster.reboot_failed(&name, &why)),
            }
        }
    }

    /// Users whom a node does not know are its fault only if this host still knows them.
    async fn confirm_unknown(&self, uids: &[u32]) -> Option<String> {
        let confirm = async {
            for &uid in uids {
                if let Ok(Some(name)) = self.user_names.find(uid).await {
                    return Some(health::cannot_look_up(&name));
                }
            }
            None
        };
        tokio::time::timeout(TIME_TO_LOOK_UP, confirm).await.ok()?
    }

    async fn send_orders(
        &self,
        to_agent: impl AsyncWrite + Unpin,
        welcome: Welcome,
        mut unsent: mpsc::Receiver<ToAgent>,
    ) -> io::Result<()> {
        let mut to_agent = BufWriter::with_capacity(64 << 10, to_agent);
        let mut servers = welcome.servers.clone();
        let pause = welcome.patience.map(|time| time / HEARTBEATS_PER_SILENCE);
        framed::send(&mut to_agent, &Ok::<_, String>(welcome)).await?;
        loop {
            let order = match within(pause, async { Ok(unsent.recv().await) }).await {
                Ok(None) => return Ok(()),
                // A leader that was paused may have orders left from before.
                _ if !self.lease.holds() => return Err(io::Error::other("the lease has run out")),
                Ok(Some(ToAgent::Heartbeat)) if pause.is_none() => continue,
                Ok(Some(order)) => order,
                Err(_) => ToAgent::Heartbeat,
            };
            to_agent.write_all(&frame::encode(&order)?).await?;
            if unsent.is_empty() {
                if pause.is_some() && std::mem::replace(&mut servers, self.lease.servers()) != servers {
                    to_agent
                        .write_all(&frame::encode(&ToAgent::Servers(servers.clone()))?)
                        .await?;
                }
                to_agent.flush().await?;
            }
        }
    }
}

impl EngineState {
    fn objection_to(
        &self,
        name: &str,
        protocol: u32,
        registration: &NodeRegistration,
        origin: Option<&(IpAddr, Digest)>,
    ) -> Option<JoinRefusal> {
        let twin = self.sessions.get(name).and_then(|session| session.ip);
        let why = if protocol > PROTOCOL {
            "the agent is newer than the server; upgrade the server first".into()
        } else if self.is_resting() {
            "it has just had an internal error; its log says more".into()
        } else if self.cluster.has_later_registration(name, registration) {
            "it has had a later request to join".into()
        } else if origin.is_some_and(|(_, fingerprint)| !self.keys.lock().accepts(name, fingerprint)) {
            return Some(JoinRefusal::Revoked);
        } else if let Some((ip, _)) = origin
            && let Some(twin) = twin
            && *ip != twin
        {
            format!("{name} is connected already, from {twin}")
        } else {
            return None;
        };
        Some(JoinRefusal::ForNow(why))
    }
}
