//! A job that failed, and whose log gives no reason: its status and its script may still tell where.

use muster_model::{Exit, Step};

use super::{Cause, Facts, cause};
use crate::launch::Launch;
use crate::shell::{Command, Shell};
use crate::used::Used;
use crate::words::{duration, size};

const SIGILL: u8 = 4;
const SIGKILL: u8 = 9;
const SIGSEGV: u8 = 11;
const SIGPIPE: u8 = 13;
/// That of `timeout`, when its time is up.
const TIMED_OUT: u8 = 124;
/// Commands whose status 1 is an answer and no error, so that they print nothing.
const ANSWERING: &str = "grep egrep zgrep diff cmp test which let expr read false pgrep";
/// Commands that succeed, or else say why not.
const TALKING: &str = "echo printf date set cd pwd hostname mkdir cp mv ls cat touch module ml source . ulimit sleep true : \
    seq head tail rm exit";

pub(super) fn cause_of(facts: &Facts, used: &Used, failed_step: Option<&Step>) -> Cause {
    let job = facts.job();
    let exit = failed_step.map_or(job.exit, Step::exit);
    let signal = match exit {
        Exit::Signal(signal) => Some(signal),
        Exit::Code(code) => code.checked_sub(128),
        Exit::OutOfMemory => None,
    };
    let shell = facts.script.as_ref().map(|script| &script.shell);
    let find = |names| shell?.commands.iter().rfind(|command| command.is(names));
    if facts.is_from_slurm && facts.log.fault.is_some() && used.seconds <= 1 {
        let summary = "failed at once and left no log, most likely since the log could not be created";
        return cause("log-path", summary, "Make the log's directory first.");
    }
    if let Some(timeout) = find("timeout").filter(|_| exit == Exit::Code(TIMED_OUT)) {
        let summary = format!("was stopped by its own timeout command, on line {}", timeout.at.line);
        return cause("program-error", summary, "Give that command a longer time.");
    }
    match signal {
        Some(SIGILL) => cause(
            "binary-mismatch",
            "ran an instruction that the CPU lacks",
            "Build it without -march=native.",
        ),
        Some(SIGSEGV) => cause("crash", "crashed", "Run it under gdb.").with(facts.log.ending()),
        Some(SIGKILL) => {
            let peak = format!("It had used {} of {}.", size(used.peak_mb()), size(job.memory_mb()));
            let summary = "was killed, but not at its own memory limit";
            cause("killed", summary, "Ask whether its node ran out of memory.").with([peak])
        }
        Some(SIGPIPE) => {
            let reader =
                find("head grep").map(|reader| format!(", such as {} on line {},", reader.name(), reader.at.line));
            let summary = format!("wrote to a pipe whose reader{} had ended", reader.unwrap_or_default());
            let fix = "Under set -o pipefail that is a failure; put || true after that pipeline.";
            cause("script-syntax", summary, fix)
        }
        _ => {
            let suspect = shell.and_then(|shell| suspect(shell, exit, failed_step));
            unexplained(facts, used, exit, suspect).with(facts.log.ending())
        }
    }
}

/// The command that gave the script its status, if only one can have.
fn suspect<'a>(shell: &'a Shell, exit: Exit, failed_step: Option<&Step>) -> Option<&'a Command> {
    let only = |test: &dyn Fn(&Command) -> bool| {
        let mut passing = shell.commands.iter().filter(|command| test(command));
        passing.next().filter(|_| passing.next().is_none())
    };
    if let Some(step) = failed_step {
        return only(&|command| Launch::of(command).by.is_some() && Launch::of(command).name() == step.name);
    }
    let status = exit.status().to_string();
    if shell.is_cut_short || shell.commands.iter().any(|command| command.is("exit")) {
        return only(&|command| command.is("exit") && command.words.get(1) == Some(&status));
    }
    if !shell.stops_at_failure() {
        return shell.commands.last().filter(|last| !last.at.is_uncertain);
    }
    only(&|command| !command.is(TALKING) && !command.at.is_uncertain)
}

fn unexplained(facts: &Facts, used: &Used, exit: Exit, suspect: Option<&Command>) -> Cause {
    let status = exit.status();
    let last_line = facts.log.text.lines().rfind(|line| !line.trim().is_empty());
    let silence = match facts.log.fault {
        Some(_) => "its log cannot be read",
        None => "it printed nothing",
    };
    let last_words = last_line.map_or(silence.into(), |line| {
        format!("its last words were \"{}\"", super::log::quoted(line))
    });
    let Some(command) = suspect else {
        let summary = format!(
            "failed with status {status} after {}, and Muster does not know why; {last_words}",
            duration(used.seconds)
        );
        return cause(
            "unknown",
            summary,
            "Add set -x to the script, to see which command fails.",
        );
    };
    let line = command.at.line;
    let launch = Launch::of(command);
    let found = if command.is(ANSWERING) && status == 1 {
        let summary = format!(
            "ended at line {line} of its script, where {} found nothing or answered no",
            command.name()
        );
        cause("script-syntax", summary, "If that is no error, put || true after it.")
    } else {
        let name = launch.program.first().unwrap_or(&command.words[0]);
        let summary = format!(
            "failed with status {status} from {name} (line {line} of its script), and Muster does not know why; {last_words}"
        );
        let fix = if command.is("exit") {
            "Read the lines of the script that lead there.".into()
        } else {
            format!("Look in the files that {name} writes, or its manual, for what status {status} means.")
        };
        cause("unknown", summary, fix)
    };
    found.with(facts.script_line(line))
}
