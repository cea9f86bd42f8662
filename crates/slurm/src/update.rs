//! Reads the `Key=Value` words of `scontrol update`.

use muster_model::{Action, Change, ClusterView, JobRef, NodeChange, PartitionChange, hostlist};

use crate::values::dates::{self, Looking};
use crate::values::{
    Parsed, constraint, count, dependency, hosts, ids, keyword, list, mail_types, memory_per_cpu, memory_per_node,
    node_count, number, one_of, optional, states, time_limit, yes_or_no,
};
use crate::{node_changes, partition_rules};

pub const COMMANDS: &str = "
Commands:
  show job|step|node|partition|reservation|license [NAME]
  show assoc_mgr [users=NAMES] [accounts=NAMES] [qos=NAMES] [flags=users,assoc,qos]
  show config     reconfigure     ping     version
  show hostnames|hostlist|hostlistsorted HOSTS
  hold|uhold|release|requeue|requeuehold|suspend|resume|top JOBS
  update JobId=JOB KEY=VALUE...
  update NodeName=HOSTS State=DRAIN|DOWN|RESUME|UNDRAIN [Reason=TEXT]
  update NodeName=HOSTS State=POWER_DOWN|POWER_DOWN_ASAP|POWER_DOWN_FORCE|POWER_UP [Reason=TEXT]
  reboot [ASAP] [NextState=RESUME|DOWN] [Reason=TEXT] HOSTS|ALL
  cancel_reboot HOSTS
  update NodeName=HOSTS Weight=N
  create|update PartitionName=NAME KEY=VALUE...
  delete PartitionName=NAME
  create reservation [ReservationName=NAME] StartTime=TIME Duration=TIME|EndTime=TIME Nodes=HOSTS|ALL|NodeCnt=N
      Users=NAMES|Accounts=NAMES [PartitionName=NAME] [Flags=MAINT,IGNORE_JOBS,OVERLAP,DAILY,WEEKLY]
  update ReservationName=NAME KEY=VALUE...
  delete ReservationName=NAME
  notify JOB TEXT
  write batch_script JOB [FILE]
";

#[derive(Debug, PartialEq)]
pub enum Update {
    Jobs(Vec<JobRef>, Vec<Action>),
    Nodes(Vec<String>, Vec<NodeChange>),
    Partition(String, Vec<(String, String)>),
}

type Reader<T> = fn(&str) -> Parsed<T>;

const JOB_KEYS: &[(&str, Reader<Change>)] = &[
    ("JobName Name", |text| Ok(Change::Name(text.into()))),
    ("Comment", |text| Ok(Change::Comment(optional(text)))),
    ("Account", |text| Ok(Change::Account(optional(&text.to_lowercase())))),
    ("QOS", |text| Ok(Change::Qos(optional(&text.to_lowercase())))),
    ("ReservationName", |text| Ok(Change::Reservation(optional(text)))),
    ("WCKey", |text| Ok(Change::Wckey(optional(text)))),
    ("Partition", |text| Ok(Change::Partitions(list(text)))),
    ("TimeLimit Time", |text| match text.split_at_checked(1) {
        Some((sign @ ("+" | "-"), by)) if text != "-1" => {
            let minutes = time_limit(by)?.seconds().ok_or("write how much to add or take away")? / 60;
            Ok(Change::TimeLimitBy(if sign == "+" { minutes } else { -minutes }))
        }
        _ => time_limit(text).map(Change::TimeLimit),
    }),
    ("StartTime EligibleTime", |text| {
        dates::parse(text, Looking::Ahead).map(Change::Begin)
    }),
    ("Deadline", |text| {
        dates::parse(text, Looking::Ahead).map(Change::Deadline)
    }),
    ("Dependency", |text| dependency::parse(text).map(Change::Dependency)),
    ("Nice", |text| number(text).map(Change::Nice)),
    ("Requeue", |text| yes_or_no(text).map(Change::Requeue)),
    ("ArrayTaskThrottle", |text| {
        Ok(Change::Throttle(Some(number(text)?).filter(|&most| most > 0)))
    }),
    ("NumNodes", |text| node_count(text).map(Change::Nodes)),
    ("NumTasks", |text| count(text).map(Change::Tasks)),
    ("TasksPerNode", |text| count(text).map(Change::TasksPerNode)),
    ("CPUsPerTask", |text| count(text).map(Change::CpusPerTask)),
    ("MinCPUsNode", |text| count(text).map(Change::MinCpusPerNode)),
    ("MinMemoryNode", |text| memory_per_node(text).map(Change::Memory)),
    ("MinMemoryCPU", |text| memory_per_cpu(text).map(Change::Memory)),
    ("Features", |text| constraint(text).map(Change::Constraint)),
    ("ReqNodeList NodeList", |text| hosts(text).map(Change::RequiredNodes)),
    ("ExcNodeList", |text| hosts(text).map(Change::ExcludedNodes)),
    ("MailUser", |text| Ok(Change::MailTo(text.into()))),
    ("MailType", |text| {
        mail_types(text).map(|(when, each_task)| Change::MailWhen(when, each_task))
    }),
    ("WorkDir", |text| {
        if text.starts_with('/') {
            Ok(Change::WorkDir(text.into()))
        } else {
            Err("write a full path".into())
        }
    }),
    ("StdIn", |text| Ok(Change::Input(text.into()))),
    ("StdOut", |text| Ok(Change::Output(text.into()))),
    ("StdErr", |text| Ok(Change::Error(text.into()))),
];

