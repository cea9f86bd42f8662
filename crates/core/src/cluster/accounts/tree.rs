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
            ..Principal::default()
        }
    }

    /// Takes a changed copy of as much of the account tree as the caller sees.
    pub fn edit_account_tree(&mut self, caller: &Principal, changed: AccountTree) -> Result<(), Refusal> {
        let whole = self.account_tree.with_changes(&self.account_tree_for(caller), changed);
        self.replace_account_tree(caller, whole.map_err(Refusal::Invalid)?)
    }

    /// As `edit_account_tree`, from a command of the first release, whose copy lacks all newer settings.
    pub fn edit_older_account_tree(&mut self, caller: &Principal, changed: AccountTree) -> Result<(), Refusal> {
        let mut whole = self.account_tree_for(caller);
        let [before, after] = whole.for_first_release().differences(&changed);
        let [newer, _] = whole.differences(&whole.for_first_release());
        if before.accounts.keys().any(|name| newer.accounts.contains_key(name))
            || before.users.keys().any(|name| newer.users.contains_key(name))
            || before.qos.keys().any(|name| newer.qos.contains_key(name))
        {
            return Err(Refusal::Invalid(
                "that has settings which this host's sacctmgr would lose; upgrade Muster here, or use another host"
                    .into(),
            ));
        }
        whole.accounts.retain(|name, _| !before.accounts.contains_key(name));
        whole.users.retain(|name, _| !before.users.contains_key(name));
        whole.qos.retain(|name, _| !before.qos.contains_key(name));
        whole.accounts.extend(after.accounts);
        whole.users.extend(after.users);
        whole.qos.extend(after.qos);
        self.edit_account_tree(
            caller,
            AccountTree {
                revision: changed.revision,
                ..whole
            },
        )
    }

    /// Takes a changed copy of the whole account tree, unless it has been changed since the copy was made.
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
        self.sum_up_accounts();
        self.forget_charges_of_deleted_accounts();
        self.review_everything();
        Ok(())
    }

    /// What the association needs, and the changed account tree lacks.
    fn dropped_by(
        &self,
        changed: &AccountTree,
        AssociationKey {
            user,
            account,
            qos,
            partition,
        }: &AssociationKey,
    ) -> Option<String> {
        let admits = |tree: &AccountTree| {
            tree.membership(user, account)
                .is_some_and(|own| own.admits_to(partition))
        };
        if admits(&self.account_tree) && !admits(changed) {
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
        let terms = self
            .account_tree
            .terms(Some(user), account)
            .in_partition(&job.limits.partition);
        job.owner.uid != 0 && terms.member.is_some() && !terms.allows_qos(job.request.qos())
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
        if let Some(key) = user
            .and_then(|user| user.default_wckey.as_ref())
            .filter(|_| request.wckey.is_none())
        {
            (request.wckey, request.has_default_wckey) = (Some(key.clone()), true);
        }
        let account = request.account.as_deref().unwrap_or_default();
        let terms = account_tree
            .terms(name, account)
            .in_partition(request.partitions.first().map_or("", String::as_str));
        let allowed = match user {
            _ if !account_tree.lists_users() => account_tree.qos.keys().cloned().collect(),
            Some(user) if user.accounts.contains_key(account) && (owner.uid != 0 || account != ROOT) => {
                terms.allowed_qos()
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
        let usual = user.and_then(|_| terms.default_qos()).or(only).cloned();
        let qos = request.qos.get_or_insert_with(|| usual.unwrap_or(DEFAULT_QOS.into()));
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
