//! Containers: whether their runtime, image and mounts are there.

use muster_model::Image;
use muster_slurm::container;

use super::Case;
use super::finding::{Finding, error, warning};
use crate::launch::Launcher;
use crate::shell::is_known;
use crate::surroundings::Directory;

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let of_job = ["container", "container-image", "container-mounts"]
        .into_iter()
        .filter_map(|name| {
            let (value, line) = case.draft.option(name)?;
            Some((name, value, line))
        });
    let steps = case.certain().filter(|launch| launch.by == Some(Launcher::Srun));
    let of_steps = steps.flat_map(|launch| {
        (launch.options.iter()).map(|(name, value)| (name.as_str(), value.as_str(), launch.at.line))
    });
    let known = of_job.chain(of_steps).filter(|(_, value, _)| is_known(value));
    known
        .flat_map(|(name, value, line)| of_option(case, name, value, line))
        .collect()
}

fn of_option(case: &Case, name: &str, value: &str, line: usize) -> Vec<Finding> {
    let unreadable = |why| vec![error("container", line, format!("--{name} cannot be read."), why)];
    let (runtime, paths) = match name {
        "container" => (Some("crun"), vec![format!("{value}/config.json")]),
        "container-image" => match container::image(value.as_bytes()) {
            Ok(Image::Path(path)) => (Some("apptainer"), vec![path.to_string()]),
            Ok(_) => (Some("apptainer"), Vec::new()),
            Err(why) => return unreadable(why),
        },
        "container-mounts" => match container::mounts(value.as_bytes()) {
            Ok(mounts) => (None, mounts.iter().map(|mount| mount.source.to_string()).collect()),
            Err(why) => return unreadable(why),
        },
        _ => return Vec::new(),
    };
    let missing_paths = paths.into_iter().filter(|path| is_missing(case, path)).map(|path| {
        let message = format!("--{name} names {path}, which is not on this host.");
        warning(
            "container",
            line,
            message,
            "Correct the path, unless only the nodes have it.",
        )
    });
    let missing_runtime = runtime.filter(|runtime| lacks_runtime(case, runtime)).map(|runtime| {
        let message = format!("--{name} needs {runtime}, which is not on the PATH.");
        warning(
            "container-runtime",
            line,
            message,
            format!("Install {runtime}, or load its module."),
        )
    });
    missing_paths.chain(missing_runtime).collect()
}

/// A path that the script names twice may be one that it makes.
fn is_missing(case: &Case, path: &str) -> bool {
    let is_absent = match case.around.directory(path) {
        Directory::Missing => true,
        Directory::Closed(part) => part != path,
        Directory::Usable | Directory::Full => false,
    };
    let lines = case.draft.text.lines().filter(|line| line.contains(path));
    is_absent && case.around.file(path).is_none() && lines.count() <= 1 && !case.mentions("cd ")
}

/// Other hosts may have what this one lacks, and a Slurm site has runtimes of its own.
fn lacks_runtime(case: &Case, runtime: &str) -> bool {
    let is_only_host = case
        .site
        .is_some_and(|site| site.slurm.is_none() && !site.has_other_hosts);
    let path = case.around.variable("PATH").unwrap_or_default();
    is_only_host && !case.mentions("module ") && !case.mentions("PATH=") && !case.around.is_on_path(runtime, &path)
}
