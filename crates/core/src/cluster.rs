//! The cluster's state, and the one way in which a job changes.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use imbl::{OrdMap, OrdSet};
use muster_model::*;

use crate::arrays::ArrayIndex;
use crate::dependents::Dependents;
use crate::fair_share::ByMember;
use crate::index::IndexScope;
use crate::licences::LicenceCounts;
use crate::nodes::{NodeIndex, Nodes};
use crate::outlook::BackfillReservation;
use crate::owners::JobsByUser;
use crate::placement::Claims;
use crate::priority::PriorityScales;
use crate::queue::Queue;
use crate::reservations::ReservedNodes;
use crate::schedule::Sweep;
use crate::table::Table;
use crate::tallies::UsageCounters;
use crate::trust::ServerHosts;

/// After a restart, nodes get this long to report jobs that ended in good time before any is called late.
pub(crate) const RESTART_GRACE_SECONDS: i64 = 60;
/// A round reviews, acts on or times out jobs of this much [`weight`]. The rest wait for the next, so that requests
/// are answered in between.
pub(crate) const WORK_PER_ROUND: usize = 500;

/// What it costs to deal with a job, where a plain one costs 1.
pub(crate) fn weight(job: &Job) -> usize {
    let conditions = job.dependency.as_ref().map_or(0, |dependency| dependency.conditions.len());
    let Shape { required_nodes, excluded_nodes, .. } = &job.request.shape;
    let parts: usize = job.steps.iter().map(|step| step.parts.len()).sum();
    1 + (conditions + required_nodes.len() + excluded_nodes.len()) / 32 + (job.shares().len() + parts) / 4
}

/// A server drives this in rounds:
///
/// 1. [`advance`](Self::advance) to the present;
/// 2. any number of commands, such as [`submit`](Self::submit) or [`step_reported`](Self::step_reported);
/// 3. [`finish_round`](Self::finish_round), which starts what can start and gives back changes and effects;
/// 4. commit the changes, and only then send the replies and carry out the effects.
///
/// If the commit fails, the cluster is ahead of the store. It is then [frozen](Self::freeze) until the same changes
/// have been committed, or else built again from the store.
#[derive(Clone, Default)]
pub struct Cluster {
    pub(crate) config: Arc<Config>,
    pub(crate) now: Timestamp,
    pub(crate) nodes: Nodes,
    pub(crate) jobs: Table<Arc<Job>>,
    pub(crate) last_job: JobId,
    pub(crate) directory: Arc<AccountTree>,
    pub(crate) reservations: Vec<ReservedNodes>,
    pub(crate) seats_outside: Vec<ExternalLicenceUse>,
    pub(crate) licence_fault: Option<String>,
    pub(crate) charges: ByMember<Charge>,
    pub(crate) habits: HashMap<u32, RuntimeHistory>,
    pub(crate) scales: Arc<PriorityScales>,
    pub(crate) noted_configuration: String,
    pub(crate) no_timeouts_before: Timestamp,
    pub(crate) backup: Option<Backup>,
    pub(crate) awaits_nodes_until: Option<Timestamp>,
    pub(crate) servers: ServerHosts,
    /// The nodes from which the cluster can be administered.
    pub(crate) trusted_nodes: BTreeSet<NodeIndex>,
    /// Users whose failed prolog has drained a node, and who have run no step since.
    pub(crate) prolog_suspects: BTreeSet<u32>,
    /// Some whose steps have run lately.
    pub(crate) recent_users: VecDeque<String>,
    /// Jobs that have left memory, for as long as others wait for them.
    pub(crate) past: HashMap<JobId, PastJob>,
    /// Its changes cannot be saved, so it starts nothing and rings no alarm.
    pub(crate) is_frozen: bool,
    /// It has no nodes behind it.
    pub(crate) is_played_back: bool,
    /// Starts no more jobs.
    pub(crate) closing: bool,
    /// Starts no job until then, or until an action that is under way has reached the last job.
    pub(crate) paused_until: Option<Timestamp>,
    pub(crate) commons: Interner,
    /// Those that took so long to make that they serve for more than one pass.
    pub(crate) promises: Vec<BackfillReservation>,

