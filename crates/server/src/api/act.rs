//! Requests that change jobs and reservations, and that a retry must not carry out twice.

use std::sync::Arc;

use muster_model::{
    Action, ActionCursor, ActionResult, Change, Filter, IdempotencyKey, Refusal, ReservationChange, SignalTarget,
};
use muster_proto::request;
use muster_store::ReceiptKey;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Handle;
use super::past_jobs::targets;
use super::peer::PeerCredentials;
use crate::engine::EngineState;
use crate::server::Server;
use crate::storage::unavailable;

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
        self.commit
            .add_receipt(key, self.cluster.now(), &answer)
            .map_err(unavailable)?;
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
        peer: PeerCredentials,
        key: Option<IdempotencyKey>,
        filter: Filter,
        mut action: Action,
    ) -> Result<ActionResult, Refusal> {
        let mut filtered = None;
        if let Action::Change(changes) = &mut action {
            changes.retain(|change| !matches!(change, Change::Filtered(_)));
            filtered = self.filter_changes(&peer, key, &filter, changes).await?;
        }
        let mut acted = ActionResult::default();
        match filtered {
            None => acted = self.act_in_rounds(peer, key, filter, action).await?,
            Some(each) => {
                for (outcome, place) in each.into_iter().zip(0..) {
                    let Ok((name, changes)) = outcome.map_err(|refusal| acted.refused.push(refusal)) else {
                        continue;
                    };
                    // Each name needs receipts of its own.
                    let key = key.map(|key| IdempotencyKey(key.0.wrapping_add(place)));
                    let named = Filter {
                        jobs: vec![name],
                        ..filter.clone()
                    };
                    acted.append(
                        self.act_in_rounds(peer.clone(), key, named, Action::Change(changes))
                            .await?,
                    );
                }
            }
        }
        Ok(ActionResult {
            refused: acted.refused.into_iter().map(super::for_any_release).collect(),
            ..acted
        })
    }

    async fn act_in_rounds(
        &self,
        peer: PeerCredentials,
        key: Option<IdempotencyKey>,
        filter: Filter,
        action: Action,
    ) -> Result<ActionResult, Refusal> {
        let changes = if let Action::Change(changes) = &action {
            changes.as_slice()
        } else {
            &[]
        };
        let awaited = targets(changes.iter().filter_map(|change| match change {
            Change::Dependency(dependency) => dependency.as_ref(),
            _ => None,
        }));
        let uid = peer.identity.uid;
        let is_urgent = is_a_way_out(&action);
        let order = Arc::new((peer, filter, action));
        let mut acted = ActionResult::default();
        let mut rest = Some(ActionCursor::default());
        let mut round = 0;
        while let Some(cursor) = rest {
            let order = order.clone();
            let receipt = key.map(|key| ReceiptKey { uid, key, round });
            let act = move |state: &mut EngineState| {
                let (peer, filter, action) = &*order;
                state.once(receipt, |state| {
                    state.cluster.act_from(cursor, &peer.caller(state), filter, action)
                })
            };
            let ((more, next), unsaved) = if is_urgent {
                self.engine.insist(act).await?
            } else {
                (self.call_knowing(awaited.clone(), act).await?, None)
            };
            acted.append(ActionResult { unsaved, ..more });
            rest = next;
            round += 1;
        }
        Ok(acted)
    }

    pub(crate) async fn change_reservation(
        &self,
        peer: PeerCredentials,
        key: Option<IdempotencyKey>,
        change: ReservationChange,
    ) -> Result<String, Refusal> {
        let receipt = key.map(|key| ReceiptKey {
            uid: peer.identity.uid,
            key,
            round: 0,
        });
        let change = move |state: &mut EngineState| state.cluster.change_reservation(&peer.caller(state), change);
        self.engine.call(move |state| state.once(receipt, change)?).await
    }
}

impl Handle<request::Act> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::Act(filter, action): request::Act,
    ) -> Result<ActionResult, Refusal> {
        self.act(peer, None, filter, action).await
    }
}

impl Handle<request::ChangeReservation> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::ChangeReservation(change): request::ChangeReservation,
    ) -> Result<String, Refusal> {
        self.change_reservation(peer, None, change).await
    }
}
