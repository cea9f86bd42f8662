//! Reads the values that options take. An error says what to write instead.

pub mod billing;
mod binding;
mod constraint;
pub mod dates;
pub mod dependency;
pub mod ids;
pub mod limits;
pub mod states;

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use muster_model::{
    BadTimeLimit, Gpus, IndexSet, MailType, Memory, NodeCount, Preemption, TimeLimit, WarningSignal, hostlist,
};
use nix::sys::signal::Signal;
use nix::unistd::{Group, User};

pub use self::binding::{Layout, cpu_binding, gpu_binding, layout, memory_binding};
pub use self::constraint::constraint;

pub type Parsed<T> = Result<T, String>;

pub fn number<T: FromStr>(text: &str) -> Parsed<T> {
    text.trim().parse().map_err(|_| "write a whole number".into())
}

/// One or more, where `k` means 1024.
pub fn count(text: &str) -> Parsed<u32> {
    let (digits, scale) = text.strip_suffix(['k', 'K']).map_or((text, 1), |digits| (digits, 1024));
    let count = number::<u32>(digits).ok().and_then(|count| count.checked_mul(scale));
    count
        .filter(|&count| count > 0)
        .ok_or_else(|| "write a whole number, 1 or more".into())
}

pub fn yes_or_no(text: &str) -> Parsed<bool> {
    one_of(
        text,
        &[
            ("1", true),
            ("yes", true),
            ("true", true),
            ("0", false),
            ("no", false),
            ("false", false),
        ],
    )
}

/// Picks one of the choices, ignoring case.
pub fn one_of<T: Clone>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    found
        .map(|(_, value)| value.clone())
        .ok_or_else(|| format!("{text:?} is not one of {}", names()))
}

