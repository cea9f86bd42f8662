//! `muster checkpoint`. A store is a directory of checkpoints that are named by their numbers, each with its checksums.
//!
//! A checkpoint gets its name by one rename, once all of it is on the disk. So one that has a name was whole once, and
//! its checksums say whether it still is.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use muster_client::console;
use muster_host::os;
use ring::digest;
use walkdir::WalkDir;

const MANIFEST: &str = ".muster-checksums";
/// 1 means that there is no checkpoint yet.
const TROUBLE: u8 = 2;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move a finished directory into the store, with its checksums, and print where it now is
    Publish {
        dir: PathBuf,
        /// Then remove all but this many of the newest
        #[arg(long, value_name = "N", value_parser = muster_slurm::values::count)]
        keep: Option<u32>,
        #[command(flatten)]
        store: Store,
    },
    /// Print the newest checkpoint that is whole; exit with 1 if there is none, and 2 if all are damaged
    Latest(Store),
}

#[derive(clap::Args)]
pub struct Store {
    /// The directory of checkpoints
    #[arg(
        long = "store",
        value_name = "DIR",
        env = "MUSTER_CHECKPOINTS",
        default_value = "checkpoints"
    )]
    path: PathBuf,
}

impl Command {
    pub fn run(self) -> u8 {
        let found = match self {
            Self::Publish { dir, keep, store } => store
                .publish(&dir, keep)
                .with_context(|| format!("cannot publish {}", dir.display()))
                .map(Some),
            Self::Latest(store) => store.latest(),
        };
        let print = |path: PathBuf| {
            Ok(console::print(
                [&os::bytes(std::path::absolute(path)?)[..], b"\n"].concat(),
            )?)
        };
        match found.and_then(|path| path.map(print).transpose()) {
            Ok(found) => found.is_none().into(),
            Err(error) => console::fail(&error).max(TROUBLE),
        }
    }
}

impl Store {
    fn named(&self, number: u64) -> PathBuf {
        self.path.join(format!("checkpoint-{number:06}"))
    }

