//! The option table. A row describes an option once, for the command line, `#SBATCH` lines, the environment,
//! `--help` and the compatibility page.
//!
//! No option is ignored in silence: a row either works, or says why it has no effect here, or is refused by name.

mod batch_line;
mod context;
mod job;
mod job_table;
pub mod manual;
mod query;
mod query_table;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use bstr::BString;
use lexopt::Arg;

pub use self::context::ParseContext;
pub use self::job::{Export, JobOptions, Layer};
pub use self::manual::help as help_text;
pub use self::query::{CrontabVerb, QueryOptions};
use crate::Command;
use crate::values::Parsed;

/// What word processors and web pages make of a hyphen.
pub const DASHES: [char; 8] = [
    '\u{2010}', '\u{2011}', '\u{2012}', '\u{2013}', '\u{2014}', '\u{2015}', '\u{2212}', '\u{ff0d}',
];

/// What a command's options are gathered in.
pub trait Options: Default + 'static {
    const TABLE: &'static [Row<Self>];
    /// The exit status after a bad option.
    const USAGE_STATUS: u8;
}

pub struct Row<T> {
    /// Such as `-n --ntasks=N`, `--hold` or `--nice[=N]`. There may be several long names; the first is the row's.
    spelling: &'static str,
    commands: &'static [Command],
    /// A variable counts for the command whose prefix it has. `*` stands for any command's own prefix, and a leading
    /// `+` makes a name count for all of the row's commands.
    variables: &'static str,
    support: Support<T>,
    /// What it does; or why it has no effect, or is refused.
    text: &'static str,
    /// Slurm's words for a bad value, where it is Slurm's server that would have found it.
    phrase: Option<&'static str>,
}

type Apply<T> = fn(&mut T, &Value) -> Parsed<()>;

enum Support<T> {
    Works(Apply<T>),
    NoEffect,
    Refused,
    /// The option is answered, and the command does nothing else.
    Answers(fn(Command) -> String),
}

const fn row<T>(
    spelling: &'static str,
    commands: &'static [Command],
    text: &'static str,
    support: Support<T>,
) -> Row<T> {
    Row {
        spelling,
        commands,
        variables: "",
        support,
        text,
        phrase: None,
    }
}

const fn no_effect<T>(spelling: &'static str, commands: &'static [Command], why: &'static str) -> Row<T> {
    row(spelling, commands, why, Support::NoEffect)
}

const fn refused<T>(spelling: &'static str, commands: &'static [Command], why: &'static str) -> Row<T> {
    row(spelling, commands, why, Support::Refused)
}

const fn help<T>(spelling: &'static str, commands: &'static [Command]) -> Row<T> {
    row(spelling, commands, "Show the options", Support::Answers(manual::help))
}

const fn version<T>(commands: &'static [Command]) -> Row<T> {
    row(
        "-V --version",
        commands,
        "Show the version of Slurm that Muster follows",
        Support::Answers(|_| format!("slurm {}\n", crate::SLURM_VERSION)),
    )
}

/// Stores a value, for the bodies of rows.
fn set<T>(slot: &mut T, value: impl Into<T>) -> Parsed<()> {
    *slot = value.into();
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Takes {
    Nothing,
    Value,
    /// A value, but only if it is attached.
    OptionalValue,
}

impl<T> Row<T> {
    const fn env(mut self, variables: &'static str) -> Self {
        self.variables = variables;
        self
    }

    const fn phrase(mut self, phrase: &'static str) -> Self {
        self.phrase = Some(phrase);
        self
    }

    fn words(&self) -> impl Iterator<Item = &'static str> {
        self.spelling.split(['[', '=']).next().unwrap_or_default().split(' ')
    }

    fn longs(&self) -> impl Iterator<Item = &'static str> {
        self.words().filter_map(|word| word.strip_prefix("--"))
    }

    fn name(&self) -> &'static str {
        self.longs().next().unwrap_or_default()
    }

    fn has_short(&self, short: char) -> bool {
        self.words().any(|word| word.chars().eq(['-', short]))
    }

    fn takes(&self) -> Takes {
        match self.spelling.split_once('=') {
            None => Takes::Nothing,
            Some((names, _)) if names.ends_with('[') => Takes::OptionalValue,
            Some(_) => Takes::Value,
        }
    }

    fn variables_for(&self, command: Command) -> impl Iterator<Item = String> {
        let prefix = move || {
            if command == Command::Srun {
                "SLURM".into()
            } else {
                command.name().to_ascii_uppercase()
            }
        };
        self.variables.split_whitespace().filter_map(move |name| {
            match (name.strip_prefix('*'), name.strip_prefix('+')) {
                (Some(rest), _) => Some(prefix() + rest),
                (_, Some(name)) => Some(name.to_owned()),
                _ => (name.starts_with(&prefix()) || (command == Command::Srun && name.starts_with("SRUN_")))
                    .then(|| name.to_owned()),
            }
        })
    }
}

