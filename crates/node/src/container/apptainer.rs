//! Calls Apptainer so that it behaves as pyxis's options promise.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use muster_host::machine::gpus::Source;
use muster_host::os::{bytes, path};
use muster_model::Mount;
use muster_slurm::environment::{CUDA_DEVICES, ROCR_DEVICES};

use super::ContainerTask;
use super::root::Root;

/// The program that starts a container that enroot has made.
const ENROOT_START: &str = "/etc/rc";

/// An image that enroot has made keeps its variables and working directory in files that Apptainer does not read.
struct EnrootSettings {
    variables: Vec<(BString, BString)>,
    work_dir: BString,
}

impl EnrootSettings {
    fn of(root: &Path) -> Option<Self> {
        let start = fs::read(within(root, ENROOT_START.as_ref())).ok()?;
        let entered = |line| {
            Some(
                <[u8]>::strip_prefix(line, b"cd \"")?
                    .split_once_str("\" && unset OLDPWD")?
                    .0,
            )
        };
        let variables = fs::read(root.join("etc/environment")).unwrap_or_default();
        let variables = variables.lines().filter(|line| !line.starts_with(b"#"));
        Some(Self {
            work_dir: start.lines().find_map(entered)?.into(),
            variables: (variables.filter_map(|line| line.split_once_str("=")))
                .map(|(name, value)| (name.into(), value.trim_with(|c| c == '"').into()))
                .collect(),
        })
    }
}

fn within(root: &Path, inner: &Path) -> PathBuf {
    root.join(inner.strip_prefix("/").unwrap_or(inner))
}

/// Apptainer makes none in a writable container.
fn make_mount_point(root: &Path, Mount { source, target, .. }: &Mount) -> std::io::Result<()> {
    let point = within(root, path(target));
    if path(source).is_dir() {
        return fs::create_dir_all(point);
    }
    fs::create_dir_all(point.parent().unwrap_or(root))?;
    fs::File::create_new(point).map(drop)
}

impl ContainerTask<'_> {
    pub(super) fn apptainer_command(&self, root: &Root, argv: &[BString]) -> Result<Command> {
        let container = self.container;
        let enroot = EnrootSettings::of(&root.dir);
        let mut command = self.tool("apptainer")?;
        let has_entrypoint = enroot.is_none() && root.dir.join(".singularity.d/runscript").exists();
        let verb = if container.runs_entrypoint && has_entrypoint {
            "run"
        } else {
            "exec"
        };
        command.args(["--silent", verb, "--userns", "--no-eval", "--no-mount", "home,cwd"]);
        if container.remaps_root && !nix::unistd::geteuid().is_root() {
            command.args(["--fakeroot", "--ignore-fakeroot-command", "--ignore-subuid"]);
        }
        // Apptainer would set HOME from the list of users.
        if let Some(home) = self
            .variable("HOME")
            .filter(|_| container.mounts_home && !container.remaps_root)
        {
            command.arg("--home").arg(home);
        }
        command.args(container.is_writable().then_some("--writable"));
        command.args(self.gpu_option());
        for mount in self.mounts()? {
            if root.is_copy {
                // Where this fails because the point is there, all is well; and otherwise Apptainer says why.
                let _ = make_mount_point(&root.dir, &mount);
            }
            let flag = if mount.is_read_only { "ro" } else { "rw" };
            command.arg("--bind").arg(path(&bstr::join(
                ":",
                [&mount.source[..], &mount.target, flag.as_bytes()],
            )));
        }
        let of_image =
            (enroot.as_ref().map(|enroot| &enroot.work_dir[..])).or(root.origin.work_dir.as_deref().map(str::as_bytes));
        let work_dir = path(
            container
                .work_dir
                .as_ref()
                .map(|dir| &dir[..])
                .or(of_image)
                .unwrap_or(b"/"),
        );
        if root.is_copy && container.work_dir.is_none() {
            let _ = fs::create_dir_all(within(&root.dir, work_dir));
        }
        command.arg("--pwd").arg(work_dir).arg(&root.dir);

        // An image's variables win over the job's, except for those that are named to Apptainer like this.
        let own = container
            .kept_variables
            .iter()
            .map(String::as_str)
            .chain([CUDA_DEVICES, ROCR_DEVICES]);
        let own = own.filter_map(|name| self.environment.get_key_value(name.as_bytes().as_bstr()));
        let of_enroot = enroot
            .iter()
            .flat_map(|enroot| &enroot.variables)
            .map(|(name, value)| (name, value));
        for (name, value) in of_enroot.chain(own) {
            let mut passed = OsString::from("APPTAINERENV_");
            passed.push(path(name));
            command.env(passed, path(value));
        }
        if container.runs_entrypoint && enroot.is_some() {
            command.args(["/bin/sh", ENROOT_START]);
        }
        command.args(argv.iter().map(|word| path(word)));
        Ok(command)
    }

    /// Brings in the driver's libraries. It is the task's cgroup that decides which devices it can open.
    fn gpu_option(&self) -> Option<&'static str> {
        self.spec.own_gpus().into_iter().find_map(|(_, gpu)| match gpu.source {
            Source::Nvidia { .. } => Some("--nv"),
            Source::Amd { .. } => Some("--rocm"),
            Source::Declared => None,
        })
    }

    fn mounts(&self) -> Result<Vec<Mount>> {
        let writable = |source: &BString, target: &[u8]| Mount {
            source: source.clone(),
            target: target.into(),
            is_read_only: false,
        };
        let home = self.variable("HOME").map_or(self.spec.account.home.clone(), bytes);
        let mut mounts = Vec::new();
        if self.container.mounts_home {
            mounts.push(writable(&home, &home));
            mounts.extend(self.container.remaps_root.then(|| writable(&home, b"/root")));
        }
        mounts.extend(self.container.mounts.iter().cloned());
        mounts.extend(
            self.job_files()
                .into_iter()
                .map(bytes)
                .map(|file| writable(&file, &file)),
        );
        for Mount { source, .. } in &mounts {
            fs::metadata(path(source)).with_context(|| format!("cannot mount {source} in the container"))?;
        }
        Ok(mounts)
    }
}
