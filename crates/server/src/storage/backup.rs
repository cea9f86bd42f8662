//! Puts a whole database in place while the server is stopped, and copies one while it runs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_host::files;
use muster_model::{Backup, Config, Fact, StoreLocation};
pub use muster_store::has_password;
use muster_store::{Store, describe, files_of};
use tempfile::TempDir;

use super::identity::StoreIdentity;
use super::keys::Keys;
use super::{CONFIG_TEXT, FILE, location, now};

/// Returns how many jobs it copied.
pub fn back_up(location: &StoreLocation, file: &Path) -> Result<u64> {
    ensure!(
        fs::symlink_metadata(file).is_err(),
        "it exists already; name a new file"
    );
    let source = Store::open_beside(location)?;
    write_whole(
        file,
        |copy| {
            let mark = Backup {
                taken: now(),
                ..Backup::default()
            };
            let jobs = source.copy_to(copy)?;
            Ok(copy.mark_as_backup(mark).map(|()| jobs)?)
        },
        || Ok(()),
    )
}

/// A copy of a backup that is ready to be put in place. No server can start in the state directory while this lasts.
pub struct Restore {
    source: Store,
    mark: Backup,
    state_dir: PathBuf,
    _scratch: TempDir,
    _lock: File,
}

impl Restore {
    pub fn of_backup(backup: &Path, state_dir: &Path) -> Result<Self> {
        let restore = Self::open(state_dir, |copy| copy_privately(backup, copy))?;
        let mark = restore
            .source
            .backup_mark()?
            .context("it was not made by `muster backup`")?;
        Ok(Self { mark, ..restore })
    }

    /// Takes what is left of a database that has lost its last commits for a backup.
    pub fn of_damaged_store(state_dir: &Path) -> Result<Self> {
        Self::open(state_dir, |copy| {
            let [database, log, journal, ..] = files_of(&state_dir.join(FILE));
            let [_, log_copy, journal_copy, ..] = files_of(copy);
            for (file, copy) in [(log, log_copy), (journal, journal_copy)]
                .iter()
                .filter(|(file, _)| file.exists())
            {
                copy_privately(file, copy)?;
            }
            copy_privately(&database, copy)
        })
    }

    /// Opening a database may change it, and the original is to stay as it is.
    fn open(state_dir: &Path, make_copy: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        let lock = files::claim_state_dir(state_dir, "server")?;
        let scratch = tempfile::tempdir_in(state_dir)?;
        make_copy(&scratch.path().join(FILE))?;
        let source = Store::open(&StoreLocation::File(scratch.path().join(FILE)))?;
        Ok(Self {
            source,
            mark: Backup::default(),
            state_dir: state_dir.into(),
            _scratch: scratch,
            _lock: lock,
        })
    }

    /// The `muster.toml` that the cluster had, if it had one.
    pub fn config_text(&self) -> Result<Option<String>> {
        if let Some((_, text)) = self.source.secrets(CONFIG_TEXT)?.pop() {
            return Ok(text);
        }
        // Format 2 has only the settings that were in force.
        Ok(
            if let Some(Fact::Configuration(text)) = self.source.fact("configuration")? {
                Some(text)
            } else {
                None
            },
        )
    }

    /// Returns how many jobs it copied.
    pub fn put_in_place(self, config: &Config) -> Result<u64> {
        let file = self.state_dir.join(FILE);
        let state_dir = &self.state_dir;
        let replaced = Store::open_beside(&StoreLocation::File(file)).and_then(|old| old.last_id_in_use());
        self.source.mark_as_backup(Backup {
            last_replaced: replaced.unwrap_or_default(),
            ..self.mark
        })?;
        let jobs = match location(state_dir, config) {
            StoreLocation::File(path) => {
                write_whole(&path, |copy| Ok(self.source.copy_to(copy)?), || set_aside(state_dir))?
            }
            shared => copy(&self.source, &shared)?,
        };
        StoreIdentity::forget(state_dir);
        Ok(jobs)
    }
}

fn copy_privately(file: &Path, copy: &Path) -> Result<()> {
    fs::copy(file, copy)?;
    Ok(fs::set_permissions(
        copy,
        std::os::unix::fs::PermissionsExt::from_mode(0o600),
    )?)
}

/// Returns how many jobs it copied.
pub fn migrate(state_dir: &Path, config: &Config) -> Result<u64> {
    let file = state_dir.join(FILE);
    let target = location(state_dir, config);
    ensure!(
        target.is_shared(),
        "muster.toml names no database; add `store = \"postgres://USER@HOST/DATABASE\"` to it"
    );
    ensure!(
        file.exists(),
        "there is no {}; name the server's state directory",
        file.display()
    );
    let _lock = files::claim_state_dir(state_dir, "server")?;
    let mut source = Store::open(&StoreLocation::File(file))?;
    StoreIdentity::of(state_dir)?.check(&source)?;
    // The keys of format 1 are not in the database until a leader has put them there.
    let epoch = source
        .take_lead(source.lease()?, now())?
        .context("the database is in use")?;
    StoreIdentity::record(state_dir, &Keys::load_or_make(&source, state_dir)?.authority, epoch)?;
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
    let dir = std::path::absolute(file)?
        .parent()
        .map(Path::to_owned)
        .context("that is not a file's name")?;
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
    // The database goes last, so that a crash leaves no log beside the one that takes its place.
    for (file, kept) in files_of(&state_dir.join(FILE))
        .iter()
        .zip(files_of(&aside.join(FILE)))
        .rev()
    {
        if file.exists() {
            files::make_dir(&aside, 0o700)?;
            fs::rename(file, kept)?;
        }
    }
    Ok(())
}
