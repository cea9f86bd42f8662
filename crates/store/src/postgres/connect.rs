//! Connects to the first of a URL's hosts that takes writes. A connection lives on the runtime that makes it.

use std::time::Duration;

use tokio_postgres::config::{Host, SslMode as Encryption, TargetSessionAttrs};
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address;
use super::tls::SslMode;
use crate::{Error, Result};

/// A database that has answered nothing for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(10);

pub(super) struct Connection {
    pub client: Client,
    /// It crosses a network without encryption.
    pub is_exposed: bool,
}

pub(super) async fn connect(url: &str) -> Result<Connection> {
    let (config, tls) = address::parse(url)?;
    let connector = tls.connector().map_err(Error::Refused)?;
    let patience = config.get_connect_timeout().copied().unwrap_or(SILENCE / 2);
    let mut failure = None;
    for place in 0..config.get_hosts().len().max(config.get_hostaddrs().len()) {
        let attempt = connect_to_host(for_host(&config, place), tls.mode, &connector);
        let silent = || Error::Unreachable(format!("no connection was made in {} s", patience.as_secs()));
        match tokio::time::timeout(patience, attempt)
            .await
            .unwrap_or_else(|_| Err(silent()))
        {
            Ok(connection) => return Ok(connection),
            // A host that may come back is a reason to try again.
            Err(error) => failure = failure.filter(Error::ends_lead).or(Some(error)),
        }
    }
    Err(failure.unwrap_or_else(|| Error::Refused("the URL names no host".into())))
}

/// The library would go through the hosts itself, but limits only the time that TCP takes to connect.
fn for_host(all: &Config, place: usize) -> Config {
    let mut one = Config::new();
    match all.get_hosts().get(place) {
        Some(Host::Tcp(name)) => _ = one.host(name),
        Some(Host::Unix(dir)) => _ = one.host_path(dir),
        None => {}
    }
    if let Some(&address) = all.get_hostaddrs().get(place) {
        one.hostaddr(address);
    }
    if let Some(&port) = all.get_ports().get(place).or(all.get_ports().first()) {
        one.port(port);
    }
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_application_name().map(|name| one.application_name(name));
    one.channel_binding(all.get_channel_binding())
        .ssl_negotiation(all.get_ssl_negotiation())
        .target_session_attrs(TargetSessionAttrs::ReadWrite)
        .tcp_user_timeout(SILENCE)
        .keepalives_idle(SILENCE / 2)
        .keepalives_interval(SILENCE / 10);
    one
}

async fn connect_to_host(mut config: Config, mode: SslMode, connector: &MakeRustlsConnect) -> Result<Connection> {
    let (is_socket, is_local) = match config.get_hosts().first() {
        Some(Host::Unix(_)) => (true, true),
        Some(Host::Tcp(name)) => (
            false,
            name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()),
        ),
        None => (false, false),
    };
    let (first, second) = match mode {
        _ if is_socket => (Encryption::Disable, None),
        SslMode::Disable => (Encryption::Disable, None),
        SslMode::Allow => (Encryption::Disable, Some(Encryption::Require)),
        SslMode::Prefer => (Encryption::Require, Some(Encryption::Disable)),
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (Encryption::Require, None),
    };
    let mut attempt = async |encryption| {
        let (client, connection) = config.ssl_mode(encryption).connect(connector.clone()).await?;
        tokio::spawn(connection);
        let is_exposed = encryption == Encryption::Disable && !is_local;
        Ok(Connection { client, is_exposed })
    };
    match (attempt(first).await, second) {
        (Err(Error::Refused(one_way)), Some(second)) => attempt(second).await.map_err(|error| match error {
            Error::Refused(other_way) if other_way != one_way => {
                Error::Refused(format!("{one_way}; and then: {other_way}"))
            }
            error => error,
        }),
        (outcome, _) => outcome,
    }
}

/// A pooler that gives each transaction to any of its sessions would lose a connection's prepared statements and its
/// settings. Two connections then show it, by sharing a session or by changing theirs.
pub(super) async fn check_own_session(url: &str, client: &Client) -> Result<()> {
    let other = connect(url).await?.client;
    let mut sessions = Vec::new();
    for asker in [client, client, &other, &other, client] {
        let answer = tokio::time::timeout(SILENCE, asker.simple_query("SELECT pg_backend_pid()")).await;
        let answer =
            answer.map_err(|_| Error::Unreachable("it does not answer; a pooler may be out of sessions".into()))??;
        sessions.extend(answer.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        }));
    }
    match &sessions[..] {
        [a, b, c, d, e] if a == b && a == e && c == d && a != c => Ok(()),
        _ => Err(Error::Refused(
            "a pooler such as PgBouncer is sharing its sessions between connections, and Muster needs its own; \
             connect to PostgreSQL itself, or set pool_mode = session"
                .into(),
        )),
    }
}
