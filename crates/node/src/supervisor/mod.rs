//! A supervisor owns one step's tasks on one node, from their start until their report is safe.
//!
//! It needs neither the agent nor the server to do so. It has one thread, which blocks only in `poll`: anything that
//! touches a user's files, and so might hang, is done by a child that runs as that user.

mod binding;
mod clients;
mod clock;
mod family;
mod faults;
mod fences;
mod link;
mod login;
mod measuring;
mod meter;
mod mpi;
mod scratch;
mod stand_in;
mod streams;
mod task;
mod watches;
mod x11;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use muster_host::Disposition;
use muster_host::os::path;
use muster_model::{Control, Exit, Reach, Refusal, StepId, StepReport, StopMode, StopReason, Usage};
use muster_mpi::pmix;
use muster_proto::client::Purpose;
use muster_proto::frame;
use muster_proto::launch::{Launch, Work};
use muster_proto::tasks::{FromNode, ToNode};
use muster_slurm::wording;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid, setsid};

use self::clients::Clients;
use self::clock::{Alarm, Clock};
use self::fences::Fences;
use self::link::{Link, Poll, Ready};
use self::meter::Meter;
use self::mpi::Mpi;
use self::streams::Streams;
use self::task::{Failure, TaskStarter};
use self::watches::ProgressWatch;
use self::x11::Display;
use crate::spec::{Greeting, StepSpec};
use crate::sys::{self, Reaped};

/// How long a step that is being stopped waits for its client to take the last of its output.
const LAST_WORDS: Duration = Duration::from_secs(5);
/// How long helpers, such as a task's epilog, get once the tasks have ended.
const HELPER_TIME: Duration = Duration::from_secs(60);
const BETWEEN_SAVES: Duration = Duration::from_secs(1);
const SCRIPT_MODE: u32 = 0o500;

/// Sees to one step after another, for as long as the agent has more. Returns the process's exit status.
pub(crate) fn run(listener: UnixListener, pmix: Option<pmix::Version>) -> i32 {
    let supervise = || {
        setsid()?;
        prctl::set_child_subreaper(true)?;
        muster_host::set_disposition(Signal::SIGCHLD, Disposition::Default);
        nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
        let mut next = Some(listener.accept()?.0);
        listener.set_nonblocking(true)?;
        while let Some(agent) = next
            .take()
            .map(|agent| see_to_step(&listener, agent, pmix))
            .transpose()?
            .flatten()
        {
            prctl::set_name(c"muster-spare")?;
            SigSet::from(Signal::SIGTERM).thread_unblock()?;
            agent.set_nonblocking(false)?;
            next = sys::receive_descriptor(agent).ok().flatten().map(UnixStream::from);
        }
        anyhow::Ok(())
    };
    i32::from(
        supervise()
            .inspect_err(|error| eprintln!("a supervisor failed: {error:#}"))
            .is_err(),
    )
}

/// Returns the connection on which the agent may send one for the next step.
fn see_to_step(
    listener: &UnixListener,
    mut agent: UnixStream,
    pmix: Option<pmix::Version>,
) -> Result<Option<UnixStream>> {
    prctl::set_name(c"muster-step")?;
    let Greeting::Start(spec) = frame::read(&mut agent)? else {
        bail!("it was never told what to run")
    };
    Supervisor::start(&spec, listener, agent, pmix)
        .and_then(Supervisor::run)
        .with_context(|| spec.launch.key())
}

struct Supervisor<'a> {
    spec: &'a StepSpec,
    starter: TaskStarter<'a>,
    listener: &'a UnixListener,
    /// Children's deaths, and the SIGTERM of a shutdown.
    signals: SignalFd,
    agent: Option<Link>,
    /// Connections that have yet to say what they want.
    newcomers: Vec<Link>,
    clients: Clients,
    streams: Streams,
    display: Option<Display>,
    mpi: Mpi,
    fences: Fences<'a>,
    clock: Clock,
    meter: Meter,
    progress: Option<ProgressWatch>,
    /// The helper that saves the container.
    saver: Option<Pid>,
    /// The running tasks, each with its place among this node's.
    tasks: HashMap<Pid, usize>,
    /// The most memory that each task's processes have been seen to have together.
    peaks_kb: Vec<u64>,
    /// Children that work for the step without being part of it.
    helpers: Vec<Pid>,
    stand_ins: HashSet<Pid>,
    /// The processes that the next [`Alarm::Unkillable`] is to find dead.
    killed: Vec<Pid>,
    stage: Stage,
    has_awaited_shutdown: bool,
    is_told_to_stop: bool,
    report: StepReport,
    report_file: File,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Running,
    /// Everything has had SIGTERM.
    Stopping,
    /// Everything gets SIGKILL, until nothing is left.
    Killing,
    /// There are no processes, but there may be output in the pipes.
    Draining,
    /// The client has been sent everything, and has yet to take it.
    Parting,
    Done,
}

