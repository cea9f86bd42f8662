//! Checks jobs against the account tree, and applies changes to it.

use muster_model::{
    AccountTree, Audited, DEFAULT_QOS, Fact, Identity, Job, JobRequest, Principal, Qos, ROOT, Refusal, Role,
};

use crate::cluster::Cluster;
use crate::index::usage::AssociationKey;

impl Cluster {
    pub fn account_tree(&self) -> &AccountTree {
        &self.account_tree
    }

    /// The rights that the account tree gives someone who is on a host from which administration is accepted.
    pub fn trusted_caller(&self, identity: Identity) -> Principal {
        let Some(user) = self.account_tree.users.get(&identity.user) else {
            return Principal {
                identity,
                ..Principal::default()
            };
        };
        let below = |top| {
            self.account_tree
                .accounts
                .keys()
                .filter(move |name| self.account_tree.is_within(name, top))
        };
        let coordinates = user.coordinates.iter().flat_map(|top| below(top)).cloned().collect();
        Principal {
            role: user.role.min(Role::Administrator),
            coordinates,
            identity,
            is_on_untrusted_host: false,
        }
    }

    /// Takes a changed copy of the account tree, unless it has been changed since the copy was made.
    pub fn replace_account_tree(&mut self, caller: &Principal, changed: AccountTree) -> Result<(), Refusal> {
        if caller.coordinates.is_empty() {
            caller.must_be(Role::Operator, "change accounts")?;
        }
        let changed = AccountTree {
            revision: changed.revision.saturating_add(1),
            ..changed
        };
        if changed == *self.account_tree {
            return Ok(());
        }
        if changed.revision != self.account_tree.revision + 1 {
            return Err(Refusal::Invalid(
                "someone else has just changed the accounts; try again".into(),
            ));
        }
        changed.check().map_err(Refusal::Invalid)?;
        let differences = self.account_tree.differences(&changed);
        let (role, what) = super::rights::needed(caller, [&self.account_tree, &changed], &differences);
        caller.must_be(role, &what)?;
        if self
            .usage
            .all()
            .any(|(association_key, _)| self.dropped_by(&changed, association_key).is_some())
        {
            let in_use = |job: &Job| {
                Some(Refusal::InUse {
                    what: self.dropped_by(&changed, &AssociationKey::of(&job.owner, &job.request))?,
                    job: job.id,
                })
            };
            self.jobs
                .values()
                .filter(|job| !job.has_ended())
                .find_map(|job| in_use(job))
                .map_or(Ok(()), Err)?;
        }

        self.audit(caller, Audited::Directory(Box::new(differences)));
        self.changes.facts.push(Fact::Directory(changed.clone()));
        self.account_tree = changed.into();
        self.review_everything();
        Ok(())
    }

    /// What the association needs, and the changed account tree lacks.
    fn dropped_by(
        &self,
        changed: &AccountTree,
        AssociationKey { user, account, qos }: &AssociationKey,
    ) -> Option<String> {
        if self.account_tree.membership(user, account).is_some() && changed.membership(user, account).is_none() {
            return Some(format!("{user}'s association with the account {account}"));
        }
        (!changed.qos.contains_key(&**qos)).then(|| format!("the qos {qos}"))
    }

    pub(crate) fn qos_of(&self, request: &JobRequest) -> Option<&Qos> {
        self.account_tree.qos.get(request.qos())
    }

    /// A job that was queued before its owner was listed goes on as it was.
    pub(crate) fn has_lost_qos(&self, job: &Job) -> bool {
        let user = job.owner.user.as_str();
        let account = job.request.account.as_deref().unwrap_or_default();
        job.owner.uid != 0
            && self.account_tree.membership(user, account).is_some()
            && !self.account_tree.allows_qos(Some(user), account, job.request.qos())
    }

    /// Fills in the owner's default account and quality of service, and checks that both are theirs to use.
    pub(crate) fn entitle(&self, owner: &Identity, request: &mut JobRequest) -> Result<(), Refusal> {
        let account_tree = &self.account_tree;
        let name = Some(owner.user.as_str());
        let user = account_tree
            .users
            .get(&owner.user)
            .filter(|_| account_tree.lists_users());
        request.account = request.account.take().or_else(|| Some(user?.default_account.clone()));
        let account = request.account.as_deref().unwrap_or_default();
        let allowed = match user {
            _ if !account_tree.lists_users() => account_tree.qos.keys().cloned().collect(),
            Some(user) if user.accounts.contains_key(account) && (owner.uid != 0 || account != ROOT) => {
                account_tree.allowed_qos(name, account)
            }
            _ if owner.uid == 0 => account_tree.qos.keys().cloned().collect(),
            _ => {
                let theirs = user.iter().flat_map(|user| user.accounts.keys().cloned()).collect();
                return Err(Refusal::NotTheirAccount {
                    asked: account.into(),
                    theirs,
                });
            }
        };
        let only = if let [only] = allowed.as_slice() {
            Some(only)
        } else {
            None
        };
        let usual = user.and_then(|_| account_tree.default_qos(name, account)).or(only);
        let qos = request
            .qos
            .get_or_insert_with(|| usual.map_or(DEFAULT_QOS.into(), String::clone));
        if allowed.contains(qos) {
            Ok(())
        } else {
            Err(Refusal::NotTheirQos {
                asked: qos.clone(),
                theirs: allowed,
            })
        }
    }
}
