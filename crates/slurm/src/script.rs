//! Reads a batch script: checks that it can run, and finds its `#SBATCH` lines.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use bstr::{BString, ByteSlice};
use muster_model::MAX_SCRIPT_BYTES;

use crate::Command;
use crate::foreign_directives::Translation;
use crate::options::{self, DASHES, Given, JobOptions, Origin, Stopped, usage_error};

const ZERO_WIDTH: [char; 3] = ['\u{200b}', '\u{2060}', '\u{feff}'];
const PREFIX: &[u8] = b"#SBATCH";

pub struct BatchScript {
    /// The script, with Unix line ends, and without a byte-order mark.
    pub text: BString,
    /// The directives of each component.
    pub directives: Vec<Vec<Given<JobOptions>>>,
    pub warnings: Vec<String>,
    /// The `#PBS` and `#BSUB` lines, which have yet to be read.
    pub foreign_lines: Vec<(BString, Origin)>,
}

impl BatchScript {
    pub fn read(name: &str, saved: &[u8]) -> Result<Self, Stopped> {
        let text = plain(saved);
        check_runnable(name, &text).map_err(|message| Stopped::Error { message, status: 1 })?;
        let mut script = Self {
            text: BString::default(),
            directives: vec![Vec::new()],
            warnings: Vec::new(),
            foreign_lines: Vec::new(),
        };
        let mut first_command = None;
        let mut in_here_document = false;
        for (line, number) in text.lines().zip(1..) {
            let trimmed = line.trim_start_with(|c| c.is_whitespace() || ZERO_WIDTH.contains(&c));
            match (line.strip_prefix(PREFIX).or(own_directive(line)), first_command) {
                (Some(rest), None) => {
                    match read_directive(
                        rest,
                        &Origin::Directive {
                            script: name.to_owned(),
                            line: number,
                        },
                    )? {
                        Some(given) => {
                            for (component, given) in script.directives.last_mut().into_iter().zip([given]) {
                                component.extend(given);
                            }
                        }
                        None => script.directives.push(Vec::new()),
                    }
                }
                // A script that writes other scripts has directives that are not its own.
                (Some(_), Some(command)) if !in_here_document => {
                    script.warnings.push(format!(
                        "line {number} of {name} is an #SBATCH line after the first command, on line {command}, so it \
                         and any later ones are not read; move them up"
                    ));
                    break;
                }
                (None, None) if trimmed.starts_with(PREFIX) => {
                    script.warnings.push(format!(
                        "line {number} of {name} has space before #SBATCH, so it is not read; remove the space"
                    ));
                }
                (None, None) if is_foreign_directive(line) => {
                    script.foreign_lines.push((
                        line.into(),
                        Origin::Directive {
                            script: name.to_owned(),
                            line: number,
                        },
                    ));
                }
                _ if trimmed.is_empty() || trimmed.starts_with(b"#") => {}
                _ => {
                    first_command.get_or_insert(number);
                    in_here_document |= line.contains_str("<<");
                }
            }
        }
        script.text = text.into();
        Ok(script)
    }

    /// Puts those lines before the `#SBATCH` lines, which so override them.
    pub fn read_foreign_lines(&mut self) -> Result<(), Stopped> {
        let mut foreign = Vec::new();
        for (line, origin) in std::mem::take(&mut self.foreign_lines) {
            let (given, left_out) = read_foreign_directive(&line, &origin)?;
            foreign.extend(given);
            self.warnings.extend(
                left_out
                    .iter()
                    .map(|words| format!("{words}{origin} has no counterpart, and is not followed")),
            );
        }
        let is_memory = |given: &Given<JobOptions>| given.name().starts_with("mem-per") || given.name() == "mem";
        if self.directives[0].iter().any(is_memory) {
            foreign.retain(|given| !is_memory(given));
        }
        if self.directives[0].is_empty() && self.text.contains_str("PBS_O_WORKDIR") {
            self.warnings.push(
                "PBS_O_WORKDIR is not set; the job starts in that directory anyway, and has it as SLURM_SUBMIT_DIR"
                    .into(),
            );
        }
        self.directives[0].splice(..0, foreign);
        Ok(())
    }
}

/// What follows `#MUSTER`, which is read as `#SBATCH` is. Slurm takes such a line for a comment.
pub fn own_directive(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"#MUSTER")
        .filter(|rest| rest.trim_ascii_start().starts_with(b"-"))
}

