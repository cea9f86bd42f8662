//! Removes what ended jobs have left, many at a time and out of the way of those that are starting.
//!
//! A chore that a crash cuts off is found again by the next agent, from the files themselves.

use std::sync::Arc;
use std::time::Duration;

use super::Agent;

/// Long enough for the next job to [take over](super::idle_supervisors) what it can use.
const GATHERING: Duration = Duration::from_millis(200);

pub(super) type Chore = Box<dyn FnOnce() + Send>;

impl Agent {
    pub(super) fn do_soon(self: &Arc<Self>, chore: impl FnOnce() + Send + 'static) {
        let chores = &mut self.state().chores;
        chores.push(Box::new(chore));
        if chores.len() == 1 {
            let agent = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(GATHERING).await;
                let chores = std::mem::take(&mut agent.state().chores);
                tokio::task::spawn_blocking(|| chores.into_iter().for_each(|chore| chore()));
            });
        }
    }
}
