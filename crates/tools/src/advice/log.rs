//! `muster log`: a job's output, wherever it went.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use muster_advisor::check::Draft;
use muster_advisor::why::{most_telling, without_colours};
use muster_client::console;
use muster_model::{Job, JobRef};
use muster_slurm::options::ParseContext;
use muster_slurm::values::ids;

use super::logs;
use crate::backend::Backend;

/// A file on a network file system gives no notice of a change, so it is looked at this often.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The server is asked whether the job has ended once in so many looks that find nothing.
const LOOKS_PER_QUESTION: u32 = 4;
const MOST_LINE_BYTES: u64 = 1 << 16;

#[derive(clap::Args)]
pub struct Arguments {
    /// A job, or one task of an array [default: your latest]
    #[arg(value_parser = super::job_name)]
    job: Option<JobRef>,
    /// Wait for the job to start, and go on printing until it ends
    #[arg(short, long)]
    follow: bool,
    /// Print only the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<usize>,
    /// Print only the job's error file
    #[arg(short, long)]
    errors: bool,
    /// Keep colours and other control codes
    #[arg(long)]
    raw: bool,
    /// Print the files' paths, and not what is in them
    #[arg(long, conflicts_with_all = ["follow", "lines", "raw"])]
    path: bool,
}

/// One of a job's files, and how much of it has been printed.
struct Follower {
    path: PathBuf,
    printed_bytes: u64,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let scheduler = Backend::find()?;
    let mut job = find(&scheduler, &scheduler.named_or_latest(arguments.job.clone())?)?;
    let id = ids::show(&job);
    ensure!(
        job.script.is_some(),
        "job {id} has no log, since srun and salloc print to the terminal that they run in"
    );
    if job.is_pending() && arguments.follow {
        console::inform(format_args!("waiting for job {id} to start"));
    }
    while job.is_pending() && arguments.follow {
        std::thread::sleep(LOOK_EVERY * LOOKS_PER_QUESTION);
        job = find(&scheduler, &lasting_name(&job))?;
    }
    ensure!(
        job.run.is_some(),
        "job {id} has not run, and so has no log; muster why {id} says why"
    );
    let mut paths = logs::log_files(&job);
    if arguments.errors {
        paths.drain(..paths.len().saturating_sub(1));
    }
    if arguments.path {
        let lines = paths
            .iter()
            .map(|path| muster_slurm::printable(&path.to_string_lossy()) + "\n");
        return Ok(console::print(String::from_iter(lines))?);
    }
    let mut files = Vec::from_iter(paths.into_iter().map(|path| Follower { path, printed_bytes: 0 }));
    let has_several = files.len() > 1;
    for file in &mut files {
        if has_several {
            console::inform(muster_slurm::printable(&format!("{}:", file.path.display())));
        }
        file.print_first(&arguments)
            .with_context(|| format!("cannot read the log of job {id}, {}", file.path.display()))?;
    }
    if arguments.follow {
        follow(&scheduler, job, &mut files, arguments.raw)?;
    }
    Ok(())
}

fn lasting_name(job: &Job) -> JobRef {
    let (id, task) = job.lasting_name();
    JobRef {
        id,
        tasks: task.map(muster_model::IndexSet::one),
        component: None,
    }
}

fn find(scheduler: &Backend, name: &JobRef) -> Result<Job> {
    let mut tasks = scheduler.task_summaries(name)?;
    let is_array = tasks.len() > 1 && !tasks[0].tasks.is_empty();
    if tasks.iter().any(|task| task.node.is_some()) {
        tasks.retain(|task| task.node.is_some());
    }
    let task = if is_array { most_telling(&tasks) } else { tasks.first() };
    let mut job = scheduler.attempts_of(task.context("it has no record")?.id)?.0.job;
    if is_array {
        console::inform(format_args!(
            "this is the log of {}; name another task in the same way",
            ids::show(&job)
        ));
    }
    if scheduler.is_slurm() {
        let script = scheduler.script(&job).ok();
        let draft = script.map(|(text, _)| Draft::read("script", &text, &[], &ParseContext::of_job(&job)));
        logs::recall_logs(&mut job, draft.as_ref());
    }
    Ok(job)
}

fn follow(scheduler: &Backend, mut job: Job, files: &mut [Follower], is_raw: bool) -> Result<()> {
    loop {
        for _ in 0..LOOKS_PER_QUESTION {
            for file in files.iter_mut() {
                match file.print_new(is_raw) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    other => other?,
                }
            }
            if job.has_ended() {
                return Ok(());
            }
            std::thread::sleep(LOOK_EVERY);
        }
        job = scheduler.attempts_of(job.id)?.0.job;
    }
}

impl Follower {
    fn print_first(&mut self, arguments: &Arguments) -> Result<()> {
        let file = match logs::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && arguments.follow => return Ok(()),
            other => other?,
        };
        let Some(file) = file else { bail!("it is no plain file") };
        if let Some(count) = arguments.lines {
            self.printed_bytes = start_of_last_lines(file, count)?;
        }
        Ok(self.print_new(arguments.raw)?)
    }

    fn print_new(&mut self, is_raw: bool) -> io::Result<()> {
        let Some(mut file) = logs::open(&self.path)? else {
            return Ok(());
        };
        if file.metadata()?.len() < self.printed_bytes {
            console::inform("the log begins again, since the job has been requeued");
            self.printed_bytes = 0;
        }
        file.seek(SeekFrom::Start(self.printed_bytes))?;
        let mut reader = BufReader::new(file);
        loop {
            // Whole lines, so that no character or colour code is cut in two.
            let mut lines = Vec::new();
            reader.by_ref().take(MOST_LINE_BYTES).read_to_end(&mut lines)?;
            reader.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut lines)?;
            if lines.is_empty() {
                return Ok(());
            }
            self.printed_bytes += lines.len() as u64;
            console::print(if is_raw { lines } else { as_text(&lines).into() })?;
        }
    }
}

/// Nothing in it can move a terminal's cursor, but for the start of a line.
pub fn as_text(bytes: &[u8]) -> String {
    let is_unprintable = |c: char| c.is_control() && !"\n\r\t".contains(c);
    without_colours(&String::from_utf8_lossy(bytes)).replace(is_unprintable, "?")
}

fn start_of_last_lines(mut file: File, count: usize) -> io::Result<u64> {
    let size = file.metadata()?.len();
    if count == 0 {
        return Ok(size);
    }
    let mut left = count;
    // The last line's own end is not counted.
    let mut end = size.saturating_sub(1);
    while end > 0 {
        let start = end.saturating_sub(MOST_LINE_BYTES);
        let mut block = vec![0; (end - start) as usize];
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut block)?;
        for (offset, _) in block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            left -= 1;
            if left == 0 {
                return Ok(start + offset as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}
