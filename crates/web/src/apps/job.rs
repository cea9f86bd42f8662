//! The job that an app runs in.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use muster_client::{Client, caller};
use muster_host::config::xdg_dir;
use muster_model::{Filter, Job, JobId, JobState};
use muster_proto::request;
use muster_slurm::values::states;

use super::catalogue;

/// The comment by which apps are told from other jobs.
const MARK: &str = "muster app";
const SOCKET: &str = "MUSTER_APP_SOCKET";
const SECRET: &str = "MUSTER_APP_SECRET";
const KNOWS_PATH: &str = "MUSTER_APP_KNOWS_PATH";

/// Where a running app is.
pub(super) struct Address {
    pub job: JobId,
    pub node: String,
    pub socket: String,
    pub secret: String,
    pub knows_path: bool,
}

impl Address {
    pub(super) fn path(&self) -> String {
        format!("/app/{}/{}/", self.job, self.secret)
    }
}

/// It starts in `folder`, or else here. Returns the job's id, and any warnings.
pub(super) fn submit(name: &str, options: &[OsString], folder: Option<PathBuf>) -> Result<(JobId, String)> {
    let app = catalogue::find(name)?;
    // An app may print its secret address.
    let logs = xdg_dir("XDG_CACHE_HOME", ".cache")?.join("app-logs");
    muster_host::files::make_dir(&logs, 0o700).with_context(|| format!("cannot make {}", logs.display()))?;
    // A socket's path must be short, and a job's own TMPDIR may not be.
    let dir = format!("/tmp/muster-app-{}", &muster_host::secret()?[..12]);
    let secret = muster_host::secret()?;
    let script = format!(
        "#!/bin/bash\n\
         mkdir -m 700 \"$MUSTER_APP_DIR\" || exit\n\
         trap 'rm -rf \"$MUSTER_APP_DIR\"' EXIT\n\
         export MUSTER_APP_PATH=/app/$SLURM_JOB_ID/${SECRET}/\n\
         {}\n",
        app.command.trim_end()
    );
    let (id, warnings) = muster_tools::sbatch::submit(&script, |sbatch| {
        sbatch
            .args(["--nodes=1", "--ntasks=1", "--no-requeue"])
            .arg(format!("--job-name={name}"))
            .arg(format!("--output={}/%j.log", logs.display()))
            .args(&app.options)
            .args(options)
            .args(["--export=ALL", &format!("--comment={MARK}")])
            .current_dir(folder.unwrap_or(".".into()))
            .env(SOCKET, format!("{dir}/socket"))
            .env("MUSTER_APP_DIR", dir)
            .env(SECRET, secret)
            .env(KNOWS_PATH, app.knows_path.to_string())
    })?;
    Ok((id, warnings))
}

fn own(cluster: &Client, filter: Filter) -> Result<Vec<Job>> {
    let uids = vec![caller::identity().uid];
    let mut jobs = cluster.jobs(Filter { uids, ..filter })?;
    jobs.retain(|job| job.request.comment.as_deref() == Some(MARK));
    Ok(jobs)
}

pub(super) fn live(cluster: &Client) -> Result<Vec<Job>> {
    let filter = Filter {
        states: states::LIVE.into(),
        ..Filter::default()
    };
    own(cluster, filter)
}

/// Only of the caller's own job, even if they are an administrator.
pub(super) fn address(cluster: &Client, id: JobId) -> Result<Address> {
    let job = own(cluster, Filter::job(id))?.pop();
    let job = job.with_context(|| format!("job {id} is no app of yours that is running"))?;
    ensure!(job.state() == JobState::Running, "job {id} is not running");
    let environment = cluster.call(request::Script(id))?.context.environment;
    let variable = |name: &str| {
        let value = environment.get(name.as_bytes()).map(ToString::to_string);
        value.with_context(|| format!("job {id} was not started as an app"))
    };
    Ok(Address {
        job: id,
        node: job.nodes().next().unwrap_or_default().into(),
        socket: variable(SOCKET)?,
        secret: variable(SECRET)?,
        knows_path: variable(KNOWS_PATH)? == "true",
    })
}
