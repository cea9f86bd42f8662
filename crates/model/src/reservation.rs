//! Nodes, cores and licences that are set aside for a time.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub name: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub nodes: Vec<String>,
    /// The partition for the reservation's jobs that name none.
    pub partition: Option<String>,
    /// A job must match each of these two lists that is not empty. An account stands for those below it too.
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    /// The reservation may overlap other reservations, and keeps their jobs out too.
    pub is_maintenance: bool,
    pub may_overlap: bool,
    /// The reservation may have nodes on which jobs will still be running.
    pub ignores_jobs: bool,
    pub repeats_after_days: Option<u32>,
    pub comment: Option<String>,
    /// For the nodes that are not reserved whole, how many of their cores are.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cores: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub licences: BTreeMap<String, u32>,
    /// The reservation floats: it always begins this far ahead. The server works the number out from `start`.
    pub lead_seconds: Option<u32>,
    /// Its users' jobs run in it unasked.
    pub is_magnetic: bool,
    /// Its jobs may use other nodes and other times too.
    pub is_flexible: bool,
    /// Its jobs may use other nodes too.
    pub admits_any_nodes: bool,
    pub replaces_lost_nodes: bool,
}

impl Reservation {
    pub fn is_active(&self, now: Timestamp) -> bool {
        self.lead_seconds.is_none() && (self.start..self.end).contains(&now)
    }

    pub fn overlaps(&self, start: Timestamp, end: Timestamp) -> bool {
        self.start_seen_from(start) < end && (self.lead_seconds.is_some() || start < self.end)
    }

    pub fn start_seen_from(&self, now: Timestamp) -> Timestamp {
        self.lead_seconds
            .map_or(self.start, |lead| now.plus_seconds(lead.into()))
    }

    /// With the dates that it has now, if it floats.
    pub fn seen_from(&self, now: Timestamp) -> Self {
        let start = self.start_seen_from(now);
        let end = match self.end {
            Timestamp::NEVER => self.end,
            end => end.plus_ms(start.0.saturating_sub(self.start.0)),
        };
        Self {
            start,
            end,
            ..self.clone()
        }
    }

    /// Moves one that repeats on to its first time that has not ended, at the same hours by the host's clock.
    pub fn repeat_until_after(&mut self, now: Timestamp) {
        self.repeat_in_zone(now, &TimeZone::system());
    }

    fn repeat_in_zone(&mut self, now: Timestamp, zone: &TimeZone) {
        let Some(period) = self.repeats_after_days.map(|days| i64::from(days.max(1))) else {
            return;
        };
        let later = |time: Timestamp, days: i64| {
            let local = jiff::Timestamp::from_millisecond(time.0)
                .ok()?
                .to_zoned_datetime(zone.clone());
            let moved = local.checked_add(jiff::Span::new().try_days(days).ok()?).ok()?;
            Some(Timestamp(moved.timestamp().as_millisecond()))
        };
        let missed = now.since(self.end).as_secs() as i64 / (period * 86_400);
        let mut times =
            (missed..).map_while(|count| later(self.start, count * period).zip(later(self.end, count * period)));
        if let Some(next) = times.find(|&(_, end)| end > now) {
            (self.start, self.end) = next;
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReservationChange {
    /// With a count, the server picks that many of its nodes. Without a name, it makes one up.
    Create(Reservation, Option<u32>),
    Update(Reservation, Option<u32>),
    Delete(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_keeps_its_local_hour_when_the_clocks_change() {
        let at = |text: &str| Timestamp(text.parse::<jiff::Timestamp>().unwrap().as_millisecond());
        let mut class = Reservation {
            start: at("2027-03-24T09:00+01:00"),
            end: at("2027-03-24T11:00+01:00"),
            repeats_after_days: Some(7),
            ..Reservation::default()
        };
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        class.repeat_in_zone(class.start, &zone);
        assert_eq!(class.start, at("2027-03-24T09:00+01:00"));
        class.repeat_in_zone(at("2027-04-01T00:00Z"), &zone);
        assert_eq!(
            [class.start, class.end],
            [at("2027-04-07T09:00+02:00"), at("2027-04-07T11:00+02:00")]
        );
    }
}
