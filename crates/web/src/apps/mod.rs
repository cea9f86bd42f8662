//! Programs with web pages, such as JupyterLab, that run in jobs.
//!
//! An app listens on a Unix socket in a directory that only its owner can enter, so no other user of its node can reach
//! it. Requests get there through a step of the job, by way of `srun`, so they need no open port either.

mod catalogue;
pub(crate) mod command;
mod job;
pub(crate) mod loopback;
mod proxy;
pub(crate) mod relay;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use muster_client::Client;
use muster_model::JobId;
use serde::Deserialize;
use serde_json::{Value, json};

use self::proxy::Tunnel;
use crate::reply::{answer, respond};
use crate::row::Row;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub(crate) struct Apps {
    cluster: Client,
    tunnels: tokio::sync::Mutex<HashMap<JobId, Arc<Tunnel>>>,
}

/// Each is the value of the option of `sbatch` that has its name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Size {
    cpus_per_task: Option<String>,
    mem: Option<String>,
    gpus: Option<String>,
    time: Option<String>,
    partition: Option<String>,
    account: Option<String>,
}

impl Size {
    fn options(self) -> Vec<std::ffi::OsString> {
        let all = [
            ("cpus-per-task", self.cpus_per_task),
            ("mem", self.mem),
            ("gpus", self.gpus),
            ("time", self.time),
            ("partition", self.partition),
            ("account", self.account),
        ];
        let option = |(name, value): (&str, Option<String>)| Some(format!("--{name}={}", value?).into());
        all.into_iter().filter_map(option).collect()
    }
}

impl Apps {
    pub(crate) fn new(cluster: Client) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            tunnels: Default::default(),
        })
    }

    pub(crate) fn routes(self: &Arc<Self>) -> Router {
        type Shared = State<Arc<Apps>>;
        let start = |name: String, size: Size| {
            let (id, warnings) = job::submit(&name, &size.options(), std::env::home_dir())?;
            Ok(json!({ "id": id.to_string(), "warnings": warnings }))
        };
        Router::new()
            .route("/apps", get(|State(apps): Shared| answer(move || apps.list())))
            .route(
                "/apps/{name}",
                post(move |Path(name), Json(size)| answer(move || start(name, size))),
            )
            .route(
                "/apps/running/{id}",
                get(async |State(apps): Shared, Path(id)| {
                    respond(apps.await_ready(id).await.map(|path| Json(json!({ "path": path }))))
                }),
            )
            .with_state(self.clone())
    }

    fn list(&self) -> Result<Value> {
        let kinds = catalogue::load().into_iter().map(|(name, app)| match app {
            Ok(app) => json!({ "name": name, "title": app.title, "about": app.about }),
            Err(error) => json!({ "name": name, "title": name, "error": format!("{error:#}") }),
        });
        let jobs = job::live(&self.cluster)?;
        Ok(json!({ "apps": Value::from_iter(kinds), "jobs": Vec::from_iter(jobs.iter().map(Row::of)) }))
    }

    /// The path of a running job's app, once that answers. None if it has not for a while.
    async fn await_ready(&self, id: JobId) -> Result<Option<String>> {
        let began = Instant::now();
        while began.elapsed() < LONGEST_WAIT {
            let tunnel = self.tunnel(id).await?;
            if tunnel.answers().await {
                return Ok(Some(tunnel.address.path()));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(None)
    }
}
