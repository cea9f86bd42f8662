//! The origin at which apps are opened.
//!
//! A browser gets in only by a form on the portal's own page, and then only to its own user's apps. So no one's app can
//! be made to load in another person's browser, where it would share an origin with theirs.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::HOST;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{any, post};
use axum::{Form, Router};
use serde::Deserialize;

use super::cookies;
use super::sessions::Key;
use super::state::Portal;
use crate::reply::{self, field};

#[derive(Deserialize)]
struct Entry {
    ticket: String,
    path: String,
}

pub(super) fn routes(portal: Arc<Portal>) -> Router {
    Router::new()
        .route("/enter", post(enter))
        .route("/app/{*rest}", any(to_app))
        .fallback(async |State(portal): State<Arc<Portal>>| turn_away(&portal))
        .with_state(portal)
}

fn turn_away(portal: &Portal) -> Response {
    let why = format!("Open your apps from the portal, at {}", portal.config.url);
    (StatusCode::FORBIDDEN, why).into_response()
}

async fn enter(State(portal): State<Arc<Portal>>, headers: HeaderMap, Form(entry): Form<Entry>) -> Response {
    let config = &portal.config;
    let is_sound = field(&headers, "origin") == Some(&config.url.to_string())
        && entry.path.starts_with("/app/")
        && entry.path.chars().all(|c| c.is_ascii_alphanumeric() || c == '/');
    let session = portal.sessions.find(Key::AppTicket, &entry.ticket).filter(|_| is_sound);
    match session.map(|session| portal.sessions.add_key(Key::Apps, &session)) {
        Some(Ok(key)) => {
            let cookie = cookies::APPS.set(&key, config.session_seconds(), config.url.is_secure);
            ([cookie], Redirect::to(&entry.path)).into_response()
        }
        _ => turn_away(&portal),
    }
}

async fn to_app(State(portal): State<Arc<Portal>>, mut request: Request) -> Response {
    let origin = portal.config.app_url();
    let is_own = reply::is_from(&origin.to_string(), request.headers(), request.method() == Method::GET);
    let Some(session) = portal
        .session(cookies::APPS, Key::Apps, request.headers())
        .filter(|_| is_own)
    else {
        return turn_away(&portal);
    };
    // An app compares this with a WebSocket's origin, and a proxy in front may have changed it.
    if let Ok(host) = origin.authority().try_into() {
        request.headers_mut().insert(HOST, host);
    }
    let response = portal.forward(&session, request).await;
    response.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, error.to_string()).into_response())
}
