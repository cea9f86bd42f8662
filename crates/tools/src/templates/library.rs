//! The templates of job scripts: the user's, the site's and Muster's own, which win in that order.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use muster_host::config::xdg_dir;
use serde::Serialize;

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../templates/", $name, ".sh")))),*] };
}

/// One whose name starts with `_` is a part of others, and no kind of job.
const BUILT_IN: [(&str, &str); 14] = built_in!(
    "serial",
    "openmp",
    "mpi",
    "hybrid",
    "gpu",
    "array",
    "matlab",
    "checkpoint",
    "training",
    "_directives",
    "_tasks",
    "_start",
    "_pool",
    "_matlab-session"
);
/// The usual `{#` is in the shell's `${#name}`.
const COMMENT: (&str, &str) = ("<#", "#>");

/// Each template's text, by name.
pub struct Templates(BTreeMap<String, String>);

impl Templates {
    pub fn load() -> Result<Self> {
        let mut all = BTreeMap::from(BUILT_IN.map(|(name, text)| (name.into(), text.into())));
        let named = std::env::var_os("MUSTER_TEMPLATES").map(PathBuf::from);
        let personal = xdg_dir("XDG_CONFIG_HOME", ".config")?.join("templates");
        let usual = ["/etc/muster/templates".into(), personal].map(|dir: PathBuf| Some(dir).filter(|dir| dir.exists()));
        for dir in [&usual[0], &named, &usual[1]].into_iter().flatten() {
            for entry in fs::read_dir(dir).with_context(|| format!("cannot read the templates in {}", dir.display()))? {
                let path = entry?.path();
                if let Some(name) = path
                    .file_name()
                    .and_then(|name| name.to_str()?.strip_suffix(".sh"))
                    .filter(|name| !name.starts_with('.'))
                {
                    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
                    all.insert(
                        name.into(),
                        String::from_utf8(muster_slurm::script::plain(text.as_bytes()))?,
                    );
                }
            }
        }
        Ok(Self(all))
    }

    /// The kinds, each with the comment that it opens with.
    pub fn kinds(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .filter(|(name, _)| !name.starts_with('_'))
            .map(|(name, text)| {
                let about = text.strip_prefix(COMMENT.0).and_then(|rest| rest.split_once(COMMENT.1));
                (name.as_str(), about.map_or("", |(about, _)| about.trim()))
            })
    }

    pub fn render(&self, name: &str, values: &impl Serialize) -> Result<String> {
        let mut engine = Environment::new();
        engine.set_syntax(
            SyntaxConfig::builder()
                .comment_delimiters(COMMENT.0, COMMENT.1)
                .build()?,
        );
        engine.set_auto_escape_callback(|_| AutoEscape::None);
        engine.set_undefined_behavior(UndefinedBehavior::Strict);
        engine.set_trim_blocks(true);
        engine.set_keep_trailing_newline(true);
        let all = self.0.clone();
        engine.set_loader(move |name| Ok(all.get(name).cloned()));
        let rendered = engine.get_template(name).and_then(|template| template.render(values));
        // Nothing may come before the #! line.
        rendered
            .map(|text| text.trim_start().into())
            .map_err(|error| anyhow!("there is a mistake in the template {name}.sh: {error}"))
    }
}