/// The inverse of [`one_of`].
pub fn name_of<T: PartialEq>(value: &T, choices: &[(&'static str, T)]) -> &'static str {
    choices
        .iter()
        .find(|(_, choice)| choice == value)
        .map_or("", |(name, _)| name)
}

/// The first leaves it to the cluster.
pub const PREEMPT_MODES: [(&str, Option<Preemption>); 4] = [
    ("cluster", None),
    ("requeue", Some(Preemption::Requeue)),
    ("cancel", Some(Preemption::Cancel)),
    ("suspend", Some(Preemption::Suspend)),
];

pub fn list(text: &str) -> Vec<String> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect()
}

pub fn list_of<T>(text: &str, item: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    list(text).iter().map(|text| item(text)).collect()
}

/// None if it is empty.
pub fn optional(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

pub fn time_limit(text: &str) -> Parsed<TimeLimit> {
    text.trim().parse().map_err(|error: BadTimeLimit| error.to_string())
}

/// Megabytes, rounded up.
/// A time that is written as a time limit is, and is not rounded.
pub fn seconds(text: &str) -> Parsed<u32> {
    let time = text
        .parse::<muster_model::ClockTime>()
        .map_err(|_| "write minutes, minutes:seconds or hours:minutes:seconds")?;
    u32::try_from(time.0).map_err(|_| "that is too long".into())
}

/// Slurm suspends a preempted job only with `GANG`, which is what resumes it there.
pub(crate) fn preempt_mode(text: &str) -> Parsed<Option<Preemption>> {
    let mut words = list(&text.to_lowercase());
    if words.iter().any(|word| word == "suspend") {
        words.retain(|word| word != "gang");
    }
    one_of(&words.join(","), &PREEMPT_MODES)
}

pub fn megabytes(text: &str) -> Parsed<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = ["K", "M", "G", "T", "P"].iter().position(|prefix| {
        let unit = if unit.is_empty() {
            "M".into()
        } else {
            unit.to_ascii_uppercase()
        };
        unit.strip_prefix(prefix)
            .is_some_and(|rest| ["", "B", "IB"].contains(&rest))
    });
    let kilobytes = digits
        .parse::<u64>()
        .ok()
        .zip(power)
        .and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    kilobytes
        .map(|kilobytes| kilobytes.div_ceil(1024))
        .ok_or_else(|| "write a whole number and K, M, G or T, such as 1500M or 4G".into())
}

pub fn memory_per_node(text: &str) -> Parsed<Memory> {
    let megabytes = if text.eq_ignore_ascii_case("MaxMemPerNode") {
        0
    } else {
        megabytes(text)?
    };
    Ok(if megabytes == 0 {
        Memory::WholeNode
    } else {
        Memory::PerNode(megabytes)
    })
}

pub fn memory_per_cpu(text: &str) -> Parsed<Memory> {
    megabytes(text).map(|megabytes| {
        if megabytes == 0 {
            Memory::WholeNode
        } else {
            Memory::PerCpu(megabytes)
        }
    })
}

pub fn node_count(text: &str) -> Parsed<NodeCount> {
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    match (count(min), count(max)) {
        (Ok(min), Ok(max)) if min <= max => Ok(NodeCount { min, max }),
        _ => Err("write a number of nodes, or a rising range such as 2-4".into()),
    }
}

/// A job's range of nodes; and, if it is given as a list such as `2,4` or `2-16:2`, the counts that will do.
pub fn node_counts(text: &str) -> Parsed<(NodeCount, Vec<u32>)> {
    const MAX_LISTED: u32 = 4096;
    if let Some(most) = text.strip_prefix('-') {
        return Ok((node_count(&format!("1-{most}"))?, Vec::new()));
    }
    if !text.contains([',', ':']) {
        return Ok((node_count(text)?, Vec::new()));
    }
    let listed = indexes(text)?;
    match listed.first().zip(listed.last()) {
        Some((min @ 1.., max)) if listed.len() <= MAX_LISTED => Ok((NodeCount { min, max }, listed.iter().collect())),
        _ => Err(format!("list up to {MAX_LISTED} counts, each of 1 or more")),
    }
}

/// None leaves it to be worked out.
pub fn priority(text: &str) -> Parsed<Option<u32>> {
    one_of(text, &[("TOP", Some(u32::MAX - 2)), ("INFINITE", None), ("-1", None)]).or_else(|_| count(text).map(Some))
}

/// The number, where this host knows no name.
pub fn user_name(uid: u32) -> String {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    user.map_or(uid.to_string(), |user| user.name)
}

/// A host list; or, if it has a slash, a file of them.
pub fn hosts(text: &str) -> Parsed<Vec<String>> {
    hosts_from(Path::new(""), text)
}

/// As [`hosts`], where a relative path starts at `directory`.
pub(crate) fn hosts_from(directory: &Path, text: &str) -> Parsed<Vec<String>> {
    if text.contains('/') {
        hosts_in_file(directory, text)
    } else {
        hostlist::expand(text).map_err(|error| error.to_string())
    }
}

/// Lines of host lists, with comments after `#`. `node1*4` names a host four times.
pub(crate) fn hosts_in_file(directory: &Path, path: &str) -> Parsed<Vec<String>> {
    let text = crate::read_list(&directory.join(path)).and_then(|text| std::io::read_to_string(&text[..]));
    let text = text.map_err(|error| format!("cannot read {path}: {error}"))?;
    let mut hosts = Vec::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let line = line.split('#').next().unwrap_or_default().trim();
        let (names, times) = line
            .rsplit_once('*')
            .map_or((line, Ok(1)), |(names, times)| (names, count(times)));
        let (names, times) = match (hostlist::expand(names), times) {
            (Ok(names), Ok(times)) if hosts.len() + names.len() * times as usize <= hostlist::MAX_HOSTS => {
                (names, times)
            }
            _ => {
                return Err(format!(
                    "line {number} of {path} is not a host list, or makes it too long"
                ));
            }
        };
        hosts.extend(
            names
                .into_iter()
                .flat_map(|name| std::iter::repeat_n(name, times as usize)),
        );
    }
    Ok(hosts)
}

/// Indexes such as `1-7:2,10`.
pub fn indexes(text: &str) -> Parsed<IndexSet> {
    /// A range with a stride is kept index by index, so its length needs a bound.
    const MAX_STRIDED: usize = 4_000_001;
    let mut ranges = Vec::new();
    for item in text.split(',') {
        let (range, stride) = item.split_once(':').unwrap_or((item, "1"));
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        match (number::<u32>(low), number::<u32>(high), number::<u32>(stride)) {
            (Ok(low), Ok(high), Ok(1)) if low <= high => ranges.push((low, high)),
            (Ok(low), Ok(high), Ok(stride @ 2..)) if low <= high => {
                if ranges.len() + ((high - low) / stride) as usize >= MAX_STRIDED {
                    return Err(format!("it has more than {MAX_STRIDED} indexes"));
                }
                ranges.extend((low..=high).step_by(stride as usize).map(|index| (index, index)));
            }
            _ => {
                return Err(format!(
                    "{item:?} is not an index or a rising range; write such as 0-9, 1,4,7 or 0-20:5"
                ));
            }
        }
    }
    Ok(ranges.into())
}

/// An array's indexes, and the most tasks that may run at once.
pub fn array(text: &str) -> Parsed<(IndexSet, Option<u32>)> {
    let text = text.replace(['[', ']'], "");
    let (tasks, throttle) = text.split_once('%').unwrap_or((&text, "0"));
    let throttle: u32 = number(throttle).map_err(|_| "after % write how many tasks may run at once")?;
    Ok((indexes(tasks)?, (throttle > 0).then_some(throttle)))
}

/// What a `--gres` lists.
#[derive(Default)]
pub struct Generic {
    pub gpus: Vec<Gpus>,
    pub counted: Vec<(String, u64)>,
}

/// Such as `gpu:a100:2,nvme:100`, or `none`.
pub fn generic_resources(text: &str) -> Parsed<Generic> {
    let mut gpus = Vec::new();
    let mut counted = BTreeMap::new();
    for item in list(&text.to_ascii_lowercase()) {
        let item = item.trim_start_matches("gres/").trim_start_matches("gres:");
        match item.split_once([':', '=']).unwrap_or((item, "1")) {
            ("none", _) => gpus.push(Gpus::default()),
            ("gpu", wanted) => gpus.push(wanted.replace('=', ":").parse()?),
            (name, amount) => {
                let power = amount
                    .chars()
                    .last()
                    .and_then(|unit| "kmgtp".find(unit))
                    .map_or(0, |place| place + 1);
                let amount = amount[..amount.len() - power.min(1)].parse::<u64>().ok();
                let amount = amount.and_then(|amount| amount.checked_mul(1 << (10 * power)));
                let hint = || format!("write {name}:NUMBER; only GPUs have types");
                counted.insert(name.to_owned(), amount.ok_or_else(hint)?);
            }
        }
    }
    Ok(Generic {
        gpus,
        counted: counted.into_iter().filter(|&(_, amount)| amount > 0).collect(),
    })
}

/// `SOCKETS[:CORES[:THREADS]]`, where any may be `*`.
pub fn node_layout(text: &str) -> Parsed<[Option<u32>; 3]> {
    let mut counts = text.splitn(3, ':').map(|text| (text != "*").then(|| count(text)));
    let mut next = || counts.next().flatten().transpose();
    Ok([next()?, next()?, next()?])
}

/// Such as `matlab:2,ansys`.
pub fn licences(text: &str) -> Parsed<Vec<(String, u32)>> {
    let mut all = BTreeMap::<String, u32>::new();
    for item in list(text) {
        let (name, seats) = item.split_once([':', '*']).unwrap_or((&item, "1"));
        let total = all.entry(name.to_owned()).or_default();
        *total = total.saturating_add(count(seats)?);
    }
    Ok(all.into_iter().collect())
}

pub fn show_licences(licences: &[(String, u32)]) -> Option<String> {
    optional(
        &licences
            .iter()
            .map(|(name, seats)| format!("{name}:{seats}"))
            .collect::<Vec<_>>()
            .join(","),
    )
}

pub fn signal(text: &str) -> Parsed<i32> {
    let name = text.to_ascii_uppercase();
    let named = format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name))
        .parse::<Signal>()
        .ok()
        .map(|signal| signal as i32);
    let numbered = text.parse().ok().filter(|number| (1..=64).contains(number));
    named
        .or(numbered)
        .ok_or_else(|| format!("{text:?} is not a signal; write such as USR1, TERM or 10"))
}

