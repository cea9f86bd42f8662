//! What the checker asks of the host on which it runs.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muster_advisor::check::{Directory, Modules, Surroundings};
use muster_host::os::on_path;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

const MOST_READ_BYTES: u64 = 1 << 20;
/// Each argument is one command, with a line for each word. A job's shell gets `module` in the same way as this one.
const TRY_MODULES: &str = r#"declare -F module >/dev/null || exit 1
    module --terse avail 2>&1; printf '\0'
    stage() { printf '%s\0%s\0' "$PATH" "$LOADEDMODULES"; }
    stage
    for command; do
        mapfile -t words <<<"$command"
        module "${words[@]}" >/dev/null 2>&1 || { module "${words[@]}" 2>&1; echo failed; break; }
        stage
    done"#;

pub struct Host {
    pub work_dir: PathBuf,
}

impl Surroundings for Host {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn file(&self, path: &str) -> Option<Vec<u8>> {
        let path = Some(self.work_dir.join(path)).filter(|path| path.is_file())?;
        let mut start = Vec::new();
        File::open(path)
            .ok()?
            .take(MOST_READ_BYTES)
            .read_to_end(&mut start)
            .ok()
            .map(|_| start)
    }

    fn directory(&self, path: &str) -> Directory {
        let wanted = self.work_dir.join(path);
        let nearest = wanted.ancestors().find(|part| part.exists()).unwrap_or(Path::new("/"));
        let is_full = || statvfs(nearest).is_ok_and(|disk| disk.blocks() > 0 && disk.blocks_available() == 0);
        if !nearest.is_dir() || access(nearest, AccessFlags::W_OK | AccessFlags::X_OK).is_err() {
            Directory::Closed(nearest.components().as_path().display().to_string())
        } else if is_full() {
            Directory::Full
        } else if nearest == wanted {
            Directory::Usable
        } else {
            Directory::Missing
        }
    }

    fn is_on_path(&self, program: &str, path: &str) -> bool {
        on_path(program, path).is_some()
    }

    fn missing_libraries(&self, program: &str) -> Vec<String> {
        let is_binary = self.file(program).is_some_and(|start| start.starts_with(b"\x7fELF"));
        let listed = is_binary
            .then(|| Command::new("ldd").arg(self.work_dir.join(program)).output().ok())
            .flatten();
        let text = listed
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
            .unwrap_or_default();
        text.lines()
            .filter_map(|line| line.trim().strip_suffix(" => not found"))
            .map(Into::into)
            .collect()
    }

    fn sh_is_bash(&self) -> bool {
        fs::canonicalize("/bin/sh").is_ok_and(|shell| shell.ends_with("bash"))
    }

    fn modules(&self, commands: &[Vec<String>]) -> Option<Modules> {
        let mut shell = Command::new("bash");
        shell
            .args(["-c", TRY_MODULES, "bash"])
            .args(commands.iter().map(|words| words.join("\n")))
            .stdin(Stdio::null());
        let output = shell.current_dir(&self.work_dir).output().ok()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let [listed, stages @ .., complaint] = &text.split('\0').collect::<Vec<_>>()[..] else {
            return None;
        };
        let stage = |pair: &[&str]| {
            (
                pair[0].to_owned(),
                pair[1].split_terminator(':').map(Into::into).collect(),
            )
        };
        let names = listed
            .lines()
            .filter(|line| !line.ends_with([':', '/']) && !line.contains(' '));
        Some(Modules {
            stages: Some(stages.chunks_exact(2).map(stage).collect::<Vec<_>>()).filter(|stages| !stages.is_empty())?,
            complaint: (!complaint.is_empty()).then(|| complaint.to_string()),
            available: names
                .filter_map(|name| name.split('(').next())
                .filter(|name| !name.is_empty())
                .map(Into::into)
                .collect(),
        })
    }
}
