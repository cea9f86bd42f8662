//! Carries out `add`, `modify` and `delete` on a copy of the account tree.

use muster_model::{Account, AccountTree, Association, ROOT, User};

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
        for (name, account) in self
            .users
            .iter()
            .flat_map(|name| accounts.iter().map(move |account| (name, account)))
        {
            if account_tree.membership(name, account).is_none() {
                self.settings
                    .iter()
                    .try_for_each(|setting| set_for_member(account_tree, name, account, setting))?;
                member_entry(account_tree, name, account);
            }
        }
        Ok(true)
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
        let memberships = self.memberships(account_tree);
        for (name, account) in &memberships {
            self.settings
                .iter()
                .try_for_each(|setting| set_for_member(account_tree, name, account, setting))?;
        }
        Ok(!memberships.is_empty())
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
        if self.settings.iter().any(|setting| setting.key == Key::RawUsage) {
            within.memberships(account_tree)
        } else {
            Vec::new()
        }
    }

    fn delete_memberships(&self, account_tree: &mut AccountTree) -> bool {
        for (name, account) in self.memberships(account_tree) {
            account_tree.users.entry(name).or_default().accounts.remove(&account);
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
        let of_users = account_tree
            .users
            .values_mut()
            .flat_map(|user| user.accounts.values_mut());
        for Association { qos, .. } in account_tree
            .accounts
            .values_mut()
            .map(|account| &mut account.association)
            .chain(of_users)
        {
            for all in qos.all.iter_mut() {
                all.retain(stays);
            }
            qos.all.take_if(|all| all.is_empty());
            qos.exceptions.retain(|name, _| stays(name));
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

pub(super) fn member_entry<'a>(account_tree: &'a mut AccountTree, name: &str, account: &str) -> &'a mut User {
    let user = account_tree
        .users
        .entry(name.into())
        .or_insert_with(|| User::in_account(account));
    user.accounts.entry(account.into()).or_default();
    user
}

pub(super) fn set_for_member(
    account_tree: &mut AccountTree,
    name: &str,
    account: &str,
    setting: &Setting,
) -> Parsed<()> {
    let user = member_entry(account_tree, name, account);
    if setting.is_about_user() {
        setting.apply_to_user(user)
    } else {
        setting.apply_to_association(user.accounts.entry(account.into()).or_default())
    }
}
