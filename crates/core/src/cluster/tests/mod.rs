//! A cluster in a few lines, which checks every invariant after every round.

mod budgets;
mod dependencies;
mod faults;
mod health;
mod invariants;
mod partitions;
mod placement;
mod policy;
mod power;
mod random;
mod restore;
mod retry;
mod rules;
mod scale;
mod scheduling;
mod sick_nodes;
mod training;
mod triggers;
mod upgrade;
mod work;

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::*;

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;

/// Two nodes of 4 CPUs, 4000 MB and 3 GPUs.
const SMALL: &str = r#"
    node_timeout_seconds = 30
    node = [{ names = "n[1-2]", cpus = 4, sockets = 2, memory_mb = 4000, resources = { nvme = 10, shard = 6 }, gpus = ["old:1", "new:2"] }]
    licenses = { seat = 2 }
    partition = [{ name = "main", default_time = "60", max_time = "240" }]
"#;

fn caller(uid: u32) -> Principal {
    let identity = Identity {
        uid,
        user: format!("u{uid}"),
        ..Identity::default()
    };
    Principal {
        identity,
        role: if uid == 0 { Role::Root } else { Role::User },
        ..Principal::default()
    }
}

/// u1 is in `dept` and coordinates it, u2 is in `team` below that, and u3 is an operator in `other`. The qos `high`
/// preempts `low`. The invariants hold jobs to these limits.
fn account_tree() -> AccountTree {
    use {LimitScope as Per, Tres::*};
    let mut account_tree = AccountTree::default();
    let accounts = [
        (
            "dept",
            ROOT,
            vec![
                ((Per::Group, Gpus(None)), 3),
                ((Per::Group, Jobs), 4),
                ((Per::User, Jobs), 3),
            ],
        ),
        (
            "team",
            "dept",
            vec![((Per::Group, Cpus), 5), ((Per::User, Submissions), 6)],
        ),
        ("other", ROOT, vec![]),
    ];
    for ((name, parent, limits), user) in accounts.into_iter().zip(["u1", "u2", "u3"]) {
        let association = Association {
            limits: limits.into_iter().collect(),
            ..Association::default()
        };
        account_tree.accounts.insert(
            name.into(),
            Account {
                parent: Some(parent.into()),
                association,
                ..Account::default()
            },
        );
        account_tree.users.insert(user.into(), User::in_account(name));
    }
    let limits = [((Per::User, Nodes), 1), ((Per::Job, MemoryMb), 3500)].into();
    account_tree.qos.insert(
        "high".into(),
        Qos {
            priority: 1,
            preempts: ["low".into()].into(),
            limits,
            ..Qos::default()
        },
    );
    account_tree.qos.insert("low".into(), Qos::default());
    account_tree.accounts.get_mut(ROOT).unwrap().association.qos.all = Some(account_tree.qos.keys().cloned().collect());
    account_tree
        .users
        .get_mut("u1")
        .unwrap()
        .coordinates
        .insert("dept".into());
    account_tree.users.get_mut("u3").unwrap().role = Role::Operator;
    account_tree
}

fn wants(nodes: u32, tasks: u32, minutes: u32) -> JobSettings {
    let shape = Shape {
        nodes: Some(NodeCount::exactly(nodes)),
        tasks: Some(tasks),
        ..Shape::default()
    };
    JobSettings {
        shape,
        time_limit: Some(TimeLimit::Minutes(minutes)),
        requeue: true,
        ..JobSettings::default()
    }
}

fn after(dependency_type: DependencyType, job: JobId) -> JobSettings {
    let conditions = vec![Condition {
        on: Awaited::Job(dependency_type, DependencyTarget::Job(job)),
        verdict: ConditionState::Open,
    }];
    JobSettings {
        dependency: Some(Dependency { any: false, conditions }),
        ..wants(1, 1, 10)
    }
}

struct Rig {
    cluster: Cluster,
    /// Stands in for the store.
    events: BTreeMap<JobId, Vec<(Timestamp, Event)>>,
    facts: BTreeMap<String, Fact>,
    outages: Vec<Outage>,
    /// The user who submits.
    user: u32,
    /// Those of the last round.
    effects: Vec<Effect>,
    keys: u64,
}

impl Rig {
    fn new() -> Self {
        Self::with(SMALL)
    }

    fn with(config: &str) -> Self {
        let cluster = Cluster::new(Config::parse(config).unwrap(), Snapshot::default(), Timestamp(0));
        let mut rig = Self {
            cluster,
            events: BTreeMap::new(),
            facts: BTreeMap::new(),
            outages: Vec::new(),
            user: 1,
            effects: Vec::new(),
            keys: 0,
        };
        rig.wait(100);
        for node in ["n1", "n2"] {
            rig.join(node, "boot", &[]);
        }
        rig
    }

