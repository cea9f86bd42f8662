//! Paths and names as the operating system has them, which need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::BString;
use nix::unistd::{AccessFlags, access};

pub fn bytes(text: impl Into<OsString>) -> BString {
    text.into().into_vec().into()
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The last part of a path, as the name of a job or step.
pub fn base_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or(path.as_os_str())
        .to_string_lossy()
        .into_owned()
}

/// This host's name, without its domain.
pub fn host_name() -> Result<String> {
    Ok(nix::unistd::gethostname()?
        .to_string_lossy()
        .split('.')
        .next()
        .unwrap_or_default()
        .to_owned())
}

pub fn on_path(program: &str, path: &str) -> Option<PathBuf> {
    let is_program = |file: &PathBuf| file.is_file() && access(file, AccessFlags::X_OK).is_ok();
    std::env::split_paths(path)
        .map(|dir| dir.join(program))
        .find(is_program)
}

pub fn search_path() -> String {
    std::env::var("PATH").unwrap_or_default()
}
