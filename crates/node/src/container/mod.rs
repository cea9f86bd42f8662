//! Turns a task's program into a call of a container runtime: Apptainer for images, and crun for OCI bundles.
//!
//! All of this runs as the job's user, in the task's own process and cgroups, just before it becomes that runtime. So it
//! may block, and has no right that the user lacks. Tasks agree through file locks on which of them does the work.
//!
//! | Module | Its job |
//! |---|---|
//! | [`cache`] | Pulls a registry's image once for all nodes |
//! | [`root`] | Unpacks an image once for each node and job, and saves it again |
//! | [`apptainer`] | Runs a program in such a root |
//! | [`bundle`] | Runs a program in a bundle |

mod apptainer;
mod bundle;
mod cache;
mod root;
mod tools;

use std::os::fd::RawFd;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use bstr::BString;
use muster_host::os::path;
use muster_model::{Container, Environment, Image};

use self::root::Root;
use crate::spec::StepSpec;

/// Each task has a user namespace of its own, so MPI's libraries must not read one another's memory directly.
const MPI_DEFAULTS: [(&str, &str); 5] = [
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("OMPI_MCA_smsc", "^cma"),
    ("MPIR_CVAR_CH4_CMA_ENABLE", "0"),
    ("UCX_TLS", "^cma"),
    ("UCX_POSIX_USE_PROC_LINK", "n"),
];

pub(crate) struct ContainerTask<'a> {
    pub spec: &'a StepSpec,
    pub container: &'a Container,
    pub environment: Environment,
}

impl ContainerTask<'_> {
    /// Also returns the image's digest, if a registry gave one. `pmi` is a descriptor that the program must inherit.
    pub(crate) fn command(mut self, argv: &[BString], pmi: Option<RawFd>) -> Result<(Command, Option<String>)> {
        for (name, value) in MPI_DEFAULTS {
            self.environment.entry(name.into()).or_insert(value.into());
        }
        if let Some(Image::Bundle(dir)) = &self.container.image {
            return Ok((self.crun_command(path(dir), argv, pmi)?, None));
        }
        let root = Root::prepare(&self)?;
        Ok((self.apptainer_command(&root, argv)?, root.origin.digest))
    }

    /// Call once the node's tasks have ended.
    pub(crate) fn save(&self, file: &[u8]) -> Result<()> {
        Root::prepare(self)?.save(self, path(file))
    }

    /// Goes with the job's scratch directory.
    fn work_area(&self) -> Result<PathBuf> {
        let dir = self
            .spec
            .scratch
            .join(".containers")
            .join(self.spec.launch.part.node.as_str());
        std::fs::create_dir_all(&dir)?;
        Ok(dir)
    }

    /// What the program needs to see of the node, at the same paths.
    fn job_files(&self) -> Vec<PathBuf> {
        let is_script = matches!(self.spec.launch.work, muster_proto::launch::Work::Script(_));
        let script = is_script.then(|| self.spec.files.script());
        script.into_iter().chain([self.spec.scratch.clone()]).collect()
    }
}
