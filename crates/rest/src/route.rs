//! A route is described once, for the service and for the OpenAPI description.

use anyhow::Result;
use axum::http::Method;
use muster_slurm::json::{Document, Meta};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

use crate::call::Call;
use crate::members::Member;

type Handler = Box<dyn Fn(Call, Meta) -> Result<Vec<u8>> + Send + Sync>;

pub(crate) struct Route {
    pub method: Method,
    /// Such as `slurm/job/{job_id}`. The version goes after the first part.
    path: &'static str,
    pub summary: &'static str,
    pub query: &'static [&'static str],
    pub body: Option<&'static [Member]>,
    pub answer: fn(&mut SchemaGenerator) -> Schema,
    pub handler: Handler,
}

impl Route {
    pub(crate) fn new<Body: Serialize + JsonSchema + 'static>(
        method: Method,
        path: &'static str,
        summary: &'static str,
        handle: fn(&mut Call) -> Result<Body>,
    ) -> Self {
        let handler = move |mut call: Call, meta| {
            let body = handle(&mut call)?;
            Ok(serde_json::to_vec(&Document {
                body,
                meta,
                errors: Vec::new(),
                warnings: call.warnings,
            })?)
        };
        Self {
            method,
            path,
            summary,
            query: &[],
            body: None,
            answer: SchemaGenerator::subschema_for::<Document<Body>>,
            handler: Box::new(handler),
        }
    }

    pub(crate) fn query(self, query: &'static [&'static str]) -> Self {
        Self { query, ..self }
    }

    pub(crate) fn body(self, members: &'static [Member]) -> Self {
        Self {
            body: Some(members),
            ..self
        }
    }

    pub(crate) fn path(&self, version: &str) -> String {
        format!("/{}", self.path.replacen('/', &format!("/{version}/"), 1))
    }

    /// The name of what the end of the path stands for.
    pub(crate) fn subject(&self) -> Option<&'static str> {
        self.path.strip_suffix('}')?.split('{').nth(1)
    }

    pub(crate) fn is_accounting(&self) -> bool {
        self.path.starts_with("slurmdb/")
    }
}
