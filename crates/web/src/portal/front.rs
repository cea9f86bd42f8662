//! The process that faces the network.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use muster_client::{block_on, caller, console};
use muster_http::Listener;
use muster_model::PortalConfig;
use nix::unistd::User;
use serde_json::json;

use super::oidc::Provider;
use super::sessions::{Key, Session, Sessions};
use super::state::Portal;
use super::workers::Workers;
use super::{app_gate, cookies, handoff, sign_in};
use crate::assets;
use crate::live::{AWAY, Live};
use crate::reply::{self, blocking, refuse};

const MAX_CONNECTIONS: u32 = 8192;
const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// So that pages give way to the server, and to people at this host's terminals.
const NICENESS: i32 = 10;

/// It is root only until it has read its keys and has its ports.
pub(super) fn run(config: PortalConfig) -> Result<()> {
    let files = config.tls_cert.clone().zip(config.tls_key.clone());
    let tls = files.map(|(cert, key)| muster_http::tls(&[cert, key])).transpose()?;
    let [pages, apps] = config.addresses().map(|address| Listener::bind(&address, tls.clone()));
    let (pages, apps) = (pages?, apps?);
    let provider = config
        .oidc
        .clone()
        .map(|oidc| Provider::new(oidc, &config.url))
        .transpose()?;
    drop_rights(config.user.as_deref().unwrap_or("nobody"))?;
    console::inform(format_args!(
        "serving {}, with apps at {}",
        config.url,
        config.app_url()
    ));

    let workers = Arc::new(Workers::new(handoff::line_to_parent()?));
    let launcher = workers.clone();
    let setting = json!({ "app_url": config.app_url() });
    let portal = Arc::new(Portal {
        live: Live::start(setting, move |request| launcher.ask_server(request)),
        config,
        provider,
        sessions: Sessions::default(),
        workers: workers.clone(),
    });
    let launchers_end = move || {
        workers.await_launchers_end();
        bail!("the portal's launcher has ended")
    };
    block_on(async {
        tokio::spawn(keep_sweeping(portal.clone()));
        tokio::select! {
            outcome = muster_http::serve(vec![pages], routes(&portal), MAX_CONNECTIONS) => outcome,
            outcome = muster_http::serve(vec![apps], app_gate::routes(portal.clone()), MAX_CONNECTIONS) => outcome,
            outcome = blocking(launchers_end) => outcome,
        }
    })
}

fn drop_rights(name: &str) -> Result<()> {
    let user = User::from_name(name)?.with_context(|| format!("this host has no user {name}; set portal.user"))?;
    ensure!(
        !user.uid.is_root(),
        "portal.user cannot be root; leave it out, or name a user with no rights"
    );
    muster_host::limits::allow_many_files();
    rustix::process::setpriority_process(None, NICENESS)?;
    caller::become_user(Some(user.uid.as_raw()), None)?;
    // Other processes of that user are not to read the sessions out of this one.
    nix::sys::prctl::set_dumpable(false)?;
    Ok(nix::sys::prctl::set_no_new_privs()?)
}

async fn keep_sweeping(portal: Arc<Portal>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        portal.sessions.sweep(|uid| portal.live.signed_out_at(uid));
        portal.workers.drop_idle();
    }
}

fn routes(portal: &Arc<Portal>) -> Router {
    let for_sessions = Router::new()
        .nest("/api", portal.live.routes().merge(sign_in::session_routes(portal)))
        .route("/api/{*rest}", axum::routing::any(to_worker).with_state(portal.clone()))
        .route_layer(middleware::from_fn_with_state(portal.clone(), require_session));
    assets::routes("/")
        .merge(sign_in::routes(portal))
        .merge(for_sessions)
        .layer(middleware::from_fn_with_state(portal.clone(), guard))
}

async fn guard(State(portal): State<Arc<Portal>>, request: Request, next: Next) -> Response {
    let is_entry = request.method() == Method::GET && !request.uri().path().starts_with("/api/");
    let mut response = match reply::is_from(&portal.config.url.to_string(), request.headers(), is_entry) {
        true => next.run(request).await,
        false => reply::refuse_other_site(),
    };
    reply::protect(&mut response, &portal.config.app_url().to_string());
    response
}

async fn require_session(State(portal): State<Arc<Portal>>, mut request: Request, next: Next) -> Response {
    let Some(session) = portal.session(cookies::SESSION, Key::Portal, request.headers()) else {
        let why = json!({ "error": "you are not signed in", "has_provider": portal.provider.is_some() });
        return (StatusCode::UNAUTHORIZED, Json(why)).into_response();
    };
    request.extensions_mut().insert(session.viewer.clone());
    request.extensions_mut().insert(session);
    next.run(request).await
}

async fn to_worker(
    State(portal): State<Arc<Portal>>,
    Extension(session): Extension<Arc<Session>>,
    request: Request,
) -> Response {
    // A worker would wait for the server, as a command does.
    if !portal.live.is_reachable() && !request.uri().path().starts_with("/api/files") {
        return refuse(StatusCode::SERVICE_UNAVAILABLE, AWAY);
    }
    let mut response = match portal.forward(&session, request).await {
        Ok(response) => response,
        Err(error) => refuse(StatusCode::BAD_GATEWAY, &error.to_string()),
    };
    reply::defuse(&mut response);
    response
}
