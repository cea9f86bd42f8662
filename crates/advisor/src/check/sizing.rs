//! A request that is far larger than its script's past runs have needed.

use muster_model::{Attempt, JobRequest, JobState, Memory, TimeLimit, Timestamp};

use super::Draft;
use super::finding::{Finding, warning};
use crate::used::Used;
use crate::words::{self, count, duration, size, size_option};

/// A request is far too large at this many times the most that was used, if the excess is also worth having back.
const FAR: u64 = 4;
const LEAST_SPARE_MB: u64 = 1024;
const LEAST_SPARE_SECONDS: u64 = 1800;
const LEAST_SPARE_CPUS: u32 = 3;
/// A shorter run is mostly start-up, and says little about how many CPUs the work can use.
const TELLING_SECONDS: i64 = 3;

/// A smaller request that would have done for every past run.
pub struct Fitting {
    pub request: JobRequest,
    /// Each is what was asked for and used, the names of the options that ask for it, and the better option.
    excesses: Vec<(String, &'static str, String)>,
    runs: usize,
}

impl Fitting {
    /// `past` are the ended runs of the same script. If any ran out of something, nothing is too large.
    pub fn of(asked: &JobRequest, past: &[Attempt], now: Timestamp) -> Option<Self> {
        let shape = &asked.shape;
        let is_alike = |attempt: &&Attempt| {
            let then = &attempt.job.request.shape;
            attempt.job.state() == JobState::Completed
                && (then.least_nodes(), then.least_tasks()) == (shape.least_nodes(), shape.least_tasks())
        };
        let runs = Vec::from_iter(past.iter().filter(is_alike).map(|attempt| Used::of(attempt, now)));
        if runs.is_empty()
            || past
                .iter()
                .any(|attempt| attempt.job.shortage().is_some() || attempt.job.state() == JobState::OutOfMemory)
        {
            return None;
        }
        let mut fitting = Self {
            request: asked.clone(),
            excesses: Vec::new(),
            runs: runs.len(),
        };
        fitting.fit_cpus(&runs);
        fitting.fit_memory(asked, runs.iter().map(Used::peak_mb_on_a_node).max()?);
        fitting.fit_time(runs.iter().map(|used| used.seconds).max()? as u64);
        (!fitting.excesses.is_empty()).then_some(fitting)
    }

    fn fit_cpus(&mut self, runs: &[Used]) {
        let shape = &self.request.shape;
        let busy = runs.iter().map(Used::cpus).fold(0.0, f64::max) / f64::from(shape.least_tasks());
        let needed = (busy * 1.2).ceil().max(1.0) as u32;
        let asked = shape.task_cpus();
        let is_telling = shape.gpus.is_none() && runs.iter().any(|used| used.seconds >= TELLING_SECONDS);
        if is_telling && busy * FAR as f64 <= f64::from(asked) && asked >= needed + LEAST_SPARE_CPUS {
            let told = format!("{} a task and kept {busy:.1} busy", count(asked, "CPU"));
            self.excesses
                .push((told, "cpus-per-task", format!("--cpus-per-task={needed}")));
            self.request.shape.cpus_per_task = Some(needed);
        }
    }

    fn fit_memory(&mut self, asked: &JobRequest, peak_mb: u64) {
        let nodes = u64::from(asked.shape.least_nodes());
        let Some(memory) = asked.shape.memory else { return };
        let asked_mb = asked.shape.least_memory_mb(memory) / nodes;
        let needed_mb = (peak_mb * 3 / 2).max(100);
        if asked_mb >= FAR * peak_mb && asked_mb >= needed_mb + LEAST_SPARE_MB {
            let told = format!("{} of memory and used {}", size(asked_mb), size(peak_mb));
            self.excesses.push((
                told,
                "mem mem-per-cpu mem-per-gpu",
                format!("--mem={}", size_option(needed_mb)),
            ));
            self.request.shape.memory = Some(Memory::PerNode(needed_mb));
        } else if self.request.shape.cpus_per_task != asked.shape.cpus_per_task && matches!(memory, Memory::PerCpu(_)) {
            // With fewer CPUs it would have less memory too.
            self.excesses[0].2 += &format!(" --mem={}", size_option(asked_mb));
            self.request.shape.memory = Some(Memory::PerNode(asked_mb));
        }
    }

    fn fit_time(&mut self, longest: u64) {
        let Some(asked) = self.request.time_limit.and_then(TimeLimit::seconds) else {
            return;
        };
        let minutes = (longest * 2 / 60 + 1).next_multiple_of(5);
        if asked as u64 >= FAR * longest && asked as u64 >= minutes * 60 + LEAST_SPARE_SECONDS {
            let limit = TimeLimit::Minutes(minutes as u32);
            let told = format!("{} and took {}", duration(asked), duration(longest as i64));
            self.excesses.push((told, "time", format!("--time={limit}")));
            self.request.time_limit = Some(limit);
            self.request.least_time = None;
        }
    }

    pub fn options(&self) -> Vec<String> {
        let each = self.excesses.iter().flat_map(|(.., options)| options.split(' '));
        each.map(String::from).collect()
    }

    /// `starts` are when the job would start as it is, and as it could be.
    pub fn finding(&self, draft: &Draft, starts: Option<(Timestamp, Timestamp)>) -> Finding {
        let runs = match self.runs {
            1 => "its one past run".into(),
            runs => format!("the largest of its last {runs} runs"),
        };
        let told = words::list(self.excesses.iter().map(|(told, ..)| format!("for {told}")));
        let message = format!("This is far too large, going by {runs}: it asks {told}.");
        let gain = match starts.map(|(asked, fitting)| asked.since(fitting).as_secs()) {
            Some(sooner @ 30..) => format!("; it would then start about {} sooner", duration(sooner as i64)),
            Some(_) => "; it would start no sooner just now, but would leave more for your other jobs".into(),
            None => String::new(),
        };
        let fix = format!(
            "If its input is like theirs, ask for {}{gain}.",
            self.options().join(" ")
        );
        warning("over-request", draft.line_of(self.excesses[0].1), message, fix)
    }
}
