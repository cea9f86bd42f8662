//! Streams between daemons: over mutual TLS between hosts, and in memory within one process.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::mux::{Opener, accept_streams};
use crate::{Credentials, tls};

const HANDSHAKE: Duration = Duration::from_secs(10);
const SERVER_NAME: &str = "server.muster";
const AGENT_DOMAIN: &str = ".agent.muster";

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}
pub type Stream = Box<dyn Duplex>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Server,
    Agent(String),
    /// It has no certificate yet.
    Stranger,
}

impl Peer {
    pub(crate) fn certified_name(&self) -> String {
        match self {
            Self::Server => SERVER_NAME.to_owned(),
            Self::Agent(name) => format!("{name}{AGENT_DOMAIN}"),
            Self::Stranger => String::new(),
        }
    }

    pub(crate) fn certified_as(name: &str) -> Self {
        match name.strip_suffix(AGENT_DOMAIN) {
            Some(agent) => Self::Agent(agent.to_owned()),
            None if name == SERVER_NAME => Self::Server,
            None => Self::Stranger,
        }
    }
}

pub struct Incoming {
    pub peer: Peer,
    /// None within a process.
    pub ip: Option<IpAddr>,
    pub stream: Stream,
}

type Handler = Arc<dyn Fn(Incoming) + Send + Sync>;

/// Joins the daemons of one process.
#[derive(Clone, Default)]
pub struct Exchange(Arc<Mutex<HashMap<Peer, Handler>>>);

type Connection = Arc<tokio::sync::Mutex<Option<Opener>>>;

#[derive(Clone)]
pub struct Network(Arc<Medium>);

enum Medium {
    Memory { own: Peer, exchange: Exchange },
    Tls { own: Option<Credentials>, connector: TlsConnector, connections: Mutex<HashMap<(Peer, String), Connection>> },
}

impl Network {
    pub fn in_memory(own: Peer, exchange: &Exchange) -> Self {
        Self(Arc::new(Medium::Memory { own, exchange: exchange.clone() }))
    }

    pub fn tls(own: &Credentials) -> Result<Self> {
        Self::trusting(&own.authority, Some(own))
    }

    /// For a host that knows the cluster's authority, but has yet to enrol.
    pub fn as_stranger(authority: &[u8]) -> Result<Self> {
        Self::trusting(authority, None)
    }

    fn trusting(authority: &[u8], own: Option<&Credentials>) -> Result<Self> {
        let connector = tls::connector(authority, own)?;
        Ok(Self(Arc::new(Medium::Tls { own: own.cloned(), connector, connections: Mutex::default() })))
    }

    /// Fails unless it is really `peer` that answers at `address`.
    pub async fn open(&self, peer: &Peer, address: &str) -> io::Result<Stream> {
        match &*self.0 {
            Medium::Memory { own, exchange } => {
                let handler = exchange.0.lock().unwrap_or_else(PoisonError::into_inner).get(peer).cloned();
                let (near, far) = tokio::io::duplex(256 << 10);
                handler.ok_or(io::ErrorKind::ConnectionRefused)?(Incoming {
                    peer: own.clone(),
                    ip: None,
                    stream: Box::new(far),
                });
                Ok(Box::new(near))
            }
            Medium::Tls { connector, connections, .. } => {
                let key = (peer.clone(), address.to_owned());
                let slot = connections.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
                let opener = async {
                    let mut slot = slot.lock().await;
                    match slot.as_ref().filter(|opener| !opener.is_closed()) {
                        Some(opener) => io::Result::Ok(opener.clone()),
                        None => Ok(slot.insert(dial(connector, peer, address).await?).clone()),
                    }
                };
                timeout(HANDSHAKE, opener).await??.open().await
            }
        }
    }

    /// Gives `handler` every stream that others open. Returns the port, which the kernel picks if `port` is 0.
    pub async fn listen(&self, port: u16, handler: impl Fn(Incoming) + Send + Sync + 'static) -> Result<u16> {
        let handler: Handler = Arc::new(handler);
        match &*self.0 {
            Medium::Memory { own, exchange } => {
                exchange.0.lock().unwrap_or_else(PoisonError::into_inner).insert(own.clone(), handler);
                Ok(0)
            }
            Medium::Tls { own, .. } => {
                let own = own.as_ref().context("a host must enrol before it listens")?;
                let is_server = tls::holder(Some(&[own.certificate.as_slice().into()])) == Peer::Server;
                let acceptor = tls::acceptor(own, is_server)?;
                let everywhere = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
                let listener = TcpListener::bind(&everywhere[..])
                    .await
                    .with_context(|| format!("cannot listen on port {port}"))?;
                let port = listener.local_addr()?.port();
                tokio::spawn(accept(listener, acceptor, handler));
                Ok(port)
            }
        }
    }
}

