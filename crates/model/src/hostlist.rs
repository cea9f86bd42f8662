//! Host lists such as `node[1-3,7],login`.

use std::fmt::Write;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The most hosts that one list may name.
pub const MAX_HOSTS: usize = 1 << 17;
const MAX_NAME_BYTES: usize = 253;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadHostList {
    #[error("its brackets do not match")]
    Brackets,
    #[error("{0:?} is not a number or a rising range such as 1-4")]
    Range(String),
    #[error("it names more than {MAX_HOSTS} hosts")]
    TooMany,
    #[error("a name in it is longer than {MAX_NAME_BYTES} bytes")]
    LongName,
}

/// Every name in the list, in order and with repeats.
pub fn expand(list: &str) -> Result<Vec<String>, BadHostList> {
    let mut in_brackets = false;
    let ends_pattern = |c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    let mut hosts = Vec::new();
    for pattern in list.split(ends_pattern).filter(|pattern| !pattern.is_empty()) {
        hosts.extend(expand_pattern(pattern, MAX_HOSTS - hosts.len())?);
    }
    Ok(hosts)
}

fn expand_pattern(mut rest: &str, room: usize) -> Result<Vec<String>, BadHostList> {
    let mut names = vec![String::new()];
    while !rest.is_empty() {
        let (text, numbers);
        (text, numbers, rest) = match rest.split_once('[') {
            Some((text, tail)) => {
                let (ranges, tail) = tail.split_once(']').ok_or(BadHostList::Brackets)?;
                (text, expand_ranges(ranges)?, tail)
            }
            None => (rest, vec![String::new()], ""),
        };
        if text.contains(']') {
            return Err(BadHostList::Brackets);
        }
        if names.len() * numbers.len() > room {
            return Err(BadHostList::TooMany);
        }
        if names[0].len() + text.len() > MAX_NAME_BYTES {
            return Err(BadHostList::LongName);
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |n| format!("{name}{text}{n}")))
            .collect();
    }
    Ok(names)
}

fn expand_ranges(ranges: &str) -> Result<Vec<String>, BadHostList> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = match (number(first), number(last)) {
            (Some(low), Some(high)) if low <= high => (low, high),
            _ => return Err(BadHostList::Range(range.to_owned())),
        };
        if high - low >= (MAX_HOSTS - numbers.len()) as u64 {
            return Err(BadHostList::TooMany);
        }
        numbers.extend((low..=high).map(|n| format!("{n:0width$}", width = first.len())));
    }
    Ok(numbers)
}

fn number(digits: &str) -> Option<u64> {
    digits
        .parse()
        .ok()
        .filter(|_| digits.len() <= 18 && !digits.starts_with('+'))
}

/// A name's stem and, if it ends in one, its number with the digits that spell it.
fn split_number(name: &str) -> (&str, Option<(u64, &str)>) {
    let (stem, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    number(digits).map_or((name, None), |number| (stem, Some((number, digits))))
}

/// The key that puts `node9` before `node10`.
pub fn natural_order(name: &str) -> (&str, Option<(u64, &str)>) {
    split_number(name)
}

/// The shortest list of these names that keeps their order.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().map(split_number).collect();
    let mut list = String::new();
    for group in names.chunk_by(|a, b| a.0 == b.0 && a.1.is_some() && b.1.is_some()) {
        if !list.is_empty() {
            list.push(',');
        }
        list.push_str(group[0].0);
        let numbers: Vec<_> = group.iter().filter_map(|name| name.1).collect();
        match numbers.as_slice() {
            [] => {}
            [(_, digits)] => list.push_str(digits),
            _ => write_ranges(&mut list, &numbers),
        }
    }
    list
}

fn write_ranges(list: &mut String, numbers: &[(u64, &str)]) {
    let follows = |a: &(u64, &str), b: &(u64, &str)| b.1 == format!("{:01$}", a.0 + 1, a.1.len());
    for (position, run) in numbers.chunk_by(follows).enumerate() {
        list.push(if position == 0 { '[' } else { ',' });
        list.push_str(run[0].1);
        if let [_, .., (_, last)] = run {
            let _ = write!(list, "-{last}");
        }
    }
    list.push(']');
}

/// A host's name has to fit in a certificate and in a host list.
pub fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
            && label.trim_matches('-') == label
    };
    name.len() <= 200 && name.split('.').all(is_label)
}

/// Names that are written as a host list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts(pub Vec<String>);

impl Hosts {
    pub fn checked(names: Vec<String>) -> Result<Self, String> {
        match names.iter().find(|name| !is_host_name(name)) {
            Some(name) => Err(format!("{name:?} is not a host name: use letters, digits, - and _")),
            None => Ok(Self(names)),
        }
    }
}

impl std::fmt::Display for Hosts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&compress(self.0.iter().map(String::as_str)))
    }
}

impl Serialize for Hosts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hosts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = expand(&String::deserialize(deserializer)?)
            .map_err(|error| de::Error::custom(format!("not a host list: {error}")))?;
        Self::checked(names).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn expands_in_order_and_keeps_padding() {
        assert_eq!(
            expand("n[08-10],a r[1-2]x[3,5]-ib").unwrap().join(" "),
            "n08 n09 n10 a r1x3-ib r1x5-ib r2x3-ib r2x5-ib"
        );
    }

    #[test]
    fn compresses_neighbours_only() {
        assert_eq!(
            compress(["a3", "a1", "a2", "b", "n9", "n10", "a4"]),
            "a[3,1-2],b,n[9-10],a4"
        );
    }

    #[test]
    fn refuses_what_it_cannot_hold() {
        assert_eq!(expand("node[1-9999999999]"), Err(BadHostList::TooMany));
        assert_eq!(expand("a[1-1000]b[1-1000]"), Err(BadHostList::TooMany));
        assert_eq!(expand("n[3-1]"), Err(BadHostList::Range("3-1".into())));
        assert_eq!(expand("n[1"), Err(BadHostList::Brackets));
    }

    proptest! {
        #[test]
        fn expands_what_it_compresses(names in prop::collection::vec("(a|b-|c1x)[019]{0,3}", 0..20)) {
            prop_assert_eq!(expand(&compress(names.iter().map(String::as_str))), Ok(names));
        }

        #[test]
        fn gives_clean_names_or_an_error(list in r"[ab0-9,\[\]é -]{0,14}") {
            for name in expand(&list).unwrap_or_default() {
                prop_assert!(!name.is_empty() && !name.contains(['[', ']', ',']));
            }
        }
    }
}
