//! Times that come again, written as in a crontab, in the host's time zone.

use std::str::FromStr;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

const MAX_BYTES: usize = 1000;

/// Five fields, or a word such as `@daily`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Recurrence(pub String);

impl Recurrence {
    pub fn next_after(&self, time: Timestamp) -> Result<Timestamp, String> {
        if self.0.len() > MAX_BYTES || ![1, 5].contains(&self.0.split_whitespace().count()) {
            return Err("write minute, hour, day, month and day of the week, or a word such as @daily".into());
        }
        let schedule = croner::Cron::from_str(&self.0).map_err(|error| error.to_string())?;
        let start = jiff::Timestamp::from_second(time.seconds()).map_err(|error| error.to_string())?;
        let next = schedule.find_next_occurrence(&start.to_zoned_datetime(TimeZone::system()), false);
        Ok(Timestamp(
            next.map_err(|_| "that time never comes")?.timestamp().as_millisecond(),
        ))
    }
}
