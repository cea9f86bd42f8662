//! The codes of sign-in links, and who has been signed out of the portal. Neither outlives the server.

use std::collections::BTreeMap;

use muster_model::{Identity, Principal, Timestamp};
use muster_proto::client::Ticket;
use muster_proto::request::SIGN_IN_SECONDS;

const MAX_CODES_PER_USER: usize = 5;

#[derive(Default)]
pub(crate) struct SignIns {
    /// Oldest first.
    codes: Vec<(Ticket, Identity, Timestamp)>,
    signed_out: BTreeMap<u32, Timestamp>,
}

impl SignIns {
    fn drop_expired(&mut self, now: Timestamp) {
        self.codes.retain(|(.., expires)| now < *expires);
    }

    pub(crate) fn add(&mut self, code: &str, owner: Identity, now: Timestamp) {
        self.drop_expired(now);
        let own = Vec::from_iter((0..self.codes.len()).filter(|&place| self.codes[place].1.uid == owner.uid));
        if own.len() >= MAX_CODES_PER_USER {
            self.codes.remove(own[0]);
        }
        let expires = now.plus_seconds(SIGN_IN_SECONDS);
        self.codes.push((Ticket(code.into()), owner, expires));
    }

    pub(crate) fn redeem(&mut self, code: &str, now: Timestamp) -> Option<Identity> {
        self.drop_expired(now);
        let shown = Ticket(code.into());
        let place = self.codes.iter().position(|(code, ..)| code.admits(&shown))?;
        Some(self.codes.remove(place).1)
    }

    pub(crate) fn sign_out(&mut self, uid: u32, now: Timestamp) {
        self.codes.retain(|(_, owner, _)| owner.uid != uid);
        self.signed_out.insert(uid, now);
    }

    pub(crate) fn signed_out_as_seen_by(&self, reader: &Principal) -> Vec<(u32, Timestamp)> {
        let all = self.signed_out.iter().filter(|_| reader.identity.uid == 0);
        all.map(|(&uid, &at)| (uid, at)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_and_not_for_long() {
        let (mut all, now) = (SignIns::default(), Timestamp(0));
        for code in ["a", "b", "c", "d", "e", "f"] {
            all.add(code, Identity::default(), now);
        }
        assert!(all.redeem("a", now).is_none(), "it has made room for a newer one");
        assert!(all.redeem("b", now).is_some());
        assert!(all.redeem("b", now).is_none());
        assert!(all.redeem("c", now.plus_seconds(SIGN_IN_SECONDS)).is_none());
        all.add("g", Identity::default(), now);
        all.sign_out(0, now);
        assert!(all.redeem("g", now).is_none());
    }
}
