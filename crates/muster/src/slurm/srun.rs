//! `srun`: finds or makes a job, asks for a step in it, and sees the step through.

use std::ffi::OsString;
use std::path::Path;
use std::process;

use anyhow::{Context as _, Error, Result, anyhow, bail, ensure};
use bstr::{BString, ByteSlice};
use muster_client::allocation::Allocation;
use muster_client::step::{self, Destination, Display, Source, Spawner, StepOptions, StepPlan};
use muster_client::{Client, Refused, caller, console};
use muster_host::os;
use muster_model::{
    Exit, Filter, IndexSet, Input, Job, JobRef, Output, Refusal, StepRequest, TaskProgram, Tasks, hostlist,
};
use muster_proto::client::{Purpose, StepCredential};
use muster_slurm::file_pattern::{self, Subject};
use muster_slurm::options::{JobOptions, Origin};
use muster_slurm::request::ForJob;
use muster_slurm::{Command, multi_prog};

use super::sbcast::FileCopy;

const MPI_KINDS: &str = "MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix\n";

/// One program, with its options.
struct Component {
    options: JobOptions,
    name: String,
    programs: Vec<TaskProgram>,
}

pub(super) fn run(words: &[OsString]) -> Result<u8> {
    let (typed, argvs): (Vec<_>, Vec<_>) = JobOptions::read_components(Command::Srun, words)?.into_iter().unzip();
    let components = JobOptions::gather(Command::Srun, &caller::parse_context()?, &[], &typed)?;
    let options = components[components.len() - 1].clone();
    if options.list_mpi {
        return Ok(console::print(MPI_KINDS).map(|()| 0)?);
    }
    caller::become_user(options.uid, options.gid)?;
    // A step that only inherits the option may have been started where there is no display.
    let wants_display = options.x11 && (options.was_typed("x11") || std::env::var_os("DISPLAY").is_some());
    let display = wants_display.then(Display::find).transpose()?;
    let parts = parts(components, argvs, options.test_only)?;
    let line = caller::command_line(Command::Srun, words);
    if let Some(job) = options.job.as_ref().filter(|_| !options.test_only) {
        let about_new_jobs = typed
            .iter()
            .flatten()
            .filter(|given| given.origin == Origin::CommandLine && given.is_only_for_new_jobs());
        for given in about_new_jobs.filter(|_| !options.quiet) {
            console::warn(format_args!(
                "--{} has no effect on a step, and job {} already runs",
                given.name(),
                job.id
            ));
        }
        let cluster = Client::find()?;
        let steps = steps_in_job(&cluster, job, &parts)?;
        return Ok(launch(&cluster, &options, steps, &line, ForJob::Running, display)?.status());
    }

    let each: Vec<_> = parts.iter().map(|part| part.options.clone()).collect();
    let submission = super::submission(&each, &parts[0].name, |_, request| {
        request.submit_line = line.clone();
        request.command = Some(parts[0].name.clone());
        request.input = None;
        request.output = None;
        request.error = None;
    })?;
    let cluster = Client::find_or_start()?;
    cluster.check_name(&options.clusters)?;
    if options.test_only {
        return super::rehearse(&cluster, submission, None);
    }
    let (allocation, _) = Allocation::obtain(&cluster, Command::Srun, words, &options, submission)
        .context("Unable to allocate resources")?;
    let steps = allocation
        .jobs
        .iter()
        .zip(&parts)
        .map(|(job, part)| Ok((job.clone(), part.options.only_step_request(&part.name, job)?, part)));
    let exit = steps
        .collect::<Result<_, String>>()
        .map_err(Error::msg)
        .and_then(|steps| launch(&cluster.patient(), &options, steps, &line, ForJob::New, display));
    allocation.release(Some(*exit.as_ref().unwrap_or(&Exit::Code(1))))?;
    Ok(exit?.status())
}

