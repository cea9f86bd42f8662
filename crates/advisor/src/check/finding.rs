//! A finding: how it is shown, and how a script is fixed.

use bstr::ByteSlice;
use muster_slurm::{printable, script};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The job cannot do what the script says.
    Error,
    /// The script most likely will not do what was meant.
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub line: usize,
    pub severity: Severity,
    pub message: String,
    pub fix: String,
    #[serde(skip)]
    pub(super) edit: Option<Edit>,
}

#[derive(Clone, Debug)]
pub(super) enum Edit {
    /// The last of the one in the line becomes the other.
    Replace(String, String),
    /// Moves the line to just before this line.
    Move(usize),
    FirstLine(&'static str),
    AddLine(&'static str),
    /// Mending always leaves plain line ends and no byte-order mark.
    SaveAgain,
}

pub(super) fn error(id: &'static str, line: usize, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding {
        id,
        line,
        severity: Severity::Error,
        message: message.into(),
        fix: fix.into(),
        edit: None,
    }
}

pub(super) fn warning(id: &'static str, line: usize, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding {
        severity: Severity::Warning,
        ..error(id, line, message, fix)
    }
}

impl Finding {
    pub(super) fn with(self, edit: Edit) -> Self {
        Self {
            edit: Some(edit),
            ..self
        }
    }

    pub(super) fn replacing(self, old: impl Into<String>, new: impl Into<String>) -> Self {
        self.with(Edit::Replace(old.into(), new.into()))
    }

    pub fn is_mechanical(&self) -> bool {
        self.edit.is_some()
    }

    /// Formats the finding as a compiler would.
    pub fn show(&self, name: &str, text: &str) -> String {
        let Self {
            id,
            line,
            severity,
            message,
            fix,
            ..
        } = self;
        let severity = if *severity == Severity::Error {
            "error"
        } else {
            "warning"
        };
        let source: String = text
            .lines()
            .nth(line - 1)
            .unwrap_or_default()
            .replace('\t', " ")
            .chars()
            .take(200)
            .collect();
        let lines = [
            format!("{name}:{line}: {severity}: {message} [{id}]"),
            format!("{line:>6} | {source}"),
            format!("   fix | {fix}"),
        ];
        lines.map(|line| printable(&line) + "\n").concat()
    }
}

/// The script with every mechanical fix made.
pub fn mend(saved: &[u8], findings: &[Finding]) -> Vec<u8> {
    let text = script::plain(saved);
    let mut lines: Vec<_> = text.lines().map(|line| [line, b"\n"].concat()).collect();
    let mut moves = Vec::new();
    let mut added = Vec::new();
    for (place, edit) in findings
        .iter()
        .filter_map(|finding| Some((finding.line - 1, finding.edit.as_ref()?)))
    {
        match (edit, lines.get_mut(place)) {
            (Edit::Replace(old, new), Some(line)) => {
                let code = line.find(" #").unwrap_or(line.len());
                if let Some(at) = line[..code].rfind(old).or(line.find(old)) {
                    line.splice(at..at + old.len(), new.bytes());
                }
            }
            (Edit::Move(before), Some(_)) => moves.push((place, before - 1)),
            (Edit::FirstLine(line), Some(_)) => lines[0] = format!("{line}\n").into_bytes(),
            (Edit::AddLine(line), _) => added.push(format!("{line}\n").into_bytes()),
            _ => {}
        }
    }
    // Each goes below those that were moved before it.
    for (count, (from, to)) in moves.into_iter().enumerate() {
        lines[to + count..=from].rotate_right(1);
    }
    [lines, added].concat().concat()
}
