//! Task prologs, which shape a task's environment before it starts. They run in the task's own process, as the user.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bstr::ByteSlice;
use muster_host::login::variable;
use muster_host::os::path;
use muster_host::program::Program;
use muster_model::Environment;

pub(super) fn command(program: &Path, environment: &Environment) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(environment.iter().map(|(name, value)| (path(name), path(value))));
    command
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
