//! Reads a script's `#SBATCH` lines as `sbatch` would, but goes on past a mistake.

use std::collections::HashMap;
use std::sync::Arc;

use bstr::ByteSlice;
use muster_model::{JobRequest, Submission};
use muster_slurm::options::DASHES;
use muster_slurm::options::{self, Given, JobOptions, Layer, Origin, ParseContext};
use muster_slurm::script;
use muster_slurm::{Command, SLURM_VERSION};

use super::finding::{Edit, Finding, Severity, error, warning};
use crate::shell::Shell;
use crate::words::base_name;

const PREFIX: &str = "#SBATCH";
/// What is written for a variable in the name of a log.
const PATTERNS: [(&str, &str); 6] = [
    ("SLURM_JOB_ID", "%j"),
    ("SLURM_JOBID", "%j"),
    ("SLURM_JOB_NAME", "%x"),
    ("SLURM_ARRAY_JOB_ID", "%A"),
    ("SLURM_ARRAY_TASK_ID", "%a"),
    ("USER", "%u"),
];

/// A script that has yet to be submitted.
#[derive(Default)]
pub struct Draft {
    pub text: String,
    /// None if its options contradict each other.
    pub submission: Option<Submission>,
    /// The script is being submitted, so no more options can come.
    pub is_final: bool,
    pub(super) findings: Vec<Finding>,
    /// The directives that had to be left out.
    pub(super) unread_options: Vec<Finding>,
    /// Each option's name, value and line, in the order in which they override each other. One that was typed has
    /// no line.
    options: Vec<(&'static str, String, Option<usize>)>,
    /// Empty for a script in another language.
    pub(crate) shell: Shell,
}

impl Draft {
    /// `typed` are the options on the command line.
    pub fn read(name: &str, saved: &[u8], typed: &[Layer], context: &Arc<ParseContext>) -> Self {
        let plain = script::plain(saved);
        let mut draft = Self {
            text: plain.to_str_lossy().into_owned(),
            ..Self::default()
        };
        if let Err(why) = script::check_runnable(name, &plain) {
            let (what, fix) = why
                .rsplit_once('\n')
                .unwrap_or((&why, "Start it with #!/bin/bash, and add its commands."));
            draft.findings.push(error("file-format", 1, what, fix));
            return draft;
        }
        if plain != saved {
            let what = if saved.contains_str("\r\n") {
                "Windows (CRLF) line ends"
            } else {
                "a byte-order mark"
            };
            let message = format!("The file has {what}, which Slurm and a shell refuse, though Muster runs it.");
            let fix = "Save it as UTF-8 with Unix (LF) line ends.";
            draft
                .findings
                .push(warning("file-format", 1, message, fix).with(Edit::SaveAgain));
        }
        let is_code = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
        let header: Vec<String> = draft
            .text
            .lines()
            .take_while(|line| !is_code(line))
            .map(Into::into)
            .collect();
        let directives = draft.read_header(name, &header, context);
        draft
            .options
            .extend(typed.iter().flatten().map(|given| (given.name(), given.text(), None)));
        match submission(name, &directives, typed, context) {
            Ok(submission) => draft.submission = Some(submission),
            Err(why) => draft.findings.push(draft.contradiction(&why)),
        }
        if matches!(draft.interpreter(), "bash" | "sh" | "dash" | "zsh" | "ksh") {
            draft.shell = Shell::read(&draft.text, draft.variables());
        }
        draft.find_late_directives(header.len() + 1);
        draft
    }

    /// The findings for which `sbatch` would not take the script, on any cluster.
    pub fn refusals(&self) -> impl Iterator<Item = &Finding> {
        let is_fatal = |finding: &&Finding| self.submission.is_none() && finding.severity == Severity::Error;
        self.unread_options.iter().chain(self.findings.iter().filter(is_fatal))
    }

    fn read_header(&mut self, name: &str, header: &[String], context: &Arc<ParseContext>) -> Vec<Layer> {
        let mut components = vec![Vec::new()];
        let reads_foreign = !header
            .iter()
            .any(|line| line.starts_with(PREFIX) && line.contains("--ignore-pbs"));
        // sbatch reads these first, wherever they stand.
        for (line, number) in header
            .iter()
            .zip(1..)
            .filter(|(line, _)| reads_foreign && script::is_foreign_directive(line.as_bytes()))
        {
            let origin = Origin::Directive {
                script: name.into(),
                line: number,
            };
            match script::read_foreign_directive(line.as_bytes(), &origin) {
                Ok((given, _)) => {
                    self.options
                        .extend(given.iter().map(|given| (given.name(), given.text(), None)));
                    components[0].extend(given);
                }
                Err(why) => self
                    .unread_options
                    .push(bad_syntax(line, &why.to_string(), &origin, number)),
            }
        }
        for (line, number) in header.iter().zip(1..) {
            let own = script::own_directive(line.as_bytes()).and_then(|rest| rest.to_str().ok());
            let Some(rest) = line.strip_prefix(PREFIX).or(own) else {
                self.findings.extend(misspelt(line, number));
                continue;
            };
            let origin = Origin::Directive {
                script: name.into(),
                line: number,
            };
            let read = script::read_directive(rest.as_bytes(), &origin);
            let Ok(Some(given)) = read else {
                if read.is_ok() {
                    components.push(Vec::new());
                }
                self.unread_options.extend(
                    read.err()
                        .map(|why| bad_syntax(line, &why.to_string(), &origin, number)),
                );
                continue;
            };
            let unexpanded = given.iter().find_map(|given| unexpanded(given, number));
            match options::apply(Command::Sbatch, &mut JobOptions::new(context), &given) {
                Err(why) if unexpanded.is_none() => {
                    self.unread_options
                        .push(bad_syntax(line, &why.to_string(), &origin, number))
                }
                Err(_) => self.unread_options.extend(unexpanded),
                Ok(()) => {
                    self.findings.extend(unexpanded);
                    self.options
                        .extend(given.iter().map(|given| (given.name(), given.text(), Some(number))));
                    for (component, given) in components.last_mut().into_iter().zip([given]) {
                        component.extend(given);
                    }
                }
            }
        }
        components
    }