    fn with_account_tree(config: &str) -> Self {
        let mut rig = Self::with(config);
        rig.round(|cluster| cluster.replace_account_tree(&caller(0), account_tree()))
            .unwrap();
        rig
    }

    fn round<T>(&mut self, commands: impl FnOnce(&mut Cluster) -> T) -> T {
        let result = commands(&mut self.cluster);
        let changes;
        (changes, self.effects) = self.cluster.finish_round();
        for record in changes
            .records
            .iter()
            .filter(|record| matches!(record.event, Event::Started { .. }))
        {
            if let Some(job) = self.cluster.job(record.job).filter(|job| job.is_running()) {
                self.check_start(job);
            }
        }
        for record in changes.records {
            self.events
                .entry(record.job)
                .or_default()
                .push((record.at, record.event));
        }
        self.facts
            .extend(changes.facts.into_iter().map(|fact| (fact.key(), fact)));
        self.outages.extend(changes.outages);
        self.check();
        result
    }

    fn wait(&mut self, seconds: i64) {
        self.round(|cluster| cluster.advance(cluster.now.plus_seconds(seconds)));
    }

    fn restart(&mut self) {
        let jobs: Vec<_> = self.events.keys().map(|&id| Arc::new(self.job(id))).collect();
        let last_job = jobs.last().map(|job| job.id).unwrap_or_default();
        let snapshot = Snapshot {
            jobs,
            past: Vec::new(),
            last_job,
            facts: self.facts.values().cloned().collect(),
        };
        self.cluster = Cluster::new(Config::clone(&self.cluster.config), snapshot, self.cluster.now);
        self.wait(0);
    }

    fn join(&mut self, node: &str, incarnation: &str, running: &[StepKey]) {
        let registration = NodeRegistration {
            incarnation: incarnation.into(),
            ..NodeRegistration::default()
        };
        self.round(|cluster| {
            cluster.node_joined(
                node,
                registration,
                Inventory {
                    running: running.into(),
                    ..Inventory::default()
                },
            )
        });
    }

    fn try_submit(&mut self, components: Vec<JobSettings>, array_tasks: Option<IndexSet>) -> Result<JobId, Refusal> {
        self.keys += 1;
        let components = components.into_iter().map(Into::into).collect();
        let submission = Submission {
            key: IdempotencyKey(self.keys),
            components,
            array_tasks,
            protocol: 0,
        };
        let caller = caller(self.user);
        self.round(|cluster| cluster.submit(&caller, submission, Some(StoredScript::default())))
    }

    fn submit(&mut self, request: JobSettings) -> JobId {
        self.submit_as(1, request)
    }

    fn submit_as(&mut self, user: u32, request: JobSettings) -> JobId {
        self.user = user;
        self.try_submit(vec![request], None).unwrap()
    }

    fn act(&mut self, uid: u32, job: impl Into<JobRef>, action: Action) -> Vec<Refusal> {
        self.round(|cluster| cluster.act(&caller(uid), &Filter::job(job), &action))
            .refused
    }

    fn change_accounts(&mut self, change: impl FnOnce(&mut AccountTree)) {
        let mut tree = self.cluster.account_tree().clone();
        change(&mut tree);
        self.round(|cluster| cluster.replace_account_tree(&caller(0), tree))
            .unwrap();
    }

    /// The scope and measure of the limit that holds the job back.
    fn limit(&self, id: JobId) -> Option<(LimitScope, Tres)> {
        match self.cluster.jobs(&Filter::job(id)).pop()?.blocked? {
            PendingReason::Limit(violation) => Some((violation.scope, violation.measure)),
            _ => None,
        }
    }

    fn change_node(&mut self, name: &str, change: NodeChange) {
        self.round(|cluster| cluster.change_nodes(&caller(0), &[name.into()], &change))
            .unwrap();
    }

    fn node(&self, name: &str) -> NodeRecord {
        let index = self.cluster.nodes.find(name).unwrap();
        self.cluster.nodes.all[index].record.clone()
    }

    fn drain_reason(&self, name: &str) -> Option<String> {
        self.node(name).drain.map(|drain| drain.reason)
    }

    /// As the record has it.
    fn job(&self, id: JobId) -> Job {
        replay(self.events[&id].iter().cloned()).pop().unwrap().job
    }

    fn states<const N: usize>(&self, ids: [JobId; N]) -> [JobState; N] {
        ids.map(|id| self.job(id).state())
    }

    fn script_ends(&mut self, id: JobId, code: u8) {
        let job = self.job(id);
        let report = StepReport {
            exit: Exit::Code(code),
            stop: job.stopped().cloned(),
            ..StepReport::default()
        };
        self.round(|cluster| cluster.step_reported(job.nodes().next().unwrap(), job.step_key(StepId::Batch), report));
    }

    fn launches(&self) -> usize {
        self.effects
            .iter()
            .filter(|effect| matches!(effect, Effect::Launch { .. }))
            .count()
    }
}
