//! Dates and times, in the local time zone.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{ToSpan, ZonedDateTime};
use muster_model::{Filter, Timestamp};

use super::Parsed;

const ISO: &str = "%Y-%m-%dT%H:%M:%S";

/// Which way to look for a time that is given without a date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Looking {
    Ahead,
    Back,
}

pub fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

fn local(at: Timestamp) -> Option<ZonedDateTime> {
    Some(
        jiff::Timestamp::from_millisecond(at.0)
            .ok()?
            .to_zoned_datetime(TimeZone::system()),
    )
}

pub fn parse(text: &str, looking: Looking) -> Parsed<Timestamp> {
    parse_in(TimeZone::system(), text, looking)
}

pub(crate) fn parse_in(zone: TimeZone, text: &str, looking: Looking) -> Parsed<Timestamp> {
    let now = jiff::Timestamp::now().to_zoned_datetime(zone);
    let parsed = parse_at(&text.trim().to_ascii_lowercase(), looking, &now);
    parsed.ok_or_else(|| "write such as 2030-01-31, 2030-01-31T16:00, 16:00, tomorrow or now+2hours".into())
}

fn parse_at(text: &str, looking: Looking, now: &ZonedDateTime) -> Option<Timestamp> {
    if let Some(offset) = text.strip_prefix("now") {
        return Some(Timestamp(now.timestamp().as_millisecond()).plus_seconds(offset_seconds(offset)?));
    }
    if let Some(seconds) = text.strip_prefix("uts") {
        return seconds.parse().ok().map(Timestamp::from_seconds);
    }
    let mut splits = text
        .match_indices(['t', '-', ' '])
        .map(|(at, _)| (&text[..at], &text[at + 1..]));
    let at = if let Some(date) = date(text, now) {
        date.to_datetime(Time::midnight())
    } else if let Some(time) = time(text) {
        let has_passed = looking == Looking::Ahead && time < now.time();
        now.date()
            .checked_add(i32::from(has_passed).days())
            .ok()?
            .to_datetime(time)
    } else {
        let both = |day: &str, clock: &str| Some(date(day.trim(), now)?.to_datetime(time(clock.trim())?));
        splits.find_map(|(first, second)| both(first, second).or_else(|| both(second, first)))?
    };
    Some(Timestamp(
        at.to_zoned_datetime(now.time_zone().clone())
            .ok()?
            .timestamp()
            .as_millisecond(),
    ))
}

/// `+90`, `-1hour` or nothing.
fn offset_seconds(text: &str) -> Option<i64> {
    if text.is_empty() {
        return Some(0);
    }
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [
        ("seconds", 1),
        ("minutes", 60),
        ("hours", 3600),
        ("days", 86_400),
        ("weeks", 604_800),
    ];
    let (_, seconds) = units.into_iter().find(|(name, _)| name.starts_with(unit))?;
    number
        .trim()
        .parse::<i32>()
        .ok()
        .filter(|_| number.starts_with(['+', '-']))
        .map(|count| i64::from(count) * seconds)
}

