//! Reservations, as `scontrol` takes and shows them.

use muster_model::{ClockTime, ClusterView, NodeView, Reservation, Timestamp, hostlist, spread};

use crate::records::Record;
use crate::values::dates::{self, Looking};
use crate::values::keyword;
use crate::values::{Parsed, count, hosts, licences, list, list_of, optional, time_limit};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Name,
    Start,
    End,
    Duration,
    Partition,
    Nodes,
    NodeCount,
    CoreCount,
    Licences,
    Users,
    Accounts,
    Flags,
    Comment,
}

const KEYS: [(&str, Key); 13] = [
    ("ReservationName", Key::Name),
    ("StartTime", Key::Start),
    ("EndTime", Key::End),
    ("Duration", Key::Duration),
    ("PartitionName", Key::Partition),
    ("Nodes", Key::Nodes),
    ("NodeCnt NodeCount", Key::NodeCount),
    ("CoreCnt CoreCount", Key::CoreCount),
    ("Licenses", Key::Licences),
    ("Users", Key::Users),
    ("Accounts", Key::Accounts),
    ("Flags", Key::Flags),
    ("Comment", Key::Comment),
];

/// Whether the words of a `scontrol create` are for a reservation.
pub fn is_meant(words: &[String]) -> bool {
    named_in(words).is_some()
        || words
            .first()
            .is_some_and(|word| keyword(word, &[("reservation", ())]).is_ok())
}

/// The reservation that the words of a `scontrol update` or `delete` are about, if it is one.
pub fn named_in(words: &[String]) -> Option<String> {
    let is_key = |word: &str| word.len() > 2 && keyword(word, &KEYS) == Ok(Key::Name);
    let is_about_job = words.iter().any(|word| word.to_lowercase().starts_with("job"));
    match words {
        [key, name] if is_key(key) => Some(name.clone()),
        _ => words
            .iter()
            .filter_map(|word| word.split_once('='))
            .find(|(key, _)| is_key(key) && !is_about_job)
            .map(|(_, name)| name.into()),
    }
}

/// A list is replaced, unless a sign before the equals sign adds to it or takes from it.
fn change_list(names: &mut Vec<String>, sign: &str, given: Vec<String>) -> Parsed<()> {
    if given.iter().any(|name| name.starts_with(['-', '+'])) {
        return Err("list those who are to have it; to change a list, write += or -=".into());
    }
    names.retain(|name| !sign.is_empty() && !given.contains(name));
    names.extend(given.into_iter().filter(|_| sign != "-"));
    Ok(())
}

fn set_flags(reservation: &mut Reservation, sign: &str, text: &str) -> Parsed<()> {
    for flag in list(&text.to_uppercase()) {
        let is_on = sign != "-" && !flag.starts_with('-');
        match flag.trim_start_matches(['+', '-']) {
            "MAINT" | "MAINTENANCE" => reservation.is_maintenance = is_on,
            "OVERLAP" => reservation.may_overlap = is_on,
            "IGNORE_JOBS" => reservation.ignores_jobs = is_on,
            "DAILY" => reservation.repeats_after_days = is_on.then_some(1),
            "WEEKLY" => reservation.repeats_after_days = is_on.then_some(7),
            "TIME_FLOAT" => reservation.lead_seconds = is_on.then_some(0),
            "MAGNETIC" => reservation.is_magnetic = is_on,
            "FLEX" => reservation.is_flexible = is_on,
            "ANY_NODES" | "LICENSE_ONLY" => reservation.admits_any_nodes = is_on,
            "REPLACE_DOWN" => reservation.replaces_lost_nodes = is_on,
            "STATIC_ALLOC" => reservation.replaces_lost_nodes &= !is_on,
            _ => {
                return Err(format!(
                    "{flag} is not one of MAINT, IGNORE_JOBS, OVERLAP, DAILY, WEEKLY, TIME_FLOAT, MAGNETIC, FLEX, \
                     ANY_NODES, REPLACE_DOWN, STATIC_ALLOC"
                ));
            }
        }
    }
    Ok(())
}

