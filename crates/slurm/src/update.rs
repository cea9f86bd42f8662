//! Reads the `Key=Value` words of `scontrol update`.

use muster_model::{
    Action, Change, ClusterView, GpusPer, JobRef, Memory, NodeChange, PartitionChange, Preemption, hostlist,
};

use crate::values::dates::{self, Looking};
use crate::values::ids::Named;
use crate::values::{
    Generic, Parsed, constraint, count, dependency, generic_resources, hosts, ids, keyword, licences, list, mail_types,
    megabytes, memory_per_cpu, memory_per_node, node_count, number, one_of, optional, priority, states, time_limit,
    yes_or_no,
};
use crate::{node_changes, partition_rules};

pub const COMMANDS: &str = "
Commands:
  show job|step|node|partition|reservation|license [NAME]
  show assoc_mgr [users=NAMES] [accounts=NAMES] [qos=NAMES] [flags=users,assoc,qos]
  show config     reconfigure     ping     version     completing
  listpids [JOB[.STEP]]     pidinfo PID
  token [username=USER] [lifespan=SECONDS]     token revoke [username=USER]
  show hostnames|hostlist|hostlistsorted HOSTS
  hold|uhold|release|requeue|requeuehold|suspend|resume|top JOBS
  update JobId=JOB KEY=VALUE...
  update StepId=JOB.STEP TimeLimit=TIME
  update NodeName=HOSTS State=DRAIN|DOWN|RESUME|UNDRAIN [Reason=TEXT]
  update NodeName=HOSTS State=POWER_DOWN|POWER_DOWN_ASAP|POWER_DOWN_FORCE|POWER_UP [Reason=TEXT]
  reboot [ASAP] [NextState=RESUME|DOWN] [Reason=TEXT] HOSTS|ALL
  cancel_reboot HOSTS
  update NodeName=HOSTS [Weight=N] [AvailableFeatures=NAMES] [Comment=TEXT] [Extra=TEXT]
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
    ("Extra", |text| Ok(Change::Extra(optional(text)))),
    ("AdminComment", |text| Ok(Change::AdminComment(optional(text)))),
    ("Priority", |text| priority(text).map(Change::Priority)),
    ("TimeMin", |text| {
        Ok(Change::LeastTime(
            Some(time_limit(text)?).filter(|time| time.seconds().is_some()),
        ))
    }),
    ("NumCPUs ReqProcs", |text| {
        Ok(Change::Cpus(
            node_count(text).map_err(|_| "write a number of CPUs")?.min,
        ))
    }),
    ("Gres TresPerNode", |text| gpus(GpusPer::Node, text)),
    ("TresPerJob", |text| gpus(GpusPer::Job, text)),
    ("TresPerTask", |text| gpus(GpusPer::Task, text)),
    ("CpusPerTres", |text| count(for_each_gpu(text)?).map(Change::CpusPerGpu)),
    ("MemPerTres", |text| {
        Ok(Change::Memory(Memory::PerGpu(megabytes(for_each_gpu(text)?)?)))
    }),
    ("Licenses", |text| licences(text).map(Change::Licences)),
    ("MinTmpDiskNode", |text| megabytes(text).map(Change::DiskMb)),
    ("OverSubscribe Shared", |text| {
        yes_or_no(text).map(|shares| Change::Exclusive(!shares))
    }),
    ("ReqSockets", |text| count(text).map(Change::Sockets)),
    ("ReqCores", |text| count(text).map(Change::CoresPerSocket)),
    ("ReqThreads", |text| count(text).map(Change::ThreadsPerCore)),
    ("NumNodes ReqNodes", |text| node_count(text).map(Change::Nodes)),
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

fn gpus(per: GpusPer, text: &str) -> Parsed<Change> {
    let Generic { mut gpus, counted } = generic_resources(text)?;
    if gpus.len() > 1 || (per != GpusPer::Node && !counted.is_empty()) {
        return Err("write GPUs of one type, such as gres/gpu:2".into());
    }
    Ok(Change::Gpus(per, gpus.pop()))
}

/// The amount in such as `gres/gpu:4`.
fn for_each_gpu(text: &str) -> Parsed<&str> {
    let amount = text
        .trim_start_matches("gres")
        .trim_start_matches(['/', ':'])
        .strip_prefix("gpu");
    Ok(amount.ok_or("write gres/gpu:AMOUNT")?.trim_start_matches([':', '=']))
}

