//! What the advisor asks of the host on which it runs.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muster_advisor::surroundings::{Directory, Entry, Modules, Surroundings};
use muster_host::os::{self, on_path};
use muster_model::{Job, Timestamp};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

const MOST_READ_BYTES: u64 = 1 << 20;
const MOST_NAMES: usize = 20_000;
const MOST_MATCHES: usize = 5000;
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

impl Host {
    pub fn of(job: &Job) -> Self {
        Self {
            work_dir: os::path(&job.request.work_dir).into(),
        }
    }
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

    fn entry(&self, path: &str) -> Entry {
        let path = self.work_dir.join(path);
        match path.metadata() {
            Ok(details) if details.is_dir() => Entry::Directory,
            Ok(details) => Entry::File {
                is_executable: details.mode() & 0o111 != 0,
            },
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Entry::Hidden,
            Err(_) => {
                fs::read_link(&path).map_or(Entry::Missing, |target| Entry::BrokenLink(target.display().to_string()))
            }
        }
    }

    fn modified(&self, path: &str) -> Option<Timestamp> {
        let details = self.work_dir.join(path).metadata().ok()?;
        Some(Timestamp::from_seconds(details.ctime()).plus_ms(details.ctime_nsec() / 1_000_000))
    }

    fn names_in(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.work_dir.join(directory))
            .into_iter()
            .flatten()
            .flatten();
        let mut names = Vec::from_iter(
            entries
                .take(MOST_NAMES)
                .filter_map(|entry| entry.file_name().into_string().ok()),
        );
        names.sort();
        names
    }

    fn glob(&self, pattern: &str) -> Vec<String> {
        let start = if pattern.starts_with('/') {
            Path::new("")
        } else {
            &self.work_dir
        };
        let whole = Path::new(&glob::Pattern::escape(&start.to_string_lossy())).join(pattern);
        let found = glob::glob(&whole.to_string_lossy()).into_iter().flatten().flatten();
        let relative = |path: PathBuf| path.strip_prefix(start).unwrap_or(&path).to_string_lossy().into_owned();
        found.take(MOST_MATCHES).map(relative).collect()
    }

    fn syntax_error(&self, script: &str) -> Option<(usize, String)> {
        let mut file = tempfile::tempfile().ok()?;
        file.write_all(script.as_bytes()).and_then(|()| file.rewind()).ok()?;
        // A script may turn extended patterns on, which -n would not notice.
        let mut bash = Command::new("bash");
        bash.args(["-n", "-O", "extglob"])
            .env_remove("BASH_ENV")
            .env("LC_ALL", "C")
            .stdin(file);
        let output = bash.output().ok().filter(|output| !output.status.success())?;
        let said = String::from_utf8_lossy(&output.stderr);
        let (_, first) = said
            .lines()
            .find(|line| !line.contains("warning:"))?
            .split_once(": line ")?;
        let (line, words) = first.split_once(": ")?;
        Some((line.parse().ok()?, words.to_owned()))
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