    /// Newest first.
    fn numbers(&self) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(&self.path).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries.with_context(|| format!("cannot read {}", self.path.display()))?,
        };
        let number = |entry: &fs::DirEntry| {
            entry
                .file_name()
                .to_str()?
                .strip_prefix("checkpoint-")?
                .parse()
                .ok()
                .filter(|&number| self.named(number) == entry.path())
        };
        let mut numbers = Vec::from_iter(entries.iter().filter_map(number));
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        Ok(numbers)
    }

    fn publish(&self, dir: &Path, keep: Option<u32>) -> Result<PathBuf> {
        let dir = dir.canonicalize()?;
        ensure!(
            dir.is_dir() && dir.read_dir()?.next().is_some(),
            "it is not a directory with something in it"
        );
        ensure!(
            !std::path::absolute(&self.path)?.starts_with(&dir),
            "the store is within it; name another with --store"
        );
        fs::create_dir_all(&self.path)?;
        let published = match self.seal_and_name(&dir) {
            Err(error)
                if error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|error| error.kind() == ErrorKind::CrossesDevices) =>
            {
                let draft = tempfile::Builder::new().prefix(".draft").tempdir_in(&self.path)?;
                copy(&dir, &draft.path().join("copy"))?;
                let published = self.seal_and_name(&draft.path().join("copy"))?;
                fs::remove_dir_all(&dir).map(|()| published)?
            }
            published => published?,
        };
        for number in self
            .numbers()?
            .into_iter()
            .skip(keep.map_or(usize::MAX, |keep| keep as usize))
        {
            // It loses its name before it loses any file.
            let bin = tempfile::Builder::new().prefix(".old").tempdir_in(&self.path)?;
            fs::rename(self.named(number), bin.path().join("old"))?;
        }
        Ok(published)
    }

    fn seal_and_name(&self, dir: &Path) -> Result<PathBuf> {
        let lines = manifest(dir, File::sync_all)?;
        fs::write(dir.join(MANIFEST), lines.concat() + &last_line(lines.len()))?;
        [&dir.join(MANIFEST), dir].into_iter().try_for_each(sync)?;
        loop {
            let name = self.named(self.numbers()?.first().map_or(1, |newest| newest.saturating_add(1)));
            match fs::rename(dir, &name) {
                // Another was quicker.
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty && name != self.named(u64::MAX) => {}
                renamed => {
                    renamed?;
                    // The store itself may be new.
                    [&self.path, &self.path.join("..")]
                        .into_iter()
                        .try_for_each(|dir| sync(dir))?;
                    return Ok(name);
                }
            }
        }
    }

    fn latest(&self) -> Result<Option<PathBuf>> {
        let all = Vec::from_iter(self.numbers()?.into_iter().map(|number| self.named(number)));
        let is_whole = |dir: &&PathBuf| {
            verify(dir)
                .inspect_err(|why| console::warn(format_args!("passing over {}: {why:#}", dir.display())))
                .is_ok()
        };
        let whole = all.iter().find(is_whole);
        ensure!(
            whole.is_some() || all.is_empty(),
            "no checkpoint is whole; to start afresh, remove {}",
            self.path.display()
        );
        Ok(whole.cloned())
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// The manifest's last line, so that a manifest that has been cut short is noticed.
fn last_line(count: usize) -> String {
    format!("{count} entries\n")
}

/// A line for everything in the directory. `visit` is shown each file and directory.
fn manifest(dir: &Path, visit: fn(&File) -> io::Result<()>) -> Result<Vec<String>> {
    let line = |entry: walkdir::Result<walkdir::DirEntry>| {
        let (kind, path) = entry.map(|entry| (entry.file_type(), entry.into_path()))?;
        let open = || File::open(&path).and_then(|file| visit(&file).map(|()| file));
        let content = match () {
            () if kind.is_file() => open().and_then(checksum),
            () if kind.is_dir() => open().map(|_| "folder".into()),
            () if kind.is_symlink() => {
                fs::read_link(&path).map(|target| format!("link:{}", os::bytes(target).escape_ascii()))
            }
            () => bail!("{} is neither a file, a directory nor a link", path.display()),
        };
        let content = content.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(format!(
            "{content}  {}\n",
            os::bytes(path.strip_prefix(dir)?).escape_ascii()
        ))
    };
    let entries = WalkDir::new(dir).min_depth(1).sort_by_file_name().into_iter();
    entries
        .filter_entry(|entry| entry.path() != dir.join(MANIFEST))
        .map(line)
        .collect()
}

fn checksum(file: File) -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 20, file);
    let mut sum = digest::Context::new(&digest::SHA256);
    while let bytes @ [_, ..] = file.fill_buf()? {
        sum.update(bytes);
        let count = bytes.len();
        file.consume(count);
    }
    Ok(sum.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Files that have been added since do no harm.
fn verify(dir: &Path) -> Result<()> {
    let recorded = fs::read_to_string(dir.join(MANIFEST)).context("its checksums cannot be read")?;
    let mut recorded = Vec::from_iter(recorded.split_inclusive('\n'));
    ensure!(
        recorded.pop() == Some(&last_line(recorded.len())),
        "its checksums are not all there"
    );
    let found = HashSet::<String>::from_iter(manifest(dir, |_| Ok(()))?);
    match recorded.into_iter().find(|line| !found.contains(*line)) {
        Some(line) => {
            bail!(
                "{} is missing or has changed",
                line.trim_end().split_once("  ").map_or(line, |(_, name)| name)
            )
        }
        None => Ok(()),
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from) {
        let (kind, path) = entry.map(|entry| (entry.file_type(), entry.into_path()))?;
        let target = to.join(path.strip_prefix(from)?);
        match () {
            () if kind.is_dir() => fs::create_dir(target).map(drop),
            () if kind.is_symlink() => fs::read_link(&path).and_then(|link| symlink(link, target)),
            () => fs::copy(&path, target).map(drop),
        }
        .with_context(|| format!("cannot copy {}", path.display()))?;
    }
    Ok(())
}
