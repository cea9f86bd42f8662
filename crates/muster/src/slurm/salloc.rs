//! `salloc`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result};
use muster_client::allocation::{Allocation, JobUpdates};
use muster_client::personal::PersonalCluster;
use muster_client::step::Display;
use muster_client::{Client, caller, console};
use muster_host::os;
use muster_model::{Exit, Job};
use muster_proto::request;
use muster_slurm::options::JobOptions;
use muster_slurm::request::ForJob;
use muster_slurm::{Command, environment, wording};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

pub(super) fn run(words: &[OsString]) -> Result<u8> {
    let (typed, mut rests): (Vec<_>, Vec<_>) = JobOptions::read_components(Command::Salloc, words)?.into_iter().unzip();
    let components = JobOptions::gather(Command::Salloc, &caller::parse_context()?, &[], &typed)?;
    let options = &components[components.len() - 1];
    caller::become_user(options.uid, options.gid)?;
    if options.x11 {
        Display::find()?;
    }
    let mut argv = rests.pop().unwrap_or_default();
    let submission = super::submission(
        &components,
        if options.no_shell { "no-shell" } else { "interactive" },
        |_, request| {
            request.submit_line = caller::command_line(Command::Salloc, words);
        },
    )?;
    let cluster = Client::find_or_start()?;
    cluster.check_name(&options.clusters)?;
    if argv.is_empty() && !options.no_shell {
        argv = shell(&cluster)?;
    }
    let (allocation, news) = Allocation::obtain(&cluster, Command::Salloc, words, options, submission)
        .context("Job submit/allocate failed")?;
    let id = allocation.id();
    let bell = if options.bell && io::stderr().is_terminal() {
        "\x07"
    } else {
        ""
    };
    console::inform_unless(options.quiet, format_args!("Granted job allocation {id}{bell}"));
    if options.no_shell {
        return cluster.call(request::Detach(id)).map(|()| 0);
    }

    let run = || {
        let mut hosts = tempfile::Builder::new()
            .prefix("muster-hosts.")
            .tempfile()
            .context("cannot make a host file")?;
        hosts.write_all(environment::host_file(&allocation.jobs[0]).as_bytes())?;
        let mut program = program(&cluster, options, &allocation.jobs, &argv)?;
        program.env(environment::HOST_FILE, hosts.path());
        muster_client::block_on(oversee(program, news, options.kill_command))
    };
    let exit = run();
    console::inform_unless(options.quiet, format_args!("Relinquishing job allocation {id}"));
    allocation.release(Some(*exit.as_ref().unwrap_or(&Exit::Code(1))))?;
    Ok(exit?.status())
}

fn shell(cluster: &Client) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    if cluster.about()?.config.salloc_on_node {
        // The step takes nothing from those that are started in it, and leaves them the job's variables.
        let step =
            "srun --overlap --nodes=1 --ntasks=1 --preserve-env --cpu-bind=none --mpi=none --job-name=interactive";
        words.push(std::env::current_exe()?.into());
        words.extend(
            step.split(' ')
                .chain(io::stdin().is_terminal().then_some("--pty"))
                .map(OsString::from),
        );
    }
    words.push(std::env::var_os("SHELL").unwrap_or_else(|| "/bin/sh".into()));
    Ok(words)
}

fn program(cluster: &Client, options: &JobOptions, jobs: &[Job], argv: &[OsString]) -> Result<process::Command> {
    let mut variables = options.exported(caller::environment(), ForJob::New);
    let view = cluster.view()?;
    environment::set_for_job(&mut variables, &view.name, &jobs[0], jobs);
    let nodes = || {
        view.nodes
            .iter()
            .filter(|node| jobs[0].allocation_on(&node.record.name).is_some())
    };
    // An mpirun here is on the same machine as its ranks, and counts as one more node.
    let is_virtual = nodes()
        .filter_map(|node| node.record.registration.as_ref())
        .any(|registration| registration.is_virtual);
    let where_unbound = nodes().any(|node| !node.binds).then_some(muster_mpi::WHERE_UNBOUND);
    for (name, value) in muster_mpi::ON_VIRTUAL_NODES
        .into_iter()
        .filter(|_| is_virtual)
        .chain(where_unbound)
    {
        variables.entry(name.into()).or_insert(value.into());
    }
    environment::point_at_cluster(
        &mut variables,
        &os::bytes(commands_dir()?),
        &os::bytes(cluster.socket()),
    );
    let mut program = process::Command::new(&argv[0]);
    program
        .args(&argv[1..])
        .env_clear()
        .envs(variables.iter().map(|(name, value)| (os::path(name), os::path(value))));
    if let Some(dir) = options.chdir.as_ref() {
        program.current_dir(os::path(dir));
    }
    Ok(program)
}

/// A directory in which `srun` is this program.
fn commands_dir() -> Result<PathBuf> {
    let this_program = std::env::current_exe()?;
    let is_ours =
        |dir: &PathBuf| dir.is_absolute() && dir.join("srun").canonicalize().is_ok_and(|srun| srun == this_program);
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).find(is_ours);
    on_path.map_or_else(|| PersonalCluster::locate()?.commands(), Ok)
}

async fn oversee(mut program: process::Command, news: JobUpdates, kill_with: Option<i32>) -> Result<Exit> {
    // The terminal sends these to the program too, and they are its own to deal with.
    let _ignored = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    let mut child = program
        .spawn()
        .with_context(|| format!("Unable to exec command {:?}", Path::new(program.get_program())))?;
    let pid = Pid::from_raw(child.id() as i32);
    let revoked = tokio::task::spawn_blocking(move || {
        news.iter()
            .flatten()
            .find_map(|jobs| Some((jobs.first()?.id, jobs[0].stopped()?.clone())))
    });
    let mut ended = tokio::task::spawn_blocking(move || child.wait());
    tokio::select! {
        status = &mut ended => return Ok(status??.into()),
        Ok(Some((id, why))) = revoked => {
            console::inform(format_args!("Job allocation {id} has been revoked, because {}", wording::cause(&why)));
            let _ = kill_with.and_then(|number| Signal::try_from(number).ok()).map(|signal| kill(pid, signal));
        }
    }
    Ok(ended.await??.into())
}