async fn dial(connector: &TlsConnector, peer: &Peer, address: &str) -> io::Result<Opener> {
    let socket = TcpStream::connect(address).await?;
    tls::tune(&socket)?;
    let name = ServerName::try_from(peer.certified_name()).map_err(io::Error::other)?;
    Ok(Opener::new(connector.connect(name, socket).await?))
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, handler: Handler) {
    loop {
        match listener.accept().await {
            Ok((socket, from)) => {
                let (acceptor, handler) = (acceptor.clone(), handler.clone());
                tokio::spawn(async move {
                    if let Err(error) = serve(socket, from.ip().to_canonical(), acceptor, handler).await {
                        tracing::warn!("turned away a connection from {}: {error}", from.ip().to_canonical());
                    }
                });
            }
            Err(error) => pause_after(error).await,
        }
    }
}

/// Accepting fails when descriptors run out, and trying again at once would only spin.
pub(crate) async fn pause_after(error: io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    sleep(Duration::from_millis(100)).await;
}

async fn serve(socket: TcpStream, ip: IpAddr, acceptor: TlsAcceptor, handler: Handler) -> io::Result<()> {
    tls::tune(&socket)?;
    let socket = timeout(HANDSHAKE, acceptor.accept(socket)).await??;
    let peer = tls::holder(socket.get_ref().1.peer_certificates());
    let mut opened = 0;
    let streams = accept_streams(socket, |stream| {
        opened += 1;
        // A stranger gets one stream, and a moment, in which to enrol.
        if peer != Peer::Stranger || opened == 1 {
            handler(Incoming { peer: peer.clone(), ip: Some(ip), stream });
        }
    });
    match peer {
        Peer::Stranger => timeout(HANDSHAKE, streams).await?,
        _ => streams.await,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::{Authority, KeyRequest, frame};

    fn authority() -> Authority {
        Authority::load_or_create(&tempfile::tempdir().unwrap().path().join("authority")).unwrap()
    }

    fn enrolled(authority: &Authority, name: &str) -> Credentials {
        let (KeyRequest { key, public_key }, token) = (KeyRequest::new().unwrap(), authority.token());
        Credentials {
            certificate: authority.enrol(&token.secret, name, &public_key).unwrap(),
            authority: token.authority,
            key,
        }
    }

    /// Who the listener takes the caller for, or None if the caller gets no answer.
    async fn meet(caller: Network, expected: Peer, listener: &Credentials) -> Option<Peer> {
        let (seen, mut peers) = mpsc::unbounded_channel();
        let answer = move |mut incoming: Incoming| {
            seen.send(incoming.peer).unwrap();
            tokio::spawn(async move { frame::send(&mut incoming.stream, &"hello").await });
        };
        let port = Network::tls(listener).unwrap().listen(0, answer).await.unwrap();
        let mut stream = caller.open(&expected, &format!("127.0.0.1:{port}")).await.ok()?;
        frame::send(&mut stream, &"hello").await.ok()?;
        frame::receive::<String>(&mut stream).await.ok()?;
        peers.recv().await
    }

    #[tokio::test]
    async fn hosts_know_each_other_by_certificate() {
        let (ours, theirs) = (authority(), authority());
        let (server, node1) = (ours.server_credentials().unwrap(), enrolled(&ours, "node1"));
        let as_node1 = || Network::tls(&node1).unwrap();
        let stranger = || Network::as_stranger(&server.authority).unwrap();
        let agent = |name: &str| Peer::Agent(name.into());
        let intruder = Credentials { authority: server.authority.clone(), ..enrolled(&theirs, "node1") };

        assert_eq!(meet(as_node1(), Peer::Server, &server).await, Some(agent("node1")));
        assert_eq!(meet(stranger(), Peer::Server, &server).await, Some(Peer::Stranger));
        assert_eq!(meet(stranger(), agent("node1"), &node1).await, None, "only the server talks to strangers");
        assert_eq!(
            meet(as_node1(), Peer::Server, &enrolled(&ours, "server")).await,
            None,
            "an agent posing as the server"
        );
        assert_eq!(
            meet(as_node1(), Peer::Server, &theirs.server_credentials().unwrap()).await,
            None,
            "another cluster"
        );
        assert_eq!(
            meet(Network::tls(&intruder).unwrap(), Peer::Server, &server).await,
            None,
            "another cluster's agent"
        );
    }

    #[test]
    fn enrolment_needs_the_secret() {
        let (authority, key) = (authority(), KeyRequest::new().unwrap());
        assert!(authority.enrol(&[0; 32], "node1", &key.public_key).is_err());
        let text = authority.token().to_string();
        let folded: crate::Token = format!("{}\r\n{}\n", &text[..80], &text[80..]).parse().unwrap();
        assert!(authority.enrol(&folded.secret, "node1", &key.public_key).is_ok());
    }
}
