//! Runs a task in an OCI bundle, through crun.
//!
//! The bundle gives the files, variables, mounts and working directory. The job gives the rest: its user, its cgroups,
//! and the node's network, devices and shared memory, which MPI needs.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::RawFd;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bstr::BString;
use nix::unistd::{getegid, geteuid, getpid};
use serde_json::{Value, json};

use super::ContainerTask;

const OF_THE_NODE: [&str; 3] = ["/proc", "/sys", "/dev"];

impl ContainerTask<'_> {
    pub(super) fn crun_command(&self, bundle: &Path, argv: &[BString], pmi: Option<RawFd>) -> Result<Command> {
        let mut command = self.tool("crun")?;
        let file = bundle.join("config.json");
        let read = || -> Result<Value> { Ok(serde_json::from_slice(&fs::read(&file)?)?) };
        let theirs = read().with_context(|| format!("cannot read the bundle's {}", file.display()))?;
        let root = theirs["root"]["path"]
            .as_str()
            .with_context(|| format!("{} has no root.path", file.display()))?;
        ensure!(
            bundle.join(root).is_dir(),
            "the bundle has no directory {}",
            bundle.join(root).display()
        );
        let ours = json!({
            "ociVersion": "1.0.2",
            "root": { "path": bundle.join(root), "readonly": theirs["root"]["readonly"] == true },
            "process": self.process(&theirs["process"], argv),
            "mounts": self.bundle_mounts(bundle, &theirs["mounts"]),
            "hooks": theirs["hooks"].as_object().cloned().unwrap_or_default(),
            "linux": namespaces(),
        });
        let id = format!("{}-{}", self.spec.launch.step.id, getpid());
        let dir = self.work_area()?.join(format!("bundle-{id}"));
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("config.json"), ours.to_string())?;
        command
            .arg("--root")
            .arg(&dir)
            .args(["--cgroup-manager=disabled", "run", "--no-new-keyring"]);
        command.args(pmi.map(|last| format!("--preserve-fds={}", last - 2)));
        command.arg("--bundle").arg(&dir).arg(id);
        Ok(command)
    }

    /// The bundle's variables win, as an image's do.
    fn process(&self, theirs: &Value, argv: &[BString]) -> Value {
        let of_job = self
            .environment
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        let mut variables = BTreeMap::from_iter(of_job);
        let of_bundle = theirs["env"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|pair| pair.as_str()?.split_once('='));
        variables.extend(of_bundle.map(|(name, value)| (name.into(), value.into())));
        json!({
            "args": Vec::from_iter(argv.iter().map(BString::to_string)),
            "env": Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}"))),
            "cwd": theirs["cwd"].as_str().unwrap_or("/"),
            "user": { "uid": geteuid().as_raw(), "gid": getegid().as_raw() },
            "noNewPrivileges": true,
        })
    }

    fn bundle_mounts(&self, bundle: &Path, theirs: &Value) -> Vec<Value> {
        let bind =
            |place: &Path| json!({ "type": "bind", "source": place, "destination": place, "options": ["rbind"] });
        let mut mounts = Vec::from(OF_THE_NODE.map(|dir| bind(dir.as_ref())));
        for mount in theirs
            .as_array()
            .into_iter()
            .flatten()
            .filter(|mount| mount.is_object())
        {
            let target = Path::new(mount["destination"].as_str().unwrap_or_default());
            if OF_THE_NODE.iter().any(|dir| target.starts_with(dir)) {
                continue;
            }
            let mut mount = mount.clone();
            // The runtime is given another directory, so a path that is relative to the bundle must say so.
            if let Some(source) = mount["source"]
                .as_str()
                .map(|source| bundle.join(source))
                .filter(|source| source.exists())
            {
                mount["source"] = json!(source);
            }
            mounts.push(mount);
        }
        mounts.extend(self.job_files().iter().map(|file| bind(file)));
        mounts
    }
}

fn namespaces() -> Value {
    if geteuid().is_root() {
        return json!({ "namespaces": [{ "type": "mount" }] });
    }
    let same = |id: u32| json!([{ "containerID": id, "hostID": id, "size": 1 }]);
    json!({
        "namespaces": [{ "type": "mount" }, { "type": "user" }],
        "uidMappings": same(geteuid().as_raw()),
        "gidMappings": same(getegid().as_raw()),
    })
}
