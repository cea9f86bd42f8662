//! A node's lease: when its agent last heard from the server, in a file that supervisors read.
//!
//! They end their jobs when it has run out, whether or not the agent is still there to tell them.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::ClockId;

const FOR_EVER: u64 = u64::MAX;

/// This clock goes on while the machine sleeps, as the server's does.
fn uptime_ms() -> u64 {
    ClockId::CLOCK_BOOTTIME
        .now()
        .map_or(0, |now| Duration::from(now).as_millis() as u64)
}

pub(crate) fn file_in(state_dir: &Path) -> PathBuf {
    state_dir.join("lease")
}

/// The agent's end, for one session.
pub(crate) struct Lease {
    file: File,
    renewed_ms: u64,
}

impl Lease {
    /// A server that sends no heartbeats is in this very process, and its lease needs no renewing.
    pub(crate) fn take(state_dir: &Path, has_heartbeats: bool) -> io::Result<Self> {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(file_in(state_dir))?;
        let renewed_ms = if has_heartbeats { uptime_ms() } else { FOR_EVER };
        file.write_all_at(&renewed_ms.to_le_bytes(), 0)?;
        Ok(Self { file, renewed_ms })
    }

    pub(crate) fn renew(&mut self) {
        let now = uptime_ms();
        if now > self.renewed_ms.saturating_add(500) && self.file.write_all_at(&now.to_le_bytes(), 0).is_ok() {
            self.renewed_ms = now;
        }
    }
}

/// A lease that cannot be read has run out.
pub(crate) fn has_run_out(file: &Path, seconds: u32) -> bool {
    let renewed_ms = fs::read(file)
        .ok()
        .and_then(|bytes| Some(u64::from_le_bytes(bytes.try_into().ok()?)));
    renewed_ms.is_none_or(|renewed_ms| uptime_ms().saturating_sub(renewed_ms) >= u64::from(seconds) * 1000)
}
