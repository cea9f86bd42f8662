//! `muster web`: a page and its JSON API, for the one person who runs it. It is a client like any other, with their rights.
//!
//! This crate is internal to Muster and has no stable interface.

mod form;
mod job;
mod overview;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use muster_client::{Client, Refused, block_on, console};
use muster_host::os;
use muster_model::Refusal;
use muster_proto::client::Ticket;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use self::overview::Queue;

const FILES: [(&str, &str, &str); 7] = [
    ("", "text/html", include_str!("../page/index.html")),
    ("style.css", "text/css", include_str!("../page/style.css")),
    ("app.js", "text/javascript", include_str!("../page/app.js")),
    ("parts.js", "text/javascript", include_str!("../page/parts.js")),
    ("cluster.js", "text/javascript", include_str!("../page/cluster.js")),
    ("jobs.js", "text/javascript", include_str!("../page/jobs.js")),
    ("form.js", "text/javascript", include_str!("../page/form.js")),
];

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    ),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// On 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
}

struct Web {
    cluster: Client,
    queue: Queue,
}

type Shared = State<Arc<Web>>;

pub fn run(arguments: &Arguments) -> Result<()> {
    let cluster = Client::find()?;
    cluster.about()?;
    let secret = format!("/{:032x}/", u128::from_ne_bytes(muster_host::random()?));
    let pages = routes(&secret).with_state(Arc::new(Web {
        cluster,
        queue: Queue::default(),
    }));
    block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, arguments.port.unwrap_or(0)))
            .await
            .context("cannot have that port; choose another, or none")?;
        let port = listener.local_addr()?.port();
        let host = os::host_name()?;
        console::print(format!("http://127.0.0.1:{port}{secret}\n"))?;
        console::inform(format_args!(
            "open that address, and keep it to yourself: whoever has it can act as you. Ctrl-C ends this\n\
             From another machine, first run: ssh -L {port}:127.0.0.1:{port} {host}"
        ));
        Ok(axum::serve(listener, pages.layer(middleware::from_fn_with_state(secret, guard))).await?)
    })
}

fn routes(secret: &str) -> Router<Arc<Web>> {
    let api = Router::new()
        .route("/cluster", get(|State(web): Shared| answer(move || web.overview())))
        .route("/timeline", get(|State(web): Shared| answer(move || web.timeline())))
        .route("/accounts", get(|State(web): Shared| answer(move || web.accounts())))
        .route(
            "/jobs",
            get(|State(web): Shared, Query(choice)| answer(move || web.jobs(&choice)))
                .post(|Json(draft)| answer(move || form::submit(&draft))),
        )
        .route(
            "/jobs/{id}",
            get(|State(web): Shared, Path(id): Path<String>| answer(move || web.job(&id))),
        )
        .route(
            "/jobs/{id}/log",
            get(|State(web): Shared, Path(id): Path<String>, Query(part)| answer(move || web.log(&id, &part))),
        )
        .route(
            "/jobs/{id}/{verb}",
            post(|State(web): Shared, Path((id, verb)): Path<(String, String)>| answer(move || web.act(&id, &verb))),
        )
        .route(
            "/nodes/{name}/resume",
            post(|State(web): Shared, Path(name)| answer(move || web.resume(name))),
        )
        .route("/templates", get(|| answer(form::kinds)))
        .route(
            "/templates/{kind}",
            post(|Path(kind), Json(options)| answer(move || form::fill(kind, options))),
        )
        .route("/check", post(|Json(draft)| answer(move || form::check(&draft))));
    FILES.into_iter().fold(
        Router::new().nest(&format!("{secret}api"), api),
        |router, (name, kind, text)| {
            router.route(
                &format!("{secret}{name}"),
                get(async move || ([(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))], text)),
            )
        },
    )
}

/// The work blocks, as every command's does.
async fn answer(work: impl FnOnce() -> Result<Value> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| Err(error.into()))
    {
        Ok(value) => Json(value).into_response(),
        Err(error) => {
            let is_forbidden = matches!(
                error.downcast_ref(),
                Some(Refused(Refusal::NotOwner { .. } | Refusal::NeedsRole(..)))
            );
            refuse(
                if is_forbidden {
                    StatusCode::FORBIDDEN
                } else {
                    StatusCode::BAD_REQUEST
                },
                &format!("{error:#}"),
            )
        }
    }
}

fn refuse(status: StatusCode, why: &str) -> Response {
    (status, Json(json!({ "error": why }))).into_response()
}

async fn guard(State(secret): State<String>, request: Request, next: Next) -> Response {
    let mut response = match objection(&secret, &request) {
        Some(why) => refuse(StatusCode::FORBIDDEN, why),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The secret keeps out other users of this host. The rest keeps out other sites, even one that has learnt it.
fn objection(secret: &str, request: &Request) -> Option<&'static str> {
    let field = |name| {
        request
            .headers()
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    // The port can be any, at the far end of a tunnel.
    let host = field("host").unwrap_or_default();
    let is_local = ["127.0.0.1", "localhost", "[::1]"].contains(
        &host
            .trim_end_matches(|c: char| c.is_ascii_digit())
            .trim_end_matches(':'),
    );
    let is_link = request.uri().path() == secret && field("sec-fetch-mode") == Some("navigate");
    let is_own = field("origin").is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
        && (is_link || field("sec-fetch-site").is_none_or(|site| ["same-origin", "none"].contains(&site)));
    let shown = request.uri().path().get(..secret.len()).unwrap_or_default();
    if !is_local || !is_own {
        return Some("requests from other sites are refused");
    }
    (!Ticket(secret.into()).admits(&Ticket(shown.into()))).then_some("use the whole address that `muster web` printed")
}