impl<'a> Supervisor<'a> {
    fn start(
        spec: &'a StepSpec,
        listener: &'a UnixListener,
        agent: UnixStream,
        pmix: Option<pmix::Version>,
    ) -> Result<Self> {
        let launch = &spec.launch;
        let awaited = Signal::SIGCHLD | Signal::SIGTERM;
        awaited.thread_block()?;
        let mut supervisor = Self {
            spec,
            starter: TaskStarter::new(spec)?,
            listener,
            signals: SignalFd::with_flags(&awaited, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            agent: Some(Link::new(agent)?),
            newcomers: Vec::new(),
            clients: Clients::new(launch.step.id != StepId::Batch),
            streams: Streams::default(),
            mpi: Mpi::new(launch, spec.is_virtual, pmix)?,
            fences: Fences::new(path(&spec.socket)),
            clock: Clock::new(launch),
            meter: Meter::new(),
            progress: None,
            saver: None,
            display: None,
            tasks: HashMap::new(),
            peaks_kb: vec![0; launch.part.ranks.len()],
            helpers: Vec::new(),
            stand_ins: HashSet::new(),
            killed: Vec::new(),
            stage: Stage::Running,
            has_awaited_shutdown: false,
            is_told_to_stop: false,
            report: StepReport::default(),
            // From here on the step counts as started, and will never be started again.
            report_file: OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(spec.files.report())?,
        };
        if let Err(error) = supervisor
            .save_script()
            .context("cannot save the script")
            .and_then(|()| supervisor.starter.make_cgroups())
        {
            supervisor.cannot_start(format!("{error:#}"));
        } else if let Err(error) = supervisor.start_tasks() {
            supervisor.fail(format!("{error:#}"));
        }
        supervisor.control(launch.clock.clone());
        Ok(supervisor)
    }

    fn save_script(&self) -> io::Result<()> {
        let StepSpec {
            launch, account, files, ..
        } = self.spec;
        let Work::Script(script) = &launch.work else {
            return Ok(());
        };
        // The last step's may be there, and its user may have changed it.
        if let Ok(found) = fs::symlink_metadata(files.script()) {
            let is_alike = (found.uid(), found.mode(), found.len())
                == (account.uid, libc::S_IFREG | SCRIPT_MODE, script.text.len() as u64);
            if is_alike && fs::read(files.script())? == script.text {
                return Ok(());
            }
            fs::remove_file(files.script())?;
        }
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(SCRIPT_MODE)
            .open(files.script())?;
        file.write_all(&script.text)?;
        fchown(&file, Some(account.uid), None)
    }

    fn start_tasks(&mut self) -> Result<()> {
        let launch = &self.spec.launch;
        self.starter.bind_tasks()?;
        if self.starter.tasks().is_some_and(|tasks| tasks.x11_cookie.is_some()) {
            let display = self.display.insert(Display::open(self.spec.account.uid)?);
            self.starter.display = Some(display.number);
        }
        for (place, &rank) in launch.part.ranks.iter().enumerate() {
            let ends = self.streams.add(&launch.work, rank)?;
            let wire_up = self.mpi.add(rank)?;
            match self.starter.start_task(place, ends, wire_up) {
                Ok((stand_in, task)) => {
                    self.stand_ins.extend(stand_in);
                    self.tasks.insert(task, place);
                }
                // With many tasks, it may be the step that asks too much.
                Err(error) if place == 0 => self.cannot_start(format!("cannot start a task: {error}")),
                Err(error) => return Err(error).context("cannot start a task"),
            }
            if self.stage != Stage::Running {
                return Ok(());
            }
        }
        self.plan_sample();
        self.start_watches()?;
        self.helpers.extend(self.meter.watch_gpus(&self.spec.own_gpus())?);
        Ok(())
    }

    fn run(mut self) -> Result<Option<UnixStream>> {
        self.reap();
        loop {
            self.move_on();
            self.clients.flush(self.streams.has_room_for_input());
            if self.stage == Stage::Done || (self.stage == Stage::Parting && self.clients.have_everything()) {
                break;
            }
            let ready = self.wait()?;
            self.meet_newcomers(&ready);
            self.hear_agent(&ready);
            self.hear_clients(&ready);
            self.streams.pump(&ready, &mut self.clients);
            self.serve_mpi(&ready);
            if let Some(display) = &mut self.display {
                display.pump(&ready, &mut self.clients);
            }
            self.meter.hear_gpus(&ready, &mut self.report.gpus);
            if ready.contains(&self.signals) {
                self.hear_signals()?;
                self.reap();
            }
            while let Some(alarm) = self.clock.next_due() {
                self.ring(alarm);
            }
        }
        self.hand_in_report()
    }

    /// The file is for an agent that is away. If the disk is full, this process keeps the report instead, and gives it
    /// to each agent that comes, until one has removed the step's files.
    fn hand_in_report(mut self) -> Result<Option<UnixStream>> {
        let report = frame::encode(&self.report)?;
        loop {
            let is_saved = self.report_file.write_all_at(&report, 0).is_ok();
            if let Some(mut agent) = self.agent.take() {
                if !is_saved {
                    agent.stop_reading();
                }
                agent.unsent.clone_from(&report);
                agent.flush();
                if is_saved && agent.unsent.is_empty() {
                    return Ok(Some(agent.into_socket()));
                }
            }
            if is_saved || !self.spec.files.socket().exists() {
                return Ok(None);
            }
            let _ = fs::remove_file(self.spec.files.script());
            let mut poll = Poll::default();
            poll.read(&self.listener);
            for link in self.newcomers.iter() {
                link.watch(&mut poll);
            }
            let ready = poll.wait(Some(Instant::now() + BETWEEN_SAVES))?;
            self.meet_newcomers(&ready);
        }
    }

    fn wait(&self) -> io::Result<Ready> {
        let mut poll = Poll::default();
        poll.read(&self.signals);
        poll.read(&self.listener);
        for link in self.agent.iter().chain(&self.newcomers) {
            link.watch(&mut poll);
        }
        self.clients.watch(&mut poll);
        self.streams.watch(&mut poll, self.clients.has_room());
        if let Some(display) = self.display.as_ref().filter(|_| self.clients.has_room()) {
            display.watch(&mut poll);
        }
        self.mpi.watch(&mut poll);
        self.fences.watch(&mut poll);
        self.meter.watch(&mut poll);
        poll.wait(self.clock.next_alarm())
    }

    fn meet_newcomers(&mut self, ready: &Ready) {
        if ready.contains(&self.listener) {
            let accepted = self
                .listener
                .incoming()
                .map_while(Result::ok)
                .filter_map(|socket| Link::new(socket).ok());
            self.newcomers.extend(accepted);
        }
        for mut link in std::mem::take(&mut self.newcomers) {
            link.fill();
            match link.receive() {
                Ok(None) if link.unread.len() <= frame::MAX_GREETING_BYTES * 2 => self.newcomers.push(link),
                Ok(Some(Greeting::Adopt)) => self.agent = Some(link),
                Ok(Some(Greeting::Visit(visit))) if self.spec.launch.ticket.admits(&visit.ticket) => {
                    match visit.purpose {
                        Purpose::Measure => {
                            link.send(&Ok::<_, Refusal>(self.report_so_far()));
                            link.flush();
                        }
                        Purpose::Fence(number) => self.fences.admit(link, number),
                        _ if self.has_lost_its_node() => {}
                        purpose => self.clients.attach(link, purpose == Purpose::Drive),
                    }
                }
                _ => {}
            }
        }
    }

    fn hear_agent(&mut self, ready: &Ready) {
        let Some(mut agent) = self.agent.take() else { return };
        agent.fill_if(ready);
        loop {
            match agent.receive() {
                Ok(Some(control)) => self.control(control),
                Ok(None) => return self.agent = Some(agent),
                Err(_) => return,
            }
        }
    }

    fn hear_clients(&mut self, ready: &Ready) {
        for message in self.clients.hear(ready) {
            match message {
                ToNode::Input(bytes) => self.streams.feed(&bytes),
                ToNode::InputEnded => self.streams.end_input(),
                ToNode::Resize(size) => self.streams.resize(size),
                // As from a terminal.
                ToNode::Signal(libc::SIGINT) => self.control(Control::Signal(libc::SIGINT, Reach::Descendants)),
                ToNode::Signal(signal) => self.control(Control::Signal(signal, Reach::of(signal))),
                ToNode::X11 { connection, bytes } => {
                    if let Some(display) = &mut self.display {
                        display.deliver(connection, &bytes);
                    }
                }
                // Why a script ended decides its job's fate, which is for the server to say.
                ToNode::Stop { .. } if self.spec.launch.step.id == StepId::Batch => {}
                ToNode::Stop { why, mode } => self.stop(why, mode),
                ToNode::Mpi(message) => self.mpi.deliver(message),
                ToNode::Fence(number, dialect, fence) => self.fences.hear(number, dialect, fence, &mut self.clients),
            }
        }
        self.clock.set_client_present(self.clients.is_attended());
    }

    fn serve_mpi(&mut self, ready: &Ready) {
        for fence in self.fences.pump(ready, &mut self.clients) {
            self.mpi.deliver(fence);
        }
        let served = self.mpi.serve(ready, &self.starter, &mut self.clients);
        self.helpers.extend(served.host);
        self.report.used_mpi |= served.started;
        if let Some(failure) = served.failure {
            self.fail(failure);
        }
    }

    fn control(&mut self, control: Control) {
        match control {
            Control::Signal(libc::SIGCONT, _) if self.clock.is_suspended() => {}
            Control::Signal(signal, Reach::Tasks) => {
                for &pid in self.tasks.keys() {
                    sys::kill(pid, signal);
                }
            }
            Control::Signal(signal, Reach::Descendants) => drop(self.signal_all(&[signal])),
            Control::Stop { why, mode } => self.stop(why, mode),
            Control::Tell(text) => self.tell(muster_slurm::printable(&text)),
            Control::Clock {
                left_ms,
                suspended,
                step_limit,
            } => {
                if self.clock.set(left_ms, suspended, step_limit) {
                    self.signal_all(&[if suspended { libc::SIGSTOP } else { libc::SIGCONT }]);
                }
            }
        }
    }

    fn tell(&mut self, text: String) {
        self.helpers.extend(self.starter.append_to_log(&text));
        self.clients.send(FromNode::Trouble(text));
    }

    fn ring(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::Warning(signal, reach) => self.control(Control::Signal(signal, reach)),
            Alarm::TimeLimit => self.stop(StopReason::TimeLimit, StopMode::Graceful),
            Alarm::ClientOverdue => self.stop(StopReason::Abandoned, StopMode::Graceful),
            Alarm::Kill => self.kill(),
            Alarm::Unkillable => self.give_up_on_survivors(),
            Alarm::Sample => self.sample(),
            Alarm::Watch => self.look_at_watches(),
            // A large image takes longer, and has until the job is stopped.
            Alarm::HelpersOverdue if self.saver.is_some() && !self.is_told_to_stop => {}
            Alarm::HelpersOverdue => {
                self.helpers.clear();
                self.kill();
            }
            Alarm::LastWords if self.stage >= Stage::Draining => self.stage = Stage::Done,
            Alarm::LastWords => self.clock.ring_at(Alarm::LastWords, Instant::now() + LAST_WORDS),
        }
    }

