//! `muster check`, and the same findings from `sbatch`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use muster_advisor::check::{self, Draft, Finding, Severity, Site};
use muster_client::{Refused, caller, console};
use muster_host::os;
use muster_model::{
    Job, JobId, JobRequest, JobState, LimitScope, NodeView, PendingReason, Refusal, Script, Submission,
};
use muster_proto::request;
use muster_slurm::options::{JobOptions, Layer};
use muster_slurm::values::dates;
use muster_slurm::{Command, script};

use super::host::Host;
use crate::backend::{Backend, idle};

/// 1 means that there are findings.
const TROUBLE: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// Make the fixes that need no judgement, in the file itself
    #[arg(long)]
    fix: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// The script, after any options that sbatch would get
    #[arg(required = true, allow_hyphen_values = true, value_name = "[SBATCH OPTIONS] SCRIPT")]
    words: Vec<OsString>,
}

pub fn run(mut arguments: Arguments) -> u8 {
    // They may come among sbatch's options, or after the script.
    for (flag, is_set) in [("--fix", &mut arguments.fix), ("--json", &mut arguments.json)] {
        *is_set |= arguments.words.extract_if(.., |word| word == flag).count() > 0;
    }
    examine(&arguments).unwrap_or_else(|error| if console::fail(&error) == 0 { 0 } else { TROUBLE })
}

fn examine(Arguments { fix, json, words }: &Arguments) -> Result<u8> {
    let (typed, mut rests): (Vec<_>, Vec<_>) = JobOptions::read_components(Command::Sbatch, words)?.into_iter().unzip();
    JobOptions::gather(Command::Sbatch, &caller::parse_context()?, &[], &typed)?;
    let rest = rests.pop().unwrap_or_default();
    let path = rest
        .first()
        .map(Path::new)
        .context("name the script to check, after its options")?;
    let name = path.to_string_lossy();
    let options = &words[..words.len() - rest.len()];
    if rest.len() > 1 {
        console::inform(format_args!(
            "only {name} is checked; as for sbatch, the words after it are its arguments"
        ));
    }
    let mut saved = muster_client::script::saved_script(Some(path))?;
    let look = |saved: &[u8]| look(&name, saved, &typed, options);
    let (mut findings, mut draft, mut site) = look(&saved)?;
    if *fix && findings.iter().any(Finding::is_mechanical) {
        saved = check::mend(&saved, &findings);
        replace(path, &saved).with_context(|| format!("cannot write {name}, which is unchanged"))?;
        for Finding { line, id, .. } in findings.iter().filter(|finding| finding.is_mechanical()) {
            console::inform(format_args!("fixed line {line} [{id}]"));
        }
        (findings, draft, site) = look(&saved)?;
    }
    if *json {
        super::print_json(&findings)?;
    } else {
        let told: String = findings
            .iter()
            .map(|finding| finding.show(&name, &draft.text))
            .collect();
        let summary = match (
            findings.len(),
            findings.iter().filter(|finding| finding.is_mechanical()).count(),
        ) {
            (0, _) => "No findings.\n".into(),
            (_, 0) => String::new(),
            (_, count) => format!("muster check --fix would fix {count} of these.\n"),
        };
        console::print(told + &check::describe(&draft, site.as_ref()) + &summary)?;
    }
    Ok(u8::from(!findings.is_empty()))
}

/// `options` are the words that `typed` was read from.
pub fn look(
    name: &str,
    saved: &[u8],
    typed: &[Layer],
    options: &[OsString],
) -> Result<(Vec<Finding>, Draft, Option<Site>)> {
    let draft = Draft::read(name, saved, typed, &caller::parse_context()?);
    let site = draft
        .submission
        .as_ref()
        .map(|submission| site(submission, options, saved))
        .transpose();
    let site = site.unwrap_or_else(|error| {
        let why = error.to_string().lines().last().unwrap_or_default().to_owned();
        console::inform(format_args!(
            "the script was not checked against a cluster's nodes and limits\n{why}"
        ));
        None
    });
    let mut findings = check::findings(&draft, site.as_ref(), &host(&draft));
    if site.is_some() {
        findings.extend(over_request(&draft, None));
        findings.sort_by_key(|finding| finding.line);
    }
    Ok((findings, draft, site))
}

/// It is only advice, so a record that cannot be read is no error.
fn over_request(draft: &Draft, queued: Option<JobId>) -> Option<Finding> {
    super::sizing::over_request(&Backend::find().ok()?, draft, queued).ok()?
}

fn host(draft: &Draft) -> Host {
    let request = draft
        .submission
        .iter()
        .flat_map(|submission| &submission.components)
        .next();
    Host {
        work_dir: request.map_or(".".into(), |request| os::path(&request.work_dir).into()),
    }
}

