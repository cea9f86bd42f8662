//! `muster app`.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use muster_client::{Client, block_on, console};
use muster_model::{Action, Filter, JobId, JobState};
use muster_proto::request;
use muster_slurm::printable;
use muster_tools::advice::why;
use muster_tools::backend::Backend;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::{Apps, LOOK_EVERY, catalogue, job, loopback};
use crate::reply::blocking;

#[derive(clap::Args)]
pub struct Arguments {
    /// On 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// An app, such as jupyter or code; or the job of one that is running [default: list them]
    app: Option<String>,
    /// Options of sbatch, for the job's size
    #[arg(allow_hyphen_values = true, trailing_var_arg = true, value_name = "SBATCH OPTIONS")]
    options: Vec<OsString>,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let Some(name) = &self.app else { return list() };
        block_on(async {
            let listener = loopback::bind(self.port).await?;
            let mut interrupt = signal(SignalKind::interrupt())?;
            let cluster = Client::find_or_start()?;
            let id = match name.parse() {
                Ok(id) if self.options.is_empty() => JobId(id),
                Ok(_) => bail!("job {name} has its size already; leave the options out"),
                Err(_) => self.submit(name)?,
            };
            tokio::select! {
                outcome = attend(Apps::new(cluster.clone()), id, listener) => outcome,
                _ = interrupt.recv() => {
                    cluster.act(Filter::job(id), Action::Cancel)?;
                    console::inform(format_args!("cancelled job {id}"));
                    Ok(())
                }
            }
        })
    }

    fn submit(&self, name: &str) -> Result<JobId> {
        let (id, warnings) = job::submit(name, &self.options, None)?;
        if !warnings.is_empty() {
            eprintln!("{warnings}");
        }
        console::inform(format_args!(
            "submitted job {id}; if this terminal is lost, `muster app {id}` comes back to it"
        ));
        Ok(id)
    }
}

fn list() -> Result<()> {
    for (name, app) in catalogue::load() {
        match app {
            Ok(app) => console::print(printable(&format!("{name:<12} {}. {}", app.title, app.about)) + "\n")?,
            Err(error) => console::warn(format_args!("{error:#}")),
        }
    }
    Ok(())
}

fn explain(cluster: &Client, id: JobId) -> Result<String> {
    Ok(why::answer(&Backend::Muster(cluster.clone()), &id.into())?.show())
}

/// Returns when the job has started or ended.
fn await_start(cluster: &Client, id: JobId) -> Result<()> {
    let waits = || -> Result<bool> {
        let job = cluster.jobs(Filter::job(id))?.pop();
        Ok(job.is_some_and(|job| matches!(job.state(), JobState::Pending | JobState::Configuring)))
    };
    std::thread::sleep(LOOK_EVERY);
    if waits()? {
        console::inform(explain(cluster, id)?.trim_end());
    }
    while waits()? {
        std::thread::sleep(LOOK_EVERY * 4);
    }
    Ok(())
}

async fn attend(apps: Arc<Apps>, id: JobId, listener: TcpListener) -> Result<()> {
    let cluster = apps.cluster.patient();
    let waiter = cluster.clone();
    blocking(move || await_start(&waiter, id)).await?;
    let path = loop {
        match apps.await_ready(id).await {
            Ok(Some(path)) => break path,
            Ok(None) => console::inform(format_args!(
                "the app has yet to answer; `muster log {id}` shows its log"
            )),
            Err(error) => return Err(error).context(blocking(move || explain(&cluster, id)).await?),
        }
    };
    let port = listener.local_addr()?.port();
    console::print(format!("http://127.0.0.1:{port}{path}\n"))?;
    console::inform(format_args!(
        "open that address, and keep it to yourself: whoever has it can act as you. Ctrl-C ends the job\n\
         From another machine, first run: ssh -L {port}:127.0.0.1:{port} {}",
        muster_host::os::host_name()?
    ));
    tokio::spawn(loopback::serve(listener, apps));
    blocking(move || cluster.call(request::AwaitEnd(id))).await?;
    console::inform(format_args!("job {id} has ended"));
    Ok(())
}
