//! Submits a job to Slurm again, from as much as Slurm has recorded of it.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use muster_advisor::why::array_indexes;
use muster_host::os;
use muster_model::JobId;
use muster_slurm::Command;
use muster_slurm::options::JobOptions;

use super::Plan;
use crate::backend::slurm::Slurm;

/// Options that were only for the first run, or are given anew.
const DROPPED: [&str; 9] = [
    "dependency",
    "hold",
    "begin",
    "deadline",
    "array",
    "wait",
    "parsable",
    "chdir",
    "quiet",
];
const MEMORY: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

pub(super) fn submit(slurm: &Slurm, plan: &mut Plan) -> Result<JobId> {
    let job = &plan.models[0];
    ensure!(
        plan.models.len() == 1,
        "Slurm does not record enough to run a heterogeneous job again; use sbatch"
    );
    let line = &job.request.submit_line;
    ensure!(
        !line.is_empty(),
        "Slurm has not recorded how job {} was submitted; use sbatch",
        job.id
    );
    // Slurm records the words without their quotes, so all that follows --wrap is taken for its command.
    let (line, wrapped) = match line.split_once(" --wrap") {
        Some((before, command)) => (before, command.get(1..)),
        None => (line.as_str(), None),
    };
    let words = Vec::from_iter(line.split_whitespace().skip(1).map(OsString::from));
    let unreadable = || format!("cannot read how it was submitted: {}", muster_slurm::printable(line));
    let (earlier, rest) = JobOptions::read_components(Command::Sbatch, &words)
        .with_context(unreadable)?
        .remove(0);
    let (typed, _) = JobOptions::read_components(Command::Sbatch, &plan.options)?.remove(0);
    let has_new_memory = typed.iter().any(|given| MEMORY.contains(&given.name()));

    let mut sbatch = slurm.command("sbatch");
    sbatch.current_dir(os::path(&job.request.work_dir));
    sbatch.arg("--parsable").arg(format!("--job-name={}", job.request.name));
    for given in &earlier {
        if !(DROPPED.contains(&given.name()) || (has_new_memory && MEMORY.contains(&given.name()))) {
            let value = Some(given.text()).filter(|text| !text.is_empty());
            sbatch.arg(format!(
                "--{}{}",
                given.name(),
                value.map(|text| format!("={text}")).unwrap_or_default()
            ));
        }
    }
    if let Some(tasks) = &plan.tasks {
        let asked = earlier
            .iter()
            .rfind(|given| given.name() == "array")
            .map(|given| given.text());
        let throttle = asked.and_then(|text| Some(format!("%{}", text.split_once('%')?.1)));
        sbatch.arg(format!(
            "--array={}{}",
            array_indexes(tasks),
            throttle.unwrap_or_default()
        ));
    }
    sbatch.args(&plan.options);

    let mut copy = tempfile::NamedTempFile::new()?;
    match (slurm.script(job), wrapped, rest.first()) {
        (Ok(text), ..) => {
            if plan.tasks.is_some()
                && ["TASK_COUNT", "TASK_MAX", "TASK_MIN"]
                    .iter()
                    .any(|name| text.contains(name))
            {
                plan.notes
                    .push("the script reads its array's size, which Slurm gives anew for these tasks".into());
            }
            copy.write_all(text.as_bytes())?;
            sbatch.arg(copy.path()).args(rest.iter().skip(1));
        }
        (Err(_), Some(command), _) => drop(sbatch.arg(format!("--wrap={command}"))),
        (Err(_), None, Some(path)) => {
            plan.notes.push(format!(
                "Slurm has not kept its script, so this runs {} as it is now",
                path.display()
            ));
            sbatch.args(&rest);
        }
        (Err(_), None, None) => bail!(
            "Slurm has not kept the script of job {}, and it came from no file",
            job.id
        ),
    }
    plan.notes
        .push("Slurm does not give a job's environment, so the new job has this shell's".into());
    let output = sbatch
        .output()
        .context("cannot run Slurm's sbatch in the job's directory")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let id = printed.trim().split(';').next().and_then(|id| id.parse().ok());
    id.map(JobId)
        .with_context(|| String::from_utf8_lossy(&output.stderr).trim().to_owned())
}