fn rows<T: Options>(command: Command) -> impl Iterator<Item = &'static Row<T>> {
    T::TABLE.iter().filter(move |row| row.commands.contains(&command))
}

pub struct Value(Option<OsString>);

impl Value {
    fn os(&self) -> &OsStr {
        self.0.as_deref().unwrap_or_default()
    }

    fn text(&self) -> String {
        self.os().to_string_lossy().into_owned()
    }

    fn bytes(&self) -> BString {
        self.os().as_bytes().into()
    }

    /// The value, or `default` if it was left out.
    fn or(&self, default: &str) -> String {
        if self.os().is_empty() {
            default.into()
        } else {
            self.text()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    CommandLine,
    Variable(String),
    Directive { script: String, line: usize },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CommandLine => Ok(()),
            Self::Variable(name) => write!(f, " (from the variable {name})"),
            Self::Directive { script, line } => write!(f, " (line {line} of {script})"),
        }
    }
}

/// One use of an option.
pub struct Given<T: 'static> {
    row: &'static Row<T>,
    value: Value,
    pub origin: Origin,
}

impl<T> Given<T> {
    pub fn name(&self) -> &'static str {
        self.row.name()
    }

    pub fn text(&self) -> String {
        self.value.text()
    }
}

/// Why a command stops before it has done anything.
#[derive(Debug, PartialEq, Eq)]
pub enum Stopped {
    /// Text for standard output, after which the command succeeds.
    Answer(String),
    Error {
        message: String,
        status: u8,
    },
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Answer(text) | Self::Error { message: text, .. }) = self;
        f.write_str(text)
    }
}

impl std::error::Error for Stopped {}

pub(crate) fn usage_error<T: Options>(message: String) -> Stopped {
    Stopped::Error {
        message,
        status: T::USAGE_STATUS,
    }
}

/// Reads options by `getopt_long`'s rules, and returns them with the other words. For the commands that run a
/// program, the options end at the first other word.
pub fn read<T: Options>(
    command: Command,
    words: &[OsString],
    origin: &Origin,
) -> Result<(Vec<Given<T>>, Vec<OsString>), Stopped> {
    let stops_early = matches!(command, Command::Sbatch | Command::Srun | Command::Salloc);
    let mut parser = lexopt::Parser::from_args(words);
    parser.set_short_equals(false);
    let mut given = Vec::new();
    let mut others = Vec::new();
    let error = |message: String| usage_error::<T>(format!("{message}{origin}\nSee {} --help.", command.name()));
    while let Some(word) = parser.next().map_err(|cause| error(cause.to_string()))? {
        let row = match word {
            Arg::Short(short) => rows(command)
                .find(|row| row.has_short(short))
                .ok_or_else(|| format!("invalid option -- {short:?}")),
            Arg::Long(long) => find_long(command, long),
            Arg::Value(other) => {
                if let Some(dash) = other.to_string_lossy().chars().next().filter(|c| DASHES.contains(c)) {
                    return Err(error(format!(
                        "{other:?} starts with the dash {dash} and not a hyphen; type it again with - or --"
                    )));
                }
                others.push(other);
                if stops_early {
                    others.extend(parser.raw_args().into_iter().flatten());
                }
                continue;
            }
        };
        let row = row.map_err(error)?;
        let value = match row.takes() {
            Takes::Nothing => None,
            Takes::OptionalValue => parser.optional_value(),
            Takes::Value => Some(
                parser
                    .value()
                    .map_err(|_| error(format!("option '--{}' requires an argument", row.name())))?,
            ),
        };
        given.push(Given {
            row,
            value: Value(value),
            origin: origin.clone(),
        });
    }
    Ok((given, others))
}

/// A whole name, or the start of just one option's.
fn find_long<T: Options>(command: Command, long: &str) -> Result<&'static Row<T>, String> {
    if let Some(row) = rows(command).find(|row| row.longs().any(|name| name == long)) {
        return Ok(row);
    }
    match rows(command)
        .filter(|row| row.longs().any(|name| name.starts_with(long)))
        .collect::<Vec<_>>()
        .as_slice()
    {
        [row] => Ok(row),
        [] => Err(format!("unrecognized option '--{}'", crate::printable(long))),
        several => {
            let names: Vec<_> = several.iter().map(|row| format!("--{}", row.name())).collect();
            Err(format!(
                "option '--{long}' is ambiguous; it could be {}",
                names.join(", ")
            ))
        }
    }
}

