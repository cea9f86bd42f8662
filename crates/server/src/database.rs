//! Puts a whole database in place while the server is stopped, and copies one while it runs.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_model::{Config, StoreLocation};
pub use muster_store::has_password;
use muster_store::{Store, describe};
use muster_wire::files;

use crate::engine::now;
use crate::keys::Keys;
use crate::lineage::Lineage;

const FILE: &str = "muster.db";

pub(crate) fn location(state_dir: &Path, config: &Config) -> StoreLocation {
    config.store.clone().map_or_else(|| StoreLocation::File(state_dir.join(FILE)), StoreLocation::Postgres)
}

/// Each of these returns how many jobs it copied.
pub fn back_up(location: &StoreLocation, file: &Path) -> Result<u64> {
    ensure!(fs::symlink_metadata(file).is_err(), "it exists already; name a new file");
    let source = Store::open_beside(location)?;
    write_whole(
        file,
        |copy| {
            let jobs = source.copy_to(copy)?;
            Ok(copy.mark_as_backup(now()).map(|()| jobs)?)
        },
        || Ok(()),
    )
}

pub fn restore(backup: &Path, state_dir: &Path, config: &Config) -> Result<u64> {
    let _lock = files::claim_state_dir(state_dir, "server")?;
    // Opening it may bring it to a newer format, and a backup is to stay as it is.
    let scratch = tempfile::tempdir_in(state_dir)?;
    let own = scratch.path().join(FILE);
    fs::copy(backup, &own)?;
    fs::set_permissions(&own, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    let source = Store::open(&StoreLocation::File(own))?;
    ensure!(source.is_backup()?, "it was not made by `muster backup`");
    let jobs = match location(state_dir, config) {
        StoreLocation::File(path) => write_whole(&path, |copy| Ok(source.copy_to(copy)?), || set_aside(state_dir))?,
        shared => copy(&source, &shared)?,
    };
    Lineage::forget(state_dir);
    Ok(jobs)
}

pub fn migrate(state_dir: &Path, config: &Config) -> Result<u64> {
    let (file, target) = (state_dir.join(FILE), location(state_dir, config));
    ensure!(target.is_shared(), "muster.toml names no database; add `store = \"postgres://USER@HOST/DATABASE\"` to it");
    ensure!(file.exists(), "there is no {}; name the server's state folder", file.display());
    let _lock = files::claim_state_dir(state_dir, "server")?;
    let mut source = Store::open(&StoreLocation::File(file))?;
    Lineage::of(state_dir)?.check(&source)?;
    // The keys of format 1 are not in the database until a leader has put them there.
    let epoch = source.take_lead(source.lease()?, now())?.context("the database is in use")?;
    Lineage::record(state_dir, &Keys::load_or_make(&source, state_dir)?.authority, epoch)?;
    copy(&source, &target)
}

fn copy(source: &Store, target: &StoreLocation) -> Result<u64> {
    let copied = Store::open(target).and_then(|target| source.copy_to(&target));
    copied.with_context(|| format!("cannot write to {}", describe(target)))
}

/// The file appears only when it is complete and on the disk, and `make_way` has been called.
fn write_whole(
    file: &Path,
    fill: impl FnOnce(&Store) -> Result<u64>,
    make_way: impl FnOnce() -> Result<()>,
) -> Result<u64> {
    let dir = std::path::absolute(file)?.parent().map(Path::to_owned).context("that is not a file's name")?;
    let scratch = tempfile::tempdir_in(&dir)?;
    let draft = scratch.path().join(FILE);
    let store = Store::open(&StoreLocation::File(draft.clone()))?;
    let jobs = fill(&store)?;
    store.make_self_contained()?;
    drop(store);
    make_way()?;
    fs::rename(draft, file)?;
    File::open(dir)?.sync_all()?;
    Ok(jobs)
}

/// Keeps the database that is being replaced, with the files that SQLite has beside it.
fn set_aside(state_dir: &Path) -> Result<()> {
    let aside = state_dir.join(format!("replaced-{}", now().0));
    for name in ["-wal", "-shm", "-journal", ""].map(|ending| format!("{FILE}{ending}")) {
        if state_dir.join(&name).exists() {
            files::make_dir(&aside, 0o700)?;
            fs::rename(state_dir.join(&name), aside.join(&name))?;
        }
    }
    Ok(())
}
