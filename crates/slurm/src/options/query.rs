//! The parsed options of the commands that list jobs and nodes, or act on them.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use muster_model::{Filter, JobState, SignalTarget, TimeLimit, Timestamp};

use super::{Options, Origin, ParseContext, Row, Stopped, apply, from_environment, query_table, read};
use crate::Command;
use crate::fields::jobs::ArrayRows;
use crate::fields::{Format, Units};
use crate::json::{self, Language, Markup};
use crate::reports::Unit;
use crate::triggers::TriggerOptions;
use crate::values::Parsed;
use crate::values::ids::Named;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrontabVerb {
    Edit,
    List,
    Remove,
}

#[derive(Clone, Debug, Default)]
pub struct QueryOptions {
    pub context: Arc<ParseContext>,
    /// The filter, without its jobs and states, which are below.
    pub filter: Filter,
    pub jobs: Vec<Named>,
    /// An empty list is one of states that no job is ever in.
    pub states: Option<Vec<JobState>>,
    pub user_names: Vec<String>,
    pub only_users: bool,
    pub all_users: bool,
    pub clusters: Vec<String>,

    pub format: Option<Format>,
    pub sort: Option<String>,
    pub long: bool,
    pub no_header: bool,
    pub markup: Option<Markup>,
    pub lists_versions: bool,
    pub units: Units,
    pub iterate_seconds: Option<u32>,
    pub quiet: bool,
    pub verbose: bool,

    pub each_task: bool,
    pub each_partition: bool,
    pub steps: bool,
    pub start_times: bool,

    pub node_states: Vec<String>,
    pub responding: Option<bool>,
    pub each_node: bool,
    pub exact: bool,
    pub summary: bool,
    pub reasons: bool,
    pub reservations: bool,

    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub truncate: bool,
    pub allocations: bool,
    pub duplicates: bool,
    pub brief: bool,
    pub script: bool,
    pub list_fields: bool,
    /// Some(true) ends each row with the delimiter too.
    pub parsable: Option<bool>,
    pub delimiter: Option<String>,
    pub node_counts: Option<RangeInclusive<u32>>,
    pub cpu_counts: Option<RangeInclusive<u32>>,
    pub min_time: Option<TimeLimit>,
    pub max_time: Option<TimeLimit>,
    pub features: Vec<String>,
    pub with_reasons: Vec<String>,

    pub normalised: bool,
    pub weights: bool,
    pub time_unit: Unit,
    pub resources: Vec<String>,

    pub signal: Option<i32>,
    pub signal_target: Option<SignalTarget>,
    pub interactive: bool,

    pub one_line: bool,
    pub details: bool,

    pub label: bool,
    pub layout: bool,
    /// The only rank of input, of output and of error.
    pub only_rank: [Option<u32>; 3],

    pub all_partitions: bool,
    pub reset: bool,
    pub by_time: bool,
    pub trigger: TriggerOptions,
    pub crontab: Option<CrontabVerb>,

    pub force: bool,
    pub preserve: bool,
    pub read_only: bool,

    pub run_as: [Option<u32>; 2],
    /// The files of the certificate and of its key.
    pub tls: [Option<PathBuf>; 2],
    pub max_connections: Option<u32>,
    pub prints_openapi: bool,
}

impl Options for QueryOptions {
    const TABLE: &'static [Row<Self>] = query_table::TABLE;
    const USAGE_STATUS: u8 = 1;
}

impl QueryOptions {
    /// The options and the other words. A typed option replaces its variable, even where repeats would add up.
    pub fn gather(
        command: Command,
        context: &Arc<ParseContext>,
        words: &[OsString],
    ) -> Result<(Self, Vec<OsString>), Stopped> {
        let (typed, others) = read(command, words, &Origin::CommandLine)?;
        let mut variables = from_environment::<Self>(command, context);
        let overrides = |typed: &str, variable: &str| {
            typed == variable
                || (typed, variable) == ("me", "user")
                || (variable.eq_ignore_ascii_case("format") && ["long", "brief"].contains(&typed))
        };
        variables.retain(|variable| !typed.iter().any(|typed| overrides(typed.name(), variable.name())));
        let mut options = Self {
            context: context.clone(),
            ..Self::default()
        };
        apply(command, &mut options, &variables)?;
        apply(command, &mut options, &typed)?;
        if options.lists_versions {
            return Err(Stopped::Answer(String::from_iter(
                json::VERSIONS.map(|version| format!("{version}\n")),
            )));
        }
        Ok((options, others))
    }

    pub(super) fn set_markup(&mut self, language: Language, version: &str) -> Parsed<()> {
        self.lists_versions = version == "list";
        self.markup = Some(Markup::parse(language, if self.lists_versions { "" } else { version })?);
        Ok(())
    }

    pub fn array_rows(&self) -> ArrayRows {
        if self.each_task {
            ArrayRows::OnePerTask
        } else {
            ArrayRows::Folded
        }
    }

    pub fn field_names(&self) -> Option<&str> {
        if let Some(Format::Names(fields)) = &self.format {
            Some(fields)
        } else {
            None
        }
    }

    /// None if nothing could match.
    pub fn filter(&self) -> Option<Filter> {
        let jobs = self.jobs.iter().map(|named| named.job.clone()).collect();
        let states = self.states.clone().unwrap_or_default();
        let is_empty = self.states.is_some() && states.is_empty();
        (!is_empty).then(|| Filter {
            jobs,
            states,
            ..self.filter.clone()
        })
    }
}
