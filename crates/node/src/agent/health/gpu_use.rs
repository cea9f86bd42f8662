//! Notes how long each GPU has been idle, for a site that ends the jobs that leave theirs so.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_host::machine::gpus::{self, GpuMonitor};

use crate::agent::Agent;

/// A GPU says only how busy it has been in about the last second.
const PAUSE: Duration = Duration::from_secs(1);
/// Readings that are older say nothing, since the driver may have hung.
const STALE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct GpuUse {
    is_watched: bool,
    read_at: Option<Instant>,
    /// By the server's numbers. A GPU that is busy, or does not say, is not here.
    idle_since: BTreeMap<u32, Instant>,
}

impl GpuUse {
    pub(super) fn idle_seconds(&self) -> BTreeMap<u32, u32> {
        let Some(read_at) = self.read_at.filter(|at| at.elapsed() < STALE) else {
            return BTreeMap::new();
        };
        let seconds = |(&gpu, &since): (&u32, &Instant)| (gpu, (read_at - since).as_secs() as u32);
        self.idle_since.iter().map(seconds).collect()
    }
}

impl Agent {
    /// The thread ends when the site no longer asks for it.
    pub(super) fn watch_gpu_use(self: &Arc<Self>) {
        let declared = |agent: &Self| agent.check_settings()?.watched_gpus.clone();
        if declared(self).is_none() || std::mem::replace(&mut self.state().health.gpu_use.is_watched, true) {
            return;
        }
        let agent = self.clone();
        std::thread::spawn(move || {
            let mut monitor = GpuMonitor::default();
            while let Some(declared) = declared(&agent) {
                let all = gpus::as_numbered(&agent.machine().gpus, declared.count, &declared.files);
                let is_idle = |(gpu, number)| (monitor.read(gpu)?.busy_percent == 0).then_some(number);
                let idle = Vec::from_iter(all.iter().zip(0..).filter_map(is_idle));
                agent.note_idle_gpus(&idle);
                std::thread::sleep(PAUSE);
            }
            agent.state().health.gpu_use = GpuUse::default();
        });
    }

    fn note_idle_gpus(&self, idle: &[u32]) {
        let now = Instant::now();
        let known = &mut self.state().health.gpu_use;
        let since = |&gpu: &u32| (gpu, known.idle_since.get(&gpu).copied().unwrap_or(now));
        known.idle_since = idle.iter().map(since).collect();
        known.read_at = Some(now);
    }
}
