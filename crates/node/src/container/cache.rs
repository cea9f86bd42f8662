//! A user's own cache of the images that they have pulled. Where homes are shared, one pull serves every node.
//!
//! Each image is a directory that Apptainer filled as its cache, and so has the image in the OCI layout.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use muster_host::os::path;
use muster_model::{Timestamp, USUAL_IMAGE_CACHE_GB};
use serde_json::Value;

use super::ContainerTask;
use super::root::{Origin, unpack};
use super::tools::{beside, bytes_in, lock_file, make_whole, remove};

const LAYOUT: &str = "cache/blob";
const BLOBS: &str = "cache/blob/blobs/sha256";
/// Holds the start of the job for which the registry was last asked, by the server's clock.
const ASKED_FOR: &str = "asked-for";
/// Jobs that start within this time of one that asked the registry do not ask again.
const FRESH_SECONDS: i64 = 60;

/// Makes the directory `root` from a registry's image.
pub(super) fn unpack_from_registry(task: &ContainerTask, name: &str, root: &Path) -> Result<Origin> {
    let cache = cache_dir(task)?;
    let entry = cache.join(name.replace('/', "+") + "=");
    let lock = lock_file(&entry).with_context(|| format!("cannot write in {}", cache.display()))?;
    let started = task.spec.launch.job.started().unwrap_or_default();
    lock.lock_shared()?;
    if !is_fresh(&entry, started) {
        lock.unlock()?;
        lock.lock()?;
    }
    if !is_fresh(&entry, started) {
        match pull(task, name, &entry, root) {
            Ok(()) => {
                fs::write(entry.join(ASKED_FOR), started.0.to_string())?;
                trim(
                    &cache,
                    task.spec.launch.site.image_cache_gb.unwrap_or(USUAL_IMAGE_CACHE_GB),
                );
                return Ok(Manifest::of(&entry)?.origin);
            }
            Err(error) if entry.exists() => {
                eprintln!("muster: warning: using the copy of {name} that was pulled before, since {error:#}");
                fs::write(entry.join(ASKED_FOR), started.0.to_string())?;
            }
            Err(error) => return Err(error.context(format!("cannot pull the image {name}"))),
        }
    }
    lock.lock_shared()?;
    File::open(&entry)?.set_modified(SystemTime::now())?;
    let mut layout = std::ffi::OsString::from("oci:");
    // Apptainer would take what follows a colon in the path for a tag.
    let link = beside(root, ".image");
    remove(&link);
    std::os::unix::fs::symlink(entry.join(LAYOUT), &link)?;
    layout.push(&link);
    remove(root);
    unpack(task, layout.as_ref(), root, None)?;
    Ok(Manifest::of(&entry)?.origin)
}

fn cache_dir(task: &ContainerTask) -> Result<PathBuf> {
    let home = task.variable("HOME").unwrap_or(path(&task.spec.account.home));
    let caches = task
        .variable("XDG_CACHE_HOME")
        .map_or(home.join(".cache"), Path::to_owned);
    let dir = task
        .variable("MUSTER_IMAGE_CACHE")
        .map_or(caches.join("muster/images"), Path::to_owned);
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir);
    made.with_context(|| {
        format!(
            "cannot make {}; name another directory in MUSTER_IMAGE_CACHE",
            dir.display()
        )
    })?;
    Ok(std::path::absolute(dir)?)
}

fn is_fresh(entry: &Path, started: Timestamp) -> bool {
    let asked_for = fs::read_to_string(entry.join(ASKED_FOR))
        .ok()
        .and_then(|ms| ms.parse().ok());
    asked_for.is_some_and(|ms| Timestamp(ms).plus_seconds(FRESH_SECONDS) >= started)
}

/// Begins with the layers of the image as it was, so that only new ones are fetched.
fn pull(task: &ContainerTask, name: &str, entry: &Path, root: &Path) -> Result<()> {
    if !entry.exists() {
        eprintln!("muster: pulling the image {name}");
    }
    make_whole(entry, |part| {
        let blobs = part.join(BLOBS);
        fs::create_dir_all(&blobs)?;
        for old in fs::read_dir(entry.join(BLOBS)).into_iter().flatten().flatten() {
            let _ = fs::hard_link(old.path(), blobs.join(old.file_name()));
        }
        unpack(task, format!("docker://{name}").as_ref(), root, Some(part))?;
        let needed = Manifest::of(part)?.blobs;
        for blob in fs::read_dir(&blobs)?
            .flatten()
            .filter(|blob| !needed.contains(&blob.path()))
        {
            remove(&blob.path());
        }
        Ok(())
    })
}

struct Manifest {
    origin: Origin,
    blobs: HashSet<PathBuf>,
}

impl Manifest {
    fn of(entry: &Path) -> Result<Self> {
        let read = |file: &Path| -> Result<Value> {
            let text = fs::read(file)
                .with_context(|| format!("cannot read {}; delete {}", file.display(), entry.display()))?;
            Ok(serde_json::from_slice(&text)?)
        };
        let digest = |descriptor: &Value| descriptor["digest"].as_str().unwrap_or_default().to_owned();
        let blob = |descriptor: &Value| entry.join(BLOBS).join(digest(descriptor).trim_start_matches("sha256:"));
        let index = read(&entry.join(LAYOUT).join("index.json"))?;
        let top = &index["manifests"][0];
        let manifest = read(&blob(top))?;
        let config = read(&blob(&manifest["config"]))?;
        let layers = manifest["layers"].as_array().into_iter().flatten();
        Ok(Self {
            origin: Origin {
                digest: Some(digest(top)),
                work_dir: config["config"]["WorkingDir"]
                    .as_str()
                    .filter(|dir| !dir.is_empty())
                    .map(Into::into),
            },
            blobs: layers.chain([top, &manifest["config"]]).map(blob).collect(),
        })
    }
}

/// Removes what killed pulls have left, and then the images that were used longest ago. One that is in use stays.
fn trim(cache: &Path, most_gb: u32) {
    let locks = fs::read_dir(cache)
        .into_iter()
        .flatten()
        .flatten()
        .map(|found| found.path());
    let mut entries =
        Vec::from_iter(locks.filter_map(|lock| Some(PathBuf::from(lock.to_str()?.strip_suffix(".lock")?))));
    entries.sort_by_cached_key(|entry| std::cmp::Reverse(fs::metadata(entry).and_then(|found| found.modified()).ok()));
    let mut kept = 0;
    for entry in entries {
        kept += bytes_in(&entry);
        if let Some(_lock) = lock_file(&entry).ok().filter(|lock| lock.try_lock().is_ok()) {
            remove(&beside(&entry, ".part"));
            if kept > u64::from(most_gb) << 30 {
                remove(&entry);
            }
        }
    }
}
