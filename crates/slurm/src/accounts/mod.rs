//! The language of `sacctmgr`: changes to the account tree, and lists of it.

pub mod audit;
pub mod dump;
mod edit;
pub mod events;
pub mod fields;
pub mod manager;
mod settings;
pub mod shares;

use muster_model::{AccountTree, ROOT, Timestamp};

use self::settings::Setting;
pub(crate) use self::settings::show_role;
use crate::accounts::fields::Row;
use crate::values::dates::{self, Looking};
use crate::values::keyword;
use crate::values::{Parsed, list};

pub const COMMANDS: &str = "
Commands:
  add account NAMES [Parent=NAME] [Description=TEXT] [Organization=TEXT] [TERMS]
  add user NAMES Account=NAMES [Partition=NAMES] [DefaultAccount=NAME] [AdminLevel=Operator|Admin] [TERMS]
  add user NAMES WCKey=NAMES [DefaultWCKey=NAME]
  add qos NAMES [Priority=N] [Preempt=NAMES] [Flags=FLAGS] [UsageFactor=X] [LIMITS]
    [PreemptMode=requeue|cancel|suspend] [GraceTime=SECONDS] [PreemptExemptTime=TIME]
  add|delete coordinator Account=NAMES Names=USERS
  modify account|user|qos|cluster [NAMES] [where Account=NAMES Partition=NAMES] set KEY=VALUE...
  delete account|user|qos NAMES [Account=NAMES] [Partition=NAMES] [WCKey=NAMES]
  show account|user|association|qos|cluster|wckey [NAMES] [withassoc] [withcoord] [tree] [where KEY=NAMES] [format=FIELDS]
  show config|tres
  show transactions [Start=TIME] [End=TIME] [Actor=USERS]
  show events [Nodes=HOSTS] [Start=TIME|All_Time] [End=TIME] [States=DOWN,DRAIN] [Reason=TEXT] [User=USERS] [CondFlags=Open]
  dump [CLUSTER] [File=PATH]
  load [File=]PATH [clean]

TERMS: Fairshare=N|parent  Priority=N  QOS[+|-]=NAMES  DefaultQOS=NAME  RawUsage=0  LIMITS
LIMITS: MaxJobs  MaxSubmitJobs  MaxWall  MaxTRES  GrpJobs  GrpSubmitJobs  GrpTRES  MaxTRESPerNode
  GrpTRESMins  GrpWall  GrpTRESRunMins  MaxTRESMins  MaxJobsAccrue  GrpJobsAccrue
  and for a qos: MinTRESPerJob  MaxTRESPerUser  MaxTRESRunMinsPerUser  MaxJobsPerAccount  MaxSubmitJobsPerAccount
  MaxTRESPerAccount  MaxTRESRunMinsPerAccount  MaxJobsAccruePerAccount
FLAGS: DenyOnLimit  NoDecay  OverPartQOS  PartitionMaxNodes  PartitionMinNodes  PartitionTimeLimit
  RequiresReservation  UsageFactorSafe
A TRES is a list such as cpu=16,mem=64G,node=2,billing=9,gres/gpu=1,license/matlab=2. -1 takes a limit away.
";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    Add,
    Modify,
    Delete,
    #[default]
    Show,
    Dump,
    Load,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Entity {
    Account,
    User,
    Association,
    Coordinator,
    Qos,
    #[default]
    Cluster,
    Transaction,
    Wckey,
    Resource,
    Configuration,
}

const VERBS: [(&str, Verb); 6] = [
    ("add create", Verb::Add),
    ("modify update", Verb::Modify),
    ("delete remove", Verb::Delete),
    ("show list", Verb::Show),
    ("dump", Verb::Dump),
    ("load", Verb::Load),
];

const ENTITIES: [(&str, Entity); 10] = [
    ("tres", Entity::Resource),
    ("configuration", Entity::Configuration),
    ("wckeys", Entity::Wckey),
    ("accounts acct", Entity::Account),
    ("users", Entity::User),
    ("associations", Entity::Association),
    ("coordinators", Entity::Coordinator),
    ("qos", Entity::Qos),
    ("clusters", Entity::Cluster),
    ("transactions txn", Entity::Transaction),
];

#[derive(Default)]
pub struct Statement {
    pub verb: Verb,
    pub entity: Entity,
    pub with_associations: bool,
    pub format: Option<String>,
    pub clusters: Vec<String>,
    pub users: Vec<String>,
    pub file: Option<String>,
    /// What is loaded replaces all that there is.
    pub clean: bool,
    pub window: [Option<Timestamp>; 2],
    /// Those of `show tres`.
    pub resource_names: Vec<String>,
    with_coordinators: bool,
    with_subaccounts: bool,
    as_tree: bool,
    accounts: Vec<String>,
    qos: Vec<String>,
    partitions: Vec<String>,
    wckeys: Vec<String>,
    settings: Vec<Setting>,
}

