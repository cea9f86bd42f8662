//! Reads a `postgres://` URL, and connects to it.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Error, Result};

/// A database that has answered nothing for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(10);

/// Takes a parameter out of the URL.
fn take(url: &mut String, name: &str) -> Option<String> {
    let (start, query) = url.split_once('?')?;
    let value_of = |pair: &str| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    let value = query.split('&').find_map(value_of)?;
    let others: Vec<_> = query.split('&').filter(|pair| value_of(pair).is_none()).collect();
    *url = format!("{start}?{}", others.join("&"));
    Some(value)
}

pub fn has_password(url: &str) -> bool {
    let mut url = url.to_owned();
    let _unknown_to_the_library = (take(&mut url, "sslmode"), take(&mut url, "sslrootcert"));
    url.parse::<Config>()
        .is_ok_and(|config| config.get_password().is_some())
}

/// The URL with only the hosts and the database's name.
pub(crate) fn without_password(url: &str) -> String {
    let rest = url
        .rsplit_once('@')
        .or(url.split_once("://"))
        .map_or("", |(_, rest)| rest);
    format!("postgres://{}", rest.split('?').next().unwrap_or_default())
}

/// The connection lives on the runtime that this is called on.
pub(super) async fn connect(url: &str) -> Result<Client> {
    // The library leaves certificates to its caller, and so does not know these.
    let mut url = url.to_owned();
    let mode = take(&mut url, "sslmode");
    let root_file = take(&mut url, "sslrootcert");
    let mut config: Config = url.parse()?;
    let mut roots = RootCertStore::empty();
    match (mode.as_deref(), root_file) {
        (None | Some("disable"), None) => config.ssl_mode(SslMode::Disable),
        (None | Some("verify-full" | "require"), Some(file)) => {
            let certificates =
                CertificateDer::pem_file_iter(&file).and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
            roots.add_parsable_certificates(
                certificates.map_err(|error| Error::Refused(format!("cannot read {file}: {error}")))?,
            );
            config.ssl_mode(SslMode::Require)
        }
        _ => {
            return Err(Error::Refused(
                "for TLS, write sslmode=verify-full&sslrootcert=FILE in the URL; for none, leave both out".into(),
            ));
        }
    };
    if let Some(password) = std::env::var_os("PGPASSWORD").filter(|_| config.get_password().is_none()) {
        config.password(password.as_encoded_bytes());
    }
    let patience = config.get_connect_timeout().copied().unwrap_or(SILENCE / 3);
    config
        .target_session_attrs(TargetSessionAttrs::ReadWrite)
        .connect_timeout(patience)
        .tcp_user_timeout(SILENCE)
        .keepalives_idle(SILENCE / 2)
        .keepalives_interval(SILENCE / 10);
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it builds quickly with only a C compiler"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls
        .map_err(|error| Error::Refused(error.to_string()))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let (client, connection) = config.connect(MakeRustlsConnect::new(tls)).await?;
    tokio::spawn(connection);
    Ok(client)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_password_is_shown() {
        for url in [
            "postgres://m:secret@db/muster",
            "postgresql://db/muster?user=m&password=secret",
            "postgres://m:se?cr@et@db/muster",
        ] {
            assert_eq!(without_password(url), "postgres://db/muster");
        }
    }
}
