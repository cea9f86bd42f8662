//! `sbcast`. The copy is an unlisted step of one task on each node: this same command, with the file as its input.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use muster_client::step::{self, Destination, Source, StepOptions, StepPlan};
use muster_client::{Client, Refused, caller};
use muster_host::os;
use muster_model::{Environment, Exit, Filter, Job, Refusal, StepRequest, TaskProgram, Tasks};
use muster_proto::client::Purpose;
use muster_slurm::options::{JobOptions, QueryOptions};

/// Goes before the words that only [`receive`] reads.
pub(super) const RECEIVE: &str = "--receive-on-node";

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    let [source, destination] = others.as_slice() else {
        bail!("name a file, and where it is to go on the nodes")
    };
    let name = &options
        .jobs
        .last()
        .context("Need a job id to run this command\nRun it inside a job, or use --jobid.")?
        .job;
    let cluster = Client::find()?;
    let jobs = cluster.jobs(Filter::job(name.clone()))?;
    let job = jobs
        .into_iter()
        .find(|job| name.tasks.is_some() || name.component.is_some() || job.id == name.id);
    let job = job.ok_or(Refused(Refusal::UnknownJob(name.id)))?;

    let is_dir = os::bytes(destination).ends_with(b"/");
    let destination = if is_dir {
        Path::new(destination).join(os::base_name(Path::new(source)))
    } else {
        destination.into()
    };
    let how = FileCopy {
        replaces: options.force,
        keeps_time: options.preserve,
    };
    Ok(u8::from(!copy(&cluster, job, Path::new(source), &destination, how)?))
}

pub(super) struct FileCopy {
    pub replaces: bool,
    pub keeps_time: bool,
}

/// Returns whether every node has the file. Those that do not have said why.
pub(super) fn copy(cluster: &Client, job: Job, source: &Path, destination: &Path, how: FileCopy) -> Result<bool> {
    let file = File::open(source)
        .and_then(|file| file.metadata())
        .with_context(|| format!("cannot read {}", source.display()))?;
    ensure!(file.is_file(), "{} is not a plain file", source.display());
    let numbers = [
        file.len(),
        file.mode().into(),
        if how.keeps_time { file.mtime() as u64 } else { 0 },
        how.replaces.into(),
    ];
    let argv = ["sbcast".into(), RECEIVE.into(), os::bytes(destination)]
        .into_iter()
        .chain(numbers.map(|number| number.to_string().into()));

    let quiet = JobOptions {
        quiet: true,
        ..JobOptions::default()
    };
    let tasks = Tasks {
        programs: vec![TaskProgram {
            argv: argv.collect(),
            ..TaskProgram::default()
        }],
        context: caller::context(&quiet, Environment::new()),
        work_dir: caller::work_dir()?,
        ..Tasks::default()
    };
    let request = StepRequest {
        name: "sbcast".into(),
        overlap: true,
        is_internal: true,
        ..StepRequest::default()
    };
    let plan = StepPlan {
        credentials: step::start(cluster, vec![(job.id, request, tasks)], &quiet)?,
        job,
        purpose: Purpose::Drive,
        display: None,
        spawner: None,
        input: Source::File(source.to_owned()),
        outputs: [None, None].map(Destination::Standard),
        policy: StepOptions::from(&quiet),
    };
    Ok(step::drive(cluster, plan)? == Exit::SUCCESS)
}

/// The file appears whole or not at all, and a program that is running from the old one is not disturbed.
pub(super) fn receive(words: &[OsString]) -> Result<u8> {
    let numbers: Vec<u64> = super::texts(words)
        .iter()
        .skip(1)
        .map(|number| number.parse())
        .collect::<Result<_, _>>()?;
    let (Some(destination), &[length, mode, modified, force]) = (words.first().map(Path::new), numbers.as_slice())
    else {
        bail!("{RECEIVE} is for sbcast's own use");
    };
    let node = std::env::var("SLURMD_NODENAME").unwrap_or_default();
    let started = std::env::var("SLURM_STEP_ID")
        .and_then(|step| Ok(format!("{}.{step}", std::env::var("SLURM_JOB_ID")?)))
        .unwrap_or_default();
    ensure!(
        force == 1 || !destination.exists(),
        "{node}: {} exists; use --force to replace it",
        destination.display()
    );
    let draft = destination.with_file_name(format!(".sbcast.{started}.{node}"));
    let write = || {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        if io::copy(&mut io::stdin(), &mut file)? != length {
            return Err(io::Error::other(
                "the file changed or was truncated while it was being copied",
            ));
        }
        file.set_permissions(Permissions::from_mode(mode as u32 & 0o777))?;
        if modified > 0 {
            file.set_modified(UNIX_EPOCH + Duration::from_secs(modified))?;
        }
        fs::rename(&draft, destination)
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .with_context(|| format!("{node}: cannot write {}", destination.display()))?;
    Ok(0)
}
