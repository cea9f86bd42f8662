//! Carries out `add`, `modify` and `delete` on a copy of the account tree.

use muster_model::{Account, AccountTree, Association, QosChoice, ROOT, User};

use super::manager::by_partition;
use super::settings::{Key, Setting};
use super::{Entity, Statement, Verb};
use crate::values::Parsed;

impl Statement {
    /// Returns whether it named anything that it could act on.
    pub fn apply(&self, account_tree: &mut AccountTree) -> Parsed<bool> {
        if self.verb == Verb::Modify && self.settings.is_empty() {
            return Err("say what is to change, after the word set".into());
        }
        let before = account_tree.clone();
        let has_found = match (self.verb, self.entity) {
            (Verb::Delete, Entity::Account) if self.users.is_empty() => self.delete_accounts(account_tree),
            (Verb::Delete, Entity::Qos) => self.delete_qos(account_tree),
            (Verb::Add | Verb::Delete, Entity::User) if self.is_only_about_wckeys() => {
                self.change_wckeys(account_tree)?
            }
            (Verb::Delete, Entity::User) => self.delete_memberships(account_tree),
            (Verb::Add | Verb::Delete, Entity::Coordinator) => self.change_coordinators(account_tree)?,
            (Verb::Add | Verb::Modify, Entity::Account) if self.users.is_empty() => {
                self.change_accounts(account_tree, &self.accounts)?
            }
            (Verb::Add | Verb::Modify, Entity::Cluster) => Self {
                verb: Verb::Modify,
                settings: self.settings.clone(),
                ..Self::default()
            }
            .change_accounts(account_tree, &[ROOT.into()])?,
            (Verb::Add | Verb::Modify, Entity::Qos) => self.change_qos(account_tree)?,
            (Verb::Add, Entity::User) => self.add_users(account_tree)?,
            (Verb::Modify, Entity::User) => self.modify_users(account_tree)?,
            _ => return Err("that cannot be changed in this way; see sacctmgr --help".into()),
        };
        settle_shares(account_tree);
        account_tree.check()?;
        Ok(has_found && (*account_tree != before || self.verb == Verb::Modify || self.entity == Entity::Cluster))
    }

    fn change_accounts(&self, account_tree: &mut AccountTree, names: &[String]) -> Parsed<bool> {
        let mut has_found = false;
        for name in names {
            let account = match (self.verb, account_tree.accounts.contains_key(name)) {
                (Verb::Add, false) | (Verb::Modify, true) => account_entry(account_tree, name),
                _ => continue,
            };
            self.settings
                .iter()
                .try_for_each(|setting| setting.apply_to_account(account))?;
            has_found = true;
        }
        Ok(has_found)
    }

    fn change_qos(&self, account_tree: &mut AccountTree) -> Parsed<bool> {
        let is_meant = |name: &&String| account_tree.qos.contains_key(*name) == (self.verb == Verb::Modify);
        let names: Vec<_> = self.qos.iter().filter(is_meant).collect();
        for &name in &names {
            let qos = account_tree.qos.entry(name.clone()).or_default();
            self.settings.iter().try_for_each(|setting| setting.apply_to_qos(qos))?;
        }
        Ok(!names.is_empty())
    }

    fn add_users(&self, account_tree: &mut AccountTree) -> Parsed<bool> {
        let default = self
            .settings
            .iter()
            .filter(|setting| setting.key == Key::DefaultAccount);
        let accounts: Vec<_> = self
            .accounts
            .iter()
            .cloned()
            .chain(default.map(|setting| setting.value.to_lowercase()))
            .collect();
        if accounts.is_empty() {
            return Err("a user needs an account; add Account=NAME".into());
        }
        let usual = [String::new()];
        let partitions = if self.partitions.is_empty() {
            &usual[..]
        } else {
            &self.partitions
        };
        for (name, account) in self
            .users
            .iter()
            .flat_map(|name| accounts.iter().map(move |account| (name, account)))
        {
            for partition in partitions {
                let known = account_tree
                    .membership(name, account)
                    .into_iter()
                    .flat_map(by_partition);
                if known.into_iter().any(|(own, _)| own == partition) {
                    continue;
                }
                let place = Membership {
                    user: name,
                    account,
                    partition,
                };
                place.entry(account_tree);
                self.settings
                    .iter()
                    .try_for_each(|setting| place.set(account_tree, setting))?;
            }
            account_tree
                .users
                .entry(name.clone())
                .or_default()
                .wckeys
                .extend(self.wckeys.clone());
        }
        Ok(true)
    }

