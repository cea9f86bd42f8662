//! A field's value, with its type, so that it sorts correctly and each command can format it in its own way.

use muster_model::{ClockTime, Exit, TimeLimit, Timestamp};

use crate::printable;
use crate::values::dates;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// What a listing says in its place. Accounting leaves it blank.
    Missing(&'static str),
    Text(String),
    /// Text that sorts by the numbers with it.
    Ranked([u32; 3], String),
    Number(i64),
    /// As a part of the largest that there can be.
    Fraction(u32),
    Seconds(i64),
    Limit(TimeLimit),
    Time(Option<Timestamp>),
    Megabytes(u64),
    Kilobytes(u64),
    Bytes(u64),
    CpuMilliseconds(u64),
    /// A list such as `cpu=4,mem=2G,node=1`.
    Resources {
        cpus: u32,
        megabytes: u64,
        nodes: u32,
        /// GPUs and licences, each after a comma.
        others: String,
        billing: Option<u32>,
    },
    /// The least of several that differ.
    AtLeast(Box<Value>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Units {
    #[default]
    Fitting,
    AsKept,
    /// This power of 1024 kilobytes.
    Fixed(usize),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub accounting: bool,
    /// Times in full, as `scontrol` has them.
    pub full_times: bool,
    pub units: Units,
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Number(number.into())
    }
}

impl Value {
    pub const BLANK: Self = Self::Missing("");
    pub const NULL: Self = Self::Missing("(null)");
    pub const NOT_APPLICABLE: Self = Self::Missing("N/A");

    pub fn or_null(text: Option<impl Into<String>>) -> Self {
        text.map(Into::into)
            .filter(|text| !text.is_empty())
            .map_or(Self::NULL, Self::Text)
    }

    pub fn show(self, style: &Style) -> String {
        let in_full = style.accounting || style.full_times;
        match self {
            Self::Missing(_) if style.accounting => String::new(),
            Self::Missing(word) => word.into(),
            Self::Text(text) | Self::Ranked(_, text) if text.contains(char::is_control) => printable(&text),
            Self::Text(text) | Self::Ranked(_, text) => text,
            Self::Number(number) => number.to_string(),
            Self::Fraction(part) => format!("{:.14}", f64::from(part) / f64::from(u32::MAX)),
            Self::Seconds(seconds) if in_full || seconds >= 86_400 => ClockTime(seconds).to_string(),
            Self::Seconds(seconds @ 3600..) => {
                format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
            }
            Self::Seconds(seconds) => format!("{}:{:02}", seconds / 60, seconds % 60),
            Self::Limit(limit) => limit
                .seconds()
                .map_or("UNLIMITED".into(), |seconds| Self::Seconds(seconds).show(style)),
            Self::Time(Some(at)) if at != Timestamp::NEVER => dates::show(at),
            Self::Time(_) => if in_full { "Unknown" } else { "N/A" }.into(),
            Self::Megabytes(size) => show_size(size, 1, style.units),
            Self::Kilobytes(size) if style.units == Units::AsKept => size.saturating_mul(1024).to_string(),
            Self::Kilobytes(size) => show_size(size, 0, style.units),
            Self::Bytes(0) => "0".into(),
            Self::Bytes(size) => match style.units {
                Units::AsKept => size.to_string(),
                Units::Fixed(_) => show_size(size.div_ceil(1024), 0, style.units),
                Units::Fitting => format!("{:.2}M", size as f64 / f64::from(1 << 20)),
            },
            Self::CpuMilliseconds(ms @ 1..3_600_000) => {
                format!("{:02}:{:02}.{:03}", ms / 60_000, ms / 1000 % 60, ms % 1000)
            }
            Self::CpuMilliseconds(ms) => ClockTime((ms / 1000) as i64).to_string(),
            Self::Resources {
                cpus,
                megabytes,
                nodes,
                others,
                billing,
            } => {
                // Only accounting's lists change their unit.
                let units = if style.accounting { style.units } else { Units::Fitting };
                let rest = format!("mem={},node={nodes}", show_size(megabytes, 1, units));
                match (billing, style.accounting) {
                    (Some(billing), true) => format!("billing={billing},cpu={cpus}{others},{rest}"),
                    (Some(billing), false) => format!("cpu={cpus},{rest},billing={billing}{others}"),
                    (None, _) => format!("cpu={cpus}{others},{rest}"),
                }
            }
            Self::AtLeast(least) => least.show(style) + "+",
        }
    }
}

/// Moves up a unit only while that leaves a whole or a half, so that nothing is rounded away.
fn show_size(size: u64, kept_in: usize, units: Units) -> String {
    let mut size = size as f64;
    let mut unit = kept_in;
    match units {
        _ if size == 0.0 => return "0".into(),
        Units::AsKept => {}
        Units::Fixed(wanted) => {
            size *= 1024f64.powi(unit as i32 - wanted as i32);
            unit = wanted;
        }
        Units::Fitting => {
            while size >= 1024.0 && size % 512.0 == 0.0 && unit < 4 {
                size /= 1024.0;
                unit += 1;
            }
        }
    }
    format!(
        "{size:.*}{}",
        if size.fract() == 0.0 { 0 } else { 2 },
        ["K", "M", "G", "T", "P"][unit]
    )
}

/// `status:signal`.
pub fn exit_code(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("{code}:0"),
        Exit::Signal(signal) => format!("0:{signal}"),
        Exit::OutOfMemory => "0:125".into(),
    }
}
