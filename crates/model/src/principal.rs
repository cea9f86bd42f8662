//! The user behind a request, and their rights.

use serde::{Deserialize, Serialize};

use crate::{Identity, Refusal, Role};

/// An identity, and the rights that the server grants it from that host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    pub identity: Identity,
    pub role: Role,
    /// The accounts that they coordinate, with those below them.
    pub coordinates: Vec<String>,
    /// The names of their groups. None where no partition is to ask for those.
    pub groups: Option<Vec<String>>,
    /// Administration is not accepted from their host, whose root could be passing for them.
    pub is_on_untrusted_host: bool,
}

impl Principal {
    pub fn may_act_for(&self, owner: &Identity) -> bool {
        self.role == Role::Root || self.identity.uid == owner.uid
    }

    pub fn manages(&self, account: Option<&String>) -> bool {
        self.role >= Role::Operator || account.is_some_and(|account| self.coordinates.contains(account))
    }

    /// `what` follows "only an operator can".
    pub fn must_be(&self, role: Role, what: &str) -> Result<(), Refusal> {
        if self.role >= role {
            Ok(())
        } else {
            Err(Refusal::NeedsRole(role, what.into()))
        }
    }
}
