//! Finds the site's modules for what a job needs.

use anyhow::{Result, bail};
use muster_advisor::surroundings::Surroundings;
use muster_host::os::search_path;

use crate::advice::host::Host;

/// The names under which sites have each package, best first.
pub(crate) const MPI: &[&str] = &[
    "openmpi",
    "mpich",
    "impi",
    "intel-mpi",
    "intelmpi",
    "intel-oneapi-mpi",
    "mvapich2",
    "mpi",
];
pub(crate) const COMPILER: &[&str] = &["gcc"];
pub(crate) const CUDA: &[&str] = &["cuda", "rocm"];
pub(crate) const MATLAB: &[&str] = &["matlab"];

pub(crate) struct Software {
    pub modules: Vec<String>,
    /// The `PATH` once the modules are loaded.
    pub path: String,
}

fn is_one_of(module: &str, package: &str) -> bool {
    module
        .split('/')
        .next()
        .is_some_and(|name| name.eq_ignore_ascii_case(package))
}

/// The modules that were `asked` for, or else one for each need: the one that is loaded now, or the site's default.
pub(crate) fn find(asked: &[String], needs: &[&[&str]]) -> Result<Software> {
    let host = Host { work_dir: ".".into() };
    let load = |names: &[String]| {
        host.modules(&Vec::from_iter(
            names.iter().map(|name| vec!["load".into(), name.clone()]),
        ))
    };
    let mut modules = asked.to_vec();
    let mut stage = (search_path(), Vec::new());
    let Some(mut tried) = load(asked) else {
        return if asked.is_empty() {
            Ok(Software { modules, path: stage.0 })
        } else {
            bail!("this shell has no `module` command; leave --module out")
        };
    };
    if tried.complaint.is_some() {
        bail!(
            "the module {} cannot be loaded; `module avail` lists those that can",
            asked[tried.stages.len() - 1]
        );
    }
    stage = tried.stages.pop().unwrap_or(stage);
    for packages in needs.iter().filter(|_| asked.is_empty()) {
        let among = |all: &[String]| {
            packages
                .iter()
                .find_map(|package| all.iter().find(|module| is_one_of(module, package)).cloned())
        };
        let default = || Some(among(&tried.available)?.split('/').next()?.to_owned());
        let Some(name) = among(&stage.1).or_else(default) else {
            continue;
        };
        if let Some(mut next) = load(&[&modules[..], &[name]].concat()).filter(|next| next.complaint.is_none()) {
            stage = next.stages.pop().unwrap_or(stage);
            modules.extend(among(&stage.1));
        }
    }
    Ok(Software { modules, path: stage.0 })
}
