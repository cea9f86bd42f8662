//! Who is signed in. Sessions are kept in memory, so none outlives the portal.

use std::collections::HashMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};

use anyhow::Result;
use muster_model::{Identity, Timestamp};
use muster_slurm::values::dates;
use parking_lot::Mutex;

use crate::live::Viewer;

const MAX_SESSIONS_PER_USER: usize = 100;
const MAX_KEYS_PER_SESSION: usize = 50;

pub(super) struct Session {
    /// Names it in a list. It is no secret.
    pub id: String,
    pub uid: u32,
    pub began: Timestamp,
    pub expires: Timestamp,
    pub browser: String,
    pub viewer: Arc<Viewer>,
    /// Its connections to its worker, which end with it.
    connections: Mutex<Vec<Weak<UnixStream>>>,
}

/// What a secret admits to. One that is for apps is no use in the portal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Portal,
    /// Is exchanged, once, for a key to the apps.
    AppTicket,
    Apps,
}

#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<(Key, Digest), Arc<Session>>>);

/// Secrets are looked up by their digests, so that the time of a look-up tells nothing about them.
type Digest = Vec<u8>;

fn digest(secret: &str) -> Digest {
    ring::digest::digest(&ring::digest::SHA256, secret.as_bytes())
        .as_ref()
        .into()
}

impl Session {
    pub(super) fn adopt(&self, connection: &Arc<UnixStream>) {
        let mut connections = self.connections.lock();
        connections.retain(|connection| connection.strong_count() > 0);
        connections.push(Arc::downgrade(connection));
    }

    pub(super) fn end(&self) {
        self.viewer.sign_out();
        for connection in self.connections.lock().iter().filter_map(Weak::upgrade) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    fn is_over(&self) -> bool {
        self.viewer.is_signed_out() || dates::now() >= self.expires
    }
}

impl Sessions {
    /// Returns the secret for its cookie.
    pub(super) fn begin(&self, user: Identity, seconds: u32, browser: &str) -> Result<String> {
        for oldest in self.of_user(user.uid).iter().skip(MAX_SESSIONS_PER_USER - 1) {
            oldest.end();
        }
        let began = dates::now();
        let session = Session {
            id: muster_host::secret()?,
            uid: user.uid,
            began,
            expires: began.plus_seconds(seconds.into()),
            browser: browser.chars().take(200).collect(),
            viewer: Viewer::new(Some(user)).into(),
            connections: Mutex::default(),
        };
        self.add_key(Key::Portal, &session.into())
    }

    pub(super) fn add_key(&self, kind: Key, session: &Arc<Session>) -> Result<String> {
        let secret = muster_host::secret()?;
        let mut all = self.0.lock();
        let is_alike = |(key, _): &(Key, Digest), other: &Arc<Session>| *key == kind && Arc::ptr_eq(other, session);
        if all.iter().filter(|(key, other)| is_alike(key, other)).count() >= MAX_KEYS_PER_SESSION {
            all.retain(|key, other| !is_alike(key, other));
        }
        all.insert((kind, digest(&secret)), session.clone());
        Ok(secret)
    }

    pub(super) fn find(&self, kind: Key, secret: &str) -> Option<Arc<Session>> {
        let mut all = self.0.lock();
        let key = (kind, digest(secret));
        let session = match kind {
            Key::AppTicket => all.remove(&key),
            _ => all.get(&key).cloned(),
        };
        session.filter(|session| !session.is_over())
    }

    /// Newest first.
    pub(super) fn of_user(&self, uid: u32) -> Vec<Arc<Session>> {
        let all = self.0.lock();
        let own = all
            .iter()
            .filter(|((kind, _), session)| *kind == Key::Portal && session.uid == uid);
        let mut own = Vec::from_iter(own.map(|(_, session)| session.clone()));
        own.retain(|session| !session.is_over());
        own.sort_by_key(|session| std::cmp::Reverse(session.began));
        own
    }

    /// Ends and forgets those that have expired, or that began before their users were signed out.
    pub(super) fn sweep(&self, signed_out_at: impl Fn(u32) -> Option<Timestamp>) {
        self.0.lock().retain(|_, session| {
            let is_over = session.is_over() || signed_out_at(session.uid).is_some_and(|at| session.began <= at);
            if is_over {
                session.end();
            }
            !is_over
        });
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_key_opens_only_its_own_door_and_only_while_its_session_lasts() {
        let all = Sessions::default();
        let expired = all.begin(Identity::default(), 0, "").unwrap();
        assert!(all.find(Key::Portal, &expired).is_none());

        let secret = all.begin(Identity::default(), 3600, "").unwrap();
        let session = all.find(Key::Portal, &secret).unwrap();
        let [ticket, key] = [Key::AppTicket, Key::Apps].map(|kind| all.add_key(kind, &session).unwrap());
        assert!(all.find(Key::AppTicket, &ticket).is_some());
        assert!(all.find(Key::AppTicket, &ticket).is_none());
        assert!(all.find(Key::Portal, &key).is_none());

        let (near, mut far) = UnixStream::pair().unwrap();
        let near = Arc::new(near);
        session.adopt(&near);
        all.sweep(|_| Some(session.began.plus_seconds(-1)));
        assert!(all.find(Key::Apps, &key).is_some());
        all.sweep(|_| Some(session.began));
        assert!(all.find(Key::Apps, &key).is_none());
        assert_eq!(far.read(&mut [0]).unwrap(), 0);
    }
}
