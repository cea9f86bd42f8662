//! What the server does on its own, beside answering requests.

pub(crate) mod licences;
pub(crate) mod metrics;
pub(crate) mod programs;
pub(crate) mod upkeep;