    /// Returns the processes.
    fn signal_all(&self, signals: &[i32]) -> Vec<Pid> {
        let processes = family::ProcessTable::take();
        let family = processes.descendants(getpid(), &self.helpers);
        for &signal in signals {
            for &pid in &family {
                processes.signal(pid, signal);
            }
        }
        family
    }

    /// The step cannot go on, through no fault of its tasks.
    fn fail(&mut self, failure: String) {
        self.tell(failure.clone());
        self.report.exit = self.report.exit.max(Exit::Code(1));
        self.report.failure.get_or_insert(failure);
        self.stop(
            StopReason::TaskFailure {
                rank: self.spec.launch.part.ranks[0],
                exit: Exit::Code(1),
            },
            StopMode::Immediate,
        );
    }

    fn stop(&mut self, why: StopReason, mode: StopMode) {
        self.clock.ring_at(Alarm::LastWords, Instant::now() + LAST_WORDS);
        self.is_told_to_stop = true;
        if let Some(saver) = self.saver {
            let processes = family::ProcessTable::take();
            for pid in processes.descendants(saver, &[]) {
                processes.signal(pid, libc::SIGTERM);
            }
            self.clock.ring_at(Alarm::HelpersOverdue, Instant::now() + HELPER_TIME);
        }
        if self.stage == Stage::Running {
            self.clients.send(FromNode::Stopping(why.clone()));
            let Launch { job, step, part, .. } = &self.spec.launch;
            let message = wording::stop_notice(
                job,
                step.id,
                &part.node,
                &why,
                SystemTime::now().into(),
                self.report.lapse,
            );
            self.helpers.extend(self.starter.append_to_log(&message));
            self.report.stop = Some(why);
            self.stage = Stage::Stopping;
            if mode == StopMode::Graceful {
                self.signal_all(&[libc::SIGTERM, libc::SIGCONT]);
                let kill_wait = Duration::from_secs(self.spec.launch.site.kill_wait_seconds.into());
                self.clock.ring_at(Alarm::Kill, Instant::now() + kill_wait);
            }
        }
        if mode == StopMode::Immediate {
            self.kill();
        }
    }

