//! The language of `sacctmgr`: changes to the directory of accounts, users and qualities of service, and lists of it.

use muster_model::*;

use crate::fields::accounts::Row;
use crate::update::keyword;
use crate::values::*;

pub const COMMANDS: &str = "
Commands:
  add account NAMES [Description=TEXT] [Organization=TEXT]
  add user NAMES Account=NAMES [DefaultAccount=NAME] [QOS=NAMES] [DefaultQOS=NAME]
  add qos NAMES [Priority=N] [MaxWall=TIME] [MaxSubmitJobsPerUser=N]
  modify account|user|qos NAMES [where Account=NAMES] set KEY=VALUE...
  delete account|user|qos NAMES [Account=NAMES]
  show account|user|association|qos|cluster [NAMES] [withassoc] [where KEY=NAMES...] [format=FIELDS]
";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Add,
    Modify,
    Delete,
    Show,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entity {
    Account,
    User,
    Association,
    Qos,
    Cluster,
}

pub struct Statement {
    pub verb: Verb,
    pub entity: Entity,
    pub with_associations: bool,
    pub format: Option<String>,
    pub clusters: Vec<String>,
    accounts: Vec<String>,
    users: Vec<String>,
    qos: Vec<String>,
    settings: Vec<(String, String)>,
}

impl Statement {
    pub fn parse(words: &[String]) -> Parsed<Self> {
        let [verb, entity, rest @ ..] = words else {
            return Err("name a command and what it is about; see sacctmgr --help".into());
        };
        let verb = keyword(
            verb,
            &[
                ("add create", Verb::Add),
                ("modify update", Verb::Modify),
                ("delete remove", Verb::Delete),
                ("show list", Verb::Show),
            ],
        )?;
        let entities = [
            ("accounts", Entity::Account),
            ("users", Entity::User),
            ("associations", Entity::Association),
            ("qos", Entity::Qos),
            ("clusters", Entity::Cluster),
        ];
        let entity = keyword(entity, &entities)?;
        let (clusters, accounts, users, qos, settings) = Default::default();
        let mut statement =
            Self { verb, entity, with_associations: false, format: None, clusters, accounts, users, qos, settings };
        let mut is_setting = false;
        for word in rest {
            let (key, value) = word
                .split_once('=')
                .map_or((word.to_lowercase(), None), |(key, value)| (key.to_lowercase(), Some(value)));
            match (key.trim_end_matches('s'), value) {
                (part @ ("where" | "set"), None) => is_setting = part == "set",
                ("withassoc", None) => statement.with_associations = true,
                (_, None) => statement.add_names(entity, word),
                ("format", Some(fields)) => statement.format = Some(fields.into()),
                ("name", Some(names)) if !is_setting => statement.add_names(entity, names),
                ("account", Some(names)) if !is_setting => statement.add_names(Entity::Account, names),
                ("user", Some(names)) if !is_setting => statement.add_names(Entity::User, names),
                ("cluster", Some(names)) => statement.add_names(Entity::Cluster, names),
                (_, Some(value)) if is_setting || verb == Verb::Add => statement.settings.push((key, value.into())),
                _ => return Err(format!("Unknown condition: {word}")),
            }
        }
        Ok(statement)
    }

    fn add_names(&mut self, of: Entity, names: &str) {
        match of {
            Entity::User => self.users.extend(list(names)),
            Entity::Account | Entity::Association => self.accounts.extend(list(&names.to_lowercase())),
            Entity::Qos => self.qos.extend(list(&names.to_lowercase())),
            Entity::Cluster => self.clusters.extend(list(names)),
        }
    }

