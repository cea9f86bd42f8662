//! Requests that change jobs and reservations, and that a retry must not carry out twice.

use std::sync::Arc;

use muster_model::*;
use muster_store::ReceiptKey;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Server;
use crate::asker::PeerCredentials;
use crate::engine::{EngineState, unavailable};
use crate::record::targets;

impl EngineState {
    /// Runs `change`, unless a receipt shows that it has been run, and returns its first answer.
    fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        key: Option<ReceiptKey>,
        change: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, Refusal> {
        let Some(key) = key else { return Ok(change(self)) };
        if let Some(answer) = self.store.receipt(key, &self.commit).map_err(unavailable)? {
            return Ok(answer);
        }
        let answer = change(self);
        self.commit.add_receipt(key, self.cluster.now(), &answer).map_err(unavailable)?;
        Ok(answer)
    }
}

/// Whether the action only ends things, and so is carried out even while nothing can be saved.
fn is_a_way_out(action: &Action) -> bool {
    const SIGKILL: i32 = 9;
    matches!(
        action,
        Action::Cancel
            | Action::CancelStep(_)
            | Action::Signal(SIGKILL, SignalTarget::Steps | SignalTarget::Everything)
    )
}

impl Server {
    pub(crate) async fn act(
        &self,
        asker: PeerCredentials,
        key: Option<IdempotencyKey>,
        filter: Filter,
        action: Action,
    ) -> Result<ActionResult, Refusal> {
        let changes = if let Action::Change(changes) = &action { changes.as_slice() } else { &[] };
        let awaited = targets(changes.iter().filter_map(|change| match change {
            Change::Dependency(dependency) => dependency.as_ref(),
            _ => None,
        }));
        let (uid, is_urgent) = (asker.identity.uid, is_a_way_out(&action));
        let order = Arc::new((asker, filter, action));
        let (mut acted, mut rest, mut round) = (ActionResult::default(), Some(ActionCursor::default()), 0);
        while let Some(cursor) = rest {
            let (order, receipt) = (order.clone(), key.map(|key| ReceiptKey { uid, key, round }));
            let act = move |state: &mut EngineState| {
                let (asker, filter, action) = &*order;
                state.once(receipt, |state| state.cluster.act_from(cursor, &asker.caller(state), filter, action))
            };
            let ((more, next), unsaved) = match is_urgent {
                true => self.engine.insist(act).await?,
                false => (self.call_knowing(awaited.clone(), act).await?, None),
            };
            acted.append(ActionResult { unsaved, ..more });
            (rest, round) = (next, round + 1);
        }
        Ok(acted)
    }

    pub(crate) async fn change_reservation(
        &self,
        asker: PeerCredentials,
        key: Option<IdempotencyKey>,
        change: ReservationChange,
    ) -> Result<String, Refusal> {
        let receipt = key.map(|key| ReceiptKey { uid: asker.identity.uid, key, round: 0 });
        let change = move |state: &mut EngineState| state.cluster.change_reservation(&asker.caller(state), change);
        self.engine.call(move |state| state.once(receipt, change)?).await
    }
}
