//! What holds for one association, once it has what it inherits from the accounts above.

use std::collections::BTreeMap;

use crate::{AccountTree, Association, DEFAULT_QOS, LimitScope, Tres};

#[derive(Clone, Copy)]
pub struct Terms<'a> {
    tree: &'a AccountTree,
    /// None for an account's own terms, and for a user who is not in it.
    pub member: Option<&'a Association>,
    account: &'a str,
}

impl AccountTree {
    /// Those of a user in an account, or with no user the account's own.
    pub fn terms<'a>(&'a self, user: Option<&str>, account: &'a str) -> Terms<'a> {
        Terms {
            tree: self,
            member: user.and_then(|user| self.membership(user, account)),
            account,
        }
    }

    /// Says who has a default QOS that they may not use.
    pub fn check_defaults(&self) -> Result<(), String> {
        for (user, account, association) in self.associations() {
            for own in association.with_partitions() {
                let terms = Terms {
                    member: user.map(|_| own),
                    ..self.terms(None, account)
                };
                if let Some(default) = own.default_qos.as_ref().filter(|name| !terms.allows_qos(name)) {
                    let who = user.unwrap_or(account);
                    return Err(format!(
                        "{who} would not have their default qos, {default}; change that first"
                    ));
                }
            }
        }
        Ok(())
    }
}

impl<'a> Terms<'a> {
    /// A user's association for one partition takes the place of their usual one there.
    pub fn in_partition(self, partition: &str) -> Self {
        let own = self.member.and_then(|usual| usual.partitions.get(partition));
        Self {
            member: own.or(self.member),
            ..self
        }
    }

    /// The association itself, and then those above it.
    pub fn chain(self) -> impl Iterator<Item = &'a Association> {
        let above = self
            .tree
            .ancestry(self.account)
            .map(|(_, account)| &account.association);
        self.member.into_iter().chain(above)
    }

    pub fn allows_qos(self, name: &str) -> bool {
        let verdict = |Association { qos, .. }: &Association| {
            qos.exceptions
                .get(name)
                .copied()
                .or_else(|| Some(qos.all.as_ref()?.contains(name)))
        };
        self.chain().find_map(verdict).unwrap_or(name == DEFAULT_QOS)
    }

    pub fn allowed_qos(self) -> Vec<String> {
        self.tree
            .qos
            .keys()
            .filter(|name| self.allows_qos(name))
            .cloned()
            .collect()
    }

    /// A default from above counts only where it is allowed.
    pub fn default_qos(self) -> Option<&'a String> {
        let nearest = self.chain().find_map(|association| association.default_qos.as_ref());
        nearest.filter(|name| self.allows_qos(name))
    }

    pub fn priority(self) -> Option<u32> {
        self.chain().find_map(|association| association.priority)
    }

    /// A limit on a whole group stays with that group, and the others are passed down.
    pub fn limits(self) -> BTreeMap<&'a (LimitScope, Tres), u64> {
        let mut limits = BTreeMap::new();
        for (height, association) in self.chain().enumerate() {
            for (key, &most) in association
                .limits
                .iter()
                .filter(|(key, _)| height == 0 || !key.0.is_on_group())
            {
                limits.entry(key).or_insert(most);
            }
        }
        limits
    }
}
