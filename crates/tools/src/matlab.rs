//! `muster matlab`: opens MATLAB in a job, and installs its package and cluster profile.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_client::{caller, console};
use muster_host::os::{self, on_path, search_path};

use crate::backend::Backend;
use crate::backend::target::{JobTarget, NodeNeeds, TargetOptions};
use crate::shell::plain_word;
use crate::templates::library::Templates;
use crate::templates::new::Needs;
use crate::templates::software::{self, MATLAB};
use crate::templates::write_new;

macro_rules! package {
    ($($name:literal),*) => { [$((concat!($name, ".m"), include_str!(concat!("../matlab/+muster/", $name, ".m")))),*] };
}

const PACKAGE: [(&str, &str); 13] = package!(
    "Contents",
    "submit",
    "sweep",
    "status",
    "wait",
    "fetch",
    "errors",
    "cancel",
    "+internal/start",
    "+internal/work",
    "+internal/slurm",
    "+internal/quote",
    "+internal/store"
);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Open MATLAB in this terminal, on a compute node, with a pool as large as the job
    Open {
        #[command(flatten)]
        needs: Needs,
        /// Show MATLAB's desktop on this display, in place of a prompt
        #[arg(long)]
        desktop: bool,
    },
    /// Write the file by which MATLAB Parallel Server discovers this cluster
    Profile(Profile),
    /// Install muster.submit, muster.sweep and the rest, which need no Parallel Server
    Install {
        /// A directory on MATLAB's or Octave's path [default: ~/Documents/MATLAB]
        dir: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Profile {
    /// Where to write it, or - to print it [default: ~/CLUSTER.conf, where MATLAB looks]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where MATLAB finds MathWorks' plugin for Slurm [default: ~/matlab-parallel-slurm-plugin]
    #[arg(long, value_name = "DIR")]
    plugin: Option<String>,
    /// For a MATLAB on another machine: the host that it is to log in to
    #[arg(long, value_parser = plain_word)]
    host: Option<String>,
    /// Where MATLAB is on the nodes [default: where it is here]
    #[arg(long, value_name = "DIR")]
    matlab_root: Option<PathBuf>,
    /// The most workers that the licence allows [default: the partition's CPUs]
    #[arg(long, value_name = "N", value_parser = muster_slurm::values::count)]
    workers: Option<u32>,
    #[command(flatten)]
    choices: TargetOptions,
}

fn home() -> Result<PathBuf> {
    std::env::home_dir().context("HOME is not set")
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Open { needs, desktop } => open(&needs, desktop),
            Self::Profile(profile) => profile.write(),
            Self::Install { dir } => {
                install(&dir.map_or_else(|| home().map(|home| home.join("Documents/MATLAB")), Ok)?)
            }
        }
    }
}

fn open(needs: &Needs, desktop: bool) -> Result<()> {
    let site = needs.site("matlab")?;
    let host = os::host_name()?;
    let values = needs.values("matlab", &site)?;
    let mut srun = site.scheduler.command("srun")?;
    srun.args(["--job-name=matlab", "--nodes=1", "--ntasks=1", &values.memory])
        .args(io::stdin().is_terminal().then_some("--pty"))
        .args(desktop.then_some("--x11"));
    // A login host can be a node too.
    let is_among_others = site.nodes.len() > 1 && site.nodes.iter().any(|node| node.record.name == host);
    let options = [
        ("cpus-per-task", Some(values.cpus_per_task.to_string())),
        ("time", Some(values.time.clone())),
        ("partition", values.partition.clone()),
        ("account", values.account.clone()),
        ("qos", values.qos.clone()),
        ("gres", values.gpus.as_ref().map(|gpus| format!("gpu:{gpus}"))),
        ("licenses", values.licence.clone()),
        (
            "exclude",
            (is_among_others && std::env::var_os("SLURM_JOB_ID").is_none()).then_some(host),
        ),
    ];
    srun.args(
        options
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value?))),
    );
    srun.args(["bash", "-c", &Templates::load()?.render("_matlab-session", &values)?]);
    srun.args(["matlab", if desktop { "-desktop" } else { "-nodesktop" }]);
    console::inform(format_args!(
        "asking for {} CPUs for {}; leave MATLAB to give them back",
        values.cpus_per_task, values.time
    ));
    Err(srun.stdin(std::process::Stdio::inherit()).exec()).context("cannot run srun")
}

fn install(dir: &Path) -> Result<()> {
    let package = dir.join("+muster");
    let write = || {
        fs::create_dir_all(package.join("+internal"))?;
        PACKAGE
            .iter()
            .try_for_each(|(name, text)| fs::write(package.join(name), text))
    };
    write().with_context(|| format!("cannot write in {}", package.display()))?;
    console::inform(format_args!(
        "wrote {}; with {} on MATLAB's path, type: help muster",
        package.display(),
        dir.display()
    ));
    Ok(())
}

