//! System calls for signals, terminals and the allocator that have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use muster_model::WindowSize;
use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal};

/// What a signal does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Ignore,
    Default,
}

pub fn set_disposition(signal: Signal, disposition: Disposition) {
    // SAFETY: neither disposition runs any code. It fails only for SIGKILL and SIGSTOP, which cannot be ignored.
    let _ = unsafe {
        nix::sys::signal::signal(
            signal,
            if disposition == Disposition::Ignore {
                SigHandler::SigIgn
            } else {
                SigHandler::SigDfl
            },
        )
    };
}

/// Undoes a handler, which tokio would leave in place for good.
pub fn restore_default_action(signal: Signal) {
    set_disposition(signal, Disposition::Default);
}

/// Has the allocator keep a few megabytes that are freed. Otherwise a process that carries a stream gives its buffers
/// back to the kernel, and faults them in again, all the time.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (threshold, bytes) in [(libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 4 << 20)] {
        // SAFETY: it takes no pointers.
        unsafe { libc::mallopt(threshold, bytes) };
    }
}

pub fn terminal_size(terminal: impl AsFd) -> io::Result<WindowSize> {
    let mut size = libc::winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request writes one `winsize`.
    Errno::result(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) })?;
    Ok(WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The numbers of a MIG slice's GPU instance and compute instance, for which NVML's wrapper has no call.
pub(crate) fn mig_instances(nvml: &nvml_wrapper::Nvml, slice: &nvml_wrapper::Device) -> Option<(u32, u32)> {
    let of_gpu = nvml.lib().nvmlDeviceGetGpuInstanceId.as_ref().ok()?;
    let of_compute = nvml.lib().nvmlDeviceGetComputeInstanceId.as_ref().ok()?;
    let (mut gpu, mut compute) = (0, 0);
    // SAFETY: the handle is valid while `slice` is, and each call writes one integer through its pointer.
    let statuses = unsafe {
        [
            of_gpu(slice.handle(), &raw mut gpu),
            of_compute(slice.handle(), &raw mut compute),
        ]
    };
    (statuses == [0, 0]).then_some((gpu, compute))
}
