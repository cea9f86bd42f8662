//! Nodes, accounts, limits and reservations. Changes go through `sacctmgr` and `scontrol`, and so follow their rules.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use muster_model::{NodeChange, Timestamp};
use muster_proto::request;
use muster_slurm::values::dates;
use muster_tools::advice::period::{self, Selection};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Own;
use crate::live::NodeRow;
use crate::row::seconds;

const HISTORY_DAYS: i64 = 90;
const MOST_OUTAGES: usize = 200;
/// What can be set for an account, or for a user in one.
const LIMITS: [&str; 8] = [
    "Fairshare",
    "QOS",
    "GrpTRES",
    "GrpTRESMins",
    "MaxTRES",
    "MaxJobs",
    "MaxSubmitJobs",
    "MaxWall",
];
const OF_RESERVATIONS: [&str; 5] = ["Nodes", "NodeCnt", "Users", "Accounts", "Flags"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reason {
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verb {
    Add,
    Modify,
    Delete,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Thing {
    Account,
    User,
    Reservation,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Order {
    name: String,
    /// A user's account, or a new account's parent.
    account: Option<String>,
    /// For a user's terms in one partition.
    partition: Option<String>,
    /// A reservation's, in seconds since 1970.
    start: Option<u32>,
    end: Option<u32>,
    settings: BTreeMap<String, String>,
}

impl Order {
    fn settings(&self, known: &[&str]) -> Result<Vec<String>> {
        let setting = |(key, value): (&String, &String)| {
            ensure!(known.contains(&key.as_str()), "the settings are {}", known.join(", "));
            Ok(format!("{key}={}", value.trim()))
        };
        self.settings.iter().map(setting).collect()
    }

    fn for_sacctmgr(&self, verb: Verb, thing: Thing) -> Result<Vec<String>> {
        let verb_word = ["add", "modify", "delete"][verb as usize];
        let kind = if thing == Thing::User { "user" } else { "account" };
        let mut words = Vec::from(["--immediate", verb_word, kind].map(String::from));
        words.push(format!("Name={}", self.name));
        if thing == Thing::User {
            words.push(format!(
                "Account={}",
                self.account.as_ref().context("name the user's account")?
            ));
            words.extend(self.partition.iter().map(|name| format!("Partition={name}")));
        } else if verb == Verb::Add {
            words.extend(self.account.iter().map(|parent| format!("Parent={parent}")));
        }
        words.extend((verb == Verb::Modify).then(|| "set".into()));
        words.extend(self.settings(&LIMITS)?);
        Ok(words)
    }

    fn for_scontrol(&self, verb: Verb) -> Result<Vec<String>> {
        let verb_word = ["create", "update", "delete"][verb as usize];
        let mut words = vec![verb_word.into(), format!("ReservationName={}", self.name)];
        for (key, time) in [("StartTime", self.start), ("EndTime", self.end)] {
            let time = time.map(|seconds| dates::iso(Timestamp::from_seconds(seconds.into())));
            words.extend(time.map(|time| format!("{key}={time}")));
        }
        words.extend(self.settings(&OF_RESERVATIONS)?);
        Ok(words)
    }
}

impl Own {
    fn run(&self, command: &str, words: &[String]) -> Result<String> {
        let output = self.scheduler().command(command)?.args(words).output()?;
        let [printed, said] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(output.status.success(), "{}", format!("{said}{printed}").trim());
        Ok(printed.into_owned())
    }

    pub(super) fn administer(&self, verb: Verb, thing: Thing, order: &Order) -> Result<Value> {
        // An empty name would match every one, and a list several.
        let mut names = [&order.name].into_iter().chain(&order.account).chain(&order.partition);
        ensure!(
            names.all(|name| !name.trim().is_empty() && !name.contains(',')),
            "give one name"
        );
        let said = match thing {
            Thing::Reservation => self.run("scontrol", &order.for_scontrol(verb)?)?,
            _ => self.run("sacctmgr", &order.for_sacctmgr(verb, thing)?)?,
        };
        Ok(json!({ "said": said.trim() }))
    }

    pub(super) fn associations(&self) -> Result<Value> {
        let columns = Vec::from_iter(["Account", "ParentName", "User", "Partition"].into_iter().chain(LIMITS));
        let format = format!("format={}", columns.join(","));
        let listing = self.run("sacctmgr", &["-nP", "show", "associations", &format].map(String::from))?;
        let row = |line: &str| Value::from_iter(columns.iter().copied().zip(line.split('|')));
        Ok(json!({ "associations": Value::from_iter(listing.lines().map(row)) }))
    }

    pub(super) fn reservations(&self) -> Result<Value> {
        let all = self.cluster.view()?.reservations.into_iter().map(|reservation| {
            json!({
                "name": reservation.name,
                "start": reservation.start.seconds(),
                "end": seconds(Some(reservation.end)),
                "nodes": muster_model::hostlist::compress(reservation.nodes.iter().map(String::as_str)),
                "users": reservation.users,
                "accounts": reservation.accounts,
                "is_maintenance": reservation.is_maintenance,
            })
        });
        Ok(json!({ "reservations": Value::from_iter(all) }))
    }

    pub(super) fn node(&self, name: &str) -> Result<Value> {
        let view = self.cluster.view()?;
        let node = view.nodes.iter().find(|node| node.record.name == name);
        let node = node.with_context(|| format!("there is no node {name}"))?;
        let now = dates::now();
        let mut outages = self
            .cluster
            .list(request::Outages(now.plus_seconds(-HISTORY_DAYS * 86_400), now))?;
        outages.retain(|outage| outage.node == name);
        let newest = outages.iter().rev().take(MOST_OUTAGES).map(|outage| {
            json!({
                "kind": outage.kind,
                "reason": outage.reason,
                "by": outage.by,
                "start": outage.start.seconds(),
                "end": seconds(outage.end),
            })
        });
        Ok(json!({
            "node": NodeRow::of(node),
            "load": node.load.map(|load| f64::from(load.hundredths) / 100.0),
            "free_memory_mb": node.load.map(|load| load.free_memory_mb),
            "cpu_model": node.record.registration.as_ref().and_then(|known| known.topology.cpu_model.as_ref()),
            "reservation": node.reservation.as_ref().map(|(name, _)| name),
            "awaits_recovery": node.record.awaits_recovery,
            "history_days": HISTORY_DAYS,
            "outage_count": outages.len(),
            "outages": Value::from_iter(newest),
        }))
    }

    fn change_node(&self, node: String, change: NodeChange) -> Result<Value> {
        self.cluster.call(request::ChangeNodes(vec![node], change))?;
        Ok(json!({}))
    }

    pub(super) fn resume(&self, node: String) -> Result<Value> {
        self.change_node(node, NodeChange::Resume)
    }

    pub(super) fn drain(&self, node: String, Reason { reason }: Reason) -> Result<Value> {
        ensure!(
            !reason.trim().is_empty(),
            "give a reason, for whoever sees the node next"
        );
        self.change_node(node, NodeChange::Drain(reason))
    }

    /// How the job's owner has used the cluster lately.
    pub(super) fn facts_for_approval(&self, id: &str) -> Result<Value> {
        let (_, job) = self.find(id)?;
        let selection = Selection {
            user: Some(job.owner.uid.to_string()),
            ..Selection::default()
        };
        let period = period::gather(&self.scheduler(), &selection)?;
        let accounts = Vec::from_iter(job.request.account.clone());
        let budgets = match accounts.is_empty() {
            true => Vec::new(),
            false => muster_tools::budget::rows(&self.cluster, &accounts, false)?,
        };
        Ok(json!({
            "comment": job.request.comment,
            "days": (period.to - period.from) / 86_400,
            "recent": period.total,
            "budgets": budgets,
        }))
    }
}
