//! What commands say to the person who runs them.

use std::fmt::Display;
use std::io::{self, BufRead, Write};
use std::sync::OnceLock;

use muster_model::Refusal;
use muster_slurm::options::Stopped;
use muster_slurm::values::limits;

use crate::refused::Refused;

static SPEAKER: OnceLock<&str> = OnceLock::new();

pub fn speak_as(name: &'static str) {
    SPEAKER.get_or_init(|| name);
}

/// A message's first line has the command's name before it, and the rest are indented.
pub fn line(message: impl Display) -> String {
    let message = message.to_string().replace('\n', "\n  ");
    // Programs match these of Slurm's messages from the start of the line.
    if message.starts_with("slurm_load_") {
        format!("{message}\n")
    } else {
        format!("{}: {message}\n", SPEAKER.get().unwrap_or(&"muster"))
    }
}

/// Writes a message to standard error in one write, so that it stays whole among other processes' lines.
pub fn inform(message: impl Display) {
    let _ = io::stderr().write_all(line(message).as_bytes());
}

pub fn inform_unless(quiet: bool, message: impl Display) {
    if !quiet {
        inform(message);
    }
}

pub fn warn(message: impl Display) {
    inform(format_args!("warning: {message}"));
}

pub fn error(message: impl Display) {
    let message = message.to_string();
    inform(if message.starts_with("slurm_load_") {
        message
    } else {
        format!("error: {message}")
    });
}

pub fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(text.as_ref())?;
    output.flush()
}

pub fn confirm(question: impl Display) -> io::Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let answer = io::stdin().lock().lines().next().transpose()?.unwrap_or_default();
    Ok(answer.trim_start().starts_with(['y', 'Y']))
}

/// Reports why a command ends, and returns its exit status.
pub fn fail(cause: &anyhow::Error) -> u8 {
    let status = match cause.downcast_ref() {
        Some(Stopped::Answer(text)) => return u8::from(print(text).is_err()),
        Some(Stopped::Error { status, .. }) => *status,
        // Whoever was reading has had enough.
        None if cause
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            return 141;
        }
        None => 1,
    };
    // Slurm names a limit on a line of its own, before the refusal.
    if let Some(Refused(Refusal::OverLimit(violation, _))) = cause.downcast_ref() {
        error(limits::reason(violation));
    }
    let mut text = format!("{cause:#}");
    // And what its job filter has said, likewise.
    if let Some(Refused(Refusal::Filtered { messages, .. })) = cause.downcast_ref()
        && !messages.is_empty()
    {
        messages
            .iter()
            .for_each(|message| error(muster_slurm::printable(message)));
        text = text.lines().next().unwrap_or_default().into();
    }
    error(text);
    status
}