fn job_actions(pairs: &[(&str, String)]) -> Parsed<Vec<Action>> {
    let (mut changes, mut holds) = (Vec::new(), Vec::new());
    for (key, value) in pairs {
        if key.eq_ignore_ascii_case("Priority") && value == "0" {
            holds.push(Action::Hold(None));
            continue;
        }
        let change = keyword(key, JOB_KEYS)
            .and_then(|read| read(value))
            .map_err(|why| format!("{key}={value}: {why}"))?;
        // What each node is to have is given whole.
        if let Change::Gpus(GpusPer::Node, _) = change {
            changes.push(Change::Resources(generic_resources(value)?.counted));
        }
        changes.push(change);
    }
    Ok((!changes.is_empty())
        .then_some(Action::Change(changes))
        .into_iter()
        .chain(holds)
        .collect())
}

fn step_update(name: &str, pairs: &[(&str, String)]) -> Parsed<Update> {
    let [Named { job, step: Some(step) }] = &ids::parse(name)?[..] else {
        return Err("name one step, such as StepId=12.0".into());
    };
    let limit = |(key, value): &(&str, String)| {
        let limit =
            keyword(key, &[("TimeLimit", ())]).and_then(|()| match value.starts_with(['+', '-']) && value != "-1" {
                true => Err("write the whole new limit".into()),
                false => time_limit(value),
            });
        Ok(Action::LimitStep(
            *step,
            limit.map_err(|why| format!("{key}={value}: {why}"))?,
        ))
    };
    Ok(Update::Jobs(
        vec![job.clone()],
        pairs.iter().map(limit).collect::<Parsed<_>>()?,
    ))
}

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
    ("DefMemPerCPU", |change, text| {
        memory_per_cpu(text).map(|memory| change.default_memory = Some(memory))
    }),
    ("DefMemPerNode", |change, text| {
        memory_per_node(text).map(|memory| change.default_memory = Some(memory))
    }),
    ("MaxMemPerCPU", |change, text| {
        megabytes(text)
            .or(one_of(text, &[("UNLIMITED", 0)]))
            .map(|mb| change.max_memory_per_cpu_mb = Some(mb))
    }),
    ("PreemptMode", |change, text| {
        let modes = [
            ("OFF", None),
            ("REQUEUE", Some(Preemption::Requeue)),
            ("CANCEL", Some(Preemption::Cancel)),
        ];
        one_of(text, &modes).map(|mode| change.preemption = Some(mode))
    }),
    ("PriorityJobFactor", |change, text| {
        number(text).map(|factor| change.priority = Some(factor))
    }),
    ("Priority", |change, text| {
        number::<u16>(text).map(|both| (change.tier, change.priority) = (Some(both), Some(both.into())))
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
    Step,
    Node,
    Partition,
}

pub fn parse(words: &[String]) -> Parsed<Update> {
    let subjects = [
        ("JobId Job", Subject::Job),
        ("StepId", Subject::Step),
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
        .ok_or("name a JobId, a StepId, a NodeName or a PartitionName")?;
    let (key, name) = pairs.remove(at);
    if pairs.is_empty() {
        return Err("no changes are given; write Key=Value".into());
    }
    match keyword(key, &subjects)? {
        Subject::Job => Ok(Update::Jobs(
            ids::parse(&name)?.into_iter().map(|named| named.job).collect(),
            job_actions(&pairs)?,
        )),
        Subject::Step => step_update(&name, &pairs),
        Subject::Node => Ok(Update::Nodes(hosts(&name)?, node_changes::update(&pairs)?)),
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
        change.priority.map(|factor| format!("PriorityJobFactor={factor}")),
        change.default_memory.map(|memory| match memory {
            Memory::PerCpu(mb) => format!("DefMemPerCPU={mb}"),
            other => format!("DefMemPerNode={}", other.on_node(1, 1, 0)),
        }),
        change.max_memory_per_cpu_mb.map(|mb| format!("MaxMemPerCPU={mb}")),
        change.preemption.map(|mode| {
            format!(
                "PreemptMode={}",
                mode.map_or("OFF".into(), |mode| format!("{mode:?}").to_uppercase())
            )
        }),
        change
            .nodes
            .as_ref()
            .map(|nodes| format!("Nodes={}", hostlist::compress(nodes.iter().map(String::as_str)))),
    ];
    Vec::from_iter(settings.into_iter().flatten()).join(" ")
}
