//! The daemons' files and sockets.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The mode of a file that only its owner may read.
pub const PRIVATE: u32 = 0o600;

/// Makes a directory with exactly this mode, whatever the umask. One that exists is left as it is.
pub fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    if !path.is_dir() {
        if let Some(parent) = path.parent().filter(|parent| !parent.as_os_str().is_empty()) {
            make_dir(parent, mode)?;
        }
        DirBuilder::new().recursive(true).mode(mode).create(path)?;
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Takes a lock that lasts until the file is dropped or the process dies. None if another process has it.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Makes a daemon's state directory, and keeps other daemons of its `kind` out of it. Users may pass through the
/// directory, to reach their scripts, but not list it.
pub fn claim_state_dir(dir: &Path, kind: &str) -> Result<File> {
    let lock = make_dir(dir, 0o711).and_then(|()| try_lock(&dir.join(format!("{kind}.lock"))));
    match lock.with_context(|| format!("cannot use {} as the state directory", dir.display()))? {
        Some(lock) => Ok(lock),
        None => bail!(
            "another {kind} is using {}; stop it, or name another state directory",
            dir.display()
        ),
    }
}

/// Reads a secret that [`save_secret`] wrote. None if there is no such file.
pub fn load_secret<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => {
            let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
            rmp_serde::from_slice(&bytes)
                .map(Some)
                .with_context(|| format!("{} is damaged", path.display()))
        }
    }
}

pub fn save_secret(path: &Path, secret: &impl Serialize) -> Result<()> {
    let bytes = rmp_serde::to_vec_named(secret)?;
    replace(path, &bytes, PRIVATE).with_context(|| format!("cannot write {}", path.display()))
}

/// Writes a file durably and in one step. After a crash, or on a full disk, it has its old contents or its new ones.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(bytes)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(directory)?.sync_all()
}

/// Creates a file that only its owner may read, and that need not outlast a reboot.
pub fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(PRIVATE)
        .open(path)
}

/// Always for appending, so that several writers never overwrite each other. Makes the directory if it is missing.
pub fn open_log(name: &Path, truncate: bool) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let open = || {
        OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(truncate)
            .custom_flags(libc::O_APPEND)
            .open(name)
    };
    match (open(), name.parent()) {
        (Err(error), Some(dir)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(dir).and_then(|()| open())
        }
        (opened, _) => opened,
    }
}
