//! Runs the programs that a site names in its configuration, with Muster's commands on their `PATH`.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use muster_model::{Environment, is_pattern};
use parking_lot::Mutex;

use crate::os::path;
use crate::program::{Canceller, Cause, Failure, Output, Program};
use crate::sockets::SOCKET_VARIABLE;

/// The `PATH` of programs that a daemon runs.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// How a daemon's programs reach the cluster.
#[derive(Clone)]
pub struct Commands {
    /// The directory that has Slurm's command names.
    pub dir: PathBuf,
    pub socket: PathBuf,
}

/// A program, or all those that a glob pattern matches.
pub struct SiteProgram {
    path: PathBuf,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    limit: Duration,
    cancellation: Cancellation,
}

#[derive(Debug)]
pub struct SiteFailure {
    pub file: PathBuf,
    pub failure: Failure,
}

/// Ends a [`SiteProgram`] from another thread, or keeps it from starting.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<Mutex<CancellationState>>);

#[derive(Default)]
struct CancellationState {
    is_cancelled: bool,
    running: Option<Canceller>,
}

impl Cancellation {
    pub fn cancel(&self) {
        let mut state = self.0.lock();
        state.is_cancelled = true;
        if let Some(running) = state.running.take() {
            running.cancel();
        }
    }

    /// Returns false if the program is not to start.
    fn watch(&self, program: &Program) -> bool {
        let mut state = self.0.lock();
        state.running = Some(program.canceller());
        !state.is_cancelled
    }
}

impl SiteProgram {
    /// The time limit is each program's own.
    pub fn new(path: &Path, commands: &Commands, limit: Duration) -> Self {
        let own_dir = std::env::current_exe()
            .ok()
            .and_then(|program| Some(program.parent()?.to_owned()));
        let dirs = [commands.dir.clone()]
            .into_iter()
            .chain(std::env::split_paths(PATH))
            .chain(own_dir);
        Self {
            path: path.into(),
            arguments: Vec::new(),
            variables: vec![
                ("PATH".into(), std::env::join_paths(dirs).unwrap_or(PATH.into())),
                (SOCKET_VARIABLE.into(), commands.socket.clone().into()),
            ],
            limit,
            cancellation: Cancellation::default(),
        }
    }

    pub fn argument(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().into());
        self
    }

    pub fn variable(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    pub fn variables(self, variables: &Environment) -> Self {
        variables
            .iter()
            .fold(self, |program, (name, value)| program.variable(path(name), path(value)))
    }

    pub fn is_pattern(&self) -> bool {
        is_pattern(&self.path)
    }

    pub fn cancellation(&self) -> Cancellation {
        self.cancellation.clone()
    }

    /// Blocks, and stops at the first program that fails. What the others say on stderr goes to the daemon's log.
    pub fn run(self) -> Result<(), Box<SiteFailure>> {
        let failed = |file: &Path, failure| {
            Box::new(SiteFailure {
                file: file.into(),
                failure,
            })
        };
        let unstarted = |cause| Failure {
            cause,
            output: Output::default(),
        };
        for file in files(&self.path).map_err(|error| failed(&self.path, unstarted(error.into())))? {
            let mut command = Command::new(&file);
            command
                .args(&self.arguments)
                .env_clear()
                .envs(self.variables.iter().cloned())
                .current_dir("/");
            let program = Program::new(command, self.limit);
            if !self.cancellation.watch(&program) {
                return Err(failed(&file, unstarted(Cause::Cancelled)));
            }
            let output = program.run().map_err(|failure| failed(&file, failure))?;
            let _ = io::stderr().write_all(&output.stderr);
        }
        Ok(())
    }
}

/// The programs that a path stands for. As in Slurm, those of a pattern run in reverse order of their names.
pub fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !is_pattern(path) {
        return Ok(vec![path.into()]);
    }
    let as_in_a_shell = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let matches = glob::glob_with(&path.to_string_lossy(), as_in_a_shell).map_err(io::Error::other)?;
    let mut files = matches.collect::<Result<Vec<_>, _>>().map_err(std::io::Error::from)?;
    files.retain(|file| !file.is_dir());
    files.reverse();
    Ok(files)
}
