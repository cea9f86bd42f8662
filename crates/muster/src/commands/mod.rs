//! Muster's own commands.

mod approve;
mod backup;
mod budget;
mod down;
mod import;
mod manual;
mod moving;
mod pam;
mod restore;
mod service;
mod setup;
mod ssh;
mod up;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser};
use muster_client::personal::{self, PersonalCluster};
use muster_client::{Client, console};
use muster_model::hostlist;
use muster_proto::request::{self, Request};
use muster_tools::{advice, bench, checkpoint, matlab, rerun, simulate, templates};

use crate::daemon::{self, LogOptions, as_daemon};

const START: &str = "\
Where to start:
  muster srun -n2 hostname   run something now; with no cluster, this starts one on this machine
  muster new mpi             write a job script for this cluster, for sbatch
  muster why                 why your last job waits, failed or is slow
  muster web                 all of that in a browser
  muster init, muster join   make a cluster of several hosts";

/// A workload manager for HPC clusters that runs Slurm's job scripts and commands
#[derive(Parser)]
#[command(name = "muster", version, before_help = START)]
enum Command {
    /// Write a job script for this cluster: serial, openmp, mpi, hybrid, gpu, array, matlab or checkpoint
    New(templates::new::Arguments),
    /// Show what is left of your budgets, how fast they are being spent, and when they will run out
    Budget(budget::Arguments),
    /// Bring a live Slurm's configuration, accounts, reservations, usage and history over, as root on the server's host
    Move(moving::Arguments),
    /// Start a personal cluster on this machine
    Up(up::Arguments),
    /// Stop the personal cluster
    Down(down::Arguments),
    /// Show the cluster and your jobs in a browser
    Web(muster_web::Arguments),
    /// Run JupyterLab, VS Code or another app in a job, and open it in a browser
    App(muster_web::AppArguments),
    /// Sign in to the cluster's portal, or serve it
    #[command(subcommand)]
    Portal(muster_web::PortalCommand),
    #[command(name = muster_web::FORM_COMMAND, hide = true)]
    WebForm,
    #[command(name = muster_web::RELAY_COMMAND, hide = true)]
    AppRelay { socket: PathBuf },
    /// Make this host the server of a new cluster, as root
    Init(setup::Init),
    /// Make this host one of a cluster's, as root; the token is read from the input
    Join(setup::Join),
    /// Start, stop or restart this host's daemons, which disturbs no job
    Service(service::Arguments),
    /// Open a shell in a running job, or be ssh's ProxyCommand for one
    Ssh(ssh::Arguments),
    #[command(name = ssh::SERVER_COMMAND, hide = true)]
    SshServer,
    /// Admit a login to this node only if its user has a job here, and put it in that job; for pam_exec
    Pam(pam::Arguments),
    /// Run a cluster's server, in the foreground
    Server {
        #[command(flatten)]
        arguments: daemon::server::Arguments,
        #[command(flatten)]
        log: LogOptions,
    },
    /// Print a token with which hosts join; keep it like a root password
    Token {
        /// Make one that admits only this host, and only once
        #[arg(long, value_name = "NAME", conflicts_with = "rotate")]
        host: Option<String>,
        /// Replace the reusable one first, and cancel all others; the hosts that have joined are not disturbed
        #[arg(long)]
        rotate: bool,
    },
    /// Shut hosts out of the cluster, and replace the token
    Revoke {
        #[arg(required = true, value_name = "HOSTS")]
        hosts: Vec<String>,
    },
    /// Copy the running cluster's state, with its keys, to a new file
    Backup { file: PathBuf },
    /// Put a backup in the place of a stopped server's state
    Restore(restore::Arguments),
    /// Move a stopped server's state to the PostgreSQL database that its configuration names
    Migrate(daemon::server::StateOptions),
    /// Join this host to a cluster, and run in the foreground
    Agent {
        #[command(flatten)]
        arguments: daemon::agent::Arguments,
        #[command(flatten)]
        log: LogOptions,
    },
    /// Print the muster.toml that matches a slurm.conf
    Import { slurm_conf: PathBuf },
    /// Find the mistakes in a job script, before it is submitted
    Check(advice::check::Arguments),
    /// Say why a job waits, failed or is slow
    Why(advice::why::Arguments),
    /// Submit a past job again, or just its failed tasks
    Rerun(rerun::Arguments),
    /// Print a job's output
    Log(advice::log::Arguments),
    /// Show how a job ran and what it used, how two differed, or a period's use and waste
    Report(advice::report::Arguments),
    /// Show how much of its CPUs and memory a job used
    Seff(advice::report::Seff),
    /// Prove the cluster, or your account, with small real jobs
    Doctor(advice::doctor::Arguments),
    /// Open MATLAB on a compute node, or let it submit jobs
    #[command(subcommand)]
    Matlab(matlab::Command),
    /// Publish a checkpoint, or find the newest that is whole
    #[command(subcommand)]
    Checkpoint(checkpoint::Command),
    /// Print a row of a table as shell variables, for a task of an array
    Row { table: PathBuf, number: usize },
    /// Measure the cluster, or how a script scales, with real jobs
    Bench(bench::Arguments),
    /// List the jobs that wait for approval, or approve some
    Approve { jobs: Vec<String> },
    /// Replay a trace, or this cluster's own past, through the scheduler
    Simulate(simulate::Arguments),
    /// Give Muster the names of Slurm's commands in a directory
    Links { dir: PathBuf },
    /// Write the manual pages and shell completions, under a directory such as /usr/local/share
    Manual { dir: PathBuf },
    #[command(hide = true)]
    Pilot {
        #[command(flatten)]
        arguments: daemon::pilot::Arguments,
        #[command(flatten)]
        log: LogOptions,
    },
    #[command(name = personal::COMMAND, hide = true)]
    PersonalDaemon(LogOptions),
    #[command(subcommand, hide = true)]
    Probe(advice::doctor::Role),
}