    // Indexes, which all follow from `jobs`.
    pub(crate) queue: Queue,
    pub(crate) used_seats: LicenceCounts,
    pub(crate) tallies: UsageCounters,
    pub(crate) owners: JobsByUser,
    /// What the jobs that have nodes will give back, and when.
    pub(crate) endings: OrdMap<(Timestamp, JobId), Claims>,
    pub(crate) arrays: HashMap<JobId, ArrayIndex>,
    pub(crate) dependents: Dependents,
    pub(crate) alarms: OrdSet<(Timestamp, JobId)>,
    pub(crate) alarm_of: Table<Timestamp>,

    /// Waiting jobs whose circumstances have changed. A list, and not recursion, since chains of them can be long.
    pub(crate) to_review: BTreeSet<JobId>,
    /// Every job from this one on is to be reviewed too.
    pub(crate) review_from: Option<JobId>,
    /// Room or rules have changed, so any waiting job may now be able to start.
    pub(crate) may_schedule: bool,
    /// Only the queue has changed, so lines that found no room before would find none now.
    pub(crate) has_queue_moved: bool,
    pub(crate) sweep: Option<Sweep>,
    pub(crate) changes: Changes,
    pub(crate) effects: Vec<Effect>,
}

/// Something to be done outside. Those for a node are made again when it rejoins, so they may be lost or repeated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Launch {
        /// Places among the step's parts.
        parts: Range<usize>,
        job: Arc<Job>,
        step: StepId,
    },
    Control {
        node: String,
        step: StepKey,
        control: Control,
    },
    /// The step's report is stored, and the node may drop it.
    Forget {
        node: String,
        step: StepKey,
    },
    Epilog {
        nodes: Vec<String>,
        job: Arc<Job>,
    },
    /// The node may remove the job's scratch folder.
    Vacate {
        node: String,
        job: JobId,
        attempt: u32,
        failed: bool,
    },
    /// `failed_tasks` is set when the message is about a whole array.
    Mail {
        job: Arc<Job>,
        occasion: MailType,
        failed_tasks: Option<IndexSet>,
    },
}

impl Cluster {
    pub fn new(config: Config, mut snapshot: Snapshot, now: Timestamp) -> Self {
        let mut cluster = Self {
            last_job: snapshot.last_job.max(JobId(config.first_job_id.saturating_sub(1))),
            config: config.into(),
            now,
            no_timeouts_before: now.plus_seconds(RESTART_GRACE_SECONDS),
            ..Self::default()
        };
        let (mut partitions, mut reservations) = Default::default();
        for fact in snapshot.facts {
            match fact {
                Fact::Node(record) => {
                    let index = cluster.nodes.find_or_add(&record.name, now);
                    cluster.nodes.all[index].record = *record;
                }
                Fact::Partitions(kept) => partitions = kept,
                Fact::Directory(kept) => cluster.directory = kept.into(),
                Fact::Reservations(kept) => reservations = kept,
                Fact::Seats(kept) => cluster.seats_outside = kept,
                Fact::Charge(kept) => {
                    drop(cluster.charges.entry(kept.user.clone()).or_default().insert(kept.account.clone(), kept))
                }
                Fact::Habit(kept) => drop(cluster.habits.insert(kept.uid, kept)),
                Fact::Configuration(kept) => cluster.noted_configuration = kept,
                Fact::Backup(kept) => cluster.backup = Some(kept),
            }
        }
        cluster.nodes.declare(&cluster.config, partitions, now);
        cluster.reservations = reservations.into_iter().map(|reservation| cluster.book(reservation)).collect();
        cluster.recall_past(snapshot.past);
        snapshot.jobs.retain(|job| job.count() > 0);
        // One user's indexes fit in the processor's cache, and everyone's do not.
        snapshot.jobs.sort_by_cached_key(|job| job.owner.uid);
        for job in snapshot.jobs {
            cluster.insert(job);
            // All are reviewed below.
            cluster.to_review.clear();
        }
        (0..cluster.nodes.all.len()).for_each(|index| cluster.nodes.forget_grant(index));
        cluster.restore();
        cluster.find_trusted_nodes();
        cluster.review_everything();
        cluster
    }

    /// Takes in a whole family of jobs from the store. Those that ended long ago soon leave again.
    pub fn recall(&mut self, jobs: Vec<Arc<Job>>) {
        for job in jobs {
            if !self.jobs.contains_key(&job.id) && job.count() > 0 {
                self.insert(job);
            }
        }
    }

