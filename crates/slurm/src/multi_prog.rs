//! The files of `srun --multi-prog`: lines of ranks, a program and its arguments.

use bstr::{BString, ByteSlice};
use muster_model::{IndexSet, TaskProgram};

use crate::script::{Backslash, split_words};
use crate::values::{Parsed, indexes};

/// `extra` goes on the end of every program's arguments.
pub fn parse(name: &str, text: &[u8], extra: &[BString]) -> Parsed<Vec<TaskProgram>> {
    let text = text
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(text)
        .replace("\r\n", "\n")
        .replace("\\\n", " ");
    let mut programs = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let fault = |why: String| format!("line {number} of {name}: {why}");
        match split_words(line, Backslash::EscapesOutsideQuotes)
            .map_err(|(_, why)| fault(why))?
            .as_slice()
        {
            [] => {}
            [_] => return Err(fault("write the ranks, and then their program".into())),
            [ranks, argv @ ..] => {
                let ranks = if ranks == "*" {
                    None
                } else {
                    Some(indexes(&ranks.to_str_lossy()).map_err(fault)?)
                };
                programs.push(TaskProgram {
                    ranks,
                    argv: [argv, extra].concat(),
                    substitute: true,
                });
            }
        }
    }
    Ok(programs)
}

/// The number of tasks that the file implies, unless a line covers any number.
pub fn task_count(programs: &[TaskProgram]) -> Option<u32> {
    programs
        .iter()
        .map(|program| program.ranks.as_ref()?.last()?.checked_add(1))
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .max()
}

pub fn first_rank_without_program(programs: &[TaskProgram], tasks: u32) -> Option<u32> {
    programs
        .iter()
        .try_fold(IndexSet::below(tasks), |left, program| {
            Some(left.minus(program.ranks.as_ref()?))
        })?
        .first()
}

pub fn argv(programs: &[TaskProgram], rank: u32) -> Option<Vec<BString>> {
    let program = programs
        .iter()
        .find(|program| program.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank)))?;
    let offset = program
        .ranks
        .as_ref()
        .map_or(rank, |ranks| ranks.intersection(&IndexSet::below(rank)).len());
    let fill = |word: &BString| {
        word.replace("%t", rank.to_string())
            .replace("%o", offset.to_string())
            .into()
    };
    Some(if program.substitute {
        program.argv.iter().map(fill).collect()
    } else {
        program.argv.clone()
    })
}
