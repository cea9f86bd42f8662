//! Streams between daemons: over mutual TLS between hosts, and in memory within one process.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use muster_host::sockets::BURST_BYTES;
use muster_model::Digest;
use muster_mux::{Stream, StreamOpener, accept_streams};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::authority::{Credentials, fingerprint};
use crate::peer::Peer;
use crate::tls;

pub(crate) const HANDSHAKE: Duration = Duration::from_secs(10);
/// By itself rustls reads 4 KB at a time.
const READ_BYTES: usize = 64 << 10;

pub struct Incoming {
    pub peer: Peer,
    /// None within a process.
    pub ip: Option<IpAddr>,
    /// None within a process, and for a stranger.
    pub fingerprint: Option<Digest>,
    pub stream: Stream,
}

type Handler = Arc<dyn Fn(Incoming) + Send + Sync>;

/// Joins the daemons of one process.
#[derive(Clone, Default)]
pub struct InProcessNetwork(Arc<Mutex<HashMap<Peer, Handler>>>);

#[derive(Clone)]
pub struct Network(Arc<Medium>);

enum Medium {
    Memory {
        own: Peer,
        exchange: InProcessNetwork,
    },
    Tls {
        own: Option<Credentials>,
        connector: TlsConnector,
        /// The latest to each peer, with its address.
        connections: Mutex<HashMap<Peer, (String, StreamOpener)>>,
        dials: Mutex<HashMap<(Peer, String), Weak<Dial>>>,
    },
}

/// The outcome of a dial, for all who want that connection while it is being made.
type Dial = OnceCell<Result<StreamOpener, Arc<io::Error>>>;

impl Network {
    pub fn in_memory(own: Peer, exchange: &InProcessNetwork) -> Self {
        Self(Arc::new(Medium::Memory {
            own,
            exchange: exchange.clone(),
        }))
    }

    pub fn tls(credentials: &Credentials) -> Result<Self> {
        Self::trusting(&credentials.authority, Some(credentials))
    }

    /// The network of a host that knows the cluster's authority, but has yet to enrol.
    pub fn as_stranger(authority: &[u8]) -> Result<Self> {
        Self::trusting(authority, None)
    }

    fn trusting(authority: &[u8], credentials: Option<&Credentials>) -> Result<Self> {
        let connector = tls::connector(authority, credentials)?;
        Ok(Self(Arc::new(Medium::Tls {
            own: credentials.cloned(),
            connector,
            connections: Mutex::default(),
            dials: Mutex::default(),
        })))
    }

    /// Fails unless it is really `peer` that answers at `address`.
    pub async fn open(&self, peer: &Peer, address: &str) -> io::Result<Stream> {
        match &*self.0 {
            Medium::Memory { own, exchange } => {
                let handler = exchange.0.lock().get(peer).cloned();
                let (near, far) = tokio::io::duplex(256 << 10);
                handler.ok_or(io::ErrorKind::ConnectionRefused)?(Incoming {
                    peer: own.clone(),
                    ip: None,
                    fingerprint: None,
                    stream: Box::new(far),
                });
                Ok(Box::new(near))
            }
            // Users choose the address, so only callers with the same one share a dial, and a failure is not kept.
            Medium::Tls { connections, dials, .. } => {
                if let Some(opener) = self.connection(peer, address) {
                    return opener.open().await;
                }
                let dial = join_dial(&mut dials.lock(), (peer.clone(), address.to_owned()));
                let connect = async || {
                    let opener = self.dial(peer, address).await?;
                    connections
                        .lock()
                        .insert(peer.clone(), (address.to_owned(), opener.clone()));
                    Ok(opener)
                };
                match dial.get_or_init(connect).await {
                    Ok(opener) => opener.open().await,
                    Err(error) => Err(io::Error::new(error.kind(), error.clone())),
                }
            }
        }
    }

    fn connection(&self, peer: &Peer, address: &str) -> Option<StreamOpener> {
        let Medium::Tls { connections, .. } = &*self.0 else {
            return None;
        };
        let (known_address, opener) = connections.lock().get(peer)?.clone();
        (known_address == address && !opener.is_closed()).then_some(opener)
    }

    /// Ends every stream that has been opened to `peer` at `address`.
    pub(crate) fn disconnect(&self, peer: &Peer, address: &str) {
        if let Some(connection) = self.connection(peer, address) {
            connection.close();
        }
    }

    pub(crate) async fn dial(&self, peer: &Peer, address: &str) -> io::Result<StreamOpener> {
        let Medium::Tls { connector, .. } = &*self.0 else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let name = ServerName::try_from(peer.certified_name()).map_err(io::Error::other)?;
        let connect = async {
            let socket = TcpStream::connect(address).await?;
            tls::tune(&socket)?;
            connector
                .connect_with(name, BufReader::with_capacity(READ_BYTES, socket), |tls| {
                    tls.set_buffer_limit(Some(BURST_BYTES))
                })
                .await
        };
        Ok(StreamOpener::new(timeout(HANDSHAKE, connect).await??))
    }

