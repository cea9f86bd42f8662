//! The portal's only part that is root. It starts workers, and passes four kinds of request on to the server.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use muster_client::{Client, console};
use muster_host::sockets::SOCKET_VARIABLE;
use muster_proto::client::Endpoint;
use muster_proto::frame;
use muster_proto::request::Message;
use nix::unistd::User;
use serde::{Deserialize, Serialize};

use super::handoff;

/// Room for the names of all the jobs whose starts are asked for.
const MAX_ERRAND_BYTES: usize = 8 << 20;

/// The first thing on each connection from the front.
#[derive(Serialize, Deserialize)]
pub(super) enum Errand {
    /// The connection goes on as the line to a worker of the user with this uid.
    StartWorker(u32),
    /// The server's replies follow.
    Ask(Box<Message>),
}

/// Why a user may not use the portal, if they may not.
pub(super) fn check_user(user: &User) -> Result<()> {
    ensure!(
        !user.uid.is_root(),
        "root cannot use the portal; give an ordinary user the role, with: sacctmgr modify user NAME set AdminLevel=Admin"
    );
    let shell = muster_host::os::base_name(&user.shell);
    ensure!(
        !["nologin", "false"].contains(&shell.as_str()),
        "{} may not log in to this host",
        user.name
    );
    Ok(())
}

pub(super) fn run() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the portal starts as root, to act as each user; for a page of your own, use `muster web`"
    );
    // After an upgrade, this process's own path would lead nowhere.
    let program = std::env::current_exe()?;
    let (line, far_end) = UnixStream::pair()?;
    let mut front = subcommand(&program, "front", far_end).spawn()?;
    while let Some(connection) = handoff::accept(&line)? {
        let program = program.clone();
        std::thread::spawn(move || {
            if let Err(error) = carry_out(connection, program) {
                console::warn(format_args!("{error:#}"));
            }
        });
    }
    bail!("the portal has ended ({})", front.wait()?)
}

fn subcommand(program: &Path, name: &str, line: UnixStream) -> Command {
    let mut command = Command::new(program);
    command
        .args(["portal", name])
        .stdin(OwnedFd::from(line))
        .stdout(Stdio::null());
    command
}

fn carry_out(mut connection: UnixStream, program: PathBuf) -> Result<()> {
    // Not a byte more is read, since the rest is the worker's.
    let mut header = [0; 4];
    connection.read_exact(&mut header)?;
    let mut body = vec![0; frame::body_length(header, MAX_ERRAND_BYTES)?];
    connection.read_exact(&mut body)?;
    match frame::decode_untrusted(&body, body.len())? {
        Errand::StartWorker(uid) => start_worker(uid, connection, &program),
        Errand::Ask(request) => {
            let is_allowed = matches!(
                *request,
                Message::Follow | Message::RightsOf(_) | Message::Estimates(_) | Message::RedeemSignIn(_)
            );
            ensure!(is_allowed, "the portal may not ask {}", request.name());
            // The front learns of a failure by the end of the connection, and tells the pages.
            let _ = relay(&request, &mut connection);
            Ok(())
        }
    }
}

fn relay(request: &Message, to: &mut UnixStream) -> Result<()> {
    let server = Client::find()?.open::<()>(Endpoint::Server, &frame::encode(request)?)?;
    io::copy(&mut server.into_socket(), to)?;
    Ok(())
}

fn start_worker(uid: u32, line: UnixStream, program: &Path) -> Result<()> {
    check_user(&User::from_uid(uid.into())?.with_context(|| format!("this host knows no user {uid}"))?)?;
    let mut worker = subcommand(program, "worker", line);
    worker.arg(format!("--uid={uid}")).env_clear().stderr(Stdio::null());
    worker.envs(std::env::var_os(SOCKET_VARIABLE).map(|socket| (SOCKET_VARIABLE, socket)));
    let mut child = worker.spawn()?;
    // Or the front would never see the line close.
    drop(worker);
    child.wait()?;
    Ok(())
}
