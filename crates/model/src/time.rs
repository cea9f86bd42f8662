//! Instants and time limits.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const NEVER: Self = Self(i64::MAX);

    pub fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub fn seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }

    pub fn plus_seconds(self, seconds: i64) -> Self {
        self.plus_ms(seconds.saturating_mul(1000))
    }

    pub fn plus_ms(self, ms: i64) -> Self {
        Self(self.0.saturating_add(ms))
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(
            time.duration_since(UNIX_EPOCH)
                .map_or(0, |since| since.as_millis() as i64),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TimeLimit {
    Minutes(u32),
    Unlimited,
}

impl TimeLimit {
    pub fn seconds(self) -> Option<i64> {
        match self {
            Self::Minutes(minutes) => Some(i64::from(minutes) * 60),
            Self::Unlimited => None,
        }
    }

    /// Rounded up.
    pub fn covering(time: Duration) -> Self {
        u32::try_from(time.as_millis().div_ceil(60_000).max(1)).map_or(Self::Unlimited, Self::Minutes)
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        self.seconds()
            .map_or(Timestamp::NEVER, |seconds| start.plus_seconds(seconds))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write minutes, minutes:seconds, hours:minutes:seconds, days-hours, days-hours:minutes[:seconds] or unlimited")]
pub struct BadTimeLimit;

impl FromStr for TimeLimit {
    type Err = BadTimeLimit;

    /// Seconds round up to a minute, and zero means no limit.
    fn from_str(text: &str) -> Result<Self, BadTimeLimit> {
        if ["unlimited", "infinite", "-1"]
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word))
        {
            return Ok(Self::Unlimited);
        }
        match text.parse::<ClockTime>()?.0.unsigned_abs().div_ceil(60) {
            0 => Ok(Self::Unlimited),
            total => u32::try_from(total).map(Self::Minutes).map_err(|_| BadTimeLimit),
        }
    }
}

impl FromStr for ClockTime {
    type Err = BadTimeLimit;

    /// It is written as a time limit is.
    fn from_str(text: &str) -> Result<Self, BadTimeLimit> {
        let number = |digits: &str| match digits.parse::<u32>() {
            Ok(number) if !digits.starts_with('+') => Ok(i64::from(number)),
            _ => Err(BadTimeLimit),
        };
        let (days, clock) = match text.split_once('-') {
            Some((days, clock)) => (Some(number(days)?), clock),
            None => (None, text),
        };
        let parts = clock.split(':').map(number).collect::<Result<Vec<_>, _>>()?;
        let (hours, minutes, seconds) = match (days, parts.as_slice()) {
            (None, &[minutes]) => (0, minutes, 0),
            (None, &[minutes, seconds]) => (0, minutes, seconds),
            (Some(_), &[hours]) => (hours, 0, 0),
            (Some(_), &[hours, minutes]) => (hours, minutes, 0),
            (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
            _ => return Err(BadTimeLimit),
        };
        Ok(Self(((days.unwrap_or(0) * 24 + hours) * 60 + minutes) * 60 + seconds))
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.seconds() {
            Some(seconds) => ClockTime(seconds).fmt(f),
            None => f.write_str("UNLIMITED"),
        }
    }
}

/// Shows seconds as `[days-]hh:mm:ss`.
pub struct ClockTime(pub i64);

impl fmt::Display for ClockTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0;
        if seconds >= 86_400 {
            write!(f, "{}-", seconds / 86_400)?;
        }
        write!(
            f,
            "{:02}:{:02}:{:02}",
            seconds / 3600 % 24,
            seconds / 60 % 60,
            seconds % 60
        )
    }
}

/// A time limit that is written as it is for a job, such as `"1-12:00:00"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WrittenTime(pub TimeLimit);

impl Serialize for WrittenTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for WrittenTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)
            .map_err(|_: D::Error| de::Error::custom("a time goes in quotes, such as \"04:00:00\""))?;
        text.parse()
            .map(Self)
            .map_err(|error| de::Error::custom(format!("not a time limit: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_every_form() {
        for (text, minutes) in [
            ("90", 90),
            ("2:30", 3),
            ("1:30:00", 90),
            ("1-12", 2160),
            ("0-2:15", 135),
            ("1-0:0:1", 1441),
        ] {
            assert_eq!(text.parse(), Ok(TimeLimit::Minutes(minutes)), "{text}");
        }
        assert_eq!("0".parse(), Ok(TimeLimit::Unlimited));
        for text in ["1h", "1:2:3:4", "1.5", "", "-5", "+5", "4294967295-0"] {
            assert_eq!(text.parse::<TimeLimit>(), Err(BadTimeLimit), "{text}");
        }
    }

    proptest! {
        #[test]
        fn reads_what_it_prints(minutes in 1u32..) {
            let limit = TimeLimit::Minutes(minutes);
            prop_assert_eq!(limit.to_string().parse(), Ok(limit));
        }
    }
}
