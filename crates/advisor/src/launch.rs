//! Tells what a command starts, and through which launcher.

use std::ffi::OsString;

use muster_slurm::options::{self, JobOptions, Origin};

use crate::shell::{Command, Place, is_known};
use crate::words::base_name;

const MPIRUN_TAKES_TWO: &str = "mca gmca prtemca pmixmca genv env";
const MPIRUN_TAKES_ONE: &str = "n np c N x H host hosts hostfile machinefile f map-by bind-to rank-by prefix ppn perhost \
    npernode npersocket wdir wd bootstrap launcher iface rf rankfile app configfile genvlist envlist output-filename";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Launcher {
    Srun,
    Mpirun,
}

pub(crate) struct Launch<'a> {
    pub at: Place,
    pub by: Option<Launcher>,
    /// The launcher's, by their long names where it has such, and without their hyphens.
    pub options: Vec<(String, String)>,
    /// The program, with its arguments. Empty if the launcher's options could not be read.
    pub program: &'a [String],
    /// Everything from the launcher on.
    pub words: &'a [String],
}

/// What is left after `time`, `timeout` and their like.
fn unwrapped(mut words: &[String]) -> &[String] {
    while let [first, rest @ ..] = words {
        let leading = rest
            .iter()
            .take_while(|word| word.starts_with('-') || word.contains('='))
            .count();
        words = match base_name(first) {
            "time" | "env" | "nohup" | "exec" | "stdbuf" => &rest[leading..],
            "timeout" => rest.get(leading + 1..).unwrap_or_default(),
            _ => break,
        };
    }
    words
}

impl<'a> Launch<'a> {
    pub(crate) fn of(command: &'a Command) -> Self {
        let words = unwrapped(&command.words);
        let mut launch = Self {
            at: command.at,
            by: None,
            options: Vec::new(),
            program: words,
            words,
        };
        match launch.name() {
            "srun" => launch.read_srun(),
            "mpirun" | "mpiexec" | "mpiexec.hydra" | "mpirun.openmpi" | "mpirun.mpich" => launch.read_mpirun(),
            _ => {}
        }
        launch
    }

    fn read_srun(&mut self) {
        let words: Vec<_> = self.words[1..].iter().map(OsString::from).collect();
        let read = options::read::<JobOptions>(muster_slurm::Command::Srun, &words, &Origin::CommandLine);
        let (given, program) = read.unwrap_or_default();
        self.options = given.iter().map(|given| (given.name().into(), given.text())).collect();
        self.by = Some(Launcher::Srun);
        self.program = &self.words[self.words.len() - program.len()..];
    }

    /// Takes the options of every part, where colons divide it, and the first one's program.
    fn read_mpirun(&mut self) {
        self.by = Some(Launcher::Mpirun);
        self.program = &[];
        for mut rest in self.words[1..].split(|word| word == ":") {
            while let Some(option) = rest.first().and_then(|word| word.strip_prefix('-')) {
                let (name, attached) = option.trim_start_matches('-').split_once('=').unzip();
                let name = name.unwrap_or(option.trim_start_matches('-'));
                let is_among =
                    |names: &str| attached.is_none() && names.split_whitespace().any(|listed| listed == name);
                let is_pair = is_among(MPIRUN_TAKES_TWO) && rest.get(1).is_some_and(|word| !word.contains('='));
                let values =
                    usize::from(is_among(MPIRUN_TAKES_ONE) || is_among(MPIRUN_TAKES_TWO)) + usize::from(is_pair);
                let (taken, after) = rest.split_at((1 + values).min(rest.len()));
                self.options
                    .push((name.into(), attached.map_or_else(|| taken[1..].join("="), Into::into)));
                rest = after;
            }
            self.program = if self.program.is_empty() { rest } else { self.program };
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.program.first().map_or("", |program| base_name(program))
    }

    /// Whether nothing hides more of the launcher's options.
    pub(crate) fn is_plain(&self) -> bool {
        self.program
            .first()
            .is_some_and(|program| is_known(program) || program.contains('/'))
    }

    pub(crate) fn values(&self, names: &str) -> impl Iterator<Item = &str> {
        let matching = self
            .options
            .iter()
            .filter(move |(name, _)| names.split(' ').any(|listed| listed == name));
        matching.map(|(_, value)| value.as_str())
    }

    pub(crate) fn has(&self, names: &str) -> bool {
        self.values(names).next().is_some()
    }

    /// None if the option is there and its value is unknown.
    pub(crate) fn number_or(&self, names: &str, default: Option<u32>) -> Option<u32> {
        self.values(names).last().map_or(default, |value| value.parse().ok())
    }

    /// The value of one of the program's own options, however it is attached.
    pub(crate) fn argument(&self, name: &str) -> Option<&str> {
        let is_it = |word: &str| word.replace('_', "-") == name;
        self.program
            .iter()
            .enumerate()
            .find_map(|(place, word)| match word.split_once('=') {
                Some((attached_to, value)) if is_it(attached_to) => Some(value),
                _ => is_it(word).then(|| self.program.get(place + 1).map_or("", String::as_str)),
            })
    }
}
