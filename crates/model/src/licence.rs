//! Licences, whose seats jobs share with people outside the cluster.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Licence {
    pub name: String,
    pub total: u32,
    pub used: u32,
    pub free: u32,
    pub outside: Option<ExternalLicenceUse>,
    /// Why the count of seats outside is not up to date.
    pub fault: Option<String>,
}

/// What a licence server says of one feature.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LicenceReading {
    pub feature: String,
    pub issued: u32,
    pub in_use: u32,
    /// The hosts that have seats, and how many each has, if it lists them.
    pub checkouts: Vec<(String, u32)>,
}

/// What was last made of a reading.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExternalLicenceUse {
    pub licence: String,
    pub issued: u32,
    pub taken: u32,
    pub at: Timestamp,
}
