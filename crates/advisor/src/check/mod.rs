//! `muster check`: what is wrong with a script, before it is submitted.
//!
//! A false alarm is worse than a miss, so a rule keeps quiet wherever a variable, a branch or a sourced file leaves
//! doubt.

mod admission;
mod arrays;
mod containers;
mod directives;
mod files;
mod finding;
mod gpus;
mod inheritance;
mod language;
mod matlab;
mod modules;
mod mpi;
mod programs;
mod shape;
mod sizing;
mod steps;
#[cfg(test)]
mod tests;

use muster_model::{ClusterView, Job, JobRequest, Refusal, Shape, Timestamp};

pub use self::directives::Draft;
pub use self::finding::{Finding, Severity, mend};
pub use self::shape::describe;
pub(crate) use self::shape::product;
pub use self::sizing::Fitting;
use crate::launch::Launch;
use crate::shell::Shell;
use crate::surroundings::Surroundings;

/// The cluster, and what it makes of the job.
pub struct Site {
    pub view: ClusterView,
    /// Where it is a Slurm cluster, such as `(22, 5)`.
    pub slurm: Option<(u32, u32)>,
    pub has_other_hosts: bool,
    pub refusal: Option<Refusal>,
    /// The job's components, as they would run on an idle cluster or else wait there.
    pub placed: Vec<Job>,
    /// The jobs on which this one depends.
    pub awaited: Vec<Job>,
    /// The last run of this very script.
    pub earlier: Option<Job>,
    pub now: Timestamp,
}

/// All that a rule has to go on.
struct Case<'a> {
    draft: &'a Draft,
    shell: &'a Shell,
    launches: Vec<Launch<'a>>,
    site: Option<&'a Site>,
    around: &'a dyn Surroundings,
}

pub fn findings(draft: &Draft, site: Option<&Site>, around: &dyn Surroundings) -> Vec<Finding> {
    let shell = &draft.shell;
    let case = Case {
        draft,
        shell,
        launches: shell.commands.iter().map(Launch::of).collect(),
        site,
        around,
    };
    let rules = [
        admission::findings,
        arrays::findings,
        containers::findings,
        files::findings,
        gpus::findings,
        inheritance::findings,
        language::findings,
        matlab::findings,
        modules::findings,
        mpi::findings,
        steps::findings,
    ];
    // A Slurm site's plug-ins add options of their own, so there it is Slurm that judges them.
    let is_accepted = site.is_some_and(|site| site.slurm.is_some() && site.refusal.is_none());
    let of_options = draft.unread_options.iter().filter(|_| !is_accepted);
    let mut all: Vec<_> = draft.findings.iter().chain(of_options).cloned().collect();
    all.extend(rules.iter().flat_map(|rule| rule(&case)));
    // These say only that a line would fail, and another rule may have said why.
    let general = programs::findings(&case).into_iter().chain(programs::missing(&case));
    let general = Vec::from_iter(general.filter(|finding| all.iter().all(|other| other.line != finding.line)));
    all.extend(general);
    all.sort_by_key(|finding| (finding.line, finding.id));
    all.dedup_by_key(|finding| (finding.line, finding.id));
    all
}

impl Case<'_> {
    /// None unless the job is of one component, and all its options were read.
    fn request(&self) -> Option<&JobRequest> {
        self.draft.request()
    }

    fn shape(&self) -> Option<&Shape> {
        self.request().map(|request| &request.shape)
    }

    /// The job as it would run.
    fn placed(&self) -> Option<&Job> {
        let site = self
            .site
            .filter(|site| site.refusal.is_none() && !self.draft.expects_options())?;
        self.request().and(site.placed.first()).filter(|job| job.run.is_some())
    }

    fn nodes(&self) -> u32 {
        self.placed()
            .map(|job| job.allocations().len() as u32)
            .or(self.shape().map(Shape::least_nodes))
            .unwrap_or(1)
    }

    /// None where the script leaves it to the site, which may give whole nodes.
    fn tasks(&self) -> Option<u32> {
        let shape = self
            .shape()
            .filter(|shape| shape.nodes.is_none_or(|nodes| nodes.min == nodes.max))?;
        shape.tasks.or(shape.tasks_per_node).map(|_| shape.least_tasks())
    }

    /// The most that the script's own node can have.
    fn cpus_on_node(&self) -> Option<u32> {
        let shape = self.shape()?;
        let asked = || {
            let tasks = shape.tasks_per_node.or(shape.tasks).unwrap_or(1);
            shape
                .cpus_per_task
                .filter(|_| shape.exclusive != Some(true))
                .map(|each| each.saturating_mul(tasks))
        };
        self.placed()
            .and_then(|job| job.allocations().iter().map(|allocation| allocation.cpus.len()).max())
            .or_else(asked)
    }

    /// The launches that are sure to happen.
    fn certain(&self) -> impl Iterator<Item = &Launch<'_>> {
        self.launches.iter().filter(|launch| !launch.at.is_uncertain)
    }

    fn mentions(&self, word: &str) -> bool {
        self.draft.text.contains(word)
    }
}