impl Profile {
    fn write(&self) -> Result<()> {
        let site = JobTarget::find(&self.choices, NodeNeeds::CpusOnly)?;
        let home = home()?;
        let storage = home.join("matlab-jobs");
        let plugin = "matlab-parallel-slurm-plugin";
        let installed = || {
            Some(
                on_path("matlab", &software::find(&[], &[MATLAB]).ok()?.path)?
                    .canonicalize()
                    .ok()?
                    .parent()?
                    .parent()?
                    .to_owned(),
            )
        };
        let root = self.matlab_root.clone().or_else(installed);
        let is_remote = self.host.is_some();
        ensure!(
            root.is_some() || !is_remote,
            "there is no MATLAB here; say where the nodes have it with --matlab-root"
        );

        let shown = |path: &Path| Some(path.display().to_string());
        // A client at home has directories of its own, under names that only it knows.
        let at_home = |key: &str, given: Option<&String>, directory: &str| match given {
            Some(given) => vec![(key.to_owned(), Some(given.clone()))],
            None if is_remote => vec![
                (
                    format!("{key} (Windows)"),
                    Some(format!("\"$USERPROFILE\"\\{directory}")),
                ),
                (format!("{key} (Unix)"), Some(format!("\"$HOME\"/{directory}"))),
            ],
            None => vec![(key.to_owned(), shown(&home.join(directory)))],
        };
        let cpus = site.nodes.iter().map(|node| node.hardware.cpus()).sum();
        let general = [
            ("Name", Some(site.view.name.clone())),
            ("NumWorkers", Some(self.workers.unwrap_or(cpus).to_string())),
            ("ClusterMatlabRoot", root.as_deref().and_then(shown)),
            ("OperatingSystem", Some("unix".into())),
            ("HasSharedFilesystem", Some((!is_remote).to_string())),
        ];
        let additional = [
            ("ClusterHost", self.host.clone()),
            ("Username", is_remote.then(|| caller::identity().user)),
            ("RemoteJobStorageLocation", shown(&storage).filter(|_| is_remote)),
            ("Partition", Some(site.partition.name.clone())),
            ("AccountName", self.choices.account.clone()),
            ("WallTime", self.choices.time.map(|time| time.to_string())),
            (
                "AdditionalSubmitArgs",
                self.choices.qos.as_ref().map(|qos| format!("--qos={qos}")),
            ),
        ];
        let directories = [
            at_home("JobStorageLocation", None, "matlab-jobs"),
            at_home("PluginScriptsLocation", self.plugin.as_ref(), plugin),
        ]
        .concat();
        let text = format!(
            "{}{}\n[AdditionalProperties]\n{}",
            settings(general)?,
            settings(directories)?,
            settings(additional)?
        );

        fs::create_dir_all(&storage).with_context(|| format!("cannot make {}", storage.display()))?;
        let path = self
            .output
            .clone()
            .unwrap_or(home.join(format!("{}.conf", site.view.name)));
        if path == Path::new("-") {
            console::print(text)?;
        } else {
            write_new(&path, &text)?;
            let first = if is_remote {
                "copy it to your own machine's home directory, make matlab-jobs there, and "
            } else {
                ""
            };
            console::inform(format_args!(
                "wrote {}; {first}choose Parallel > Discover Clusters in MATLAB",
                path.display()
            ));
        }
        let plugin = self.plugin.as_ref().map_or(home.join(plugin), Into::into);
        if !is_remote && !plugin.join("independentSubmitFcn.m").exists() {
            console::warn(format_args!(
                "{} lacks the plugin; get it from https://github.com/mathworks/matlab-parallel-slurm-plugin",
                plugin.display()
            ));
        }
        if matches!(site.scheduler, Backend::Muster(_)) && on_path("sbatch", &search_path()).is_none() {
            console::warn("the plugin calls sbatch by that name; put it on the PATH with `muster links DIR`");
        }
        Ok(())
    }
}

/// Leaves out those that have no value.
fn settings(all: impl IntoIterator<Item = (impl AsRef<str>, Option<String>)>) -> Result<String> {
    let line = |(name, value): (&str, String)| {
        ensure!(
            !value.contains(char::is_control),
            "{name} cannot be {value:?}, since the file has a line for each setting"
        );
        Ok(format!("{name} = {value}\n"))
    };
    all.into_iter()
        .filter_map(|(name, value)| Some(line((name.as_ref(), value?))))
        .collect()
}
