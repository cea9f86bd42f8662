//! One request, as a route's handler sees it.

use std::collections::HashMap;

use anyhow::{Context, Result};
use axum::body::Bytes;
use muster_client::Client;
use muster_slurm::json::Warning;
use muster_slurm::values;
use serde_json::Value;

pub(crate) struct Call {
    /// Acts as the token's owner.
    pub cluster: Client,
    pub cluster_name: String,
    /// What the end of the path names, or nothing.
    pub subject: String,
    pub query: HashMap<String, String>,
    pub body: Bytes,
    pub idempotency_key: Option<Vec<u8>>,
    pub warnings: Vec<Warning>,
}

impl Call {
    /// None if it is absent or blank.
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.query
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub(crate) fn list(&self, name: &str) -> Vec<String> {
        values::list(self.parameter(name).unwrap_or_default())
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| !is_off(value))
    }

    pub(crate) fn json(&self) -> Result<Value> {
        let text = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        serde_json::from_slice(text).context("the request's body is not JSON")
    }

    pub(crate) fn warn(&mut self, text: impl Into<String>) {
        self.warnings.push(text.into().into());
    }
}

pub(crate) fn is_off(value: &str) -> bool {
    values::yes_or_no(value) == Ok(false)
}
