//! Everything between a fork and the user's program: identity, CPUs, directory, files, environment and limits.
//!
//! A child gives up root before it touches any path, or runs anything with any variable, that the user chose.

use std::fs::{self, File, OpenOptions};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use bstr::{BString, ByteSlice};
use muster_host::files::open_log;
use muster_host::limits;
use muster_host::machine::binding::{BindingPlanner, TaskBinding};
use muster_host::machine::gpus;
use muster_host::os::{bytes, path};
use muster_host::program::Program;
use muster_model::{Bindings, Bound, CpuBinding, Environment, Input, Output, ProcessContext, Tasks};
use muster_proto::launch::{Launch, Work, hook_timeout};
use muster_slurm::environment::{self, Place};
use muster_slurm::file_pattern;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Gid, Pid};

use super::mpi::WireUp;
use super::streams::Ends;
use super::{binding, login, scratch, stand_in, x11};
use crate::cgroup::Limits;
use crate::container::ContainerTask;
use crate::spec::StepSpec;
use crate::sys;

/// Variables through which a task would find an outer step's MPI world.
const OUTER_WIRE_UP: [&str; 9] = [
    "PMI_FD",
    "PMI_RANK",
    "PMI_SIZE",
    "PMI_PORT",
    "PMI_JOBID",
    "PMIX_SERVER_",
    "PMIX_DSTORE_",
    "PMIX_RANK",
    "PMIX_NAMESPACE",
];

const LOG_SECONDS: u32 = 5;
/// A user's own task prolog or epilog has only their job's time limit.
const NO_LIMIT: Duration = Duration::from_secs(u32::MAX as u64);
/// The first byte of each line in [`TaskStarter::failures`].
const OF_NODE: char = 'N';
const OF_TASK: char = 'T';

/// Why a task could not start.
pub(super) enum Failure {
    OfNode(String),
    OfTask(String),
}

pub(super) struct TaskStarter<'a> {
    spec: &'a StepSpec,
    bindings: Bindings,
    bindings_of_tasks: Vec<TaskBinding>,
    /// The number of the step's X11 display.
    pub display: Option<u32>,
    /// Tasks that cannot start say why here, a line each.
    failures: (PipeReader, PipeWriter),
    /// The first task writes its image's digest here, if the step has a container.
    digests: Option<(PipeReader, PipeWriter)>,
    /// Tasks can share a file. The first truncates it, and the others wait for it to close its end of this.
    gate: (PipeReader, Option<PipeWriter>),
}

struct Prepared {
    files: [Option<PathBuf>; 3],
    /// None where they depend on a login.
    variables: Option<Environment>,
}