fn date(text: &str, now: &ZonedDateTime) -> Option<Date> {
    let numbers = |separator: &[char]| {
        text.split(separator)
            .map(|part| part.parse::<i16>().ok())
            .collect::<Option<Vec<_>>>()
    };
    let pairs = || {
        text.as_bytes()
            .chunks(2)
            .map(|pair| str::from_utf8(pair).ok()?.parse().ok())
            .collect::<Option<Vec<i16>>>()
    };
    let (year, month, day) = match text {
        "today" => return Some(now.date()),
        "tomorrow" => return now.date().tomorrow().ok(),
        "yesterday" => return now.date().yesterday().ok(),
        _ if text.contains('-') => numbers(&['-'])
            .and_then(|parts| <[i16; 3]>::try_from(parts).ok())
            .filter(|parts| parts[0] > 999)?
            .into(),
        _ => match *if text.contains(['/', '.']) {
            numbers(&['/', '.'])
        } else {
            pairs()
        }? {
            [month, day] => (now.year(), month, day),
            [month, day, year] => (if year < 100 { year + 2000 } else { year }, month, day),
            _ => return None,
        },
    };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn time(text: &str) -> Option<Time> {
    let named = [
        ("midnight", 0),
        ("elevenses", 11),
        ("noon", 12),
        ("fika", 15),
        ("teatime", 16),
    ];
    if let Some((_, hour)) = named.into_iter().find(|(name, _)| *name == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let half_day = [("am", 0), ("pm", 12)]
        .into_iter()
        .find_map(|(suffix, hours)| Some((text.strip_suffix(suffix)?.trim_end(), hours)));
    let parts: Vec<i8> = half_day
        .map_or(text, |(clock, _)| clock)
        .split(':')
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let (hour, minute, second) = match *parts {
        [hour] if half_day.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    Time::new(half_day.map_or(hour, |(_, hours)| hour % 12 + hours), minute, second, 0).ok()
}

/// What a query of past jobs covers, where it leaves one end or both unsaid.
pub fn accounting_window(
    filter: &Filter,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
) -> Parsed<(Option<Timestamp>, Option<Timestamp>)> {
    let has_states = !filter.states.is_empty();
    let usual_to = from.filter(|_| has_states).map(|from| from.plus_seconds(1));
    let usual_from = || match (filter.jobs.is_empty(), has_states) {
        (true, false) => Some(start_of_today()),
        (true, true) => Some(now()),
        (false, _) => has_states.then(Timestamp::default),
    };
    match (from.or_else(usual_from), to.or(usual_to)) {
        (Some(from), Some(to)) if from > to => Err(format!(
            "Start time ({}) requested is after end time ({})\nGive a --starttime that is before the --endtime.",
            iso(from),
            iso(to)
        )),
        window => Ok(window),
    }
}

pub fn start_of_today() -> Timestamp {
    parse("today", Looking::Back).unwrap_or_default()
}

pub fn format(at: Timestamp, pattern: &str) -> String {
    local(at)
        .and_then(|at| jiff::fmt::strtime::format(pattern, &at).ok())
        .unwrap_or_else(|| "Unknown".into())
}

pub fn iso(at: Timestamp) -> String {
    format(at, ISO)
}

/// Formats a time as `SLURM_TIME_FORMAT` says.
pub fn show(at: Timestamp) -> String {
    match std::env::var("SLURM_TIME_FORMAT").as_deref() {
        Ok("relative") => {
            let days = local(at)
                .zip(local(now()))
                .map_or(0, |(at, now)| (at.date() - now.date()).get_days());
            let pattern = match days {
                0 => "%H:%M:%S",
                -1 => "Ystday %H:%M",
                1 => "Tomorr %H:%M",
                2..=6 => "%a %H:%M",
                -365..=365 => "%-d %b %H:%M",
                _ => "%-d %b %Y",
            };
            format(at, pattern)
        }
        Ok(pattern) if pattern.contains('%') => format(at, pattern),
        _ => iso(at),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str, looking: Looking) -> Option<String> {
        let now = jiff::civil::date(2030, 3, 10)
            .at(14, 0, 0, 0)
            .to_zoned_datetime(TimeZone::UTC)
            .unwrap();
        parse_at(text, looking, &now).map(|at| {
            jiff::Timestamp::from_millisecond(at.0)
                .unwrap()
                .strftime(ISO)
                .to_string()
        })
    }

    #[test]
    fn reads_every_form() {
        for (text, expected) in [
            ("now+90", "2030-03-10T14:01:30"),
            ("now-1hour", "2030-03-10T13:00:00"),
            ("teatime", "2030-03-10T16:00:00"),
            ("9:30", "2030-03-11T09:30:00"),
            ("3pm", "2030-03-10T15:00:00"),
            ("tomorrow", "2030-03-11T00:00:00"),
            ("0401", "2030-04-01T00:00:00"),
            ("04/01/31-08:15", "2031-04-01T08:15:00"),
        ] {
            assert_eq!(read(text, Looking::Ahead).as_deref(), Some(expected), "{text}");
        }
        assert_eq!(read("9:30", Looking::Back).as_deref(), Some("2030-03-10T09:30:00"));
        for text in ["someday", "now5", "2030-02-30", "25:00", "é"] {
            assert_eq!(read(text, Looking::Ahead), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn reads_what_it_prints(seconds in 0..4_000_000_000i64) {
            let text = jiff::Timestamp::from_second(seconds).unwrap().strftime(ISO).to_string();
            prop_assert_eq!(read(&text.to_lowercase(), Looking::Ahead), Some(text));
        }
    }
}
