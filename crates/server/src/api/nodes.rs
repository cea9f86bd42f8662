//! Requests about nodes: their history, and who may log in to them.

use std::collections::HashSet;

use futures_util::{Stream, TryFutureExt};
use muster_model::{Outage, Private, Refusal, Role};
use muster_proto::client::Page;
use muster_proto::launch::LoginRight;
use muster_proto::request;

use super::list::paginate;
use super::peer::PeerCredentials;
use super::{Handle, HandleStream};
use crate::engine::EngineState;
use crate::engine::dispatch::without_steps;
use crate::server::Server;
use crate::storage::unavailable;

impl HandleStream<request::Outages> for Server {
    fn stream(
        &self,
        peer: PeerCredentials,
        request::Outages(from, to): request::Outages,
    ) -> impl Stream<Item = Result<Page<Outage>, Refusal>> {
        let read = async move {
            if self.config.borrow().private.contains(&Private::Events) && !peer.look_up(&self.engine).await?.sees_all()
            {
                return Ok(paginate(Page {
                    items: Vec::new(),
                    is_last: true,
                }));
            }
            let mut open = self.engine.ask(move |state| Ok(state.cluster.open_outages(to))).await?;
            let mut items = self.readers.search(move |store| store.outages(from, to)).await?;
            // One may have ended between the two readings.
            let ended = HashSet::<_>::from_iter(items.iter().map(|ended| (&ended.node, ended.start, &ended.reason)));
            open.retain(|open| !ended.contains(&(&open.node, open.start, &open.reason)));
            items.extend(open);
            items.sort_by_key(|outage| outage.start);
            Ok(paginate(Page { items, is_last: true }))
        };
        read.try_flatten_stream()
    }
}

impl Handle<request::Login> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::Login { uid, user }: request::Login,
    ) -> Result<LoginRight, Refusal> {
        if !peer.is_privileged {
            return Err(Refusal::NeedsRole(Role::Root, "ask who may log in".into()));
        }
        let node = peer.identity.host;
        let decide = move |state: &mut EngineState| {
            let listed = state.cluster.account_tree().users.get(&user);
            if listed.is_some_and(|listed| listed.role >= Role::Administrator) {
                return Ok(LoginRight::Administrator);
            }
            let Some(job) = state.cluster.newest_job_on(&node, uid) else {
                return Ok(LoginRight::None);
            };
            let site = state.site(job, &node).map_err(unavailable)?;
            Ok(LoginRight::Job(Box::new((without_steps(job), site))))
        };
        self.engine.ask(decide).await
    }
}
