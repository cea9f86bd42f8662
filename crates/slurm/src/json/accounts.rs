//! Accounts, users, associations and qualities of service, as `sacctmgr` gives them. Each is made of the rows that it
//! would list.

use muster_model::{AccountTree, ClusterView, Decimal, Preemption, QosFlag, ROOT, Role, Shares, hostlist};
use schemars::JsonSchema;
use serde::Serialize;

use super::common::{Number, Resource, id_of, text};
use super::limits::{LimitTree, OF_ASSOCIATION, OF_QOS};
use crate::accounts::fields::Row;
use crate::values::name_of;

/// Each flag's name here, and in `sacctmgr`.
pub const QOS_FLAGS: [(&str, &str, Option<QosFlag>); 8] = [
    (
        "PARTITION_MINIMUM_NODE",
        "PartitionMinNodes",
        Some(QosFlag::AnyMinNodes),
    ),
    (
        "PARTITION_MAXIMUM_NODE",
        "PartitionMaxNodes",
        Some(QosFlag::AnyMaxNodes),
    ),
    ("PARTITION_TIME_LIMIT", "PartitionTimeLimit", Some(QosFlag::AnyTime)),
    (
        "REQUIRED_RESERVATION",
        "RequiresReservation",
        Some(QosFlag::NeedsReservation),
    ),
    ("DENY_LIMIT", "DenyOnLimit", None),
    ("OVERRIDE_PARTITION_QOS", "OverPartQOS", Some(QosFlag::OverPartition)),
    ("NO_DECAY", "NoDecay", Some(QosFlag::NoFading)),
    ("USAGE_FACTOR_SAFE", "UsageFactorSafe", Some(QosFlag::SafeFactor)),
];
const PREEMPT_MODES: [(&str, Option<Preemption>); 4] = [
    ("DISABLED", None),
    ("REQUEUE", Some(Preemption::Requeue)),
    ("CANCEL", Some(Preemption::Cancel)),
    ("SUSPEND", Some(Preemption::Suspend)),
];

