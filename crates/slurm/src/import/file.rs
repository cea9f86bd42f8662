//! The syntax that Slurm's configuration files share: lines of `Key=Value`, comments, and `Include`.

use std::path::Path;

use bstr::ByteSlice;

use crate::script::{Backslash, split_words};
use crate::values::Parsed;

const MAX_INCLUDE_DEPTH: usize = 16;

pub(super) type Settings = Vec<(String, String)>;

pub(super) struct Line {
    /// Its number and its file, for messages.
    pub origin: String,
    /// Never empty.
    pub settings: Settings,
}

pub(super) fn is(word: &str, name: &str) -> bool {
    word.eq_ignore_ascii_case(name)
}

/// Offers each setting, with its key in lower case, and keeps those that were not taken.
pub(super) fn unused(settings: Settings, mut take: impl FnMut(&str, &str) -> Parsed<bool>) -> Parsed<Settings> {
    let mut left = Vec::new();
    for (key, value) in settings {
        if !take(&key.to_ascii_lowercase(), &value).map_err(|why| format!("{key}={value}: {why}"))? {
            left.push((key, value));
        }
    }
    Ok(left)
}

/// The last value that any of the lines gives the key.
pub(super) fn last_value<'a>(lines: &'a [Line], name: &str) -> Option<&'a str> {
    let mut settings = lines.iter().flat_map(|line| &line.settings);
    settings
        .rfind(|(key, _)| is(key, name))
        .map(|(_, value)| value.as_str())
}

/// The lines that have settings, with those of included files in their places.
pub(super) fn read(path: &Path) -> Parsed<Vec<Line>> {
    let mut lines = Vec::new();
    read_into(&mut lines, path, 0)?;
    Ok(lines)
}

fn without_comment(line: &[u8]) -> &[u8] {
    let start = line.find_iter("#").find(|&at| !line[..at].ends_with(b"\\"));
    line[..start.unwrap_or(line.len())].trim_ascii_end()
}

fn read_into(all: &mut Vec<Line>, path: &Path, depth: usize) -> Parsed<()> {
    let text = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if text.contains(&0) {
        return Err(format!("{} is not plain text; save it as UTF-8", path.display()));
    }
    if text.trim_ascii_end().replace("\r\n", "\n").contains(&b'\r') {
        return Err(format!(
            "the lines of {} end in a carriage return alone; save it with Unix (LF) line ends",
            path.display()
        ));
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let mut lines = text.lines().map(without_comment).zip(1..);
    while let Some((line, number)) = lines.next() {
        let origin = format!("line {number} of {}", path.display());
        let mut line = line.to_vec();
        while line.pop_if(|last| *last == b'\\').is_some() {
            line.extend(lines.next().map_or(&[][..], |(next, _)| next));
        }
        let words = words(&line).map_err(|why| format!("{origin}: {why}"))?;
        match words.as_slice() {
            [] => {}
            [include, other] if is(include, "Include") => {
                if depth == MAX_INCLUDE_DEPTH {
                    return Err(format!("{origin}: the files include each other without end"));
                }
                let other = other.replace("%c", &last_value(all, "ClusterName").unwrap_or_default().to_lowercase());
                read_into(all, &path.with_file_name("").join(other), depth + 1)?;
            }
            _ => {
                let setting = |word: &String| match word.split_once('=') {
                    Some((key, value)) => Ok((key.into(), value.into())),
                    None => Err(format!("{origin}: {word:?} is not Key=Value")),
                };
                let settings = words.iter().map(setting).collect::<Parsed<_>>()?;
                all.push(Line { origin, settings });
            }
        }
    }
    Ok(())
}

/// Spaces may stand round an equals sign. A value is empty if the next word is a setting itself.
fn words(line: &[u8]) -> Parsed<Vec<String>> {
    if line.chars().any(|c| matches!(c, '\u{a0}' | '\u{2018}'..='\u{201f}')) {
        return Err("it has a curly quote or a no-break space; retype that as a plain one".into());
    }
    let mut words: Vec<String> = Vec::new();
    for word in split_words(line, Backslash::EscapesOutsideQuotes).map_err(|(_, why)| why)? {
        let word = word.to_string();
        let belongs = |last: &&mut String| word.starts_with('=') || (last.ends_with('=') && !word.contains('='));
        match words.last_mut().filter(belongs) {
            Some(last) => *last += &word,
            None => words.push(word),
        }
    }
    Ok(words)
}