    /// Settings that are kept and shown, but that the scheduler does not act on.
    pub fn idle_settings(&self) -> impl Iterator<Item = &'static str> {
        self.settings.iter().filter_map(|(key, _)| match key.as_str() {
            "fairshare" | "share" | "shares" => {
                Some("Fairshare is recorded, but Muster has no fair share, so it changes no job's place")
            }
            "preempt" => Some("Preempt is recorded, but Muster never preempts a job"),
            _ => None,
        })
    }

    pub fn apply(&self, directory: &mut Directory) -> Parsed<()> {
        match self.entity {
            Entity::Account => self.edit(&mut directory.accounts, &self.accounts, set_account)?,
            Entity::Qos => self.edit(&mut directory.qos, &self.qos, set_qos)?,
            Entity::User => self.edit_users(directory)?,
            Entity::Association | Entity::Cluster => return Err("only accounts, users and qos can be changed".into()),
        }
        tidy(directory, self.verb)
    }

    fn edit<T: Default>(
        &self,
        all: &mut std::collections::BTreeMap<String, T>,
        names: &[String],
        set: fn(&mut T, &str, &str) -> Parsed<()>,
    ) -> Parsed<()> {
        for name in names {
            let entry = match self.verb {
                Verb::Add if !all.contains_key(name) => Some(all.entry(name.clone()).or_default()),
                Verb::Modify => all.get_mut(name),
                Verb::Delete => all.remove(name).and(None),
                Verb::Add | Verb::Show => None,
            };
            entry.map_or(Ok(()), |entry| self.settings.iter().try_for_each(|(key, value)| set(entry, key, value)))?;
        }
        Ok(())
    }

    fn edit_users(&self, directory: &mut Directory) -> Parsed<()> {
        let (default, settings): (Vec<_>, Vec<_>) = self.settings.iter().partition(|(key, _)| key == "defaultaccount");
        let default = default.last().map(|(_, account)| account.to_lowercase());
        let named: Vec<_> =
            self.accounts.iter().cloned().chain(default.clone().filter(|_| self.verb == Verb::Add)).collect();
        for name in &self.users {
            if self.verb == Verb::Add {
                let first = named.first().ok_or("a user needs an account; add Account=NAME")?;
                let user = directory
                    .users
                    .entry(name.clone())
                    .or_insert_with(|| User { default_account: first.clone(), ..User::default() });
                named.iter().for_each(|account| {
                    user.accounts.extend(
                        (!user.accounts.contains_key(account)).then(|| (account.clone(), Membership::default())),
                    )
                });
            }
            let Some(user) = directory.users.get_mut(name) else { continue };
            let is_meant = |account: &String| named.is_empty() || named.contains(account);
            user.accounts.retain(|account, _| self.verb != Verb::Delete || !is_meant(account));
            user.default_account = default.clone().unwrap_or(user.default_account.clone());
            for (_, membership) in user.accounts.iter_mut().filter(|(account, _)| is_meant(account)) {
                settings.iter().try_for_each(|(key, value)| set_membership(membership, key, value))?;
            }
        }
        Ok(())
    }

    pub fn rows<'a>(&self, directory: &'a Directory, cluster: &'a str) -> Vec<Row<'a>> {
        let blank = Row { cluster, account: None, user: None, membership: None, qos: None };
        let picks = |names: &[String], name: &String| names.is_empty() || names.contains(name);
        let accounts = directory
            .accounts
            .iter()
            .filter(|(name, _)| picks(&self.accounts, name))
            .map(|account| Row { account: Some(account), ..blank });
        let users = directory.users.iter().filter(|(name, _)| picks(&self.users, name));
        let members = |row: Row<'a>| {
            users.clone().filter_map(move |user| {
                Some(Row { user: Some(user), membership: Some(user.1.accounts.get(row.account?.0)?), ..row })
            })
        };
        match (self.entity, self.with_associations) {
            (Entity::Cluster, _) => vec![blank],
            (Entity::Qos, _) => directory
                .qos
                .iter()
                .filter(|(name, _)| picks(&self.qos, name))
                .map(|qos| Row { qos: Some(qos), ..blank })
                .collect(),
            (Entity::Account, false) => accounts.collect(),
            (Entity::User, false) => users.clone().map(|user| Row { user: Some(user), ..blank }).collect(),
            (Entity::User, true) => {
                let mut rows: Vec<_> = accounts.flat_map(members).collect();
                rows.sort_by_key(|row| row.user.map(|(name, _)| name));
                rows
            }
            (Entity::Account | Entity::Association, _) => {
                accounts.flat_map(|row| self.users.is_empty().then_some(row).into_iter().chain(members(row))).collect()
            }
        }
    }
}

