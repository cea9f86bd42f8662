//! The file that `scrontab` takes: a crontab, with `#SCRON` lines of `sbatch`'s options before each entry.

use bstr::ByteSlice;
use muster_model::Recurrence;

use crate::values::{Parsed, dates};

pub const EXAMPLE: &str = "\
# Each entry is a time, as in crontab(5), and then a command. #SCRON lines give the next entry sbatch's options.
#
# #SCRON --time=10 --output=backup.log --open-mode=append
# 30 2 * * * ./backup.sh
";

/// Slurm's own words for times, beside cron's.
const NAMED_TIMES: [(&str, &str); 4] = [
    ("@midnight", "@daily"),
    ("@elevenses", "0 11 * * *"),
    ("@fika", "0 15 * * *"),
    ("@teatime", "0 16 * * *"),
];

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub line: usize,
    pub recurrence: Recurrence,
    pub command: String,
    /// With the options as `#SBATCH` lines.
    pub script: String,
}

/// The first words of a line, and the rest.
fn split_words(line: &str, count: usize) -> (String, &str) {
    let (mut words, mut rest) = (Vec::new(), line);
    for _ in 0..count {
        let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        words.push(word);
        rest = after.trim_start();
    }
    (words.join(" "), rest)
}

pub fn parse(saved: &[u8]) -> Parsed<Vec<Entry>> {
    let text = crate::script::plain(saved);
    let (mut entries, mut options, mut variables) = (Vec::new(), String::new(), String::new());
    for (line, number) in text.to_str_lossy().lines().map(str::trim).zip(1..) {
        let is_variable = |name: &str| {
            name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if let Some(more) = line.strip_prefix("#SCRON") {
            options += &format!("#SBATCH {more}\n");
        } else if line.split_once('=').is_some_and(|(name, _)| is_variable(name)) {
            variables += &format!("export {line}\n");
        } else if !line.is_empty() && !line.starts_with('#') {
            let (time, command) = split_words(line, if line.starts_with('@') { 1 } else { 5 });
            let named = NAMED_TIMES.iter().find(|(name, _)| *name == time);
            let recurrence = Recurrence(named.map_or(time, |(_, meaning)| (*meaning).into()));
            if command.is_empty() {
                return Err(format!(
                    "line {number}: write five fields for the time, or a word such as @daily, and then a command"
                ));
            }
            recurrence
                .next_after(dates::now())
                .map_err(|why| format!("line {number}: {why}"))?;
            let script = format!("#!/bin/sh\n{}{variables}{command}\n", std::mem::take(&mut options));
            entries.push(Entry {
                line: number,
                recurrence,
                command: command.into(),
                script,
            });
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn options_are_for_the_next_entry_and_variables_for_all_that_follow() {
        let entries =
            parse("\u{feff}A=1\r\n#SCRON -t 5\r\n*/5  1-3 * * mon a  b\r\n# c\r\n@teatime d\r\n".as_bytes()).unwrap();
        let shown = Vec::from_iter(entries.iter().map(|entry| (&*entry.recurrence.0, &*entry.script)));
        assert_eq!(
            shown,
            [
                ("*/5 1-3 * * mon", "#!/bin/sh\n#SBATCH  -t 5\nexport A=1\na  b\n"),
                ("0 16 * * *", "#!/bin/sh\nexport A=1\nd\n")
            ]
        );
        for bad in ["\n61 * * * * a", "\n* * * a", "\n0 0 31 2 * a"] {
            assert!(parse(bad.as_bytes()).unwrap_err().starts_with("line 2: "), "{bad}");
        }
    }

    proptest! {
        #[test]
        fn any_time_is_refused_or_comes_later(time in "(([0-9]{1,2}|[*,/LW#?-]|mon){1,3} ){5}") {
            let now = dates::now();
            for entry in parse(format!("{time} true").as_bytes()).into_iter().flatten() {
                prop_assert!(entry.recurrence.next_after(now).unwrap() > now);
            }
        }
    }
}
