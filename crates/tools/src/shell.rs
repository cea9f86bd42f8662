//! Words for the shell scripts that Muster writes.

use std::path::Path;

use anyhow::{Context, Result};
use muster_host::os::{on_path, search_path};

/// Checks that a word needs no quotes in a directive, a command or a file's name.
pub(crate) fn plain_word(text: &str) -> Result<String, String> {
    let is_plain =
        text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_alphanumeric() || "._+-".contains(c));
    is_plain
        .then(|| text.into())
        .ok_or("start it with a letter or digit, and use only those and . _ + -".into())
}

/// Quotes a path as one word of a shell script.
pub(crate) fn quoted(path: impl AsRef<Path>) -> Result<String> {
    let text = path
        .as_ref()
        .to_str()
        .with_context(|| format!("{:?} is not UTF-8; rename it", path.as_ref()))?;
    Ok(shlex::try_quote(text)?.into_owned())
}

/// How a script is to call this program.
pub(crate) fn own_command() -> Result<String> {
    let this_program = std::env::current_exe()?;
    let is_on_path =
        on_path("muster", &search_path()).and_then(|found| found.canonicalize().ok()) == Some(this_program.clone());
    if is_on_path {
        Ok("muster".into())
    } else {
        quoted(this_program)
    }
}
