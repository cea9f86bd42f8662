//! A task of an array that acts on the whole array.

use std::sync::LazyLock;

use regex::Regex;

use super::Case;
use super::finding::{Finding, warning};

const OWN_NAME: &str = "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}";

/// Such commands are often inside a trap's quotes, so this goes by the text.
pub(super) fn findings(case: &Case) -> Vec<Finding> {
    static ACTION: LazyLock<Regex> = LazyLock::new(|| {
        let command = r"(?<command>scancel|scontrol +(requeue|requeuehold|hold|suspend|update))";
        let id = r#"[ ="'](?<id>\$\{?SLURM_(JOB_?ID|ARRAY_JOB_ID)\}?)(["';) ]|$)"#;
        Regex::new(&format!("^[^#]*?{command}[^;|&#]*?{id}")).expect("the pattern is a constant")
    });
    let is_array = case
        .request()
        .is_some_and(|request| request.array.as_ref().is_some_and(|array| array.count > 1));
    if !is_array {
        return Vec::new();
    }
    let of_line = |(text, line): (&str, usize)| {
        let found = ACTION.captures(text)?;
        let (command, id) = (&found["command"], &found["id"]);
        let message = if id.contains("ARRAY") {
            // To give up the rest when one task has failed is a fair thing to want.
            let is_sure =
                |other: &crate::shell::Command| other.at.line == line && other.is("scancel") && !other.at.is_uncertain;
            if command == "scancel" && (text.contains("&&") || !case.shell.commands.iter().any(is_sure)) {
                return None;
            }
            format!("{id} names the whole array, so this acts on every task.")
        } else {
            format!(
                "One task of an array has the array's own id as its {id}, and for that one this acts on every task."
            )
        };
        let finding = warning(
            "whole-array",
            line,
            message,
            format!("Write {OWN_NAME} for this task alone."),
        );
        Some(finding.replacing(id, OWN_NAME))
    };
    case.draft.text.lines().zip(1..).filter_map(of_line).collect()
}
