//! Looks at the file, command or variable that an error names, to tell what exactly is wrong with it.
//!
//! A look that finds nothing more than the error said gives no verdict.

mod commands;
mod files;
mod software;

use muster_model::{Environment, Job};
use serde::Deserialize;

use crate::shell::{Command, Shell};
use crate::surroundings::Surroundings;
use crate::words::nearest;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Look {
    File,
    /// A file that was to be run.
    Program,
    /// A file that was found, and could not be run.
    Runnable,
    Command,
    Library,
    Module,
    PythonModule,
    Variable,
    Gpu,
    /// The culprit is the interpreter of some script that the job runs.
    WindowsScript,
}

pub(crate) struct Verdict {
    /// Where the trouble is of another kind than the error suggested.
    pub id: Option<&'static str>,
    /// What happened, to follow the job's name.
    pub what: String,
    pub fix: String,
    /// The options of `sbatch` that would mend it.
    pub options: Vec<String>,
}

fn verdict(what: String, fix: impl Into<String>) -> Verdict {
    Verdict {
        id: None,
        what,
        fix: fix.into(),
        options: Vec::new(),
    }
}

impl Verdict {
    fn of_kind(self, id: &'static str) -> Self {
        Self { id: Some(id), ..self }
    }
}

/// A job, and where it went wrong or would.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub around: &'a dyn Surroundings,
    /// None for a script that has yet to be submitted.
    pub job: Option<&'a Job>,
    /// The script's text, and what it does.
    pub script: Option<(&'a str, &'a Shell)>,
    /// The line of the script.
    pub line: Option<usize>,
    /// What the job was submitted with, where that is known.
    pub environment: Option<&'a Environment>,
}

impl Scene<'_> {
    pub(crate) fn look(&self, look: Look, culprit: &str) -> Option<Verdict> {
        match look {
            Look::File => self.missing_file(culprit),
            Look::Program => self.unrunnable(culprit).or_else(|| self.missing_file(culprit)),
            Look::Runnable => self.unrunnable(culprit),
            Look::Command => self.missing_command(culprit),
            Look::Library => self.missing_library(culprit),
            Look::Module => self.missing_module(culprit),
            Look::PythonModule => self.missing_python_module(culprit),
            Look::Variable => self.unset_variable(culprit),
            Look::Gpu => self.unseen_gpu(),
            Look::WindowsScript => self.windows_script(),
        }
    }

    fn text(&self) -> &str {
        self.script.map_or("", |(text, _)| text)
    }

    /// The script's commands, up to the line.
    fn commands(&self) -> impl Iterator<Item = &Command> {
        let all = self.script.iter().flat_map(|(_, shell)| &shell.commands);
        all.filter(|command| self.line.is_none_or(|line| command.at.line <= line))
    }

    fn sets(&self, name: &str) -> bool {
        self.script.is_some_and(|(_, shell)| shell.guarded.contains(name))
    }

    fn variable(&self, name: &str) -> Option<String> {
        match self.environment {
            Some(environment) => environment.get(name.as_bytes()).map(ToString::to_string),
            None => self.around.variable(name),
        }
    }

    /// The job's `--export`, if it leaves variables out.
    fn narrow_export(&self) -> Option<String> {
        let asked = self.environment.and(self.variable("SLURM_EXPORT_ENV"))?;
        let has_all = asked.split(',').any(|item| item.eq_ignore_ascii_case("ALL"));
        (!has_all).then(|| asked.chars().take(60).collect())
    }

    /// Where `srun` was to pass on something that the script had set in `variable`, and `--export` kept it from that.
    fn dropped_by_srun(&self, variable: &str, what: &str) -> Option<Verdict> {
        let asked = self.narrow_export()?;
        let is_prepared = self.sets(variable) || self.commands().any(|command| command.is("module ml source . conda"));
        let is_passed_on = self.text().contains("--export=ALL") || self.text().contains("SLURM_EXPORT_ENV");
        let has_failed_step = self.job.is_some_and(|job| job.worst_step_exit != Default::default());
        (is_prepared && has_failed_step && !is_passed_on).then(|| Verdict {
            id: Some("export-none"),
            what: format!("{what}, since under --export={asked} srun drops the {variable} that the script sets"),
            fix: "Write srun --export=ALL.".into(),
            options: vec!["--export=ALL".into()],
        })
    }

    fn unset_variable(&self, name: &str) -> Option<Verdict> {
        let what = format!("read the variable {name}, which is not set");
        if self.sets(name) {
            let is_exported = self
                .script
                .is_some_and(|(_, shell)| shell.exported(name).next().is_some());
            let fix = format!(
                "The script sets {name}, but perhaps too late, or without export; programs see only what is exported."
            );
            return match is_exported {
                true => self.dropped_by_srun(name, &what),
                false => Some(verdict(what, fix)),
            };
        }
        let own = self
            .script
            .iter()
            .flat_map(|(_, shell)| &shell.guarded)
            .map(String::as_str);
        if let Some(meant) = nearest(name, own) {
            return Some(verdict(what, format!("Write {meant}, which the script does set.")));
        }
        let asked = self.narrow_export()?;
        let fix = format!(
            "Under --export={asked} a job lacks your variables; set {name} in the script, or add it to --export."
        );
        Some(verdict(what, fix))
    }

    fn unseen_gpu(&self) -> Option<Verdict> {
        let job = self.job.filter(|job| job.gpus() > 0)?;
        let nodes = crate::words::hosts(job.nodes());
        let is_in_container = self.commands().any(|command| command.is("apptainer singularity"));
        let fix = if self.sets("CUDA_VISIBLE_DEVICES") {
            "Take CUDA_VISIBLE_DEVICES out of the script; the scheduler sets it.".into()
        } else if is_in_container && !self.text().contains("--nv") {
            "Give apptainer --nv, so that the container has the GPU's driver.".into()
        } else {
            format!("Run nvidia-smi in the job; if that fails too, tell the administrator about {nodes}.")
        };
        Some(
            verdict(
                format!("found no GPU, though it was given {} on {nodes}", job.gpus()),
                fix,
            )
            .of_kind("gpu-software"),
        )
    }
}
