//! The language of `strigger`.

use std::collections::BTreeSet;

use muster_model::{JobId, Trigger, TriggerEvent, TriggerFilter, hostlist};

use crate::printable;
use crate::values::{Parsed, name_of};

const EVENTS: [(&str, TriggerEvent); 7] = [
    ("fini", TriggerEvent::JobEnded),
    ("time", TriggerEvent::TimeLimit),
    ("down", TriggerEvent::NodeDown),
    ("drained", TriggerEvent::NodeDrained),
    ("up", TriggerEvent::NodeUp),
    ("idle", TriggerEvent::NodeIdle),
    ("reconfig", TriggerEvent::Reconfigured),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggerVerb {
    Set,
    Get,
    Clear,
}

#[derive(Clone, Debug, Default)]
pub struct TriggerOptions {
    pub verb: Option<TriggerVerb>,
    pub events: Vec<TriggerEvent>,
    pub filter: TriggerFilter,
    pub nodes: Vec<String>,
    pub offset: i32,
    pub program: Option<String>,
    pub is_permanent: bool,
}

impl TriggerOptions {
    /// One for each event.
    pub fn triggers(&self) -> Parsed<Vec<Trigger>> {
        let words = self.program.as_deref().and_then(shlex::split).unwrap_or_default();
        let Some((program, arguments)) = words.split_first().filter(|(program, _)| program.starts_with('/')) else {
            return Err("give --program the full path of a program on the server's host".into());
        };
        if self.events.is_empty() {
            return Err("name an event, such as --fini, --time, --down or --drained".into());
        }
        let trigger = |&event: &TriggerEvent| {
            let job: Option<JobId> = self.filter.job;
            if job.is_some() != matches!(event, TriggerEvent::JobEnded | TriggerEvent::TimeLimit) {
                return Err("--fini and --time need a --jobid, and the other events take none".into());
            }
            Ok(Trigger {
                id: 0,
                event,
                job,
                nodes: self.nodes.clone(),
                offset: self.offset,
                program: program.into(),
                arguments: arguments.into(),
                is_permanent: self.is_permanent,
                user: String::new(),
                settled: BTreeSet::new(),
                due: None,
            })
        };
        self.events.iter().map(trigger).collect()
    }

    pub fn picks(&self, trigger: &Trigger) -> bool {
        (self.events.is_empty() || self.events.contains(&trigger.event))
            && (self.nodes.is_empty() || self.nodes.iter().any(|node| trigger.nodes.contains(node)))
    }
}

fn line([id, kind, subject, event, offset, user, flags, program]: [&str; 8]) -> String {
    printable(&format!(
        "{id:>7} {kind:<9} {subject:>7} {event:<35} {offset:>6} {user:<8} {flags:<5} {program}"
    )) + "\n"
}

pub fn header() -> String {
    line([
        "TRIG_ID", "RES_TYPE", "RES_ID", "TYPE", "OFFSET", "USER", "FLAGS", "PROGRAM",
    ])
}

pub fn show(trigger: &Trigger) -> String {
    let (kind, subject) = match trigger.job {
        Some(id) => ("job", id.to_string()),
        None if trigger.nodes.is_empty() => ("node", "*".into()),
        None => ("node", hostlist::compress(trigger.nodes.iter().map(String::as_str))),
    };
    let program = [vec![trigger.program.display().to_string()], trigger.arguments.clone()]
        .concat()
        .join(" ");
    let flags = if trigger.is_permanent { "PERM" } else { "" };
    let (id, offset) = (trigger.id.to_string(), trigger.offset.to_string());
    line([
        &id,
        kind,
        &subject,
        name_of(&trigger.event, &EVENTS),
        &offset,
        &trigger.user,
        flags,
        &program,
    ])
}
