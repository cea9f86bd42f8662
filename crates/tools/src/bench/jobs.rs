//! Takes a benchmark's job through the queue, and says meanwhile how it is getting on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use muster_client::{block_on, console};
use muster_host::os::{on_path, search_path};
use muster_model::{JobId, TimeLimit, hostlist};
use muster_slurm::printable;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};

use crate::backend::target::{JobTarget, TargetOptions};
use crate::shell::quoted;

const LOG: &str = "output.log";
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Bench {
    pub site: JobTarget,
    pub choices: TargetOptions,
    pub nodelist: Option<Vec<String>>,
}

#[derive(Debug)]
pub(super) struct Interrupted(JobId);

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "interrupted; job {} has been cancelled", self.0)
    }
}

/// A directory for one benchmark's script, input and log, which is left for whoever wants to see them.
pub(super) struct Desk(pub PathBuf);

impl Desk {
    pub(super) fn new(name: &str) -> Result<Self> {
        let made = fs::create_dir_all("results").and_then(|()| {
            tempfile::Builder::new()
                .prefix(&format!("bench-{name}-"))
                .tempdir_in("results")
        });
        Ok(Self(std::path::absolute(
            made.context("cannot make a directory in ./results; run this where you would submit jobs")?
                .keep(),
        )?))
    }

    /// Empty if the job has not written it.
    pub(super) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.join(name)).unwrap_or_default()).into_owned()
    }

    pub(super) fn log(&self) -> String {
        self.read(LOG)
    }

    /// What probes have printed of this type.
    pub(super) fn heard<T: DeserializeOwned>(&self) -> Vec<T> {
        self.log()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }
}

/// How a job's script starts one of this program's probes.
pub(super) fn probe() -> Result<String> {
    Ok(quoted(std::env::current_exe()?)? + " bench probe")
}

pub(super) fn program(names: &[&str], advice: &str) -> Result<PathBuf> {
    names
        .iter()
        .find_map(|name| on_path(name, &search_path()))
        .with_context(|| format!("there is no {} on the PATH; {advice}", names.join(" or ")))
}

impl Bench {
    /// As many nodes as were asked for, or were listed, or else as many as there are up to `usual`.
    pub(super) fn nodes(&self, asked: Option<u32>, usual: u32) -> u32 {
        asked
            .or(self.nodelist.as_ref().map(|names| names.len() as u32))
            .unwrap_or(self.site.most_nodes().min(usual))
    }

    /// The options that the user chose.
    pub(super) fn options(&self) -> Vec<String> {
        let TargetOptions {
            partition,
            account,
            qos,
            time,
        } = &self.choices;
        // A list in --nodelist would all have to be used.
        let others = self.nodelist.iter().flat_map(|names| {
            self.site
                .view
                .nodes
                .iter()
                .filter(|node| !names.contains(&node.record.name))
        });
        let excluded =
            Some(hostlist::compress(others.map(|node| node.record.name.as_str()))).filter(|list| !list.is_empty());
        let all = [
            ("partition", partition),
            ("account", account),
            ("qos", qos),
            ("time", &time.map(|time| time.to_string())),
            ("exclude", &excluded),
        ];
        all.iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)))
            .collect()
    }

    /// Runs one of Muster's own scripts at a desk, and fails unless it succeeds.
    pub(super) fn run(
        &self,
        desk: &Desk,
        shape: &str,
        minutes: u32,
        body: &str,
        progress: impl Fn() -> String,
    ) -> Result<()> {
        let time = self.site.time(&self.choices, TimeLimit::Minutes(minutes));
        let head = format!(
            "#SBATCH --job-name=muster-bench --output={LOG} --no-requeue --partition={} --time={time}",
            self.site.partition.name
        );
        fs::write(
            desk.0.join("job.sh"),
            format!("#!/bin/bash\n{head}\n#SBATCH {shape}\nset -e\n{body}\n"),
        )?;
        let (id, has_succeeded) = self.submit(&desk.0, &[self.options(), vec!["job.sh".into()]].concat(), progress)?;
        let log = desk.log();
        let last_words = Vec::from_iter(log.lines().filter(|line| !line.starts_with('{')).map(printable));
        ensure!(
            has_succeeded,
            "job {id} failed; `muster why {id}` says more, and its files are in {}\n{}",
            desk.0.display(),
            last_words[last_words.len().saturating_sub(8)..].join("\n")
        );
        Ok(())
    }

    /// Returns when the job has ended, with whether it succeeded. It is cancelled if this program is interrupted.
    pub(super) fn submit(&self, dir: &Path, words: &[String], progress: impl Fn() -> String) -> Result<(JobId, bool)> {
        let mut sbatch = tokio::process::Command::from(self.site.scheduler.command("sbatch")?);
        sbatch
            .args(["--wait", "--parsable"])
            .args(words)
            .current_dir(dir)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        block_on(async {
            let mut interrupt = signal(SignalKind::interrupt())?;
            let mut terminate = signal(SignalKind::terminate())?;
            let mut sbatch = sbatch.kill_on_drop(true).spawn()?;
            let printed = BufReader::new(sbatch.stdout.take().context("sbatch has no output")?)
                .lines()
                .next_line()
                .await?;
            let id = JobId(
                printed
                    .and_then(|line| line.split(';').next()?.parse().ok())
                    .context("the job was refused")?,
            );
            let began = Instant::now();
            let mut told = String::new();
            loop {
                tokio::select! {
                    biased;
                    _ = interrupt.recv() => break,
                    _ = terminate.recv() => break,
                    status = sbatch.wait() => return Ok((id, status?.success())),
                    () = tokio::time::sleep((began.elapsed() / 4 + Duration::from_millis(200)).min(LONGEST_PAUSE)) => {}
                }
                if let Some(news) = self.news(id, &progress).filter(|news| *news != told) {
                    console::inform(format_args!("job {id} {news}"));
                    told = news;
                }
            }
            self.site.scheduler.command("scancel")?.arg(id.to_string()).status()?;
            bail!(Interrupted(id))
        })
    }

    fn news(&self, id: JobId, progress: impl Fn() -> String) -> Option<String> {
        let listed = self
            .site
            .scheduler
            .command("squeue")
            .ok()?
            .args(["--noheader", "--format=%T %R", "--jobs", &id.to_string()])
            .output()
            .ok()?;
        match String::from_utf8_lossy(&listed.stdout).trim().split_once(' ')? {
            ("PENDING", reason) => Some(format!("waits {reason}")),
            ("RUNNING", nodes) => Some(format!("runs on {nodes}: {}", progress())),
            _ => None,
        }
    }
}