pub(crate) fn run() -> Result<u8> {
    let slurm = muster_slurm::Command::ALL
        .map(|command| format!("  {:<10} {}", command.name(), command.usage().2))
        .join("\n");
    let matches = Command::command()
        .after_help(format!("Slurm's commands, each with its own --help:\n{slurm}"))
        .get_matches();
    match Command::from_arg_matches(&matches)? {
        Command::New(arguments) => return templates::new::run(&arguments),
        Command::Matlab(command) => command.run(),
        Command::Checkpoint(command) => return Ok(command.run()),
        Command::Row { table, number } => templates::table::print_row(&table, number),
        Command::Bench(arguments) => return bench::run(arguments),
        Command::Web(arguments) => arguments.run(),
        Command::App(arguments) => arguments.run(),
        Command::Portal(command) => command.run(),
        Command::WebForm => muster_web::serve_form(),
        Command::AppRelay { socket } => muster_web::relay(socket),
        Command::Init(arguments) => arguments.run(),
        Command::Join(arguments) => arguments.run(),
        Command::Service(arguments) => return service::run(&arguments),
        Command::Ssh(arguments) => return ssh::run(arguments),
        Command::SshServer => ssh::serve(),
        Command::Pam(arguments) => return pam::run(&arguments),
        Command::Manual { dir } => manual::write(Command::command(), &dir),
        Command::Pilot { arguments, log } => as_daemon(&log, || daemon::pilot::run(arguments)),
        Command::Budget(arguments) => budget::run(&arguments),
        Command::Move(arguments) => moving::run(&arguments),
        Command::Up(arguments) => up::run(&arguments),
        Command::Down(arguments) => down::run(&arguments),
        Command::Server { arguments, log } => as_daemon(&log, || daemon::server::run(arguments)),
        Command::Token { host: Some(host), .. } => token(request::HostToken(host)),
        Command::Token { rotate: true, .. } => token(request::RotateToken),
        Command::Token { .. } => token(request::Token),
        Command::Revoke { hosts } => revoke(&hosts),
        Command::Backup { file } => backup::back_up(&file),
        Command::Restore(arguments) => restore::run(&arguments),
        Command::Migrate(place) => backup::migrate(&place),
        Command::Agent { arguments, log } => as_daemon(&log, || daemon::agent::run(&arguments)),
        Command::Import { slurm_conf } => import::run(&slurm_conf),
        Command::Check(arguments) => return Ok(advice::check::run(arguments)),
        Command::Why(arguments) => advice::why::run(arguments),
        Command::Rerun(arguments) => rerun::run(arguments),
        Command::Log(arguments) => advice::log::run(arguments),
        Command::Report(arguments) => advice::report::run(&arguments),
        Command::Seff(seff) => seff.run(),
        Command::Doctor(arguments) => return advice::doctor::run(&arguments),
        Command::Probe(role) => role.play(),
        Command::Approve { jobs } => return approve::run(&jobs),
        Command::Simulate(arguments) => simulate::run(&arguments),
        Command::Links { dir } => links(&dir),
        Command::PersonalDaemon(log) => daemon::personal::serve(&PersonalCluster::locate()?, &log),
    }?;
    Ok(0)
}

fn token(request: impl Request<Reply = String>) -> Result<()> {
    let token: String = Client::find()?.call(request)?;
    Ok(console::print(token + "\n")?)
}

fn revoke(lists: &[String]) -> Result<()> {
    let hosts = hostlist::expand(&lists.join(",")).map_err(anyhow::Error::msg)?;
    Client::find()?.call(request::Revoke(hosts))?;
    console::inform("revoked; the token has been replaced too, and `muster token` prints the new one");
    Ok(())
}

fn links(dir: &Path) -> Result<()> {
    let foreign = muster_host::links::make(dir).with_context(|| format!("cannot make links in {}", dir.display()))?;
    for path in foreign.iter() {
        console::warn(format_args!("left {} alone, since it is not Muster's", path.display()));
    }
    Ok(())
}
