//! The routes that begin and end sessions.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, HeaderName};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use muster_client::console;
use muster_model::Identity;
use muster_proto::request;
use muster_slurm::printable;
use nix::unistd::{Group, User};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::oidc::{Callback, Provider};
use super::sessions::{Key, Session};
use super::state::Portal;
use super::{cookies, launcher};
use crate::reply::{blocking, field, respond};

/// How long someone may spend at the provider.
const SIGNING_IN_SECONDS: u32 = 1800;
const MAX_SIGN_INS: usize = 64;

type Shared = State<Arc<Portal>>;
type Current = Extension<Arc<Session>>;

#[derive(Deserialize)]
struct Link {
    code: String,
}

pub(super) fn routes(portal: &Arc<Portal>) -> Router {
    let by_link = async |State(portal): Shared, headers: HeaderMap, Json(Link { code })| {
        let redeem = move || {
            let owner = portal.live.ask(request::RedeemSignIn(code))?;
            let user = User::from_uid(owner.uid.into())?;
            Ok(([portal.begin(user, &owner.user, &headers)?], Json(json!({}))))
        };
        respond(in_turn(redeem).await)
    };
    let start = async |State(portal): Shared| to_page(in_turn(move || portal.go_to_provider()).await);
    let finish = async |State(portal): Shared, headers: HeaderMap, Query(callback)| {
        to_page(in_turn(move || portal.come_back(&callback, &headers)).await)
    };
    Router::new()
        .route("/api/sign-in", post(by_link))
        .route("/oidc/start", get(start))
        .route("/oidc/callback", get(finish))
        .with_state(portal.clone())
}

pub(super) fn session_routes(portal: &Arc<Portal>) -> Router {
    let list = async |State(portal): Shared, Extension(current): Current| {
        let all = portal.sessions.of_user(current.uid).into_iter().map(|session| {
            json!({
                "id": session.id,
                "began": session.began.seconds(),
                "expires": session.expires.seconds(),
                "browser": session.browser,
                "is_current": session.id == current.id,
            })
        });
        Json(json!({ "sessions": Value::from_iter(all) }))
    };
    let end = async |State(portal): Shared, Extension(current): Current, Path(id): Path<String>| {
        let mut chosen = portal.sessions.of_user(current.uid);
        chosen.retain(|session| id == "all" || id == session.id || (id == "current" && session.id == current.id));
        for session in &chosen {
            session.end();
        }
        Json(json!({ "ended": chosen.len() }))
    };
    let ticket = async |State(portal): Shared, Extension(current): Current| {
        let ticket = portal.sessions.add_key(Key::AppTicket, &current);
        respond(ticket.map(|ticket| Json(json!({ "ticket": ticket }))))
    };
    Router::new()
        .route("/sessions", get(list))
        .route("/sessions/{id}/end", post(end))
        .route("/app-ticket", post(ticket))
        .with_state(portal.clone())
}

/// Anyone can begin to sign in, and that must not take the threads of those who have.
async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    static TURNS: Semaphore = Semaphore::const_new(MAX_SIGN_INS);
    let turn = TURNS
        .try_acquire()
        .ok()
        .context("too many people are signing in; try again in a moment")?;
    blocking(move || (work(), turn).0).await
}

/// The browser has left the page, so a failure sends it back there with the cause.
fn to_page(outcome: Result<Response>) -> Response {
    outcome.unwrap_or_else(|error| {
        let why = format!("{error:#}");
        console::warn(format_args!("a sign-in failed: {}", printable(&why)));
        Redirect::to(&format!("/#failed/{}", utf8_percent_encode(&why, NON_ALPHANUMERIC))).into_response()
    })
}

impl Portal {
    fn provider(&self) -> Result<&Provider> {
        self.provider.as_ref().context("this portal has no identity provider")
    }

    /// Returns the session's cookie.
    fn begin(&self, user: Option<User>, name: &str, headers: &HeaderMap) -> Result<(HeaderName, String)> {
        let user = user.filter(|user| user.name == name);
        let user =
            user.with_context(|| format!("the cluster has no user {name:?}; ask its administrator for an account"))?;
        launcher::check_user(&user)?;
        let group = Group::from_gid(user.gid)?.map_or(user.gid.to_string(), |group| group.name);
        let identity = Identity {
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            user: user.name,
            group,
            host: String::new(),
        };
        if let Some(earlier) = self.session(cookies::SESSION, Key::Portal, headers) {
            earlier.end();
        }
        let seconds = self.config.session_seconds();
        let secret = self
            .sessions
            .begin(identity, seconds, field(headers, "user-agent").unwrap_or_default())?;
        console::inform(format_args!("{} has signed in", printable(name)));
        Ok(cookies::SESSION.set(&secret, seconds, self.config.url.is_secure))
    }

    fn go_to_provider(&self) -> Result<Response> {
        let secret = muster_host::secret()? + &muster_host::secret()?;
        let cookie = cookies::SIGNING_IN.set(&secret, SIGNING_IN_SECONDS, self.config.url.is_secure);
        Ok(([cookie], Redirect::to(&self.provider()?.sign_in_address(&secret)?)).into_response())
    }

    fn come_back(&self, callback: &Callback, headers: &HeaderMap) -> Result<Response> {
        let secret = cookies::SIGNING_IN.read(headers, self.config.url.is_secure);
        let secret = secret.context("that sign-in was not begun in this browser, or took too long; try again")?;
        let name = self.provider()?.user_name(callback, secret)?;
        let cookie = self.begin(User::from_name(&name)?, &name, headers)?;
        Ok(([cookie], Redirect::to("/")).into_response())
    }
}