/// `[B:]SIGNAL[@SECONDS]`. The flag `R` is about waiting out a reservation's start delay, which none has.
pub fn warning(text: &str) -> Parsed<WarningSignal> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    if flags.contains(|flag| !"BRbr".contains(flag)) {
        return Err("before the colon write B, to signal the script and not its steps".into());
    }
    let (name, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let seconds_before = number::<u16>(seconds)
        .map_err(|_| "after @ write the seconds before the time limit, up to 65535")?
        .into();
    Ok(WarningSignal {
        signal: signal(name)?,
        seconds_before,
        to_script: flags.contains(['B', 'b']),
    })
}

pub const MAIL_TYPES: [(&str, MailType); 9] = [
    ("INVALID_DEPEND", MailType::HopelessDependency),
    ("BEGIN", MailType::Begin),
    ("END", MailType::End),
    ("FAIL", MailType::Fail),
    ("REQUEUE", MailType::Requeue),
    ("TIME_LIMIT", MailType::TimeUsed(100)),
    ("TIME_LIMIT_90", MailType::TimeUsed(90)),
    ("TIME_LIMIT_80", MailType::TimeUsed(80)),
    ("TIME_LIMIT_50", MailType::TimeUsed(50)),
];

/// The occasions, and whether each task of an array has its own.
pub fn mail_types(text: &str) -> Parsed<(Vec<MailType>, bool)> {
    let mut when = Vec::new();
    let mut each_task = false;
    for name in list(&text.to_ascii_uppercase()) {
        match name.as_str() {
            "NONE" => return Ok((Vec::new(), false)),
            "ALL" => when.extend(MAIL_TYPES[..5].iter().map(|(_, mail_type)| mail_type)),
            "ARRAY_TASKS" => each_task = true,
            // The end of a burst buffer's work, of which there is none.
            "STAGE_OUT" => {}
            name => when.push(one_of(name, &MAIL_TYPES).map_err(|why| why + ", ARRAY_TASKS, ALL, NONE")?),
        }
    }
    when.sort();
    when.dedup();
    Ok((when, each_task))
}

