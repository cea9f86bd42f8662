//! Runs the site's own health check, such as NHC. It drains and resumes the node itself, with `scontrol`.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::health::HealthProgram;
use tokio::time::{Instant, timeout_at};

use crate::agent::Agent;

const TIME_LIMIT: Duration = Duration::from_secs(60);

impl Agent {
    /// Returns when it has run once, and goes on in the background.
    pub(super) async fn start_site_program(self: &Arc<Self>) {
        let mut last_failure = None;
        if let Some(program) = self.site_check() {
            self.run_site_check(&program, &mut last_failure).await;
        }
        tokio::spawn(self.clone().repeat_site_program(last_failure));
    }

    fn site_check(&self) -> Option<HealthProgram> {
        self.check_settings()?.program.clone()
    }

    async fn repeat_site_program(self: Arc<Self>, mut last_failure: Option<String>) {
        let mut changes = self.monitor.settings.subscribe();
        let mut last_turn = Instant::now();
        loop {
            let Some(program) = self.site_check().filter(|program| program.every_seconds > 0) else {
                let _ = changes.changed().await;
                continue;
            };
            let due = last_turn + Duration::from_secs(program.every_seconds.into());
            if timeout_at(due, changes.changed()).await.is_ok() {
                continue;
            }
            if !program.only_when_idle || self.state().hosted_jobs.is_empty() {
                self.run_site_check(&program, &mut last_failure).await;
            }
            last_turn = Instant::now();
        }
    }

    /// A failure is logged only when it is news.
    async fn run_site_check(&self, program: &HealthProgram, last_failure: &mut Option<String>) {
        let program = self.site_program(&program.file, TIME_LIMIT);
        let Ok(ran) = tokio::task::spawn_blocking(|| program.run()).await else {
            return;
        };
        let failure = ran
            .err()
            .map(|failed| format!("the health check {} {}", failed.file.display(), failed.failure));
        if let Some(failure) = failure.as_ref().filter(|_| failure != *last_failure) {
            tracing::warn!("{failure}");
        }
        *last_failure = failure;
    }
}
