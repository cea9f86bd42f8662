//! How every route answers, refuses, and tells a page's own requests from other sites'.

use anyhow::{Error, Result};
use axum::Json;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use muster_client::Refused;
use muster_model::Refusal;
use serde::Serialize;
use serde_json::json;

/// The work blocks, as every command's does.
pub(crate) async fn answer<T: Serialize>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Response {
    respond(blocking(|| Ok(Json(work()?).into_response())).await)
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

pub(crate) fn respond(outcome: Result<impl IntoResponse>) -> Response {
    outcome.map_or_else(|error| failure(&error), IntoResponse::into_response)
}

fn failure(error: &Error) -> Response {
    let status = match error.downcast_ref() {
        Some(Refused(Refusal::NotOwner { .. } | Refusal::NeedsRole(..))) => StatusCode::FORBIDDEN,
        _ => StatusCode::BAD_REQUEST,
    };
    refuse(status, &format!("{error:#}"))
}

pub(crate) fn refuse(status: StatusCode, why: &str) -> Response {
    (status, Json(json!({ "error": why }))).into_response()
}

pub(crate) fn refuse_other_site() -> Response {
    refuse(StatusCode::FORBIDDEN, "requests from other sites are refused")
}

/// A value that is not text counts as empty, and so matches nothing.
pub(crate) fn field<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Whether no browser says that a page of another origin caused the request. A link may, where `is_entry`.
pub(crate) fn is_from(origin: &str, headers: &HeaderMap, is_entry: bool) -> bool {
    let is_link = is_entry && field(headers, "sec-fetch-mode") == Some("navigate");
    field(headers, "origin").is_none_or(|shown| shown == origin)
        && (is_link || field(headers, "sec-fetch-site").is_none_or(|site| ["same-origin", "none"].contains(&site)))
}

/// As [`is_from`], for a server on loopback. Its port can be any, at the far end of a tunnel.
pub(crate) fn is_from_loopback(headers: &HeaderMap, is_entry: bool) -> bool {
    let authority = field(headers, "host").unwrap_or_default();
    let host = authority.trim_end_matches(|c: char| c.is_ascii_digit());
    ["127.0.0.1", "localhost", "[::1]"].contains(&host.trim_end_matches(':'))
        && is_from(&format!("http://{authority}"), headers, is_entry)
}

/// `form_target` is where the page's forms may be sent.
pub(crate) fn protect(response: &mut Response, form_target: &str) {
    let policy = format!(
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action {form_target}"
    );
    let headers = response.headers_mut();
    if let Ok(policy) = policy.try_into() {
        headers.insert("content-security-policy", policy);
    }
    for (name, value) in [
        // With no referrer at all, a form's origin would be hidden too.
        ("referrer-policy", "strict-origin"),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// A worker is its user's to tamper with, and whatever it sends must not run as a page or a script of the portal's.
pub(crate) fn defuse(response: &mut Response) {
    const HARMLESS: [&str; 7] = [
        "application/json",
        "text/plain",
        "text/csv",
        "image/png",
        "image/jpeg",
        "image/gif",
        "application/octet-stream",
    ];
    let kind = field(response.headers(), "content-type").and_then(|kind| kind.split(';').next());
    let kind = HARMLESS.into_iter().find(|harmless| kind == Some(harmless));
    let kind = HeaderValue::from_static(kind.unwrap_or("application/octet-stream"));
    response.headers_mut().insert("content-type", kind);
}