type Setter = fn(&mut PartitionChange, &str) -> Parsed<()>;

const PARTITION_KEYS: &[(&str, Setter)] = &[
    ("State", |change, text| {
        one_of(text, &states::PARTITION_STATES).map(|state| change.state = Some(state))
    }),
    ("Default", |change, text| {
        yes_or_no(text).map(|is| change.is_default = Some(is))
    }),
    ("DefaultTime", |change, text| {
        time_limit(text).map(|time| change.default_time = Some(time))
    }),
    ("MaxTime", |change, text| {
        time_limit(text).map(|time| change.max_time = Some(time))
    }),
    ("MaxNodes", |change, text| {
        count(text)
            .or(one_of(text, &[("UNLIMITED", u32::MAX)]))
            .map(|max| change.max_nodes = Some(max))
    }),
    ("PriorityTier", |change, text| {
        number(text).map(|tier| change.tier = Some(tier))
    }),
    ("Nodes", |change, text| {
        hosts(text).map(|nodes| change.nodes = Some(nodes))
    }),
];

#[derive(Clone, Copy)]
enum Subject {
    Job,
    Node,
    Partition,
}

pub fn parse(words: &[String]) -> Parsed<Update> {
    let subjects = [
        ("JobId Job", Subject::Job),
        ("NodeName Node", Subject::Node),
        ("PartitionName", Subject::Partition),
    ];
    let mut pairs = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        pairs.push(match word.split_once('=') {
            Some((key, value)) if key.ends_with(['+', '-']) => {
                (&key[..key.len() - 1], format!("{}{value}", &key[key.len() - 1..]))
            }
            Some((key, value)) => (key, value.to_owned()),
            None => (
                word.as_str(),
                words
                    .next()
                    .filter(|_| pairs.is_empty())
                    .ok_or_else(|| format!("{word:?} has no value; write Key=Value"))?
                    .clone(),
            ),
        });
    }
    // A job's id names the subject wherever it stands, since Partition= is also one of a job's own keys.
    let at = pairs.iter().position(|(key, _)| key.eq_ignore_ascii_case("JobId"));
    let at = at
        .or(pairs.iter().position(|(key, _)| keyword(key, &subjects).is_ok()))
        .ok_or("name a JobId, a NodeName or a PartitionName")?;
    let (key, name) = pairs.remove(at);
    if pairs.is_empty() {
        return Err("no changes are given; write Key=Value".into());
    }
    let in_context = |key: &str, value: &str, why: String| format!("{key}={value}: {why}");
    match keyword(key, &subjects)? {
        Subject::Job => {
            let read = |(key, value): &(&str, String)| {
                keyword(key, JOB_KEYS)
                    .and_then(|read| read(value))
                    .map_err(|why| in_context(key, value, why))
            };
            let holds: Vec<_> = pairs
                .extract_if(.., |(key, value)| key.eq_ignore_ascii_case("Priority") && value == "0")
                .map(|_| Action::Hold(None))
                .collect();
            let changes =
                Some(pairs.iter().map(read).collect::<Parsed<Vec<_>>>()?).filter(|changes| !changes.is_empty());
            Ok(Update::Jobs(
                ids::parse(&name)?.into_iter().map(|named| named.job).collect(),
                changes.map(Action::Change).into_iter().chain(holds).collect(),
            ))
        }
        Subject::Node => {
            let weights = Vec::from_iter(pairs.extract_if(.., |(key, _)| key.eq_ignore_ascii_case("Weight")));
            let weight = |(key, value): &(&str, String)| {
                number(value)
                    .map(NodeChange::Weight)
                    .map_err(|why| in_context(key, value, why))
            };
            let others = (!pairs.is_empty()).then(|| node_changes::update(&pairs));
            Ok(Update::Nodes(
                hosts(&name)?,
                weights.iter().map(weight).chain(others).collect::<Parsed<_>>()?,
            ))
        }
        Subject::Partition => Ok(Update::Partition(
            name,
            pairs.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        )),
    }
}

