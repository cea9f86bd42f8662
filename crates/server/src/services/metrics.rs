//! Metrics for Prometheus. They name no user or job, since whoever can reach the port can read them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use muster_model::{ClusterView, Job, JobId, JobState, Licence, NodeRecord, NodeView, Timestamp};
use muster_slurm::values::states;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::engine::counters::{Labels, state_label};
use crate::server::Server;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The encoder writes a label's value as it is.
fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (
        name,
        value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"),
    )
}

/// For each partition and state, how many jobs there are, and since when the first has been free to start.
type JobCounts = BTreeMap<String, BTreeMap<JobState, (u64, Timestamp)>>;

fn count(counts: &mut JobCounts, job: &Job) {
    if let Some((count, since)) = counts
        .get_mut(job.limits.partition.as_str())
        .and_then(|by_state| by_state.get_mut(&job.state()))
    {
        *count += u64::from(job.count());
        *since = if job.hold.is_none() && job.dependency.is_none() {
            job.eligible().min(*since)
        } else {
            *since
        };
    }
}

fn gauges(registry: &mut Registry, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in values {
        family
            .get_or_create(&labels)
            .inc_by(value.try_into().unwrap_or(i64::MAX));
    }
    registry.register(name, help, family);
}

fn describe(registry: &mut Registry, view: &ClusterView, counts: &JobCounts, now: Timestamp) {
    let each = || {
        counts.iter().flat_map(|(name, by_state)| {
            by_state
                .iter()
                .map(move |(&state, &count)| (label("partition", name), state, count))
        })
    };
    gauges(
        registry,
        "jobs",
        "Live jobs",
        each().map(|(partition, state, (count, _))| (vec![partition, state_label(state)], count)),
    );
    let waits = each()
        .filter(|(_, state, _)| *state == JobState::Pending)
        .map(|(partition, _, (_, since))| (vec![partition], now.since(since).as_secs()));
    gauges(
        registry,
        "longest_wait_seconds",
        "The longest wait of a job that is eligible to start",
        waits,
    );

    let health = |node: &NodeView| match node.record {
        NodeRecord { down: Some(_), .. } => "down",
        _ if !node.record.power.is_on() => "off",
        _ if !node.responding => "silent",
        NodeRecord { drain: Some(_), .. } => "drained",
        _ => "up",
    };
    let nodes = ["up", "drained", "silent", "down", "off"].map(|state_name| {
        (
            vec![label("state", state_name)],
            view.nodes.iter().filter(|node| health(node) == state_name).count() as u64,
        )
    });
    gauges(registry, "nodes", "Nodes by their health", nodes);
    let of_nodes = |amount: fn(&NodeView) -> u64| {
        view.nodes
            .iter()
            .map(move |node| (vec![label("node", &node.record.name)], amount(node)))
    };
    let of_licences = |amount: fn(&Licence) -> u32| {
        view.licences
            .iter()
            .map(move |licence| (vec![label("licence", &licence.name)], amount(licence).into()))
    };
    gauges(
        registry,
        "node_up",
        "Whether it takes jobs",
        of_nodes(|node| node.is_in_service().into()),
    );
    gauges(
        registry,
        "cpus",
        "All that it has",
        of_nodes(|node| node.hardware.cpus().into()),
    );
    gauges(
        registry,
        "cpus_used",
        "Held by jobs",
        of_nodes(|node| node.used_cpus.into()),
    );
    gauges(
        registry,
        "memory_bytes",
        "All that it has",
        of_nodes(|node| node.hardware.memory_mb << 20),
    );
    gauges(
        registry,
        "memory_used_bytes",
        "Held by jobs",
        of_nodes(|node| node.used_memory_mb << 20),
    );
    gauges(
        registry,
        "gpus",
        "All that it has",
        of_nodes(|node| node.gpu_count().into()),
    );
    gauges(
        registry,
        "gpus_used",
        "Held by jobs",
        of_nodes(|node| node.used_gpus.len().into()),
    );
    gauges(
        registry,
        "licences",
        "All that there are",
        of_licences(|licence| licence.total),
    );
    gauges(
        registry,
        "licences_used",
        "Held by jobs",
        of_licences(|licence| licence.used),
    );
}

impl Server {
    pub(crate) async fn serve_metrics(self: Arc<Self>) -> Result<()> {
        let Some(address) = self.config.borrow().metrics else {
            return Ok(());
        };
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot serve metrics on {address}"))?;
        let one_at_a_time = Arc::new(Mutex::new(()));
        let answer = async move || {
            let _turn = one_at_a_time.lock().await;
            self.metrics()
                .await
                .map(|text| ([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
                .ok_or(StatusCode::SERVICE_UNAVAILABLE)
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/metrics", get(answer))).into_future());
        Ok(())
    }

    async fn metrics(&self) -> Option<String> {
        let (view, counters, now) = self
            .engine
            .ask(|state| Ok((state.cluster.view(), state.counters.clone(), state.cluster.now())))
            .await
            .ok()?;
        let live = || states::LIVE.iter().map(|&state| (state, (0, now))).collect();
        let mut counts = JobCounts::from_iter(view.partitions.iter().map(|partition| (partition.name.clone(), live())));
        let mut rest = Some(JobId(0));
        while let Some(from) = rest {
            let slice = self
                .engine
                .ask(move |state| Ok((state.cluster.visit_jobs(from, |job| count(&mut counts, job)), counts)));
            (rest, counts) = slice.await.ok()?;
        }
        let mut registry = Registry::with_prefix("muster");
        let mut text = String::new();
        describe(&mut registry, &view, &counts, now);
        registry.register("jobs_ended", "Attempts that have ended, by their state", counters.ends);
        registry.register(
            "wait_seconds",
            "From when a job was free to start until it did",
            counters.waits,
        );
        registry.register(
            "round_seconds",
            "The scheduler's rounds, each with its commit",
            counters.rounds,
        );
        registry.register("commit_seconds", "Writes to the store", counters.commits);
        encode(&mut text, &registry).ok().map(|()| text)
    }
}
