//! How a job outlasts its hardware.

use bstr::BString;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecoveryConfig {
    /// How long a job that has lost a node keeps its others.
    pub hold_seconds: u32,
    /// A node that is out of touch ends its batch jobs by itself, before the server starts them elsewhere.
    pub leases: bool,
}

impl Default for RecoveryConfig {
    fn default() -> Self {
        Self {
            hold_seconds: 600,
            leases: false,
        }
    }
}

impl RecoveryConfig {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A batch job is started again when it has shown no progress for so long.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HangWatch {
    pub seconds: u32,
    /// Files and directories whose change is progress, as that of the job's logs is. They are file name patterns.
    pub paths: Vec<BString>,
}

/// Why Muster itself ended an attempt that was running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lapse {
    Hung { seconds: u32 },
    IdleGpus { seconds: u32 },
}
