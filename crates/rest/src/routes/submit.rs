//! New jobs.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use axum::http::Method;
use muster_client::caller;
use muster_model::{Environment, IdempotencyKey, Job, ProcessContext, Script, Submission};
use muster_proto::request;
use muster_slurm::options::{JobOptions, ParseContext};
use muster_slurm::request::ForJob;
use muster_slurm::{Command, script, wording};
use schemars::JsonSchema;
use serde::Serialize;

use super::job_description::{self, DESCRIPTION};
use crate::call::Call;
use crate::members::{Given, Kind, Member};
use crate::route::Route;

/// A submission with the key of one from this long ago gets that one's job.
const KEY_LIFE: Duration = Duration::from_secs(86_400);
const UMASK: u32 = 0o022;

const SUBMISSION: &[Member] = &[
    ("script", Kind::Text, ""),
    ("job", Kind::Object(DESCRIPTION), ""),
    ("jobs", Kind::Objects(DESCRIPTION), ""),
];
const ALLOCATION: &[Member] = &[
    ("job", Kind::Object(DESCRIPTION), ""),
    ("hetjob", Kind::Objects(DESCRIPTION), ""),
];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::POST, "slurm/job/submit", "Queue a script", submit).body(SUBMISSION),
        Route::new(
            Method::POST,
            "slurm/job/allocate",
            "Queue a job with no script, for srun --jobid",
            allocate,
        )
        .body(ALLOCATION),
    ]
}

#[derive(Serialize, JsonSchema)]
struct NewJob {
    job_id: u32,
    step_id: &'static str,
    job_submit_user_msg: String,
}

/// What the components ask for, and the options of the first.
fn submission(call: &mut Call, components: &[&Given], is_batch: bool) -> Result<(Submission, JobOptions)> {
    let first = components.first().context("the member job is missing")?;
    let work_dir = first.required("current_working_directory")?;
    ensure!(
        work_dir.starts_with('/'),
        "current_working_directory must be a full path"
    );
    let context = Arc::new(ParseContext {
        work_dir: work_dir.into(),
        ..ParseContext::default()
    });
    let mut typed = Vec::new();
    for component in components {
        let words = Vec::from_iter(job_description::options(component)?.into_iter().map(OsString::from));
        typed.extend(
            JobOptions::read_components(Command::Sbatch, &words)?
                .into_iter()
                .map(|(given, _)| given),
        );
    }
    let mut all = JobOptions::gather(Command::Sbatch, &context, &[], &typed)?;
    let (mut requests, mut warnings) = (Vec::new(), Vec::new());
    for options in &all {
        call.cluster.check_name(&options.clusters)?;
        let mut request = options.job_request("slurmrestd", &mut warnings).map_err(Error::msg)?;
        request.requeue = is_batch && !options.no_requeue;
        requests.push(request);
    }
    call.warnings.extend(warnings.into_iter().map(Into::into));
    let options = all.swap_remove(0);
    let submission = Submission {
        key: call
            .idempotency_key
            .as_deref()
            .map_or_else(caller::retry_key, |key| Ok(digest(key)))?,
        components: requests,
        array_tasks: options.array.clone().map(|(tasks, _)| tasks),
        protocol: muster_proto::PROTOCOL,
    };
    Ok((submission, options))
}

fn digest(key: &[u8]) -> IdempotencyKey {
    let digest = ring::digest::digest(&ring::digest::SHA256, key);
    IdempotencyKey(digest.as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes))
}

fn environment(given: &Given) -> Result<Environment> {
    let variable = |text: &String| {
        let (name, value) = text
            .split_once('=')
            .filter(|(name, _)| !name.is_empty())
            .with_context(|| format!("{text:?} in environment is not NAME=value"))?;
        Ok((name.into(), value.into()))
    };
    given
        .texts("environment")
        .iter()
        .filter(|text| !text.is_empty())
        .map(variable)
        .collect()
}

fn submit(call: &mut Call) -> Result<NewJob> {
    let body = Given::read(&call.json()?, SUBMISSION)?;
    let components = Vec::from_iter(body.objects("job").chain(body.objects("jobs")));
    let (submission, options) = submission(call, &components, true)?;
    let first = components[0];
    let text = script::plain(body.required("script").or(first.required("script"))?.as_bytes());
    script::check_runnable("the script", &text).map_err(Error::msg)?;
    if text
        .split(|&byte| byte == b'\n')
        .any(|line| line.starts_with(b"#SBATCH"))
    {
        call.warn("#SBATCH lines are not read here, as in Slurm; give their options as members of job");
    }
    let environment = environment(first)?;
    let script = Script {
        text: text.into(),
        arguments: first
            .texts("argv")
            .iter()
            .skip(1)
            .map(|word| word.as_str().into())
            .collect(),
        context: ProcessContext {
            login: environment.is_empty(),
            environment: options.exported(environment, ForJob::New),
            umask: UMASK,
            ..ProcessContext::default()
        },
    };
    let submitted = match call.idempotency_key {
        Some(_) => call.cluster.call(request::SubmitAgain(submission, script, KEY_LIFE)),
        None => call.cluster.call(request::Submit(submission, script)),
    }?;
    if let Some(warning) = submitted
        .stuck
        .and_then(|blocked| wording::stuck(submitted.id, &blocked))
    {
        call.warn(warning);
    }
    Ok(NewJob {
        job_id: submitted.id.0,
        step_id: "batch",
        job_submit_user_msg: submitted.messages.join("\n"),
    })
}

fn allocate(call: &mut Call) -> Result<NewJob> {
    let body = Given::read(&call.json()?, ALLOCATION)?;
    let (submission, _) = submission(
        call,
        &Vec::from_iter(body.objects("job").chain(body.objects("hetjob"))),
        false,
    )?;
    // The job would end with this connection, so that stays open until the job has been detached.
    let (jobs, _attending): (Vec<Job>, _) = call
        .cluster
        .call_with_retry(request::Allocate(submission), |mut connection| {
            Ok(connection.reply()?.map(|jobs| (jobs, connection)))
        })?;
    let job = jobs.first().context("the job has already ended")?;
    call.cluster.call(request::Detach(job.id))?;
    let messages = job.request.filter_notes.as_ref().map(|notes| notes.messages.join("\n"));
    Ok(NewJob {
        job_id: job.id.0,
        step_id: "",
        job_submit_user_msg: messages.unwrap_or_default(),
    })
}
