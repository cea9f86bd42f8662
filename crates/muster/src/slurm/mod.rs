//! Slurm's commands.

mod sacct;
mod sacctmgr;
mod salloc;
mod sattach;
mod sbatch;
mod sbcast;
mod scancel;
mod scontrol;
mod scrontab;
mod sdiag;
mod sinfo;
mod slurmrestd;
mod sprio;
mod squeue;
mod sreport;
mod srun;
mod sshare;
mod sstat;
mod strigger;

use std::collections::HashSet;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use muster_client::{Client, caller, console};
use muster_model::{Estimate, Job, JobRequest, Script, Submission};
use muster_proto::request;
use muster_slurm::fields::{Field, Layout, Style, Value};
use muster_slurm::json::{Document, Markup, Meta, Warning};
use muster_slurm::options::{JobOptions, QueryOptions};
use muster_slurm::values::dates;
use muster_slurm::{Command, wording};
use nix::unistd::{Group, getgid};
use serde::Serialize;

const NO_RESERVATIONS: &str = "No reservations in the system\n";

/// Returns the exit status.
pub(crate) fn run(command: Command, words: &[OsString]) -> Result<u8> {
    console::speak_as(command.name());
    let query = |run: fn(QueryOptions, Vec<OsString>) -> Result<u8>| {
        let (options, others) = QueryOptions::gather(command, &caller::query_context(), words)?;
        run(options, others)
    };
    let submit = |run: fn(&[OsString]) -> Result<u8>| {
        run(words).or_else(
            |error| match (console::fail(&error), caller::exit_status("SLURM_EXIT_ERROR")) {
                (1, Some(chosen)) => Ok(chosen),
                (status, _) => Ok(status),
            },
        )
    };
    match command {
        Command::Sbatch => submit(sbatch::run),
        Command::Srun => submit(srun::run),
        Command::Salloc => submit(salloc::run),
        Command::Squeue => query(squeue::run),
        Command::Sinfo => query(sinfo::run),
        Command::Sacct => query(sacct::run),
        Command::Sacctmgr => query(sacctmgr::run),
        Command::Sshare => query(sshare::run),
        Command::Sprio => query(sprio::run),
        Command::Sreport => query(sreport::run),
        Command::Sdiag => query(sdiag::run),
        Command::Strigger => query(strigger::run),
        Command::Scrontab => query(scrontab::run),
        Command::Slurmrestd => query(slurmrestd::run),
        Command::Sstat => query(sstat::run),
        Command::Scancel => query(scancel::run),
        Command::Scontrol => query(scontrol::run),
        Command::Sattach => query(sattach::run),
        Command::Sbcast if words.first().is_some_and(|word| word == sbcast::RECEIVE) => sbcast::receive(&words[1..]),
        Command::Sbcast => query(sbcast::run),
    }
}

/// What a job's components ask for. `adjust` completes each request.
fn submission(
    components: &[JobOptions],
    name: &str,
    adjust: impl Fn(&JobOptions, &mut JobRequest),
) -> Result<Submission> {
    let mut warnings = Vec::new();
    let mut requests = Vec::new();
    for options in components {
        let mut request = options.job_request(name, &mut warnings).map_err(Error::msg)?;
        adjust(options, &mut request);
        if options.verbose {
            console::inform(wording::request(&request));
        }
        requests.push(request);
    }
    warn_once_each(warnings);
    Ok(Submission {
        key: caller::retry_key()?,
        components: requests,
        array_tasks: components[0].array.clone().map(|(tasks, _)| tasks),
        protocol: muster_proto::PROTOCOL,
    })
}

/// Components share most of their options, and so their warnings.
fn warn_once_each(warnings: Vec<String>) {
    let mut seen = HashSet::new();
    for warning in warnings.iter().filter(|&warning| seen.insert(warning)) {
        console::warn(warning);
    }
}

/// What `--json` or `--yaml` prints.
fn document(markup: Markup, cluster: &str, body: impl Serialize, warnings: Vec<Warning>) -> Result<String> {
    let mut meta = Meta::new(cluster, markup.version);
    meta.command = texts(&Vec::from_iter(std::env::args_os()));
    meta.client.user = caller::identity().user;
    meta.client.group = Group::from_gid(getgid())?.map(|group| group.name).unwrap_or_default();
    markup
        .write(&Document {
            body,
            meta,
            errors: Vec::new(),
            warnings,
        })
        .map_err(Error::msg)
}

