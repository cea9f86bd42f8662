//! What `--json`, `--yaml` and the REST API give. The members have the names and forms of Slurm's data parser v0.0.44.
//!
//! Typed clients fail on a member that is missing. So one for which Muster has no fact is there all the same, with its
//! type's default, which is what Slurm gives for "not set".

pub mod accounted;
mod accounted_steps;
pub mod accounts;
pub mod common;
mod job_resources;
pub mod jobs;
pub mod limits;
pub mod node_groups;
pub mod nodes;
pub mod partitions;
pub mod reservations;
mod resume;
pub mod server;
pub mod shares;
pub mod steps;

use schemars::JsonSchema;
use serde::Serialize;

pub use self::resume::resume_file;
use crate::SLURM_VERSION;
use crate::values::Parsed;

/// Scripts take this to mean that `sacct` and `sacctmgr` work.
pub(crate) const ACCOUNTING_STORAGE: &str = "accounting_storage/slurmdbd";

/// The earlier ones get the same answers as the last.
pub const VERSIONS: [&str; 4] = ["v0.0.41", "v0.0.42", "v0.0.43", "v0.0.44"];
pub const LATEST: &str = VERSIONS[VERSIONS.len() - 1];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Json,
    Yaml,
}

/// What `--json` or `--yaml` has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Markup {
    pub language: Language,
    pub version: &'static str,
}

impl Markup {
    /// `version` may be empty, or have flags after a plus, as in `v0.0.44+fast`.
    pub fn parse(language: Language, version: &str) -> Parsed<Self> {
        let mut words = version.trim_start_matches("data_parser/").split('+');
        let version = match words.next().unwrap_or_default() {
            "" | "latest" => Some(LATEST),
            name => VERSIONS.into_iter().find(|known| *known == name),
        };
        let version = version.ok_or_else(|| format!("write one of {}", VERSIONS.join(", ")))?;
        match words.find(|flag| *flag != "fast") {
            Some(flag) => Err(format!("Muster has only the usual forms, and not those of +{flag}")),
            None => Ok(Self { language, version }),
        }
    }

    /// For a terminal.
    pub fn write(self, document: &impl Serialize) -> Result<String, String> {
        match self.language {
            Language::Json => serde_json::to_string_pretty(document)
                .map(printable)
                .map_err(|error| error.to_string()),
            Language::Yaml => serde_norway::to_string(document).map_err(|error| error.to_string()),
        }
    }
}

/// Ends the line, and escapes the control characters that JSON lets through and terminals act on.
pub fn printable(json: String) -> String {
    let escape = |json: String, c: char| {
        if json.contains(c) {
            json.replace(c, &format!("\\u{:04x}", c as u32))
        } else {
            json
        }
    };
    if json.is_ascii() {
        return escape(json, '\u{7f}') + "\n";
    }
    ('\u{7f}'..='\u{9f}').fold(json, escape) + "\n"
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{Body}Document")]
pub struct Document<Body> {
    #[serde(flatten)]
    pub body: Body,
    pub meta: Meta,
    pub errors: Vec<Error>,
    pub warnings: Vec<Warning>,
}

/// The body of a document that has only its errors and warnings to tell.
#[derive(Default, Serialize, JsonSchema)]
pub struct Empty {}

#[derive(Serialize, JsonSchema)]
pub struct Error {
    pub description: String,
    pub error_number: i32,
    pub error: String,
    pub source: String,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Warning {
    pub description: String,
    pub source: String,
}

impl From<String> for Warning {
    fn from(description: String) -> Self {
        Self {
            description,
            source: String::new(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Meta {
    pub plugin: Plugin,
    pub client: Caller,
    pub command: Vec<String>,
    slurm: Slurm,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Plugin {
    pub r#type: &'static str,
    pub name: &'static str,
    data_parser: String,
    accounting_storage: &'static str,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Caller {
    pub source: String,
    pub user: String,
    pub group: String,
}

#[derive(Serialize, JsonSchema)]
struct Slurm {
    version: Release,
    release: &'static str,
    cluster: String,
}

#[derive(Serialize, JsonSchema)]
struct Release {
    major: &'static str,
    minor: &'static str,
    micro: &'static str,
}

impl Meta {
    pub fn new(cluster: &str, version: &str) -> Self {
        let mut numbers = SLURM_VERSION.split('.');
        let [major, minor, micro] = [(); 3].map(|()| numbers.next().unwrap_or_default());
        Self {
            plugin: Plugin {
                data_parser: format!("data_parser/{version}"),
                accounting_storage: ACCOUNTING_STORAGE,
                ..Plugin::default()
            },
            client: Caller::default(),
            command: Vec::new(),
            slurm: Slurm {
                version: Release { major, minor, micro },
                release: SLURM_VERSION,
                cluster: cluster.into(),
            },
        }
    }
}
