//! A container's files on this node. They are unpacked into the job's scratch directory, which needs neither root nor
//! FUSE, and are shared by the node's tasks.

use std::ffi::OsStr;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use muster_host::os::path;
use muster_model::Image;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::tools::{bytes_in, lock_file, make_whole, run};
use super::{ContainerTask, cache};

/// It is among the container's own files, so that it is saved with them.
const ORIGIN: &str = ".singularity.d/muster.json";

/// What a registry says of an image, and Apptainer does not keep.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Origin {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    pub work_dir: Option<String>,
}

pub(super) struct Root {
    pub dir: PathBuf,
    pub origin: Origin,
    /// Otherwise it is the user's own directory, which is not to be changed.
    pub is_copy: bool,
}

impl Root {
    pub(super) fn prepare(task: &ContainerTask) -> Result<Self> {
        let container = task.container;
        let own_name = match (&container.name, &container.image) {
            (Some(name), _) => format!("named-{name}"),
            _ if container.is_writable() => format!("step-{}", task.spec.launch.step.id),
            (_, Some(Image::Path(dir))) if path(dir).is_dir() => return Ok(Self::at(path(dir).into(), false)),
            (_, image) => format!("image-{:x}", identity(image.as_ref())),
        };
        let dir = task.work_area()?.join(own_name);
        if !dir.exists() {
            let lock = lock_file(&dir)?;
            lock.lock()?;
            if !dir.exists() {
                make_whole(&dir, |part| fill(task, part))?;
            }
        }
        Ok(Self::at(dir, true))
    }

    fn at(dir: PathBuf, is_copy: bool) -> Self {
        let origin = fs::read(dir.join(ORIGIN))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok());
        Self {
            dir,
            origin: origin.unwrap_or_default(),
            is_copy,
        }
    }

    pub(super) fn save(mut self, task: &ContainerTask, file: &Path) -> Result<()> {
        // It is no longer the image that had this digest.
        if self.is_copy && self.origin.digest.take().is_some() {
            fs::write(self.dir.join(ORIGIN), serde_json::to_vec(&self.origin)?)?;
        }
        make_whole(file, |part| {
            let mut command = task.tool("mksquashfs")?;
            run(
                command
                    .arg(&self.dir)
                    .arg(part)
                    .args(["-all-root", "-no-progress", "-noappend"]),
                || {},
            )
            .map(drop)
        })
        .with_context(|| format!("cannot save the container as {}", file.display()))
    }
}

/// A file that has been replaced is another image.
fn identity(image: Option<&Image>) -> u64 {
    let mut hasher = DefaultHasher::new();
    image.hash(&mut hasher);
    if let Some(Image::Path(file)) = image {
        fs::metadata(path(file))
            .and_then(|found| found.modified())
            .ok()
            .hash(&mut hasher);
    }
    hasher.finish()
}

fn fill(task: &ContainerTask, dir: &Path) -> Result<()> {
    // Without the runtime, the work would be in vain.
    task.tool("apptainer")?;
    match &task.container.image {
        Some(Image::Registry(name)) => {
            let origin = cache::unpack_from_registry(task, name, dir)?;
            Ok(fs::write(dir.join(ORIGIN), serde_json::to_vec(&origin)?)?)
        }
        Some(Image::Path(file) | Image::Bundle(file)) => {
            let found = fs::metadata(path(file)).with_context(|| format!("cannot read the image {file}"))?;
            let unpacked = if found.is_dir() {
                unpack(task, path(file).as_ref(), dir, None)
            } else {
                unsquash(task, path(file), dir)
            };
            unpacked.with_context(|| format!("cannot unpack the image {file}"))
        }
        None => bail!(
            "this job has no container named {} on this node; add --container-image",
            task.container.title()
        ),
    }
}

fn unsquash(task: &ContainerTask, file: &Path, dir: &Path) -> Result<()> {
    let mut command = task.tool("unsquashfs")?;
    if let Some(offset) = offset_in_sif(task, file) {
        command.arg("-offset").arg(offset);
    }
    command.args(["-no-progress", "-no-xattrs", "-dest"]).arg(dir).arg(file);
    let unpacked = run(&mut command, || eprintln!("muster: still unpacking {}", file.display()));
    // An image may have directories that even their owner could not empty.
    for inner in WalkDir::new(dir)
        .into_iter()
        .flatten()
        .filter(|found| found.file_type().is_dir())
    {
        let mode = inner.metadata()?.permissions().mode();
        fs::set_permissions(inner.path(), fs::Permissions::from_mode(mode | 0o700))?;
    }
    unpacked.map(drop)
}

/// Where a SIF file has its files, as `apptainer sif list` says in a row such as `4 |1 |NONE |36864-99999 |FS (...)`.
fn offset_in_sif(task: &ContainerTask, file: &Path) -> Option<String> {
    let table = run(task.tool("apptainer").ok()?.args(["sif", "list"]).arg(file), || {}).ok()?;
    let row = table.lines().find(|row| row.contains("Squashfs/*System"))?;
    Some(row.split('|').nth(3)?.split_once('-')?.0.into())
}

/// With a `cache`, what is fetched is kept there.
pub(super) fn unpack(task: &ContainerTask, source: &OsStr, dir: &Path, cache: Option<&Path>) -> Result<()> {
    let mut command = task.tool("apptainer")?;
    match cache {
        Some(cache) => command
            .env("APPTAINER_CACHEDIR", cache)
            .env_remove("APPTAINER_DISABLE_CACHE"),
        None => command.env("APPTAINER_DISABLE_CACHE", "1"),
    };
    command
        .args(["--nocolor", "build", "--sandbox", "--fix-perms"])
        .arg(dir)
        .arg(source);
    run(&mut command, || {
        let fetched = cache.map(|cache| format!(", with {} MB fetched", bytes_in(cache) >> 20));
        eprintln!(
            "muster: still preparing {}{}",
            task.container.title(),
            fetched.unwrap_or_default()
        );
    })
    .map(drop)
}