    /// Gives `handler` every stream that others open. Returns the port, which the kernel picks if `port` is 0.
    pub async fn listen(&self, port: u16, handler: impl Fn(Incoming) + Send + Sync + 'static) -> Result<u16> {
        let handler: Handler = Arc::new(handler);
        match &*self.0 {
            Medium::Memory { own, exchange } => {
                exchange.0.lock().insert(own.clone(), handler);
                Ok(0)
            }
            Medium::Tls { own, .. } => {
                let own = own.as_ref().context("a host must enrol before it listens")?;
                let is_server = tls::holder(Some(&[own.certificate.as_slice().into()])) == Peer::Server;
                let acceptor = tls::acceptor(own, is_server)?;
                let everywhere = [
                    (Ipv6Addr::UNSPECIFIED, port).into(),
                    (Ipv4Addr::UNSPECIFIED, port).into(),
                ];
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

fn join_dial(dials: &mut HashMap<(Peer, String), Weak<Dial>>, key: (Peer, String)) -> Arc<Dial> {
    if let Some(dial) = dials
        .get(&key)
        .and_then(Weak::upgrade)
        .filter(|dial| !dial.initialized())
    {
        return dial;
    }
    let dial = Arc::default();
    dials.retain(|_, dial| dial.strong_count() > 0);
    dials.insert(key, Arc::downgrade(&dial));
    dial
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, handler: Handler) {
    loop {
        match listener.accept().await {
            Ok((socket, from)) => {
                let acceptor = acceptor.clone();
                let handler = handler.clone();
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
pub async fn pause_after(error: io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    sleep(Duration::from_millis(100)).await;
}

async fn serve(socket: TcpStream, ip: IpAddr, acceptor: TlsAcceptor, handler: Handler) -> io::Result<()> {
    tls::tune(&socket)?;
    let socket = BufReader::with_capacity(READ_BYTES, socket);
    let socket = timeout(
        HANDSHAKE,
        acceptor.accept_with(socket, |tls| tls.set_buffer_limit(Some(BURST_BYTES))),
    )
    .await??;
    let chain = socket.get_ref().1.peer_certificates();
    let peer = tls::holder(chain);
    let fingerprint = chain.and_then(<[_]>::first).map(|certificate| fingerprint(certificate));
    let is_stranger = peer == Peer::Stranger;
    let opened = move |stream| {
        handler(Incoming {
            peer: peer.clone(),
            ip: Some(ip),
            fingerprint: fingerprint.clone(),
            stream,
        })
    };
    match is_stranger {
        // A stranger gets one stream, and a moment, in which to enrol.
        true => timeout(HANDSHAKE, accept_streams(socket, 1, opened)).await?,
        false => accept_streams(socket, usize::MAX, opened).await,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::authority::{Authority, JoinSecret, KeyRequest};
    use crate::framed;

    fn authority() -> Authority {
        Authority::new().unwrap()
    }

    fn enrolled(authority: &Authority, name: &str) -> Credentials {
        let KeyRequest { key, public_key } = KeyRequest::new().unwrap();
        let token = authority.token(&JoinSecret::new().unwrap());
        Credentials {
            certificate: authority.enrol(name, &public_key).unwrap(),
            authority: token.authority,
            key,
        }
    }

    /// Who the listener takes the caller for, or None if the caller gets no answer.
    async fn meet(caller: Network, expected: Peer, listener: &Credentials) -> Option<Peer> {
        let (seen, mut peers) = mpsc::unbounded_channel();
        let answer = move |mut incoming: Incoming| {
            seen.send(incoming.peer).unwrap();
            tokio::spawn(async move { framed::send(&mut incoming.stream, &"hello").await });
        };
        let port = Network::tls(listener).unwrap().listen(0, answer).await.unwrap();
        let mut stream = caller.open(&expected, &format!("127.0.0.1:{port}")).await.ok()?;
        framed::send(&mut stream, &"hello").await.ok()?;
        framed::receive::<String>(&mut stream).await.ok()?;
        peers.recv().await
    }

    #[tokio::test]
    async fn hosts_know_each_other_by_certificate() {
        let ours = authority();
        let theirs = authority();
        let server = ours.server_credentials().unwrap();
        let node1 = enrolled(&ours, "node1");
        let as_node1 = || Network::tls(&node1).unwrap();
        let stranger = || Network::as_stranger(&server.authority).unwrap();
        let agent = |name: &str| Peer::Agent(name.into());
        let intruder = Credentials {
            authority: server.authority.clone(),
            ..enrolled(&theirs, "node1")
        };

        assert_eq!(meet(as_node1(), Peer::Server, &server).await, Some(agent("node1")));
        assert_eq!(meet(stranger(), Peer::Server, &server).await, Some(Peer::Stranger));
        assert_eq!(
            meet(stranger(), agent("node1"), &node1).await,
            None,
            "only the server talks to strangers"
        );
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

    #[tokio::test]
    async fn streams_that_get_no_answer_hold_up_no_others() {
        let credentials = authority().server_credentials().unwrap();
        let (seen, mut accepted) = mpsc::unbounded_channel();
        let network = Network::tls(&credentials).unwrap();
        let port = network
            .listen(0, move |incoming| drop(seen.send(incoming)))
            .await
            .unwrap();
        let mut open = Vec::new();
        for _ in 0..600 {
            let mut stream = network.open(&Peer::Server, &format!("127.0.0.1:{port}")).await.unwrap();
            framed::send(&mut stream, &"hello").await.unwrap();
            open.push((stream, accepted.recv().await.unwrap()));
        }
        assert_eq!(
            framed::receive::<String>(&mut open[599].1.stream).await.unwrap(),
            "hello"
        );
    }

    #[test]
    fn a_folded_token_still_has_its_secret() {
        let secret = JoinSecret::new().unwrap();
        let text = authority().token(&secret).to_string();
        let folded: crate::Token = format!("{}\r\n{}\n", &text[..80], &text[80..]).parse().unwrap();
        assert!(secret.admits(&folded.secret) && !secret.admits(&[0; 32]));
    }
}