/// The options that the environment sets.
fn from_environment<T: Options>(command: Command, context: &ParseContext) -> Vec<Given<T>> {
    let prefix = if command == Command::Srun {
        "SRUN_".into()
    } else {
        command.name().to_ascii_uppercase()
    };
    let is_relevant = |name: &BString| {
        ["SLURM_", "PYXIS_", &prefix]
            .iter()
            .any(|start| name.starts_with(start.as_bytes()))
    };
    let mut given = Vec::new();
    if !context.environment.keys().any(is_relevant) {
        return given;
    }
    for row in rows::<T>(command) {
        for name in row.variables_for(command) {
            let Some(value) = context.environment.get(name.as_bytes()) else {
                continue;
            };
            let value = OsStr::from_bytes(value);
            let is_off = match row.takes() {
                Takes::Nothing => crate::values::yes_or_no(&value.to_string_lossy()) == Ok(false),
                Takes::Value => value.is_empty(),
                Takes::OptionalValue => false,
            };
            if !is_off {
                given.push(Given {
                    row,
                    value: Value(Some(value.into())),
                    origin: Origin::Variable(name),
                });
            }
        }
    }
    given
}

/// Later options override earlier ones.
pub fn apply<T: Options>(command: Command, options: &mut T, given: &[Given<T>]) -> Result<(), Stopped> {
    for Given { row, value, origin } in given {
        let name = row.name();
        match row.support {
            Support::Works(apply) => apply(options, value).map_err(|why| {
                let phrase = row
                    .phrase
                    .map_or_else(|| format!("Invalid --{name} specification"), str::to_owned);
                let message = format!("{phrase}\n--{name}={}{origin}: {why}.", crate::printable(&value.text()));
                Stopped::Error {
                    message,
                    status: if row.phrase.is_some() { 1 } else { T::USAGE_STATUS },
                }
            })?,
            Support::NoEffect => {}
            // Wrappers write `--reservation=$NAME` whether or not they have one, and that asks for nothing.
            Support::Refused if row.takes() == Takes::Value && value.os().is_empty() => {}
            Support::Refused => {
                let phrase = row.phrase.map(|phrase| format!("{phrase}\n")).unwrap_or_default();
                let message = format!("{phrase}--{name}{origin} is not supported\n{}.", row.text);
                return Err(Stopped::Error { message, status: 1 });
            }
            Support::Answers(answer) => return Err(Stopped::Answer(answer(command))),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(crate) fn sbatch(line: &str) -> Result<(JobOptions, Vec<OsString>), String> {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let mut options = JobOptions::default();
        let read = read(Command::Sbatch, &words, &Origin::CommandLine);
        read.and_then(|(given, rest)| apply(Command::Sbatch, &mut options, &given).map(|()| (options, rest)))
            .map_err(|stopped| stopped.to_string())
    }

    #[test]
    fn every_spelling_means_the_same() {
        for line in [
            "-H -J a -n 4",
            "-HJa -n4",
            "--hold --job-name a --ntasks 4",
            "--hol --job=b --job-n=a --ntasks=4",
        ] {
            let (options, _) = sbatch(line).unwrap();
            assert_eq!(
                (
                    options.request.hold,
                    options.name.as_deref(),
                    options.request.shape.tasks
                ),
                (true, Some("a"), Some(4)),
                "{line}"
            );
        }
    }

    #[test]
    fn options_end_at_the_script() {
        assert_eq!(sbatch("--nice job.sh -J other").unwrap().1, ["job.sh", "-J", "other"]);
    }

    #[test]
    fn asking_for_none_of_what_is_unsupported_is_no_mistake() {
        assert_eq!(sbatch("--reservation= job.sh").unwrap().1, ["job.sh"]);
        assert!(sbatch("--reboot job.sh").is_err());
    }

    #[test]
    fn a_mistake_names_its_option() {
        for (line, expected) in [
            ("--cpus=2", "--cpus-per-task"),
            ("--time", "'--time' requires"),
            ("-t 1h", "--time=1h"),
            ("--hold=yes", "--hold"),
            ("--bb=x", "--bb is not supported"),
            ("\u{2013}p debug", "not a hyphen"),
        ] {
            let message = sbatch(line).err().unwrap();
            assert!(message.contains(expected), "{line}: {message}");
        }
    }

    fn assert_no_name_twice<T: Options>() {
        for command in Command::ALL {
            let mut seen = std::collections::HashSet::new();
            for word in rows::<T>(command).flat_map(Row::words) {
                assert!(
                    word.starts_with('-') && seen.insert(word),
                    "{word} in {}",
                    command.name()
                );
            }
        }
    }

    #[test]
    fn no_command_has_a_name_twice() {
        assert_no_name_twice::<JobOptions>();
        assert_no_name_twice::<QueryOptions>();
    }
}