pub fn uid(text: &str) -> Parsed<u32> {
    let named = User::from_name(text).ok().flatten().map(|user| user.uid.as_raw());
    named
        .or(text.parse().ok())
        .ok_or_else(|| format!("this host has no user {text:?}"))
}

pub fn gid(text: &str) -> Parsed<u32> {
    let named = Group::from_name(text).ok().flatten().map(|group| group.gid.as_raw());
    named
        .or(text.parse().ok())
        .ok_or_else(|| format!("this host has no group {text:?}"))
}

/// A whole name in either case, or the start of just one.
pub fn keyword<T: Copy>(word: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let word = word.to_ascii_lowercase();
    let matching = |test: fn(&str, &str) -> bool| {
        choices
            .iter()
            .filter(|(names, _)| names.split(' ').any(|name| test(&name.to_ascii_lowercase(), &word)))
            .collect::<Vec<_>>()
    };
    match (
        matching(|name, word| name == word).as_slice(),
        matching(|name, word| name.starts_with(word)).as_slice(),
    ) {
        ([(_, choice)], _) | (_, [(_, choice)]) => Ok(*choice),
        _ => {
            let names: Vec<_> = choices
                .iter()
                .filter_map(|(names, _)| names.split(' ').next())
                .collect();
            Err(format!("{word:?} is not one of {}", names.join(", ")))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_sizes() {
        for (text, expected) in [
            ("500", 500),
            ("2g", 2048),
            ("4Gb", 4096),
            ("1025K", 2),
            ("1TiB", 1 << 20),
        ] {
            assert_eq!(megabytes(text), Ok(expected), "{text}");
        }
        for text in ["1.5G", "lots", "", "G", "4X", "99999999999999999P"] {
            assert!(megabytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_arrays() {
        let read = |text| array(text).map(|(tasks, throttle)| (tasks.to_string(), throttle));
        assert_eq!(read("[1-7:3,2,2]%2"), Ok(("1-2,4,7".into(), Some(2))));
        for text in ["5-1", "a-c", "1-4:0", "1..3", "", "1%x", "0-4000000000:2"] {
            assert!(read(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_size_is_the_same_in_any_unit(gigabytes in 0..1_000_000u64, unit in 0..3usize, tail in "[bB]?") {
            let text = format!("{}{}{tail}", gigabytes << (10 * unit), ["G", "m", "K"][unit]);
            prop_assert_eq!(megabytes(&text), Ok(gigabytes * 1024));
        }

        #[test]
        fn an_array_is_the_union_of_its_ranges(ranges in prop::collection::vec((0..300u32, 0..50u32, 1..9usize), 1..6)) {
            let text: Vec<_> = ranges.iter().map(|(low, length, stride)| format!("{low}-{}:{stride}", low + length)).collect();
            let expected: IndexSet = ranges.iter().flat_map(|&(low, length, stride)| (low..=low + length).step_by(stride)).collect();
            prop_assert_eq!(indexes(&expected.to_string()), Ok(expected.clone()));
            prop_assert_eq!(indexes(&text.join(",")), Ok(expected));
        }
    }
}
