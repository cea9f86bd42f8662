//! Gets this host a certificate, once.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use bstr::BString;
use muster_host::files;
use muster_net::framed::{self, within};
use muster_net::{Credentials, KeyRequest, Network, Servers, Token};
use muster_proto::hosts::{Call, SILENCE};
use serde::{Deserialize, Serialize};

use super::session::Retries;

const FILE: &str = "credentials";

#[derive(Serialize, Deserialize)]
struct Enrolled(String, Credentials);

/// Returns the host's credentials, and waits for a server that is not up yet if it must enrol. It must if it has none
/// for this name, or if the token is another cluster's.
pub async fn enrol(state_dir: &Path, name: &str, servers: &[String], token: Option<&Token>) -> Result<Credentials> {
    let is_right = |Enrolled(kept_name, kept): &Enrolled| {
        kept_name == name && token.is_none_or(|token| token.authority == kept.authority)
    };
    match files::load_secret(&state_dir.join(FILE))?.filter(is_right) {
        Some(Enrolled(_, credentials)) => Ok(credentials),
        None => enrol_afresh(state_dir, name, servers, token).await,
    }
}

/// The server no longer accepts the key, so the next start is to enrol.
pub(super) fn discard_key(state_dir: &Path) -> io::Result<()> {
    std::fs::remove_file(state_dir.join(FILE))
}

async fn enrol_afresh(state_dir: &Path, name: &str, servers: &[String], token: Option<&Token>) -> Result<Credentials> {
    let Token { authority, secret } =
        token.context("this host has not joined; name a file with the output of `muster token` in --token-file")?;
    let network = Network::as_stranger(authority)?;
    let KeyRequest { key, public_key } = KeyRequest::new()?;
    let call = Call::Enrol {
        secret: secret.clone(),
        name: name.to_owned(),
        public_key,
    };
    let mut retries = Retries::default();
    let certificate = loop {
        // A stranger gets only one stream on a connection.
        match ask(&Servers::new(network.clone(), servers.into()), &call).await {
            Ok(answer) => break answer.map_err(|why| anyhow!("the server refused this host: {why}"))?,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                let server = servers.join(" or ");
                return Err(error).context(format!(
                    "{server} is not the server that made this token; run `muster token` there"
                ));
            }
            Err(error) => retries.wait(servers, &error).await,
        }
    };
    let credentials = Credentials {
        authority: authority.clone(),
        certificate,
        key,
    };
    files::make_dir(state_dir, 0o711).with_context(|| format!("cannot make {}", state_dir.display()))?;
    files::save_secret(&state_dir.join(FILE), &Enrolled(name.into(), credentials.clone()))?;
    Ok(credentials)
}

async fn ask(servers: &Servers, call: &Call) -> io::Result<Result<BString, String>> {
    let mut stream = servers.open().await?;
    framed::send(&mut stream, call).await?;
    within(Some(SILENCE), framed::receive(&mut stream)).await
}
