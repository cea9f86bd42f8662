//! Puts into words what a job's log says went wrong, after a look at the culprit.

use muster_model::{Step, StopReason};

use super::log::{Lines, quoted};
use super::messages::{Message, Messages, Place};
use super::rules::{Role, fill};
use super::{Cause, Facts, cause};
use crate::culprit::Scene;
use crate::words::base_name;

/// The troubles that a failed step of a script's set-up leads to.
const CONSEQUENCES: [&str; 6] = [
    "module-not-loaded",
    "missing-file",
    "missing-package",
    "local-files",
    "binary-mismatch",
    "script-syntax",
];

pub(super) struct Diagnosis<'a> {
    facts: &'a Facts<'a>,
    messages: Messages<'a>,
    /// The last step to fail, if it had several tasks.
    parallel_step: Option<&'a Step>,
}

impl<'a> Diagnosis<'a> {
    pub(super) fn of(facts: &'a Facts) -> Self {
        let steps = &facts.attempt.steps;
        let commands = steps.iter().filter_map(|step| step.submit_line.as_deref());
        let is_labelled = commands
            .flat_map(|line| line.split(' '))
            .any(|word| ["-l", "--label", "-ul", "-lu"].contains(&word));
        let failed_step = super::ended::failed_steps(facts).last();
        Self {
            facts,
            messages: Messages::find(facts.rules, Lines::of(&facts.log, is_labelled)),
            parallel_step: failed_step.filter(|step| step.tasks() > 1),
        }
    }

    /// What a rule knows for a cause, whether or not it ended the job.
    pub(super) fn known_cause(&self) -> Option<Cause> {
        let fatal = self.messages.fatal_cause(self.parallel_step.is_some())?;
        Some(self.with_its_origin(fatal))
    }

    /// Why a job that has failed did so, if its log gives any sign.
    pub(super) fn of_failure(&self) -> Option<Cause> {
        let Some(fatal) = self.messages.fatal_cause(self.parallel_step.is_some()) else {
            return self.without_known_cause();
        };
        let known = self.with_its_origin(fatal);
        let last = self.messages.causes().last().map_or(fatal.line, |last| last.line);
        let status = self.facts.job().exit.status();
        let fits_status = fatal.rule.exit.is_empty() || fatal.rule.exit.contains(&status) || self.is_wrapped(fatal);
        let is_earlier = format!("Earlier, it {}.", known.summary);
        Some(match self.messages.telling_line(last + 1) {
            Some((line, text)) if fits_status && self.messages.are_near(last, line) => {
                known.with([format!("Then it says: {text}")])
            }
            Some((line, text)) if !fits_status || self.messages.job_went_on_after(fatal) => {
                self.quoting(line, &text).with([is_earlier])
            }
            Some((_, text)) => Cause {
                summary: format!("{}, and later said \"{text}\"", known.summary),
                ..known
            },
            None if fits_status && !self.messages.job_went_on_after(fatal) => known,
            None => Cause {
                summary: format!("{}, went on, and ended with status {status}", known.summary),
                ..known.with(self.facts.log.ending())
            },
        })
    }

    /// Another program stands between the message and the script, and has a status of its own.
    fn is_wrapped(&self, message: &Message) -> bool {
        !self
            .messages
            .place_of(message)
            .is_some_and(|place| place.is_in_script())
    }

    fn without_known_cause(&self) -> Option<Cause> {
        match (self.messages.telling_line(0), self.messages.symptom()) {
            (Some((line, _)), Some(symptom)) if symptom.line < line => Some(self.describe(symptom)),
            (Some((line, text)), _) => Some(self.quoting(line, &text)),
            (None, symptom) => symptom.map(|symptom| self.describe(symptom)),
        }
    }

    fn quoting(&self, line: usize, text: &str) -> Cause {
        let rank = self.rank(self.messages.lines.ranks[line]);
        let summary = format!("failed with \"{text}\"{}", in_brackets(rank));
        let fix = format!(
            "Put right what that message names, which is the program's own; muster log {} shows what led to it.",
            self.facts.id()
        );
        cause("program-error", summary, fix).with(self.facts.log.ending())
    }

    fn with_its_origin(&self, fatal: &Message) -> Cause {
        let last = self.describe(fatal);
        let mut earlier = self.messages.causes();
        earlier.retain(|message| message.line < fatal.first_line && message.rank.is_none());
        let setup = earlier.iter().find(|message| message.rule.role == Role::Setup);
        if let Some(setup) = setup.filter(|_| CONSEQUENCES.contains(&fatal.rule.id.as_str())) {
            let origin = self.describe(setup);
            if origin.id == last.id && origin.fix == last.fix && std::ptr::eq(setup.rule, fatal.rule) {
                return origin;
            }
            return Cause {
                summary: format!(
                    "{}, and then {}",
                    origin.summary,
                    self.words_of(fatal, &fatal.rule.what)
                ),
                ..origin.with(last.evidence)
            };
        }
        let other = earlier
            .into_iter()
            .find(|message| !std::ptr::eq(message.rule, fatal.rule));
        last.with(other.map(|other| format!("Earlier, its log says: {}", self.quote(other))))
    }

