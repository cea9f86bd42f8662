//! Tells nodes what to check in themselves.

use muster_model::{Capability, HealthCheck};
use muster_proto::health::{CheckSettings, DeclaredGpus, HealthProgram};
use muster_proto::hosts::ToAgent;

use super::EngineState;

impl EngineState {
    /// None for a submit host, or an agent that is too old.
    pub(crate) fn check_settings(&self, name: &str) -> Option<Box<CheckSettings>> {
        let is_able = !self.sessions.get(name)?.missing.contains(&Capability::Health);
        let view = self.cluster.node(name).filter(|_| is_able)?;
        let config = self.cluster.config();
        let health = &config.health;
        // A virtual node's GPUs are make-believe, and a pilot has only those that it was given.
        let registration = view.record.registration.as_ref();
        let owns_its_gpus = registration.is_some_and(|known| !known.is_virtual && known.grant.is_none());
        let declared = self.cluster.declared_node(name).filter(|_| owns_its_gpus);
        let gpus = declared.map_or_else(DeclaredGpus::default, |declared| DeclaredGpus {
            count: declared.gpus.iter().map(|gpus| gpus.count).sum(),
            files: declared.gpu_files.clone(),
        });
        Some(Box::new(CheckSettings {
            mounts: health.mounts.clone(),
            check_seconds: health.check_seconds,
            scratch_dir: config.scratch_dir().into(),

            watched_gpus: config.idle_gpu_seconds.map(|_| gpus.clone()),
            gpus: health.has(HealthCheck::Gpus).then_some(gpus),
            recent_users: health.has(HealthCheck::Users).then(|| self.cluster.recent_users()),
            program: health.program.clone().map(|file| HealthProgram {
                file,
                every_seconds: health.program_seconds,
                only_when_idle: health.program_only_when_idle,
            }),
        }))
    }

    pub(crate) fn order_checks(&mut self, name: &str) {
        if let Some(settings) = self.check_settings(name) {
            self.order(name, ToAgent::Checks(settings));
        }
    }
}
