//! The apps that there are: Muster's own, the site's, and the user's.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use muster_host::config::xdg_dir;
use serde::Deserialize;

const BUILT_IN: [(&str, &str); 2] = [
    ("code", include_str!("../../apps/code.toml")),
    ("jupyter", include_str!("../../apps/jupyter.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct App {
    pub title: String,
    #[serde(default)]
    pub about: String,
    /// Lines of bash that serve HTTP on the Unix socket `$MUSTER_APP_SOCKET`.
    pub command: String,
    /// It serves under `$MUSTER_APP_PATH`. Otherwise that is taken off each request's path.
    #[serde(default)]
    pub knows_path: bool,
    /// Options of `sbatch`, which the user's come after.
    #[serde(default)]
    pub options: Vec<String>,
}

/// A file with a mistake spoils only its own app.
pub(super) fn load() -> BTreeMap<String, Result<App>> {
    let read = |text: &str| toml::from_str(text).map_err(anyhow::Error::from);
    let mut all = BTreeMap::from(BUILT_IN.map(|(name, text)| (name.to_owned(), read(text))));
    let dirs = [
        Some(PathBuf::from("/etc/muster/apps")),
        std::env::var_os("MUSTER_APPS").map(PathBuf::from),
        xdg_dir("XDG_CONFIG_HOME", ".config").ok().map(|dir| dir.join("apps")),
    ];
    for entry in dirs.into_iter().flatten().flat_map(fs::read_dir).flatten().flatten() {
        let (file, path) = (entry.file_name(), entry.path());
        if let Some(name) = file.to_str().and_then(|file| file.strip_suffix(".toml")) {
            // A script with Windows line ends would not run.
            let text = fs::read_to_string(&path).map(|text| text.replace("\r\n", "\n"));
            let app = text.map_err(Into::into).and_then(|text| read(&text));
            all.insert(name.into(), app.with_context(|| path.display().to_string()));
        }
    }
    all
}

pub(super) fn find(name: &str) -> Result<App> {
    let mut all = load();
    let names = Vec::from_iter(all.keys().map(String::as_str)).join(", ");
    all.remove(name)
        .with_context(|| format!("there is no app {name:?}; the apps are {names}"))?
}
