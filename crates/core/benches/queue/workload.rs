//! A large centre: nodes of 128 cores, users in accounts, and a queue of jobs of many shapes.

use std::fs;

use muster_core::Cluster;
use muster_model::{
    Account, AccountTree, Association, Config, DEFAULT_QOS, Digest, IdempotencyKey, Identity, Inventory, JobRequest,
    JobSettings, LimitScope, Memory, NodeCount, NodeRegistration, PartitionChange, PartitionState, Principal, Qos,
    QosChoice, ROOT, Role, Shape, Snapshot, StoredScript, Submission, TimeLimit, Timestamp, Tres, User,
};

const SHAPES_PER_USER: u64 = 12;
const URGENT: &str = "urgent";

/// So many tenths of the full size.
#[derive(Clone, Copy)]
pub(crate) struct Size(pub u32);

impl Size {
    pub(crate) fn nodes(self) -> u32 {
        1000 * self.0
    }

    pub(crate) fn users(self) -> u32 {
        100 * self.0
    }

    pub(crate) fn jobs(self) -> u32 {
        100_000 * self.0
    }

    /// With `SWITCHES` set, 20 nodes hang on each leaf switch, and 25 of those on each switch above.
    pub(crate) fn config(self) -> String {
        let nodes = self.nodes();
        let mut config =
            format!("node = [{{ names = \"n[1-{nodes}]\", cpus = 128, sockets = 2, memory_mb = 512000 }}]\n");
        let mut add = |name: &str, count: u32, key: &str, below: &str, each: u32| {
            for number in 1..=count {
                let members = format!("{below}[{}-{}]", number * each - each + 1, number * each);
                config += &format!("[[switch]]\nname = '{name}{number}'\n{key} = '{members}'\n");
            }
        };
        if std::env::var_os("SWITCHES").is_some() {
            add("leaf", nodes / 20, "nodes", "n", 20);
            add("pod", nodes / 500, "switches", "leaf", 25);
            add("top", 1, "switches", "pod", nodes / 500);
        }
        config
    }

    /// With every node up. The users are ranked by fair share, each may run 2,000 jobs, and each account has a budget.
    /// The jobs of one user in a hundred may preempt the others'.
    pub(crate) fn cluster(self, now: Timestamp) -> Cluster {
        let mut cluster = Cluster::new(Config::parse(&self.config()).unwrap(), Snapshot::default(), now);
        let mut account_tree = AccountTree::default();
        let urgent = Qos {
            priority: 10,
            preempts: [DEFAULT_QOS.into()].into(),
            ..Qos::default()
        };
        account_tree.qos.insert(URGENT.into(), urgent);
        for uid in 1..=self.users() {
            let name = format!("group{}", uid / 20);
            let limits = [
                ((LimitScope::User, Tres::Jobs), 2000),
                ((LimitScope::Budget, Tres::Cpus), 1 << 40),
            ]
            .into();
            let association = Association {
                limits,
                qos: QosChoice {
                    all: Some([DEFAULT_QOS.into(), URGENT.into()].into()),
                    ..QosChoice::default()
                },
                ..Association::default()
            };
            account_tree
                .users
                .insert(user(uid).identity.user, User::in_account(&name));
            account_tree.accounts.insert(
                name,
                Account {
                    parent: Some(ROOT.into()),
                    association,
                    ..Account::default()
                },
            );
        }
        cluster.replace_account_tree(&root(), account_tree).unwrap();
        for number in 1..=self.nodes() {
            cluster.node_joined(&format!("n{number}"), NodeRegistration::default(), Inventory::default());
        }
        cluster
    }
}

pub(crate) fn set_partition(cluster: &mut Cluster, state: PartitionState) {
    cluster
        .change_partition(
            &root(),
            "main",
            PartitionChange {
                state: Some(state),
                ..Default::default()
            },
        )
        .unwrap();
}

pub(crate) fn root() -> Principal {
    Principal {
        role: Role::Root,
        ..Principal::default()
    }
}

pub(crate) fn user(uid: u32) -> Principal {
    let identity = Identity {
        uid,
        gid: uid,
        user: format!("user{uid}"),
        group: "users".into(),
        host: "login".into(),
    };
    Principal {
        identity,
        ..Principal::default()
    }
}

/// Of a hundred: 55 of one core, 30 threaded, 10 of tasks that go anywhere, 4 of a node, and one of up to 32 nodes.
fn shape(random: &mut fastrand::Rng) -> Shape {
    let memory = Some(Memory::PerCpu(random.choice([1000, 2000, 4000, 8000]).unwrap()));
    let nodes = |count| Shape {
        nodes: Some(NodeCount::exactly(count)),
        exclusive: Some(true),
        ..Shape::default()
    };
    match random.u32(..100) {
        ..55 => Shape {
            memory,
            ..Shape::default()
        },
        55..85 => Shape {
            cpus_per_task: Some(2 << random.u32(..5)),
            memory,
            ..Shape::default()
        },
        85..95 => Shape {
            tasks: Some(8 << random.u32(..6)),
            memory,
            ..Shape::default()
        },
        95..99 => nodes(1),
        _ => nodes(2 << random.u32(..5)),
    }
}

/// One of the user's few kinds of job. With `is_unique` it has a name and a command line that no other has.
pub(crate) fn submission(uid: u32, random: &mut fastrand::Rng, is_unique: bool) -> Submission {
    let kind = random.u64(..SHAPES_PER_USER);
    let key = random.u64(..);
    let mut user_random = fastrand::Rng::with_seed(u64::from(uid) * SHAPES_PER_USER + kind);
    let dir = format!("/home/user{uid}/study");
    let name = format!("run{}", if is_unique { key } else { kind });
    let settings = JobSettings {
        shape: shape(&mut user_random),
        time_limit: user_random.choice([10, 60, 240, 1440]).map(TimeLimit::Minutes),
        command: Some(format!("{dir}/run.sh")),
        work_dir: dir.as_str().into(),
        submit_dir: dir.into(),
        requeue: true,
        qos: uid.is_multiple_of(100).then(|| URGENT.into()),
        ..JobSettings::default()
    };
    let request = JobRequest {
        submit_line: format!("sbatch --job-name={name} run.sh"),
        name,
        ..settings.into()
    };
    Submission {
        key: IdempotencyKey(key),
        components: vec![request],
        array_tasks: None,
        protocol: 0,
    }
}

/// Each user has one.
pub(crate) fn script(uid: u32) -> Option<StoredScript> {
    let digest = || Digest(uid.to_be_bytes().repeat(8).into());
    Some(StoredScript {
        text: digest(),
        arguments: digest(),
        context: digest(),
    })
}

/// The memory that a process has in RAM. `pid` may be `self`.
pub(crate) fn resident_bytes(pid: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kb = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    kb.unwrap().parse::<u64>().unwrap() << 10
}
