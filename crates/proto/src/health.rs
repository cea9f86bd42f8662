//! What a node is told, so that it can check itself.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckSettings {
    /// File systems that must be mounted, and must respond.
    pub mounts: Vec<PathBuf>,
    pub check_seconds: u32,
    pub scratch_dir: PathBuf,

    /// None if the site skips the check.
    pub gpus: Option<DeclaredGpus>,
    /// Users whose jobs have run lately. None if the site skips the check.
    pub recent_users: Option<Vec<u32>>,
    pub program: Option<HealthProgram>,
    /// Set if the agent is to say how long each has been idle.
    #[serde(default)]
    pub watched_gpus: Option<DeclaredGpus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredGpus {
    pub count: u32,
    pub files: Vec<PathBuf>,
}

/// The site's own check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthProgram {
    pub file: PathBuf,
    /// With zero, it runs only when the agent starts.
    pub every_seconds: u32,
    pub only_when_idle: bool,
}

/// The reason for draining a node whose user database has failed.
pub fn cannot_look_up(user: &str) -> String {
    format!("It cannot look up users, such as {user}; check /etc/passwd, SSSD or LDAP there")
}
