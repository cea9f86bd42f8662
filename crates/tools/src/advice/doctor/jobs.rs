//! The doctor's jobs. They go through `srun`, whose output needs no shared directory, unless only batch jobs are
//! allowed.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use muster_advisor::doctor::{Sight, Status, Verdict};
use muster_model::{PartitionView, TimeLimit, hostlist};

use super::probe::{self, Brief, Heard, MEMORY_MB};
use crate::backend::Backend;

const HELLO: &str = include_str!("../../../../../examples/hello.c");

#[derive(Clone)]
pub(super) struct Group {
    pub partition: PartitionView,
    pub nodes: Vec<String>,
}

pub(super) struct Jobs<'a> {
    pub scheduler: &'a Backend,
    pub account: Option<&'a str>,
    pub brief: &'a Brief,
}

pub(super) struct Failure {
    pub is_refusal: bool,
    heard: Heard,
}

impl Failure {
    pub(super) fn is_limit(&self) -> bool {
        self.is_refusal && ["QOS", "Assoc"].iter().any(|sign| self.heard.complaints.contains(sign))
    }

    /// The nodes that did start, which deserve a job without the others.
    pub(super) fn survivors(&self, group: &Group) -> Option<Group> {
        let nodes: Vec<_> = group
            .nodes
            .iter()
            .filter(|node| self.heard.started.contains(node))
            .cloned()
            .collect();
        (1..group.nodes.len())
            .contains(&nodes.len())
            .then(|| Group { nodes, ..group.clone() })
    }

    pub(super) fn verdict(&self, group: &Group) -> Verdict {
        let Heard {
            started,
            complaints,
            is_late,
            ..
        } = &self.heard;
        let silent: Vec<_> = group.nodes.iter().filter(|node| !started.contains(node)).collect();
        let hosts = hostlist::compress(
            if silent.is_empty() {
                group.nodes.iter().collect()
            } else {
                silent
            }
            .into_iter()
            .map(String::as_str),
        );
        let said = complaints.split_whitespace().take(80).collect::<Vec<_>>().join(" ");
        let failed = |check, message: String, fix| Verdict::new(check, Status::Failed, message).fix(fix);
        if self.is_refusal {
            let message = format!("Partition {} refuses your job: {said}", group.partition.name);
            failed(
                "submit",
                message,
                "Choose another --account or --partition, or have an administrator add you with sacctmgr.",
            )
        } else if said.contains("same ids") || said.contains("cannot look up users") {
            failed("identity", said, "Give users the same ids on every host.")
        } else if said.contains("scratch") {
            failed(
                "scratch",
                said,
                "Make room in that directory or repair it, or point scratch_dir at another.",
            )
        } else if *is_late {
            let fix = "Check that those hosts are up and reachable, and that no file system hangs there; or raise --patience.";
            failed("nodes", format!("No answer came from {hosts}. {said}"), fix)
        } else {
            let fix = "The muster program must be at the same path on every node.";
            failed("nodes", format!("The job failed on {hosts}. {said}"), fix)
        }
    }
}

