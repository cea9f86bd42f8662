//! Someone else's Slurm, known only through its commands.

use std::ffi::{OsStr, OsString};
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use muster_client::caller;
use muster_model::{AccountTree, Attempt, ClusterView, Config, Job, Timestamp};
use muster_slurm::foreign::{self, DELIMITER, Fields, SACCT_FIELDS};
use muster_slurm::values::dates::{self, Looking};

use crate::backend::idle;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Slurm {
    pub dir: PathBuf,
}

impl Slurm {
    /// The first on the `PATH` that is not Muster.
    pub fn find() -> Option<Self> {
        let this_program = std::env::current_exe().ok()?;
        let is_slurms = |dir: &PathBuf| {
            dir.join("scontrol")
                .canonicalize()
                .is_ok_and(|path| path != this_program && !path.ends_with("muster"))
        };
        std::env::split_paths(&std::env::var_os("PATH")?)
            .find(is_slurms)
            .map(|dir| Self { dir })
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.dir.join(name));
        command
            .env("SLURM_TIME_FORMAT", "standard")
            .env("SLURM_BITSTR_LEN", "0")
            .stdin(Stdio::null());
        command
    }

    pub fn ask(&self, name: &str, words: &[&str]) -> Result<String> {
        let output = self
            .command(name)
            .args(words)
            .output()
            .with_context(|| format!("cannot run Slurm's {name}"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "Slurm's {name} failed: {}",
            complaint.trim().lines().last().unwrap_or_default()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub(crate) fn show(&self, what: &[&str]) -> Result<Vec<Fields>> {
        Ok(Fields::of_scontrol(
            &self.ask("scontrol", &[&["--all", "--oneliner", "show"], what].concat())?,
        ))
    }

    pub fn release(&self) -> Option<(u32, u32)> {
        let version = self.ask("sbatch", &["--version"]).ok()?;
        let mut numbers = version
            .split_whitespace()
            .last()?
            .split('.')
            .map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }

    /// The kinds of `srun --mpi` that it has, unless the site has chosen one.
    pub fn mpi_kinds(&self) -> Option<String> {
        let settings = Fields::of_settings(&self.ask("scontrol", &["show", "config"]).ok()?);
        let listed = settings
            .get("MpiDefault")
            .is_none_or(|plugin| plugin == "none")
            .then(|| self.command("srun").arg("--mpi=list").output())?
            .ok()?;
        Some(String::from_utf8_lossy(&[listed.stdout, listed.stderr].concat()).into_owned())
    }

    /// Slurm's configuration, with the view that Muster would give of it.
    pub fn config(&self) -> Result<(Config, ClusterView)> {
        let general = Fields::of_settings(&self.ask("scontrol", &["show", "config"])?);
        let nodes = self.show(&["nodes"])?;
        let licences = self.show(&["licenses"])?;
        let config = foreign::config(&general, &nodes, &self.show(&["partitions"])?, &licences);
        let mut view = idle::cluster(config.clone(), AccountTree::default(), Vec::new(), Timestamp(0)).view();
        foreign::update_view(&mut view, &nodes, &licences, &self.show(&["reservations"])?);
        Ok((config, view))
    }

    /// As much of the account tree as concerns the caller. A site may have no accounts.
    pub fn account_tree(&self) -> AccountTree {
        let user = caller::identity().user;
        let show = |what, format| {
            self.ask(
                "sacctmgr",
                &["-nP", "show", what, "where", &format!("user={user}"), format],
            )
            .unwrap_or_default()
        };
        let usual = show("user", "format=DefaultAccount");
        foreign::account_tree(
            &user,
            usual.trim(),
            &show("associations", "format=Account,QOS,DefaultQOS"),
        )
    }

    fn rehearse(&self, options: &[impl AsRef<OsStr>], script: &[u8]) -> Result<Output> {
        let mut file = tempfile::tempfile()?;
        file.write_all(script).and_then(|()| file.rewind())?;
        Ok(self
            .command("sbatch")
            .arg("--test-only")
            .args(options)
            .stdin(file)
            .output()?)
    }

    pub fn expected_start(&self, options: &[String], script: &[u8]) -> Option<Timestamp> {
        let said = String::from_utf8(self.rehearse(options, script).ok()?.stderr).ok()?;
        let time = said.split_once(" to start at ")?.1.split(' ').next()?;
        dates::parse(time, Looking::Back).ok()
    }

    /// What `sbatch` says against the script, if anything. Nothing is queued.
    pub fn objection(&self, options: &[OsString], script: &[u8]) -> Result<Option<String>> {
        let output = self.rehearse(options, script)?;
        let said = String::from_utf8_lossy(&output.stderr)
            .replace("sbatch: error: ", "")
            .replace("allocation failure: ", "");
        Ok((!output.status.success()).then(|| said.trim().replace('\n', "; ")))
    }

    /// The live jobs, each with Slurm's reason for its state.
    pub fn live_jobs(&self, id: Option<&str>) -> Result<Vec<(Job, String)>> {
        let records = self.show(&["job"].into_iter().chain(id).collect::<Vec<_>>())?;
        Ok(records
            .iter()
            .filter_map(|record| Some((foreign::job(record)?, record.get("Reason")?.replace("_", " "))))
            .collect())
    }

    pub fn history(&self, selection: &[&str]) -> Result<Vec<Attempt>> {
        let form = [
            "--parsable2",
            "--duplicates",
            "--delimiter",
            DELIMITER,
            "--format",
            SACCT_FIELDS,
        ];
        Ok(foreign::attempts(&Fields::of_sacct(
            &self.ask("sacct", &[&form, selection].concat())?,
        )))
    }

    /// The controller knows more of a job than the database, but only for minutes after its end; and a site may have
    /// no database.
    pub fn attempts(&self, id: &str) -> Result<Vec<Attempt>> {
        let recorded = self.history(&["--jobs", id]);
        let live = self.live_jobs(Some(id)).unwrap_or_default();
        let mut all = if live.is_empty() {
            recorded?
        } else {
            recorded.unwrap_or_default()
        };
        for (mut job, _) in live {
            let is_same =
                |attempt: &&mut Attempt| attempt.job.id == job.id && attempt.job.is_pending() == job.is_pending();
            match all.iter_mut().rev().find(is_same) {
                Some(own) => {
                    Arc::make_mut(&mut job.request)
                        .submit_line
                        .clone_from(&own.job.request.submit_line);
                    job.phase = if own.job.has_ended() {
                        own.job.phase.clone()
                    } else {
                        job.phase
                    };
                    own.job = job;
                }
                None => all.push(Attempt { job, steps: Vec::new() }),
            }
        }
        Ok(all)
    }

    pub fn script(&self, job: &Job) -> Result<String> {
        let id = job.id.to_string();
        let recorded = || {
            Some(
                self.ask("sacct", &["--batch-script", "--jobs", &id])
                    .ok()?
                    .split_once("--\n")?
                    .1
                    .to_owned(),
            )
        };
        let live = self.ask("scontrol", &["write", "batch_script", &id, "-"]).ok();
        [live, recorded()]
            .into_iter()
            .flatten()
            .find(|text| text.starts_with("#!"))
            .context("Slurm has not kept its script")
    }
}
