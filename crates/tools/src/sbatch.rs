//! Submits a script that is in memory, by the real `sbatch`.

use std::io::{Seek, Write};
use std::process::{Command, Output};

use anyhow::{Context, Result};
use muster_model::JobId;

pub fn output_for(command: &mut Command, input: &[u8]) -> Result<Output> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input).and_then(|()| file.rewind())?;
    Ok(command.stdin(file).output()?)
}

/// `prepare` gives the command its options. Returns the job's id, and the warnings.
pub fn submit(script: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Result<(JobId, String)> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = output_for(prepare(command.args(["sbatch", "--parsable"])), script.as_bytes())?;
    let [printed, said] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
    let id = printed.split(';').next().and_then(|id| id.parse().ok());
    Ok((JobId(id.with_context(|| said.clone())?), said))
}
