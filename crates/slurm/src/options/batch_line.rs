//! The `sbatch` line that does what a line of `srun` or `salloc` would.

use std::ffi::OsString;

use super::{Given, JobOptions};
use crate::Command;

fn joined(words: impl IntoIterator<Item = String>) -> String {
    let quote = |word: String| match shlex::try_quote(&word) {
        Ok(quoted)
            if !word
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-=:,./%+".contains(&byte)) =>
        {
            quoted.into_owned()
        }
        _ => word,
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

impl JobOptions {
    /// None for a line that is not one job of one component.
    pub fn as_batch_line(command: Command, words: &[OsString]) -> Option<String> {
        let [(typed, program)] = <[_; 1]>::try_from(Self::read_components(command, words).ok()?).ok()?;
        let spelled = |given: &Given<Self>| match given.value.text() {
            text if text.is_empty() => format!("--{}", given.name()),
            text => format!("--{}={text}", given.name()),
        };
        let (of_job, of_step): (Vec<_>, Vec<_>) = typed
            .iter()
            .partition(|given| given.row.commands.contains(&Command::Sbatch));
        let sbatch = joined(["sbatch".into()].into_iter().chain(of_job.into_iter().map(spelled)));
        if program.is_empty() || of_step.iter().any(|given| given.name() == "pty") {
            return Some(sbatch + " SCRIPT");
        }
        let srun = ["srun".into()].into_iter().chain(
            of_step
                .into_iter()
                .filter(|given| given.name() != "immediate")
                .map(spelled),
        );
        let program = program.iter().map(|word| word.to_string_lossy().into_owned());
        Some(format!(
            "{sbatch} --wrap {}",
            joined([joined(srun.filter(|_| command == Command::Srun).chain(program))])
        ))
    }
}
