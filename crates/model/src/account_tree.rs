//! Who may run jobs, under which accounts and qualities of service, and within which limits.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::limits::is_in_first_release;
use crate::{DEFAULT_QOS, Decimal, Limits, Role};

/// The account at the top of the tree, and the user who is always in it.
pub const ROOT: &str = "root";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AccountTree {
    /// Grows with each change, so that two administrators cannot undo each other's.
    pub revision: u64,
    pub accounts: BTreeMap<String, Account>,
    pub users: BTreeMap<String, User>,
    pub qos: BTreeMap<String, Qos>,
}

impl Default for AccountTree {
    fn default() -> Self {
        let qos = QosChoice {
            all: Some([DEFAULT_QOS.into()].into()),
            ..QosChoice::default()
        };
        let account = Account {
            association: Association {
                qos,
                ..Association::default()
            },
            ..Account::default()
        };
        let user = User {
            role: Role::Administrator,
            ..User::in_account(ROOT)
        };
        Self {
            revision: 0,
            accounts: [(ROOT.into(), account)].into(),
            users: [(ROOT.into(), user)].into(),
            qos: [(DEFAULT_QOS.into(), Qos::default())].into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// None only for the root.
    pub parent: Option<String>,
    pub description: Option<String>,
    pub organization: Option<String>,
    pub association: Association,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub default_account: String,
    pub role: Role,
    /// Accounts whose jobs, members and sub-accounts they manage.
    pub coordinates: BTreeSet<String>,
    pub accounts: BTreeMap<String, Association>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub wckeys: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_wckey: Option<String>,
}

impl User {
    pub fn in_account(account: &str) -> Self {
        let accounts = [(account.into(), Association::default())].into();
        Self {
            default_account: account.into(),
            accounts,
            ..Self::default()
        }
    }
}

/// The terms of an account, or of one user in it. What it leaves unsaid is as it is for the account above.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Association {
    pub shares: Shares,
    pub priority: Option<u32>,
    pub qos: QosChoice,
    pub default_qos: Option<String>,
    pub limits: Limits,
    /// A user's associations for single partitions.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub partitions: BTreeMap<String, Association>,
    /// The user may use the account only in those partitions.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_only_for_partitions: bool,
}

impl Association {
    /// This one, and those for single partitions.
    pub fn with_partitions(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.partitions.values())
    }

