//! Turns an HTTP request into a call of its route, and what comes of that into a response.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use muster_client::{Client, console};
use muster_proto::request::{self, Bearer};
use muster_slurm::json::{Document, Empty, LATEST, Meta, VERSIONS};
use muster_slurm::printable;

use crate::call::{Call, is_off};
use crate::failure::Failure;
use crate::route::Route;
use muster_http::CLIENT_TIME;

pub(crate) const TOKEN_HEADER: &str = "X-SLURM-USER-TOKEN";
pub(crate) const USER_HEADER: &str = "X-SLURM-USER-NAME";
pub(crate) const KEY_HEADER: &str = "Idempotency-Key";
/// Room for the largest script and environment.
const MAX_BODY_BYTES: usize = 16 << 20;
/// A larger body is read only once its token has been found good.
const SMALL_BODY_BYTES: usize = 64 << 10;
/// These only spare Slurm some work, or ask for what Muster does not keep, so an answer is right without them.
const HARMLESS_PARAMETERS: [&str; 10] = [
    "update_time",
    "flags",
    "format",
    "with_deleted",
    "with_coords",
    "with_wckeys",
    "WithCoordinators",
    "disable_truncate_usage_time",
    "disable_wait_for_result",
    "whole_hetjob",
];

struct Service {
    cluster: Client,
    cluster_name: OnceLock<String>,
    logs_requests: bool,
}

pub(crate) fn router(cluster: Client, routes: Vec<Route>, description: String, logs_requests: bool) -> Router {
    let service = Arc::new(Service {
        cluster,
        cluster_name: OnceLock::new(),
        logs_requests,
    });
    let mut router = Router::new();
    for route in routes.into_iter().map(Arc::new) {
        let Ok(method) = MethodFilter::try_from(route.method.clone()) else {
            continue;
        };
        for version in VERSIONS {
            let path = route.path(version);
            let (service, route) = (service.clone(), route.clone());
            let handler = on(method, move |request| service.answer(route, version, request));
            let path = path.trim_end_matches('/');
            router = router.route(&format!("{path}/"), handler.clone()).route(path, handler);
        }
    }
    let description = Bytes::from(description);
    for path in ["/openapi", "/openapi.json", "/openapi/v3"] {
        let description = description.clone();
        router = router.route(path, get(async move || json(StatusCode::OK, description)));
    }
    let refuse = |status, why: &'static str| {
        async move |request: Request| failed(&Failure::new(status, why), request.uri().path(), Meta::new("", LATEST))
    };
    router
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "That path takes other methods\n/openapi.json lists them.",
        ))
        .fallback(refuse(
            StatusCode::NOT_FOUND,
            "Unable find requested URL\n/openapi.json lists the paths.",
        ))
}

fn json(status: StatusCode, body: Bytes) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (status, headers, body).into_response()
}

fn failed(failure: &Failure, path: &str, meta: Meta) -> Response {
    let document = Document {
        body: Empty {},
        meta,
        errors: vec![failure.error(path)],
        warnings: Vec::new(),
    };
    json(failure.status, serde_json::to_vec(&document).unwrap_or_default().into())
}

fn bearer(headers: &HeaderMap) -> Result<Bearer, Failure> {
    let text = |name| headers.get(name)?.to_str().ok().filter(|text| !text.is_empty());
    let token = text(TOKEN_HEADER).or_else(|| text("Authorization")?.strip_prefix("Bearer "));
    let missing = || {
        Failure::new(
            StatusCode::UNAUTHORIZED,
            format!("Authentication failure\nSend what `scontrol token` gives, as the header {TOKEN_HEADER}."),
        )
    };
    Ok(Bearer {
        token: token.ok_or_else(missing)?.trim_start_matches("SLURM_JWT=").into(),
        user: text(USER_HEADER).map(Into::into),
    })
}

/// A parameter that is given twice lists both values.
fn parameters(route: &Route, head: &Parts) -> Result<HashMap<String, String>> {
    let mut all = HashMap::<String, String>::new();
    for (name, value) in Query::<Vec<(String, String)>>::try_from_uri(&head.uri)?.0 {
        let is_known = route.query.contains(&&*name) || HARMLESS_PARAMETERS.contains(&&*name);
        ensure!(
            is_known || value.is_empty() || is_off(&value),
            "the parameter {name:?} is not supported here; leave it out"
        );
        all.entry(name)
            .and_modify(|earlier| *earlier += &format!(",{value}"))
            .or_insert(value);
    }
    Ok(all)
}

impl Service {
    fn meta(&self, route: &Route, version: &str) -> Meta {
        let mut meta = Meta::new(self.cluster_name.get().map_or("", String::as_str), version);
        (meta.plugin.r#type, meta.plugin.name) = if route.is_accounting() {
            ("openapi/slurmdbd", "Slurm OpenAPI slurmdbd")
        } else {
            ("openapi/slurmctld", "Slurm OpenAPI slurmctld")
        };
        meta
    }

    async fn answer(self: Arc<Self>, route: Arc<Route>, version: &'static str, request: Request) -> Response {
        let path = request.uri().path().to_owned();
        let response = match self.clone().call(route.clone(), version, request).await {
            Ok(body) => json(StatusCode::OK, body.into()),
            Err(error) => failed(&error.into(), &path, self.meta(&route, version)),
        };
        if self.logs_requests {
            console::inform(format_args!(
                "{} {} {}",
                route.method,
                printable(&path),
                response.status()
            ));
        }
        response
    }

    async fn call(self: Arc<Self>, route: Arc<Route>, version: &'static str, request: Request) -> Result<Vec<u8>> {
        let (mut head, body) = request.into_parts();
        let cluster = self.cluster.with_token(bearer(&head.headers)?);
        let size = hyper::body::Body::size_hint(&body).upper();
        if size.is_none_or(|size| size > SMALL_BODY_BYTES as u64) {
            let cluster = cluster.clone();
            tokio::task::spawn_blocking(move || cluster.call(request::WhoAmI)).await??;
        }
        let too_large = |_| {
            Failure::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a request may have at most {MAX_BODY_BYTES} bytes"),
            )
        };
        let body = tokio::time::timeout(CLIENT_TIME, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
        let mut call = Call {
            cluster,
            cluster_name: String::new(),
            subject: match route.subject() {
                Some(_) => Path::<String>::from_request_parts(&mut head, &()).await?.0,
                None => String::new(),
            },
            query: parameters(&route, &head)?,
            body: body
                .context("the request's body took too long to come")?
                .map_err(too_large)?,
            idempotency_key: head.headers.get(KEY_HEADER).map(|key| key.as_bytes().into()),
            warnings: Vec::new(),
        };
        // The work blocks, as every command's does.
        let work = move || {
            if self.cluster_name.get().is_none() {
                let _ = self.cluster_name.set(call.cluster.about()?.config.name);
            }
            call.cluster_name = self.cluster_name.get().cloned().unwrap_or_default();
            (route.handler)(call, self.meta(&route, version))
        };
        tokio::task::spawn_blocking(work).await?
    }
}