    fn quote(&self, message: &Message) -> String {
        let text = self.messages.lines.line(message.line);
        let place = self.messages.place_of(message).filter(Place::is_in_script);
        quoted(
            place
                .and_then(|place| text.strip_prefix(&format!("{}: ", place.file)))
                .unwrap_or(text),
        )
    }

    fn rank(&self, of_message: Option<u32>) -> Option<String> {
        let recorded = match self.parallel_step.and_then(Step::stopped) {
            Some(StopReason::TaskFailure { rank, .. } | StopReason::BadExit { rank }) => Some(*rank),
            _ => None,
        };
        let by_launcher = self
            .messages
            .first_failed_rank()
            .filter(|_| self.parallel_step.is_some());
        let is_alone = self.parallel_step.is_none() && of_message == Some(0);
        let rank = of_message.or(recorded).or(by_launcher).filter(|_| !is_alone)?;
        let mut parts = self.parallel_step.iter().flat_map(|step| &step.parts);
        let is_on_one_node = self.facts.job().allocations().len() == 1;
        Some(match parts.find(|part| part.ranks.contains(&rank) && !is_on_one_node) {
            Some(part) => format!("first in rank {rank}, on {}", part.node),
            None => format!("first in rank {rank}"),
        })
    }

    /// A path within the job's directory, without that directory.
    fn short<'p>(&self, path: &'p str) -> &'p str {
        let work_dir = format!("{}/", self.facts.job().request.work_dir);
        path.strip_prefix(&work_dir).unwrap_or(path)
    }

    fn show_place(&self, place: &Place) -> String {
        let file = if place.is_in_script() {
            "its script"
        } else {
            self.short(&place.file)
        };
        format!("line {} of {file}", place.line)
    }

    fn words_of(&self, message: &Message, text: &str) -> String {
        fill(text, |name| match (name, message.captured.get(name)) {
            (_, Some(value)) if value.ends_with(".batch.script") => "its script".into(),
            (_, Some(value)) => quoted(self.short(value)).trim_end_matches('.').to_owned(),
            ("node", None) => self.node_of(message).to_owned(),
            ("place", None) => self
                .messages
                .place_of(message)
                .map_or("the code".into(), |place| self.show_place(&place)),
            _ => String::new(),
        })
    }

    fn node_of(&self, message: &Message) -> &str {
        let rank = message.rank.or(self.messages.first_failed_rank());
        let mut parts = self.parallel_step.iter().flat_map(|step| &step.parts);
        let of_rank = parts.find(|part| rank.is_some_and(|rank| part.ranks.contains(&rank)));
        let first = self.facts.job().nodes().next();
        of_rank.map(|part| part.node.as_str()).or(first).unwrap_or_default()
    }

    /// The line of the script that has the culprit in it, if only one does.
    fn line_with(&self, culprit: &str) -> Option<usize> {
        let commands = &self.facts.script.as_ref()?.shell.commands;
        let is_it = |word: &String| word == culprit || (word.contains('.') && base_name(word) == base_name(culprit));
        let mut with_it = commands.iter().filter(|command| command.words.iter().any(is_it));
        with_it
            .next()
            .filter(|_| with_it.next().is_none())
            .map(|command| command.at.line)
    }

    fn describe(&self, message: &Message) -> Cause {
        let rule = message.rule;
        let culprit = message
            .captured
            .get("culprit")
            .map_or("", |culprit| self.short(culprit));
        let place = self.messages.place_of(message);
        let script_line = match &place {
            Some(place) if place.is_in_script() => Some(place.line),
            Some(place) => self.line_with(&place.file),
            None => self.line_with(culprit),
        };
        let mut found = cause(
            &rule.id,
            self.words_of(message, &rule.what),
            self.words_of(message, &rule.fix),
        );
        found.options = Vec::from_iter(rule.options.iter().map(|option| self.words_of(message, option)));
        let scene = Scene {
            line: script_line,
            ..self.facts.scene()
        };
        if let Some(verdict) = rule.look.and_then(|look| scene.look(look, culprit)) {
            found = cause(verdict.id.unwrap_or(&rule.id), verdict.what, verdict.fix);
            found.options = verdict.options;
        }
        let shown_place = match place {
            Some(place) => Some(self.show_place(&place)),
            None => script_line.map(|line| format!("line {line} of its script")),
        };
        found.summary += &in_brackets(self.rank(message.rank).into_iter().chain(shown_place));
        let source = script_line.and_then(|line| self.facts.script_line(line));
        found
            .with(source)
            .with([format!("Its log says: {}", self.quote(message))])
    }
}

fn in_brackets(parts: impl IntoIterator<Item = String>) -> String {
    match Vec::from_iter(parts).join("; ") {
        text if text.is_empty() => text,
        text => format!(" ({text})"),
    }
}
