//! What the advisor can ask of the host on which it runs, with the rights of the user who asks.

use muster_model::Timestamp;

/// Directories of which each node has its own.
const LOCAL: [&str; 6] = [
    "/tmp",
    "/var/tmp",
    "/dev/shm",
    "$TMPDIR",
    "$SLURM_TMPDIR",
    "$LOCAL_SCRATCH",
];

/// Paths are relative to the job's working directory.
pub trait Surroundings {
    fn variable(&self, name: &str) -> Option<String>;
    /// The start of a file that can be read.
    fn file(&self, path: &str) -> Option<Vec<u8>>;
    fn entry(&self, path: &str) -> Entry;
    fn modified(&self, path: &str) -> Option<Timestamp>;
    /// Of a very large directory, only some.
    fn names_in(&self, directory: &str) -> Vec<String>;
    /// Some of the paths that match, in order.
    fn glob(&self, pattern: &str) -> Vec<String>;
    fn directory(&self, path: &str) -> Directory;
    fn is_on_path(&self, program: &str, path: &str) -> bool;
    fn missing_libraries(&self, program: &str) -> Vec<String>;
    fn sh_is_bash(&self) -> bool;
    /// The line of the first mistake that bash finds in a script without running it, and its words for that.
    fn syntax_error(&self, script: &str) -> Option<(usize, String)>;
    /// Has the site's own `module` carry out these commands, until one fails. None if there is no such thing.
    fn modules(&self, commands: &[Vec<String>]) -> Option<Modules>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Missing,
    /// The user may not look there.
    Hidden,
    BrokenLink(String),
    Directory,
    File {
        is_executable: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Directory {
    Usable,
    /// The directory does not exist, but could be made.
    Missing,
    /// This part of its path is in the way.
    Closed(String),
    Full,
}

#[derive(Clone, Debug, Default)]
pub struct Modules {
    /// `PATH` and the loaded modules: at first, and after each command that succeeded.
    pub stages: Vec<(String, Vec<String>)>,
    /// What the next one said.
    pub complaint: Option<String>,
    pub available: Vec<String>,
}

pub(crate) fn is_node_local(path: &str) -> bool {
    LOCAL.iter().any(|directory| {
        path.strip_prefix(directory)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}
