//! Supervisors whose steps have ended. Using one again saves a fork, and a fifth of what a short job costs.
//!
//! What a supervisor has known stays in its memory, so it serves only one user.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::time::{Instant, sleep_until};

use super::{Agent, State};
use crate::zygote::hand_over;

const KEPT_FOR: Duration = Duration::from_secs(1);

/// It ends when this is dropped.
pub(super) struct Spare {
    uid: u32,
    supervisor: UnixStream,
    until: Instant,
}

impl Agent {
    pub(super) fn keep_spare(self: &Arc<Self>, uid: u32, supervisor: UnixStream) {
        let (agent, until) = (self.clone(), Instant::now() + KEPT_FOR);
        self.state().spares.push(Spare { uid, supervisor, until });
        tokio::spawn(async move {
            sleep_until(until).await;
            agent.state().spares.retain(|spare| spare.until > until);
        });
    }
}

impl State {
    pub(super) fn find_supervisor(&mut self, uid: u32, listener: &UnixListener) -> io::Result<()> {
        while let Some(latest) = self.spares.iter().rposition(|spare| spare.uid == uid) {
            if hand_over(listener, &self.spares.remove(latest).supervisor).is_ok() {
                return Ok(());
            }
        }
        self.zygote.fork_supervisor(listener)
    }
}
