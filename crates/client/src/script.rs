//! Reads a batch script from a file or from standard input, as `sbatch` does.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use muster_model::MAX_SCRIPT_BYTES;

pub fn script_name(path: Option<&Path>) -> Cow<'_, str> {
    path.map_or("the script".into(), Path::to_string_lossy)
}

pub fn saved_script(path: Option<&Path>) -> Result<Vec<u8>> {
    let read = || {
        let source: Box<dyn Read> = match path {
            Some(path) => Box::new(File::open(on_search_path(path))?),
            None => Box::new(io::stdin()),
        };
        let mut text = Vec::new();
        // With room for line ends that will shrink, and enough over to tell that it is too large.
        source
            .take(2 * MAX_SCRIPT_BYTES as u64 + 8)
            .read_to_end(&mut text)
            .map(|_| text)
    };
    read().map_err(|error| anyhow!("Unable to open file {}\n{error}.", script_name(path)))
}

/// A bare name that is not in the working directory may be on the `PATH`.
fn on_search_path(name: &Path) -> PathBuf {
    let dirs = std::env::var_os("PATH")
        .filter(|_| !name.exists() && name.components().count() == 1)
        .unwrap_or_default();
    std::env::split_paths(&dirs)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| name.to_owned())
}
