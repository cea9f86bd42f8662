//! Passes a browser's requests to an app, through a step of its job.

use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use muster_model::JobId;
use muster_mux::StreamOpener;
use muster_proto::client::Ticket;
use tokio::process::Command;

use super::job::{self, Address};
use super::{Apps, relay};
use crate::reply::blocking;

const STEP: &str = "srun --overlap --nodes=1 --ntasks=1 --cpu-bind=none --mpi=none --job-name=app --quiet --unbuffered";

pub(super) struct Tunnel {
    pub address: Address,
    streams: StreamOpener,
}

impl Tunnel {
    /// The step ends when its input does, which is when this and every stream have been dropped.
    fn open(address: Address) -> Result<Self> {
        let program = std::env::current_exe()?;
        let mut srun = Command::new(&program);
        // Those of a job that this process is in, or the user's defaults, are not meant for this step.
        for (name, _) in std::env::vars_os() {
            if ["SLURM_", "SRUN_"]
                .iter()
                .any(|start| name.to_string_lossy().starts_with(start))
            {
                srun.env_remove(name);
            }
        }
        let mut step = srun
            .args(STEP.split(' '))
            .args([
                format!("--jobid={}", address.job),
                format!("--nodelist={}", address.node),
            ])
            .arg("--chdir=/")
            .arg(program)
            .args([relay::COMMAND, &address.socket])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (output, input) = step.stdout.take().zip(step.stdin.take()).context("srun has no pipes")?;
        tokio::spawn(async move { step.wait().await });
        Ok(Self {
            address,
            streams: StreamOpener::new(tokio::io::join(output, input)),
        })
    }

    async fn forward(&self, mut request: Request) -> Result<Response> {
        if !self.address.knows_path {
            let whole = request.uri().path_and_query().map_or("", |whole| whole.as_str());
            let rest = whole.strip_prefix(&self.address.path()).unwrap_or_default();
            *request.uri_mut() = format!("/{rest}").parse()?;
        }
        muster_http::forward(request, self.streams.open().await?).await
    }

    pub(super) async fn answers(&self) -> bool {
        let probe = Request::get(self.address.path()).header("host", "localhost");
        match probe.body(Body::empty()) {
            Ok(probe) => self.forward(probe).await.is_ok(),
            Err(_) => false,
        }
    }
}

impl Apps {
    pub(super) async fn tunnel(&self, id: JobId) -> Result<Arc<Tunnel>> {
        let mut tunnels = self.tunnels.lock().await;
        tunnels.retain(|_, tunnel| !tunnel.streams.is_closed());
        if let Some(tunnel) = tunnels.get(&id) {
            return Ok(tunnel.clone());
        }
        let cluster = self.cluster.clone();
        let tunnel = Arc::new(Tunnel::open(blocking(move || job::address(&cluster, id)).await?)?);
        tunnels.insert(id, tunnel.clone());
        Ok(tunnel)
    }

    async fn admit(&self, path: &str) -> Result<Arc<Tunnel>> {
        const WRONG: &str = "that is not the address of an app of yours that is running";
        let ["", "app", id, secret, _] = path.splitn(5, '/').collect::<Vec<_>>()[..] else {
            anyhow::bail!(WRONG);
        };
        // Whoever lacks the secret is not to learn from the answer whether there is such a job.
        let tunnel = self
            .tunnel(JobId(id.parse().ok().context(WRONG)?))
            .await
            .ok()
            .context(WRONG)?;
        ensure!(
            Ticket(tunnel.address.secret.as_str().into()).admits(&Ticket(secret.into())),
            WRONG
        );
        Ok(tunnel)
    }

    /// For a request to `/app/JOB/SECRET/…`.
    pub(crate) async fn proxy(&self, request: Request) -> Response {
        let path = request.uri().path().to_owned();
        let tunnel = match self.admit(&path).await {
            Ok(tunnel) => tunnel,
            Err(error) => return (StatusCode::FORBIDDEN, error.to_string()).into_response(),
        };
        tunnel.forward(request).await.unwrap_or_else(|_| {
            let why = format!(
                "the app does not answer; `muster log {}` shows its log",
                tunnel.address.job
            );
            (StatusCode::BAD_GATEWAY, why).into_response()
        })
    }
}