impl Jobs<'_> {
    fn command(&self, name: &str, group: &Group) -> Result<Command> {
        let mut command = self.scheduler.command(name)?;
        let hosts = hostlist::compress(group.nodes.iter().map(String::as_str));
        let time = group
            .partition
            .max_time
            .min(TimeLimit::Minutes(self.brief.patience_seconds.div_ceil(60) as u32 + 1));
        command.args([
            "--job-name=muster-doctor",
            "--ntasks-per-node=1",
            "--partition",
            &group.partition.name,
            "--nodelist",
            &hosts,
        ]);
        command.args([
            format!("--nodes={}", group.nodes.len()),
            format!("--time={time}"),
            format!("--mem={MEMORY_MB}M"),
        ]);
        // The working directory may be just what is missing there.
        command
            .arg("--chdir=/")
            .args(self.account.map(|account| format!("--account={account}")));
        Ok(command)
    }

    /// What the program printed on its output and on its errors.
    fn batch(&self, group: &Group, words: &[String]) -> Result<(String, String)> {
        let log = tempfile::NamedTempFile::new_in(&self.brief.directory)?;
        let line = shlex::try_join(words.iter().map(String::as_str))?;
        let mut sbatch = self.command("sbatch", group)?;
        let output = sbatch
            .args(["--wait", "--quiet", "--wrap", &line, "--output"])
            .arg(log.path())
            .output()?;
        Ok((
            String::from_utf8_lossy(&std::fs::read(log.path())?).into(),
            String::from_utf8_lossy(&output.stderr).into(),
        ))
    }

    fn hear(&self, group: &Group) -> Result<Heard> {
        if !group.partition.batch_only {
            return probe::conduct(self.command("srun", group)?, group.nodes.len(), self.brief);
        }
        let program = std::env::current_exe()?.to_string_lossy().into_owned();
        let words = [
            program,
            "probe".into(),
            "conduct".into(),
            group.nodes.len().to_string(),
            serde_json::to_string(self.brief)?,
        ];
        let (log, complaints) = self.batch(group, &words)?;
        let heard = log.lines().find_map(|line| serde_json::from_str(line).ok());
        Ok(heard.unwrap_or(Heard {
            complaints: complaints + &log,
            ..Heard::default()
        }))
    }

    pub(super) fn probe(&self, group: &Group) -> Result<Vec<Sight>, Failure> {
        let heard = self.hear(group).unwrap_or_else(|error| Heard {
            complaints: format!("{error:#}"),
            ..Heard::default()
        });
        let is_refusal = ["Unable to allocate resources", "submission failed"]
            .iter()
            .any(|sign| heard.complaints.contains(sign));
        if heard.sights.len() == group.nodes.len() {
            Ok(heard.sights)
        } else {
            Err(Failure { is_refusal, heard })
        }
    }

    /// What two ranks print.
    fn greet(&self, pair: &Group, option: Option<&str>) -> Result<String> {
        let program = self.brief.directory.join("hello").to_string_lossy().into_owned();
        let words: Vec<_> = option.map(Into::into).into_iter().chain([program]).collect();
        if pair.partition.batch_only {
            return self
                .batch(pair, &[vec!["srun".into()], words].concat())
                .map(|(log, complaints)| log + &complaints);
        }
        let mut srun = self.command("srun", pair)?;
        let output = srun
            .arg(format!("--immediate={}", self.brief.patience_seconds))
            .args(words)
            .stdin(Stdio::null())
            .output()?;
        Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }

    fn build_hello(&self) -> Result<()> {
        std::fs::write(self.brief.directory.join("hello.c"), HELLO)?;
        let built = Command::new("mpicc")
            .args(["hello.c", "-o", "hello"])
            .current_dir(&self.brief.directory)
            .output();
        let built = built.context("There is no mpicc; load MPI's module to try it")?;
        anyhow::ensure!(
            built.status.success(),
            "mpicc fails: {:.200}",
            String::from_utf8_lossy(&built.stderr)
        );
        Ok(())
    }

    pub(super) fn try_mpi(&self, pair: Option<&Group>) -> Verdict {
        let pair = match pair
            .context("It needs two nodes in one job")
            .and_then(|pair| self.build_hello().map(|()| pair))
        {
            Ok(pair) => pair,
            Err(why) => return Verdict::new("mpi", Status::Skipped, format!("{why}.")),
        };
        let options: &[_] = if self.scheduler.is_slurm() {
            &[None, Some("--mpi=pmix"), Some("--mpi=pmi2")]
        } else {
            &[None]
        };
        let hosts = pair.nodes.join(" and ");
        let mut said = None;
        for &option in options {
            let text = self.greet(pair, option).unwrap_or_else(|error| format!("{error:#}"));
            if text.matches(" of 2").count() == 2 {
                let how = option.map(|option| format!(" {option}")).unwrap_or_default();
                return Verdict::new(
                    "mpi",
                    Status::Ok,
                    format!("Two ranks start on {hosts}, with srun{how}."),
                );
            }
            said.get_or_insert(
                text.split_whitespace()
                    .filter(|word| !word.starts_with("---"))
                    .take(50)
                    .collect::<Vec<_>>()
                    .join(" "),
            );
        }
        Verdict::new(
            "mpi",
            Status::Failed,
            format!("Two ranks do not start on {hosts}: {}", said.unwrap_or_default()),
        )
        .fix("Fix what failed above first. Then check that MPI and libpmix are the same on every node.")
    }
}