    pub fn admits_to(&self, partition: &str) -> bool {
        !self.is_only_for_partitions || self.partitions.contains_key(partition)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shares {
    Own(u32),
    /// The association shares the rank of the account above.
    Parent,
}

impl Default for Shares {
    fn default() -> Self {
        Self::Own(1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QosChoice {
    /// A list that takes the place of those of the account above.
    pub all: Option<BTreeSet<String>>,
    /// The QOSes that are added to that list, or taken from it.
    pub exceptions: BTreeMap<String, bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Qos {
    pub description: Option<String>,
    pub priority: u32,
    pub preempts: BTreeSet<String>,
    /// What becomes of its own jobs, if not what the configuration says.
    pub preemption: Option<Preemption>,
    /// A job that could never start within the limits is refused, and does not wait for them to change.
    pub refuses_over_limit: bool,
    pub limits: Limits,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub flags: BTreeSet<QosFlag>,
    /// What its jobs use counts so many times over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage_factor: Option<Decimal>,
    /// How long its jobs may go on once they have been told of their preemption.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u32>,
    /// How long its jobs run before they can be preempted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exempt_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QosFlag {
    /// Its limits go before those of a partition's own QOS.
    OverPartition,
    AnyMaxNodes,
    AnyMinNodes,
    AnyTime,
    NeedsReservation,
    /// What counts against its budgets never fades.
    NoFading,
    /// A job starts only if the budgets cover it with a usage factor that is above 1.
    SafeFactor,
}

impl AccountTree {
    /// The tree without what the commands of the first release cannot read, or would lose in changing it.
    pub fn for_first_release(&self) -> Self {
        let mut tree = self.clone();
        for user in tree.users.values_mut() {
            (user.wckeys, user.default_wckey) = Default::default();
        }
        for qos in tree.qos.values_mut() {
            (qos.flags, qos.usage_factor, qos.grace_seconds, qos.exempt_seconds) = Default::default();
            qos.preemption = qos.preemption.map(Preemption::for_first_release);
            qos.limits.retain(|key, _| is_in_first_release(key));
        }
        for association in tree.associations_mut() {
            (association.partitions, association.is_only_for_partitions) = Default::default();
            association.limits.retain(|key, _| is_in_first_release(key));
        }
        tree
    }

    /// Not those for single partitions.
    pub fn associations_mut(&mut self) -> impl Iterator<Item = &mut Association> {
        let of_users = self.users.values_mut().flat_map(|user| user.accounts.values_mut());
        self.accounts
            .values_mut()
            .map(|account| &mut account.association)
            .chain(of_users)
    }
    /// Every QOS that an association names, whether or not it exists.
    pub fn qos_in_use(&self) -> impl Iterator<Item = &String> {
        let all = self
            .associations()
            .flat_map(|(.., association)| association.with_partitions());
        let choices = all.map(|association| &association.qos);
        choices.flat_map(|choice| choice.all.iter().flatten().chain(choice.exceptions.keys()))
    }

    /// Whether any user has been added. Until then anyone may run, and an account is only a label.
    pub fn lists_users(&self) -> bool {
        self.users
            .iter()
            .any(|(name, user)| name != ROOT || user.accounts.len() > 1)
    }

    /// An account and those above it. It ends even if they make a circle.
    pub fn ancestry(&self, account: &str) -> impl Iterator<Item = (&String, &Account)> + use<'_> {
        let above = |(_, account): &(_, &Account)| self.accounts.get_key_value(account.parent.as_ref()?);
        std::iter::successors(self.accounts.get_key_value(account), above).take(self.accounts.len())
    }

    pub fn is_within(&self, account: &str, top: &str) -> bool {
        self.ancestry(account).any(|(name, _)| name == top)
    }

    pub fn membership(&self, user: &str, account: &str) -> Option<&Association> {
        self.users.get(user)?.accounts.get(account)
    }

    /// Every association, with its user, if it is not an account's own, and its account.
    pub fn associations(&self) -> impl Iterator<Item = (Option<&str>, &str, &Association)> {
        let of_users = self.users.iter().flat_map(|(name, user)| {
            user.accounts
                .iter()
                .map(move |(account, association)| (Some(name.as_str()), account.as_str(), association))
        });
        self.accounts
            .iter()
            .map(|(name, account)| (None, name.as_str(), &account.association))
            .chain(of_users)
    }

    /// Says what names something that is not there, if anything does.
    pub fn check(&self) -> Result<(), String> {
        if self.membership(ROOT, ROOT).is_none() || !self.qos.contains_key(DEFAULT_QOS) {
            return Err(format!(
                "the account and user {ROOT}, and the qos {DEFAULT_QOS}, cannot be deleted"
            ));
        }
        self.check_texts()?;
        self.check_defaults()?;
        let parents = self.accounts.values().flat_map(|account| &account.parent);
        let of_users = self
            .users
            .values()
            .flat_map(|user| user.accounts.keys().chain(&user.coordinates));
        if let Some(name) = parents.chain(of_users).find(|&name| !self.accounts.contains_key(name)) {
            return Err(format!("there is no account {name}; add it first"));
        }
        let is_rooted = |name: &&String| {
            self.ancestry(name)
                .last()
                .is_some_and(|(top, account)| top == ROOT && account.parent.is_none())
        };
        if let Some(name) = self.accounts.keys().find(|name| !is_rooted(name)) {
            return Err(format!(
                "the account {name} would be below itself; choose another parent"
            ));
        }
        if let Some((name, user)) = self
            .users
            .iter()
            .find(|(_, user)| !user.accounts.contains_key(&user.default_account))
        {
            return Err(format!(
                "{name} would not be in their default account, {}; change that first",
                user.default_account
            ));
        }
        let chosen = self.qos_in_use();
        if let Some(name) = chosen
            .chain(self.qos.values().flat_map(|qos| &qos.preempts))
            .find(|&name| !self.qos.contains_key(name))
        {
            return Err(format!("there is no qos {name}; add it first"));
        }
        self.check_preemption()
    }

    /// Checks names and descriptions, which must be told apart from what is around it in a list, and in a dump.
    fn check_texts(&self) -> Result<(), String> {
        let is_odd = |c: char| c.is_control() || c.is_whitespace() || ",:='\"|".contains(c);
        let wckeys = self
            .users
            .values()
            .flat_map(|user| user.wckeys.iter().chain(&user.default_wckey));
        let partitions = self
            .associations()
            .flat_map(|(.., association)| association.partitions.keys());
        let names = self.accounts.keys().chain(self.users.keys()).chain(self.qos.keys());
        let mut names = names.chain(wckeys).chain(partitions);
        if let Some(name) = names.find(|name| name.is_empty() || name.contains(is_odd) || name.starts_with(['+', '-']))
        {
            return Err(format!(
                "{name:?} cannot be a name; leave out spaces, quotes, commas and colons"
            ));
        }
        let of_accounts = self
            .accounts
            .values()
            .flat_map(|account| account.description.iter().chain(&account.organization));
        let mut texts = of_accounts.chain(self.qos.values().flat_map(|qos| &qos.description));
        match texts.find(|text| text.contains(char::is_control) || text.contains("':")) {
            Some(text) => Err(format!("{text:?} must be one line, with no colon after a quote")),
            None => Ok(()),
        }
    }

    /// Jobs that preempted each other in a circle would never end.
    fn check_preemption(&self) -> Result<(), String> {
        let mut open: BTreeSet<_> = self.qos.keys().collect();
        while let Some(&name) = open
            .iter()
            .find(|&&name| self.qos[name].preempts.iter().all(|lower| !open.contains(lower)))
        {
            open.remove(name);
        }
        open.first().map_or(Ok(()), |name| {
            Err(format!("the qos {name} would preempt in a circle; break it"))
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preemption {
    /// A job that cannot be requeued is cancelled.
    #[default]
    Requeue,
    Cancel,
    /// The job lends its CPUs, and goes on when they are free again.
    Suspend,
}

impl Preemption {
    pub fn for_first_release(self) -> Self {
        if self == Self::Suspend { Self::Requeue } else { self }
    }
}
