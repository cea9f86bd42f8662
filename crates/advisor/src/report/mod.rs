//! `muster report` and `seff`: the record of a run, and how well it used what it had.

mod attempts;
mod efficiency;
mod page;
mod period;

use std::collections::BTreeMap;

use bstr::ByteSlice;
use muster_model::{Attempt, IndexSet, Job, JobState, ProcessContext, Step, StepNode, TimeLimit, Timestamp};
use muster_slurm::printable;
use muster_slurm::values::{dates, ids, states};
use serde::Serialize;

pub use self::efficiency::efficiency;
pub use self::page::{STYLE, page, period_page};
pub use self::period::{Period, Totals};
use crate::check::{Draft, product};
use crate::used::{Moment, Used};
use crate::words::{self, duration, size, size_option};

/// The starts of the names of variables that change how a parallel program runs.
const SETTINGS: &str =
    "OMP_ KMP_ GOMP_ MKL_ OPENBLAS_ OMPI_MCA_ PRTE_MCA_ PMIX_MCA_ I_MPI_ MPICH_ MPIR_CVAR_ FI_ UCX_ NCCL_";
const MOMENTS: usize = 60;
const MOST_STEPS: usize = 20;

pub struct Facts {
    pub attempt: Attempt,
    /// The job's attempts before that.
    pub earlier: Vec<Job>,
    pub script: Option<Draft>,
    /// What the job was submitted with.
    pub context: Option<ProcessContext>,
    pub cpu_models: Vec<String>,
    pub file_system: Option<String>,
    pub now: Timestamp,
}

#[derive(Serialize)]
pub struct Record {
    job: String,
    name: String,
    user: String,
    state: &'static str,
    started: Option<String>,
    submit_line: String,
    partition: String,
    shape: String,
    nodes: String,
    cpu_models: Vec<String>,
    image: Option<String>,
    earlier_attempts: Vec<attempts::EarlierAttempt>,
    steps: Vec<Placement>,
    modules: Vec<String>,
    settings: BTreeMap<String, String>,
    work_dir: String,
    git_commit: Option<String>,
    file_system: Option<String>,
    asked: Amounts,
    used: Amounts,
    read_mb: u64,
    written_mb: u64,
    timeline: Vec<Moment>,
    next_request: Option<String>,
    script: Option<String>,
    unseen: Vec<&'static str>,
}

#[derive(Serialize)]
struct Placement {
    step: String,
    command: String,
    /// The ranks on each node, and the CPUs to which they were held.
    binding: Vec<String>,
}

#[derive(Serialize)]
struct Amounts {
    seconds: Option<i64>,
    cpus: f64,
    memory_mb: u64,
    gpus: Option<f64>,
}

/// A row of the record, with a plot where it changed over time.
#[derive(Serialize)]
pub struct Gauge {
    name: &'static str,
    told: String,
    values: Vec<f64>,
    asked: Option<f64>,
}

fn placement(step: &Step) -> Placement {
    let of_part = |part: &StepNode| {
        let cpus = if !part.cpus.is_empty() {
            format!(" on CPUs {}", part.cpus)
        } else {
            String::new()
        };
        format!(
            "{}: ranks {}{cpus}",
            part.node,
            part.ranks.iter().copied().collect::<IndexSet>()
        )
    };
    let command = step.submit_line.clone().unwrap_or_else(|| step.name.clone());
    Placement {
        step: step.id.to_string(),
        command,
        binding: step.parts.iter().map(of_part).collect(),
    }
}

/// A request for next time, with room to spare, and more of whatever ran out.
fn next_request(job: &Job, used: &Used) -> Option<String> {
    let (seconds, memory_mb) = match job.state() {
        JobState::Completed => (used.seconds * 3 / 2, used.peak_mb_on_a_node() * 5 / 4),
        JobState::Timeout => (used.seconds * 2, used.peak_mb_on_a_node() * 5 / 4),
        JobState::OutOfMemory => (
            job.limits.time_limit.seconds().unwrap_or(used.seconds * 2),
            job.allocations().first()?.memory_mb * 2,
        ),
        _ => return None,
    };
    let time = TimeLimit::Minutes(((seconds / 60 + 1) as u32).next_multiple_of(5));
    let shape = &job.request.shape;
    let each = (used.cpus() * 1.2 / f64::from(shape.least_tasks())).ceil().max(1.0) as u32;
    let cpus = (each * 2 <= shape.task_cpus() && job.state() == JobState::Completed)
        .then(|| format!(" --cpus-per-task={each}"));
    Some(format!(
        "--time={time} --mem={}{}",
        size_option(memory_mb),
        cpus.unwrap_or_default()
    ))
}

