//! Makes a new submission out of a job's record.

use anyhow::{Context, Error, Result, ensure};
use bstr::ByteSlice;
use muster_client::{Client, caller};
use muster_model::{ArrayRequest, Awaited, Job, JobId, JobRequest, ProcessContext, Submission, TaskSummary};
use muster_proto::request;
use muster_slurm::options::{JobOptions, Layer};
use muster_slurm::request::ForJob;
use muster_slurm::{Command, script, wording};

use super::Plan;
use crate::backend::Backend;

/// Options that are about `sbatch` itself, or about a script that is yet to be read.
const NOT_FOR_RERUN: [&str; 9] = [
    "wrap",
    "wait",
    "test-only",
    "uid",
    "gid",
    "export-file",
    "clusters",
    "ignore-pbs",
    "quiet",
];

pub(super) fn submit(cluster: &Client, scheduler: &Backend, plan: &mut Plan) -> Result<JobId> {
    let first = plan.models[0].clone();
    let mut script = cluster.call(request::Script(first.id))?;
    let typed = Vec::from_iter(
        JobOptions::read_components(Command::Sbatch, &plan.options)?
            .into_iter()
            .map(|(layer, _)| layer),
    );
    if let Some(given) = typed
        .iter()
        .flatten()
        .find(|given| NOT_FOR_RERUN.contains(&given.name()))
    {
        anyhow::bail!("--{} cannot be given to rerun; use sbatch for that", given.name());
    }
    ensure!(
        typed.len() <= plan.models.len(),
        "job {} has only {} component(s)",
        first.id,
        plan.models.len()
    );
    let parse_context = caller::query_context();
    let mut submission = Submission {
        key: caller::retry_key()?,
        components: Vec::new(),
        array_tasks: plan.tasks.clone(),
        protocol: muster_proto::PROTOCOL,
    };
    for (place, model) in plan.models.iter().enumerate() {
        let no_options = Layer::new();
        let layer = typed.get(place).unwrap_or(&no_options);
        let earlier = as_submitted(scheduler, model, &mut plan.notes)?;
        let options = JobOptions::amending(&earlier, &parse_context, layer)?;
        let mut request = options
            .job_request(&earlier.name, &mut plan.notes)
            .map_err(Error::msg)?;
        request.submit_dir = earlier.submit_dir.clone();
        request.requeue = !options.no_requeue;
        request.submit_line = with_options(&earlier.submit_line, plan);
        match &options.array {
            Some((tasks, _)) => submission.array_tasks = Some(tasks.clone()),
            None => request.array = earlier.array.clone(),
        }
        let is_part = |whole: &ArrayRequest| {
            submission
                .array_tasks
                .iter()
                .flat_map(|tasks| tasks.iter())
                .all(|task| whole.may_have(task))
        };
        let whole = earlier.whole_array.clone().or(earlier.array.clone().map(Box::new));
        request.whole_array = whole.filter(|whole| is_part(whole));
        if place == 0 {
            amend_context(&mut script.context, &options, layer);
        }
        submission.components.push(request);
    }
    let saved = first
        .request
        .command
        .as_ref()
        .and_then(|path| Some((path, std::fs::read(path).ok()?)));
    if let Some((path, _)) = saved.filter(|(_, text)| script::plain(text) != script.text) {
        plan.notes.push(format!(
            "{path} has changed since, and this runs the script as it was; sbatch runs the new one"
        ));
    }
    script.context.git_commit = caller::git_commit(muster_host::os::path(&submission.components[0].work_dir));
    let submitted = cluster
        .call(request::Submit(submission, script))
        .context("Batch job submission failed")?;
    plan.notes.extend(submitted.messages);
    plan.notes.extend(
        submitted
            .stuck
            .and_then(|blocked| wording::stuck(submitted.id, &blocked)),
    );
    Ok(submitted.id)
}

/// The job's request, without what was only for its first run.
fn as_submitted(scheduler: &Backend, job: &Job, notes: &mut Vec<String>) -> Result<JobRequest> {
    let mut request = JobRequest::clone(&job.request);
    request.hold = false;
    request.begin = None;
    request.priority = None;
    request.recurrence = None;
    request.nice = request.nice.max(0);
    request.filter_notes = None;
    if request.has_default_wckey {
        request.wckey = None;
        request.has_default_wckey = false;
    }
    if request
        .deadline
        .take_if(|deadline| *deadline < muster_slurm::values::dates::now())
        .is_some()
    {
        notes.push("its deadline has passed, and is dropped".into());
    }
    if let Some(name) = request.reservation.clone()
        && !scheduler
            .view()?
            .reservations
            .iter()
            .any(|reservation| reservation.name == name)
    {
        notes.push(format!("its reservation, {name}, is gone, and is dropped"));
        request.reservation = None;
    }
    if let Some(dependency) = &mut request.dependency {
        let is_live = |id: JobId| {
            scheduler
                .task_summaries(&id.into())
                .is_ok_and(|tasks| tasks.iter().any(TaskSummary::is_live))
        };
        let before = dependency.conditions.len();
        dependency.conditions.retain(|condition| match condition.on {
            Awaited::Job(_, target) => job.run.is_none() && is_live(target.id()),
            Awaited::Singleton => true,
        });
        if job.run.is_none() && dependency.conditions.len() < before {
            notes.push("it no longer waits for the jobs that have ended; --dependency makes it wait for others".into());
        }
    }
    request
        .dependency
        .take_if(|dependency| dependency.conditions.is_empty());
    Ok(request)
}

/// Later options override earlier ones, so a line with the new ones after the old still says what was asked for.
fn with_options(line: &str, plan: &Plan) -> String {
    let options = Vec::from_iter(plan.options.iter().map(|word| word.to_string_lossy()));
    let script = plan.models[0]
        .request
        .command
        .as_deref()
        .and_then(|path| path.rsplit('/').next());
    let mut words = Vec::from_iter(line.split(' '));
    let is_end = |word: &&str| word.rsplit('/').next() == script || word.starts_with("--wrap");
    let place = words.iter().position(is_end).unwrap_or(words.len());
    words.splice(place..place, options.iter().map(AsRef::as_ref));
    words.join(" ")
}

fn amend_context(context: &mut ProcessContext, options: &JobOptions, typed: &Layer) {
    let mut environment = std::mem::take(&mut context.environment);
    if let Some(text) = &options.export.text {
        // Under a narrow --export, only the present environment has the rest.
        let was_narrow = environment.remove(b"SLURM_EXPORT_ENV".as_bstr()).is_some() && context.login;
        let is_named = |name: &bstr::BString| options.export.named.iter().any(|(named, _)| named == name);
        for (name, value) in caller::environment() {
            if is_named(&name) || (was_narrow && !environment.contains_key(&name)) {
                environment.insert(name, value);
            }
        }
        environment = options.exported(environment, ForJob::New);
        if !text.eq_ignore_ascii_case(b"ALL") {
            environment.insert("SLURM_EXPORT_ENV".into(), text.clone());
        }
        context.login = options.export.restricted && !options.export.bare;
    } else {
        environment = options.exported(environment, ForJob::New);
    }
    context.environment = environment;
    context.login |= options.login_environment;
    if typed.iter().any(|given| given.name() == "propagate") {
        context.limits.retain(|(name, _)| options.propagates(name));
    }
}
