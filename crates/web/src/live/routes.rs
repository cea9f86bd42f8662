//! The routes under `live/`. Each shows a viewer only what the server says that they may see.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::stream;
use muster_model::{JobId, Rights, Role};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{AWAY, Live, Viewer, licences};
use crate::queue::Search;
use crate::reply::{answer, respond};

/// A page that hears nothing for a few times this knows that it is cut off.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// However fast the cluster changes, a page is told no more often than this.
const LEAST_PAUSE: Duration = Duration::from_millis(450);

struct Visit {
    live: Arc<Live>,
    viewer: Arc<Viewer>,
    /// The path and the query.
    question: String,
}

impl FromRequestParts<Arc<Live>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut axum::http::request::Parts, live: &Arc<Live>) -> Result<Self, Response> {
        let viewer = Extension::from_request_parts(parts, live).await;
        let Extension(viewer) = viewer.map_err(IntoResponse::into_response)?;
        Ok(Self {
            live: live.clone(),
            viewer,
            question: parts.uri.to_string(),
        })
    }
}

impl Visit {
    async fn show(self, look: impl FnOnce(&Live, &Rights) -> Result<Value> + Send + 'static) -> Response {
        answer(move || look(&self.live, &*self.live.rights(&self.viewer)?)).await
    }

    /// As [`show`](Self::show), for an answer that is the same for all who may see every job.
    async fn share(self, look: impl FnOnce(&Live, &Rights) -> Result<Value> + Send + 'static) -> Response {
        let Self { live, viewer, question } = self;
        let status = *live.status.borrow();
        let rights = viewer.rights.try_lock().and_then(|kept| kept.clone());
        let is_usual = |(version, rights): (u64, Arc<Rights>)| {
            version == status.rights && rights.sees_every_job() && rights.unlisted_partitions.is_empty()
        };
        let question = rights.is_some_and(is_usual).then_some(question);
        let own = live.clone();
        let work = move || look(&own, &*own.rights(&viewer)?);
        let json = live.answers.get(question, status, work).await;
        respond(json.map(|json| ([(CONTENT_TYPE, "application/json")], json)))
    }
}

#[derive(Deserialize)]
struct Since {
    #[serde(default)]
    since: u64,
}

impl Live {
    pub(crate) fn routes(self: &Arc<Self>) -> Router {
        let jobs = async |visit: Visit, Query(search): Query<Search>| {
            let search = move |live: &Live, rights: &Rights| search.run(&live.mirror.read().queue, rights);
            visit.share(search).await
        };
        let job = async |visit: Visit, Path(id): Path<JobId>| {
            let line = move |live: &Live, rights: &Rights| {
                Ok(json!({ "job": live.mirror.read().queue.line(rights, id).map(|line| line.to_json()) }))
            };
            visit.show(line).await
        };
        let nodes = async |visit: Visit, Query(Since { since })| {
            visit
                .share(move |live, _| Ok(live.mirror.read().nodes.changed_since(since)))
                .await
        };
        Router::new()
            .route("/live/events", get(events))
            .route("/live/me", get(|visit: Visit| visit.show(me)))
            .route("/live/outline", get(|visit: Visit| visit.show(outline)))
            .route("/live/timeline", get(|visit: Visit| visit.share(timeline)))
            .route("/live/nodes", get(nodes))
            .route("/live/jobs", get(jobs))
            .route("/live/jobs/{id}", get(job))
            .with_state(self.clone())
    }
}

fn me(live: &Live, rights: &Rights) -> Result<Value> {
    let mirror = live.mirror.read();
    let cluster = mirror.outline.as_ref().context(AWAY)?;
    let mut partitions = Vec::from_iter(cluster.partitions.iter().map(|partition| &partition.name));
    partitions.retain(|name| !rights.unlisted_partitions.contains(name));
    Ok(json!({
        "cluster": cluster.name,
        "user": rights.principal.identity.user,
        "is_operator": rights.principal.role >= Role::Operator,
        "is_administrator": rights.principal.role >= Role::Administrator,
        "coordinates": rights.principal.coordinates,
        "sees_every_job": rights.sees_every_job(),
        "partitions": partitions,
        "ended_job_seconds": mirror.ended_job_seconds,
        "setting": live.setting,
    }))
}

fn outline(live: &Live, rights: &Rights) -> Result<Value> {
    let mirror = live.mirror.read();
    let cluster = mirror.outline.as_ref().context(AWAY)?;
    let listed = cluster.partitions.iter();
    let listed = listed.filter(|partition| !rights.unlisted_partitions.contains(&partition.name));
    let partitions = listed.map(|partition| {
        json!({
            "name": partition.name,
            "is_default": partition.is_default,
            "state": format!("{:?}", partition.state).to_lowercase(),
            "time_limit": partition.max_time.seconds(),
            "nodes": partition.nodes,
        })
    });
    Ok(json!({ "partitions": Value::from_iter(partitions), "licences": licences(cluster) }))
}

fn timeline(live: &Live, rights: &Rights) -> Result<Value> {
    Ok(live.plan().timeline(&live.mirror.read().queue, rights))
}

async fn events(State(live): State<Arc<Live>>, Extension(viewer): Extension<Arc<Viewer>>) -> impl IntoResponse {
    let events = stream::unfold((live.status.subscribe(), true), move |(mut status, is_first)| {
        let viewer = viewer.clone();
        async move {
            if !is_first {
                tokio::time::sleep(LEAST_PAUSE).await;
                let _ = tokio::time::timeout(HEARTBEAT, status.changed()).await;
            }
            let event = Event::default().data(json!(*status.borrow_and_update()).to_string());
            (!viewer.is_signed_out()).then_some((Ok::<_, Infallible>(event), (status, false)))
        }
    });
    // Or nginx would hold the events back.
    ([("x-accel-buffering", "no")], Sse::new(events))
}