impl Record {
    pub fn of(facts: &Facts) -> Self {
        let Attempt { job, steps } = &facts.attempt;
        let used = Used::of(&facts.attempt, facts.now);
        let inherited = facts.context.iter().flat_map(|context| &context.environment);
        let mut settings: BTreeMap<_, _> = inherited
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let loaded = settings.get("LOADEDMODULES").cloned().unwrap_or_default();
        let loaded = loaded.split_terminator(':').map(String::from).collect();
        let shell = facts.script.as_ref().map(|script| &script.shell);
        let modules = shell.map_or_else(|| Vec::clone(&loaded), |shell| shell.modules_after(Vec::clone(&loaded)));
        settings.extend(
            shell
                .iter()
                .flat_map(|shell| &shell.exports)
                .map(|set| (set.name.clone(), set.value.clone())),
        );
        settings.retain(|name, _| SETTINGS.split(' ').any(|start| name.starts_with(start)));
        let timeline = used.timeline(MOMENTS);
        let unseen = [
            facts.script.is_none().then_some("the script"),
            facts
                .context
                .is_none()
                .then_some("the environment and git commit at submission"),
            facts.cpu_models.is_empty().then_some("the CPU model"),
            timeline.is_empty().then_some("use over time"),
        ];
        Self {
            job: ids::show(job),
            name: job.request.name.clone(),
            user: job.owner.user.clone(),
            state: states::names(job.state()).0,
            started: job.started().map(dates::iso),
            submit_line: job.request.submit_line.clone(),
            partition: job.limits.partition.to_string(),
            shape: product(job),
            nodes: words::hosts(job.nodes()),
            cpu_models: facts.cpu_models.clone(),
            image: job.image(),
            earlier_attempts: attempts::before(job, &facts.earlier, facts.now),
            steps: steps.iter().map(placement).collect(),
            modules,
            settings,
            work_dir: job.request.work_dir.to_str_lossy().into_owned(),
            git_commit: facts.context.as_ref().and_then(|context| context.git_commit.clone()),
            file_system: facts.file_system.clone(),
            asked: Amounts {
                seconds: job.limits.time_limit.seconds(),
                cpus: job.cpus().into(),
                memory_mb: job.memory_mb(),
                gpus: Some(job.gpus().into()),
            },
            used: Amounts {
                seconds: Some(used.seconds),
                cpus: used.cpus(),
                memory_mb: used.peak_mb(),
                gpus: used.gpu_load().map(|load| load * f64::from(job.gpus())),
            },
            read_mb: used.usage.read_bytes.total >> 20,
            written_mb: used.usage.written_bytes.total >> 20,
            timeline,
            next_request: next_request(job, &used),
            script: facts.script.as_ref().map(|script| script.text.clone()),
            unseen: unseen.into_iter().flatten().collect(),
        }
    }

    fn title(&self) -> String {
        format!("Job {} ({}) of {}: {}", self.job, self.name, self.user, self.state)
    }

    pub fn rows(&self) -> Vec<(String, String)> {
        let plain = [
            ("Submitted as", self.submit_line.clone()),
            ("Started", self.started.clone().unwrap_or_default()),
            ("Partition", self.partition.clone()),
            ("Shape", self.shape.clone()),
            ("Nodes", self.nodes.clone()),
            ("CPU model", self.cpu_models.join(", ")),
            ("Folder", self.work_dir.clone()),
            ("File system", self.file_system.clone().unwrap_or_default()),
            ("Git commit", self.git_commit.clone().unwrap_or_default()),
            ("Modules", self.modules.join(" ")),
            ("Container", self.image.clone().unwrap_or_default()),
        ];
        let steps = self.steps.iter().take(MOST_STEPS);
        let steps = steps.map(|summary| {
            (
                format!("Step {}", summary.step),
                format!("{}; {}", summary.command, words::list(&summary.binding)),
            )
        });
        let last = [
            ("Next time", self.next_request.clone().unwrap_or_default()),
            ("Not seen", words::list(&self.unseen)),
        ];
        let owned = |(name, value): (&str, String)| (name.to_owned(), value);
        let use_ = self
            .gauges()
            .into_iter()
            .map(|gauge| (gauge.name, gauge.told))
            .chain(last)
            .map(owned);
        let all = plain
            .into_iter()
            .map(owned)
            .chain(self.settings.clone())
            .chain(attempts::rows(&self.earlier_attempts))
            .chain(steps)
            .chain(use_);
        all.filter(|(_, value)| !value.is_empty()).collect()
    }

