//! Job scripts that Muster writes for its users: `muster new` and `muster row`.

pub mod library;
pub mod new;
pub mod software;
pub mod table;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

/// Replaces nothing that is not already this very text.
pub fn write_new(path: &Path, text: &str) -> Result<()> {
    match File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("cannot write {}", path.display()))
        }
        Err(_) if std::fs::read(path).ok().as_deref() != Some(text.as_bytes()) => {
            bail!(
                "{} exists already, and is left as it is; remove it, or choose another name",
                path.display()
            )
        }
        _ => Ok(()),
    }
}
