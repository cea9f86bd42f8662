//! A new job: a template is filled in, checked and submitted.
//!
//! Each of those depends on the working directory, so each runs in a process of its own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use muster_advisor::check::describe;
use muster_client::{caller, console};
use muster_slurm::options::{JobOptions, Layer};
use muster_tools::advice::check::look;
use muster_tools::sbatch::{self, output_for};
use muster_tools::templates::library::Templates;
use muster_tools::templates::new;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::files;

pub const COMMAND: &str = "web-form";
const NAME: &str = "the script";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Draft {
    script: String,
    /// Options of `sbatch`, as they would be typed.
    #[serde(default)]
    options: String,
    /// The script's own.
    #[serde(default)]
    arguments: String,
}

#[derive(Deserialize)]
pub(super) struct Place {
    folder: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Errand {
    /// The options are those of `muster new`, by their long names.
    Fill(String, BTreeMap<String, String>),
    Check(Draft),
    Submit(Draft),
}

pub(super) fn kinds() -> Result<Value> {
    let templates = Templates::load()?;
    let kinds = templates
        .kinds()
        .map(|(name, about)| json!({ "name": name, "about": about }));
    Ok(json!({ "folder": caller::work_dir()?.to_string(), "kinds": Value::from_iter(kinds) }))
}

impl Errand {
    pub(super) fn run_in(&self, Place { folder }: Place) -> Result<Value> {
        let mut command = Command::new(std::env::current_exe()?);
        if let Some(folder) = folder.as_deref().map(files::locate).transpose()? {
            ensure!(
                folder.is_dir(),
                "there is no folder {} that you may use",
                folder.display()
            );
            command.env("PWD", &folder).current_dir(folder);
        }
        let output = output_for(command.arg(COMMAND), &serde_json::to_vec(self)?)?;
        let outcome = serde_json::from_slice::<Result<Value, String>>(&output.stdout);
        let outcome = outcome.with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        outcome.map_err(anyhow::Error::msg)
    }
}

/// The other end of [`Errand::run_in`].
pub fn serve() -> Result<()> {
    let outcome = match serde_json::from_reader(std::io::stdin().lock())? {
        Errand::Fill(kind, options) => fill(kind, &options),
        Errand::Check(draft) => draft.check(),
        Errand::Submit(draft) => draft.submit(),
    };
    Ok(console::print(serde_json::to_vec(
        &outcome.map_err(|error| format!("{error:#}")),
    )?)?)
}

fn fill(kind: String, options: &BTreeMap<String, String>) -> Result<Value> {
    ensure!(
        !options.contains_key("output"),
        "the script is returned, and not written; leave output out"
    );
    let words = options.iter().map(|(name, value)| format!("--{name}={value}"));
    let arguments = new::Arguments::try_parse_from(["new".into()].into_iter().chain(words).chain(["--".into(), kind]));
    let arguments = arguments.map_err(|error| {
        let said = error.to_string();
        anyhow!(
            "{}",
            said.lines().next().unwrap_or_default().trim_start_matches("error: ")
        )
    })?;
    Ok(json!({ "script": arguments.script(&Templates::load()?)?.1 }))
}

fn split(words: &str) -> Result<Vec<OsString>> {
    let words = shlex::split(words).with_context(|| format!("a quote is never closed in: {words}"))?;
    Ok(words.into_iter().map(Into::into).collect())
}

impl Draft {
    fn typed(&self) -> Result<(Vec<OsString>, Vec<Layer>)> {
        let words = split(&self.options)?;
        let components = JobOptions::read_components(muster_slurm::Command::Sbatch, &words)?;
        let (layers, rests): (Vec<_>, Vec<_>) = components.into_iter().unzip();
        let stray = rests.concat();
        ensure!(stray.is_empty(), "{:?} is no option of sbatch", stray[0]);
        Ok((words, layers))
    }

    fn check(&self) -> Result<Value> {
        let (words, layers) = self.typed()?;
        let (findings, draft, site) = look(NAME, self.script.as_bytes(), &layers, &words)?;
        Ok(json!({ "findings": findings, "shape": describe(&draft, site.as_ref()) }))
    }

    fn submit(&self) -> Result<Value> {
        let (mut words, layers) = self.typed()?;
        let context = caller::parse_context()?;
        let draft = muster_advisor::check::Draft::read(NAME, self.script.as_bytes(), &layers, &context);
        if let Some(submission) = &draft.submission {
            new::write_examples(&submission.components[0].name, &self.script)?;
        }
        let arguments = split(&self.arguments)?;
        if !arguments.is_empty() {
            words.extend(["/dev/stdin".into()].into_iter().chain(arguments));
        }
        let (id, warnings) = sbatch::submit(&self.script, |command| command.args(words))?;
        Ok(json!({ "id": id.to_string(), "warnings": warnings }))
    }
}
