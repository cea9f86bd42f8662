//! `muster ssh`: a shell in a running job, or an ssh server there for a `ProxyCommand`. Either is a step of the job.

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use muster_client::personal::PersonalCluster;
use muster_client::{Client, caller};
use muster_host::{Disposition, files, os};
use muster_model::{Filter, Job, JobState};
use muster_slurm::values::{ids, states};
use nix::sys::signal::Signal;

use crate::slurm;

/// The hidden command that is the step's task.
pub(super) const SERVER_COMMAND: &str = "ssh-server";
/// ssh would take a bare number for an IP address.
const HOST_PREFIX: &str = "job-";
/// Run by root, Debian's sshd needs this directory, which only its own service makes.
const ROOTS_JAIL: &str = "/run/sshd";
/// The starts of the names of the variables that a session gets from its step.
const PASSED_ON: [&str; 7] = ["SLURM", "MUSTER_", "CUDA_", "ROCR_", "TMPDIR", "PATH", "OMPI_MCA_plm"];

#[derive(clap::Args)]
#[command(
    after_help = "As a ProxyCommand, it lets ssh, scp, rsync and VS Code reach a job. In ~/.ssh/config:

  Host job-*
    ProxyCommand muster ssh %h
    HostKeyAlias muster-jobs"
)]
pub(super) struct Arguments {
    /// One of the job's nodes [default: its first]
    #[arg(short = 'w', long)]
    node: Option<String>,
    /// The job's id or name, with or without "job-" before it
    job: String,
    /// A line for your shell [default: a login shell; or, if the input is no terminal, an ssh server]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

pub(super) fn run(arguments: Arguments) -> Result<u8> {
    let job = find(&arguments.job)?;
    let node = arguments.node.as_deref().or(job.nodes().next()).unwrap_or_default();
    let step = "--overlap --nodes=1 --ntasks=1 --cpu-bind=none --mpi=none --job-name=ssh --quiet";
    let mut words = Vec::from_iter(step.split(' ').map(OsString::from));
    words.extend([
        format!("--jobid={}", job.id).into(),
        format!("--nodelist={node}").into(),
    ]);
    let shell = std::env::var_os("SHELL").unwrap_or("/bin/sh".into());
    if !arguments.command.is_empty() {
        words.extend([
            "--unbuffered".into(),
            shell,
            "-c".into(),
            arguments.command.join(" ".as_ref()),
        ]);
    } else if io::stdin().is_terminal() {
        words.extend(["--pty".into(), shell, "-l".into()]);
    } else {
        // ssh hangs up on its proxy as it ends. The end of the input is enough, and cancels nothing.
        muster_host::set_disposition(Signal::SIGHUP, Disposition::Ignore);
        words.extend([
            "--unbuffered".into(),
            std::env::current_exe()?.into(),
            SERVER_COMMAND.into(),
        ]);
    }
    slurm::run(muster_slurm::Command::Srun, &words)
}

/// Of several running jobs with the name, the newest.
fn find(written: &str) -> Result<Job> {
    let name = written.strip_prefix(HOST_PREFIX).unwrap_or(written);
    let filter = match ids::parse(name).as_deref() {
        Ok([named]) => Filter::job(named.job.clone()),
        _ => Filter {
            names: vec![name.into(), written.into()],
            uids: vec![caller::identity().uid],
            states: states::LIVE.into(),
            ..Filter::default()
        },
    };
    let jobs = Client::find()?.jobs(filter)?;
    let best = jobs
        .into_iter()
        .max_by_key(|job| (job.state() == JobState::Running, job.started()));
    let job = best.with_context(|| format!("there is no job {name}; squeue --me lists yours"))?;
    ensure!(
        job.state() == JobState::Running,
        "job {0} is {1}, and not running; see muster why {0}",
        ids::show(&job),
        states::names(job.state()).0
    );
    Ok(job)
}

/// Runs an sshd that serves one connection on its input and output, as the job's user.
pub(super) fn serve() -> Result<()> {
    let sshd = os::on_path("sshd", &format!("{}:/usr/sbin:/sbin", os::search_path()))
        .filter(|sshd| sshd.is_absolute())
        .context("this node has no sshd; ask for the package openssh-server, or run muster ssh in a terminal")?;
    let mut settings = vec![
        format!("HostKey={}", quoted(&host_key()?.to_string_lossy())),
        // Muster has made sure who is at the other end, so any key of theirs will do.
        "AuthorizedKeysCommand=/bin/echo %t %k".into(),
        format!("AuthorizedKeysCommandUser={}", quoted(&caller::identity().user)),
    ];
    let fixed = "AuthorizedKeysFile=none PasswordAuthentication=no UsePAM=no PidFile=none LogLevel=FATAL";
    settings.extend(fixed.split(' ').map(String::from));
    settings.extend([
        "Subsystem=sftp internal-sftp".into(),
        format!("SetEnv={}", job_variables()),
    ]);
    if nix::unistd::geteuid().is_root() {
        files::make_dir(ROOTS_JAIL.as_ref(), 0o755)?;
    }
    let mut command = Command::new(&sshd);
    command
        .args(["-i", "-e", "-f", "/dev/null"])
        .args(settings.iter().map(|setting| format!("-o{setting}")));
    // sshd says for itself what went wrong, and exits with 255 even when its client leaves in good order.
    command
        .status()
        .map(drop)
        .with_context(|| format!("cannot run {}", sshd.display()))
}

/// As sshd's configuration reads a word.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
}

/// sshd starts a session with none of its own variables, unless it is told them.
fn job_variables() -> String {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let passed = variables.filter(|(name, value)| {
        PASSED_ON.iter().any(|start| name.starts_with(start)) && !value.contains(char::is_control)
    });
    Vec::from_iter(passed.map(|(name, value)| quoted(&format!("{name}={value}")))).join(" ")
}

/// One key serves all of a user's jobs, so that ssh asks about it only once.
fn host_key() -> Result<PathBuf> {
    let dir = PersonalCluster::locate()?.dir;
    let key = dir.join("ssh_host_key");
    if key.exists() {
        return Ok(key);
    }
    let make = || {
        files::make_dir(&dir, 0o700)?;
        let draft = tempfile::tempdir_in(&dir)?;
        let new = draft.path().join("key");
        let mut keygen = Command::new("ssh-keygen");
        keygen
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(&new)
            .stdin(Stdio::null());
        ensure!(
            keygen.status().context("cannot run ssh-keygen")?.success(),
            "ssh-keygen failed"
        );
        // Of several connections that make one at once, the first wins.
        fs::hard_link(new, &key).or_else(|error| if key.exists() { Ok(()) } else { Err(error.into()) })
    };
    make().with_context(|| format!("cannot make {}", key.display()))?;
    Ok(key)
}
