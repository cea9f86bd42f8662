//! What a job or step runs. The scheduler never looks inside these, and only their owner may read them.

use std::collections::BTreeMap;

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::{Bindings, Container, IndexSet, Refusal};

pub const MAX_SCRIPT_BYTES: usize = 4 << 20;
/// This is above what Linux lets a program start with.
pub const MAX_ENVIRONMENT_BYTES: usize = 8 << 20;

/// The SHA-256 of stored bytes, which is how equal scripts and environments are stored once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub BString);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoredScript {
    pub text: Digest,
    pub arguments: Digest,
    pub context: Digest,
}

pub type Environment = BTreeMap<BString, BString>;

/// What a process inherits from the one that asked for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessContext {
    pub environment: Environment,
    /// The variables go on top of those of a fresh login on the node.
    pub login: bool,
    pub umask: u32,
    /// Soft limits, by names such as `NOFILE`.
    pub limits: Vec<(String, u64)>,
    /// The commit of the job's working directory, when it was submitted.
    pub git_commit: Option<String>,
}

impl ProcessContext {
    pub fn check_size(&self) -> Result<(), Refusal> {
        match self
            .environment
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum()
        {
            0..=MAX_ENVIRONMENT_BYTES => Ok(()),
            size => Err(Refusal::Invalid(format!(
                "the environment has {size} bytes, and may have {MAX_ENVIRONMENT_BYTES}\nPut large values in files, or name only the variables that are needed with --export."
            ))),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub text: BString,
    pub arguments: Vec<BString>,
    pub context: ProcessContext,
}

impl Script {
    pub fn check_size(&self) -> Result<(), Refusal> {
        match self.text.len() {
            0..=MAX_SCRIPT_BYTES => self.context.check_size(),
            _ => Err(Refusal::Invalid(format!(
                "a script may have at most {MAX_SCRIPT_BYTES} bytes"
            ))),
        }
    }
}

/// The tasks of a step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tasks {
    /// A rank runs the first program that covers it.
    pub programs: Vec<TaskProgram>,
    pub context: ProcessContext,
    pub work_dir: BString,
    /// Where the nodes can reach the client's host. The server fills it in.
    pub client_address: String,
    pub input: Input,
    pub output: Output,
    pub error: Output,
    pub append: bool,
    /// The first rank gets a terminal of this size.
    pub terminal: Option<WindowSize>,
    /// Standard output is a terminal, so that C programs do not hold it back.
    pub unbuffered: bool,
    /// The tasks are told the job's numbers of nodes and tasks, and not the step's.
    pub keeps_job_counts: bool,
    pub pmi: bool,
    pub pmix: bool,
    pub bindings: Bindings,
    /// The client serves calls that reach beyond the step's own MPI world.
    pub may_spawn: bool,
    /// The tasks get a display, which takes this cookie and leads to the client's.
    pub x11_cookie: Option<BString>,
    pub container: Option<Box<Container>>,
    /// Overrides the job's.
    pub ends_on_oom: Option<bool>,
    /// Programs that run, as the user, before and after each task.
    pub prolog: Option<BString>,
    pub epilog: Option<BString>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskProgram {
    /// None covers every rank.
    pub ranks: Option<IndexSet>,
    pub argv: Vec<BString>,
    /// `%t` and `%o` in the arguments stand for the rank and its place among `ranks`.
    pub substitute: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    /// The client's input goes to every task.
    #[default]
    Client,
    ClientTo(u32),
    /// A file name pattern, opened on the node.
    File(BString),
    Nothing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    #[default]
    Client,
    /// A file name pattern, opened on the node.
    File(BString),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}