    fn contradiction(&self, why: &str) -> Finding {
        let (id, options) = match () {
            _ if why.contains("mutually exclusive") => ("mem-conflict", "mem mem-per-cpu mem-per-gpu"),
            _ if why.contains("--ntasks-per-node") => ("too-many-ranks", "ntasks ntasks-per-node"),
            _ if why.contains("need GPUs") => ("gpu-not-requested", "cpus-per-gpu mem-per-gpu"),
            _ => ("directive-syntax", ""),
        };
        let (what, fix) = why
            .split_once('\n')
            .or(why.split_once("; "))
            .unwrap_or((why, "See sbatch --help."));
        error(id, self.line_of(options), format!("{what}."), fix.replace('\n', " "))
    }

    fn find_late_directives(&mut self, first_command: usize) {
        for (line, number) in self.text.lines().zip(1..).skip(first_command - 1) {
            if number == first_command && line.starts_with("SBATCH ") {
                let message = "Without its #, this is a command, and no directive after it is read.";
                self.findings
                    .push(error("directive-prefix", number, message, "Write #SBATCH.").replacing("SBATCH", PREFIX));
                return;
            }
            let is_directive = line
                .strip_prefix(PREFIX)
                .is_some_and(|rest| rest.trim_start().starts_with('-'));
            if is_directive && self.shell.comment_lines.contains(&number) {
                let message = format!("This is not read, since it follows the first command, on line {first_command}.");
                let fix = format!("Move it above line {first_command}.");
                self.findings
                    .push(error("directive-late", number, message, fix).with(Edit::Move(first_command)));
            }
        }
    }

    /// Requests that the job never got.
    pub(crate) fn lost_directives(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(|finding| finding.id.starts_with("directive-"))
    }

    pub(super) fn interpreter(&self) -> &str {
        let words = self
            .text
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("#!")
            .split_whitespace();
        words
            .map(base_name)
            .find(|&word| word != "env" && !word.starts_with('-'))
            .unwrap_or_default()
    }

    /// A remark shows it being submitted with options, and it has none, so what it leaves out may yet come.
    pub(super) fn expects_options(&self) -> bool {
        let shows_usage = |line: &str| line.starts_with("# ") && line.contains(" sbatch -");
        !self.is_final && self.options.iter().all(|(.., line)| line.is_some()) && self.text.lines().any(shows_usage)
    }

    /// Such a shell reads the user's profile, in which anything may be set up.
    pub(super) fn has_login_shell(&self) -> bool {
        let mut words = self.text.lines().next().unwrap_or_default().split_whitespace();
        words.any(|word| word.starts_with('-') && word.contains(['l', 'i']))
    }

    pub(super) fn request(&self) -> Option<&JobRequest> {
        let [only] = self.submission.as_ref()?.components.as_slice() else {
            return None;
        };
        self.unread_options.is_empty().then_some(only)
    }

    /// The job's variables that its options settle.
    fn variables(&self) -> HashMap<String, String> {
        let Some(shape) = self.request().map(|request| &request.shape) else {
            return HashMap::new();
        };
        let nodes = shape
            .nodes
            .filter(|nodes| nodes.min == nodes.max)
            .map(|nodes| nodes.min);
        let tasks = shape
            .tasks
            .or(nodes.and(shape.tasks_per_node).map(|_| shape.least_tasks()));
        let known = [
            ("NNODES", nodes),
            ("JOB_NUM_NODES", nodes),
            ("NTASKS", tasks),
            ("NPROCS", tasks),
            ("NTASKS_PER_NODE", shape.tasks_per_node),
            ("CPUS_PER_TASK", shape.cpus_per_task),
        ];
        known
            .into_iter()
            .filter_map(|(name, value)| Some((format!("SLURM_{name}"), value?.to_string())))
            .collect()
    }

    /// The value of the last of these options, and its line.
    pub(super) fn option(&self, names: &str) -> Option<(&str, usize)> {
        let last = self
            .options
            .iter()
            .rfind(|(name, ..)| names.split(' ').any(|listed| listed == *name));
        last.map(|(_, value, line)| (value.as_str(), line.unwrap_or(1)))
    }

