//! Carries out `add`, `modify` and `delete` on a copy of the directory.

use muster_model::*;

use super::settings::{Key, Setting};
use super::{Entity, Statement, Verb};
use crate::values::Parsed;

impl Statement {
    /// Returns whether it named anything that it could act on.
    pub fn apply(&self, directory: &mut AccountTree) -> Parsed<bool> {
        if self.verb == Verb::Modify && self.settings.is_empty() {
            return Err("say what is to change, after the word set".into());
        }
        let before = directory.clone();
        let has_found = match (self.verb, self.entity) {
            (Verb::Delete, Entity::Account) if self.users.is_empty() => self.delete_accounts(directory),
            (Verb::Delete, Entity::Qos) => self.delete_qos(directory),
            (Verb::Delete, Entity::User) => self.delete_memberships(directory),
            (Verb::Add | Verb::Delete, Entity::Coordinator) => self.change_coordinators(directory)?,
            (Verb::Add | Verb::Modify, Entity::Account) if self.users.is_empty() => {
                self.change_accounts(directory, &self.accounts)?
            }
            (Verb::Add | Verb::Modify, Entity::Cluster) => {
                Self { verb: Verb::Modify, settings: self.settings.clone(), ..Self::default() }
                    .change_accounts(directory, &[ROOT.into()])?
            }
            (Verb::Add | Verb::Modify, Entity::Qos) => self.change_qos(directory)?,
            (Verb::Add, Entity::User) => self.add_users(directory)?,
            (Verb::Modify, Entity::User) => self.modify_users(directory)?,
            _ => return Err("that cannot be changed in this way; see sacctmgr --help".into()),
        };
        directory.check()?;
        Ok(has_found && (*directory != before || self.verb == Verb::Modify || self.entity == Entity::Cluster))
    }

    fn change_accounts(&self, directory: &mut AccountTree, names: &[String]) -> Parsed<bool> {
        let mut has_found = false;
        for name in names {
            let account = match (self.verb, directory.accounts.contains_key(name)) {
                (Verb::Add, false) | (Verb::Modify, true) => account_entry(directory, name),
                _ => continue,
            };
            self.settings.iter().try_for_each(|setting| setting.apply_to_account(account))?;
            has_found = true;
        }
        Ok(has_found)
    }

    fn change_qos(&self, directory: &mut AccountTree) -> Parsed<bool> {
        let is_meant = |name: &&String| directory.qos.contains_key(*name) == (self.verb == Verb::Modify);
        let names: Vec<_> = self.qos.iter().filter(is_meant).collect();
        for &name in &names {
            let qos = directory.qos.entry(name.clone()).or_default();
            self.settings.iter().try_for_each(|setting| setting.apply_to_qos(qos))?;
        }
        Ok(!names.is_empty())
    }

    fn add_users(&self, directory: &mut AccountTree) -> Parsed<bool> {
        let default = self.settings.iter().filter(|setting| setting.key == Key::DefaultAccount);
        let accounts: Vec<_> =
            self.accounts.iter().cloned().chain(default.map(|setting| setting.value.to_lowercase())).collect();
        if accounts.is_empty() {
            return Err("a user needs an account; add Account=NAME".into());
        }
        for (name, account) in self.users.iter().flat_map(|name| accounts.iter().map(move |account| (name, account))) {
            if directory.membership(name, account).is_none() {
                self.settings.iter().try_for_each(|setting| set_for_member(directory, name, account, setting))?;
                member_entry(directory, name, account);
            }
        }
        Ok(true)
    }

    /// Each user and account that the statement is about.
    fn memberships(&self, directory: &AccountTree) -> Vec<(String, String)> {
        let is_meant = |&(user, account): &(&str, &str)| {
            (self.users.is_empty() || self.users.iter().any(|name| name == user))
                && self.names_account(directory, account)
        };
        let all = directory.associations().filter_map(|(user, account, _)| Some((user?, account)));
        let all = all.filter(|_| !self.users.is_empty() || !self.accounts.is_empty());
        all.filter(is_meant).map(|(user, account)| (user.into(), account.into())).collect()
    }

