//! The socket on which a host's commands reach the cluster.
//!
//! The gateway asks the kernel who is connecting, says so to the server, and from then on only carries bytes. Nothing
//! that a client writes can change who it is taken for.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_host::files;
use muster_host::sockets::{self, make_room_for_bursts};
use muster_model::{Identity, Refusal};
use muster_mux::{Stream, accept_streams, splice};
use muster_proto::client::{AgentAddress, Endpoint, Opening};
use muster_proto::hosts::Call;
use muster_proto::relay::Route;
use muster_proto::{PROTOCOL, frame};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::geteuid;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::io::InspectReader;

use crate::forwarding::Forwarder;
use crate::framed;
use crate::names::Names;
use crate::network::{Network, pause_after};
use crate::servers::Servers;

/// A stream of a wide step counts as a connection until its supervisor answers, which shows that its ticket is good.
const MAX_CONNECTIONS_PER_USER: u64 = 4096;

/// A client sends its opening as soon as it has connected.
const OPENING_TIME: Duration = Duration::from_secs(60);

pub struct Gateway {
    host: String,
    servers: Arc<Servers>,
    to_agents: Forwarder,
    user_names: Names,
    group_names: Names,
    connections: Mutex<HashMap<u32, Arc<Semaphore>>>,
}

/// No one user may have the larger part of the daemon's descriptors.
fn connections_per_user() -> usize {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    MAX_CONNECTIONS_PER_USER.min(descriptors / 4) as usize
}

fn route_to(target: Endpoint) -> io::Result<Route> {
    let Endpoint::Supervisor {
        node,
        address,
        visit,
        via,
    } = target
    else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    Ok(Route {
        via,
        to: AgentAddress { node, address },
        visit,
    })
}

/// The far end can then tell a client that has gone from a network that has failed.
async fn carry_until_hang_up(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut upstream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    splice(&mut client, &mut upstream).await;
    upstream.write_all(&frame::HANG_UP).await?;
    upstream.flush().await
}

impl Gateway {
    pub fn new(host: String, servers: Arc<Servers>, to_agents: Network) -> Self {
        Self {
            host,
            servers,
            to_agents: Forwarder::new(to_agents),
            user_names: Names::of_users(),
            group_names: Names::of_groups(),
            connections: Mutex::default(),
        }
    }

    /// Serves the socket from now on.
    pub fn listen(self, socket: &Path) -> Result<()> {
        ensure!(
            sockets::connect(socket).is_err(),
            "another Muster daemon is serving {}; stop it first",
            socket.display()
        );
        let bind = || {
            socket.parent().map_or(Ok(()), |dir| files::make_dir(dir, 0o755))?;
            // By way of a rename, so that no command finds the socket missing, or not yet open to it.
            let draft = socket.with_extension("new");
            let _ = fs::remove_file(&draft);
            let listener = sockets::bind(&draft)?;
            fs::set_permissions(
                &draft,
                Permissions::from_mode(if geteuid().is_root() { 0o666 } else { 0o600 }),
            )?;
            fs::rename(draft, socket)?;
            listener.set_nonblocking(true)?;
            UnixListener::from_std(listener)
        };
        let advice = format!("run as root, or name another socket in {}", sockets::SOCKET_VARIABLE);
        let listener = bind().with_context(|| format!("cannot listen on {} ({advice})", socket.display()))?;
        let gateway = Arc::new(self);
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    // A client whose request cannot be carried finds its connection closed, and tries again.
                    Ok((client, _)) => drop(tokio::spawn(gateway.clone().carry(client))),
                    Err(error) => pause_after(error).await,
                }
            }
        });
        Ok(())
    }

    async fn carry(self: Arc<Self>, mut client: UnixStream) -> io::Result<()> {
        let credentials = client.peer_cred()?;
        let _place = match self.place_for(credentials.uid()) {
            Ok(place) => place,
            Err(refusal) => return framed::send(&mut client, &Err::<(), _>(refusal)).await,
        };
        let opening: Opening = timeout(
            OPENING_TIME,
            framed::receive_up_to(&mut client, frame::MAX_GREETING_BYTES),
        )
        .await??;
        let daemon_uid = geteuid();
        let objection = if opening.protocol > PROTOCOL {
            Some("this command is newer than the daemon on this host; restart the daemon")
        } else if !daemon_uid.is_root() && credentials.uid() != daemon_uid.as_raw() {
            Some("the daemon on this host does not run as root, so it serves only the user who started it")
        } else {
            None
        };
        if let Some(objection) = objection {
            return framed::send(&mut client, &Err::<(), _>(Refusal::Invalid(objection.into()))).await;
        }
        match opening.target {
            Endpoint::Server => {
                let identity = match self.identify(credentials.uid(), credentials.gid()).await {
                    Ok(identity) => identity,
                    Err(error) => {
                        let why = format!("{} cannot look up user {}: {error}", self.host, credentials.uid());
                        return framed::send(&mut client, &Err::<(), _>(Refusal::Unavailable(why))).await;
                    }
                };
                let mut server = self.servers.open().await?;
                framed::send(&mut server, &Call::Client(identity)).await?;
                carry_until_hang_up(client, server).await
            }
            Endpoint::Supervisor { .. } => {
                make_room_for_bursts(&client);
                let mut onward = self.to_agents.open(&route_to(opening.target)?).await?;
                carry_until_hang_up(client, &mut onward.stream).await
            }
            Endpoint::Supervisors => {
                make_room_for_bursts(&client);
                framed::send(&mut client, &Ok::<_, Refusal>(())).await?;
                let opened = move |stream| drop(tokio::spawn(self.clone().carry_stream(credentials.uid(), stream)));
                accept_streams(client, usize::MAX, opened).await;
                Ok(())
            }
        }
    }

    /// One of the streams of an [`Endpoint::Supervisors`].
    async fn carry_stream(self: Arc<Self>, uid: u32, mut client: Stream) -> io::Result<()> {
        let mut place = match self.place_for(uid) {
            Ok(place) => Some(place),
            Err(refusal) => return framed::send(&mut client, &Err::<(), _>(refusal)).await,
        };
        let target = framed::receive_up_to(&mut client, frame::MAX_GREETING_BYTES);
        let route = route_to(timeout(OPENING_TIME, target).await??)?;
        let mut onward = self.to_agents.open(&route).await?;
        // From the supervisor's first answer, the stream no longer counts towards the user's limit.
        let supervisor = InspectReader::new(&mut onward.stream, |_| drop(place.take()));
        carry_until_hang_up(client, supervisor).await
    }

    fn place_for(&self, uid: u32) -> Result<OwnedSemaphorePermit, Refusal> {
        let mut connections = self.connections.lock();
        connections
            .entry(uid)
            .or_insert_with(|| Semaphore::new(connections_per_user()).into())
            .clone()
            .try_acquire_owned()
            .map_err(|_| {
                Refusal::Unavailable(format!(
                    "you have {} connections to Muster on this host, which is the most; let some commands end",
                    connections_per_user()
                ))
            })
    }

    async fn identify(&self, uid: u32, gid: u32) -> io::Result<Identity> {
        let user = self.user_names.find(uid).await?;
        // A group's name decides nothing.
        let group = self.group_names.find(gid).await.ok().flatten();
        Ok(Identity {
            uid,
            gid,
            // Containers often run under an id that has no name.
            user: user.unwrap_or_else(|| uid.to_string()),
            group: group.unwrap_or_else(|| gid.to_string()),
            // The server believes this only of another server.
            host: self.host.clone(),
        })
    }
}
