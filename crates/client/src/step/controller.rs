//! Decides what a step's news and the client's signals mean for the step as a whole.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use muster_model::{Exit, IndexSet, Job, StepId, StepReport, StopMode, StopReason};
use muster_mpi::{Answer, Hub, OTHER_WORLD};
use muster_proto::client::{Purpose, StepCredential};
use muster_proto::tasks::{FromNode, MpiOut, ToNode};
use muster_slurm::values::dates;
use muster_slurm::wording;
use nix::sys::signal::Signal::{self, SIGALRM, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::fences::Fences;
use super::gateway::GatewayClient;
use super::link::{Link, LinkCommand, LinkEvent};
use super::output::{Item, Printer};
use super::spawn::JoinedWorld;
use super::status::StepStatusQuery;
use super::terminal::{RawMode, window_size};
use super::x11::Connections;
use super::{Source, StepOptions, StepPlan, input};
use crate::connection::Client;
use crate::console;

const SECOND_INTERRUPT: Duration = Duration::from_secs(1);
/// How long a client that has been told to end waits for its reader.
const LAST_WAIT: Duration = Duration::from_secs(3);
const TIME_TO_KILL: Duration = Duration::from_secs(10);
const HANDLED: [Signal; 8] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

struct StepController {
    job: Job,
    step: StepId,
    policy: StepOptions,
    drives: bool,
    names: Vec<String>,
    nodes: Vec<UnboundedSender<LinkCommand>>,
    printer: std::sync::mpsc::Sender<Item>,
    hub: Hub,
    fences: Fences,
    /// None for a client that only watches or copies.
    world: Option<JoinedWorld>,
    x11: Option<Connections>,
    running: IndexSet,
    worst: Exit,
    /// What the step is being ended for. An abort's code is the step's, whatever its other tasks then die of.
    stop: Option<StopReason>,
    has_announced_stop: bool,
    uses_mpi: bool,
    /// The first task that failed without finalising MPI. If the others use MPI, they would wait for it for ever.
    rank_that_left_mpi: Option<(u32, Exit)>,
    first_end: Option<(Instant, u32)>,
    last_interrupt: Option<Instant>,
    /// A signal has told this process to end the step.
    is_told_to_end: bool,
    gives_up_at: Option<Instant>,
}

pub(super) async fn run(client: Client, plan: StepPlan) -> Result<Exit> {
    let StepPlan {
        job,
        credentials,
        purpose,
        input,
        outputs,
        policy,
        display,
        spawner,
    } = plan;
    let drives = purpose == Purpose::Drive;
    let credentials = Vec::from_iter(credentials.into_iter().map(Arc::new));
    let mut signals = signals(drives)?;
    let (tell, mut news) = mpsc::unbounded_channel();
    let mut nodes = Vec::new();
    let mut inputs = Vec::new();
    let parts = credentials.iter().flat_map(|credential| {
        credential
            .step
            .parts
            .iter()
            .enumerate()
            .map(move |(part, step_node)| (credential, part, step_node))
    });
    let inquiry = |credential: &Arc<StepCredential>| {
        (
            credential.key,
            Arc::new(StepStatusQuery::new(client.clone(), credential.clone())),
        )
    };
    let inquiries = BTreeMap::from_iter(credentials.iter().map(inquiry));
    let gateway = Arc::new(GatewayClient::new(client.clone(), parts.clone().count()));
    for (node, (credential, part, own)) in parts.clone().enumerate() {
        let inquiry = inquiries[&credential.key].clone();
        let (order, orders) = mpsc::unbounded_channel();
        let (feed, fed) = mpsc::channel(1);
        let credential = credential.clone();
        let news = tell.clone();
        tokio::spawn(
            Link {
                gateway: gateway.clone(),
                credential,
                inquiry,
                part,
                purpose,
                orders,
                input: fed,
                node,
                news,
            }
            .run(),
        );
        nodes.push(order);
        if !matches!(input, Source::Standard(Some(rank)) if !own.ranks.contains(&rank)) {
            inputs.push(feed);
        }
    }
    drop(tell);

    let ranks: Vec<_> = parts.clone().map(|(.., part)| part.ranks.clone()).collect();
    let running: IndexSet = ranks.iter().flatten().copied().collect();
    let (printer, items) = std::sync::mpsc::channel();
    let mut controller = StepController {
        fences: Fences::new(
            parts
                .clone()
                .map(|(credential, part, _)| (credential.clone(), part))
                .collect(),
        ),
        names: parts.map(|(.., part)| part.node.to_string()).collect(),
        step: credentials[0].key.step,
        hub: Hub::new(&ranks),
        world: spawner.map(|spawner| spawner.join(&job, &credentials[0].step, &nodes, &outputs, policy)),
        x11: display.map(Connections::new),
        nodes: nodes.clone(),
        job,
        policy,
        drives,
        printer,
        running,
        worst: Exit::SUCCESS,
        stop: None,
        has_announced_stop: false,
        uses_mpi: false,
        rank_that_left_mpi: None,
        first_end: None,
        last_interrupt: None,
        is_told_to_end: false,
        gives_up_at: None,
    };
    // The tasks have already started, so if a file cannot be opened they are ended, in good order, before it is said.
    let opened =
        input::open(&input).and_then(|input| Ok((input, Printer::open(outputs, policy, controller.running.len())?)));
    let ((input, printer), failure) = match opened {
        Ok(opened) => (opened, None),
        Err(error) => {
            controller.end(StopReason::Abandoned, StopMode::Immediate);
            (
                (
                    None,
                    Printer::open(
                        [(); 2].map(|()| super::Destination::Files(Default::default())),
                        policy,
                        0,
                    )?,
                ),
                Some(error),
            )
        }
    };
    let _raw_mode = policy.terminal.then(RawMode::enter);
    if let Some(input) = input {
        thread::spawn(move || input::pump(input, inputs, drives));
    }
    let (tell_printed, mut printed) = tokio::sync::oneshot::channel();
    thread::spawn(move || tell_printed.send(printer.run(&items, &nodes)));

    loop {
        let overdue = controller
            .first_end
            .zip(policy.wait_after_first)
            .filter(|_| controller.stop.is_none());
        let wait = overdue.map_or(Duration::ZERO, |((at, _), wait)| wait.saturating_sub(at.elapsed()));
        tokio::select! {
            next = news.recv() => match next {
                Some((node, LinkEvent::Blocked(why))) => bail!(
                    "cannot connect to all of the step's {} nodes, such as {}: {why}",
                    controller.names.len(),
                    controller.names[node]
                ),
                Some((node, news)) => controller.hear(node, news),
                None => break,
            },
            Some(signal) = signals.recv() => controller.signalled(signal),
            () = tokio::time::sleep(wait), if overdue.is_some() => controller.wait_is_over(),
            () = sleep_until(controller.gives_up_at) => return Ok(controller.exit().max(Exit::Signal(SIGKILL as u8))),
        }
    }
    let exit = controller.exit();
    let mut gives_up_at = controller.is_told_to_end.then(|| Instant::now() + LAST_WAIT);
    drop(controller);
    let is_whole = loop {
        tokio::select! {
            is_whole = &mut printed => break is_whole.unwrap_or(false),
            Some(signal) = signals.recv() => if [SIGINT, SIGTERM, SIGHUP, SIGQUIT].contains(&signal) {
                gives_up_at.get_or_insert(Instant::now() + LAST_WAIT);
            },
            () = sleep_until(gives_up_at) => break false,
        }
    };
    failure.map_or(Ok(if is_whole { exit } else { exit.max(Exit::Code(1)) }), Err)
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// A watcher just dies of its signals, and leaves the step alone.
fn signals(drives: bool) -> Result<UnboundedReceiver<Signal>> {
    let (tell, signals) = mpsc::unbounded_channel();
    for kind in HANDLED.into_iter().filter(|_| drives) {
        // Under nohup the step is meant to outlive its terminal.
        if kind == SIGHUP && muster_host::is_ignored(kind) {
            continue;
        }
        let mut arrivals = signal(SignalKind::from_raw(kind as i32))?;
        let tell = tell.clone();
        tokio::spawn(async move { while arrivals.recv().await.is_some() && tell.send(kind).is_ok() {} });
    }
    Ok(signals)
}

impl StepController {
    fn say(&self, message: impl std::fmt::Display) {
        let _ = self.printer.send(Item::Notice(console::line(message)));
    }

    fn send(&self, node: usize, message: ToNode) {
        let _ = self.nodes[node].send(LinkCommand::Send(message));
    }

    fn broadcast(&self, message: &ToNode) {
        for node in self.nodes.iter().filter(|_| self.drives) {
            let _ = node.send(LinkCommand::Send(message.clone()));
        }
    }

    fn end(&mut self, why: StopReason, mode: StopMode) {
        let why = self.stop.get_or_insert(why).clone();
        self.broadcast(&ToNode::Stop { why, mode });
    }

    fn exit(&self) -> Exit {
        self.worst.after(self.stop.as_ref())
    }

    fn hear(&mut self, node: usize, news: LinkEvent) {
        match news {
            LinkEvent::Message(count, message) => {
                self.take(node, message);
                if let Some(count) = count {
                    let _ = self.printer.send(Item::Handled { node, count });
                }
            }
            LinkEvent::Closed(None) | LinkEvent::Blocked(_) => {}
            LinkEvent::Closed(Some(report)) => {
                let StepReport {
                    exit, stop, failure, ..
                } = *report;
                let cause = failure
                    .or(stop.as_ref().map(wording::cause))
                    .unwrap_or_else(|| "it ended while the node could not be reached".into());
                self.say(format_args!(
                    "error: lost the step on {}, because {cause}",
                    self.names[node]
                ));
                self.worst = self.worst.max(exit).max(Exit::Code(1));
                if !(self.policy.outlives_nodes && matches!(stop, Some(StopReason::NodeFailure { .. }))) {
                    self.end(stop.unwrap_or(StopReason::Abandoned), StopMode::Graceful);
                }
            }
        }
    }

    fn take(&mut self, node: usize, message: FromNode) {
        match message {
            FromNode::Output {
                rank,
                descriptor,
                bytes,
            } => drop(self.printer.send(Item::Output {
                rank,
                descriptor,
                bytes,
            })),
            FromNode::Exited { rank, exit, left_mpi } => self.task_ended(node, rank, exit, left_mpi),
            FromNode::Trouble(text) => self.say(format_args!("error: {}: {text}", self.names[node])),
            FromNode::Stopping(why) => {
                if !std::mem::replace(&mut self.has_announced_stop, true) {
                    self.say(format_args!(
                        "error: {}",
                        wording::stop_notice(&self.job, self.step, &self.names[node], &why, dates::now(), None)
                    ));
                }
                // What ends one node's tasks ends them all.
                if self.stop.is_none() {
                    self.end(why, StopMode::Graceful);
                }
            }
            FromNode::Mpi(MpiOut::Started) => self.uses_mpi = true,
            FromNode::Mpi(MpiOut::Abort { rank, code }) => self.end(
                StopReason::TaskFailure {
                    rank,
                    exit: Exit::Code(code),
                },
                StopMode::Immediate,
            ),
            FromNode::Mpi(MpiOut::Call { id, call }) => self.world.iter().for_each(|world| world.call(node, id, &call)),
            FromNode::Mpi(MpiOut::Fetched {
                asker: OTHER_WORLD,
                id,
                data,
            }) => {
                self.world.iter().for_each(|world| world.fetched(id, data.clone()));
            }
            FromNode::X11 { connection, bytes } => {
                if let Some(x11) = &mut self.x11 {
                    x11.hear(node, connection, bytes, &self.nodes[node]);
                }
            }
            FromNode::Mpi(message) => match self.hub.take(node, message) {
                Some(Answer::To(to, message)) => self.send(to, ToNode::Mpi(message)),
                Some(Answer::Fence(dialect, data)) => {
                    for (to, message) in self.fences.spread(dialect, data).into_iter().enumerate() {
                        self.send(to, message);
                    }
                }
                None => {}
            },
            FromNode::Relayed { number, has_it } => {
                if let Some(message) = self.fences.relayed(number, has_it) {
                    self.send(node, message);
                }
            }
            FromNode::Finished(exit) => self.worst = self.worst.max(exit),
        }
        if let Some((rank, exit)) = self
            .rank_that_left_mpi
            .filter(|_| self.uses_mpi && self.stop.is_none() && !self.running.is_empty())
        {
            self.end(StopReason::TaskFailure { rank, exit }, StopMode::Graceful);
        }
    }

    fn task_ended(&mut self, node: usize, rank: u32, exit: Exit, left_mpi: bool) {
        let _ = self.printer.send(Item::TaskEnded(rank));
        self.running.remove(&IndexSet::one(rank));
        self.first_end.get_or_insert((Instant::now(), rank));
        if exit == Exit::SUCCESS {
            return;
        }
        if self.stop.is_none() {
            self.say(format_args!(
                "error: {}: task {rank}: {}",
                self.names[node],
                wording::death(exit)
            ));
        }
        self.rank_that_left_mpi = self.rank_that_left_mpi.or((!left_mpi).then_some((rank, exit)));
        if self.policy.kill_on_bad_exit && self.stop.is_none() && !self.running.is_empty() {
            self.end(StopReason::BadExit { rank }, StopMode::Graceful);
        }
    }

    fn wait_is_over(&mut self) {
        let rank = self.first_end.map_or(0, |(_, rank)| rank);
        self.say(format_args!(
            "task {rank} has ended, and --wait has run out for tasks {}",
            self.running
        ));
        self.end(
            StopReason::Cancelled {
                by: nix::unistd::getuid().as_raw(),
            },
            StopMode::Immediate,
        );
    }

    /// Kills the tasks, and soon stops waiting for nodes that are out of reach.
    fn end_for_good(&mut self, why: StopReason) {
        self.is_told_to_end = true;
        self.gives_up_at.get_or_insert(Instant::now() + TIME_TO_KILL);
        self.end(why, StopMode::Immediate);
    }

    fn signalled(&mut self, signal: Signal) {
        let cancelled = StopReason::Cancelled {
            by: nix::unistd::getuid().as_raw(),
        };
        let is_second = signal == SIGINT
            && self
                .last_interrupt
                .replace(Instant::now())
                .is_some_and(|last| last.elapsed() < SECOND_INTERRUPT);
        match signal {
            SIGWINCH if self.policy.terminal => self.broadcast(&ToNode::Resize(window_size())),
            SIGWINCH => {}

            SIGINT if self.stop.is_some() => self.end_for_good(cancelled),
            SIGINT if self.policy.forward_interrupt => self.broadcast(&ToNode::Signal(signal as i32)),
            SIGINT if is_second || self.policy.quit_on_interrupt => {
                self.is_told_to_end = true;
                self.broadcast(&ToNode::Signal(signal as i32));
                self.end(cancelled, StopMode::Graceful);
            }
            SIGINT if self.policy.quiet => {}
            SIGINT => self.say(format_args!(
                "interrupt (one more within 1 sec to abort)\nStep {}.{}: tasks {} are running.",
                self.job.id, self.step, self.running
            )),
            SIGTERM | SIGHUP | SIGQUIT => {
                self.is_told_to_end = true;
                self.end(cancelled, StopMode::Graceful);
            }
            _ => self.broadcast(&ToNode::Signal(signal as i32)),
        }
    }
}