impl Statement {
    pub fn parse(words: &[String]) -> Parsed<Self> {
        let (verb, mut rest) = words.split_first().ok_or("name a command; see sacctmgr --help")?;
        let mut statement = Self {
            verb: keyword(verb, &VERBS)?,
            ..Self::default()
        };
        if !matches!(statement.verb, Verb::Dump | Verb::Load) {
            let entity;
            (entity, rest) = rest
                .split_first()
                .ok_or("say what the command is about; see sacctmgr --help")?;
            statement.entity = keyword(entity, &ENTITIES)?;
        }
        let mut is_setting = false;
        for word in rest {
            match word.split_once('=') {
                Some((key, value)) if is_setting => statement.settings.push(Setting::parse(key, value)?),
                Some((key, value)) => statement.take_condition(key, value.trim_matches(['\'', '"']))?,
                None if ["where", "set"].contains(&&*word.to_lowercase()) => {
                    is_setting = word.eq_ignore_ascii_case("set")
                }
                None => statement.take_word(word),
            }
        }
        if !statement.settings.is_empty() && !matches!(statement.verb, Verb::Add | Verb::Modify) {
            return Err("only add and modify take settings".into());
        }
        Ok(statement)
    }

    fn take_word(&mut self, word: &str) {
        match word.to_lowercase().trim_end_matches('s') {
            "withassoc" | "withassociation" => self.with_associations = true,
            "withcoord" | "withcoordinator" => self.with_coordinators = true,
            "withsubaccount" => self.with_subaccounts = true,
            "withwckey" => {}
            "tree" => self.as_tree = true,
            "clean" if self.verb == Verb::Load => self.clean = true,
            _ if self.verb == Verb::Load => self.file = Some(word.into()),
            _ => self.add_names(self.entity, word),
        }
    }

    fn take_condition(&mut self, key: &str, value: &str) -> Parsed<()> {
        let is_listing = self.verb == Verb::Show;
        match (key.to_lowercase().as_str(), self.entity) {
            ("format", _) if is_listing => self.format = Some(value.into()),
            ("file", _) if matches!(self.verb, Verb::Dump | Verb::Load) => self.file = Some(value.into()),
            ("start", Entity::Transaction) => self.window[0] = Some(dates::parse(value, Looking::Back)?),
            ("end", Entity::Transaction) => self.window[1] = Some(dates::parse(value, Looking::Back)?),
            ("actor", Entity::Transaction) => self.add_names(Entity::User, value),
            ("cluster" | "clusters", _) => self.add_names(Entity::Cluster, value),
            (_, Entity::Transaction) => return Err(format!("Unknown condition: {key}\nUse Start, End or Actor.")),
            ("type", Entity::Resource) | ("name" | "names", _) => self.add_names(self.entity, value),
            ("account" | "accounts" | "acct", _) => self.add_names(Entity::Account, value),
            // These pick the associations that have none.
            ("user" | "users", _) if value.is_empty() && is_listing => self.users.push(String::new()),
            ("partition" | "partitions", _) if value.is_empty() => self.partitions.push(String::new()),
            ("partition" | "partitions", Entity::User | Entity::Association) => self.partitions.extend(list(value)),
            ("wckey" | "wckeys", Entity::User | Entity::Wckey) => self.add_names(Entity::Wckey, value),
            ("user" | "users", _) => self.add_names(Entity::User, value),
            ("qos" | "qoslevel", _) if is_listing => self.add_names(Entity::Qos, value),
            _ if self.verb == Verb::Add => self.settings.push(Setting::parse(key, value)?),
            _ => {
                return Err(format!(
                    "Unknown condition: {key}\nUse Name, Account, User, Partition or Cluster, and put set before changes."
                ));
            }
        }
        Ok(())
    }

    fn add_names(&mut self, of: Entity, names: &str) {
        match of {
            Entity::User | Entity::Coordinator | Entity::Transaction => self.users.extend(list(names)),
            Entity::Account | Entity::Association => self.accounts.extend(list(&names.to_lowercase())),
            Entity::Qos => self.qos.extend(list(&names.to_lowercase())),
            Entity::Cluster => self.clusters.extend(list(names)),
            Entity::Resource | Entity::Configuration => self.resource_names.extend(list(&names.to_lowercase())),
            Entity::Wckey => self.wckeys.extend(list(&names.to_lowercase())),
        }
    }

