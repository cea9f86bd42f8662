//! Why a request fails, as a status and in Slurm's form.

use std::fmt;

use axum::http::StatusCode;
use muster_client::{Refused, UNREACHABLE};
use muster_model::Refusal;
use muster_slurm::json;

/// Slurm's numbers for the errors that clients are known to look for.
const UNSPECIFIED: i32 = -1;
const ACCESS_DENIED: i32 = 2002;
const INVALID_JOB_ID: i32 = 2017;
const AUTHENTICATION: i32 = 1007;

#[derive(Debug)]
pub(crate) struct Failure {
    pub status: StatusCode,
    number: i32,
    message: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let number = if status == StatusCode::UNAUTHORIZED {
            AUTHENTICATION
        } else {
            UNSPECIFIED
        };
        Self {
            status,
            number,
            message: message.into(),
        }
    }

    pub(crate) fn not_found(kind: &str, name: &str) -> anyhow::Error {
        Self::new(StatusCode::NOT_FOUND, format!("There is no {kind} {name:?}")).into()
    }

    /// The message's first line is Slurm's phrase.
    pub(crate) fn error(&self, source: &str) -> json::Error {
        json::Error {
            description: self.message.replace('\n', ": "),
            error_number: self.number,
            error: self.message.lines().next().unwrap_or_default().into(),
            source: source.into(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        let (status, number) = match error.downcast_ref().map(|Refused(refusal)| refusal) {
            Some(Refusal::BadToken(_)) => (StatusCode::UNAUTHORIZED, AUTHENTICATION),
            Some(Refusal::NotOwner { .. } | Refusal::NeedsRole(..)) => (StatusCode::FORBIDDEN, ACCESS_DENIED),
            Some(Refusal::UnknownJob(_) | Refusal::UnknownStep(..)) => (StatusCode::NOT_FOUND, INVALID_JOB_ID),
            Some(Refusal::WrongState { .. }) => (StatusCode::CONFLICT, UNSPECIFIED),
            Some(Refusal::Unavailable(_)) => (StatusCode::SERVICE_UNAVAILABLE, UNSPECIFIED),
            None if message.starts_with(UNREACHABLE) => (StatusCode::SERVICE_UNAVAILABLE, UNSPECIFIED),
            _ => (StatusCode::BAD_REQUEST, UNSPECIFIED),
        };
        error.downcast().unwrap_or(Self {
            status,
            number,
            message,
        })
    }
}
