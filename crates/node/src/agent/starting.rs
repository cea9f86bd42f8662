//! From a step's launch to its supervisor: the user, the scratch directory, the prolog, and the fork.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_host::machine::gpus;
use muster_host::os::bytes;
use muster_host::sockets;
use muster_model::{Control, Fault, FaultKind, StepReport, StopReason};
use muster_net::framed;
use muster_proto::PROTOCOL;
use muster_proto::launch::Launch;
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;

use super::Agent;
use super::steps::unblocked;
use crate::spec::{Greeting, StepFiles, StepSpec};

/// The time allowed for the user database and the scratch disk, either of which can hang.
const TIME_TO_PREPARE: Duration = Duration::from_secs(30);

/// Returns the first order to stop, and puts the controls before it aside.
async fn await_stop(controls: &mut UnboundedReceiver<Control>, aside: &mut Vec<Control>) -> StopReason {
    while let Some(control) = controls.recv().await {
        match control {
            Control::Stop { why, .. } => return why,
            other => aside.push(other),
        }
    }
    std::future::pending().await
}

impl Agent {
    /// The error is the report of a step that will never start.
    pub(super) async fn start_supervisor(
        self: &Arc<Self>,
        launch: Launch,
        controls: &mut UnboundedReceiver<Control>,
    ) -> Result<UnixStream, Box<StepReport>> {
        let faulted = |kind, reason| {
            StepReport::faulted(
                &self.settings.name,
                Fault {
                    kind,
                    reason,
                    is_before_start: true,
                },
            )
        };
        let unsuitable = |error: anyhow::Error| faulted(FaultKind::Unsuitable, format!("{error:#}"));
        let prepare = async {
            let account = self.account(&launch.job, &launch.site).await?;
            anyhow::Ok((self.host(&launch.job, &launch.site, &account).await?, account))
        };
        let prepared = tokio::time::timeout(TIME_TO_PREPARE, prepare).await;
        let prepared = prepared.context("looking the user up, or making the scratch directory, took too long");
        let ([scratch, host_file], account) = prepared.flatten().map_err(unsuitable)?;

        let mut early = Vec::new();
        if launch.site.prolog.is_some() {
            tokio::select! {
                biased;
                why = await_stop(controls, &mut early) => return Err(StepReport::stopped(why).into()),
                ran = self.prolog(&launch.job, &launch.site) => ran.map_err(|failure| faulted(FaultKind::Prolog, failure))?,
            }
        }

        let site = &launch.site;
        let spec = StepSpec {
            protocol: PROTOCOL,
            account,
            cpus: if site.binds {
                self.cpus_at(&launch.part.cpus)
            } else {
                Vec::new()
            },
            cgroups: self.cgroups.of_step(launch.key(), &site.enforce),
            gpus: gpus::as_numbered(&self.machine().gpus, site.gpus, &site.gpu_files),
            scratch,
            host_file: bytes(&host_file),
            files: self.files(launch.key()),
            commands: bytes(self.commands_dir()),
            socket: bytes(&self.settings.socket),
            is_virtual: self.settings.is_virtual,
            lease: bytes(crate::lease::file_in(&self.settings.state_dir)),
            launch,
        };
        let supervisor = self
            .reuse_supervisor(&spec)
            .map_or_else(|| self.fork_supervisor(&spec.files), Ok);
        let mut supervisor = supervisor
            .and_then(|socket| Ok(unblocked(socket)?))
            .map_err(unsuitable)?;
        // If the supervisor has died, reading from it will show that.
        let _ = framed::send(&mut supervisor, &Greeting::Start(Box::new(spec))).await;
        for control in early {
            let _ = framed::send(&mut supervisor, &control).await;
        }
        Ok(supervisor)
    }

    /// The agent listens and connects before the supervisor exists, so that the first connection is its own.
    fn fork_supervisor(&self, step: &StepFiles) -> Result<net::UnixStream> {
        let path = step.socket();
        let listener = sockets::bind(&path).with_context(|| format!("cannot make {}", path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let supervisor = sockets::connect(&path)?;
        self.state()
            .zygote
            .fork_supervisor(&listener)
            .context("cannot reach the zygote")?;
        Ok(supervisor)
    }
}