    pub fn usual_fields(&self) -> String {
        const OF_ASSOCIATION: &str = "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,\
            GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins";
        const OF_QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,\
            UsageFactor,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,\
            MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES";
        const LIMITS: &str = "MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
        let coordinators = if self.with_coordinators { ",Coordinators" } else { "" };
        match (self.entity, self.with_associations) {
            (Entity::Qos, _) => OF_QOS.into(),
            (Entity::Resource | Entity::Configuration, _) => "Type,Name,ID".into(),
            (Entity::Wckey, _) => "WCKey,Cluster,User".into(),
            (Entity::Association, _) => OF_ASSOCIATION.into(),
            (Entity::Transaction, _) => "Time,Action,Actor,Where,Info".into(),
            (Entity::Coordinator, _) => "User,Coordinators".into(),
            (Entity::Cluster, _) => {
                "Cluster,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS".into()
            }
            (Entity::Account, false) => format!("Account,Descr,Org{coordinators}"),
            (Entity::User, false) => format!("User,DefaultAccount,Admin{coordinators}"),
            (Entity::User, true) => {
                format!("User,DefaultAccount,Admin,Cluster,Account,Partition,Share,Priority,{LIMITS}{coordinators}")
            }
            (Entity::Account, true) => format!(
                "Account,Descr,Org,Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,\
                 GrpWall,GrpCPUMins,{LIMITS}{coordinators}"
            ),
        }
    }

    fn names_account(&self, account_tree: &AccountTree, account: &str) -> bool {
        let is_meant =
            |name: &String| name == account || (self.with_subaccounts && account_tree.is_within(account, name));
        self.accounts.is_empty() || self.accounts.iter().any(is_meant)
    }

    pub fn rows<'a>(&self, account_tree: &'a AccountTree, cluster: &'a str) -> Vec<Row<'a>> {
        let blank = Row {
            account_tree,
            cluster,
            account: None,
            user: None,
            qos: None,
            partition: "",
            wckey: None,
            depth: 0,
        };
        let picks = |names: &[String], name: &str| names.is_empty() || names.iter().any(|listed| listed == name);
        if !picks(&self.clusters, cluster) && !picks(&self.clusters, "all") {
            return Vec::new();
        }
        let mut associations = in_tree_order(account_tree);
        associations.retain(|&(user, account)| {
            self.names_account(account_tree, account) && picks(&self.users, user.unwrap_or_default())
        });
        let row = |(user, account): (Option<&'a str>, &'a str)| {
            let depth = account_tree.ancestry(account).count() - usize::from(user.is_none());
            Row {
                account: Some(account),
                user,
                depth: if self.as_tree { depth } else { 0 },
                ..blank
            }
        };
        let mut rows = Vec::new();
        for (user, account) in associations {
            let terms = account_tree.terms(user, account);
            for (partition, _) in terms.chain().take(1).flat_map(manager::by_partition) {
                let has_qos =
                    self.qos.is_empty() || self.qos.iter().any(|qos| terms.in_partition(partition).allows_qos(qos));
                if has_qos && picks(&self.partitions, partition) {
                    rows.push(Row {
                        partition,
                        ..row((user, account))
                    });
                }
            }
        }
        match self.entity {
            Entity::Wckey => {
                let users = account_tree.users.iter().filter(|(name, _)| picks(&self.users, name));
                let keys = users.flat_map(|(name, user)| user.wckeys.iter().map(move |key| (name, key)));
                let keys = keys.filter(|(_, key)| picks(&self.wckeys, key));
                return keys
                    .map(|(name, key)| Row {
                        user: Some(name),
                        wckey: Some(key),
                        ..blank
                    })
                    .collect();
            }
            Entity::Cluster | Entity::Transaction => {
                return vec![Row {
                    account: Some(ROOT),
                    ..blank
                }];
            }
            Entity::Qos => {
                let named = account_tree.qos.iter().filter(|(name, _)| picks(&self.qos, name));
                return named
                    .map(|qos| Row {
                        qos: Some(qos),
                        ..blank
                    })
                    .collect();
            }
            Entity::Resource | Entity::Configuration => return Vec::new(),
            Entity::Association => return rows,
            Entity::Account if self.as_tree => {}
            Entity::Account => rows.sort_by_key(|row| row.account),
            Entity::User | Entity::Coordinator => {
                rows.retain(|row| {
                    row.user.is_some_and(|name| {
                        self.entity == Entity::User || !account_tree.users[name].coordinates.is_empty()
                    })
                });
                rows.sort_by_key(|row| row.user);
            }
        }
        if !self.with_associations {
            let alone = |row: &mut Row| {
                if self.entity == Entity::Account {
                    row.user = None
                } else {
                    row.account = None
                }
            };
            for row in rows.iter_mut() {
                alone(row);
                row.partition = "";
            }
            rows.dedup_by_key(|row| (row.user, row.account));
        }
        rows
    }
}

/// Each account, then its users, and then the accounts below it.
pub fn in_tree_order(account_tree: &AccountTree) -> Vec<(Option<&str>, &str)> {
    let mut all: Vec<_> = account_tree
        .associations()
        .map(|(user, account, _)| (user, account))
        .collect();
    all.sort_by_cached_key(|&(user, account)| {
        let mut path: Vec<_> = account_tree.ancestry(account).map(|(name, _)| name).collect();
        path.reverse();
        (path, user)
    });
    all
}
