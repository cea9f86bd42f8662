//! Finds the known messages in a log, and which of them ended the job.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::log::{Lines, quoted};
use super::rules::{Role, Rule, Rules, Side};

/// So many lines of ordinary output show that a job went on after a message.
const LINES_OF_PROGRESS: usize = 40;
/// Messages that are this close belong together.
const NEAR_LINES: usize = 3;
/// How far back a line that no rule knows is looked for.
const TELLING_LINES: usize = 100;
const MOST_MATCHES_OF_A_PATTERN: usize = 5000;

/// A known message.
pub(super) struct Message<'a> {
    pub rule: &'a Rule,
    /// Its last line.
    pub line: usize,
    pub first_line: usize,
    pub rank: Option<u32>,
    pub captured: BTreeMap<String, String>,
}

/// A line of a source file.
pub(super) struct Place {
    pub file: String,
    pub line: usize,
}

impl Place {
    /// A job runs a copy of its script, under one of these names.
    pub(super) fn is_in_script(&self) -> bool {
        self.file.ends_with(".batch.script") || self.file.ends_with("/slurm_script")
    }
}

pub(super) struct Messages<'a> {
    rules: &'a Rules,
    pub lines: Lines,
    /// By their last lines.
    found: BTreeMap<usize, Message<'a>>,
}

impl<'a> Messages<'a> {
    pub(super) fn find(rules: &'a Rules, lines: Lines) -> Self {
        let mut found = BTreeMap::new();
        for rule in &rules.rules {
            for pattern in &rule.when {
                for captures in pattern.matches(&lines.text).take(MOST_MATCHES_OF_A_PATTERN) {
                    let whole = captures.get_match();
                    let line = lines.number_at(whole.end().saturating_sub(1).max(whole.start()));
                    let first_line = lines.number_at(whole.start());
                    // An earlier rule, which is more particular, has the line on which this message begins.
                    let is_taken = |known: &Message| known.rule.role == Role::Cause;
                    if !whole.as_str().starts_with([' ', '\t']) && found.get(&first_line).is_some_and(is_taken) {
                        continue;
                    }
                    found.entry(line).or_insert_with(|| {
                        let captured = pattern.named(&captures);
                        let named_rank = captured.get("rank").and_then(|rank| rank.parse().ok());
                        Message {
                            rule,
                            line,
                            first_line,
                            rank: named_rank.or(lines.ranks.get(line).copied().flatten()),
                            captured,
                        }
                    });
                }
            }
        }
        found.retain(|&line, _| line < lines.count());
        Self { rules, lines, found }
    }

