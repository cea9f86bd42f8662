//! `sacctmgr show event`: when, why and by whom nodes were out of service.

use std::collections::HashMap;

use muster_model::{ClusterView, NodeView, Outage, OutageKind, Timestamp};

use crate::fields::nodes::configured_resources;
use crate::fields::{Field, Value};
use crate::values::dates::{self, Looking};
use crate::values::{Parsed, count, hosts, keyword, list, name_of, one_of};

const USUAL_FIELDS: &str = "Cluster,NodeName,Start,End,State,Reason,User";

/// The first name of each is the one that is shown.
const STATES: [(&str, OutageKind); 8] = [
    ("DRAIN", OutageKind::Drained),
    ("DOWN", OutageKind::Down),
    ("BOOT^", OutageKind::Rebooting),
    ("IDLE~", OutageKind::PoweredDown),
    ("DRAINED", OutageKind::Drained),
    ("REBOOT", OutageKind::Rebooting),
    ("REBOOT_ISSUED", OutageKind::Rebooting),
    ("POWERED_DOWN", OutageKind::PoweredDown),
];

#[derive(Default)]
pub struct EventQuery {
    pub from: Timestamp,
    pub to: Timestamp,
    pub clusters: Vec<String>,
    pub fields: String,
    nodes: Vec<String>,
    kinds: Vec<OutageKind>,
    reasons: Vec<String>,
    users: Vec<String>,
    least_cpus: Option<u32>,
    most_cpus: Option<u32>,
    is_only_open: bool,
}

pub struct Row<'a> {
    cluster: &'a str,
    outage: &'a Outage,
    /// None for a node that has since been removed.
    node: Option<&'a NodeView>,
}

impl EventQuery {
    /// None if the words ask for something else.
    pub fn parse(words: &[String]) -> Parsed<Option<Self>> {
        let [verb, entity, conditions @ ..] = words else {
            return Ok(None);
        };
        if keyword(verb, &[("show list", ())]).is_err() || keyword(entity, &[("events", ())]).is_err() {
            return Ok(None);
        }
        let mut query = Self {
            to: Timestamp::NEVER,
            fields: USUAL_FIELDS.into(),
            ..Self::default()
        };
        let mut start = None;
        for word in conditions {
            let taken = match word.split_once('=') {
                Some((key, value)) => query.take(key, value.trim_matches(['\'', '"']), &mut start),
                None if word.eq_ignore_ascii_case("All_Time") => {
                    start = Some(Timestamp(0));
                    Ok(())
                }
                None if ["where", "All_Clusters"]
                    .iter()
                    .any(|known| word.eq_ignore_ascii_case(known)) =>
                {
                    Ok(())
                }
                None => query.take("Nodes", word, &mut start),
            };
            taken.map_err(|why| format!("{word}: {why}"))?;
        }
        // With states and no start, the question is which nodes are in those states now.
        query.is_only_open |= start.is_none() && !query.kinds.is_empty();
        query.from = start.unwrap_or(dates::start_of_today().plus_seconds(-86_400));
        Ok(Some(query))
    }

    fn take(&mut self, key: &str, value: &str, start: &mut Option<Timestamp>) -> Parsed<()> {
        let keys = [
            "Nodes",
            "Start",
            "End",
            "States",
            "Reason",
            "Users",
            "Clusters",
            "CondFlags",
            "Event",
            "Format",
            "MinCPUs",
            "MaxCPUs",
        ];
        match keyword(key, &keys.map(|key| (key, key)))? {
            "Nodes" => self.nodes.extend(hosts(value)?),
            "Start" => *start = Some(dates::parse(value, Looking::Back)?),
            "End" => self.to = dates::parse(value, Looking::Back)?,
            "States" => {
                for name in list(value) {
                    self.kinds.push(one_of(&name, &STATES)?);
                }
            }
            "Reason" => self.reasons.extend(list(value)),
            "Users" => self.users.extend(list(value)),
            "Clusters" => self.clusters.extend(list(value)),
            "CondFlags" => self.is_only_open = one_of(value, &[("Open", true)])?,
            "Event" => one_of(value, &[("Node", ())])?,
            "MinCPUs" => self.least_cpus = Some(count(value)?),
            "MaxCPUs" => self.most_cpus = Some(count(value)?),
            _ => self.fields = value.into(),
        }
        Ok(())
    }

    /// In the order of the nodes, and then of time.
    pub fn rows<'a>(&self, outages: &'a [Outage], view: &'a ClusterView) -> Vec<Row<'a>> {
        let nodes = HashMap::<_, _>::from_iter(view.nodes.iter().map(|node| (&node.record.name, node)));
        let row = |outage: &'a Outage| Row {
            cluster: &view.name,
            outage,
            node: nodes.get(&outage.node).copied(),
        };
        let mut rows = Vec::from_iter(outages.iter().map(row).filter(|row| self.picks(row)));
        rows.sort_by_key(|row| muster_model::hostlist::natural_order(&row.outage.node));
        rows
    }

    fn picks(&self, Row { outage, node, .. }: &Row) -> bool {
        let cpus = node.map_or(0, |node| node.hardware.cpus());
        (self.nodes.is_empty() || self.nodes.contains(&outage.node))
            && (self.kinds.is_empty() || self.kinds.contains(&outage.kind))
            && (self.reasons.is_empty() || self.reasons.iter().any(|reason| outage.reason.contains(reason)))
            && (self.users.is_empty() || outage.by.as_ref().is_some_and(|by| self.users.contains(by)))
            && (self.least_cpus.unwrap_or(0)..=self.most_cpus.unwrap_or(u32::MAX)).contains(&cpus)
            && !(self.is_only_open && outage.end.is_some())
    }
}

impl Row<'_> {
    fn user(&self) -> String {
        let Some(name) = &self.outage.by else {
            return String::new();
        };
        match nix::unistd::User::from_name(name) {
            Ok(Some(user)) => format!("{name}({})", user.uid),
            _ => name.clone(),
        }
    }

    fn seconds(&self) -> i64 {
        self.outage.end.unwrap_or_else(dates::now).seconds() - self.outage.start.seconds()
    }
}

pub type Getter = fn(&Row) -> Value;

pub const TABLE: &[Field<Getter>] = &[
    Field::accounted("Cluster", 10, |row| row.cluster.into()),
    Field::accounted("NodeName,Node", -15, |row| row.outage.node.as_str().into()),
    Field::accounted("TimeStart,Start", 19, |row| Value::Time(Some(row.outage.start))),
    Field::accounted("TimeEnd,End", 19, |row| Value::Time(row.outage.end)),
    Field::accounted("Duration", 13, |row| Value::Seconds(row.seconds())),
    Field::accounted("State", 6, |row| name_of(&row.outage.kind, &STATES).into()),
    Field::accounted("Reason", 30, |row| row.outage.reason.as_str().into()),
    Field::accounted("User", 10, |row| row.user().into()),
    Field::accounted("TRES", 20, |row| {
        row.node.map(configured_resources).unwrap_or_default().into()
    }),
    Field::accounted("Event", 7, |_| "Node".into()),
    Field::accounted("EventRaw", 8, |_| 2.into()),
    Field::accounted("Cluster Nodes,ClusterNodes", 20, |_| Value::BLANK),
];
