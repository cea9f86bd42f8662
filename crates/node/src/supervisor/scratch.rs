//! Decides a task's TMPDIR.

use std::path::Path;

use bstr::ByteSlice;
use muster_host::os::{bytes, path};
use muster_model::Environment;
use muster_proto::launch::SCRATCH_PREFIX;

use crate::spec::StepSpec;

/// A directory that Muster made is known by its name, since workflow tools drop the variables that might have marked
/// it.
fn is_chosen_by_user(inherited: &Path, of_this_job: &Path) -> bool {
    let starts_with = |name: &std::ffi::OsStr, start: &[u8]| name.as_encoded_bytes().starts_with(start);
    let mut names = inherited
        .iter()
        .skip_while(|name| !starts_with(name, SCRATCH_PREFIX.as_bytes()));
    let own_name = of_this_job.file_name().unwrap_or_default().as_encoded_bytes();
    match (names.next(), names.next()) {
        (None, _) => !inherited.as_os_str().is_empty(),
        (Some(made), within) => starts_with(made, own_name) && within.is_some(),
    }
}

/// Runs as the user, whose own choice is made if it is missing.
pub(super) fn point_at(variables: &mut Environment, StepSpec { launch, scratch, .. }: &StepSpec) {
    let inherited = variables.get(b"TMPDIR".as_bstr()).map(|dir| path(dir));
    let is_usable = |dir: &&Path| {
        let made = std::fs::create_dir_all(dir);
        made.inspect_err(|error| eprintln!("muster: warning: cannot make TMPDIR {dir:?}: {error}; using {scratch:?}"))
            .is_ok()
    };
    if inherited
        .filter(|dir| is_chosen_by_user(dir, &launch.site.scratch))
        .filter(is_usable)
        .is_none()
    {
        variables.insert("TMPDIR".into(), bytes(scratch));
    }
    variables.insert("SLURM_TMPDIR".into(), bytes(scratch));
}
