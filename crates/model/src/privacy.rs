//! What a site keeps from its users about each other.

use serde::{Deserialize, Serialize};

use crate::{AccountTree, Identity, Principal, ROOT, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Private {
    Jobs,
    Usage,
    Users,
    Accounts,
    /// The history of nodes.
    Events,
    Reservations,
}

impl Principal {
    /// Root on any host does, since it could pass for each user in turn, and a site's prologs look at the queue.
    pub fn sees_all(&self) -> bool {
        self.role >= Role::Operator || self.identity.uid == 0
    }

    /// Whether a job is theirs to see where jobs are private.
    pub fn sees_job(&self, owner: &Identity, account: Option<&String>) -> bool {
        self.sees_all() || owner.uid == self.identity.uid || self.manages(account)
    }

    /// Whether an association is theirs to see where users or usage are private.
    pub fn sees_association(&self, user: Option<&str>, account: &str) -> bool {
        self.sees_all() || user == Some(&self.identity.user) || self.coordinates.iter().any(|own| own == account)
    }
}

/// What someone may see and do, for a program that shows them the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights {
    pub principal: Principal,
    pub private: Vec<Private>,
    pub unlisted_partitions: Vec<String>,
}

impl Rights {
    pub fn sees_every_job(&self) -> bool {
        !self.private.contains(&Private::Jobs) || self.principal.sees_all()
    }

    pub fn sees_usage(&self, user: &str, account: Option<&str>) -> bool {
        !self.private.contains(&Private::Usage)
            || self.principal.sees_association(Some(user), account.unwrap_or_default())
    }
}

impl AccountTree {
    /// It is still a whole tree, so it has root, and every account of each user whom it has.
    pub fn as_seen_by(&self, reader: &Principal, private: &[Private]) -> Self {
        let mut seen = self.clone();
        let hides_accounts = private.contains(&Private::Accounts);
        if reader.sees_all() || !(hides_accounts || private.contains(&Private::Users)) {
            return seen;
        }
        seen.users.retain(|name, user| {
            name == ROOT
                || user
                    .accounts
                    .keys()
                    .any(|account| reader.sees_association(Some(name), account))
        });
        if hides_accounts {
            let named = seen
                .users
                .values()
                .flat_map(|user| user.accounts.keys().chain(&user.coordinates));
            let above = named
                .chain(&reader.coordinates)
                .flat_map(|account| self.ancestry(account));
            seen.accounts = above.map(|(name, account)| (name.clone(), account.clone())).collect();
        }
        seen
    }

    /// Takes a changed copy of the part of this tree that was `seen`, and puts back what was not.
    pub fn with_changes(&self, seen: &Self, mut changed: Self) -> Result<Self, String> {
        for (name, account) in self
            .accounts
            .iter()
            .filter(|(name, _)| !seen.accounts.contains_key(*name))
        {
            if changed.accounts.insert(name.clone(), account.clone()).is_some() {
                return Err(format!("the name {name} is taken; choose another"));
            }
        }
        for (name, hidden) in self.users.iter().filter(|(name, _)| !seen.users.contains_key(*name)) {
            let mut user = hidden.clone();
            if let Some(added) = changed.users.remove(name) {
                user.accounts.extend(added.accounts);
                user.coordinates.extend(added.coordinates);
            }
            changed.users.insert(name.clone(), user);
        }
        Ok(changed)
    }
}