pub fn association_id(account: &str, user: &str, partition: &str) -> u32 {
    id_of(&[account, user, partition].join(":"))
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct AssociationName {
    id: u32,
    cluster: String,
    account: String,
    user: String,
    partition: String,
}

impl AssociationName {
    pub(super) fn new(cluster: &str, account: &str, user: &str, partition: &str) -> Self {
        Self {
            id: association_id(account, user, partition),
            cluster: cluster.into(),
            account: account.into(),
            user: user.into(),
            partition: partition.into(),
        }
    }

    fn of(row: &Row) -> Self {
        Self::new(
            row.cluster,
            row.account.unwrap_or_default(),
            row.user.unwrap_or_default(),
            row.partition,
        )
    }
}

#[derive(Serialize, JsonSchema)]
struct Coordinator {
    name: String,
    direct: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Accounts {
    accounts: Vec<Account>,
}

#[derive(Serialize, JsonSchema)]
struct Account {
    name: String,
    description: String,
    organization: String,
    associations: Vec<AssociationName>,
    coordinators: Vec<Coordinator>,
    flags: Vec<String>,
}

impl Accounts {
    pub fn new(rows: &[Row], with_associations: bool) -> Self {
        let one = |rows: &[Row]| {
            let (tree, name) = (rows[0].account_tree, rows[0].account?);
            let account = tree.accounts.get(name)?;
            let coordinators = tree
                .users
                .iter()
                .filter(|(_, user)| user.coordinates.iter().any(|top| tree.is_within(name, top)));
            Some(Account {
                name: name.into(),
                description: account.description.as_deref().unwrap_or(name).into(),
                organization: account.organization.as_deref().unwrap_or(name).into(),
                associations: rows
                    .iter()
                    .filter(|_| with_associations)
                    .map(AssociationName::of)
                    .collect(),
                coordinators: coordinators
                    .map(|(user, of)| Coordinator {
                        name: user.clone(),
                        direct: of.coordinates.contains(name),
                    })
                    .collect(),
                flags: Vec::new(),
            })
        };
        Self {
            accounts: rows.chunk_by(|a, b| a.account == b.account).filter_map(one).collect(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Users {
    users: Vec<User>,
}

#[derive(Serialize, JsonSchema)]
struct User {
    name: String,
    administrator_level: [&'static str; 1],
    default: UserDefaults,
    associations: Vec<AssociationName>,
    coordinators: Vec<Coordinator>,
    wckeys: Vec<Wckey>,
    flags: [&'static str; 1],
    old_name: String,
}

#[derive(Serialize, JsonSchema)]
struct UserDefaults {
    account: String,
    qos: u32,
    wckey: String,
}

impl Users {
    pub fn new(rows: &[Row], with_associations: bool) -> Self {
        let one = |rows: &[Row]| {
            let (tree, name) = (rows[0].account_tree, rows[0].user?);
            let user = tree.users.get(name)?;
            let qos = tree.terms(Some(name), &user.default_account).default_qos();
            Some(User {
                name: name.into(),
                administrator_level: [match user.role {
                    role if role >= Role::Administrator => "Administrator",
                    Role::Operator => "Operator",
                    _ => "None",
                }],
                default: UserDefaults {
                    account: user.default_account.clone(),
                    qos: qos.map_or(0, |name| id_of(name)),
                    wckey: text(&user.default_wckey),
                },
                associations: rows
                    .iter()
                    .filter(|_| with_associations)
                    .map(AssociationName::of)
                    .collect(),
                coordinators: user
                    .coordinates
                    .iter()
                    .map(|account| Coordinator {
                        name: account.clone(),
                        direct: true,
                    })
                    .collect(),
                wckeys: user
                    .wckeys
                    .iter()
                    .map(|key| Wckey::new(rows[0].cluster, name, key))
                    .collect(),
                flags: ["NONE"],
                old_name: String::new(),
            })
        };
        Self {
            users: rows.chunk_by(|a, b| a.user == b.user).filter_map(one).collect(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Wckeys {
    pub wckeys: Vec<Wckey>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Wckey {
    pub id: u32,
    pub name: String,
    pub user: String,
    cluster: String,
    accounting: Vec<String>,
    flags: Vec<String>,
}

impl Wckey {
    fn new(cluster: &str, user: &str, name: &str) -> Self {
        Self {
            id: id_of(&[user, name].join(":")),
            name: name.into(),
            user: user.into(),
            cluster: cluster.into(),
            ..Self::default()
        }
    }
}

impl Wckeys {
    pub fn new(rows: &[Row]) -> Self {
        Self {
            wckeys: rows
                .iter()
                .filter_map(|row| Some(Wckey::new(row.cluster, row.user?, row.wckey?)))
                .collect(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Associations {
    associations: Vec<Association>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Association {
    #[serde(flatten)]
    name: AssociationName,
    parent_account: String,
    lineage: String,
    is_default: bool,
    shares_raw: u32,
    priority: Number,
    qos: Vec<String>,
    default: DefaultQos,
    #[serde(flatten)]
    limits: LimitTree,

    // Muster has none of the rest.
    accounting: Vec<String>,
    comment: String,
    flags: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct DefaultQos {
    qos: String,
}

impl Associations {
    pub fn new(rows: &[Row]) -> Self {
        let one = |row: &Row| {
            let (tree, account) = (row.account_tree, row.account?);
            let terms = tree.terms(row.user, account).in_partition(row.partition);
            let user = row.user.and_then(|name| tree.users.get(name));
            Some(Association {
                name: AssociationName::of(row),
                parent_account: text(&tree.accounts.get(account)?.parent.clone().filter(|_| user.is_none())),
                lineage: lineage(tree, account, row),
                is_default: user.is_some_and(|user| user.default_account == account),
                shares_raw: match terms.chain().next()?.shares {
                    Shares::Own(count) => count,
                    Shares::Parent => i32::MAX as u32,
                },
                priority: Number::or_infinite(terms.priority()),
                qos: terms.allowed_qos(),
                default: DefaultQos {
                    qos: terms.default_qos().cloned().unwrap_or_default(),
                },
                limits: LimitTree::new(OF_ASSOCIATION, &terms.limits()),
                ..Association::default()
            })
        };
        Self {
            associations: rows.iter().filter_map(one).collect(),
        }
    }
}

/// Such as `/physics/0-usera/`.
fn lineage(tree: &AccountTree, account: &str, row: &Row) -> String {
    let mut path = Vec::from_iter(
        tree.ancestry(account)
            .map(|(name, _)| name.clone())
            .filter(|name| name != ROOT),
    );
    path.reverse();
    path.extend(row.user.map(|user| format!("0-{user}")));
    path.extend((!row.partition.is_empty()).then(|| row.partition.into()));
    path.iter().fold("/".into(), |text, name| text + name + "/")
}

#[derive(Serialize, JsonSchema)]
pub struct QosList {
    qos: Vec<Qos>,
}

#[derive(Serialize, JsonSchema)]
struct Qos {
    id: u32,
    name: String,
    description: String,
    flags: Vec<&'static str>,
    priority: Number,
    preempt: Preempt,
    limits: QosLimits,
    usage_factor: Number<f64>,
    usage_threshold: Number<f64>,
}

#[derive(Serialize, JsonSchema)]
struct Preempt {
    list: Vec<String>,
    mode: [&'static str; 1],
    exempt_time: Number,
}

#[derive(Serialize, JsonSchema)]
struct QosLimits {
    #[serde(flatten)]
    tree: LimitTree,
    grace_time: u32,
    factor: Number<f64>,
}

impl QosList {
    pub fn new(rows: &[Row]) -> Self {
        let one = |(name, qos): (&String, &muster_model::Qos)| {
            let has = |flag: Option<QosFlag>| flag.map_or(qos.refuses_over_limit, |flag| qos.flags.contains(&flag));
            Qos {
                id: id_of(name),
                name: name.clone(),
                description: qos.description.as_ref().unwrap_or(name).clone(),
                flags: QOS_FLAGS
                    .into_iter()
                    .filter_map(|(name, _, flag)| has(flag).then_some(name))
                    .collect(),
                priority: Number::of(qos.priority),
                preempt: Preempt {
                    list: qos.preempts.iter().cloned().collect(),
                    mode: [name_of(&qos.preemption, &PREEMPT_MODES)],
                    exempt_time: Number::or_infinite(qos.exempt_seconds),
                },
                limits: QosLimits {
                    tree: LimitTree::new(OF_QOS, &qos.limits.iter().map(|(key, &most)| (key, most)).collect()),
                    grace_time: qos.grace_seconds.unwrap_or(0),
                    factor: Number::infinite(),
                },
                usage_factor: Number::of(qos.usage_factor.unwrap_or(Decimal::ONE).get()),
                usage_threshold: Number::infinite(),
            }
        };
        Self {
            qos: rows.iter().filter_map(|row| row.qos).map(one).collect(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Clusters {
    pub clusters: Vec<Cluster>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Cluster {
    name: String,
    controller: Controller,
    nodes: String,
    associations: RootAssociation,
    tres: Vec<Resource>,
    flags: Vec<String>,
    rpc_version: u32,
    select_plugin: String,
}

#[derive(Default, Serialize, JsonSchema)]
struct Controller {
    host: String,
    port: u16,
}

#[derive(Default, Serialize, JsonSchema)]
struct RootAssociation {
    root: AssociationName,
}

impl Clusters {
    pub fn new(view: &ClusterView, host: String, port: u16) -> Self {
        let cluster = Cluster {
            name: view.name.clone(),
            controller: Controller { host, port },
            nodes: hostlist::compress(view.nodes.iter().map(|node| node.record.name.as_str())),
            associations: RootAssociation {
                root: AssociationName::new(&view.name, ROOT, "", ""),
            },
            tres: Resource::all(view),
            ..Cluster::default()
        };
        Self {
            clusters: vec![cluster],
        }
    }
}
