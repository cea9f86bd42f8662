//! Keeps this node's launches and recent job ids, for a server that has been restored from a backup.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use muster_host::files;
use muster_model::{JobId, StepId, StepKey};
use muster_proto::frame;
use muster_proto::launch::Launch;

use super::Agent;
use super::hosting::JobAttempt;

/// Most steps have come and gone by then, and their launches need never be written.
const KEPT_IN_MEMORY: Duration = Duration::from_secs(1);
/// Far fewer than a restored server passes over.
const IDS_BETWEEN_SAVES: u32 = 100_000;

pub(super) struct Records {
    /// The launches, as frames, until they are in files.
    launches: HashMap<StepKey, Vec<u8>>,
    last_steps: HashMap<JobAttempt, u32>,
    pub recent_job: JobId,
}

fn recent_job_file(state_dir: &Path) -> PathBuf {
    state_dir.join("recent-job")
}

impl Records {
    pub(super) fn load(state_dir: &Path) -> Result<Self> {
        let recent_job = files::load_secret(&recent_job_file(state_dir))?.unwrap_or_default();
        Ok(Self {
            launches: HashMap::new(),
            last_steps: HashMap::new(),
            recent_job,
        })
    }

    pub(super) fn last_steps(&self) -> Vec<StepKey> {
        let key = |(&(job, attempt), &number)| StepKey {
            job,
            attempt,
            step: StepId::Numbered(number),
        };
        self.last_steps.iter().map(key).collect()
    }

    pub(super) fn forget_step(&mut self, step: StepKey) {
        self.launches.remove(&step);
    }

    pub(super) fn forget_job(&mut self, job_attempt: JobAttempt) {
        self.last_steps.remove(&job_attempt);
    }
}

impl Agent {
    pub(super) fn keep_record(self: &Arc<Self>, launch: &Launch) {
        let agent = self.clone();
        let step = launch.key();
        self.note_job_id(step.job);
        let records = &mut self.state().records;
        if let StepId::Numbered(number @ ..StepId::FIRST_INTERNAL) = step.step {
            let last = records.last_steps.entry((step.job, step.attempt)).or_default();
            *last = number.max(*last);
        }
        records
            .launches
            .extend(frame::encode(launch).ok().map(|frame| (step, frame)));
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_IN_MEMORY).await;
            let launches = &mut agent.state().records.launches;
            let save = |frame| files::create_private(&agent.files(step).launch())?.write_all(frame);
            if launches.get(&step).is_some_and(|frame| save(frame).is_ok()) {
                launches.remove(&step);
            }
        });
    }

    pub(super) fn launch_of(&self, step: StepKey) -> Option<Launch> {
        let frame = self.state().records.launches.get(&step).cloned();
        frame::read(&mut frame.or_else(|| fs::read(self.files(step).launch()).ok())?.as_slice()).ok()
    }

    pub(super) fn note_job_id(&self, id: JobId) {
        let records = &mut self.state().records;
        if id.0.saturating_sub(records.recent_job.0) >= IDS_BETWEEN_SAVES {
            records.recent_job = id;
            let _ = files::save_secret(&recent_job_file(&self.settings.state_dir), &id);
        }
    }
}
