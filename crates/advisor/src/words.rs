//! Amounts and names, as a person would say them.

use std::fmt::Display;

use muster_model::hostlist;

const MOST_LISTED: usize = 6;

pub(crate) fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn duration(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

pub(crate) fn size(megabytes: u64) -> String {
    if megabytes < 4096 {
        format!("{megabytes} MB")
    } else {
        format!("{:.1} GB", megabytes as f64 / 1024.0)
    }
}

/// Rounded up to what one would type after `--mem`.
pub(crate) fn size_option(megabytes: u64) -> String {
    match megabytes {
        ..=900 => format!("{}M", megabytes.max(1).next_multiple_of(100)),
        _ => format!("{}G", megabytes.div_ceil(1024)),
    }
}

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > MOST_LISTED {
        let others = items.split_off(MOST_LISTED - 1).len();
        items.push(format!("{others} others"));
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

pub(crate) fn hosts(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names = Vec::from_iter(names);
    hostlist::compress(names.iter().map(AsRef::as_ref))
}

/// The name of which `typed` is likely a slip.
pub(crate) fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let slips = |name: &str| strsim::osa_distance(&typed.to_lowercase(), &name.to_lowercase());
    names
        .into_iter()
        .min_by_key(|name| slips(name))
        .filter(|name| slips(name) <= (typed.len() / 3).min(2))
}

/// As one word of a command that the user may paste into a shell.
pub(crate) fn shell_word(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| "''".into(), Into::into)
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