fn print_document(markup: Markup, cluster: &str, body: impl Serialize) -> Result<u8> {
    console::print(document(markup, cluster, body, Vec::new())?)?;
    Ok(0)
}

/// For what a command has only as text.
fn expect_no_markup(options: &QueryOptions) -> Result<()> {
    ensure!(
        options.markup.is_none(),
        "that has no JSON or YAML form; leave the option out"
    );
    Ok(())
}

/// `--test-only`.
fn rehearse(cluster: &Client, submission: Submission, script: Option<Script>) -> Result<u8> {
    let (job, estimate): (Job, _) = cluster
        .call(request::Rehearse {
            submission,
            is_batch: script.is_some(),
            script,
        })
        .context("allocation failure")?;
    for message in job.request.filter_notes.iter().flat_map(|notes| &notes.messages) {
        console::inform(muster_slurm::printable(message));
    }
    console::inform(match estimate {
        Some(Estimate {
            start,
            nodes,
            cpus,
            partition,
        }) => format!(
            "Job {} to start at {} using {cpus} processors on nodes {nodes} in partition {partition}",
            job.id,
            dates::iso(start)
        ),
        None => format!(
            "Job {} would be queued in partition {}, with no start time yet",
            job.id, job.limits.partition
        ),
    });
    if let Some(warning) = job.blocked.as_ref().and_then(|blocked| wording::stuck(job.id, blocked)) {
        console::warn(warning);
    }
    Ok(0)
}

/// Prints a listing, again and again under `--iterate`. The long forms start with the date.
fn print_listing(options: &QueryOptions, cluster: &Client, listing: impl Fn() -> Result<String>) -> Result<u8> {
    let name = cluster.check_name(&options.clusters)?;
    loop {
        let mut text = String::new();
        if !options.no_header && options.markup.is_none() {
            if options.long || options.iterate_seconds.is_some() {
                text.push_str(&dates::format(dates::now(), "%a %b %d %H:%M:%S %Y\n"));
            }
            text.extend(name.as_ref().map(|name| format!("CLUSTER: {name}\n")));
        }
        [text, listing()?].into_iter().try_for_each(console::print)?;
        let Some(seconds) = options.iterate_seconds else {
            return Ok(0);
        };
        console::print("\n")?;
        std::thread::sleep(Duration::from_secs(seconds.into()));
    }
}

fn accounting_layout<F>(table: &'static [Field<F>], fields: &str, options: &QueryOptions) -> Result<Layout<F>> {
    let delimiter = options
        .parsable
        .map(|ends_line| (options.delimiter.as_deref().unwrap_or("|"), ends_line));
    Layout::accounting(table, fields, delimiter)
        .map_err(Error::msg)
        .context("Invalid field requested")
}

fn list_fields<F>(table: &[Field<F>]) -> Result<u8> {
    let mut names: Vec<_> = table
        .iter()
        .filter_map(|field| field.accounting_name())
        .map(|name| format!("{name:<20}"))
        .collect();
    names.sort_by_key(|name| name.to_ascii_lowercase());
    console::print(names.chunks(4).map(|line| line.concat() + "\n").collect::<String>())?;
    Ok(0)
}

/// Prints a table as the accounting commands do, with its columns as wide as its values need.
fn print_whole<F, R>(
    mut layout: Layout<F>,
    options: &QueryOptions,
    rows: &[R],
    value: impl Fn(&F, &R) -> Value,
) -> Result<()> {
    layout.fit(
        rows,
        &Style {
            accounting: true,
            ..Style::default()
        },
        &value,
    );
    print_accounting(&layout, options, rows.iter(), |getter, row| value(getter, row))
}

/// Prints a table as the accounting commands do.
fn print_accounting<F, R>(
    layout: &Layout<F>,
    options: &QueryOptions,
    rows: impl Iterator<Item = R>,
    value: impl Fn(&F, &R) -> Value,
) -> Result<()> {
    let mut text = String::new();
    let style = Style {
        accounting: true,
        units: options.units,
        ..Style::default()
    };
    if !options.no_header {
        layout.header(&mut text);
        if options.parsable.is_none() {
            layout.rule(&mut text);
        }
    }
    for row in rows {
        layout.line(&mut text, &style, |getter| value(getter, &row));
    }
    Ok(console::print(text)?)
}

fn expect_no_more(words: &[OsString]) -> Result<()> {
    match words.first() {
        Some(word) => bail!("Unrecognized option: {}", word.to_string_lossy()),
        None => Ok(()),
    }
}

fn texts(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}