/// A component without a program runs the next one's.
fn parts(components: Vec<JobOptions>, argvs: Vec<Vec<OsString>>, needs_no_program: bool) -> Result<Vec<Component>> {
    let part = |(index, mut options): (usize, JobOptions)| {
        let argv: Vec<_> = argvs[index..]
            .iter()
            .find(|argv| !argv.is_empty())
            .into_iter()
            .flatten()
            .map(os::bytes)
            .collect();
        ensure!(
            !argv.is_empty() || needs_no_program,
            "No command given to execute\nName a program, such as: srun hostname"
        );
        let first = argv.first().map_or(Path::new("srun"), |first| os::path(first));
        let programs = if options.multi_prog && !argv.is_empty() {
            let text = muster_slurm::read_list(first)
                .with_context(|| format!("cannot read the --multi-prog file {}", first.display()))?;
            multi_prog::parse(&first.to_string_lossy(), &text, &argv[1..]).map_err(Error::msg)?
        } else {
            vec![TaskProgram {
                ranks: None,
                argv: argv.clone(),
                substitute: false,
            }]
        };
        let shape = &mut options.request.shape;
        if shape.tasks.is_none() && shape.tasks_per_node.is_none() {
            shape.tasks = multi_prog::task_count(&programs);
        }
        Ok(Component {
            name: os::base_name(first),
            options,
            programs,
        })
    };
    components.into_iter().enumerate().map(part).collect()
}

type Steps<'a> = Vec<(Job, StepRequest, &'a Component)>;

fn steps_in_job<'a>(cluster: &Client, name: &JobRef, parts: &'a [Component]) -> Result<Steps<'a>> {
    let mut jobs = cluster.jobs(Filter::job(name.clone()))?;
    // The last task of an array has the array's id, which names its other tasks too.
    jobs.retain(|job| job.array.is_none() || name.tasks.is_some() || job.id == name.id);
    if jobs.is_empty() {
        let hint = if parts[0].options.was_typed("jobid") {
            ""
        } else {
            "\nThe id comes from SLURM_JOB_ID; unset that to make a new job."
        };
        bail!(
            "Unable to confirm allocation for job {}: {}{hint}",
            name.id,
            Refused(Refusal::UnknownJob(name.id))
        );
    }
    let mut steps = Vec::new();
    let mut warnings = Vec::new();
    for (part, index) in parts.iter().zip(0..) {
        if let [job] = &jobs[..]
            && parts.len() > 1
            && part.options.components.is_none()
        {
            let request = part
                .options
                .on_fewest_nodes(job)
                .step_request(&part.name, job, &mut warnings);
            steps.push((job.clone(), request.map_err(Error::msg)?, part));
            continue;
        }
        for offset in part
            .options
            .components
            .clone()
            .unwrap_or_else(|| IndexSet::one(index))
            .iter()
        {
            let job = jobs.get(offset as usize).ok_or_else(|| {
                anyhow!(
                    "job {} has {} component(s), so there is no --het-group={offset}",
                    name.id,
                    jobs.len()
                )
            })?;
            steps.push((
                job.clone(),
                part.options
                    .step_request(&part.name, job, &mut warnings)
                    .map_err(Error::msg)?,
                part,
            ));
        }
    }
    super::warn_once_each(warnings);
    // Ranks are numbered by component, whatever the order of the programs.
    steps.sort_by_key(|(job, ..)| job.id);
    Ok(steps)
}

