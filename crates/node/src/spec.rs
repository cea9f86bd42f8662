//! What an agent and a supervisor share: the supervisor's socket, and the files beside it.
//!
//! A supervisor can outlive an upgrade of its agent, so a field may be added here with a default but never renamed.
//!
//! The files say how far a step got, whatever crashed. With only a socket, it never started. With an empty report,
//! its tasks were started. With a whole report, they have ended.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;
use muster_host::machine::Cpu;
use muster_host::machine::gpus::Gpu;
use muster_host::os::{bytes, path};
use muster_model::StepKey;
use muster_proto::client::SupervisorRequest;
use muster_proto::launch::Launch;
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroups;

/// Names a libpmix that is not where the system's loader looks.
pub(crate) const PMIX_LIBRARY_VARIABLE: &str = "MUSTER_LIBPMIX";

pub(crate) fn pmix_library() -> PathBuf {
    std::env::var_os(PMIX_LIBRARY_VARIABLE).map_or("libpmix.so.2".into(), PathBuf::from)
}

/// The first message on a connection. An agent then sends `Control`s, and gets a `Report` at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Greeting {
    Start(Box<StepSpec>),
    /// Sent by an agent that has restarted.
    Adopt,
    Visit(SupervisorRequest),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StepSpec {
    pub protocol: u32,
    pub launch: Launch,
    pub account: LocalUser,
    /// The step's. There are none where tasks are not bound.
    pub cpus: Vec<Cpu>,
    /// All the node's GPUs.
    pub gpus: Vec<Gpu>,
    pub cgroups: Cgroups,
    pub scratch: PathBuf,
    pub host_file: BString,
    pub files: StepFiles,
    /// Where the job finds Muster's commands, and where they find the cluster.
    pub commands: BString,
    pub socket: BString,
    pub is_virtual: bool,
    /// The file with the node's [lease](crate::lease).
    #[serde(default)]
    pub lease: BString,
}

/// The job's owner, as this node knows them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LocalUser {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: BString,
    pub shell: BString,
}

/// Holds the path that the step's files have before their extensions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StepFiles(BString);

impl StepFiles {
    pub(crate) fn new(steps_dir: &Path, step: StepKey) -> Self {
        Self(bytes(steps_dir.join(step.to_string())))
    }

    fn with(&self, extension: &str) -> PathBuf {
        path(&[&self.0, extension.as_bytes()].concat()).to_owned()
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.with(".socket")
    }

    pub(crate) fn report(&self) -> PathBuf {
        self.with(".report")
    }

    pub(crate) fn launch(&self) -> PathBuf {
        self.with(".launch")
    }

    pub(crate) fn script(&self) -> PathBuf {
        self.with(".script")
    }

    /// Fails if the socket has gone. A report is never passed on, since a power cut could bring its old words back.
    pub(crate) fn pass_to(&self, next: &Self) -> io::Result<()> {
        let _ = fs::remove_file(self.report());
        let _ = fs::rename(self.script(), next.script());
        fs::rename(self.socket(), next.socket())
    }

    /// The socket goes last, since it is what a restarted agent looks for.
    pub(crate) fn remove(&self) {
        for file in [self.launch(), self.script(), self.report(), self.socket()] {
            let _ = fs::remove_file(file);
        }
    }
}

impl StepSpec {
    /// The step's, with their numbers on the node.
    pub(crate) fn own_gpus(&self) -> Vec<(u32, &Gpu)> {
        self.launch
            .gpus()
            .filter_map(|number| Some((number, self.gpus.get(number as usize)?)))
            .collect()
    }
}
