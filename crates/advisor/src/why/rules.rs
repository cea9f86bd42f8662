//! The table of known error messages. The rules themselves are in `rules/`, and a site can add its own.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use regex::{Captures, Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};
use serde::Deserialize;

use crate::culprit::Look;

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../rules/", $name, ".toml")))),*] };
}

/// Where two rules match one line, the earlier wins.
const BUILT_IN: [(&str, &str); 10] = built_in!(
    "general",
    "scheduler",
    "gpu",
    "mpi",
    "setting",
    "python",
    "languages",
    "native",
    "shell",
    "last"
);
/// What a rule's words may name, besides what its patterns capture.
const ALWAYS_KNOWN: [&str; 2] = ["node", "place"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    #[serde(rename = "rule")]
    pub(super) rules: Vec<Rule>,
    #[serde(rename = "place")]
    pub(super) places: Vec<PlaceRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rule {
    pub id: String,
    pub role: Role,
    pub when: Vec<Pattern>,
    /// What happened, to follow the job's name.
    pub what: String,
    pub fix: String,
    /// The options of `sbatch` that would mend it.
    pub options: Vec<String>,
    pub look: Option<Look>,
    /// The statuses with which a script ends if this is what ended it. Empty for any.
    pub exit: Vec<u8>,
    /// Of several such messages, the first is the cause of the rest.
    pub earliest: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Role {
    #[default]
    Cause,
    /// A cause after which a script goes on, and then does not find something.
    Setup,
    /// Usually the effect of something else.
    Symptom,
    Harmless,
}

/// How a message tells the file and the line that it is about.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PlaceRule {
    pub side: Side,
    pub when: Vec<Pattern>,
    /// Passes over a library's own lines.
    pub unless: Option<Pattern>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Side {
    Same,
    Before,
    After,
}

/// A regular expression. Few of some hundreds can match any one log, so each is compiled only if the log has its words.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pattern {
    source: String,
    words: Vec<String>,
    compiled: OnceLock<Option<Regex>>,
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let syntax = regex_syntax::parse(&source).map_err(|error| error.to_string())?;
        Ok(Self {
            words: telling_words(&syntax),
            source,
            compiled: OnceLock::new(),
        })
    }
}

/// Any match has one of these in it. Empty if there are none such.
fn telling_words(syntax: &Hir) -> Vec<String> {
    match syntax.kind() {
        HirKind::Literal(bytes) => vec![String::from_utf8_lossy(&bytes.0).into_owned()],
        HirKind::Capture(group) => telling_words(&group.sub),
        HirKind::Concat(parts) => {
            let shortest = |words: &Vec<String>| words.iter().map(String::len).min();
            parts.iter().map(telling_words).max_by_key(shortest).unwrap_or_default()
        }
        HirKind::Alternation(choices) => {
            let each = Vec::from_iter(choices.iter().map(telling_words));
            if each.iter().any(Vec::is_empty) {
                Vec::new()
            } else {
                each.concat()
            }
        }
        _ => Vec::new(),
    }
}

impl Pattern {
    fn regex(&self) -> Option<&Regex> {
        let compile = || RegexBuilder::new(&self.source).multi_line(true).build().ok();
        self.compiled.get_or_init(compile).as_ref()
    }

    pub(super) fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Captures<'a>> {
        let may_match = self.words.is_empty() || self.words.iter().any(|word| text.contains(word));
        let regex = may_match.then(|| self.regex()).flatten();
        regex.into_iter().flat_map(move |regex| regex.captures_iter(text))
    }

    pub(super) fn named(&self, captures: &Captures) -> BTreeMap<String, String> {
        let names = self.regex().into_iter().flat_map(Regex::capture_names).flatten();
        names
            .filter_map(|name| Some((name.to_owned(), captures.name(name)?.as_str().to_owned())))
            .collect()
    }
}

/// The names in braces, such as `{file}`.
fn holes(text: &str) -> impl Iterator<Item = &str> {
    let closed = text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    closed.filter(|name| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase()))
}

/// Fills each hole once, so that braces in a log's own text stay as they are.
pub(super) fn fill(text: &str, value_of: impl Fn(&str) -> String) -> String {
    let mut filled = String::new();
    let mut rest = text;
    for name in holes(text) {
        if let Some((before, after)) = rest.split_once(&format!("{{{name}}}")) {
            filled += before;
            filled += &value_of(name);
            rest = after;
        }
    }
    filled + rest
}

impl Rule {
    fn check(&self) -> Result<(), String> {
        let has_words = [&self.id, &self.what, &self.fix].iter().all(|text| !text.is_empty());
        if self.when.is_empty() || (!has_words && self.role != Role::Harmless) {
            return Err("needs id, when, what and fix".into());
        }
        let texts = [&self.what, &self.fix].into_iter().chain(&self.options);
        let needed = texts.flat_map(|text| holes(text));
        let is_captured = |name: &str| {
            let group = format!("<{name}>");
            self.when.iter().any(|pattern| pattern.source.contains(&group))
        };
        match needed
            .into_iter()
            .find(|name| !ALWAYS_KNOWN.iter().any(|known| known == name) && !is_captured(name))
        {
            Some(name) => Err(format!("uses {{{name}}}, and no pattern of it has a (?<{name}>...)")),
            None => Ok(()),
        }
    }
}

impl Rules {
    pub fn built_in() -> Self {
        let mut all = Self::default();
        for (name, text) in BUILT_IN {
            all.add(text).unwrap_or_else(|why| panic!("rules/{name}.toml: {why}"));
        }
        all
    }

    /// Adds a file's rules after those that there are. If one is wrong, none is added.
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        let more: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        for (rule, number) in more.rules.iter().zip(1..) {
            rule.check().map_err(|why| format!("rule {number} {why}"))?;
        }
        self.append(more);
        Ok(())
    }

    pub fn append(&mut self, mut later: Self) {
        self.rules.append(&mut later.rules);
        self.places.append(&mut later.places);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_pattern_compiles() {
        for pattern in Rules::built_in().rules.iter().flat_map(|rule| &rule.when) {
            assert!(pattern.regex().is_some(), "{}", pattern.source);
        }
    }

    #[test]
    fn a_mistake_in_a_rule_is_named() {
        let complaint = |rest: &str| {
            let text = format!("[[rule]]\nid = 'a'\nfix = 'b'\n{rest}");
            Rules::default().add(&text).unwrap_err()
        };
        assert!(complaint("when = ['(']\nwhat = 'c'").contains("unclosed group"));
        assert!(complaint("when = ['a']\nwhat = 'lost {file}'").contains("rule 1 uses {file}"));
        assert!(complaint("when = ['a']").contains("needs id, when, what and fix"));
        assert!(complaint("wen = ['a']").contains("line 4"));
    }

    #[test]
    fn a_logs_own_braces_are_not_filled() {
        let value_of = |name: &str| if name == "a" { "{b}".into() } else { "x".into() };
        assert_eq!(fill("{a} ${{b}:-1} }", value_of), "{b} ${x:-1} }");
    }
}
