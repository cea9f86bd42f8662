//! The names of users and groups. A directory service that is in trouble changes no one's name.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::time::{Duration, Instant};

use nix::unistd::{Group, User, geteuid, getgrouplist};
use parking_lot::Mutex;

use crate::framed::within;

/// Looking a name up can take a trip to a directory server.
const LASTS: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(10);

type LookUp = fn(u32) -> io::Result<Option<String>>;

pub struct Names {
    look_up: LookUp,
    lasts: Duration,
    known: Mutex<HashMap<u32, (String, Instant)>>,
}

impl Names {
    pub fn of_users() -> Self {
        Self::new(LASTS, |uid| match User::from_uid(uid.into()) {
            // A container may have no list of users at all.
            Err(_) if uid == geteuid().as_raw() => Ok(None),
            found => Ok(found?.map(|user| user.name)),
        })
    }

    pub fn of_groups() -> Self {
        Self::new(LASTS, |gid| Ok(Group::from_gid(gid.into())?.map(|group| group.name)))
    }

    /// A user's groups, with commas between them.
    pub fn of_memberships() -> Self {
        Self::new(LASTS, |uid| {
            let Some(user) = User::from_uid(uid.into())? else {
                return Ok(None);
            };
            let gids = getgrouplist(&CString::new(user.name)?, user.gid)?;
            let names = gids
                .into_iter()
                .filter_map(|gid| Some(Group::from_gid(gid).ok()??.name));
            Ok(Some(Vec::from_iter(names).join(",")))
        })
    }

    fn new(lasts: Duration, look_up: LookUp) -> Self {
        Self {
            look_up,
            lasts,
            known: Mutex::default(),
        }
    }

    /// A service that is down often says that there is no such id. So that answer is never kept, and neither it nor
    /// an error takes the place of a name that was found before.
    pub async fn find(&self, id: u32) -> io::Result<Option<String>> {
        let known = || self.known.lock();
        let earlier = match known().get(&id) {
            Some((name, since)) if since.elapsed() < self.lasts => return Ok(Some(name.clone())),
            stale => stale.map(|(name, _)| name.clone()),
        };
        let look_up = self.look_up;
        let found = within(Some(PATIENCE), async {
            tokio::task::spawn_blocking(move || look_up(id)).await?
        })
        .await;
        let name = match (found, earlier) {
            (Ok(Some(name)), _) | (_, Some(name)) => name,
            (nothing, None) => return nothing,
        };
        known().insert(id, (name.clone(), Instant::now()));
        Ok(Some(name))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_passing_error_never_becomes_a_name() {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let names = Names::new(Duration::ZERO, |_| match CALLS.fetch_add(1, Ordering::Relaxed) {
            0 | 3 => Err(io::ErrorKind::WouldBlock.into()),
            2 => Ok(Some("ada".into())),
            _ => Ok(None),
        });
        assert!(names.find(7).await.is_err());
        assert_eq!(names.find(7).await.unwrap(), None);
        for _ in 0..3 {
            assert_eq!(names.find(7).await.unwrap().as_deref(), Some("ada"));
        }
    }
}
