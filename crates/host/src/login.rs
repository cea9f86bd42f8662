//! Asks a user's shell what a login gives them.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use bstr::{BStr, BString, ByteSlice};
use muster_model::Environment;

use crate::os::path;

pub const PLAIN_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Parts the variables from whatever the user's profile prints.
const MARK: &str = "muster-login-environment";

pub fn variable(entry: &[u8]) -> Option<(BString, BString)> {
    let (name, value) = entry.split_once_str("=")?;
    Some((name.into(), value.into()))
}

/// What the user, whose process this is, would have on logging in to this host.
pub fn environment(name: &str, home: &BStr, shell: &BStr) -> Environment {
    let basics = [
        ("HOME", home),
        ("SHELL", shell),
        ("USER", name.into()),
        ("LOGNAME", name.into()),
        ("PATH", PLAIN_PATH.into()),
    ];
    let mut environment = Environment::from_iter(basics.map(|(name, value)| (name.into(), value.into())));
    // Every shell takes a leading dash to mean a login; not every one takes -l beside -c.
    let login_name = [b"-", shell.rsplit_str("/").next().unwrap_or_default()].concat();
    let output = Command::new(path(shell))
        .arg0(path(&login_name))
        .env_clear()
        .envs(environment.iter().map(|(name, value)| (path(name), path(value))))
        .args(["-c", &format!("echo {MARK}; /usr/bin/env -0")])
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output();
    let printed = output.map(|output| output.stdout).unwrap_or_default();
    match printed.split_once_str(&format!("{MARK}\n")) {
        Some((_, entries)) => environment.extend(entries.split_str("\0").filter_map(variable)),
        None => eprintln!("muster: warning: the login shell {shell} gave no environment, so the job has a bare one"),
    }
    environment
}
