//! Decides who may log in to the node, and makes their session part of their job. `muster pam` asks, as root.
//!
//! A session has cgroups of its own below its job's, with all of the job's CPUs and GPUs on the node.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use muster_host::machine::gpus;
use muster_host::sockets;
use muster_model::{Enforced, Identity, IndexSet, Job, ROOT, Refusal};
use muster_net::framed::{self, within};
use muster_proto::hosts::Call;
use muster_proto::launch::{LoginRequest, LoginRight, NodeSettings};
use muster_proto::request::{self, Message};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use tokio::net::{UnixListener, UnixStream};

use super::Agent;
use super::hosting::JobAttempt;
use crate::cgroup::Limits;

const TIME_TO_ASK: Duration = Duration::from_secs(5);
/// A job's end can overtake the server's word that it runs. So many ends are remembered for that.
const KEPT_ENDS: usize = 1024;

impl Agent {
    pub(super) fn serve_logins(self: &Arc<Self>) -> Result<()> {
        let path = sockets::for_logins(&self.settings.socket);
        let _ = fs::remove_file(&path);
        let listen = || {
            let listener = sockets::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            listener.set_nonblocking(true)?;
            UnixListener::from_std(listener)
        };
        let listener = listen().with_context(|| format!("cannot listen on {}", path.display()))?;
        let agent = self.clone();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((pam, _)) => drop(tokio::spawn(agent.clone().answer_login(pam))),
                    Err(error) => muster_net::pause_after(error).await,
                }
            }
        });
        Ok(())
    }

    async fn answer_login(self: Arc<Self>, mut pam: UnixStream) -> io::Result<()> {
        if pam.peer_cred()?.uid() != 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let request: LoginRequest = framed::receive(&mut pam).await?;
        let answer = self.admit_login(&request).await.map_err(|error| format!("{error:#}"));
        if let Err(why) = &answer {
            tracing::info!("refused a login of {:?}: {why}", request.user);
        }
        framed::send(&mut pam, &answer).await
    }

    async fn admit_login(self: &Arc<Self>, request: &LoginRequest) -> Result<()> {
        let name = &self.settings.name;
        let right = match within(Some(TIME_TO_ASK), self.ask_about_login(request)).await {
            Ok(Ok(right)) => right,
            Ok(Err(_)) | Err(_) => self
                .right_by_running_step(request.uid)
                .with_context(|| format!("{name} cannot reach Muster's server, and runs no step of yours"))?,
        };
        match (right, request.session) {
            (LoginRight::None, _) => bail!("you have no job on {name}; get one with salloc --nodelist={name}"),
            (LoginRight::Job(granted), Some(session)) => {
                let (job, site) = *granted;
                let adopted = self.adopt_session(&job, &site, Pid::from_raw(session)).await;
                adopted.with_context(|| format!("your session cannot join job {}", job.id))
            }
            (LoginRight::Administrator | LoginRight::Job(_), _) => Ok(()),
        }
    }

    async fn ask_about_login(&self, request: &LoginRequest) -> io::Result<Result<LoginRight, Refusal>> {
        let root = Identity {
            user: ROOT.into(),
            group: ROOT.into(),
            host: self.settings.name.clone(),
            ..Identity::default()
        };
        let question = request::Login {
            uid: request.uid,
            user: request.user.clone(),
        };
        let mut server = self.servers.open().await?;
        framed::send(&mut server, &Call::Client(root)).await?;
        framed::send(&mut server, &Message::from(question)).await?;
        framed::receive(&mut server).await
    }

    fn right_by_running_step(&self, uid: u32) -> Option<LoginRight> {
        let running = self.state().ledger.inventory().running;
        let launches = running.into_iter().filter_map(|step| self.launch_of(step));
        let newest = launches
            .filter(|launch| launch.job.owner.uid == uid)
            .max_by_key(|launch| launch.job.started())?;
        Some(LoginRight::Job(Box::new((newest.job, newest.site))))
    }

    async fn adopt_session(self: &Arc<Self>, job: &Job, site: &NodeSettings, session: Pid) -> Result<()> {
        let job_attempt = (job.id, job.attempt);
        let account = self.account(job, site).await?;
        self.host(job, site, &account).await?;
        self.note_login(job_attempt)?;
        let entered = match self.prolog(job, site).await {
            Ok(()) => self.confine(job, site, session),
            Err(failure) => Err(anyhow!(failure)),
        };
        let has_ended = self.state().ended_jobs.contains(&job_attempt);
        if has_ended {
            self.cgroups.of_logins(job_attempt, &Enforced::ALL).destroy();
            self.vacate(job_attempt, None);
        }
        ensure!(!has_ended, "it has just ended");
        entered
    }

    fn confine(&self, job: &Job, site: &NodeSettings, session: Pid) -> Result<()> {
        let allocation = job
            .allocation_on(&self.settings.name)
            .context("it is not on this node")?;
        let cpus = IndexSet::from_iter(self.cpus_at(&allocation.cpus).iter().map(|cpu| cpu.id));
        // It is by its memory cgroup that a session is found when its job ends, whether or not that has a limit.
        let is_memory_enforced = site.enforce.contains(&Enforced::Memory);
        let cgroups = self.cgroups.of_logins(
            (job.id, job.attempt),
            &[&site.enforce[..], &[Enforced::Memory]].concat(),
        );
        cgroups.create(&Limits {
            cpus: cpus.clone(),
            job_mb: if is_memory_enforced { allocation.memory_mb } else { 0 },
            step_mb: None,
        })?;
        let gpus = gpus::as_numbered(&self.machine().gpus, site.gpus, &site.gpu_files);
        let own = allocation.visible_gpus();
        cgroups.admit(session, gpus::closed_files(&gpus, |number| own.contains(number)))?;
        if site.binds {
            let mut set = CpuSet::new();
            cpus.iter().try_for_each(|id| set.set(id as usize))?;
            sched_setaffinity(session, &set)?;
        }
        Ok(())
    }

    /// Call when the job has ended, or has no step left.
    pub(super) fn end_logins(&self, job_attempt: JobAttempt) {
        let mut state = self.state();
        if state.ended_jobs.len() == KEPT_ENDS {
            state.ended_jobs.pop_front();
        }
        state.ended_jobs.push_back(job_attempt);
        let has_logins = state
            .hosted_jobs
            .get(&job_attempt)
            .is_some_and(|hosted| hosted.has_logins);
        drop(state);
        if has_logins {
            self.cgroups.of_logins(job_attempt, &Enforced::ALL).destroy();
        }
    }
}