    fn modify_users(&self, directory: &mut AccountTree) -> Parsed<bool> {
        let memberships = self.memberships(directory);
        for (name, account) in &memberships {
            self.settings.iter().try_for_each(|setting| set_for_member(directory, name, account, setting))?;
        }
        Ok(!memberships.is_empty())
    }

    /// The users and accounts whose use is to be forgotten.
    pub fn usage_to_reset(&self, directory: &AccountTree) -> Vec<(String, String)> {
        let (users, accounts) = (
            self.users.clone(),
            if self.entity == Entity::Cluster { vec![ROOT.into()] } else { self.accounts.clone() },
        );
        let within = Self { users, accounts, with_subaccounts: self.entity != Entity::User, ..Self::default() };
        if self.settings.iter().any(|setting| setting.key == Key::RawUsage) {
            within.memberships(directory)
        } else {
            Vec::new()
        }
    }

    fn delete_memberships(&self, directory: &mut AccountTree) -> bool {
        for (name, account) in self.memberships(directory) {
            directory.users.entry(name).or_default().accounts.remove(&account);
        }
        directory.users.retain(|_, user| !user.accounts.is_empty());
        true
    }

    /// The accounts below them go too, and so do users who are left in none.
    fn delete_accounts(&self, directory: &mut AccountTree) -> bool {
        let is_doomed = |name: &&String| self.accounts.iter().any(|top| directory.is_within(name, top));
        let doomed: Vec<_> = directory.accounts.keys().filter(is_doomed).cloned().collect();
        directory.accounts.retain(|name, _| !doomed.contains(name));
        directory.users.retain(|_, user| {
            user.coordinates.retain(|name| !doomed.contains(name));
            user.accounts.retain(|name, _| !doomed.contains(name));
            !user.accounts.is_empty()
        });
        true
    }

    fn delete_qos(&self, directory: &mut AccountTree) -> bool {
        let stays = |name: &String| !self.qos.contains(name);
        directory.qos.retain(|name, _| stays(name));
        directory.qos.values_mut().for_each(|qos| qos.preempts.retain(stays));
        let of_users = directory.users.values_mut().flat_map(|user| user.accounts.values_mut());
        for Association { qos, .. } in directory.accounts.values_mut().map(|own| &mut own.association).chain(of_users) {
            qos.all.iter_mut().for_each(|all| all.retain(stays));
            qos.all.take_if(|all| all.is_empty());
            qos.exceptions.retain(|name, _| stays(name));
        }
        true
    }

    fn change_coordinators(&self, directory: &mut AccountTree) -> Parsed<bool> {
        if !self.settings.is_empty() {
            return Err("a coordinator takes only Account=NAMES and Names=USERS".into());
        }
        for name in &self.users {
            let user =
                directory.users.get_mut(name).ok_or_else(|| format!("there is no user {name}; add them first"))?;
            match self.verb {
                Verb::Add => user.coordinates.extend(self.accounts.clone()),
                _ => user.coordinates.retain(|account| !self.accounts.is_empty() && !self.accounts.contains(account)),
            }
        }
        Ok(true)
    }
}

/// Makes it, under the root, if it is not there.
pub(super) fn account_entry<'a>(directory: &'a mut AccountTree, name: &str) -> &'a mut Account {
    directory.accounts.entry(name.into()).or_insert(Account { parent: Some(ROOT.into()), ..Account::default() })
}

pub(super) fn member_entry<'a>(directory: &'a mut AccountTree, name: &str, account: &str) -> &'a mut User {
    let user = directory.users.entry(name.into()).or_insert_with(|| User::in_account(account));
    user.accounts.entry(account.into()).or_default();
    user
}

pub(super) fn set_for_member(directory: &mut AccountTree, name: &str, account: &str, setting: &Setting) -> Parsed<()> {
    let user = member_entry(directory, name, account);
    match setting.is_about_user() {
        true => setting.apply_to_user(user),
        false => setting.apply_to_association(user.accounts.entry(account.into()).or_default()),
    }
}
