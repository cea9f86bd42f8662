//! Requests that administer the cluster.

use anyhow::Context;
use muster_model::{Audited, Config, JobId, Refusal, Role, StoreLocation};
use muster_proto::request;

use super::Handle;
use super::peer::PeerCredentials;
use crate::engine::mail::Mailer;
use crate::engine::{EngineState, Progress};
use crate::filter::JobFilter;
use crate::server::Server;
use crate::storage::CONFIG_TEXT;

impl Server {
    /// Puts `muster.toml` in the store as it was written, for a restore to bring back. It may have a password in it.
    pub(crate) fn keep_config_text(&self) {
        let text = std::fs::read_to_string(&self.settings().config_file).ok();
        if text.as_deref().is_none_or(|text| Config::parse(text).is_ok()) {
            self.engine
                .tell(move |state| drop(state.commit.set_secret(CONFIG_TEXT, &text)));
        }
    }
}

impl Handle<request::Reconfigure> for Server {
    async fn handle(&self, peer: PeerCredentials, _: request::Reconfigure) -> Result<(), Refusal> {
        // The file's mistakes quote it, so they are only for those who may read it.
        let caller = peer.look_up(&self.engine).await?;
        caller.must_be(Role::Administrator, "reconfigure the cluster")?;
        let refusal = |error| {
            Refusal::Invalid(format!(
                "the configuration stays as it was, since there is a mistake in {error:#}"
            ))
        };
        let config = (self.settings().read_config)().map_err(refusal)?;
        let job_filter = match &config.job_filter {
            Some(path) => Some(
                JobFilter::load(path)
                    .await
                    .context("the job filter")
                    .map_err(refusal)?
                    .into(),
            ),
            None => None,
        };
        let configs = self.config.clone();
        let apply = move |state: &mut EngineState| {
            let before: Vec<_> = state
                .sessions
                .keys()
                .filter(|name| state.cluster.is_node(name))
                .cloned()
                .collect();
            state.cluster.reconfigure(&caller, config)?;
            // A submit host that is now a node becomes one by joining again.
            state
                .sessions
                .retain(|name, _| before.contains(name) || !state.cluster.is_node(name));
            for name in &before {
                state.order_checks(name);
            }
            state.mailer = Mailer::new(state.cluster.config());
            configs.send_replace(state.cluster.config().clone());
            Ok(())
        };
        self.engine.call(apply).await?;
        *self.job_filter.lock() = job_filter;
        self.note_partitions().await;
        self.keep_config_text();
        Ok(())
    }
}

impl Handle<request::BackUp> for Server {
    /// The command makes the copy, so that the server never writes where a client says.
    async fn handle(&self, peer: PeerCredentials, _: request::BackUp) -> Result<StoreLocation, Refusal> {
        self.must_hold_keys(&peer, "make a backup")?;
        let note = move |state: &mut EngineState| {
            state.cluster.audit(&peer.caller(state), Audited::BackedUp);
            Ok(())
        };
        // A full disk is a good reason for a backup.
        let _ = self.engine.insist(note).await;
        Ok(self.candidate.location.clone())
    }
}

impl Handle<request::Stop> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::Stop { cancel_running }: request::Stop,
    ) -> Result<Vec<JobId>, Refusal> {
        if !self.settings().personal || !peer.is_privileged {
            return Err(Refusal::Invalid(
                "this is not a personal cluster; its administrator stops `muster server`".into(),
            ));
        }
        let stop = self.engine.insist_until(move |state: &mut EngineState| {
            let running = state.cluster.running_jobs();
            if !running.is_empty() && !cancel_running {
                return Ok(Progress::Done(running.into_iter().collect()));
            }
            state.cluster.close(peer.identity.uid);
            Ok(state
                .cluster
                .running_jobs()
                .first()
                .map_or(Progress::Done(Vec::new()), |&job| Progress::WaitFor(job)))
        });
        stop.await
    }
}

impl Handle<request::ChangeNodes> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::ChangeNodes(names, change): request::ChangeNodes,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| {
            cluster.change_nodes(caller, &names, &change)
        })
        .await
    }
}

impl Handle<request::ChangePartition> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::ChangePartition(name, change): request::ChangePartition,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| {
            cluster.change_partition(caller, &name, change)
        })
        .await?;
        self.note_partitions().await;
        Ok(())
    }
}

impl Handle<request::CreatePartition> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::CreatePartition(name, change): request::CreatePartition,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| {
            cluster.create_partition(caller, &name, change)
        })
        .await?;
        self.note_partitions().await;
        Ok(())
    }
}

impl Handle<request::DeletePartition> for Server {
    async fn handle(
        &self,
        peer: PeerCredentials,
        request::DeletePartition(name): request::DeletePartition,
    ) -> Result<(), Refusal> {
        self.change(peer, move |cluster, caller| cluster.delete_partition(caller, &name))
            .await
    }
}
