//! A new job: a template is filled in, checked and submitted, in the directory in which `muster web` was started.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use muster_advisor::check::describe;
use muster_client::caller;
use muster_tools::advice::check::look;
use muster_tools::templates::library::Templates;
use muster_tools::templates::new;
use serde::Deserialize;
use serde_json::{Value, json};

const NAME: &str = "the script";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Draft {
    script: String,
}

pub(super) fn kinds() -> Result<Value> {
    let kinds = Vec::from_iter(
        Templates::load()?
            .kinds()
            .map(|(name, about)| json!({ "name": name, "about": about })),
    );
    Ok(json!({ "folder": caller::work_dir()?.to_string(), "kinds": kinds }))
}

/// The options are those of `muster new`, by their long names.
pub(super) fn fill(kind: String, options: BTreeMap<String, String>) -> Result<Value> {
    ensure!(
        !options.contains_key("output"),
        "the script is returned, and not written; leave output out"
    );
    let words = options
        .iter()
        .map(|(name, value)| format!("--{name}={value}"))
        .chain(["--".into(), kind]);
    let arguments = new::Arguments::try_parse_from(["new".into()].into_iter().chain(words));
    let arguments = arguments.map_err(|error| {
        anyhow!(
            "{}",
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
        )
    })?;
    Ok(json!({ "script": arguments.script(&Templates::load()?)?.1 }))
}

pub(super) fn check(Draft { script }: &Draft) -> Result<Value> {
    let (findings, draft, site) = look(NAME, script.as_bytes(), &[Vec::new()], &[])?;
    Ok(json!({ "findings": findings, "shape": describe(&draft, site.as_ref()) }))
}

pub(super) fn submit(Draft { script }: &Draft) -> Result<Value> {
    let draft = muster_advisor::check::Draft::read(NAME, script.as_bytes(), &[Vec::new()], &caller::parse_context()?);
    draft
        .submission
        .iter()
        .try_for_each(|submission| new::write_examples(&submission.components[0].name, script))?;
    let mut file = tempfile::tempfile()?;
    file.write_all(script.as_bytes()).and_then(|()| file.rewind())?;
    let output = Command::new(std::env::current_exe()?)
        .args(["sbatch", "--parsable"])
        .stdin(file)
        .output()?;
    let [printed, said] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
    let id: u32 = printed
        .split(';')
        .next()
        .and_then(|id| id.parse().ok())
        .with_context(|| said.clone())?;
    Ok(json!({ "id": id.to_string(), "warnings": said }))
}