    fn is_only_about_wckeys(&self) -> bool {
        let has_default = self.settings.iter().any(|setting| setting.key == Key::DefaultWckey);
        (has_default || !self.wckeys.is_empty())
            && (self.verb == Verb::Delete
                || (self.accounts.is_empty() && self.settings.iter().all(|setting| setting.key == Key::DefaultWckey)))
    }

    fn change_wckeys(&self, account_tree: &mut AccountTree) -> Parsed<bool> {
        for name in &self.users {
            let user = account_tree
                .users
                .get_mut(name)
                .ok_or_else(|| format!("there is no user {name}; add them to an account first"))?;
            if self.verb == Verb::Add {
                user.wckeys.extend(self.wckeys.clone());
                self.settings
                    .iter()
                    .try_for_each(|setting| setting.apply_to_user(user))?;
            } else {
                user.wckeys.retain(|key| !self.wckeys.contains(key));
                user.default_wckey.take_if(|key| self.wckeys.contains(key));
            }
        }
        Ok(true)
    }

    /// Those of a user's partitions in an account that the statement is about. No name stands for their usual association.
    fn partitions_of(&self, account_tree: &AccountTree, user: &str, account: &str) -> Vec<String> {
        let all = account_tree
            .membership(user, account)
            .into_iter()
            .flat_map(by_partition)
            .map(|(name, _)| name.to_owned());
        all.filter(|name| self.partitions.is_empty() || self.partitions.contains(name))
            .collect()
    }

    /// Each user and account that the statement is about.
    fn memberships(&self, account_tree: &AccountTree) -> Vec<(String, String)> {
        let is_meant = |&(user, account): &(&str, &str)| {
            (self.users.is_empty() || self.users.iter().any(|name| name == user))
                && self.names_account(account_tree, account)
        };
        let all = account_tree
            .associations()
            .filter_map(|(user, account, _)| Some((user?, account)));
        let all = all.filter(|_| !self.users.is_empty() || !self.accounts.is_empty());
        all.filter(is_meant)
            .map(|(user, account)| (user.into(), account.into()))
            .collect()
    }

    fn modify_users(&self, account_tree: &mut AccountTree) -> Parsed<bool> {
        if !self.wckeys.is_empty() {
            return Err("users cannot be picked by wckey; to give them some, put WCKeys after set".into());
        }
        let mut has_found = false;
        for (user, account) in &self.memberships(account_tree) {
            for partition in &self.partitions_of(account_tree, user, account) {
                let place = Membership {
                    user,
                    account,
                    partition,
                };
                self.settings
                    .iter()
                    .try_for_each(|setting| place.set(account_tree, setting))?;
                has_found = true;
            }
        }
        Ok(has_found)
    }

    /// The users and accounts whose use is to be forgotten.
    pub fn usage_to_reset(&self, account_tree: &AccountTree) -> Vec<(String, String)> {
        let users = self.users.clone();
        let accounts = if self.entity == Entity::Cluster {
            vec![ROOT.into()]
        } else {
            self.accounts.clone()
        };
        let within = Self {
            users,
            accounts,
            with_subaccounts: self.entity != Entity::User,
            ..Self::default()
        };
        if !self.resets_usage() || self.entity == Entity::Qos {
            return Vec::new();
        }
        // An account's usage has that of users who have left it, too.
        let whole = account_tree
            .accounts
            .keys()
            .filter(|name| self.entity != Entity::User && within.names_account(account_tree, name));
        whole
            .map(|name| (String::new(), name.clone()))
            .chain(within.memberships(account_tree))
            .collect()
    }

    fn resets_usage(&self) -> bool {
        self.settings.iter().any(|setting| setting.key == Key::RawUsage)
    }

    pub fn qos_usage_to_reset(&self) -> &[String] {
        if self.resets_usage() && self.entity == Entity::Qos {
            &self.qos
        } else {
            &[]
        }
    }

    fn delete_memberships(&self, account_tree: &mut AccountTree) -> bool {
        for (name, account) in self.memberships(account_tree) {
            let doomed = self.partitions_of(account_tree, &name, &account);
            let accounts = &mut account_tree.users.entry(name).or_default().accounts;
            let own = accounts.entry(account.clone()).or_default();
            own.partitions.retain(|partition, _| !doomed.contains(partition));
            if doomed.contains(&String::new()) {
                *own = Association {
                    partitions: std::mem::take(&mut own.partitions),
                    is_only_for_partitions: true,
                    ..Association::default()
                };
            }
            if by_partition(own).next().is_none() {
                accounts.remove(&account);
            }
        }
        account_tree.users.retain(|_, user| !user.accounts.is_empty());
        true
    }

