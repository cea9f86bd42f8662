//! Programs that shape a task's environment before it starts: the user's login shell, and task prologs.
//! These run in the task's own process, as the user.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow};
use bstr::{BString, ByteSlice};
use muster_host::os::path;
use muster_host::program::Program;
use muster_model::Environment;

use crate::spec::LocalUser;

pub(super) const PLAIN_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Parts the variables from whatever the user's profile prints.
const MARK: &str = "muster-login-environment";

pub(super) fn command(program: &Path, environment: &Environment) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(environment.iter().map(|(name, value)| (path(name), path(value))));
    command
}

fn variable(entry: &[u8]) -> Option<(BString, BString)> {
    entry
        .split_once_str("=")
        .map(|(name, value)| (name.into(), value.into()))
}

/// What the user would have on logging in to this node.
pub(super) fn environment(account: &LocalUser) -> Environment {
    let name = BString::from(account.name.as_str());
    let basics = [
        ("HOME", account.home.clone()),
        ("SHELL", account.shell.clone()),
        ("USER", name.clone()),
        ("LOGNAME", name),
    ];
    let mut environment: Environment = basics
        .into_iter()
        .chain([("PATH", PLAIN_PATH.into())])
        .map(|(name, value)| (name.into(), value))
        .collect();
    let mut shell = command(path(&account.shell), &environment);
    // Every shell takes a leading dash to mean a login; not every one takes -l beside -c.
    std::os::unix::process::CommandExt::arg0(
        &mut shell,
        path(&[b"-", account.shell.rsplit_str("/").next().unwrap_or_default()].concat()),
    );
    shell
        .arg("-c")
        .arg(format!("echo {MARK}; /usr/bin/env -0"))
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    let printed = shell.output().map(|output| output.stdout).unwrap_or_default();
    match printed.split_once_str(&format!("{MARK}\n")) {
        Some((_, entries)) => environment.extend(entries.split_str("\0").filter_map(variable)),
        None => eprintln!(
            "muster: warning: the login shell {} gave no environment, so the job has a bare one",
            account.shell
        ),
    }
    environment
}

/// Runs a task prolog, and obeys the lines that it prints: `export NAME=value`, `unset NAME` and `print text`.
pub(super) fn run_prolog(program: &Path, limit: Duration, environment: &mut Environment) -> Result<()> {
    let output = Program::new(command(program, environment), limit).run();
    let output = output.map_err(|failure| anyhow!("the task prolog {} {failure}", program.display()))?;
    io::stderr().write_all(&output.stderr)?;
    for (verb, rest) in output
        .stdout
        .lines()
        .filter_map(|line| line.trim_ascii_start().split_once_str(" "))
    {
        match verb {
            b"export" => environment.extend(variable(rest.trim_ascii_start())),
            b"unset" => drop(environment.remove(rest.trim_ascii().as_bstr())),
            b"print" => io::stdout().write_all(&[rest, b"\n"].concat())?,
            _ => {}
        }
    }
    Ok(())
}