/// Keeps the script's mode, and any link to it.
fn replace(path: &Path, text: &[u8]) -> Result<()> {
    let path = path.canonicalize()?;
    let mode = std::os::unix::fs::MetadataExt::mode(&path.metadata()?);
    Ok(muster_host::files::replace(&path, text, mode)?)
}

/// The cluster says whether it takes the job. An idle copy of it says where the job would land, and explains Slurm's
/// refusals.
fn site(submission: &Submission, options: &[OsString], saved: &[u8]) -> Result<Site> {
    let scheduler = Backend::find()?;
    let now = dates::now();
    let script = script::plain(saved);
    let (config, view, account_tree) = match &scheduler {
        Backend::Muster(cluster) => (
            cluster.about()?.config,
            cluster.view()?,
            cluster.call(request::Accounts)?,
        ),
        Backend::Slurm(slurm) => slurm
            .config()
            .map(|(config, view)| (config, view, slurm.account_tree()))?,
    };
    let registrations: Vec<_> = view
        .nodes
        .iter()
        .filter_map(|node| Some((node.record.name.clone(), node.record.registration.clone()?)))
        .collect();
    let own_name = os::host_name()?;
    // The site's filter has its say first.
    let rehearsed = match &scheduler {
        Backend::Muster(cluster) => Some(cluster.call(request::Rehearse {
            submission: Submission {
                key: caller::retry_key()?,
                protocol: muster_proto::PROTOCOL,
                ..submission.clone()
            },
            is_batch: true,
            script: Some(Script {
                text: script.to_vec().into(),
                ..Script::default()
            }),
        })),
        Backend::Slurm(_) => None,
    };
    let mut accepted = submission.clone();
    let job = rehearsed
        .as_ref()
        .and_then(|rehearsed| Some(&rehearsed.as_ref().ok()?.0));
    if let Some(job) = job.filter(|job| job.request.filter_notes.is_some()) {
        accepted.components[0] = JobRequest::clone(&job.request);
    }
    let own = idle::place(config, account_tree, registrations, &accepted, now);
    let mut placed = own.clone().unwrap_or_default();
    // The idle copy has spent nothing.
    if let Some((first, job)) = placed.first_mut().zip(job)
        && matches!(&job.blocked, Some(PendingReason::Limit(violation)) if violation.scope == LimitScope::Budget)
    {
        first.blocked.clone_from(&job.blocked);
    }
    let (refusal, slurm) = match &scheduler {
        Backend::Muster(_) => {
            let refusal = rehearsed
                .and_then(Result::err)
                .map(|error| error.downcast().map(|Refused(why)| why));
            (refusal.transpose()?, None)
        }
        Backend::Slurm(real) => {
            let refusal = match (real.objection(options, &script)?, own) {
                // Slurm may queue such a job, and never start it.
                (None, own) => own.err().filter(|why| matches!(why, Refusal::TooLong { .. })),
                (Some(said), own) => Some(
                    own.err()
                        .unwrap_or(Refusal::Invalid(format!("Slurm refuses it: {said}"))),
                ),
            };
            (refusal, real.release())
        }
    };
    let is_elsewhere = |node: &NodeView| {
        node.record.name != own_name
            && !node
                .record
                .registration
                .as_ref()
                .is_some_and(|registration| registration.is_virtual)
    };
    let earlier = scheduler.latest(|job| job.has_ended() && job.request.name == submission.components[0].name)?;
    let has_failed_so = |job: &Job| {
        matches!(job.state(), JobState::Timeout | JobState::OutOfMemory)
            && scheduler
                .script(job)
                .is_ok_and(|(text, _)| text.trim_ascii() == script.trim_ascii())
    };
    let has_other_hosts = view.nodes.iter().any(is_elsewhere);
    let earlier = earlier.filter(has_failed_so);
    let awaited = scheduler.awaited(submission.components[0].dependency.as_ref());
    Ok(Site {
        awaited,
        view,
        slurm,
        has_other_hosts,
        refusal,
        placed,
        earlier,
        now,
    })
}

/// For a job that has just been queued: those findings that are certain and that `sbatch` has not itself given, and
/// whether it is far too large.
pub fn warn_of_mistakes(job: JobId, name: &str, script: &[u8], typed: &[Layer]) {
    let mut draft = Draft::read(name, script, typed, &caller::query_context());
    draft.is_final = true;
    for Finding {
        id,
        line,
        severity,
        message,
        fix,
        ..
    } in check::findings(&draft, None, &host(&draft))
        .into_iter()
        .chain(over_request(&draft, Some(job)))
    {
        let is_told = id == "directive-late"
            || draft
                .text
                .lines()
                .nth(line - 1)
                .is_some_and(|text| text.contains(" #SBATCH"));
        if (severity == Severity::Error && !is_told) || id == "over-request" {
            let [message, fix] = [message, fix].map(|text| muster_slurm::printable(&text));
            console::warn(format_args!("line {line} of {name}: {message}\n{fix}"));
        }
    }
}