fn launch(
    cluster: &Client,
    options: &JobOptions,
    steps: Steps,
    line: &str,
    for_job: ForJob,
    display: Option<Display>,
) -> Result<Exit> {
    let job = steps[0].0.clone();
    let mut requests = Vec::new();
    for (job, request, part) in steps {
        let count = request.tasks.unwrap_or(
            request
                .tasks_per_node
                .unwrap_or(1)
                .saturating_mul(request.nodes.map_or(1, |nodes| nodes.max)),
        );
        if let Some(rank) = multi_prog::first_rank_without_program(&part.programs, count) {
            bail!("the --multi-prog file has no program for rank {rank}; add a line for it, or for *");
        }
        let mut tasks = tasks(part, for_job)?;
        tasks.x11_cookie = display.as_ref().map(|display| display.step_cookie.clone());
        if let Some(destination) = &part.options.broadcast_to {
            broadcast(cluster, &job, &part.options, destination, &mut tasks)?;
        }
        requests.push((
            job.id,
            StepRequest {
                submit_line: line.to_owned(),
                ..request
            },
            tasks,
        ));
    }
    let first_tasks = &requests[0].2;
    let spawner = first_tasks
        .may_spawn
        .then(|| Spawner::new(cluster, first_tasks.clone()));
    run_hook("--prolog", options.prolog.as_ref())?;
    let credentials =
        step::start(cluster, requests, options).with_context(|| format!("Unable to create step for job {}", job.id))?;
    if options.verbose {
        for StepCredential { key, step, .. } in &credentials {
            console::inform(format_args!(
                "launching StepId={}.{} with {} task(s) on {}",
                key.job,
                key.step,
                step.tasks(),
                hostlist::compress(step.nodes())
            ));
        }
    }
    let exit = step::drive(
        cluster,
        StepPlan {
            display,
            spawner,
            ..plan(options, job, credentials)?
        },
    )?;
    run_hook("--epilog", options.epilog.as_ref())?;
    Ok(exit)
}

/// `--bcast`: copies the program to the job's nodes, and has the tasks run the copy.
fn broadcast(
    cluster: &Client,
    job: &Job,
    options: &JobOptions,
    destination: &BString,
    tasks: &mut Tasks,
) -> Result<()> {
    ensure!(
        !options.multi_prog,
        "--bcast copies one program, and --multi-prog names several; copy each with sbcast"
    );
    if options.sends_libraries {
        console::warn("--send-libs is not followed: only the program is copied; copy its libraries with sbcast");
    }
    let program = &mut tasks.programs[0].argv[0];
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut on_path = std::env::split_paths(&path).map(|directory| directory.join(os::path(program)));
    let source = on_path
        .find(|file| !program.contains(&b'/') && file.is_file())
        .unwrap_or(os::path(program).into());
    let usual = format!("slurm_bcast_{}.{}", job.id, job.next_step);
    let mut copy = os::path(&tasks.work_dir).join(os::path(destination));
    if destination.is_empty() || destination.ends_with(b"/") {
        copy.push(usual);
    }
    let is_copied = super::sbcast::copy(
        cluster,
        job.clone(),
        &source,
        &copy,
        FileCopy {
            replaces: true,
            keeps_time: true,
        },
    )?;
    ensure!(is_copied, "--bcast could not copy {} to every node", source.display());
    *program = os::bytes(copy);
    Ok(())
}

fn run_hook(option: &str, program: Option<&BString>) -> Result<()> {
    let Some(program) = program else { return Ok(()) };
    let status = process::Command::new(os::path(program))
        .status()
        .with_context(|| format!("cannot run {option}={program}"))?;
    if !status.success() {
        console::warn(format_args!("{option}={program} failed: {status}"));
    }
    Ok(())
}

/// What the value of `--input`, `--output` or `--error` means.
enum Route<'a> {
    Standard,
    Nothing,
    OnlyRank(u32),
    /// A file that this process opens.
    Here(&'a BString),
    /// A file for each task or node, opened there.
    OnNodes(&'a BString),
}

fn route(value: Option<&BString>) -> Route<'_> {
    match value
        .map(|value| (value, value.to_ascii_lowercase()))
        .as_ref()
        .map(|(value, lower)| (*value, lower.as_slice()))
    {
        None | Some((_, b"all" | b"-")) => Route::Standard,
        Some((_, b"none")) => Route::Nothing,
        Some((value, _)) if file_pattern::is_local(value) => Route::OnNodes(value),
        Some((value, _)) => value.to_str_lossy().parse().map_or(Route::Here(value), Route::OnlyRank),
    }
}