/// The partition that the words of a `scontrol create` or `delete` name, and their other settings.
pub fn named_partition(words: &[String]) -> Option<(String, Vec<(String, String)>)> {
    let is_key = |key: &str| key.len() > 3 && keyword(key, &[("PartitionName", ())]).is_ok();
    if let [key, name] = words
        && is_key(key)
    {
        return Some((name.clone(), Vec::new()));
    }
    let pair = |word: &String| {
        word.split_once('=')
            .map_or((word.clone(), String::new()), |(key, value)| (key.into(), value.into()))
    };
    let mut pairs = Vec::from_iter(words.iter().map(pair));
    let (_, name) = pairs.remove(pairs.iter().position(|(key, _)| is_key(key))?);
    Some((name, pairs))
}

pub fn partition_change(name: &str, settings: &[(String, String)], cluster: &ClusterView) -> Parsed<PartitionChange> {
    let known = cluster.partitions.iter().find(|partition| partition.name == name);
    let before = known.map(|partition| partition.rules.clone()).unwrap_or_default();
    let (mut change, mut rules) = (PartitionChange::default(), before.clone());
    for (key, value) in settings {
        let mut set = || match key.to_lowercase().as_str() {
            "nodes" if value.eq_ignore_ascii_case("ALL") => {
                change.nodes = Some(cluster.nodes.iter().map(|node| node.record.name.clone()).collect());
                Ok(())
            }
            lower if partition_rules::set(&mut rules, lower, value)? => Ok(()),
            _ => keyword(key, PARTITION_KEYS).map_err(|_| "that is changed only in muster.toml, if at all")?(
                &mut change,
                value,
            ),
        };
        set().map_err(|why| format!("{key}={value}: {why}"))?;
    }
    Ok(PartitionChange {
        rules: (rules != before).then(|| rules.into()),
        ..change
    })
}

pub(crate) fn show_partition_change(change: &PartitionChange) -> String {
    let settings = [
        change
            .state
            .map(|state| format!("State={}", states::of_partition(state).to_uppercase())),
        change
            .is_default
            .map(|is| format!("Default={}", if is { "YES" } else { "NO" })),
        change.default_time.map(|time| format!("DefaultTime={time}")),
        change.max_time.map(|time| format!("MaxTime={time}")),
        change.max_nodes.map(|most| format!("MaxNodes={most}")),
        change.rules.as_deref().map(partition_rules::show),
        change.tier.map(|tier| format!("PriorityTier={tier}")),
        change
            .nodes
            .as_ref()
            .map(|nodes| format!("Nodes={}", hostlist::compress(nodes.iter().map(String::as_str)))),
    ];
    Vec::from_iter(settings.into_iter().flatten()).join(" ")
}