impl<'a> TaskStarter<'a> {
    pub(super) fn new(spec: &'a StepSpec) -> io::Result<Self> {
        let pipe = || {
            unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).map(|(reader, writer)| (reader.into(), writer.into()))
        };
        let (gate, keeper) = io::pipe()?;
        let bindings = if let Work::Tasks(tasks) = &spec.launch.work {
            tasks.bindings.clone()
        } else {
            Bindings {
                cpus: Bound {
                    to: CpuBinding::All,
                    reported: false,
                },
                ..Bindings::default()
            }
        };
        Ok(Self {
            spec,
            bindings,
            bindings_of_tasks: Vec::new(),
            display: None,
            failures: pipe()?,
            digests: spec.launch.container().map(|_| pipe()).transpose()?,
            gate: (gate, Some(keeper)),
        })
    }

    /// Call before any task is started.
    pub(super) fn bind_tasks(&mut self) -> Result<()> {
        let StepSpec {
            launch: Launch { step, part, .. },
            cpus,
            ..
        } = self.spec;
        let gpus = self.spec.own_gpus();
        let tasks = part.ranks.len();
        self.bindings_of_tasks = BindingPlanner {
            cpus,
            gpus,
            tasks,
            cpus_per_task: step.cpus_per_task,
            bindings: &self.bindings,
        }
        .bindings_of_tasks()?;
        Ok(())
    }

    pub(super) fn make_cgroups(&self) -> Result<()> {
        let StepSpec {
            launch: Launch { job, step, part, .. },
            cpus,
            cgroups,
            ..
        } = self.spec;
        cgroups.create(&Limits {
            cpus: cpus.iter().map(|cpu| cpu.id).collect(),
            job_mb: job
                .allocation_on(&part.node)
                .map_or(0, |allocation| allocation.memory_mb),
            step_mb: step.caps_memory.then_some(part.memory_mb),
        })
    }

    /// The GPUs that a task may open where they are isolated.
    fn openable_gpus(&self, place: usize) -> Vec<u32> {
        if self.bindings.shares_gpus {
            self.spec.launch.gpus().collect()
        } else {
            self.bindings_of_tasks[place].gpus.clone()
        }
    }

    fn enter_cgroups(&self, place: usize) -> Result<()> {
        let openable = self.openable_gpus(place);
        let closed = gpus::closed_files(&self.spec.gpus, |number| openable.contains(&number));
        self.spec.cgroups.enter(place, closed)
    }

    /// Call once the tasks have ended.
    pub(super) fn image(&self) -> Option<String> {
        let title = self.spec.launch.container()?.title();
        let mut digest = [0; 128];
        let length = (&self.digests.as_ref()?.0).read(&mut digest).unwrap_or(0);
        Some(match title.split_once("@sha256:") {
            None if length > 0 => format!("{title}@{}", digest[..length].to_str_lossy()),
            _ => title,
        })
    }

    /// Only the node with the first rank saves the container.
    pub(super) fn start_saving(&self, place: usize) -> io::Result<Option<Pid>> {
        let (spec, is_first) = (self.spec, self.place(0).rank_in_step() == 0);
        let asked = spec
            .launch
            .container()
            .and_then(|container| Some((container, container.save_to.as_ref()?)));
        let Some((container, file)) = asked.filter(|_| is_first) else {
            return Ok(None);
        };
        let save = || {
            self.enter_cgroups(place)?;
            self.become_user()?;
            let environment = self.environment(place, None);
            ContainerTask {
                spec,
                container,
                environment,
            }
            .save(file)
        };
        let saver = sys::fork(&[self.failures.1.as_raw_fd()], || {
            let saved = save()
                .inspect_err(|error| drop((&self.failures.1).write_all(format!("{OF_TASK}{error:#}\n").as_bytes())));
            i32::from(saved.is_err())
        });
        saver.map(Some)
    }

    pub(super) fn first_failure(&self) -> Option<Failure> {
        let mut lines = [0; 4096];
        let length = (&self.failures.0).read(&mut lines).ok()?;
        let line = lines[..length].lines().next()?.to_str_lossy();
        Some(match line.strip_prefix(OF_NODE) {
            Some(reason) => Failure::OfNode(reason.into()),
            None => Failure::OfTask(line.strip_prefix(OF_TASK)?.into()),
        })
    }

    /// Runs `work` in a child that is the job's user. What goes wrong goes to the node's log.
    pub(super) fn as_user(&self, keep: &[RawFd], work: impl FnOnce() -> Result<()>) -> io::Result<Pid> {
        self.start_helper(keep, || self.become_user().and_then(|()| work()))
    }

    fn start_helper(&self, keep: &[RawFd], work: impl FnOnce() -> Result<()>) -> io::Result<Pid> {
        sys::fork(keep, || {
            let done = work();
            i32::from(
                done.inspect_err(|error| eprintln!("a helper of {} failed: {error:#}", self.spec.launch.key()))
                    .is_err(),
            )
        })
    }

    /// Returns the task's stand-in, if it needs one, and the task.
    pub(super) fn start_task(&mut self, place: usize, ends: Ends, wire_up: WireUp) -> io::Result<(Option<Pid>, Pid)> {
        let keeper = self.gate.1.take();
        let passed = ends
            .standard
            .iter()
            .chain([&wire_up.socket])
            .flatten()
            .map(AsRawFd::as_raw_fd);
        let keep: Vec<_> = passed
            .chain([self.failures.1.as_raw_fd(), self.gate.0.as_raw_fd()])
            .chain(keeper.as_ref().map(AsRawFd::as_raw_fd))
            .chain(self.digests.as_ref().map(|(_, writer)| writer.as_raw_fd()))
            .collect();
        // A new process must fault in all the code that it runs, so what needs no user's rights is done here.
        let prepared = Prepared {
            files: self.file_names(place),
            variables: (!self.context().login).then(|| self.variables(place, Environment::new())),
        };
        let task = || {
            if let Err(error) = self.enter_node(place, ends) {
                let _ = (&self.failures.1).write_all(format!("{OF_NODE}{error:#}\n").as_bytes());
                return 1;
            }
            let Err(error) = self.become_task(place, prepared, wire_up, keeper);
            let _ = (&self.failures.1).write_all(format!("{OF_TASK}{error:#}\n").as_bytes());
            eprintln!("muster: error: {}: {error:#}", self.spec.launch.part.node);
            // As Slurm does, a program that cannot be run exits with the system's error number.
            error
                .downcast_ref::<CannotRun>()
                .map_or(1, |cannot| cannot.errno as i32)
        };
        if self.spec.account.uid == unistd::geteuid().as_raw() {
            stand_in::fork(&keep, task).map(|(stand_in, task)| (Some(stand_in), task))
        } else {
            sys::fork(&keep, task).map(|task| (None, task))
        }
    }

    fn become_user(&self) -> Result<()> {
        let account = &self.spec.account;
        SigSet::all().thread_unblock()?;
        limits::unlock_memory();
        if unistd::geteuid().is_root() {
            unistd::setgroups(&account.groups.iter().copied().map(Gid::from).collect::<Vec<_>>())
                .context("cannot take the user's groups")?;
            unistd::setgid(account.gid.into()).context("cannot take the user's group")?;
            unistd::setuid(account.uid.into()).context("cannot become the user")?;
        }
        umask(Mode::from_bits_truncate(self.context().umask));
        // Changing user clears this, so it comes after.
        Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
    }

    /// The part of a task's start that nothing the user has chosen bears on, and so whose failure is the node's.
    fn enter_node(&self, place: usize, ends: Ends) -> Result<()> {
        unistd::setsid()?;
        // Until the task has its own, this is the node's log, which is no place for a user's words.
        let nothing = OwnedFd::from(OpenOptions::new().read(true).write(true).open("/dev/null")?);
        redirect(
            ends.standard
                .each_ref()
                .map(|end| Some(end.as_ref().unwrap_or(&nothing))),
        )?;
        if ends.is_terminal {
            sys::control_terminal(io::stdin())?;
            unistd::fchown(io::stdin(), Some(self.spec.account.uid.into()), None)?;
        }
        self.enter_cgroups(place)?;
        self.become_user()?;
        // Once its script has run, a job may have done anything to these.
        if let Work::Script(_) = self.spec.launch.work {
            for file in [&self.spec.files.script(), &self.spec.scratch] {
                unistd::access(file, unistd::AccessFlags::X_OK)
                    .with_context(|| format!("the job cannot use {}", file.display()))?;
            }
        }
        Ok(())
    }

    fn become_task(
        &self,
        place: usize,
        prepared: Prepared,

        wire_up: WireUp,
        keeper: Option<PipeWriter>,
    ) -> Result<std::convert::Infallible> {
        let entered = std::env::set_current_dir(self.work_dir());
        self.open_files(place, &prepared.files, keeper)?;
        if let Err(error) = entered {
            eprintln!(
                "muster: error: couldn't chdir to {:?}: {error}: going to /tmp instead",
                self.work_dir()
            );
            std::env::set_current_dir("/tmp")?;
        }
        binding::bind(&self.bindings_of_tasks[place], &self.bindings)?;
        binding::report(
            &self.bindings_of_tasks[place],
            &self.bindings,
            &self.spec.launch.part,
            place,
        )?;

        let mut environment = self.environment(place, prepared.variables);
        wire_up.set_variables(&mut environment, &self.spec.scratch);
        binding::describe(
            &mut environment,
            &self.bindings_of_tasks,
            &self.bindings,
            self.tasks().is_some(),
        );
        if let Some((number, cookie)) = self
            .display
            .zip(self.tasks().and_then(|tasks| tasks.x11_cookie.as_ref()))
        {
            x11::point_at(&mut environment, number, cookie, &self.spec.scratch)
                .context("cannot save the display's cookie")?;
        }
        let [site_prolog, _] = self.site_hooks();
        let own_prolog = self
            .tasks()
            .and_then(|tasks| tasks.prolog.as_ref())
            .map(|program| (path(program), NO_LIMIT));
        for (prolog, limit) in site_prolog.into_iter().chain(own_prolog) {
            login::run_prolog(prolog, limit, &mut environment)?;
        }
        if let Some(socket) = &wire_up.socket {
            fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        let argv = self.argv(place);
        let (program, arguments) = argv.split_first().context("there is no program for this task")?;
        let mut command = match self.spec.launch.container() {
            Some(container) => {
                let task = ContainerTask {
                    spec: self.spec,
                    container,
                    environment,
                };
                let (command, digest) = task.command(&argv, wire_up.socket.as_ref().map(AsRawFd::as_raw_fd))?;
                if let Some(((_, writer), digest)) = self.digests.as_ref().zip(digest).filter(|_| place == 0) {
                    (&*writer).write_all(digest.as_bytes())?;
                }
                command
            }
            None => {
                let mut command = login::command(&find_program(program, &environment), &environment);
                command
                    .arg0(path(program))
                    .args(arguments.iter().map(|argument| path(argument)));
                command
            }
        };
        limits::apply(&self.context().limits);
        let errno = nix::errno::Errno::try_from(command.exec()).unwrap_or(nix::errno::Errno::EINVAL);
        let what = match &self.spec.launch.work {
            Work::Script(script) => format!(
                "the script, whose first line is {:?}",
                script.text.lines().next().unwrap_or_default().as_bstr()
            ),
            Work::Tasks(_) => program.to_string(),
        };
        Err(CannotRun { what, errno }.into())
    }

    pub(super) fn tasks(&self) -> Option<&'a Tasks> {
        if let Work::Tasks(tasks) = &self.spec.launch.work {
            Some(tasks)
        } else {
            None
        }
    }

    fn context(&self) -> &'a ProcessContext {
        match &self.spec.launch.work {
            Work::Script(script) => &script.context,
            Work::Tasks(tasks) => &tasks.context,
        }
    }

    fn work_dir(&self) -> &'a Path {
        path(
            self.tasks()
                .map_or(&self.spec.launch.job.request.work_dir, |tasks| &tasks.work_dir),
        )
    }

    /// The task prolog and the task epilog, each with its time limit.
    fn site_hooks(&self) -> [Option<(&'a Path, Duration)>; 2] {
        let site = &self.spec.launch.site;
        [&site.task_prolog, &site.task_epilog].map(|hook| Some((hook.as_deref()?, hook_timeout(site.timeout_seconds))))
    }

    fn place(&self, local: usize) -> Place<'a> {
        let launch = &self.spec.launch;
        Place {
            cluster: &launch.site.cluster,
            job: &launch.job,
            components: &launch.components,
            step: &launch.step,
            part: &launch.part,
            switches: &launch.site.switches,
            local,
        }
    }

    /// The files for input, output and error, where those are files.
    fn file_names(&self, place: usize) -> [Option<PathBuf>; 3] {
        let patterns = match self.tasks() {
            Some(Tasks {
                input, output, error, ..
            }) => {
                let file = |route: &Output| {
                    if let Output::File(pattern) = route {
                        Some(pattern.clone())
                    } else {
                        None
                    }
                };
                [
                    if let Input::File(pattern) = input {
                        Some(pattern.clone())
                    } else {
                        None
                    },
                    file(output),
                    file(error),
                ]
            }
            None => file_pattern::of_script(&self.spec.launch.job),
        };
        patterns.map(|pattern| Some(self.file_name(&pattern?, place)))
    }

    pub(super) fn file_name(&self, pattern: &BString, place: usize) -> PathBuf {
        self.work_dir()
            .join(path(&file_pattern::expand(pattern, &self.place(place).subject())))
    }

    pub(super) fn logs(&self) -> impl Iterator<Item = PathBuf> {
        self.file_names(0).into_iter().skip(1).flatten()
    }

    fn open_files(&self, place: usize, names: &[Option<PathBuf>; 3], keeper: Option<PipeWriter>) -> Result<()> {
        let append = self
            .tasks()
            .map_or(self.spec.launch.job.request.append, |tasks| tasks.append);
        let of_first = if place == 0 {
            [None, None, None]
        } else {
            self.file_names(0)
        };
        let open = |name: &PathBuf| {
            let is_shared = of_first[1..].iter().flatten().any(|first| first == name);
            if is_shared {
                io::copy(&mut &self.gate.0, &mut io::sink())?;
            }
            open_log(name, !append && !is_shared)
                .map(OwnedFd::from)
                .with_context(|| format!("cannot write to {name:?}"))
        };
        let [input, output, error] = names;
        // The error stream comes first, so that there is somewhere to say that another could not be opened.
        redirect([None, None, error.as_ref().map(open).transpose()?.as_ref()])?;
        match output {
            Some(_) if output == error => unistd::dup2_stdout(io::stderr())?,
            _ => redirect([None, output.as_ref().map(open).transpose()?.as_ref(), None])?,
        }
        drop(keeper);
        if let Some(name) = input {
            unistd::dup2_stdin(File::open(name).with_context(|| format!("cannot read {name:?}"))?)?;
        }
        Ok(())
    }

    /// Puts the job's on top of those of a login.
    fn variables(&self, place: usize, mut variables: Environment) -> Environment {
        let StepSpec {
            commands,
            socket,
            gpus,
            cgroups,
            host_file,
            ..
        } = self.spec;
        variables.extend(self.context().environment.clone());
        variables.retain(|name, _| !OUTER_WIRE_UP.iter().any(|prefix| name.starts_with_str(prefix)));
        environment::set_for_task(&mut variables, &self.place(place), self.tasks());
        let openable = cgroups.isolates_gpus().then(|| self.openable_gpus(place));
        binding::show_gpus(
            &mut variables,
            gpus,
            &self.bindings_of_tasks[place].gpus,
            openable.as_deref(),
        );
        variables.insert(environment::HOST_FILE.into(), host_file.clone());
        variables
            .entry("PATH".into())
            .or_insert(muster_host::login::PLAIN_PATH.into());
        environment::point_at_cluster(&mut variables, commands, socket);
        variables
    }

    /// Runs as the user, in the task's own process.
    fn environment(&self, place: usize, prepared: Option<Environment>) -> Environment {
        let login = || {
            if self.context().login {
                let account = &self.spec.account;
                muster_host::login::environment(&account.name, account.home.as_bstr(), account.shell.as_bstr())
            } else {
                Environment::new()
            }
        };
        let mut variables = prepared.unwrap_or_else(|| self.variables(place, login()));
        scratch::point_at(&mut variables, self.spec);
        variables.insert("SLURM_TASK_PID".into(), std::process::id().to_string().into());
        // A script's own umask is to pass on to its steps, and this variable would override it.
        if self.tasks().is_some() {
            variables.insert("SLURM_UMASK".into(), format!("{:04o}", self.context().umask).into());
        }
        let nice = rustix::process::getpriority_process(None).unwrap_or(0);
        variables.insert("SLURM_PRIO_PROCESS".into(), nice.to_string().into());
        if let Ok(dir) = std::env::current_dir() {
            // The shell's own PWD may spell the same directory through a link, and then it is kept.
            let is_right = variables
                .get(b"PWD".as_bstr())
                .is_some_and(|pwd| fs::canonicalize(path(pwd)).is_ok_and(|pwd| pwd == dir));
            if !is_right {
                variables.insert("PWD".into(), bytes(&dir));
            }
        }
        variables
    }

    fn argv(&self, place: usize) -> Vec<BString> {
        match &self.spec.launch.work {
            Work::Script(script) => [bytes(self.spec.files.script())]
                .into_iter()
                .chain(script.arguments.clone())
                .collect(),
            Work::Tasks(tasks) => {
                muster_slurm::multi_prog::argv(&tasks.programs, self.place(place).rank_in_step()).unwrap_or_default()
            }
        }
    }

    /// Runs the user's task epilog, and then the site's, if there are any.
    pub(super) fn start_epilogs(&self, place: usize) -> Option<Pid> {
        let task_epilog = self
            .tasks()
            .and_then(|tasks| tasks.epilog.as_ref())
            .map(|program| (path(program), NO_LIMIT));
        let epilogs: Vec<_> = task_epilog.into_iter().chain(self.site_hooks()[1]).collect();
        let run = || {
            self.enter_cgroups(place)?;
            self.become_user()?;
            let _ = std::env::set_current_dir(self.work_dir());
            let environment = self.environment(place, None);
            for &(epilog, limit) in &epilogs {
                // The node's log is no place for the words of a user's own.
                if let Err(failure) = Program::new(login::command(epilog, &environment), limit).run()
                    && limit != NO_LIMIT
                {
                    eprintln!(
                        "the task epilog {} of {} {failure}",
                        epilog.display(),
                        self.spec.launch.key()
                    );
                }
            }
            Ok(())
        };
        if epilogs.is_empty() {
            None
        } else {
            self.start_helper(&[], run).ok()
        }
    }

    /// Does nothing for a step, whose own client is told instead.
    pub(super) fn append_to_log(&self, message: &str) -> Option<Pid> {
        let [_, _, log] = self.file_names(0);
        let log = log.filter(|_| self.tasks().is_none())?;
        let line = format!("muster: error: {message}\n");
        let append = || {
            // A log that hangs is not to hold up the job's end.
            unistd::alarm::set(LOG_SECONDS);
            Ok(OpenOptions::new().append(true).open(log)?.write_all(line.as_bytes())?)
        };
        self.as_user(&[], append).ok()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot run {what}: {}", errno.desc())]
struct CannotRun {
    what: String,
    errno: nix::errno::Errno,
}

fn redirect([input, output, error]: [Option<&OwnedFd>; 3]) -> nix::Result<()> {
    input.map(unistd::dup2_stdin).transpose()?;
    output.map(unistd::dup2_stdout).transpose()?;
    error.map(unistd::dup2_stderr).transpose().map(drop)
}

/// As Slurm does, looks in the working directory for a name that is not on the `PATH`.
fn find_program(name: &[u8], environment: &Environment) -> PathBuf {
    let dirs = environment
        .get(b"PATH".as_bstr())
        .into_iter()
        .flat_map(|dirs| dirs.split_str(":"))
        .chain([&b"."[..]]);
    let is_runnable = |file: &PathBuf| file.is_file() && unistd::access(file, unistd::AccessFlags::X_OK).is_ok();
    let mut candidates = dirs
        .filter(|dir| !dir.is_empty() && !name.contains(&b'/'))
        .map(|dir| path(dir).join(path(name)));
    candidates.find(is_runnable).unwrap_or_else(|| path(name).to_owned())
}
