//! A PostgreSQL server of a test's own.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{User, chown, geteuid};
use tempfile::TempDir;

/// A server that listens only on a socket in its directory, and stops when this is dropped.
pub struct ScratchPostgres {
    dir: TempDir,
    /// PostgreSQL will not run as root.
    stand_in: Option<User>,
}

impl ScratchPostgres {
    pub fn new() -> io::Result<Self> {
        let stand_in = if geteuid().is_root() {
            User::from_name("nobody")?
        } else {
            None
        };
        let server = Self {
            dir: tempfile::tempdir()?,
            stand_in,
        };
        chown(server.dir.path(), server.stand_in.as_ref().map(|user| user.uid), None)?;
        server.run(
            "initdb",
            &[
                "--auth=trust",
                "--username=muster",
                "--no-sync",
                "--encoding=UTF8",
                "--no-locale",
            ],
        )?;
        server.start().map(|()| server)
    }

    pub fn url(&self) -> String {
        format!("postgres:///postgres?user=muster&host={}", self.dir.path().display())
    }

    pub fn start(&self) -> io::Result<()> {
        let options = format!("-c listen_addresses= -k {}", self.dir.path().display());
        self.run("pg_ctl", &["start", "--wait", "--log=log", "-o", &options])
    }

    /// Restarts it on a port of the loopback address, with these further options.
    #[cfg(test)]
    pub(crate) fn listen_on(&self, port: u16, options: &str) -> io::Result<()> {
        self.crash()?;
        let options = format!("-h 127.0.0.1 -p {port} -k {} {options}", self.dir().display());
        self.run("pg_ctl", &["start", "--wait", "--log=log", "-o", &options])
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn crash(&self) -> io::Result<()> {
        self.run("pg_ctl", &["stop", "--wait", "--mode=immediate"])
    }

    /// A program that runs as the server does, in its directory.
    pub(crate) fn command(&self, program: &str) -> Command {
        let own = programs().join(program);
        let mut command = Command::new(if own.exists() { own } else { program.into() });
        command
            .env("PGDATA", self.dir().join("data"))
            .env("HOME", self.dir())
            .current_dir(self.dir());
        if let Some(user) = &self.stand_in {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    pub(crate) fn run(&self, program: &str, arguments: &[&str]) -> io::Result<()> {
        let output = self.command(program).args(arguments).output()?;
        if output.status.success() {
            Ok(())
        } else {
            Err(io::Error::other(format!("{program}: {output:?}")))
        }
    }
}

/// Debian keeps them off the `PATH`.
fn programs() -> PathBuf {
    let versions = Path::new("/usr/lib/postgresql")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    versions
        .map(|version| version.path().join("bin"))
        .filter(|dir| dir.join("initdb").exists())
        .max()
        .unwrap_or_default()
}

impl Drop for ScratchPostgres {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}