    pub fn gauges(&self) -> Vec<Gauge> {
        let asked = &self.asked;
        let used = &self.used;
        let gauge = |name, told, value: fn(&Moment) -> f64, asked| Gauge {
            name,
            told,
            values: self.timeline.iter().map(value).collect(),
            asked,
        };
        let limit = asked.seconds.map_or("no limit".into(), duration);
        let gpus = used
            .gpus
            .zip(asked.gpus)
            .map(|(used, asked)| gauge("GPUs", format!("{used:.1} busy of {asked}"), |at| at.gpus, Some(asked)));
        let memory = format!("{} at most, of {}", size(used.memory_mb), size(asked.memory_mb));
        let mut all = vec![
            Gauge {
                name: "Time",
                told: format!("{} of {limit}", duration(used.seconds.unwrap_or(0))),
                values: Vec::new(),
                asked: None,
            },
            gauge(
                "CPUs",
                format!("{:.1} busy of {}", used.cpus, asked.cpus),
                |at| at.cpus,
                Some(asked.cpus),
            ),
            gauge("Memory", memory, |at| at.memory_mb, Some(asked.memory_mb as f64)),
            gauge(
                "I/O",
                format!("{} read, {} written", size(self.read_mb), size(self.written_mb)),
                |at| at.io_mb_per_second,
                None,
            ),
        ];
        all.extend(gpus);
        all
    }

    pub fn show(&self) -> String {
        let rows = self.rows();
        let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        let plots = self.gauges().into_iter().filter(|gauge| !gauge.values.is_empty());
        let plots = plots.map(|gauge| (format!("{} by time", gauge.name), gauge.sparkline()));
        let rows = rows
            .into_iter()
            .chain(plots)
            .map(|(name, value)| format!("  {name:width$}  {value}", width = width.max(14)));
        let script = self
            .script
            .iter()
            .flat_map(|text| text.lines())
            .map(|line| format!("  | {}", line.replace('\t', "    ")));
        [self.title()]
            .into_iter()
            .chain(rows)
            .chain(script)
            .map(|line| printable(&line) + "\n")
            .collect()
    }

    /// Each row that differs, with its value in this and in the other. Lines of script count as rows.
    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let [ours, theirs] = [self, other].map(|record| {
            let script = record.script.iter().flat_map(|text| text.lines());
            let rows = record.rows().into_iter().filter(|(name, _)| name != "Started");
            (
                rows.chain([("State".into(), record.state.into())]).collect::<Vec<_>>(),
                script.collect::<Vec<_>>(),
            )
        });
        let value =
            |rows: &[(String, String)], name: &str| rows.iter().find(|row| row.0 == name).map(|row| row.1.clone());
        let names = ours
            .0
            .iter()
            .chain(theirs.0.iter().filter(|row| value(&ours.0, &row.0).is_none()))
            .map(|row| &row.0);
        let rows = names.map(|name| Difference {
            what: name.clone(),
            first: value(&ours.0, name),
            second: value(&theirs.0, name),
        });
        let of_script = |first: Option<&&str>, second: Option<&&str>| Difference {
            what: "Script".into(),
            first: first.map(ToString::to_string),
            second: second.map(ToString::to_string),
        };
        let gone = ours
            .1
            .iter()
            .filter(|line| !theirs.1.contains(line))
            .map(|line| of_script(Some(line), None));
        let new = theirs
            .1
            .iter()
            .filter(|line| !ours.1.contains(line))
            .map(|line| of_script(None, Some(line)));
        rows.filter(|row| row.first != row.second)
            .chain(gone)
            .chain(new)
            .collect()
    }

    pub fn show_differences(&self, other: &Self) -> String {
        let mut lines = vec![format!("- {}", self.title()), format!("+ {}", other.title())];
        for Difference { what, first, second } in self.differences(other) {
            let sides = [('-', first), ('+', second)].into_iter();
            lines.extend(sides.filter_map(|(sign, value)| Some(format!("{sign} {what:14}  {}", value?))));
        }
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

#[derive(Serialize)]
pub struct Difference {
    what: String,
    first: Option<String>,
    second: Option<String>,
}

impl Gauge {
    /// The top of a plot.
    fn most(&self) -> f64 {
        self.values
            .iter()
            .copied()
            .fold(self.asked.unwrap_or(0.0), f64::max)
            .max(f64::EPSILON)
    }

    fn sparkline(&self) -> String {
        let bars: Vec<_> = "▁▂▃▄▅▆▇█".chars().collect();
        self.values
            .iter()
            .map(|value| bars[((value / self.most() * 7.0).round() as usize).min(7)])
            .collect()
    }
}