/// Errors go with the output unless they are sent elsewhere.
fn routes(options: &JobOptions) -> [Route<'_>; 3] {
    let request = &options.request;
    [
        request.input.as_ref(),
        request.output.as_ref(),
        request.error.as_ref().or(request.output.as_ref()),
    ]
    .map(route)
}

fn tasks(Component { options, programs, .. }: &Component, for_job: ForJob) -> Result<Tasks> {
    let [input, output, error] = routes(options);
    // Labels are put on here, so labelled lines come here even when each task has a file.
    let on_node = |route| match route {
        Route::OnNodes(pattern) if !options.label => Output::File(pattern.clone()),
        _ => Output::Client,
    };
    let offers_nothing = options.pty || options.external_launcher;
    let (pmi, pmix) = options
        .mpi
        .filter(|_| !options.external_launcher)
        .unwrap_or((!offers_nothing, !offers_nothing));
    let mut context = caller::context(options, options.exported(caller::environment(), for_job));
    context
        .environment
        .entry("SLURM_DISTRIBUTION".into())
        .or_insert("block".into());
    context.environment.extend(
        options
            .request
            .shape
            .cpus_per_task
            .map(|cpus| ("SLURM_CPUS_PER_TASK".into(), cpus.to_string().into())),
    );
    Ok(Tasks {
        programs: programs.clone(),
        context,
        work_dir: options.work_dir(),
        input: match input {
            Route::Standard | Route::Here(_) => Input::Client,
            Route::Nothing => Input::Nothing,
            Route::OnlyRank(rank) => Input::ClientTo(rank),
            Route::OnNodes(pattern) => Input::File(pattern.clone()),
        },
        output: on_node(output),
        error: on_node(error),
        append: options.request.append,
        terminal: options.pty.then(step::window_size),
        unbuffered: options.unbuffered,
        keeps_job_counts: options.preserve_env,
        pmi,
        pmix,
        bindings: options.bindings(),
        ends_on_oom: options.request.ends_on_oom,
        client_address: String::new(),
        may_spawn: pmix,
        x11_cookie: None,
        container: options.settled_container().map_err(anyhow::Error::msg)?,
        prolog: options.task_prolog.clone(),
        epilog: options.task_epilog.clone(),
    })
}

fn plan(options: &JobOptions, job: Job, credentials: Vec<StepCredential>) -> Result<StepPlan> {
    let step = credentials[0].key.step;
    let dir = options.work_dir();
    let name =
        |pattern: &BString, subject: &Subject| os::path(&dir).join(os::path(&file_pattern::expand(pattern, subject)));
    let world = credentials[0].step.world();
    let destination = |route| match route {
        Route::Standard => Destination::Standard(None),
        Route::OnlyRank(rank) => Destination::Standard(Some(rank)),
        Route::Here(pattern) => Destination::File(name(pattern, &Subject::first_task(&job, step))),
        Route::OnNodes(pattern) if options.label => {
            let tasks = world
                .iter()
                .zip(0..)
                .flat_map(|((node, ranks), node_index)| ranks.iter().map(move |&rank| (node, node_index, rank)));
            Destination::Files(
                tasks
                    .map(|(node, node_index, rank)| {
                        (
                            rank,
                            name(
                                pattern,
                                &Subject {
                                    job: &job,
                                    step,
                                    node: Some(node),
                                    node_index,
                                    rank,
                                },
                            ),
                        )
                    })
                    .collect(),
            )
        }
        Route::Nothing | Route::OnNodes(_) => Destination::Files(Default::default()),
    };
    let [input, output, error] = routes(options);
    Ok(StepPlan {
        input: match input {
            Route::Standard => Source::Standard(None),
            Route::OnlyRank(rank) => Source::Standard(Some(rank)),
            Route::Here(pattern) => Source::File(name(pattern, &Subject::first_task(&job, step))),
            Route::Nothing | Route::OnNodes(_) => Source::Nothing,
        },
        outputs: [destination(output), destination(error)],
        policy: StepOptions::from(options),
        purpose: Purpose::Drive,
        display: None,
        spawner: None,
        credentials,
        job,
    })
}
