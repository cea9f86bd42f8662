//! The process that acts for one user of the portal.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use axum::Router;
use muster_client::{Client, block_on, caller};
use muster_host::os::{bytes, path};
use muster_host::sockets::SOCKET_VARIABLE;
use nix::unistd::User;
use tokio::sync::mpsc;
use tokio_util::io::InspectWriter;

use super::handoff;
use crate::own::Own;

pub(super) fn log_in(uid: u32) -> Result<()> {
    let user = User::from_uid(uid.into())?.context("this host knows no such user")?;
    // The user's programs are to have no hold on the terminal that the portal may have been started in.
    nix::unistd::setsid()?;
    caller::become_user(Some(uid), None)?;
    std::env::set_current_dir(&user.dir).or_else(|_| std::env::set_current_dir("/"))?;
    let (home, shell) = (bytes(&user.dir), bytes(&user.shell));
    let environment = muster_host::login::environment(&user.name, home.as_ref(), shell.as_ref());
    let mut again = Command::new(std::env::current_exe()?);
    again.args(["portal", "worker"]).env_clear();
    again.envs(environment.iter().map(|(name, value)| (path(name), path(value))));
    again.envs(std::env::var_os(SOCKET_VARIABLE).map(|socket| (SOCKET_VARIABLE, socket)));
    Err(again.exec().into())
}

/// Serves until the front has closed the line, and the last connection has ended.
pub(super) fn serve() -> Result<()> {
    let line = handoff::line_to_parent()?;
    // A program that the worker starts is not to take its connections.
    nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let (arrive, mut arrivals) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        while let Ok(Some(connection)) = handoff::accept(&line) {
            let _ = arrive.send(Arrival(connection, arrive.clone()));
        }
    });
    block_on(async {
        let own = Own::new(Client::find()?);
        let apps = own.apps.clone();
        let router = Router::new().nest("/api", own.routes()).route(
            "/app/{*rest}",
            axum::routing::any(async move |request| apps.proxy(request).await),
        );
        while let Some(Arrival(connection, keeps_alive)) = arrivals.recv().await {
            connection.set_nonblocking(true)?;
            let connection = tokio::net::UnixStream::from_std(connection)?;
            // A WebSocket outlives its request, so it is the connection itself that keeps the worker.
            let connection = InspectWriter::new(connection, move |_: &[u8]| _ = &keeps_alive);
            tokio::spawn(muster_http::converse(connection, router.clone()));
        }
        Ok(())
    })
}

/// A connection, with a sender that keeps the channel of arrivals open for as long as it lasts.
struct Arrival(std::os::unix::net::UnixStream, mpsc::UnboundedSender<Arrival>);
