//! Tells a step's nodes what to run: each in full, or where they are many, by way of a [tree](muster_proto::relay).

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use bstr::BString;
use muster_model::{Component, Exit, Job, Script, Step, StepId, StepReport, StoredScript};
use muster_net::fingerprint;
use muster_proto::frame;
use muster_proto::hosts::ToAgent;
use muster_proto::launch::{NodeSettings, Work};
use muster_proto::relay::{self, FAN_OUT, RelayedLaunch, SharedLaunch, Source};

use super::EngineState;
use super::dispatch::without_steps;

impl EngineState {
    pub(crate) fn launch(&mut self, job: &Job, id: StepId, places: Range<usize>) -> Result<()> {
        let Some(step) = job.step(id) else { return Ok(()) };
        match self.orders_for(job, step, places.clone()) {
            Ok(orders) => {
                for (place, order) in orders {
                    self.order(&step.parts[place].node, order);
                }
            }
            // That is no fault of the job, which the next leader launches.
            Err(error) if error.downcast_ref().is_some_and(muster_store::Error::ends_lead) => return Err(error),
            Err(error) => self.fail_launch(job, id, places, &format!("{error:#}")),
        }
        Ok(())
    }

    pub(crate) fn fail_launch(&mut self, job: &Job, id: StepId, places: Range<usize>, why: &str) {
        tracing::error!("cannot launch {}: {why}", job.step_key(id));
        let report = StepReport {
            exit: Exit::Code(1),
            failure: Some(why.into()),
            ..StepReport::default()
        };
        for part in job.step(id).map_or(&[][..], |step| &step.parts[places]) {
            self.failed_launches
                .push((part.node.to_string(), job.step_key(id), report.clone()));
        }
    }

    fn orders_for(&mut self, job: &Job, step: &Step, places: Range<usize>) -> Result<Vec<(usize, ToAgent)>> {
        let common = self.common(job, step)?;
        let is_wide = places.len() > FAN_OUT;
        // Other hosts cannot reach an agent that has joined by a loopback address, so those have a tree of their own.
        let mut direct = Vec::new();
        let mut trees = [Vec::new(), Vec::new()];
        for place in places {
            match self.sessions.get(step.parts[place].node.as_str()) {
                Some(agent) if is_wide && agent.relays() => {
                    trees[usize::from(agent.ip.is_some_and(|ip| ip.is_loopback()))].push(place)
                }
                Some(_) => direct.push(place),
                None => {}
            }
        }
        let mut orders = Vec::new();
        for tree in trees.iter().filter(|tree| !tree.is_empty()) {
            orders.extend(self.relayed(&common, tree)?);
        }
        for (common, place) in std::iter::repeat_n(common, direct.len()).zip(direct) {
            orders.push((
                place,
                ToAgent::Launch(common.for_part(place, self.site(job, &step.parts[place].node)?)?.into()),
            ));
        }
        Ok(orders)
    }

    fn relayed(&self, common: &SharedLaunch, tree: &[usize]) -> Result<Vec<(usize, ToAgent)>> {
        let encoded = Arc::new(BString::from(frame::encode(common)?));
        let parts = &common.step.parts;
        let digest = fingerprint(&encoded);
        let at_parent = |node: &str| {
            let address = self.cluster.address_of(node).unwrap_or_default().to_owned();
            Source::Parent {
                node: node.into(),
                address,
                digest: digest.clone(),
            }
        };
        let order = |(at, &place): (usize, &usize)| {
            let launch = RelayedLaunch {
                step: common.job.step_key(common.step.id),
                place,
                site: self.site(&common.job, &parts[place].node)?,
                ticket: common.ticket.clone(),
                has_children: relay::has_children(at, tree.len()),
                source: relay::parent(at).map_or(Source::Here(encoded.clone()), |parent| {
                    at_parent(&parts[tree[parent]].node)
                }),
            };
            Ok((place, ToAgent::LaunchRelayed(launch.into())))
        };
        tree.iter().enumerate().map(order).collect()
    }

    fn common(&mut self, job: &Job, step: &Step) -> Result<SharedLaunch> {
        let work = match job.script.as_ref().filter(|_| step.id == StepId::Batch) {
            Some(stored) => Work::Script(self.script(stored)?),
            None => Work::Tasks(Box::new(
                self.store
                    .step_tasks(job.id, step.id)?
                    .context("the step has already ended")?,
            )),
        };
        let components = job
            .component
            .into_iter()
            .flat_map(Component::ids)
            .filter_map(|id| self.cluster.job(id));
        Ok(SharedLaunch {
            job: self.with_whole_dependency(without_steps(job)),
            components: components.map(|component| without_steps(component)).collect(),
            step: step.clone(),
            work,
            ticket: self.keys.lock().authority.ticket(job.step_key(step.id), step.key),
            clock: job.clock(step, self.cluster.now()),
        })
    }

    /// A task's own record leaves out a long list, which its environment is still to have.
    fn with_whole_dependency(&self, mut job: Job) -> Job {
        if job.array.is_some()
            && job.request.dependency.is_none()
            && let Some(whole) = self
                .cluster
                .job(job.family())
                .and_then(|array| array.request.dependency.clone())
        {
            Arc::make_mut(&mut job.request).dependency = Some(whole);
        }
        job
    }

    fn script(&mut self, stored: &Arc<StoredScript>) -> Result<Script> {
        let script = match self.last_script.take_if(|(last, _)| last == stored) {
            Some((_, script)) => script,
            None => self.store.script(stored).context("cannot read the stored script")?,
        };
        Ok(self.last_script.insert((stored.clone(), script)).1.clone())
    }

    pub(crate) fn site(&self, job: &Job, node: &str) -> Result<NodeSettings> {
        let config = self.cluster.config();
        let view = self.cluster.node(node).context("there is no such node")?;
        let host = |node| Some(self.cluster.address_of(node)?.rsplit_once(':')?.0);
        let is_granted = view
            .record
            .registration
            .as_ref()
            .is_some_and(|registration| registration.grant.is_some());
        Ok(NodeSettings {
            shares_host: is_granted && job.nodes().any(|other| other != node && host(other) == host(node)),
            cluster: config.name.clone(),
            kill_wait_seconds: config.kill_wait_seconds,
            binds: view.binds,
            enforce: view.enforced(),
            gpus: view.gpu_count(),
            gpu_files: view.gpu_files,
            scratch: config
                .scratch_dir()
                .join(self.keys.lock().authority.scratch_name(job.id, job.attempt)),
            prolog: config.prolog.clone(),
            task_prolog: config.task_prolog.clone(),
            task_epilog: config.task_epilog.clone(),
            timeout_seconds: config.prolog_epilog_timeout_seconds,
            other_users: self.cluster.other_users(&job.owner),
            checks_owner: job.is_from_untrusted_host && self.cluster.is_trusted_node(node),
            lease_seconds: (config.recovery.leases && job.script.is_some() && job.request.requeue)
                .then_some(config.node_timeout_seconds),
            image_cache_gb: config.image_cache_gb,
            switches: self.cluster.switches_above(node),
        })
    }
}