/// Applies `Key=Value` words. Returns how many of the reservation's nodes it is to keep, if not all.
pub fn change(reservation: &mut Reservation, words: &[String], cluster: &ClusterView) -> Parsed<Option<u32>> {
    let mut settings = Vec::new();
    for word in words {
        let (name, text) = word
            .split_once('=')
            .ok_or_else(|| format!("{word:?} has no value; write Key=Value"))?;
        let (name, sign) = name.split_at(name.trim_end_matches(['+', '-']).len());
        settings.push((keyword(name, &KEYS)?, sign, text, word));
    }
    // An end counts from the start, and all nodes are those of the partition.
    settings.sort_by_key(|&(key, ..)| key);
    let mut count = None;
    let mut cores = None;
    let names_nodes = settings.iter().any(|&(key, ..)| key == Key::Nodes);
    for (key, sign, text, word) in settings {
        let mut apply = || {
            match key {
                Key::Name => reservation.name = text.into(),
                Key::Start => {
                    let start = dates::parse(text, Looking::Ahead)?;
                    let length = reservation.end.0.saturating_sub(reservation.start.0);
                    let end = if reservation.end == Timestamp::NEVER {
                        reservation.end
                    } else {
                        Timestamp(start.0.saturating_add(length))
                    };
                    reservation.start = start;
                    reservation.end = end;
                }
                Key::End => reservation.end = dates::parse(text, Looking::Ahead)?,
                Key::Duration => {
                    reservation.end = match (sign, time_limit(text)?) {
                        ("", length) => length.after(reservation.start),
                        ("+", more) => more.after(reservation.end),
                        (_, less) => reservation
                            .end
                            .plus_seconds(-less.seconds().ok_or("write how much to take away")?),
                    }
                }
                Key::Partition => reservation.partition = optional(text),
                Key::Nodes if text.eq_ignore_ascii_case("ALL") => {
                    reservation.nodes = all_nodes(reservation.partition.as_ref(), cluster)?
                }
                Key::Nodes => change_list(&mut reservation.nodes, sign, hosts(text)?)?,
                Key::NodeCount => count = Some(self::count(text)?),
                Key::CoreCount => cores = Some(list_of(text, self::count)?),
                Key::Licences => reservation.licences = licences(text)?.into_iter().collect(),
                Key::Users => change_list(&mut reservation.users, sign, list(text))?,
                Key::Accounts => change_list(&mut reservation.accounts, sign, list(&text.to_lowercase()))?,
                Key::Flags => set_flags(reservation, sign, text)?,
                Key::Comment => reservation.comment = optional(text),
            }
            Parsed::Ok(())
        };
        apply().map_err(|why| format!("{word}: {why}"))?;
    }
    let picks_nodes = !names_nodes && (count.is_some() || (cores.is_some() && reservation.nodes.is_empty()));
    if picks_nodes {
        let usual = cluster
            .partitions
            .iter()
            .find(|partition| partition.is_default)
            .map(|partition| partition.name.clone());
        reservation.partition = reservation.partition.take().or(usual);
        reservation.nodes = all_nodes(reservation.partition.as_ref(), cluster)?;
    }
    reservation
        .partition
        .as_ref()
        .map(|name| all_nodes(Some(name), cluster))
        .transpose()?;
    let Some(cores) = cores else { return Ok(count) };
    if picks_nodes && count.is_none() {
        let smallest = sizes(reservation, &cluster.nodes).map(|(_, cores, _)| cores).min();
        count = cores.first().map(|all| all.div_ceil(smallest.unwrap_or(1).max(1)));
    }
    deal_cores(reservation, &cores, count)?;
    Ok(count)
}

/// One number is for all the nodes together, and several are one for each. With a `count` of nodes to be picked, each
/// gets the same.
fn deal_cores(reservation: &mut Reservation, cores: &[u32], count: Option<u32>) -> Parsed<()> {
    let nodes = reservation.nodes.len();
    let each = match (cores, count) {
        (&[all], Some(count)) => vec![all.div_ceil(count); nodes],
        (&[all], None) if all as usize >= nodes => spread(all, &vec![all; nodes]),
        (listed, None) if listed.len() == nodes => listed.into(),
        _ => return Err("CoreCnt must be one number for all the nodes, or one for each of those in Nodes".into()),
    };
    reservation.cores = reservation.nodes.iter().cloned().zip(each).collect();
    Ok(())
}

/// For each of its nodes: the name, and all the cores and CPUs that are there.
fn sizes<'a>(reservation: &'a Reservation, nodes: &'a [NodeView]) -> impl Iterator<Item = (&'a String, u32, u32)> {
    let names = std::collections::HashSet::<_>::from_iter(&reservation.nodes);
    let own = nodes.iter().filter(move |node| names.contains(&node.record.name));
    own.map(|NodeView { record, hardware, .. }| {
        (
            &record.name,
            hardware.sockets * hardware.cores_per_socket,
            hardware.cpus(),
        )
    })
}

pub(crate) fn licence_list(reservation: &Reservation) -> String {
    Vec::from_iter(
        reservation
            .licences
            .iter()
            .map(|(name, seats)| format!("{name}:{seats}")),
    )
    .join(",")
}

fn all_nodes(partition: Option<&String>, cluster: &ClusterView) -> Parsed<Vec<String>> {
    let Some(name) = partition else {
        return Ok(cluster.nodes.iter().map(|node| node.record.name.clone()).collect());
    };
    let partition = cluster.partitions.iter().find(|partition| partition.name == *name);
    partition
        .map(|partition| partition.nodes.clone())
        .ok_or_else(|| format!("there is no partition {name}"))
}

