//! `sbatch`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use bstr::{BString, ByteSlice};
use muster_client::script::{saved_script, script_name};
use muster_client::{Client, caller, console};
use muster_host::os;
use muster_model::{Attempt, Environment, Exit, Filter, HistoryQuery, JobId, PendingReason, ProcessContext, Script};
use muster_proto::client::Submitted;
use muster_proto::request;
use muster_slurm::options::JobOptions;
use muster_slurm::request::ForJob;
use muster_slurm::script::BatchScript;
use muster_slurm::{Command, wording};
use muster_tools::advice;

pub(super) fn run(words: &[OsString]) -> Result<u8> {
    let (typed, mut rests): (Vec<_>, Vec<_>) = JobOptions::read_components(Command::Sbatch, words)?.into_iter().unzip();
    let rest = rests.pop().unwrap_or_default();
    let path = rest.first().map(Path::new);
    let parse_context = caller::parse_context()?;
    let wrap = JobOptions::gather(Command::Sbatch, &parse_context, &[], &typed)?
        .pop()
        .and_then(|options| options.wrap);
    ensure!(
        wrap.is_none() || path.is_none(),
        "Script arguments not permitted with --wrap option\nPut the whole command in quotes after --wrap."
    );
    let (name, mut script) = match (wrap, path) {
        (Some(line), _) => ("wrap".into(), wrapped(&line)),
        (None, Some(path)) => (os::base_name(path), read_script(Some(path))?),
        (None, None) => ("sbatch".into(), read_script(None)?),
    };
    let gather = |script: &BatchScript| JobOptions::gather(Command::Sbatch, &parse_context, &script.directives, &typed);
    let mut components = gather(&script)?;
    if !script.foreign_lines.is_empty() && !components[0].ignore_pbs {
        script.read_foreign_lines()?;
        components = gather(&script)?;
    }
    ensure!(
        script.directives.iter().flatten().all(|given| given.name() != "wrap"),
        "--wrap works only on the command line; take it out of the script"
    );
    let first = &components[0];
    let last = &components[components.len() - 1];
    for warning in script.warnings.iter().filter(|_| !last.quiet) {
        console::warn(warning);
    }

    let command = path
        .map(std::path::absolute)
        .transpose()?
        .map(|path| path.to_string_lossy().into_owned());
    let submission = super::submission(&components, &name, |options, request| {
        request.command = command.clone();
        request.requeue = !options.no_requeue;
        request.submit_line = caller::command_line(Command::Sbatch, words);
    })?;
    caller::become_user(last.uid, last.gid)?;
    let cluster = Client::find_or_start()?;
    let cluster_name = cluster.check_name(&last.clusters)?;

    let to_check = (!last.quiet && io::stderr().is_terminal()).then(|| script.text.clone());
    let script = Script {
        text: script.text,
        arguments: rest.iter().skip(1).map(os::bytes).collect(),
        context: context(first)?,
    };
    if last.test_only {
        return super::rehearse(&cluster, submission, Some(script));
    }
    let Submitted {
        id,
        missing_mailer,
        stuck,
        messages,
        short_budget,
    } = cluster
        .call(request::Submit(submission, script))
        .context("Batch job submission failed")?;
    for message in &messages {
        console::inform(muster_slurm::printable(message));
    }
    match (last.parsable, cluster_name) {
        (true, None) => console::print(format!("{id}\n")),
        (true, Some(name)) => console::print(format!("{id};{name}\n")),
        _ if last.quiet => Ok(()),
        (false, None) => console::print(format!("Submitted batch job {id}\n")),
        (false, Some(name)) => console::print(format!("Submitted batch job {id} on cluster {name}\n")),
    }?;
    if let Some((budget, PendingReason::Limit(violation))) = short_budget {
        let [cause, fix] = wording::budgets::shortfall(&budget, violation.asked);
        console::warn(format_args!("job {id} waits for its budget\n{cause}\n{fix}"));
    } else if let Some(warning) = stuck.and_then(|blocked| wording::stuck(id, &blocked)) {
        console::warn(warning);
    }
    if let Some(program) = missing_mailer.filter(|_| !last.quiet) {
        console::warn(format_args!(
            "--mail-type will send nothing, since the server has no {program}"
        ));
    }
    if let Some(text) = to_check {
        advice::check::warn_of_mistakes(id, &script_name(path), &text, &typed);
    }
    if last.wait {
        await_status(&cluster.patient(), id)
    } else {
        Ok(0)
    }
}

/// The line is the user's own shell text, so nothing in it is taken for a directive.
fn wrapped(line: &[u8]) -> BatchScript {
    let text = [b"#!/bin/sh\n", line, b"\n"].concat().into();
    BatchScript {
        text,
        directives: vec![Vec::new()],
        warnings: Vec::new(),
        foreign_lines: Vec::new(),
    }
}

fn read_script(path: Option<&Path>) -> Result<BatchScript> {
    Ok(BatchScript::read(&script_name(path), &saved_script(path)?)?)
}

pub(super) fn context(options: &JobOptions) -> Result<ProcessContext> {
    let export = &options.export;
    let mut environment = match &options.export_file {
        Some(file) => options.exported(exported_from(file)?, ForJob::New),
        None => options.exported(caller::environment(), ForJob::New),
    };
    // Steps take this as their own --export.
    environment.extend(
        export
            .text
            .clone()
            .filter(|text| !text.eq_ignore_ascii_case(b"ALL"))
            .map(|text| ("SLURM_EXPORT_ENV".into(), text)),
    );
    let login = options.login_environment || (export.restricted && !export.bare);
    let git_commit = caller::git_commit(os::path(&options.work_dir()));
    Ok(ProcessContext {
        login,
        git_commit,
        ..caller::context(options, environment)
    })
}

fn exported_from(file: &BString) -> Result<Environment> {
    let path = if file.iter().all(u8::is_ascii_digit) {
        format!("/dev/fd/{file}").into()
    } else {
        os::path(file).to_owned()
    };
    let text = muster_slurm::read_list(&path).with_context(|| format!("cannot read --export-file={file}"))?;
    Ok(text
        .split_str("\0")
        .filter_map(|entry| entry.split_once_str("="))
        .map(|(name, value)| (name.into(), value.into()))
        .collect())
}

/// The highest exit code in the job or array; or 1 for one that did not end with a code of its own.
fn await_status(cluster: &Client, id: JobId) -> Result<u8> {
    cluster.call(request::AwaitEnd(id))?;
    let status = |Attempt { job, .. }: Attempt| match (job.stopped(), job.exit) {
        (None, Exit::Code(code)) => code,
        _ => 1,
    };
    Ok(cluster
        .history(HistoryQuery {
            filter: Filter::job(id),
            without_steps: true,
            ..HistoryQuery::default()
        })?
        .into_iter()
        .map(status)
        .max()
        .unwrap_or(1))
}