pub fn is_foreign_directive(line: &[u8]) -> bool {
    line.starts_with(b"#PBS ") || line.starts_with(b"#PBS\t") || line.starts_with(b"#BSUB ")
}

/// Returns the options, and the words that have no counterpart.
pub fn read_foreign_directive(line: &[u8], origin: &Origin) -> Result<(Vec<Given<JobOptions>>, Vec<String>), Stopped> {
    let error = |why| {
        usage_error::<JobOptions>(format!(
            "Invalid directive found in batch script{origin}\n{why}. --ignore-pbs passes over such lines."
        ))
    };
    let (prefix, rest) = line.split_at(line.find_byteset(b" \t").unwrap_or(line.len()));
    let words = split_words(rest, Backslash::EscapesEverywhere).map_err(|(_, why)| error(why))?;
    let words = Vec::from_iter(words.iter().map(BString::to_string));
    let translate = if prefix == b"#PBS" {
        Translation::of_pbs
    } else {
        Translation::of_bsub
    };
    let Translation { options, left_out } = translate(&words).map_err(error)?;
    let options = Vec::from_iter(options.into_iter().map(OsString::from));
    let left_out = left_out.iter().map(|words| crate::printable(words)).collect();
    Ok((options::read(Command::Sbatch, &options, origin)?.0, left_out))
}

/// The text with Unix line ends, and without a byte-order mark.
pub fn plain(saved: &[u8]) -> Vec<u8> {
    saved
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(saved)
        .replace("\r\n", "\n")
}

/// Reads what follows `#SBATCH`. None stands for the line that starts another component.
pub fn read_directive(text: &[u8], origin: &Origin) -> Result<Option<Vec<Given<JobOptions>>>, Stopped> {
    let error =
        |what: String| usage_error::<JobOptions>(format!("Invalid directive found in batch script{origin}\n{what}"));
    let words = split_words(text, Backslash::EscapesEverywhere).map_err(|(at, what)| {
        let column = PREFIX.len() + text[..at].chars().count();
        error(format!(
            "#SBATCH{}\n{:column$}^ {what}",
            text.to_str_lossy().replace(char::is_control, " "),
            ""
        ))
    })?;
    let words: Vec<_> = words.into_iter().map(|word| OsString::from_vec(word.into())).collect();
    match options::read(Command::Sbatch, &words, origin)? {
        (given, others) if others.is_empty() => Ok(Some(given)),
        (given, others) if given.is_empty() && (others == ["hetjob"] || others == ["packjob"]) => Ok(None),
        (_, others) => {
            let advice =
                "Write --option=value with no spaces around the =, and put a value with spaces in straight quotes.";
            Err(error(format!("{:?} is not an option. {advice}", others[0])))
        }
    }
}

