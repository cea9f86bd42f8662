//! Finds the job scripts in Slurm's database that Muster would refuse.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use muster_advisor::check::Draft;
use muster_model::Job;
use muster_slurm::options::ParseContext;
use muster_slurm::printable;
use muster_slurm::values::ids;

use crate::backend::slurm::Slurm;

const SCRIPTS_PER_QUERY: usize = 2000;
const EXAMPLES: usize = 3;

/// Each job's name and script, from `sacct --batch-script`.
fn split(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("Batch Script for ").filter_map(|entry| {
        let (name, rest) = entry.split_once("\n-")?;
        Some((name, rest.split_once('\n')?.1)).filter(|(_, script)| script.starts_with("#!"))
    })
}

pub(super) fn report(slurm: &Slurm, jobs: &[Job]) -> Result<String> {
    let mut arrays = HashSet::new();
    let distinct = jobs
        .iter()
        .filter(|job| job.script.is_some() && job.array.as_ref().is_none_or(|array| arrays.insert(array.id)));
    let by_name = HashMap::<_, _>::from_iter(distinct.map(|job| (ids::show(job), job)));
    let mut names = Vec::from_iter(by_name.keys().map(String::as_str));
    names.sort_by_key(|name| by_name[*name].id);

    let mut seen = HashSet::new();
    let mut refused = BTreeMap::<String, Vec<&Job>>::new();
    for names in names.chunks(SCRIPTS_PER_QUERY) {
        let text = slurm.ask("sacct", &["--allusers", "--batch-script", "--jobs", &names.join(",")])?;
        for (name, script) in split(&text) {
            let Some(&job) = by_name
                .get(name)
                .filter(|job| seen.insert((job.owner.uid, script.to_owned())))
            else {
                continue;
            };
            for finding in Draft::read("script", script.as_bytes(), &[], &ParseContext::of_job(job)).refusals() {
                refused.entry(finding.message.clone()).or_default().push(job);
            }
        }
    }
    if seen.is_empty() {
        return Ok(
            "Slurm has kept no scripts from those days, so none was checked. It keeps them with \
            AccountingStoreFlags=job_script."
                .into(),
        );
    }
    let count = HashSet::<_>::from_iter(refused.values().flatten().map(|job| job.id)).len();
    let mut lines = vec![format!(
        "Muster would refuse {count} of the {} different scripts of those days.",
        seen.len()
    )];
    let mut causes = Vec::from_iter(refused);
    causes.sort_by_key(|(_, jobs)| std::cmp::Reverse(jobs.len()));
    for (why, jobs) in causes {
        let users = Vec::from_iter(BTreeSet::from_iter(jobs.iter().map(|job| job.owner.user.as_str()))).join(",");
        let examples = Vec::from_iter(jobs.iter().take(EXAMPLES).map(|job| ids::show(job))).join(",");
        lines.push(printable(&format!(
            "  {} by {users}, such as job {examples}: {why}",
            jobs.len()
        )));
    }
    Ok(lines.join("\n"))
}