    /// Moves the clock on, and acts on whatever has come due. A clock that goes back stands still.
    pub fn advance(&mut self, now: Timestamp) {
        self.may_schedule |= self.reservation_changes().min().is_some_and(|at| at <= now);
        self.now = self.now.max(now);
        if self.is_frozen {
            return;
        }
        self.awaits_nodes_until.take_if(|until| *until <= self.now);
        self.end_reservations();
        self.give_up_silent_nodes();
        self.may_schedule |= self.paused_until.take_if(|until| *until <= self.now).is_some();
        let mut work = 0;
        while work < WORK_PER_ROUND {
            let Some(&(due, id)) = self.alarms.get_min().filter(|alarm| alarm.0 <= self.now) else { break };
            work += self.jobs.get(&id).map_or(1, |job| weight(job));
            self.set_alarm(id, None);
            self.alarm_rang(id, due);
        }
    }

    pub fn finish_round(&mut self) -> (Changes, Vec<Effect>) {
        self.nodes.regroup_if_changed(&self.config);
        let mut work_left = WORK_PER_ROUND;
        self.review_waiting_jobs(&mut work_left);
        self.rank_afresh_if_due();
        self.has_queue_moved |= self.sweep.is_some();
        while work_left > 0 && self.has_pass_to_make() {
            self.schedule(&mut work_left);
        }
        self.past.retain(|&id, _| self.dependents.is_awaited(id));
        (std::mem::take(&mut self.changes), std::mem::take(&mut self.effects))
    }

    fn may_start_jobs(&self) -> bool {
        !self.closing && !self.is_frozen && self.paused_until.is_none() && self.awaits_nodes_until.is_none()
    }

    fn has_pass_to_make(&self) -> bool {
        (self.may_schedule || self.has_queue_moved) && self.may_start_jobs()
    }

    /// Whether the last round left work for the next.
    pub fn has_backlog(&self) -> bool {
        self.has_pass_to_make()
            || (self.sweep.is_some() && self.may_start_jobs())
            || self.queue.has_stale_ranks()
            || self.review_from.is_some()
            || !self.to_review.is_empty()
    }

    /// How many changes this round has made so far.
    pub fn change_count(&self) -> usize {
        self.changes.records.len() + self.changes.facts.len() + self.changes.audit.len()
    }

    /// Whether this round has yet to commit something.
    pub fn has_changed(&self) -> bool {
        !self.changes.is_empty()
    }

    /// When there must be another round even if nothing happens.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        let node_timeout = self.nodes.longest_silence().map(|(since, _)| self.node_timeout(since));
        let own = [
            self.alarms.get_min().map(|alarm| alarm.0),
            self.has_backlog().then_some(self.now),
            self.paused_until,
            self.awaits_nodes_until,
        ];
        own.into_iter().flatten().chain(node_timeout).chain(self.reservation_changes()).min()
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn last_job(&self) -> JobId {
        self.last_job
    }

    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(&id)
    }

    /// The job, if the caller is its owner or root.
    pub fn owned_job(&self, caller: &Principal, id: JobId) -> Result<Arc<Job>, Refusal> {
        let job = self.jobs.get(&id).ok_or(Refusal::UnknownJob(id))?;
        match caller.may_act_for(&job.owner) {
            true => Ok(job.clone()),
            false => Err(Refusal::NotOwner { job: id, owner: job.owner.user.clone() }),
        }
    }

    pub fn audit(&mut self, caller: &Principal, what: Audited) {
        self.changes.audit.push(AuditEntry { at: self.now, by: caller.identity.clone(), what });
    }

    /// Call when the rules have changed.
    pub(crate) fn review_everything(&mut self) {
        self.review_from = Some(JobId(0));
        self.rank_afresh();
        self.may_schedule = true;
    }

    pub(crate) fn create(&mut self, job: Job) {
        self.last_job = self.last_job.max(job.id);
        self.changes.records.push(EventRecord {
            job: job.id,
            at: self.now,
            event: Event::Created(Box::new(job.clone())),
        });
        self.insert(job.into());
    }

    /// Changes a job. Returns the step that the event ended.
    pub(crate) fn record(&mut self, id: JobId, event: Event) -> Option<Step> {
        let (depth, before) = (IndexScope::of(&event), self.jobs.get(&id)?);
        if let Some(depth) = depth {
            self.unindex(&before.clone(), depth);
        }
        let job = self.jobs.get_mut(&id)?;
        let ended_step = Arc::make_mut(job).apply(self.now, event.clone());
        self.changes.records.push(EventRecord { job: id, at: self.now, event });
        if let Some((depth, job)) = depth.map(|depth| (depth, job.clone())) {
            self.index(&job, depth);
        }
        ended_step
    }
}
