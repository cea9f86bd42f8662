//! Gets this host a certificate, once.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use bstr::BString;
use muster_wire::hosts::Call;
use muster_wire::{Credentials, KeyRequest, Network, Peer, Token, files, frame};

use super::session::Backoff;

/// Returns the host's credentials: those that it has, unless the token is another cluster's or the name is new.
/// Waits for a server that is not up yet.
pub async fn enrol(state_dir: &Path, name: &str, server: &str, token: Option<Token>) -> Result<Credentials> {
    let path = state_dir.join("credentials");
    let kept = files::load_secret::<(String, Credentials)>(&path)?.filter(|(kept_name, kept)| {
        kept_name == name && token.as_ref().is_none_or(|token| token.authority == kept.authority)
    });
    if let Some((_, credentials)) = kept {
        return Ok(credentials);
    }
    let Token { authority, secret } =
        token.context("this host has not joined yet; name a file with the output of `muster token` in --token-file")?;
    let (network, KeyRequest { key, public_key }) = (Network::as_stranger(&authority)?, KeyRequest::new()?);
    let call = Call::Enrol { secret, name: name.to_owned(), public_key };
    let mut backoff = Backoff::default();
    let certificate = loop {
        match ask(&network, server, &call).await {
            Ok(answer) => break answer.map_err(|why| anyhow!("the server refused this host: {why}"))?,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(error)
                    .context(format!("{server} is not the server that made this token; run `muster token` there"));
            }
            Err(error) => backoff.wait(server, &error).await,
        }
    };
    let credentials = Credentials { authority, certificate, key };
    files::make_dir(state_dir, 0o711).with_context(|| format!("cannot make {}", state_dir.display()))?;
    files::save_secret(&path, &(name, &credentials))?;
    Ok(credentials)
}

async fn ask(network: &Network, server: &str, call: &Call) -> io::Result<Result<BString, String>> {
    let mut stream = network.open(&Peer::Server, server).await?;
    frame::send(&mut stream, call).await?;
    frame::receive(&mut stream).await
}
