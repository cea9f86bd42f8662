//! Mutual TLS, with the cluster's own authority as the only root.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use muster_proto::hosts::SILENCE;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::authority::Credentials;
use crate::peer::Peer;

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it builds quickly with only a C compiler"
)]
fn ring() -> Arc<CryptoProvider> {
    // Its own first choice, P-384, makes a handshake take three times as long.
    Arc::new(CryptoProvider {
        kx_groups: vec![kx_group::X25519],
        ..rustls::crypto::ring::default_provider()
    })
}

fn roots(authority: &[u8]) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from(authority))
        .context("the cluster's certificate is cut short or changed")?;
    Ok(Arc::new(roots))
}

fn chain_and_key(credentials: &Credentials) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    (
        vec![credentials.certificate.to_vec().into()],
        PrivatePkcs8KeyDer::from(credentials.key.to_vec()).into(),
    )
}

/// Without credentials, a host can only enrol.
pub(crate) fn connector(authority: &[u8], credentials: Option<&Credentials>) -> Result<TlsConnector> {
    let config = ClientConfig::builder_with_provider(ring()).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots(authority)?);
    let config = match credentials.map(chain_and_key) {
        Some((chain, key)) => config.with_client_auth_cert(chain, key)?,
        None => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

pub(crate) fn acceptor(credentials: &Credentials, admits_strangers: bool) -> Result<TlsAcceptor> {
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(&credentials.authority)?, ring());
    let verifier = if admits_strangers {
        verifier.allow_unauthenticated()
    } else {
        verifier
    }
    .build()?;
    let (chain, key) = chain_and_key(credentials);
    let config = ServerConfig::builder_with_provider(ring()).with_safe_default_protocol_versions()?;
    let mut config = config
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    // Connections last, so there is hardly ever one to resume.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

/// Who a verified certificate says that its holder is.
pub(crate) fn holder(chain: Option<&[CertificateDer]>) -> Peer {
    let certificate = chain
        .and_then(<[_]>::first)
        .and_then(|der| webpki::EndEntityCert::try_from(der).ok());
    certificate
        .and_then(|certificate| certificate.valid_dns_names().next().map(Peer::certified_as))
        .unwrap_or(Peer::Stranger)
}

/// The kernel's own probes find a dead peer.
pub(crate) fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let socket = SockRef::from(socket);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(SILENCE / 2).with_interval(SILENCE / 10))?;
    socket.set_tcp_user_timeout(Some(SILENCE))
}
