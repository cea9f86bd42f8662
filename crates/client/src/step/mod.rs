//! The client's side of a running step, for `srun` and `sattach`.
//!
//! There is one [`link`] to each node's supervisor, through the [`gateway`].
//!
//! What the links hear goes to the [`controller`], which decides when the step has ended and with what status. [`input`]
//! and [`output`] carry the tasks' standard streams, and [`fences`] gathers the data that MPI ranks exchange when they
//! start. [`spawn`] starts the further steps that ranks ask for, and [`x11`] carries the tasks' windows.

mod controller;
mod fences;
mod gateway;
mod input;
mod link;
mod output;
mod spawn;
mod status;
mod terminal;
mod x11;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use muster_model::{Action, Exit, Filter, Job, JobId, JobRef, Step, StepId, StepRequest, Tasks};
use muster_proto::client::{AgentAddress, Endpoint, Purpose, StepCredential, SupervisorRequest};
use muster_proto::relay;
use muster_proto::request;
use muster_slurm::options::{JobOptions, Stopped};
use nix::sys::signal::Signal;

pub use self::spawn::Spawner;
pub use self::terminal::window_size;
pub use self::x11::Display;
use crate::connection::Client;
use crate::refused::Refused;
use crate::runtime::block_on;
use crate::{caller, console};

/// A step that starts within this time is not said to have waited.
const MOMENT: Duration = Duration::from_secs(1);

const WAITING: &str = "step creation temporarily disabled, retrying (Requested nodes are busy)\n\
    Other steps have its CPUs. To run steps side by side, give each --exact, or --overlap.";

pub struct StepPlan {
    pub job: Job,
    /// One credential for each component that the step spans.
    pub credentials: Vec<StepCredential>,
    pub purpose: Purpose,
    pub input: Source,
    /// Where standard output and standard error go.
    pub outputs: [Destination; 2],
    pub policy: StepOptions,
    pub display: Option<Display>,
    pub spawner: Option<Spawner>,
}

pub enum Source {
    /// This process's input, for every rank or for one.
    Standard(Option<u32>),
    File(PathBuf),
    Nothing,
}

#[derive(Clone)]
pub enum Destination {
    /// This process's own stream, from every rank or from one.
    Standard(Option<u32>),
    File(PathBuf),
    /// A file for each of some ranks. What the other ranks write is dropped.
    Files(HashMap<u32, PathBuf>),
}

#[derive(Clone, Copy, Default)]
pub struct StepOptions {
    pub label: bool,
    pub unbuffered: bool,
    pub append: bool,
    pub terminal: bool,
    pub quiet: bool,
    pub kill_on_bad_exit: bool,
    pub wait_after_first: Option<Duration>,
    pub quit_on_interrupt: bool,
    pub forward_interrupt: bool,
    pub outlives_nodes: bool,
}

impl From<&JobOptions> for StepOptions {
    fn from(options: &JobOptions) -> Self {
        Self {
            label: options.label && !options.pty,
            unbuffered: options.unbuffered || options.pty,
            append: options.request.append,
            terminal: options.pty,
            quiet: options.quiet,
            kill_on_bad_exit: options.kill_on_bad_exit,
            wait_after_first: options.wait_after_first.map(Duration::from_secs),
            quit_on_interrupt: options.quit_on_interrupt,
            forward_interrupt: options.no_status || options.pty,
            outlives_nodes: options.request.outlives_nodes,
        }
    }
}

/// The supervisor of one of a step's parts, by way of the agents above it in the step's tree.
fn target(credential: &StepCredential, part: usize, purpose: Purpose) -> Endpoint {
    let agent = |part: usize| AgentAddress {
        node: credential.step.parts[part].node.to_string(),
        address: credential.addresses[part].clone(),
    };
    let via = match purpose {
        // A fence is fetched by a child, from its parent.
        Purpose::Fence(_) => Vec::new(),
        _ => relay::ancestors(part).into_iter().map(agent).collect(),
    };
    let AgentAddress { node, address } = agent(part);
    let visit = SupervisorRequest {
        step: credential.key,
        ticket: credential.ticket.clone(),
        purpose,
    };
    Endpoint::Supervisor {
        node,
        address,
        visit,
        via,
    }
}

/// Asks for a step, and waits while other steps have its CPUs.
pub fn start(
    client: &Client,
    steps: Vec<(JobId, StepRequest, Tasks)>,
    options: &JobOptions,
) -> Result<Vec<StepCredential>> {
    let job = steps[0].0;
    let mut patience = options.immediate.map_or(MOMENT, |seconds| {
        Duration::from_secs(seconds).max(Duration::from_millis(100))
    });
    let mut has_waited = false;
    let started = client.call_with_retry(request::StartStep(caller::retry_key()?, steps), |mut connection| {
        loop {
            match connection.reply() {
                Ok(Ok(None)) => connection.set_timeout(patience)?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    if options.immediate.is_some() {
                        return Ok(Ok(None));
                    }
                    console::inform_unless(options.quiet || has_waited, format_args!("Job {job} {WAITING}"));
                    has_waited = true;
                    patience = Duration::from_secs(u32::MAX.into());
                    connection.set_timeout(patience)?;
                }
                answer => return answer,
            }
        }
    })?;
    let status = caller::exit_status("SLURM_EXIT_IMMEDIATE").unwrap_or(1);
    let credentials = started.ok_or(Stopped::Error {
        message: "Requested nodes are busy\nOther steps have its CPUs.".into(),
        status,
    })?;
    console::inform_unless(options.quiet || !has_waited, format_args!("Step created for job {job}"));
    Ok(credentials)
}

/// Stays with a step until it has ended on every node, and returns the worst of its tasks' exits.
pub fn drive(client: &Client, plan: StepPlan) -> Result<Exit> {
    // Each task's output may go to a file of its own. The tasks' own limits have been sent already.
    muster_host::limits::allow_many_files();
    let driven = Vec::from_iter(
        plan.credentials
            .iter()
            .filter(|_| plan.purpose == Purpose::Drive)
            .map(|credential| credential.key),
    );
    // The id of an array's last task would name all of them.
    let task = plan.job.array.as_ref().map(|place| JobRef {
        tasks: Some(place.tasks.clone()),
        ..place.id.into()
    });
    let spawner = plan.spawner.clone();
    let exit = block_on(controller::run(client.patient(), plan));
    let exit = exit.map(|exit| spawner.map_or(exit, |spawner| spawner.await_spawned(exit)));
    // What follows may wait for a server that is away.
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        muster_host::restore_default_action(signal);
    }
    // A node that was never reached would wait for its client.
    for step in driven.iter().filter(|_| exit.is_err()) {
        let _ = client.act(
            Filter::job(task.clone().unwrap_or(step.job.into())),
            Action::CancelStep(step.step),
        );
    }
    exit
}

/// The step, with each node's usage so far in place of its report. `only` leaves all other nodes unasked.
pub fn measure(client: &Client, job: JobId, step: StepId, only: Option<&str>) -> Result<Step> {
    let credential: StepCredential = client.call(request::Admit(job, step))?;
    let mut step = credential.step.clone();
    for (index, part) in step
        .parts
        .iter_mut()
        .enumerate()
        .filter(|(_, part)| part.report.is_none() && only.is_none_or(|node| part.node == node))
    {
        let answer = client
            .open(target(&credential, index, Purpose::Measure), &[])
            .and_then(|mut supervisor| supervisor.reply());
        part.report = Some(
            answer
                .with_context(|| format!("no answer from {}", part.node))?
                .map_err(Refused)?,
        );
    }
    Ok(step)
}
