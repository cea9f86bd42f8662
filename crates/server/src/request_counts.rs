//! How many requests a leader has answered, and how long they took.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::Timing;

#[derive(Clone, Default)]
pub(crate) struct RequestCounts {
    pub by_name: BTreeMap<&'static str, Timing>,
    pub by_user: BTreeMap<u32, Timing>,
}

impl RequestCounts {
    pub(crate) fn note(&mut self, name: &'static str, uid: u32, took: Duration) {
        self.by_name.entry(name).or_default().add(took);
        self.by_user.entry(uid).or_default().add(took);
    }
}