    fn kill(&mut self) {
        if self.stage <= Stage::Killing {
            self.stage = Stage::Killing;
            self.await_deaths(self.signal_all(&[libc::SIGKILL]));
        }
    }

    fn reap(&mut self) {
        let has_children = loop {
            match self.meter.reap() {
                Reaped::Child(pid, exit, usage) => self.child_ended(pid, exit, usage),
                Reaped::NoneYet => break true,
                Reaped::NoChildren => break false,
            }
        };
        if self.tasks.is_empty() {
            self.mpi.close();
            self.stop_watching_progress();
            self.meter.stop_watching_gpus(&self.helpers);
            self.clock.ring_at(
                Alarm::HelpersOverdue,
                Instant::now() + HELPER_TIME.max(self.clock.time_to(Alarm::Kill)),
            );
        }
        match self.stage {
            Stage::Running | Stage::Stopping | Stage::Killing if !has_children => {
                self.stage = Stage::Draining;
                self.display = None;
                self.take_last_measures();
                self.spec.cgroups.remove();
                self.report.ended = Some(SystemTime::now().into());
            }
            Stage::Running if self.tasks.is_empty() => {
                self.kill();
                self.report.leftovers = self.killed.len() as u32;
            }
            // A process can fork between being seen and being killed.
            Stage::Killing => self.kill(),
            _ => {}
        }
    }