/// Its cores and its CPUs.
pub(crate) fn size(reservation: &Reservation, nodes: &[NodeView]) -> (u32, u32) {
    sizes(reservation, nodes).fold((0, 0), |sum, (name, cores, cpus)| {
        let reserved = reservation.cores.get(name).copied().unwrap_or(cores);
        (sum.0 + reserved, sum.1 + reserved * (cpus / cores.max(1)))
    })
}

pub(crate) fn flags(reservation: &Reservation) -> impl Iterator<Item = &'static str> + use<> {
    let flags = [
        (reservation.is_maintenance, "MAINT"),
        (reservation.may_overlap, "OVERLAP"),
        (reservation.ignores_jobs, "IGNORE_JOBS"),
        (reservation.repeats_after_days == Some(1), "DAILY"),
        (reservation.repeats_after_days == Some(7), "WEEKLY"),
        (reservation.is_flexible, "FLEX"),
        (reservation.admits_any_nodes, "ANY_NODES"),
        (reservation.lead_seconds.is_some(), "TIME_FLOAT"),
        (reservation.replaces_lost_nodes, "REPLACE_DOWN"),
        (reservation.is_magnetic, "MAGNETIC"),
    ];
    flags.into_iter().filter_map(|(is_set, name)| is_set.then_some(name))
}

pub(crate) fn settings(reservation: &Reservation) -> Vec<(&'static str, String)> {
    let is_endless = reservation.end == Timestamp::NEVER;
    vec![
        ("StartTime", dates::show(reservation.start)),
        (
            "EndTime",
            if is_endless {
                "Unknown".into()
            } else {
                dates::show(reservation.end)
            },
        ),
        (
            "Duration",
            if is_endless {
                "UNLIMITED".into()
            } else {
                ClockTime(reservation.end.seconds() - reservation.start.seconds()).to_string()
            },
        ),
        (
            "Nodes",
            hostlist::compress(reservation.nodes.iter().map(String::as_str)),
        ),
        ("PartitionName", reservation.partition.clone().unwrap_or_default()),
        ("Flags", Vec::from_iter(flags(reservation)).join(",")),
        ("Users", reservation.users.join(",")),
        ("Accounts", reservation.accounts.join(",")),
        ("Comment", reservation.comment.clone().unwrap_or_default()),
        ("Licenses", licence_list(reservation)),
    ]
}

fn state(reservation: &Reservation) -> &'static str {
    if reservation.is_active(dates::now()) {
        "ACTIVE"
    } else {
        "INACTIVE"
    }
}

pub fn record(reservation: &Reservation, nodes: &[NodeView]) -> Record {
    let show = |(key, value): &(&str, String)| {
        format!(
            "{key}={}",
            if value.is_empty() && *key != "Flags" {
                "(null)"
            } else {
                value
            }
        )
    };
    let settings: Vec<_> = settings(reservation).iter().map(show).collect();
    let [
        start,
        end,
        duration,
        hosts,
        partition,
        flags,
        users,
        accounts,
        comment,
        licences,
    ] = &settings[..]
    else {
        return Record(settings);
    };
    let (cores, cpus) = size(reservation, nodes);
    let lines = [
        format!("ReservationName={} {start} {end} {duration}", reservation.name),
        format!(
            "{hosts} NodeCnt={} CoreCnt={cores} Features=(null) {partition} {flags}",
            reservation.nodes.len()
        ),
        format!("TRES=cpu={cpus}"),
        format!(
            "{users} Groups=(null) {accounts} {licences} State={} BurstBuffer=(null)",
            state(reservation)
        ),
        "MaxStartDelay=(null)".into(),
    ];
    Record(
        lines
            .into_iter()
            .chain(reservation.comment.as_ref().map(|_| comment.clone()))
            .collect(),
    )
}

/// The table for `sinfo --reservation`.
pub fn table(all: &[Reservation], with_header: bool) -> String {
    let width = all
        .iter()
        .map(|reservation| reservation.name.chars().count())
        .max()
        .unwrap_or(0)
        .max(9);
    let line = |[name, state, start, end, duration, nodes]: [&str; 6]| {
        crate::printable(&format!(
            "{name:width$}  {state:>8}  {start:>19}  {end:>19}  {duration:>11}  {nodes}"
        )) + "\n"
    };
    let row = |reservation: &Reservation| {
        let settings = settings(reservation);
        line([
            &reservation.name,
            state(reservation),
            &settings[0].1,
            &settings[1].1,
            &settings[2].1,
            &settings[3].1,
        ])
    };
    let header = with_header.then(|| line(["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"]));
    header.into_iter().chain(all.iter().map(row)).collect()
}
