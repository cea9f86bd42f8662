//! `muster pam`, which sshd runs as root through pam_exec, to admit only users who have a job on the node.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use muster_client::console;
use muster_host::sockets::{self, AGENT_SOCKET};
use muster_proto::frame;
use muster_proto::launch::LoginRequest;
use nix::unistd::{Group, User, getgrouplist, getppid};

/// Long enough for a job's prolog.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Admit the members of these groups without a job, and without asking the agent
    #[arg(long = "admit-group", value_name = "NAMES", value_delimiter = ',')]
    groups: Vec<String>,
}

pub(super) fn run(arguments: &Arguments) -> Result<u8> {
    // pam_exec shows the user only the output.
    match decide(arguments) {
        Ok(()) => Ok(0),
        Err(why) => Ok(console::print(console::line(format_args!("access denied: {why:#}"))).map(|()| 1)?),
    }
}

fn decide(arguments: &Arguments) -> Result<()> {
    let variable =
        |name| std::env::var(name).with_context(|| format!("there is no {name}; this command is for pam_exec"));
    let session = match variable("PAM_TYPE")?.as_str() {
        "close_session" => return Ok(()),
        "open_session" => Some(getppid().as_raw()),
        _ => None,
    };
    let name = variable("PAM_USER")?;
    let user = User::from_name(&name)?.with_context(|| format!("this host does not know {name}"))?;
    if user.uid.is_root() || is_in_any(&user, &arguments.groups)? {
        return Ok(());
    }
    ensure!(nix::unistd::geteuid().is_root(), "this command needs root");
    let request = LoginRequest {
        uid: user.uid.as_raw(),
        user: user.name,
        session,
    };
    let socket = sockets::for_logins(&crate::daemon::socket(AGENT_SOCKET)?);
    let ask = || {
        let mut agent = sockets::connect(&socket)?;
        agent.set_read_timeout(Some(PATIENCE))?;
        frame::write(&mut agent, &request)?;
        frame::read::<Result<(), String>>(&mut agent)
    };
    ask()
        .context("Muster's agent on this node does not answer")?
        .map_err(|why| anyhow!(why))
}

fn is_in_any(user: &User, groups: &[String]) -> Result<bool> {
    if groups.is_empty() {
        return Ok(false);
    }
    let own = getgrouplist(&std::ffi::CString::new(user.name.as_str())?, user.gid)?;
    let mut named = groups.iter().filter_map(|name| Group::from_name(name).ok()?);
    Ok(named.any(|group| own.contains(&group.gid)))
}