    /// The accounts below them go too, and so do users who are left in none.
    fn delete_accounts(&self, account_tree: &mut AccountTree) -> bool {
        let is_doomed = |name: &&String| self.accounts.iter().any(|top| account_tree.is_within(name, top));
        let doomed: Vec<_> = account_tree.accounts.keys().filter(is_doomed).cloned().collect();
        account_tree.accounts.retain(|name, _| !doomed.contains(name));
        account_tree.users.retain(|_, user| {
            user.coordinates.retain(|name| !doomed.contains(name));
            user.accounts.retain(|name, _| !doomed.contains(name));
            !user.accounts.is_empty()
        });
        true
    }

    fn delete_qos(&self, account_tree: &mut AccountTree) -> bool {
        let stays = |name: &String| !self.qos.contains(name);
        account_tree.qos.retain(|name, _| stays(name));
        for qos in account_tree.qos.values_mut() {
            qos.preempts.retain(stays);
        }
        let forget = |qos: &mut QosChoice| {
            for all in qos.all.iter_mut() {
                all.retain(stays);
            }
            qos.all.take_if(|all| all.is_empty());
            qos.exceptions.retain(|name, _| stays(name));
        };
        for association in account_tree.associations_mut() {
            forget(&mut association.qos);
            association.partitions.values_mut().for_each(|own| forget(&mut own.qos));
        }
        true
    }

    fn change_coordinators(&self, account_tree: &mut AccountTree) -> Parsed<bool> {
        if !self.settings.is_empty() {
            return Err("a coordinator takes only Account=NAMES and Names=USERS".into());
        }
        for name in &self.users {
            let user = account_tree
                .users
                .get_mut(name)
                .ok_or_else(|| format!("there is no user {name}; add them first"))?;
            match self.verb {
                Verb::Add => user.coordinates.extend(self.accounts.clone()),
                _ => user
                    .coordinates
                    .retain(|account| !self.accounts.is_empty() && !self.accounts.contains(account)),
            }
        }
        Ok(true)
    }
}

/// Makes it, under the root, if it is not there.
pub(super) fn account_entry<'a>(account_tree: &'a mut AccountTree, name: &str) -> &'a mut Account {
    account_tree.accounts.entry(name.into()).or_insert(Account {
        parent: Some(ROOT.into()),
        ..Account::default()
    })
}

/// Fair share and priority are by user and account. One who has only associations for partitions gets those of the first.
pub(super) fn settle_shares(account_tree: &mut AccountTree) {
    for usual in account_tree
        .associations_mut()
        .filter(|usual| usual.is_only_for_partitions)
    {
        if let Some(first) = usual.partitions.values().next() {
            (usual.shares, usual.priority) = (first.shares, first.priority);
        }
    }
}

/// Names one of a user's associations.
#[derive(Clone, Copy)]
pub(super) struct Membership<'a> {
    pub user: &'a str,
    pub account: &'a str,
    /// Empty for their usual one.
    pub partition: &'a str,
}

impl Membership<'_> {
    fn user_entry(self, account_tree: &mut AccountTree) -> &mut User {
        let new = || User {
            default_account: self.account.into(),
            ..User::default()
        };
        account_tree.users.entry(self.user.into()).or_insert_with(new)
    }

    /// Makes it, and its user, if they are not there.
    pub(super) fn entry(self, account_tree: &mut AccountTree) -> &mut Association {
        let only_for_partitions = Association {
            is_only_for_partitions: true,
            ..Association::default()
        };
        let usual = self
            .user_entry(account_tree)
            .accounts
            .entry(self.account.into())
            .or_insert(only_for_partitions);
        if self.partition.is_empty() {
            usual.is_only_for_partitions = false;
            return usual;
        }
        usual.partitions.entry(self.partition.into()).or_default()
    }

    pub(super) fn set(self, account_tree: &mut AccountTree, setting: &Setting) -> Parsed<()> {
        if setting.is_about_user() {
            setting.apply_to_user(self.user_entry(account_tree))
        } else {
            setting.apply_to_association(self.entry(account_tree))
        }
    }
}