/// -1 takes a limit away.
fn limit<T>(text: &str, parse: fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    (text != "-1").then(|| parse(text)).transpose()
}

fn unknown(key: &str, known: &str) -> String {
    format!("Unknown option: {key}\nMuster has {known}.")
}

fn set_account(account: &mut Account, key: &str, value: &str) -> Parsed<()> {
    match key {
        "description" => account.description = optional(value),
        "organization" => account.organization = optional(value),
        "fairshare" | "share" | "shares" => account.shares = limit(value, number)?,
        _ => return Err(unknown(key, "Description, Organization and Fairshare for an account")),
    }
    Ok(())
}

fn set_qos(qos: &mut Qos, key: &str, value: &str) -> Parsed<()> {
    match key {
        "priority" => qos.priority = limit(value, number)?.unwrap_or(0),
        "preempt" => qos.preempts = list(&value.to_lowercase()),
        "maxwall" | "maxwalldurationperjob" => qos.max_time = limit(value, time_limit)?,
        "maxsubmitjobsperuser" | "maxsubmitjobspu" | "maxsubmitpu" => {
            qos.max_jobs_queued_per_user = limit(value, number)?
        }
        _ => return Err(unknown(key, "Priority, MaxWall, MaxSubmitJobsPerUser and Preempt for a qos")),
    }
    Ok(())
}

fn set_membership(membership: &mut Membership, key: &str, value: &str) -> Parsed<()> {
    let names = list(&value.to_lowercase());
    match key {
        "qos" | "qoslevel" => membership.qos = names,
        "qos+" | "qoslevel+" => membership.qos.extend(names),
        "qos-" | "qoslevel-" => membership.qos.retain(|name| !names.contains(name)),
        "defaultqos" => membership.default_qos = names.into_iter().next().filter(|name| name != "-1"),
        _ => return Err(unknown(key, "Account, DefaultAccount, QOS and DefaultQOS for a user")),
    }
    membership.qos.sort();
    membership.qos.dedup();
    Ok(())
}

/// What is deleted is taken from its users too. Anything else that names what does not exist is a mistake.
fn tidy(Directory { accounts, users, qos, .. }: &mut Directory, verb: Verb) -> Parsed<()> {
    if verb == Verb::Delete {
        for user in users.values_mut() {
            user.accounts.retain(|account, _| accounts.contains_key(account));
            user.accounts.values_mut().for_each(|membership| membership.qos.retain(|name| qos.contains_key(name)));
        }
        users.retain(|_, user| !user.accounts.is_empty());
    }
    for (name, user) in users {
        if let Some(account) = user.accounts.keys().find(|&account| !accounts.contains_key(account)) {
            return Err(format!("there is no account {account}; add it first"));
        }
        if !user.accounts.contains_key(&user.default_account) {
            return Err(format!(
                "{name} would not be in their default account, {}; change that first",
                user.default_account
            ));
        }
        for membership in user.accounts.values() {
            if let Some(missing) = membership.qos.iter().find(|&own| !qos.contains_key(own)) {
                return Err(format!("there is no qos {missing}; add it first"));
            }
            if let Some(default) = membership.default_qos.as_ref().filter(|&default| !membership.qos.contains(default))
            {
                return Err(format!("{name} would not have their default qos, {default}; change that first"));
            }
        }
    }
    if qos.contains_key(DEFAULT_QOS) { Ok(()) } else { Err(format!("the qos {DEFAULT_QOS} cannot be deleted")) }
}
