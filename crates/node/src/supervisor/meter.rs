//! Measures a step on this node: each process as it ends, which is exact, and all of them now and then.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use muster_host::machine::gpus::{Gpu, GpuMonitor, Reading, Source};
use muster_model::{GpuUsage, Sample, Series, StepReport, Usage};
use muster_proto::frame;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use procfs_core::FromRead;
use procfs_core::process::Io;

use super::family;
use super::link::{Link, Poll, Ready};
use crate::sys::{self, Reaped};

/// A GPU says only how busy it has been in about the last second.
const GPU_PAUSE: Duration = Duration::from_secs(1);
/// However coarse the series has become, memory is looked at this often.
const LONGEST_PAUSE_MS: u64 = 16_000;

pub(super) struct Meter {
    started: Instant,
    own_io: Option<File>,
    gpu_watcher: Option<(Pid, Link)>,
    last_gpu_reading: Instant,
    /// The most since the last sample.
    gpu_memory_mb: u64,
}

impl Meter {
    pub(super) fn new() -> Self {
        let started = Instant::now();
        let own_io = File::open("/proc/self/io").ok();
        Self {
            started,
            own_io,
            gpu_watcher: None,
            last_gpu_reading: started,
            gpu_memory_mb: 0,
        }
    }

    /// What this process has read and written, and the length of the text that said so.
    fn own_io(&self) -> (Usage, u64) {
        let mut text = [0; 512];
        let length = self
            .own_io
            .as_ref()
            .and_then(|file| file.read_at(&mut text, 0).ok())
            .unwrap_or(0);
        let usage = Io::from_read(&text[..length]).map(family::io_usage);
        (usage.unwrap_or_default(), length as u64)
    }

    /// The kernel adds a child's reads and writes to its parent's when it is reaped, and tells them in no other way.
    pub(super) fn reap(&self) -> Reaped {
        let (before, length) = self.own_io();
        let mut reaped = sys::reap();
        if let Reaped::Child(_, _, usage) = &mut reaped {
            let (after, _) = self.own_io();
            usage.read_bytes.total = after.read_bytes.total.saturating_sub(before.read_bytes.total + length);
            usage.written_bytes.total = after.written_bytes.total.saturating_sub(before.written_bytes.total);
            usage.reads = after.reads.saturating_sub(before.reads + 1);
            usage.writes = after.writes.saturating_sub(before.writes);
        }
        reaped
    }

    fn age_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub(super) fn pause(&self) -> Duration {
        Duration::from_millis(Series::span_ms(self.age_ms()).min(LONGEST_PAUSE_MS))
    }

    pub(super) fn sample(&mut self, report: &mut StepReport, so_far: Usage, rss_kb: u64) {
        report.series.push(Sample {
            ms: self.age_ms(),
            cpu_ms: so_far.cpu.total_ms(),
            rss_kb,
            read_bytes: so_far.read_bytes.total,
            written_bytes: so_far.written_bytes.total,
            reads: so_far.reads,
            writes: so_far.writes,
            gpu_busy_ms: report.gpus.iter().map(|gpu| gpu.busy_ms).sum(),
            gpu_memory_mb: std::mem::take(&mut self.gpu_memory_mb),
        });
    }

    /// A GPU's driver can hang, so it is a child that asks it. Returns the child, if there is anything to ask.
    pub(super) fn watch_gpus(&mut self, gpus: &[(u32, &Gpu)]) -> io::Result<Option<Pid>> {
        if gpus.iter().all(|(_, gpu)| gpu.source == Source::Declared) {
            return Ok(None);
        }
        let (ours, mut theirs) = UnixStream::pair()?;
        let watcher = sys::fork(&[theirs.as_raw_fd()], || {
            let _ = prctl::set_pdeathsig(Signal::SIGKILL);
            let mut gauge = GpuMonitor::default();
            let mut read = || {
                Vec::from_iter(
                    gpus.iter()
                        .filter_map(|&(number, gpu)| Some((number, gauge.read(gpu)?))),
                )
            };
            while frame::write(&mut theirs, &read()).is_ok() {
                std::thread::sleep(GPU_PAUSE);
            }
            0
        })?;
        self.gpu_watcher = Some((watcher, Link::new(ours)?));
        Ok(Some(watcher))
    }

    pub(super) fn watch<'fd>(&'fd self, poll: &mut Poll<'fd>) {
        for (_, link) in self.gpu_watcher.iter() {
            link.watch(poll);
        }
    }

    pub(super) fn hear_gpus(&mut self, ready: &Ready, gpus: &mut Vec<GpuUsage>) {
        let Some((_, link)) = &mut self.gpu_watcher else { return };
        link.fill_if(ready);
        while let Ok(Some(readings)) = link.receive::<Vec<(u32, Reading)>>() {
            let ms = std::mem::replace(&mut self.last_gpu_reading, Instant::now())
                .elapsed()
                .as_millis() as u64;
            self.gpu_memory_mb = self
                .gpu_memory_mb
                .max(readings.iter().map(|(_, read)| read.memory_mb).sum());
            for (
                number,
                Reading {
                    busy_percent,
                    memory_mb,
                },
            ) in readings
            {
                let place = gpus.iter().position(|gpu| gpu.number == number).unwrap_or(gpus.len());
                gpus.resize(
                    gpus.len().max(place + 1),
                    GpuUsage {
                        number,
                        ..GpuUsage::default()
                    },
                );
                let gpu = &mut gpus[place];
                gpu.watched_ms += ms;
                gpu.busy_ms += ms * u64::from(busy_percent) / 100;
                gpu.peak_memory_mb = gpu.peak_memory_mb.max(memory_mb);
            }
        }
        self.gpu_watcher.take_if(|(_, link)| link.closed);
    }

    /// `helpers` are the children that have yet to be reaped.
    pub(super) fn stop_watching_gpus(&mut self, helpers: &[Pid]) {
        if let Some((watcher, _)) = self.gpu_watcher.take().filter(|(watcher, _)| helpers.contains(watcher)) {
            sys::kill(watcher, libc::SIGKILL);
        }
    }
}
