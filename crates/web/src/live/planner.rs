//! Asks the server when waiting jobs will start, once for all pages, and only while some page wants to know.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_client::GLANCE;
use muster_proto::request;
use parking_lot::{Condvar, Mutex};

use super::Live;
use crate::timeline::{self, Plan};

/// Planning takes no more than one part in so many of the time.
const REST_AFTER_PLAN: u32 = 30;
/// A page waits this long for a new plan. Then it gets the old one, and is told when there is another.
const PATIENCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Planner {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    plan: Arc<Plan>,
    /// This and the next are sums of the versions of the jobs, the nodes and the outline.
    made_for: u64,
    wanted_for: u64,
    rests_until: Option<Instant>,
}

impl Live {
    pub(super) fn plan(&self) -> Arc<Plan> {
        let status = *self.status.borrow();
        let version = status.jobs + status.nodes + status.outline;
        let Planner { state, changed } = &self.planner;
        let mut state = state.lock();
        state.wanted_for = version;
        changed.notify_all();
        let is_coming = |state: &mut State| {
            state.made_for < version && state.rests_until.is_none_or(|at| at < Instant::now() + PATIENCE)
        };
        changed.wait_while_for(&mut state, is_coming, PATIENCE);
        state.plan.clone()
    }

    pub(super) fn keep_planning(&self) {
        let Planner { state, changed } = &self.planner;
        loop {
            let version = {
                let mut state = state.lock();
                changed.wait_while(&mut state, |state| state.made_for >= state.wanted_for);
                state.wanted_for
            };
            let began = Instant::now();
            let (jobs, names) = timeline::candidates(&self.mirror.read().queue);
            let estimates = match names.is_empty() {
                true => Vec::new(),
                false => (self.ask(request::Estimates(names, GLANCE.as_millis() as u32))).unwrap_or_default(),
            };
            let plan = Arc::new(Plan::new(jobs, estimates));
            let mut state = state.lock();
            if plan != state.plan {
                self.announce(|status| status.plan += 1);
            }
            (state.plan, state.made_for) = (plan, version);
            let rest = began.elapsed() * REST_AFTER_PLAN;
            state.rests_until = Some(Instant::now() + rest);
            drop(state);
            changed.notify_all();
            std::thread::sleep(rest);
        }
    }
}
