//! Asks systemd about this process's unit and its user's login, and has it make scopes.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use bstr::ByteSlice;

use crate::files;
use crate::program::Program;

const PATIENCE: Duration = Duration::from_secs(20);
const KEEP_IPC_FILE: &str = "/run/systemd/logind.conf.d/10-muster.conf";
const KEEP_IPC: &str = "# Written by Muster's agent. Jobs go on when their user logs out, and need their shared memory.
[Login]
RemoveIPC=no
";

/// The machine's systemd, or the user's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    System,
    User,
}

/// A service or a scope.
#[derive(Debug, PartialEq, Eq)]
pub struct Unit {
    pub name: String,
    pub manager: Manager,
    pub slice: Option<String>,
}

pub fn is_present() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// What a command prints, even if it then fails.
fn ask(program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    command.args(arguments);
    let output = Program::new(command, PATIENCE)
        .run()
        .unwrap_or_else(|failure| failure.output);
    output.stdout.trim_ascii().to_str_lossy().into_owned()
}

impl Manager {
    pub fn of_this_user() -> Self {
        if nix::unistd::geteuid().is_root() {
            Self::System
        } else {
            Self::User
        }
    }

    fn option(self) -> &'static str {
        match self {
            Self::System => "--system",
            Self::User => "--user",
        }
    }

    /// A command that becomes `program`, in a new scope whose cgroups are that program's to divide.
    pub fn in_delegated_scope(self, name: &str, settings: &[String], program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("systemd-run");
        command
            .args([self.option(), "--scope", "--quiet", "--collect", "--no-ask-password"])
            .args(["--property=Delegate=yes", "--property=TasksMax=infinity"])
            .arg(format!("--unit={name}-{}.scope", std::process::id()))
            .args(settings)
            .arg("--")
            .arg(program);
        command
    }
}

impl Unit {
    /// The unit that this process is in. None where there is no systemd.
    pub fn own() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok().filter(|_| is_present())?;
        let path = |tree: &str| memberships.lines().find_map(|line| Some(line.split_once(tree)?.1));
        Self::of_cgroup(path(":name=systemd:").or_else(|| path("0::"))?)
    }

    /// A unit is the first cgroup below the slices. Those further down are the unit's own, except in a user's manager.
    fn of_cgroup(path: &str) -> Option<Self> {
        let (mut manager, mut slice) = (Manager::System, None);
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if name.ends_with(".slice") {
                slice = Some(name.to_owned());
            } else if manager == Manager::System && name.starts_with("user@") {
                (manager, slice) = (Manager::User, None);
            } else {
                let name = name.to_owned();
                return Some(Self { name, manager, slice });
            }
        }
        None
    }

    pub fn is_service(&self) -> bool {
        self.name.ends_with(".service")
    }

    pub fn is_login_session(&self) -> bool {
        self.manager == Manager::System && self.name.starts_with("session-")
    }

    /// That a process can make cgroups in a unit does not mean that systemd lets it.
    pub fn is_delegated(&self) -> bool {
        let question = [
            self.manager.option(),
            "show",
            "--property=Delegate",
            "--value",
            "--",
            &self.name,
        ];
        ask("systemctl", &question) == "yes"
    }
}

/// Whether the machine is being shut down or rebooted.
pub fn is_stopping() -> bool {
    is_present() && ask("systemctl", &["is-system-running"]) == "stopping"
}

fn logind_says(property: &str) -> bool {
    is_present() && ask("loginctl", &["show-session", "--value", "--property", property]) == "yes"
}

/// Whether logind deletes a user's shared memory when their last login ends.
pub fn removes_ipc() -> bool {
    logind_says("RemoveIPC")
}

/// Whether logind kills what a login leaves running.
pub fn kills_at_logout() -> bool {
    logind_says("KillUserProcesses")
}

/// Whether this user's manager goes on after their last login has ended.
pub fn lingers() -> bool {
    let uid = nix::unistd::geteuid().to_string();
    ask("loginctl", &["show-user", "--value", "--property=Linger", &uid]) == "yes"
}

/// Turns [`removes_ipc`] off until the next boot. A site's own file in logind.conf.d, with a later name, overrides it.
pub fn keep_ipc() -> io::Result<()> {
    let file = Path::new(KEEP_IPC_FILE);
    file.parent().map_or(Ok(()), |dir| files::make_dir(dir, 0o755))?;
    files::replace(file, KEEP_IPC.as_bytes(), 0o644)?;
    ask("systemctl", &["kill", "--signal=HUP", "systemd-logind.service"]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_belongs_to_the_first_unit_below_its_managers_slices() {
        let unit = |path| Unit::of_cgroup(path).map(|unit| (unit.name, unit.manager));
        let of_user = "/user.slice/user-1.slice/user@1.service/app.slice/term.scope/fake.scope";
        assert_eq!(unit(of_user), Some(("term.scope".into(), Manager::User)));
        let of_job = "/system.slice/jobs.scope/user@1.service/job";
        assert_eq!(unit(of_job), Some(("jobs.scope".into(), Manager::System)));
        assert_eq!(unit("/"), None);
    }
}
