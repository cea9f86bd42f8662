//! The routes that act as the user whose process this is. The kernel and the server decide what they may do.

mod actions;
mod admin;
mod files;
pub(crate) mod form;
mod job;
mod log;
mod once;
mod overview;
mod tasks;
mod usage;

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use muster_client::Client;
use muster_tools::backend::Backend;

use self::form::Errand;
use crate::apps::Apps;
use crate::reply::{answer, respond};

pub(crate) struct Own {
    cluster: Client,
    queue: overview::Listing,
    pub apps: Arc<Apps>,
}

type Shared = State<Arc<Own>>;
type Name = Path<String>;

impl Own {
    pub(crate) fn new(cluster: Client) -> Arc<Self> {
        Arc::new(Self {
            apps: Apps::new(cluster.clone()),
            cluster,
            queue: overview::Listing::default(),
        })
    }

    fn scheduler(&self) -> Backend {
        Backend::Muster(self.cluster.clone())
    }

    pub(crate) fn routes(self: &Arc<Self>) -> Router {
        let all = cluster_routes().merge(job_routes()).merge(form_routes());
        all.with_state(self.clone())
            .merge(files::routes())
            .merge(self.apps.routes())
            .layer(middleware::from_fn_with_state(Arc::default(), once::at_most_once))
    }
}

fn cluster_routes() -> Router<Arc<Own>> {
    Router::new()
        .route("/cluster", get(|State(own): Shared| answer(move || own.overview())))
        .route("/timeline", get(|State(own): Shared| answer(move || own.timeline())))
        .route(
            "/accounts",
            get(|State(own): Shared| answer(move || own.hours_by_account())),
        )
        .route("/budgets", get(|State(own): Shared| answer(move || own.budgets())))
        .route(
            "/usage",
            get(|State(own): Shared, Query(period)| answer(move || own.usage(period))),
        )
        .route(
            "/usage/{by}",
            get(|State(own): Shared, Path(by), Query(period)| own.usage_as_csv(by, period)),
        )
        .route(
            "/nodes/{name}",
            get(|State(own): Shared, Path(name): Name| answer(move || own.node(&name))),
        )
        .route(
            "/nodes/{name}/resume",
            post(|State(own): Shared, Path(name)| answer(move || own.resume(name))),
        )
        .route(
            "/nodes/{name}/drain",
            post(|State(own): Shared, Path(name), Json(reason)| answer(move || own.drain(name, reason))),
        )
        .route(
            "/associations",
            get(|State(own): Shared| answer(move || own.associations())),
        )
        .route(
            "/reservations",
            get(|State(own): Shared| answer(move || own.reservations())),
        )
        .route(
            "/admin/{verb}/{thing}",
            post(|State(own): Shared, Path((verb, thing)), Json(order)| {
                answer(move || own.administer(verb, thing, &order))
            }),
        )
}

fn job_routes() -> Router<Arc<Own>> {
    let about = |look: fn(&Own, &str) -> anyhow::Result<serde_json::Value>| {
        get(move |State(own): Shared, Path(id): Name| answer(move || look(&own, &id)))
    };
    Router::new()
        .route(
            "/jobs",
            get(|State(own): Shared, Query(choice)| answer(move || own.jobs(&choice))),
        )
        .route(
            "/history/{days}",
            get(|State(own): Shared, Path(days), Query(search)| answer(move || own.history(days, &search))),
        )
        .route("/jobs/{id}", about(Own::job))
        .route("/jobs/{id}/details", about(Own::details))
        .route("/jobs/{id}/why", about(Own::why))
        .route("/jobs/{id}/script", about(Own::script))
        .route("/jobs/{id}/tasks", about(Own::tasks))
        .route("/jobs/{id}/approval", about(Own::facts_for_approval))
        .route(
            "/jobs/{id}/log",
            get(async |State(own): Shared, Path(id), Query(part)| respond(own.log(id, part).await.map(Json))),
        )
        .route(
            "/jobs/{id}/{verb}",
            post(
                |State(own): Shared, Path((id, verb)): Path<(String, String)>, Query(terms)| {
                    answer(move || own.act(&id, &verb, terms))
                },
            ),
        )
}

fn form_routes() -> Router<Arc<Own>> {
    Router::new()
        .route("/templates", get(|| answer(form::kinds)))
        .route(
            "/templates/{kind}",
            post(|Path(kind), Query(place), Json(options)| answer(move || Errand::Fill(kind, options).run_in(place))),
        )
        .route(
            "/check",
            post(|Query(place), Json(draft)| answer(move || Errand::Check(draft).run_in(place))),
        )
        .route(
            "/jobs",
            post(|Query(place), Json(draft)| answer(move || Errand::Submit(draft).run_in(place))),
        )
}
