//! Gives the program Slurm's command names, as symbolic links.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use muster_slurm::Command;

/// Makes the links in `dir`. Returns the paths that were left alone because something else is there.
pub fn make(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let program = std::env::current_exe()?;
    crate::files::make_dir(dir, 0o755)?;
    let mut foreign = Vec::new();
    for name in Command::ALL.map(Command::name).into_iter().chain(["seff"]) {
        let link = dir.join(name);
        let is_ours = |target: &PathBuf| target.file_name() == program.file_name() || target.ends_with("muster");
        match fs::read_link(&link) {
            Ok(target) if target == program => {}
            // By way of a rename, so that a running job never finds the name missing.
            Ok(target) if is_ours(&target) => {
                let draft = dir.join(format!(".{name}.{}", std::process::id()));
                symlink(&program, &draft)?;
                fs::rename(draft, link)?;
            }
            _ => match symlink(&program, &link) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => foreign.push(link),
                made => made?,
            },
        }
    }
    Ok(foreign)
}
