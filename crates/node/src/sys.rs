//! The system calls for which there is no safe wrapper.
#![allow(unsafe_code)]

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;

use muster_model::{CpuTime, Exit, IndexSet, Usage, WindowSize};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{ForkResult, Pid};

/// Runs `child` in a new process, which has only the standard descriptors and those in `keep`, and ends with the
/// status that `child` returns. Only the zygote and what it forks call this, and they have one thread.
pub(crate) fn fork(keep: &[RawFd], child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: with one thread, the child inherits no lock that is held.
    if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? {
        return Ok(child);
    }
    let run = || close_all_but(keep).map(|()| child());
    let status = catch_unwind(AssertUnwindSafe(run)).ok().flatten().unwrap_or(1);
    // SAFETY: ending without the parent's exit handlers is always sound.
    unsafe { libc::_exit(status) }
}

/// Only for a child of [`fork`], whose descriptors' owners are in the parent's frames, to which it never returns.
fn close_all_but(keep: &[RawFd]) -> Option<()> {
    let mut kept = Vec::from_iter(keep.iter().copied().filter(|&fd| fd > 2).chain([2, RawFd::MAX]));
    kept.sort_unstable();
    let mut gaps = kept.windows(2).filter(|pair| pair[1] - pair[0] > 1);
    // SAFETY: it takes no pointers, and nothing will use these again.
    if gaps.all(|pair| unsafe { libc::syscall(libc::SYS_close_range, pair[0] + 1, pair[1] - 1, 0) } == 0) {
        return Some(());
    }
    // Linux before 5.9 has no such call.
    let names = std::fs::read_dir("/proc/self/fd").ok()?.flatten();
    let open: Vec<RawFd> = names
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && !keep.contains(fd)) {
        // SAFETY: likewise.
        unsafe { libc::close(fd) };
    }
    Some(())
}

pub(crate) enum Reaped {
    Child(Pid, Exit, Usage),
    NoneYet,
    NoChildren,
}

pub(crate) fn reap() -> Reaped {
    // SAFETY: all zeros is a valid `rusage`, and wait4 writes only through the two pointers.
    let (pid, status, usage) = unsafe {
        let mut status = 0;
        let mut usage = std::mem::zeroed::<libc::rusage>();
        (
            libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage),
            ExitStatus::from_raw(status),
            usage,
        )
    };
    let milliseconds = |time: libc::timeval| time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000;
    let cpu = CpuTime {
        user_ms: milliseconds(usage.ru_utime),
        system_ms: milliseconds(usage.ru_stime),
    };
    let usage = Usage {
        cpu,
        rss_kb: (usage.ru_maxrss as u64).into(),
        ..Usage::default()
    };
    match pid {
        0 => Reaped::NoneYet,
        ..0 => Reaped::NoChildren,
        _ => Reaped::Child(Pid::from_raw(pid), status.into(), usage),
    }
}

/// Takes a number, since `Signal` has no room for the real-time signals.
pub(crate) fn kill(pid: Pid, signal: i32) {
    // SAFETY: it takes no pointers. It fails only for a process that has gone, or is no longer the user's.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

pub(crate) fn kill_by_pidfd(pidfd: &OwnedFd, signal: i32) {
    let no_details = std::ptr::null::<libc::siginfo_t>();
    // SAFETY: its only pointer may be null. It fails only as `kill` does.
    unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, no_details, 0) };
}

/// Passes over bytes that come with none. None when the other end has closed.
pub(crate) fn receive_descriptor(socket: impl AsFd) -> io::Result<Option<OwnedFd>> {
    let mut byte = [0];
    let mut space = nix::cmsg_space!(RawFd);
    loop {
        let mut data = [IoSliceMut::new(&mut byte)];
        let message = recvmsg::<()>(
            socket.as_fd().as_raw_fd(),
            &mut data,
            Some(&mut space),
            MsgFlags::MSG_CMSG_CLOEXEC,
        )?;
        let sent = message.cmsgs()?.find_map(|part| {
            if let ControlMessageOwned::ScmRights(fds) = part {
                fds.first().copied()
            } else {
                None
            }
        });
        if sent.is_some() || message.bytes == 0 {
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            return Ok(sent.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
}

pub(crate) fn resize_terminal(terminal: impl AsFd, size: WindowSize) -> io::Result<()> {
    let size = libc::winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request reads one `winsize`.
    Errno::result(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
    Ok(())
}

pub(crate) fn control_terminal(terminal: impl AsFd) -> io::Result<()> {
    // SAFETY: the request takes no pointer.
    Errno::result(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSCTTY, 0) })?;
    Ok(())
}

/// Has this process take its memory from these NUMA nodes; or if that is a preference, from the first while it can.
pub(crate) fn bind_memory(numa_nodes: &IndexSet, is_preference: bool) -> io::Result<()> {
    const BITS: u32 = libc::c_ulong::BITS;
    let mut mask: [libc::c_ulong; 16] = [0; 16];
    for node in numa_nodes.iter() {
        *mask.get_mut((node / BITS) as usize).ok_or(Errno::EINVAL)? |= 1 << (node % BITS);
    }
    let mode = if is_preference {
        libc::MPOL_PREFERRED
    } else {
        libc::MPOL_BIND
    };
    // SAFETY: it reads no more bits than it is told that the mask has.
    Errno::result(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), mask.len() * BITS as usize) })?;
    Ok(())
}

/// A `bpf_insn`.
#[repr(C)]
pub(crate) struct Instruction {
    operation: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

impl Instruction {
    pub(crate) fn new(operation: u8, target: u8, source: u8, offset: i16, value: i32) -> Self {
        let registers = if cfg!(target_endian = "little") {
            source << 4 | target
        } else {
            target << 4 | source
        };
        Self {
            operation,
            registers,
            offset,
            value,
        }
    }
}

/// Has a version 2 cgroup ask `program`, as well as any that those above it have, before a device is opened.
pub(crate) fn filter_devices(cgroup: impl AsFd, program: &[Instruction]) -> io::Result<()> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
    const CGROUP_DEVICE: u32 = 6;
    const ALLOW_MULTI: u32 = 2;
    /// The start of a `bpf_attr`: the program's type, length, address and licence. The kernel takes the rest as zeros.
    #[repr(C)]
    struct Load(u32, u32, u64, u64);

    let load = Load(
        PROG_TYPE_CGROUP_DEVICE,
        program.len() as u32,
        program.as_ptr() as u64,
        c"MIT".as_ptr() as u64,
    );
    // SAFETY: it only reads `load` and what that points to, and what it returns is a new descriptor.
    let loaded = unsafe {
        OwnedFd::from_raw_fd(Errno::result(libc::syscall(libc::SYS_bpf, PROG_LOAD, &load, size_of::<Load>()))? as RawFd)
    };
    let attach = [
        cgroup.as_fd().as_raw_fd() as u32,
        loaded.as_raw_fd() as u32,
        CGROUP_DEVICE,
        ALLOW_MULTI,
    ];
    // SAFETY: it only reads `attach`, whose size it is given.
    Errno::result(unsafe { libc::syscall(libc::SYS_bpf, PROG_ATTACH, &attach, size_of_val(&attach)) })?;
    Ok(())
}
