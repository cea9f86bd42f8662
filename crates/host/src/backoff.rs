//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses that double up to a limit. Each is up to twice its nominal length, at random, so that programs which lost a
/// server together do not all come back together.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let doubling = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
        Self(doubling.with_jitter().without_max_times().build())
    }

    pub fn next_pause(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }
}