    /// Every value of an option, either in the script or on the command line.
    pub(super) fn values_of(&self, option: &str, is_written: bool) -> Vec<&str> {
        let own = self
            .options
            .iter()
            .filter(|(name, _, line)| *name == option && line.is_some() == is_written);
        own.map(|(_, value, _)| value.as_str()).collect()
    }

    pub(super) fn line_of(&self, names: &str) -> usize {
        self.option(names).map_or(1, |(_, line)| line)
    }
}

fn submission(
    name: &str,
    directives: &[Layer],
    typed: &[Layer],
    context: &Arc<ParseContext>,
) -> Result<Submission, String> {
    let all = JobOptions::gather(Command::Sbatch, context, directives, typed).map_err(|why| why.to_string())?;
    let request = |options: &JobOptions| options.job_request(base_name(name), &mut Vec::new());
    let array_tasks = all
        .first()
        .and_then(|first| first.array.clone())
        .map(|(tasks, _)| tasks);
    Ok(Submission {
        components: all.iter().map(request).collect::<Result<_, _>>()?,
        array_tasks,
        ..Submission::default()
    })
}

/// `##SBATCH`, `# SBATCH` and their like are how people switch a directive off.
fn misspelt(line: &str, number: usize) -> Option<Finding> {
    let (word, rest) = line.trim_start().split_once(char::is_whitespace)?;
    let upper = word.to_uppercase();
    let is_switched_off = upper != PREFIX && upper.contains("SBATCH");
    let is_meant = rest.trim_start().starts_with('-') && strsim::osa_distance(&upper, PREFIX) <= 1 && !is_switched_off;
    let is_in_prose = word == "#sbatch" && rest.split('#').next().is_some_and(|rest| rest.trim().ends_with(".sh"));
    let written = &line[..line.len() - rest.len()];
    let what = if word == PREFIX { "An indented #SBATCH" } else { word };
    (is_meant && !is_in_prose).then(|| {
        let message = format!("{what} is only a comment, so this request is lost.");
        error(
            "directive-prefix",
            number,
            message,
            "Write #SBATCH at the very start of the line.",
        )
        .replacing(written, "#SBATCH ")
    })
}

fn unexpanded(given: &Given<JobOptions>, number: usize) -> Option<Finding> {
    let name = given.name();
    let value = given.text();
    let starts_variable =
        |(at, _): (usize, &str)| value[at + 1..].starts_with(|c: char| c.is_alphabetic() || "{(".contains(c));
    if name == "comment" || !(value.starts_with("~/") || value.match_indices('$').any(starts_variable)) {
        return None;
    }
    let message = format!("No shell reads directives, so {value} is taken just as it is written.");
    let patterned = PATTERNS.iter().fold(value.clone(), |text, (variable, pattern)| {
        text.replace(&format!("${{{variable}}}"), pattern)
            .replace(&format!("${variable}"), pattern)
    });
    let finding = |fix| error("directive-variable", number, message, fix);
    Some(
        if matches!(name, "output" | "error") && !patterned.contains(['$', '~']) {
            finding(format!("Write {patterned}.")).replacing(&value, &patterned)
        } else {
            finding(format!(
                "Write the value out, or give --{name} on sbatch's command line."
            ))
        },
    )
}

fn bad_syntax(line: &str, why: &str, origin: &Origin, number: usize) -> Finding {
    let why = why.replace(&origin.to_string(), "");
    let told = why
        .lines()
        .filter(|line| !line.starts_with(PREFIX) && !line.starts_with("See "));
    let message = told
        .map(|line| line.trim_start_matches([' ', '^']).trim_end_matches('.'))
        .collect::<Vec<_>>()
        .join(": ");
    let finding = |fix| error("directive-syntax", number, format!("{message}."), fix);
    let retyped = retyped(line);
    let reads = |line: &str| {
        let given = script::read_directive(&line.as_bytes()[PREFIX.len()..], origin)
            .ok()
            .flatten();
        given.is_some_and(|given| options::apply(Command::Sbatch, &mut JobOptions::default(), &given).is_ok())
    };
    if reads(&retyped) {
        finding(format!("Write {retyped}")).replacing(line, &retyped)
    } else {
        finding(format!(
            "Correct it, or take it out; sbatch --help lists the options of Slurm {SLURM_VERSION}."
        ))
    }
}

/// The line without what a word processor or a stray space has done to it.
fn retyped(line: &str) -> String {
    let plain = line
        .replace(char::is_whitespace, " ")
        .replace(['\u{2018}', '\u{2019}'], "'");
    let hyphened = |word: &str| match word.trim_start_matches(|c| DASHES.contains(&c) || c == '-') {
        name if name == word => word.to_owned(),
        name if name.chars().take_while(|c| c.is_alphabetic()).count() > 1 => format!("--{name}"),
        name => format!("-{name}"),
    };
    let words: Vec<_> = plain
        .replace(['\u{201c}', '\u{201d}'], "\"")
        .split_whitespace()
        .map(hyphened)
        .collect();
    words.join(" ").replace(" =", "=").replace("= ", "=")
}
