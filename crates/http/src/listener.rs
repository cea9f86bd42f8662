//! Takes connections, with or without TLS, and no more of them than there is room for.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use muster_client::console;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

/// For a handshake, for a request's head, and for its body.
pub const CLIENT_TIME: Duration = Duration::from_secs(30);

pub enum Listener {
    Tcp(std::net::TcpListener, Option<TlsAcceptor>),
    Unix(std::os::unix::net::UnixListener),
}

pub fn tls([certificates, key]: &[PathBuf; 2]) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificates)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", certificates.display()))?;
    let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read a key from {}", key.display()))?;
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it builds quickly with only a C compiler"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(Arc::new(config.context("the certificate and the key do not make a pair")?).into())
}

impl Listener {
    pub fn bind(address: &str, tls: Option<TlsAcceptor>) -> Result<Self> {
        let cannot = || format!("cannot listen at {address}; write HOST:PORT or unix:PATH");
        if let Some(path) = address.strip_prefix("unix:") {
            let is_socket = std::fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
            if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
                std::fs::remove_file(path)?;
            }
            let listener = std::os::unix::net::UnixListener::bind(path).with_context(cannot)?;
            listener.set_nonblocking(true)?;
            console::inform(format_args!("listening at {address}"));
            return Ok(Self::Unix(listener));
        }
        let any_host = if address.starts_with(':') { "0.0.0.0" } else { "" };
        let listener = std::net::TcpListener::bind(format!("{any_host}{address}")).with_context(cannot)?;
        listener.set_nonblocking(true)?;
        let bound = listener.local_addr()?;
        if tls.is_none() && !bound.ip().is_loopback() {
            console::warn(format_args!(
                "{bound} can be reached from other hosts, and whoever sees a secret on its way can act as its owner\n\
                 Give it a certificate and a key, or listen at 127.0.0.1 behind a proxy."
            ));
        }
        console::inform(format_args!(
            "listening at http{}://{bound}",
            if tls.is_some() { "s" } else { "" }
        ));
        Ok(Self::Tcp(listener, tls))
    }

    async fn accept(self, router: Router, room: Arc<Semaphore>) -> Result<()> {
        // Axum's listeners wait out such errors as a lack of descriptors.
        use axum::serve::Listener as Patient;
        match self {
            Self::Unix(listener) => {
                let mut listener = UnixListener::from_std(listener)?;
                loop {
                    let (socket, _) = Patient::accept(&mut listener).await;
                    let (place, router) = (room.clone().acquire_owned().await?, router.clone());
                    tokio::spawn(async move { (converse(socket, router).await, place) });
                }
            }
            Self::Tcp(listener, tls) => {
                let mut listener = TcpListener::from_std(listener)?;
                loop {
                    let (socket, _) = Patient::accept(&mut listener).await;
                    let _ = socket.set_nodelay(true);
                    let (place, router, tls) = (room.clone().acquire_owned().await?, router.clone(), tls.clone());
                    tokio::spawn(async move {
                        match tls {
                            None => converse(socket, router).await,
                            Some(tls) => {
                                if let Ok(Ok(stream)) = tokio::time::timeout(CLIENT_TIME, tls.accept(socket)).await {
                                    converse(stream, router).await;
                                }
                            }
                        }
                        drop(place);
                    });
                }
            }
        }
    }
}

/// A client that breaks off has nothing more to be told.
pub async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(CLIENT_TIME);
    let _ = http
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades()
        .await;
}

pub async fn serve(listeners: Vec<Listener>, router: Router, max_connections: u32) -> Result<()> {
    let room = Arc::new(Semaphore::new(max_connections as usize));
    let mut all = JoinSet::from_iter(
        listeners
            .into_iter()
            .map(|listener| listener.accept(router.clone(), room.clone())),
    );
    all.join_next().await.context("there is nowhere to listen")??
}
