//! `scrontab`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::process;

use anyhow::{Context, Error, Result, bail, ensure};
use muster_client::{Client, caller, console};
use muster_host::os;
use muster_model::{Action, Change, Filter, JobId, JobRef, ProcessContext, Script, Submission};
use muster_proto::request;
use muster_slurm::crontab::{self, Entry};
use muster_slurm::options::{CrontabVerb, JobOptions, QueryOptions};
use muster_slurm::script::BatchScript;
use muster_slurm::values::states;
use muster_slurm::{Command, read_list};
use nix::unistd::User;

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    super::expect_no_more(others.get(1..).unwrap_or_default())?;
    let own = caller::identity().uid;
    let uid = options.filter.uids.first().copied().unwrap_or(own);
    let cluster = Client::find_or_start()?;
    let old = cluster.call(request::Crontab(uid))?;
    match (options.crontab, others.first()) {
        (Some(CrontabVerb::List), _) => {
            ensure!(!old.is_empty(), "there is no crontab for that user");
            console::print(old)?;
        }
        (Some(CrontabVerb::Remove), _) => install(&cluster, uid, b"")?,
        _ if uid != own => bail!("a user's jobs are submitted only by that user; run this through sudo -u"),
        (None, Some(file)) if file != "-" => {
            let text = read_list(file.as_ref()).with_context(|| format!("cannot read {}", file.display()))?;
            install(&cluster, uid, &text)?;
        }
        (None, file) if file.is_some() || !io::stdin().is_terminal() => {
            let mut text = Vec::new();
            io::stdin().read_to_end(&mut text)?;
            install(&cluster, uid, &text)?;
        }
        _ => edit(&cluster, uid, &old)?,
    }
    Ok(0)
}

fn edit(cluster: &Client, uid: u32, old: &str) -> Result<()> {
    let file = tempfile::Builder::new().prefix("scrontab.").tempfile()?;
    std::fs::write(&file, if old.is_empty() { crontab::EXAMPLE } else { old })?;
    let mut editor = process::Command::new("sh");
    editor.args(["-c", "${VISUAL:-${EDITOR:-vi}} \"$0\""]).arg(file.path());
    ensure!(editor.status()?.success(), "the editor failed, so nothing was changed");
    let Err(error) = install(cluster, uid, &read_list(file.path())?) else {
        return Ok(());
    };
    let (_, kept) = file.keep()?;
    Err(error.context(format!("nothing was changed, and your text is in {}", kept.display())))
}

/// The new jobs are queued before the old ones go, so that a refusal leaves the old crontab in force.
fn install(cluster: &Client, uid: u32, text: &[u8]) -> Result<()> {
    let entries = crontab::parse(text).map_err(Error::msg)?;
    let mut old = cluster.jobs(Filter {
        uids: vec![uid],
        states: states::LIVE.into(),
        ..Filter::default()
    })?;
    old.retain(|job| job.request.recurrence.is_some());
    let mut new = Vec::new();
    let mut queue = || {
        for entry in &entries {
            let submitted =
                job_of(entry, uid).and_then(|(submission, script)| cluster.call(request::Submit(submission, script)));
            new.push(submitted.with_context(|| format!("line {}", entry.line))?.id);
        }
        cluster.call(request::SetCrontab(uid, String::from_utf8_lossy(text).into_owned()))
    };
    if let Err(error) = queue() {
        act(cluster, new, Action::Cancel)?;
        return Err(error);
    }
    // A run that has begun goes on to its end, and has none after it.
    act(
        cluster,
        old.iter().filter(|job| !job.is_pending()).map(|job| job.id),
        Action::Change(vec![Change::Requeue(false)]),
    )?;
    act(
        cluster,
        old.iter().filter(|job| job.is_pending()).map(|job| job.id),
        Action::Cancel,
    )
}

fn act(cluster: &Client, ids: impl IntoIterator<Item = JobId>, action: Action) -> Result<()> {
    let jobs = Vec::from_iter(ids.into_iter().map(JobRef::from));
    if !jobs.is_empty() {
        cluster.act(
            Filter {
                jobs,
                ..Filter::default()
            },
            action,
        )?;
    }
    Ok(())
}

/// As under cron, a job starts in its owner's home, and has none of the variables of the shell that installed it.
fn job_of(entry: &Entry, uid: u32) -> Result<(Submission, Script)> {
    let user = User::from_uid(uid.into())?.context("this host does not know you")?;
    let home = std::env::home_dir().unwrap_or(user.dir);
    std::env::set_current_dir(&home).with_context(|| format!("cannot enter {}", home.display()))?;
    let script = BatchScript::read("its #SCRON lines", entry.script.as_bytes())?;
    let components = JobOptions::gather(
        Command::Sbatch,
        &caller::parse_context()?,
        &script.directives,
        &[Vec::new()],
    )?;
    let submission = super::submission(&components, &entry.command, |_, request| {
        request.recurrence = Some(entry.recurrence.clone().into());
        request.requeue = true;
    })?;
    let variables = [
        ("HOME", os::bytes(&home)),
        ("USER", user.name.as_str().into()),
        ("LOGNAME", user.name.into()),
        ("SHELL", "/bin/sh".into()),
        ("PATH", "/usr/local/bin:/usr/bin:/bin".into()),
    ];
    let environment = variables
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .collect();
    let context = ProcessContext {
        environment,
        ..super::sbatch::context(&components[0])?
    };
    Ok((
        submission,
        Script {
            text: script.text,
            arguments: Vec::new(),
            context,
        },
    ))
}
