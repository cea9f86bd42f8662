//! Who may change the account tree. A command sends a whole new tree, so this compares the new one with the old.

use muster_model::{AccountTree, Association, Principal, Role, User};

/// The least role that the caller needs, given the accounts that they coordinate, and for what.
pub(crate) fn needed(
    caller: &Principal,
    [before, after]: [&AccountTree; 2],
    differences: &[AccountTree; 2],
) -> (Role, String) {
    if differences.iter().any(|side| !side.qos.is_empty()) {
        return (Role::Administrator, "change a quality of service".into());
    }
    let nobody = User::default();
    let mut needs = Vec::new();
    let is_theirs = |account: &str| {
        [before, after].iter().any(|side| side.accounts.contains_key(account))
            && [before, after]
                .iter()
                .filter(|side| side.accounts.contains_key(account))
                .all(|side| caller.coordinates.iter().any(|top| side.is_within(account, top)))
    };
    for name in differences.iter().flat_map(|side| side.users.keys()) {
        let [old, new] = [before, after].map(|side| side.users.get(name).unwrap_or(&nobody));
        let changed = old.accounts.keys().chain(new.accounts.keys());
        let changed = changed.filter(|&account| old.accounts.get(account) != new.accounts.get(account));
        let defaults = [&old.default_account, &new.default_account];
        let defaults = defaults
            .into_iter()
            .filter(|account| !account.is_empty() && defaults[0] != defaults[1]);
        let mut touched = changed
            .chain(defaults)
            .chain(old.coordinates.symmetric_difference(&new.coordinates));
        if (&old.wckeys, &old.default_wckey) != (&new.wckeys, &new.default_wckey) {
            needs.push((Role::Operator, format!("change {name}'s wckeys")));
        }
        if old.role != new.role {
            needs.push((old.role.max(new.role), format!("change {name}'s rights")));
        }
        needs.extend(
            touched
                .find(|account| !is_theirs(account))
                .map(|account| (Role::Operator, format!("change {name}'s association with {account}"))),
        );
    }
    // A coordinator's own account is what bounds them, so only those below it are theirs to change.
    for (name, account) in differences.iter().flat_map(|side| &side.accounts) {
        let is_below = account.parent.as_deref().is_some_and(is_theirs);
        if !is_below {
            needs.push((Role::Operator, format!("change the account {name}")));
        }
    }
    for (user, account, association) in differences[1].associations() {
        let old = before
            .associations()
            .find(|other| (other.0, other.1) == (user, account))
            .map(|(.., old)| old);
        let above = if user.is_some() {
            Some(account)
        } else {
            after.accounts[account].parent.as_deref()
        };
        let is_more =
            caller.role < Role::Operator && above.is_some_and(|above| grants_more(after, above, association, old));
        if is_more {
            needs.push({
                (
                    Role::Operator,
                    format!("give {} more than the account above has", user.unwrap_or(account)),
                )
            });
        }
    }
    needs.into_iter().max().unwrap_or_default()
}

/// Whether what is new in an association goes beyond the account above it.
fn grants_more(account_tree: &AccountTree, above: &str, association: &Association, old: Option<&Association>) -> bool {
    let terms = account_tree.terms(None, above);
    let inherited = terms.limits();
    let old_partitions = old.map(|old| &old.partitions);
    let is_more_in = |(name, own)| {
        grants_more(
            account_tree,
            above,
            own,
            old_partitions.and_then(|all| all.get::<String>(name)),
        )
    };
    if association.partitions.iter().any(is_more_in) {
        return true;
    }
    let old = old.cloned().unwrap_or_default();
    let granted = |of: &Association| {
        let added = of
            .qos
            .exceptions
            .iter()
            .filter(|(_, is_added)| **is_added)
            .map(|(name, _)| name);
        of.qos.all.iter().flatten().chain(added).cloned().collect::<Vec<_>>()
    };
    association
        .limits
        .iter()
        .any(|(key, most)| old.limits.get(key) != Some(most) && inherited.get(key).is_some_and(|top| most > top))
        || granted(association)
            .iter()
            .any(|name| !granted(&old).contains(name) && !terms.allows_qos(name))
        || (association.priority != old.priority && association.priority > terms.priority())
}