    fn with_role(&self, roles: &[Role]) -> Vec<&Message<'a>> {
        let all = self.found.values();
        all.filter(|message| roles.contains(&message.rule.role)).collect()
    }

    pub(super) fn causes(&self) -> Vec<&Message<'a>> {
        self.with_role(&[Role::Cause, Role::Setup])
    }

    /// The first rank that a launcher says has failed.
    pub(super) fn first_failed_rank(&self) -> Option<u32> {
        let mut of_launchers = self
            .found
            .values()
            .filter(|message| message.captured.contains_key("rank"));
        of_launchers.next()?.rank
    }

    /// Whether a line is a program's own output, and no part of a known message, a stack trace or a frame.
    fn is_ordinary(&self, line: usize) -> bool {
        let next_message = self.found.range(line..).next();
        let is_known = next_message.is_some_and(|(_, message)| message.first_line <= line);
        let text = self.lines.line(line);
        !is_known
            && text.starts_with(|c: char| !c.is_whitespace() && !"#-=*".contains(c))
            && !text.starts_with("frame #")
    }

    fn is_within(&self, most: usize, from: usize, to: usize) -> bool {
        (from + 1..to)
            .filter(|&line| self.is_ordinary(line))
            .nth(most)
            .is_none()
    }

    pub(super) fn job_went_on_after(&self, message: &Message) -> bool {
        !self.is_within(LINES_OF_PROGRESS, message.line, self.lines.count())
    }

    pub(super) fn are_near(&self, from: usize, to: usize) -> bool {
        self.is_within(NEAR_LINES, from, to)
    }

    /// The last cause; but among ranks that fail together, the first.
    pub(super) fn fatal_cause(&self, is_parallel: bool) -> Option<&Message<'a>> {
        let causes = self.causes();
        let last = *causes.last()?;
        let is_of_script = |message: &Message| self.place_of(message).is_some_and(|place| place.is_in_script());
        let belongs_with = |earlier: &Message, later: &Message| {
            let is_of_ranks = is_parallel || later.rank.is_some();
            let is_repeated = last.rule.earliest && std::ptr::eq(earlier.rule, last.rule);
            (is_repeated || (is_of_ranks && !is_of_script(earlier) && !is_of_script(later)))
                && self.is_within(LINES_OF_PROGRESS, earlier.line, later.line)
        };
        let together = causes
            .windows(2)
            .rev()
            .take_while(|pair| belongs_with(pair[0], pair[1]));
        let burst = &causes[causes.len() - 1 - together.count()..];
        let first = burst[0];
        match self.lines.ranks[first.line] {
            // A rank's own last word is the end of its chain of exceptions.
            Some(rank) => burst
                .iter()
                .copied()
                .rfind(|other| self.lines.ranks[other.line] == Some(rank)),
            None => Some(first),
        }
    }

    /// The most informative, which is the one that comes first in the table.
    pub(super) fn symptom(&self) -> Option<&Message<'a>> {
        let mut symptoms = self.with_role(&[Role::Symptom]);
        symptoms.retain(|message| !self.job_went_on_after(message));
        symptoms
            .into_iter()
            .min_by_key(|message| std::ptr::from_ref(message.rule))
    }

    /// The line from `from` on that sounds most like an error, though no rule knows it.
    pub(super) fn telling_line(&self, from: usize) -> Option<(usize, String)> {
        static SIGNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"(?i-u)\b(error|fatal|panic|panicked|exception|critical)\b|\w(Error|Exception):",
                r"(?i-u)\b(fail|failed|abort|aborted|aborting|cannot|can't|could not|couldn't|unable to|invalid|not found|denied|refused|no such|missing|illegal|must|does not exist|unknown|usage|nan|too (many|few|large|small))\b",
                r"(?i-u)\b(no|0|without) (error|fail)|\berror\w* *[=:]? *[-+]?[0-9]*(\.[0-9]|e-)|\berror_\w+ *:|\b(info|debug)\b",
            ]
            .map(|pattern| Regex::new(pattern).expect("the pattern is a constant"))
        });
        let [strong, weak, benign] = &*SIGNS;
        let count = self.lines.count();
        let recent = from.max(count.saturating_sub(TELLING_LINES))..count;
        let is_unknown = |&line: &usize| {
            let next_message = self.found.range(line..).next();
            next_message.is_none_or(|(_, message)| message.first_line > line) && !benign.is_match(self.lines.line(line))
        };
        // What follows a known message and is indented or framed is the rest of that message.
        let recent = Vec::from_iter(
            recent
                .filter(is_unknown)
                .filter(|&line| from == 0 || self.is_ordinary(line)),
        );
        let with = |sign: &Regex| {
            let telling = Vec::from_iter(
                recent
                    .iter()
                    .copied()
                    .filter(|&line| sign.is_match(self.lines.line(line))),
            );
            // Of several together, the later ones tend only to say that something failed.
            let together = telling
                .windows(2)
                .rev()
                .take_while(|pair| pair[1] - pair[0] <= NEAR_LINES);
            telling.iter().rev().nth(together.count()).copied()
        };
        let line = with(strong).or_else(|| with(weak).filter(|_| from == 0))?;
        let text = self.lines.line(line);
        let is_heading = text.ends_with(':') || text.split_whitespace().count() <= 2;
        let mut following = (line + 1..count).take(NEAR_LINES).map(|next| self.lines.line(next));
        match following.find(|next| next.contains(char::is_alphabetic)) {
            Some(next) if is_heading => Some((line, quoted(&format!("{} {}", text.trim(), next.trim())))),
            _ => Some((line, quoted(text))),
        }
    }

    pub(super) fn place_of(&self, message: &Message) -> Option<Place> {
        let rank = self.lines.ranks[message.line];
        let is_same_rank = |&line: &usize| self.lines.ranks[line] == rank;
        let is_of_trace = |&line: &usize| {
            let text = self.lines.line(line);
            text.starts_with(' ') || text.starts_with("At line")
        };
        let before = (0..message.line).rev().filter(is_same_rank).take_while(is_of_trace);
        let after = (message.line..self.lines.count()).take(TELLING_LINES);
        let after = after.take_while(|&line| self.are_near(message.line, line));
        self.place_in(Side::Same, [message.line])
            .or_else(|| self.place_in(Side::Before, before))
            .or_else(|| self.place_in(Side::After, after))
    }

    fn place_in(&self, side: Side, lines: impl IntoIterator<Item = usize>) -> Option<Place> {
        let of_line = |text: &str| {
            let mut rules = self.rules.places.iter().filter(|rule| rule.side == side);
            rules.find_map(|rule| {
                let is_passed_over = rule.unless.iter().any(|unless| unless.matches(text).next().is_some());
                let captures = rule.when.iter().find_map(|pattern| pattern.matches(text).next())?;
                let place = Place {
                    file: captures.name("file")?.as_str().to_owned(),
                    line: captures.name("line")?.as_str().parse().ok()?,
                };
                // A shell that was given its commands as an argument names itself.
                let is_shell = ["bash", "sh", "environment"].contains(&crate::words::base_name(&place.file));
                (!is_passed_over && !is_shell).then_some(place)
            })
        };
        lines.into_iter().find_map(|line| of_line(self.lines.line(line)))
    }
}