    fn child_ended(&mut self, pid: Pid, exit: Exit, usage: Usage) {
        if let Some(helper) = self.helpers.iter().position(|&helper| helper == pid) {
            self.helpers.swap_remove(helper);
            if self.saver.take_if(|saver| *saver == pid).is_some() && exit != Exit::SUCCESS {
                let why = match self.starter.first_failure() {
                    Some(Failure::OfNode(why) | Failure::OfTask(why)) => why,
                    None => "the container was not saved".into(),
                };
                self.fail(why);
            }
            return;
        }
        if self.stand_ins.remove(&pid) {
            return;
        }
        let place = self.tasks.remove(&pid);
        self.report.usage += self.credit(usage, place);
        let was_running = self.stage == Stage::Running;
        self.notice_oom_kills();
        let Some(place) = place else { return };
        if exit != Exit::SUCCESS && self.report.failure.is_none() {
            match self.starter.first_failure() {
                Some(Failure::OfNode(reason)) => return self.cannot_start(reason),
                Some(Failure::OfTask(reason)) => self.report.failure = Some(reason),
                None => {}
            }
        }
        if was_running && exit.status() == Exit::Signal(libc::SIGTERM as u8).status() {
            self.await_shutdown();
        }
        let rank = self.spec.launch.part.ranks[place];
        // A shell whose child was killed exits with the same status.
        let was_killed = exit.status() == Exit::Signal(libc::SIGKILL as u8).status();
        let exit = if was_running && was_killed && self.report.oom_kills > 0 {
            Exit::OutOfMemory
        } else {
            exit
        };
        self.report.exit = self.report.exit.max(exit);
        self.streams.task_ended(place, &mut self.clients);
        self.clients.send(FromNode::Exited {
            rank,
            exit,
            left_mpi: self.mpi.has_finalised(place),
        });
        self.helpers.extend(self.starter.start_epilogs(place));
        if self.tasks.is_empty() && self.stage == Stage::Running && self.report.failure.is_none() {
            match self.starter.start_saving(place) {
                Ok(saver) => self.saver = saver,
                Err(error) => self.fail(format!("cannot save the container: {error}")),
            }
            self.helpers.extend(self.saver);
        }
    }

    fn move_on(&mut self) {
        if self.stage == Stage::Draining && self.streams.drain(&mut self.clients) {
            self.clients.send(FromNode::Finished(self.report.exit));
            self.stage = Stage::Parting;
        }
    }
}