pub fn check_runnable(name: &str, text: &[u8]) -> Result<(), String> {
    let not_a_script = "This does not look like a batch script";
    if text.len() > MAX_SCRIPT_BYTES {
        Err(format!(
            "Batch script is too large\n{name} is over the limit of {} MB. Keep data in files of its own.",
            MAX_SCRIPT_BYTES >> 20
        ))
    } else if text.is_empty() {
        Err("Batch script is empty!".into())
    } else if text.trim_ascii().is_empty() {
        Err("Batch script contains only whitespace!".into())
    } else if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        Err(format!(
            "{not_a_script}\n{name} is saved as UTF-16, which no shell reads. Save it as UTF-8."
        ))
    } else if !text.starts_with(b"#!") {
        Err(format!(
            "{not_a_script}\n\
             The first line of {name} must name its interpreter, such as #!/bin/bash, with nothing before it."
        ))
    } else if let Some(at) = text.find_byte(0) {
        Err(format!(
            "The batch script has a zero byte\nIt is on line {} of {name}. Save the script as plain UTF-8 text.",
            text[..=at].lines().count()
        ))
    } else if text.lines().next().is_some_and(|first| first.contains(&b'\r')) {
        Err(format!(
            "{not_a_script}\nThe lines of {name} end in a carriage return alone. Save it with Unix (LF) line ends."
        ))
    } else {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backslash {
    EscapesEverywhere,
    EscapesOutsideQuotes,
}

/// Splits at spaces, with quotes, backslashes and a comment, but no expansion. An error has its place in the text.
pub(crate) fn split_words(text: &[u8], backslash: Backslash) -> Result<Vec<BString>, (usize, String)> {
    let mut words = Vec::new();
    let mut word = None::<BString>;
    let mut quote = None;
    let mut characters = text.char_indices();
    while let Some((start, end, c)) = characters.next() {
        let in_option_name = word
            .as_ref()
            .is_none_or(|word| word == "-" || (word.starts_with(b"--") && !word.contains(&b'=')));
        let mut keep = |bytes: &[u8]| word.get_or_insert_default().extend_from_slice(bytes);
        match (quote, c) {
            (_, '\\') if quote.is_none() || backslash == Backslash::EscapesEverywhere => {
                keep(characters.next().map_or(b"\\", |(start, end, _)| &text[start..end]))
            }
            (Some((_, opening)), _) if c == opening => quote = None,
            (Some(_), _) => keep(&text[start..end]),
            (None, '"' | '\'') => {
                keep(b"");
                quote = Some((start, c));
            }
            (None, '#') => break,
            (None, _) if c.is_ascii_whitespace() => words.extend(word.take()),
            (None, _) if c.is_whitespace() || ZERO_WIDTH.contains(&c) => {
                return Err((
                    start,
                    format!(
                        "this is a no-break or other special space (U+{:04X}); retype it as a plain one",
                        u32::from(c)
                    ),
                ));
            }
            (None, _) if in_option_name && DASHES.contains(&c) => {
                return Err((
                    start,
                    format!(
                        "this is a dash (U+{:04X}) and not a hyphen; retype it as - or --",
                        u32::from(c)
                    ),
                ));
            }
            (None, '\u{2018}' | '\u{201c}') if word.as_ref().is_none_or(|word| word.ends_with(b"=")) => {
                return Err((
                    start,
                    "this is a curly quote; retype both quotes as straight ones".into(),
                ));
            }
            (None, _) => word.get_or_insert_default().extend_from_slice(&text[start..end]),
        }
    }
    match quote {
        Some((at, _)) => Err((at, "this quote is never closed".into())),
        None => Ok(words.into_iter().chain(word).collect()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SCRIPT: &str = "#!/bin/sh\n#SBATCH -J 'naïve job' # --time=5\n\n#SBATCH -n2\necho hi\n";

    fn read(text: &str) -> Result<BatchScript, String> {
        BatchScript::read("job.sh", text.as_bytes()).map_err(|stopped| stopped.to_string())
    }

    #[test]
    fn a_script_saved_on_windows_reads_like_a_clean_one() {
        let script = read(&format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n"))).unwrap();
        assert_eq!(script.text, SCRIPT);
        assert_eq!(
            script.directives[0].iter().map(Given::name).collect::<Vec<_>>(),
            ["job-name", "ntasks"]
        );
    }

    #[test]
    fn a_pasted_character_is_pointed_at() {
        let message = read(&SCRIPT.replace("-n2", "-n\u{a0}2")).err().unwrap();
        assert!(
            message.contains("line 4 of job.sh") && message.contains("\n          ^ this is a no-break"),
            "{message}"
        );
        assert!(
            read(&SCRIPT.replace("-n2", "\u{2013}ntasks=2"))
                .err()
                .unwrap()
                .contains("U+2013")
        );
        assert!(
            read(&SCRIPT.replace("-n2", "--comment=1\u{2013}2")).is_ok(),
            "a dash in a value is the user's own"
        );
    }

    #[test]
    fn a_late_directive_draws_a_warning_unless_it_is_for_another_script() {
        assert!(read(&format!("{SCRIPT}#SBATCH -t5\n")).unwrap().warnings[0].contains("line 6"));
        assert!(
            read(&format!("{SCRIPT}sbatch <<END\n#SBATCH -t5\nEND\n"))
                .unwrap()
                .warnings
                .is_empty()
        );
    }

    proptest! {
        #[test]
        fn any_bytes_survive_quoting(words in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..8), 0..5)) {
            let quoted = words.iter().map(|word| [b"'", word.replace("\\", "\\\\").replace("'", "\\'").as_slice(), b"'"].concat());
            prop_assert_eq!(split_words(&bstr::join(" ", quoted), Backslash::EscapesEverywhere).unwrap(), words);
        }
    }
}
