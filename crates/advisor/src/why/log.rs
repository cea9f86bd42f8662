//! A job's log as lines, each with the rank that printed it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

const MOST_QUOTED: usize = 200;
/// The start of a line says what it is about.
const MOST_LINE_CHARS: usize = 1000;
const LAST_LINES: usize = 8;

#[derive(Clone, Default)]
pub struct Log {
    pub path: String,
    /// The log's text, or only its start and end if it is long.
    pub text: String,
    pub fault: Option<String>,
}

/// Each line of `text` is one of a log's, without its colours or its rank's label.
pub(super) struct Lines {
    pub text: String,
    starts: Vec<usize>,
    pub ranks: Vec<Option<u32>>,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

/// Takes out the codes that colour text or clear a line.
pub fn without_colours(text: &str) -> Cow<'_, str> {
    static CODE: LazyLock<Regex> = LazyLock::new(|| regex(r"\x1b\[[0-9;]*[mK]"));
    if text.contains('\x1b') {
        CODE.replace_all(text, "")
    } else {
        text.into()
    }
}

/// The labels of PyTorch, Open MPI's `--tag-output`, and `srun --label`.
fn split_label(line: &str, is_labelled: bool) -> Option<(u32, &str)> {
    let (number, rest) = match line.strip_prefix('[') {
        Some(tagged) => {
            let (tag, rest) = tagged.split_once(']')?;
            let rest = rest.trim_start_matches("<stderr>").trim_start_matches("<stdout>");
            let number = tag.strip_prefix("rank").or(tag.strip_prefix("default"));
            (number.or(tag.strip_prefix("1,"))?, rest.strip_prefix(':')?)
        }
        None if is_labelled => line.trim_start().split_once(':')?,
        None => return None,
    };
    Some((number.parse().ok()?, rest.strip_prefix(' ').unwrap_or(rest)))
}

impl Lines {
    /// `is_labelled` says that a number at the start of a line is a rank.
    pub(super) fn of(log: &Log, is_labelled: bool) -> Self {
        let mut lines = Self {
            text: String::with_capacity(log.text.len()),
            starts: Vec::new(),
            ranks: Vec::new(),
        };
        let text = without_colours(&log.text);
        // In some locales, programs quote names with these.
        let text = text.replace(['\u{2018}', '\u{2019}'], "'");
        for mut line in text.lines() {
            // A terminal would show only a progress bar's last state.
            line = line
                .rsplit('\r')
                .find(|part| part.len() > 1 && !part.starts_with([':', '\'']))
                .unwrap_or(line);
            let mut rank = None;
            while let Some((number, rest)) = split_label(line, is_labelled && rank.is_none()) {
                rank = Some(number);
                line = rest;
            }
            lines.starts.push(lines.text.len());
            lines.ranks.push(rank);
            lines.text += cut(line, MOST_LINE_CHARS).trim_end();
            lines.text.push('\n');
        }
        lines
    }

    pub(super) fn count(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn line(&self, number: usize) -> &str {
        let end = self.starts.get(number + 1).copied().unwrap_or(self.text.len());
        &self.text[self.starts[number]..end - 1]
    }

    pub(super) fn number_at(&self, offset: usize) -> usize {
        self.starts.partition_point(|&start| start <= offset).saturating_sub(1)
    }
}

fn cut(line: &str, most: usize) -> &str {
    line.char_indices().nth(most).map_or(line, |(end, _)| &line[..end])
}

pub(super) fn quoted(line: &str) -> String {
    cut(without_colours(line).trim(), MOST_QUOTED).replace('\t', " ")
}

impl Log {
    /// The first line that has one of these in it.
    pub(super) fn quote(&self, signs: &[&str]) -> Option<String> {
        let line = self
            .text
            .lines()
            .find(|line| signs.iter().any(|sign| line.contains(sign)))?;
        Some(format!("Its log says: {}", quoted(line)))
    }

    pub(super) fn ending(&self) -> Vec<String> {
        let last = self.text.lines().rev().filter(|line| !line.trim().is_empty());
        let mut lines = Vec::from_iter(last.take(LAST_LINES).map(|line| format!("| {}", quoted(line))));
        match lines.is_empty() {
            true if self.path.is_empty() || self.fault.is_some() => {}
            true => lines.push(format!("Its log, {}, is empty.", self.path)),
            false => lines.push(format!("Its log, {}, ends:", self.path)),
        }
        lines.reverse();
        lines
    }
}
